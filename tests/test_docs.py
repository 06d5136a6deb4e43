"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from support import ROOT, command

README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_first_kernel_gives_the_output_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "double.py").write_text(blocks(README, "python")[0])
    outcome = command("run", "double.py")
    assert outcome.status == 1
    assert outcome.err.startswith(blocks(README, "text")[0])


@pytest.mark.parametrize("name", ["kernels.md", "running.md"])
def test_complete_examples_run_clean(name, tmp_path):
    examples = [
        code for code in blocks((ROOT / "docs" / name).read_text(encoding="utf-8"), "python") if "import " in code
    ]
    assert examples
    for number, code in enumerate(examples):
        (tmp_path / f"example{number}.py").write_text(code)
        outcome = command("run", tmp_path / f"example{number}.py")
        assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+\.(?:md|svg|png|json))", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
