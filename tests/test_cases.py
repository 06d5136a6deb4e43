"""Public kernel bugs, rewritten as scripts. `# expect: KIND` marks the line, and `--fixed` runs the correct twin."""

import re

import pytest

from support import ROOT, run_target

FAULTS = sorted((ROOT / "tests/cases/faults").glob("*.py"))
CLEAN = sorted((ROOT / "tests/cases/clean").glob("*.py"))


@pytest.mark.parametrize("script", FAULTS, ids=lambda path: path.stem)
def test_fault_is_found_at_a_marked_line_and_nothing_else_is(script, tmp_path):
    lines = enumerate(script.read_text().splitlines(), 1)
    marked = {(found[1], number) for number, line in lines if (found := re.search(r"# expect: (\S+)", line))}
    outcome, report = run_target(script, tmp_path)
    assert outcome.status == 1
    assert "Traceback" not in outcome.err
    assert report["findings"]
    assert {(finding["kind"], finding["line"]) for finding in report["findings"]} <= marked


@pytest.mark.parametrize("script", FAULTS + CLEAN, ids=lambda path: path.stem)
def test_correct_kernel_is_silent(script, tmp_path):
    outcome, report = run_target(script, tmp_path, "--", "--fixed")
    assert (outcome.status, report["findings"]) == (0, [])
