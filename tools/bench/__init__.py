"""`npusim bench`: the simulator's own speed, as ratios measured within one run. Each group's module has `rows()`."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npusim.errors import InputError

GROUPS = {
    "workloads": "four tiled kernels, against a bare NumPy loop",
    "shapes": "types, masks, strides, tails and faults, against a bare NumPy loop",
    "programs": "the bundled programs, against their NumPy references",
    "overheads": "start-up, launches, growth and reports",
    "peers": "against Triton's interpreter and Pallas, where installed",
    "cxx": "Ascend C, against the same in Python",
    "maps": "DynamicMap, against a dict",
    "elementwise": "against a contiguous add",
    "graphs": "10,000 nodes, against 1,000",
}
Run = Callable[[], object]


class Row(NamedTuple):
    name: str
    ours: Run
    rival: Run
    # Times are given for each of so many tiles or calls.
    units: int = 1
    rival_units: int | None = None
    rounds: int = 5
    # Raises if the results are wrong.
    check: Run = tuple
    clock: Callable[[], float] = time.process_time


def best_times(row: Row) -> list[float]:
    """The best time of each side, taking turns so that both meet the same noise. The first round warms up."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(1 + row.rounds):
        for run, units, taken in (row.ours, row.units, times[0]), (row.rival, row.rival_units or row.units, times[1]):
            start = row.clock()
            run()
            taken.append((row.clock() - start) / units)
    row.check()
    return [min(taken[1:]) for taken in times]


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def bench(groups: Sequence[str]) -> None:
    if unknown := set(groups) - GROUPS.keys():
        raise InputError(f"there is no benchmark group {min(unknown)}; choose from {', '.join(GROUPS)}")
    print(f"{'':<48}{'npusim':>12}{'rival':>12}{'ratio':>9}")
    for group in groups or GROUPS:
        print(f"{group}: {GROUPS[group]}")
        for row in importlib.import_module(f"{__name__}.{group}").rows():
            ours, rival = best_times(row)
            ratio = ours / rival
            shown = f"{ratio:,.1f}" if ratio >= 0.1 else f"1/{1 / ratio:,.0f}"
            print(f"  {row.name:<46}{_duration(ours):>12}{_duration(rival):>12}{shown:>9}", flush=True)
