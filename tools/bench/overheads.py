"""What a run costs besides its instructions."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from npusim import Device, asc
from npusim.tools.bench import Row, Run
from npusim.tools.bench.workloads import BLOCKS, add_kernel

LAUNCHES = 2000


@asc.jit
def empty_kernel(x: asc.GlobalAddress) -> None:
    pass


def python(*arguments: object) -> Run:
    return partial(subprocess.run, [sys.executable, *map(str, arguments)], check=True, capture_output=True)


def npusim_run(*arguments: object) -> Run:
    return python("-m", "npusim", "run", *arguments)


def _repeatedly(call: Run) -> None:
    with Device():
        for _ in range(LAUNCHES):
            call()


def _add(tiles: int) -> Run:
    return partial(add_kernel[BLOCKS], *np.ones((3, tiles, 64), np.float32), tiles // BLOCKS, 64)


def rows() -> Iterator[Row]:
    yield Row("npusim run add / import numpy", npusim_run("add"), python("-c", "import numpy"), clock=time.perf_counter)
    x = np.ones(8, np.float32)
    launches, calls = (partial(_repeatedly, call) for call in (partial(empty_kernel[1], x), partial(np.add, x, x)))
    yield Row("an empty launch / np.add of 8", launches, calls, LAUNCHES)
    yield Row("600,000 instructions / 60,000", _add(40_000), _add(4_000), rounds=3)
    target = "--", "--length", 5_000_000
    with tempfile.TemporaryDirectory() as folder:
        for option in "--json", "--trace", "--html", "--csv":
            with_report = npusim_run("add", option, Path(folder, option[2:]), *target)
            name = f"run add, 5,000,000 elements: {option} / none"
            yield Row(name, with_report, npusim_run("add", *target), rounds=1, clock=time.perf_counter)
