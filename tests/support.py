"""What the tests share."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import npusim
from npusim import asc

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the folder ../shared")


def run(body, *arrays, blocks=1, chip=None, **options):
    """Run `body(*global_tensors)` as a kernel over the arrays, and give the report with all its findings."""
    body = asc.jit(body)

    @asc.jit
    def kernel(a0, a1, a2, a3, a4, a5):
        tensors = [asc.GlobalTensor() for _ in arrays]
        for tensor, address in zip(tensors, (a0, a1, a2, a3, a4, a5), strict=False):
            tensor.set_global_buffer(address)
        body(*tensors)

    with npusim.Device(chip, on_error="collect", **options) as device:
        kernel[blocks](*arrays, *[None] * (6 - len(arrays)))
    return device.report


def run_in_ub(body, *arrays, **options):
    """Run `body(*local_tensors)` on UB copies of the arrays, which are then updated from UB. Gives the report."""

    def staged(*tensors):
        address, locals_ = 0, []
        for tensor, array in zip(tensors, padded, strict=True):
            locals_.append(asc.LocalTensor(tensor.dtype, asc.TPosition.VECCALC, address, array.size))
            asc.data_copy(locals_[-1], tensor, array.size)
            address += array.nbytes
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.jit(body)(*locals_)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        for tensor, local, array in zip(tensors, locals_, padded, strict=True):
            asc.data_copy(tensor, local, array.size)

    padded = [
        np.concatenate([array.ravel(), np.zeros(-array.nbytes % 32 // array.itemsize, array.dtype)]) for array in arrays
    ]
    report = run(staged, *padded, **options)
    for array, result in zip(arrays, padded, strict=True):
        array[...] = result[: array.size].reshape(array.shape)
    return report


def kinds(report):
    return sorted({finding.kind for finding in report.findings})


def local(address, count, dtype=asc.float32):
    return asc.LocalTensor(dtype, asc.TPosition.VECCALC, address, count)


def sync(event, event_id=0):
    asc.set_flag(asc.HardEvent[event], event_id)
    asc.wait_flag(asc.HardEvent[event], event_id)


def barrier(pipe="ALL"):
    asc.pipe_barrier(asc.PipeID[f"PIPE_{pipe}"])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    """Run `npusim ARGUMENTS` in this process, and undo what a script's run does to it."""
    from npusim.tools.cli import main

    out, err = io.StringIO(), io.StringIO()
    argv, path = sys.argv, sys.path[:]
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = main([str(argument) for argument in arguments])
    except SystemExit as exit_request:
        status = exit_request.code
    finally:
        sys.argv, sys.path[:] = argv, path
        for name in [name for name in sys.modules if name.split(".")[0] == "asc"]:
            del sys.modules[name]
    return Outcome(status, out.getvalue(), err.getvalue())


def run_target(target, folder, *arguments):
    """The outcome of `npusim run TARGET ARGUMENTS`, and its JSON report."""
    outcome = command("run", "--json", folder / "report.json", target, *arguments)
    return outcome, json.loads((folder / "report.json").read_text(encoding="utf-8"))


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
