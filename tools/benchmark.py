"""`python -m npusim.tools.benchmark`: the simulator's own speed, as ratios measured within one run."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npusim.tools.workloads import WORKLOADS

BLOCKS = 8
ROUNDS = 6


def best_times(clock: Callable[[], float], *rivals: Callable[[], object]) -> list[float]:
    """The best time of each, taking turns so that all meet the same noise. The first round warms up."""
    times = np.empty((ROUNDS + 1, len(rivals)))
    for turn in times:
        for index, rival in enumerate(rivals):
            start = clock()
            rival()
            turn[index] = clock() - start
    return [*times[1:].min(axis=0)]


def _per_tile(kernel: Any, floor: Any, operands: int, tiles: int, width: int) -> list[float]:
    inputs = np.random.default_rng(0).standard_normal((operands, tiles, width), np.float32)
    got, expected = np.zeros((2, tiles, width), np.float32)
    launch = partial(kernel[BLOCKS], *inputs, got, tiles // BLOCKS, width)
    times = best_times(time.process_time, launch, partial(floor, *inputs, expected))
    np.testing.assert_allclose(got, expected, rtol=1e-4)
    return [seconds / tiles * 1e6 for seconds in times]


def _start_up() -> list[float]:
    commands = ["-m", "npusim", "run", "add"], ["-c", "import numpy"]
    runs = (
        partial(subprocess.run, [sys.executable, *command], check=True, capture_output=True) for command in commands
    )
    return [seconds * 1e3 for seconds in best_times(time.perf_counter, *runs)]


def main() -> None:
    print(f"{'':<22}{'npusim':>9}{'floor':>9}{'ratio':>7}")
    rows: dict[str, Callable[[], list[float]]] = {
        f"{name}, us/tile": partial(_per_tile, *row) for name, row in WORKLOADS.items()
    }
    for name, measure in (rows | {"run add, ms": _start_up}).items():
        ours, floor = measure()
        print(f"{name:<22}{ours:>9.1f}{floor:>9.1f}{ours / floor:>7.1f}")


if __name__ == "__main__":
    main()
