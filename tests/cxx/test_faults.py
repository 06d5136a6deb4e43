import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import npusim

SOURCE = Path(__file__).with_name("faults.cpp")
TEXT = SOURCE.read_text()
CASES = re.findall(r"void ([a-z_]+)\(\) \{", TEXT)
EXPECTED = {
    found[1]: (found[2], TEXT.count("\n", 0, found.start()) + 1)
    for found in re.finditer(r"expect: (\w+) (\S+)\n", TEXT)
}
BLOCKS = {"same_output": 2, "shared_line": 2, "globals": 4, "polled": 2, "grouped": 2}


@cache
def kernel():
    return npusim.load(SOURCE, "cases", defines={"CASES": " ".join(f"CASE({name})" for name in CASES)})


def run(case):
    x, y, words = np.arange(64, dtype=np.float32), np.zeros(64, np.float32), np.zeros(64, np.int32)
    with npusim.Device(on_error="collect", time_limit=1.2 if case == "endless" else None) as device:
        kernel()[BLOCKS.get(case, 1)](x, y, words, tiling_key=CASES.index(case))
    return device.report, y, words


@pytest.mark.parametrize("case", EXPECTED)
def test_a_fault_is_found_at_its_line(case):
    report, *_ = run(case)
    assert {(each.kind, each.line, each.file) for each in report.findings} == {(*EXPECTED[case], str(SOURCE))}
    assert not re.search(r"asc\.|HardEvent\.|np\.|`[a-z]+_(flag|buffer|tensor|barrier|copy)", str(report))


def test_a_finding_has_the_tensor_its_argument_and_the_call_stack():
    (finding,) = run("overrun")[0].findings
    assert finding.function == "Load"
    assert any(span.source[span.column : span.end_column] == "xGm[8]" for span in finding.spans)
    assert [note.split()[2] for note in finding.notes if note.startswith("called from")] == ["overrun", "cases"]


def test_a_fix_is_in_cxx():
    (finding,) = run("no_flag")[0].findings
    assert [line.strip() for line in finding.fix.new] == [
        "SetFlag<HardEvent::MTE2_V>(0);",
        "WaitFlag<HardEvent::MTE2_V>(0);",
    ]


def test_a_comment_silences_a_finding():
    report, *_ = run("silenced")
    assert (report.findings, [each.kind for each in report.silenced]) == ([], ["out-of-bounds"])


def test_each_core_has_its_own_globals_in_every_launch():
    for _ in range(2):
        report, _, words = run("globals")
        assert (report.findings, words[::16].tolist()) == ([], [5, 6, 7, 8])


def test_a_spin_loop_lets_the_other_cores_run():
    report, _, words = run("polled")
    assert (report.findings, words[:48:16].tolist()) == ([], [7, 1, 1])


def test_a_group_barrier_orders_the_stores_before_it():
    report, _, words = run("grouped")
    assert (report.findings, words[0]) == ([], 9)


def test_raw_pointers_and_16_bit_floats():
    report, y, words = run("raw")
    assert (report.findings, words.view(np.int64)[:4].tolist()) == ([], [1, 2, 1, 42])
    assert y[2] == np.float32(1) + np.float32(np.float16(0.1)) + np.float32(1)


def test_a_second_library_has_variables_of_its_own():
    run("globals")
    x, y, words = np.zeros(64, np.float32), np.zeros(64, np.float32), np.zeros(64, np.int32)
    npusim.load(SOURCE, "cases", defines={"CASES": "CASE(globals)"}, tiling_key=0)[4](x, y, words)
    assert words[::16].tolist() == [5, 6, 7, 8]
