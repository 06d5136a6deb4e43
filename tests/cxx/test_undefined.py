from functools import cache
from pathlib import Path

import numpy as np
import pytest

import npusim
from support import run_target

SOURCE = Path(__file__).with_name("undefined.cpp")
PROGRAM = """#include "acl/acl.h"
#include "kernel_operator.h"
template <bool> __global__ __aicore__ void k(char mistake) {
    constexpr auto unknown = AscendC::HardEvent(99);
    if (mistake == 'u') AscendC::SetFlag<unknown>(0);
    if (mistake == 't') AscendC::Trap();
}
int main(int, char** argv) {
    char mistake = *argv[1], flags[2];
    k<(2 > 1)><<<mistake != 'z', nullptr,
                 nullptr>>>(mistake);
    flags[mistake == 'i' ? 2 : 0] = 1;
    puts(aclrtGetSocName());
    return aclrtSynchronizeDevice();
}
"""


@cache
def kernel():
    return npusim.load(SOURCE, "mistakes")


def launch(mistake=0, n=0, value=0.0, **tiling):
    y = np.zeros(11, np.float32)
    with npusim.Device(on_error="collect") as device:
        kernel()[1](y, mistake, n, value, tiling)
    return device.report, y.tolist()


@pytest.mark.parametrize(
    ("mistake", "number", "kind", "text"),
    [
        (1, 4, "out-of-bounds", "index 4 is outside an array"),
        (1, -1, "out-of-bounds", "index -1 is outside an array"),
        (2, 4000, "out-of-bounds", "index 4 is outside an array"),
        (3, 2, "out-of-bounds", "index 2 is outside an array"),
        (4, 40, "integer-overflow", "32-bit integer is shifted by 40"),
        (4, -1, "integer-overflow", "shifted by -1"),
        (5, 64, "integer-overflow", "64-bit integer is shifted by 64"),
        (6, 3e10, "integer-overflow", "3e+10 is converted to int32"),
        (7, -2.0, "integer-overflow", "-2 is converted to uint8"),
        (8, 11, "out-of-bounds", "writes element 11; the last valid one is 10"),
        (9, 8, "out-of-bounds", "past the end of a local variable"),
        (10, 1 << 20, "out-of-bounds", "the kernel crashes"),
        (8, 11, "out-of-bounds", "`y` views `y`, an array of 11 float32"),
        (11, 0, "bad-parameter", "a GlobalTensor that has no memory"),
        (12, 0, "bad-parameter", "a GlobalTensor that has no memory"),
        (13, 0, "bad-parameter", "a LocalTensor that has no memory"),
        (14, 0, "bad-parameter", "a LocalTensor that has no memory"),
        (15, 0, "bad-parameter", "a LocalTensor that has no memory"),
        (16, 2, "out-of-bounds", "holds no tensor"),
        (17, 2, "out-of-bounds", "holds no tensor"),
        (18, 2, "out-of-bounds", "holds no tensor"),
        (19, 5, "bad-parameter", "ascendc_assert(n < 4) fails: n is 5"),
        (20, 5, "bad-parameter", "ascendc_assert(n < 4) fails"),
        (21, 22, "out-of-bounds", "`y` views `y`, an array of 22 int16"),
    ],
)
def test_a_mistake_is_found_at_its_line(mistake, number, kind, text):
    report, _ = launch(mistake, **{"n" if isinstance(number, int) else "value": number})
    (finding,) = report.findings
    assert finding.kind == kind
    assert SOURCE.read_text().splitlines()[finding.line - 1].endswith(f"// {mistake}")
    assert text in str(report)


def test_arrays_of_structs_and_short_rows_are_filled_and_defined_code_is_clean():
    report, y = launch(n=3, value=-0.5, axes=[{}, {"size": -3, "scale": 0.25}], grid=[[1, 2], [3]])
    assert (report.findings, y) == ([], [0, 0, -3, 0.25, 1, 2, 0, 3, 0, 0, -8])


def test_a_list_that_does_not_fit_its_structs_is_refused():
    with pytest.raises(npusim.InputError, match=r"no field `axes\[2\].size`"):
        launch(axes=[{}, {}, {"size": 1}])
    with pytest.raises(TypeError, match="give a dict for each"):
        launch(axes=[1])


def test_a_wrong_entry_is_not_blamed_on_the_simulator():
    with pytest.raises(npusim.InputError, match="check the entry's name"):
        npusim.load(SOURCE, "mistaken")[1]()


def test_a_macro_that_is_lacking_is_asked_for(tmp_path):
    (tmp_path / "k.cpp").write_text("void k() { int n = SCENARIO_NUM; }")
    with pytest.raises(npusim.InputError, match="give it with -D"):
        npusim.load(tmp_path / "k.cpp", "k")[1]()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undefined")
    (folder / "p.asc").write_text(PROGRAM)
    return lambda mistake: run_target(folder / "p.asc", folder, "--", mistake)


def test_an_exception_in_a_programs_kernel_has_the_kernels_line(run):
    outcome, _ = run("unknown")
    assert outcome.status == 1
    assert 'p.asc", line 5, in k' in outcome.err


@pytest.mark.parametrize(
    ("mistake", "kind", "lines"), [("zero", "bad-parameter", (10, 11)), ("index", "out-of-bounds", (12,))]
)
def test_a_mistake_of_the_host_is_a_finding(run, mistake, kind, lines):
    (finding,) = run(mistake)[1]["findings"]
    assert (finding["kind"], finding["line"] in lines) == (kind, True)


def test_the_soc_has_the_vendors_name(run, capfd):
    run("none")
    assert capfd.readouterr().out == "Ascend910B1\n"


def test_a_launch_of_two_lines_is_named_as_one(run):
    assert run("trap")[1]["findings"][0]["notes"] == ["launched at p.asc:11"]
