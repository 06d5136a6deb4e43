"""One kernel launch: its blocks as greenlets on the physical cores, and their shared log.

A block runs until it ends or has to wait for another core, so the order is the same on every run.
"""

from __future__ import annotations

import contextvars
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from greenlet import greenlet

from npusim.dtypes import Array
from npusim.machine.core import NO_CORE, BlockStopped, Core, running
from npusim.machine.decoded import DecodeCache
from npusim.machine.garbage import rarely_collected
from npusim.machine.gm import Allocation
from npusim.machine.log import BEGIN, END, SWITCH
from npusim.machine.scalar_runs import Streak
from npusim.machine.waiting import Snapshot, Waiting
from npusim.machine.watchdog import Overdue, watchdog
from npusim.report.faults import Collector, Fault
from npusim.report.source import Site

# With nothing else left to run, polling blocks may do nothing new this many times before that counts as a deadlock.
POLL_PATIENCE = 10_000


class _Thread(NamedTuple):
    core: Core
    greenlet: greenlet


class Launch:
    def __init__(
        self,
        cache: DecodeCache,
        site: Site,
        blocks: int,
        allocations: list[Allocation],
        auto_sync: bool,
        time_limit: float,
    ) -> None:
        self.cache, self.site, self.blocks, self.allocations = cache, site, blocks, allocations
        self.auto_sync, self.time_limit = auto_sync, time_limit
        self.cores = min(blocks, cache.chip.vector_cores)
        self.log: list[int] = []
        self.streak = Streak()
        self.findings = Collector()
        # State that the cores share, kept by the instructions that use it; and what checks it at the end.
        self.shared: dict[Any, Any] = {}
        self.finalizers: list[Callable[[], None]] = []
        self.channels = 0
        # The cycle that a core's scalar unit has reached in the part of the log that is flushed. Set by the analysis.
        self.clock: Callable[[int], int]
        self.finished_blocks = 0
        self.stopped_blocks: set[int] = set()
        self.in_kernel = self.ran_away = False
        self._flushed_rows = self._started_blocks = 0
        self._consume: Callable[[Array], None]
        self._waiting: dict[_Thread, Waiting] = {}
        self._idle_cores = deque(range(self.cores))
        self._current: _Thread | None = None
        self._scheduler: greenlet
        self._fruitless_polls = self._resumed_at = 0
        self._tries: set[int] = set()

    @property
    def rows(self) -> int:
        return self._flushed_rows + len(self.log)

    def new_channel(self) -> int:
        """A number under which RELEASE rows meet their ACQUIRE rows."""
        self.channels += 1
        return self.channels

    def flush(self) -> None:
        """Hand the log to the analysis and empty it."""
        self.streak.close()
        in_kernel, self.in_kernel = self.in_kernel, False
        rows = np.fromiter(self.log, np.int64, len(self.log))
        self._flushed_rows += len(rows)
        del self.log[:]
        self._consume(rows)
        self.in_kernel = in_kernel

    def run(self, body: Callable[[], None], consume: Callable[[Array], None]) -> None:
        """Run `body` once per block. `consume` gets the log, piece by piece; call `flush` for the last piece."""
        self._consume, self._scheduler = consume, greenlet.getcurrent()
        try:
            try:
                watchdog.watch(self)
                self.in_kernel = True
                with np.errstate(all="ignore"), rarely_collected():
                    self._schedule(body)
            finally:
                self.in_kernel = False
                watchdog.release()
        except Overdue as overdue:
            self.ran_away = True
            snapshot = self._snapshot()
            self._report(snapshot.runaway(overdue, self.time_limit, watchdog.was_idle), snapshot.running)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(self._snapshot().interruption(interrupt))
            raise
        except Exception as error:
            if self._current:
                error.add_note(f"raised in block aiv({self._current.core.block}) of {self.blocks}")
            raise
        finally:
            running.core = NO_CORE
            for thread in list(self._waiting):
                thread.greenlet.throw()

    def _schedule(self, body: Callable[[], None]) -> None:
        log = self.log
        switch, begin, end = (self.cache.control_op("", self.site, kind).row for kind in (SWITCH, BEGIN, END))
        while self.finished_blocks < self.blocks:
            thread = self._next_thread(body)
            if thread is None:
                if not self.stopped_blocks:  # Else they wait for a block whose own fault has been reported.
                    snapshot = self._snapshot()
                    self._report(snapshot.deadlock(), min(snapshot.waiting))
                return
            self._current, running.core = thread, thread.core
            self._resumed_at = self.rows
            log.append(switch + thread.core.index)
            if not thread.greenlet:
                log.append(begin + thread.core.block)
                self.cache.ub.reset()
            thread.greenlet.switch()
            self._current = None
            if thread.greenlet.dead:
                log.append(end)
                self._idle_cores.append(thread.core.index)
                self.finished_blocks += 1
        if not self.stopped_blocks:
            for finalize in self.finalizers:
                finalize()

    def _next_thread(self, body: Callable[[], None]) -> _Thread | None:
        thread = next((thread for thread, waiting in self._waiting.items() if waiting.is_over()), None)
        if thread is None and self._idle_cores and self._started_blocks < self.blocks:
            core = Core(self, self._idle_cores.popleft(), self._started_blocks)
            self._started_blocks += 1
            thread = _Thread(core, greenlet(lambda: self._run_block(core, body)))
            thread.greenlet.gr_context = contextvars.copy_context()  # NumPy keeps its error state there.
        if thread is not None:
            self._fruitless_polls = 0
            self._tries.clear()
            return thread
        return self._next_poller()

    def _next_poller(self) -> _Thread | None:
        """A poll that sees no change may pass all the same, if it was satisfied already, so give each its turn."""
        last_try = hash(tuple(self.log[max(self._resumed_at - self._flushed_rows, 0) :]))
        is_new = last_try not in self._tries
        self._tries.add(last_try)
        polls = [(thread, waiting) for thread, waiting in self._waiting.items() if waiting.is_poll]
        is_fruitless = not is_new and all(waiting.is_endless for _, waiting in polls)
        self._fruitless_polls = self._fruitless_polls + 1 if is_fruitless else 0
        return polls[0][0] if polls and self._fruitless_polls < POLL_PATIENCE else None

    def _run_block(self, core: Core, body: Callable[[], None]) -> None:
        try:
            body()
            core.finish()
        except BlockStopped:
            self.stopped_blocks.add(core.block)

    def wait(self, waiting: Waiting) -> None:
        """Let other blocks run until `waiting` is over."""
        thread = self._current
        assert thread
        if waiting.is_over():
            return
        saved = self.cache.ub.save()
        self._waiting[thread] = waiting
        try:
            self._scheduler.switch()
        finally:
            del self._waiting[thread]
        self.cache.ub.restore(saved)

    def _snapshot(self) -> Snapshot:
        waiting = {thread.core.block: waiting for thread, waiting in self._waiting.items()}
        block = self._current.core.block if self._current else None
        return Snapshot(self.site, self.blocks, self.cores, self._started_blocks, self.rows, block, waiting)

    def _report(self, fault: Fault, block: int | None) -> None:
        self.findings.add(fault.rule, lambda: fault, block)
