"""The C++ front end. The first round builds, so these are times with a warm cache."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import npusim
from npusim.tools.bench import Row
from npusim.tools.bench.overheads import npusim_run
from npusim.tools.bench.workloads import WORKLOADS, workload_row

SOURCE = Path(__file__).with_name("add.cpp")


def rows() -> Iterator[Row]:
    if not shutil.which("g++"):
        print("  skipped: there is no g++")
        return
    kernel, workload = npusim.load(SOURCE, "add"), WORKLOADS["add-small"]
    in_cxx = workload_row("add-small", workload._replace(kernel=kernel))
    in_cxx.rival()
    yield in_cxx._replace(rival=workload_row("", workload).ours)
    program = npusim_run(SOURCE, "-D", "WITH_MAIN")
    yield Row("a small program / npusim run add", program, npusim_run("add"), clock=time.perf_counter)
