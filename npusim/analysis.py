"""The way of the log: through ordering and timing as it is written, then through the checks that need all of it."""

from __future__ import annotations

import copy

import numpy as np

from npusim.checks.global_memory import check_global_memory
from npusim.checks.ordering import Ordering
from npusim.checks.races import UbHazards
from npusim.checks.undefined import check_outputs
from npusim.checks.uses import launch_uses
from npusim.dtypes import Array
from npusim.errors import InputError
from npusim.machine.core import CHUNK_ROWS
from npusim.machine.gm import GUARD
from npusim.machine.launch import Launch
from npusim.machine.log import S, V
from npusim.machine.tasks import Use
from npusim.report.faults import Collector
from npusim.report.findings import LaunchSummary
from npusim.timing.recorder import Recorder
from npusim.timing.timeline import Timeline, launch_us

MOST_ROWS = 2_000_000_000
MOST_PROFILED_ROWS = 5_000_000


class Analysis:
    def __init__(self, launch: Launch, recorder: Recorder | None, profiles: bool = False) -> None:
        self._launch, self._recorder, self._table = launch, recorder, launch.cache.table
        regions = [0, *(allocation.address - GUARD // 2 for allocation in launch.allocations)]
        in_order = [S] if "ordered vector pipe" in launch.cache.chip.lacks else [S, V]
        self._ordering = Ordering(self._table, launch.cores, regions, launch.auto_sync, in_order)
        extents = [(allocation.address, allocation.size) for allocation in launch.allocations]
        self._timeline = Timeline(launch.cache.chip, self._table, launch.cores, extents, profiles or bool(recorder))
        self._profiles, launch.clock = profiles, self._timeline.scalar_clock
        self._hazards = UbHazards(self._table)
        self._shared: list[Array] = []
        self._next_row = 1
        # Once finished: what the launch did to memory that outlives it.
        self.uses: list[Use] = []

    def feed(self, rows: Array) -> None:
        if not len(rows):
            return
        if self._next_row > MOST_ROWS:
            raise InputError(f"a launch may issue at most {MOST_ROWS:,} instructions; split it")
        inserted, hazards, shared = self._ordering.advance(rows, self._next_row)
        self._timeline.add(rows, inserted, self._launch.channels)
        self._next_row += len(rows)
        if len(hazards):
            self._hazards.add(hazards, lambda row: self._timeline.own_times(row - 1))
        if len(shared):
            self._shared.append(shared)
        if self._recorder:
            self._recorder.add(rows, inserted)

    def _check(self) -> None:
        launch = self._launch
        self._hazards.report(launch.findings, self._ordering.used_flags)
        # What a runaway kernel left in GM is not worth the minutes that checking it could take.
        if self._shared and not launch.ran_away:
            shared, self._shared = np.concatenate(self._shared), []
            check_global_memory(launch, shared, self._ordering.used_flags)
            check_outputs(launch)
            self.uses = list(launch_uses(launch, shared))

    def finish(self, kernel: str) -> LaunchSummary:
        launch, timeline, chip = self._launch, self._timeline, self._launch.cache.chip
        self._check()
        timed = timeline.finish(self._recorder.kept if self._recorder else 0)
        if self._recorder:
            self._recorder.times = timed.times
        cycles = timed.cycles
        time_us = round(cycles / chip.clock_mhz + launch_us(chip, launch.cores), 3)
        summary = LaunchSummary(
            kernel,
            chip.name,
            launch.blocks,
            timed.instructions,
            cycles,
            time_us,
            timed.busy_cycles,
            chip.calibrated,
        )
        if (
            self._profiles
            and timed.instructions
            and launch.rows <= MOST_PROFILED_ROWS
            and launch.finished_blocks == launch.blocks
        ):
            from npusim.timing.profiler import profile_launch
            from npusim.timing.timed_log import TimedLog

            summary.profile = profile_launch(
                TimedLog(timeline.whole_log(), self._table.records), summary, self._reorder
            )
        return summary

    def _reorder(self, rows: Array) -> Array | None:
        """The auto-syncs of another log of this launch, or None if that has an error."""
        launch = copy.copy(self._launch)
        launch.findings = Collector()
        other = Analysis(launch, None, profiles=True)
        for start in range(0, len(rows), CHUNK_ROWS):
            other.feed(rows[start : start + CHUNK_ROWS])
        other._check()
        report = launch.findings.report
        return None if report.errors or report.silenced else other._timeline.whole_log().inserted
