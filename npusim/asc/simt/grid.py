"""A launch of a thread kernel while it runs: which threads take the current step, and what they have done."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from npusim.asc.simt.timing import Meter
from npusim.checks.threads import ThreadAccesses, thread_name
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine.frames import user_frame
from npusim.machine.gm import Allocation
from npusim.machine.tasks import Outcome
from npusim.machine.waiting import Snapshot
from npusim.machine.watchdog import Overdue, watchdog
from npusim.report.faults import Collector, Fault, Label, plural
from npusim.report.source import Site

WAVE_THREADS = 1 << 17

running_grid: ContextVar[Grid | None] = ContextVar("npusim thread kernel", default=None)


class Grid:
    def __init__(self, chip: Chip, blocks: int, block_dim: int, time_limit: float, trace_room: int | None) -> None:
        self.blocks, self.block_dim = blocks, block_dim
        self.findings, self._cores = Collector(), chip.vector_cores
        self.meter = Meter(chip, blocks, block_dim, trace_room)
        # The threads that take the current step, by their numbers in the grid, ascending.
        self.threads: Array = np.empty(0, np.intp)
        # The statement that they are in.
        self.place: Callable[[], Site] | None = None
        self._accesses: dict[object, ThreadAccesses] = {}
        self._sites: dict[tuple[int, int], Site] = {}
        # For the watchdog.
        self.time_limit, self.finished_blocks, self.rows, self.in_kernel = time_limit, 0, 0, False

    def run(self, kernel: str, site: Site, body: Callable[[Array], object]) -> Outcome:
        """Call `body` with the threads of as many blocks at a time as suits NumPy."""
        outcome, token = Outcome(self.findings.report, cores=self.meter.cores), running_grid.set(self)
        try:
            self._run_waves(body)
        except Overdue as overdue:
            self._report_runaway(site, overdue)
        except Exception as error:
            outcome.error = error
            if self.place:
                error.add_note(f"raised in a thread kernel, at {self.place().file}:{self.place().line}")
        finally:
            running_grid.reset(token)
        for accesses in self._accesses.values():
            accesses.report(self.findings)
        outcome.uses = [use for accesses in self._accesses.values() for use in accesses.uses()]
        summary, meter = self.meter.finish(kernel), self.meter
        outcome.report.launches.append(summary)
        outcome.time_us, outcome.traced, outcome.dropped = summary.time_us, meter.kept, meter.dropped
        outcome.events = partial(meter.events, outcome.report.findings)
        return outcome

    def _run_waves(self, body: Callable[[Array], object]) -> None:
        wave = max(WAVE_THREADS // self.block_dim, self._cores)
        try:
            watchdog.watch(self)
            self.in_kernel = True
            with np.errstate(all="ignore"):
                for first in range(0, self.blocks, wave):
                    last = min(first + wave, self.blocks)
                    body(np.arange(first * self.block_dim, last * self.block_dim))
                    self.finished_blocks = last
        finally:
            self.in_kernel = False
            watchdog.release()

    def _report_runaway(self, site: Site, overdue: Overdue) -> None:
        progress = Snapshot(site, self.blocks, self._cores, self.finished_blocks, self.rows, None, {})
        fault = progress.runaway(overdue, self.time_limit, watchdog.was_idle)
        if self.place:
            fault.labels = [Label(self.place(), f"{plural(len(self.threads), 'thread')} running here")]
        note = "threads wait at the end of a branch or a loop for the others, so a spin lock is never released"
        fault.notes = [*fault.notes, note]
        self.findings.add(fault.rule, lambda: fault, self.finished_blocks)

    def step(self, threads: Array, instructions: int) -> None:
        """Let `threads` be the running ones, and charge them for some arithmetic."""
        self.threads = threads
        self.rows += 1
        self.meter.compute(threads, instructions)

    def site(self) -> Site:
        """Where the user's code called from."""
        frame = user_frame(sys._getframe())
        key = id(frame.f_code), frame.f_lasti
        return self._sites.get(key) or self._sites.setdefault(key, Site(frame))

    def report(self, is_faulty: Any, describe: Callable[[Site, str, int], Fault]) -> None:
        """Count a fault for some running threads. `describe` gets the site, and the first one's name and position."""
        positions = np.flatnonzero(np.broadcast_to(is_faulty, self.threads.shape))
        site, thread = self.site(), int(self.threads[positions[0]])
        self.findings.add(
            (site, describe.__code__),
            lambda: describe(site, thread_name(thread, self.block_dim), int(positions[0])),
            thread // self.block_dim,
            len(positions),
        )

    def accesses(self, allocation: Allocation) -> ThreadAccesses:
        memory = allocation.region.memory if allocation.region else allocation
        if memory not in self._accesses:
            self._accesses[memory] = ThreadAccesses(self.blocks, self.block_dim)
        return self._accesses[memory]


def current_grid() -> Grid:
    grid = running_grid.get()
    if grid is None:
        raise RuntimeError(
            "this works only inside a thread kernel: decorate the function with `simt.jit`, and launch it"
        )
    return grid
