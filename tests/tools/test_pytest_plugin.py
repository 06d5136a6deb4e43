from importlib.util import find_spec

import pytest

from npusim.chips import bundled_chips
from support import ROOT

pytest_plugins = ["pytester"]

KERNELS = """
import asc
import numpy as np
import pytest

@asc.jit
def fill(x, count):
    gm, ub = asc.GlobalTensor(), asc.LocalTensor(x.dtype, asc.TPosition.VECOUT, 0, 64)
    gm.set_global_buffer(x)
    asc.duplicate(ub, 3.0, 64)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(gm, ub, count)
"""
SUITE = """
@pytest.mark.parametrize("count", [8, 16, 24])
def test_fill(count):
    x = np.zeros(8, np.float32)
    fill[1, asc.lib.runtime.current_stream()](x, count)
    assert (x == 3).all()
"""


@pytest.fixture
def suite(pytester):
    pytester.makeconftest("from asc.runtime import config\nconfig.set_platform(config.Backend.NPU, 'Ascend910B3')")
    pytester.makepyfile(test_fill=KERNELS + SUITE)
    return pytester


def run(pytester, *options):
    return pytester.runpytest_subprocess("-p", "no:hypothesispytest", "-p", "no:cacheprovider", *options)


def test_an_error_fails_its_test_with_the_diagnostic(suite):
    result = run(suite, "--npusim")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*simulated Ascend910B3*", "*error[[]out-of-bounds]*", "*--> test_fill.py:11:5*"])


def test_report_only_lists_each_finding_once_also_from_workers(suite):
    result = run(suite, "--npusim-report-only", "--npusim-chip", "310P", "-n", "1")
    result.assert_outcomes(passed=3)
    result.stdout.fnmatch_lines(
        ["*simulated 310p*", "*test_fill[[]16] and 1 other test", "error[[]out-of-bounds]*", "3 launches, 1 finding*"]
    )


def test_an_unknown_chip_is_a_usage_error(suite):
    result = run(suite, "--npusim-chip", "z80")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--npusim-chip: *z80*"])


def test_a_marker_with_a_keyword_names_its_test(pytester):
    pytester.makepyfile("import pytest\n@pytest.mark.npusim_chips(chip='950')\ndef test_it(): pass")
    run(pytester).stdout.fnmatch_lines(["test_it: npusim_chips takes only names*"])


def test_it_is_inert_unless_asked(pytester):
    pytester.makepyfile(
        "import sys\ndef test_it(): assert not {'asc', 'numpy', 'torch', 'joblib'} & sys.modules.keys()"
    )
    result = run(pytester)
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= npusim =*")


TORCH_SUITE = """
import torch, torch_npu

@pytest.mark.parametrize("move", [torch.Tensor.npu, lambda x: x.to("npu:0"), lambda x: x.to(torch.device("npu", 0))])
def test_moves_copy(move):
    torch.npu.set_device("npu:0")
    host = torch.zeros(8)
    x = move(host)
    before = x.cpu()
    fill[1](x.npu(), 8)
    torch_npu.npu.synchronize()
    assert (x.is_npu, host.is_npu, before.is_npu) == (True, False, False)
    assert (x.sum(), host.sum(), before.sum()) == (24, 0, 0)

def test_factories():
    x = torch.zeros_like(torch.rand(8, device="npu"))
    fill[1](x, 8)
    assert torch.npu.is_available() and x.is_npu and torch.equal(x, torch.full((8,), 3.0, device=x.device))
"""


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_torch_gets_an_npu(pytester):
    pytester.makepyfile(KERNELS + TORCH_SUITE)
    run(pytester, "--npusim").assert_outcomes(passed=4)


DEVICE_SUITE = """
import npusim

@pytest.mark.npusim_chips("910b", "310P")
@pytest.mark.parametrize("count", [8])
def test_marked(request, count):
    assert npusim.current_device().chip.name in request.node.name.lower()

@pytest.mark.npusim_chips
def test_every_chip(npusim_device):
    fill[1](np.zeros(8, np.float32), 8)
    assert [launch.chip for launch in npusim_device.report.launches] == [npusim_device.chip.name]

def test_overrun():
    fill[1](np.zeros(8, np.float32), 16)

@pytest.mark.xfail(raises=npusim.KernelFault, strict=True)
def test_known():
    fill[1](np.zeros(8, np.float32), 16)

def test_never_waits(npusim_device):
    from npusim.runtime import Notify, Stream
    Notify().wait(Stream())

def test_sweep():
    npusim.sweep(np.abs, np.negative, n=50)

@pytest.mark.npusim_chips("z80")
def test_no_such_chip():
    pass
"""


def test_the_fixture_marker_and_diagnostics_need_no_option(pytester):
    pytester.makepyfile(test_fill=KERNELS.replace("import asc", "from npusim import asc") + DEVICE_SUITE)
    manual = (ROOT / "docs/pytest.md").read_text(encoding="utf-8")
    pytester.makepyfile(test_manual=manual.split("```python\n")[1].split("```")[0])
    result = run(pytester, "--strict-markers")
    result.assert_outcomes(passed=4 + len(bundled_chips()), failed=3, xfailed=1, errors=1)
    result.stdout.fnmatch_lines(["npusim_chips: there is no chip 'z80'*"])
    result.stdout.fnmatch_lines(["*_ test_overrun _*", "error[[]out-of-bounds]*"], consecutive=True)
    result.stdout.fnmatch_lines(["test_fill.py:*: in test_overrun", "error[[]deadlock]*", "reproduce: npusim.sweep(*"])
    result.stdout.no_fnmatch_line("*.py:*: in pytest_*")
