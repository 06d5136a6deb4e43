"""The way of the log: through ordering and timing as it is written, then through the checks that need all of it."""

from __future__ import annotations

import numpy as np

from npusim.checks.global_memory import check_global_memory
from npusim.checks.ordering import Ordering
from npusim.checks.races import UbHazards
from npusim.checks.undefined import check_outputs
from npusim.dtypes import Array
from npusim.errors import InputError
from npusim.machine.gm import GUARD
from npusim.machine.launch import Launch
from npusim.machine.log import S, V
from npusim.report.findings import LaunchSummary
from npusim.timing.pipes import Timeline
from npusim.timing.recorder import Recorder

MOST_ROWS = 2_000_000_000


class Analysis:
    def __init__(self, launch: Launch, recorder: Recorder | None) -> None:
        self._launch, self._recorder, self._table = launch, recorder, launch.cache.table
        regions = [0, *(allocation.address - GUARD // 2 for allocation in launch.allocations)]
        in_order = [S] if "ordered vector pipe" in launch.cache.chip.lacks else [S, V]
        self._ordering = Ordering(self._table, launch.cores, regions, launch.auto_sync, in_order)
        self._timeline = Timeline(launch.cache.chip, self._table, launch.cores)
        self._hazards = UbHazards(self._table)
        self._shared: list[Array] = []
        self._next_row = 1
        # The times of the last two pieces, for the picture of a race.
        self._times: list[tuple[int, Array]] = []

    def feed(self, rows: Array) -> None:
        if not len(rows):
            return
        if self._next_row > MOST_ROWS:
            raise InputError(f"a launch may issue at most {MOST_ROWS:,} instructions; split it")
        inserted, hazards, shared = self._ordering.advance(rows, self._next_row)
        times = self._timeline.advance(rows, inserted, self._launch.channels)
        self._times = [*self._times[-1:], (self._next_row, times)]
        self._next_row += len(rows)
        if len(hazards):
            self._hazards.add(hazards, self._time_of)
        if len(shared):
            self._shared.append(shared)
        if self._recorder:
            self._recorder.add(rows, inserted, times)

    def _time_of(self, row: int) -> list[int] | None:
        return next(
            (times[row - first].tolist() for first, times in self._times if 0 <= row - first < len(times)), None
        )

    def finish(self, kernel: str) -> LaunchSummary:
        launch, timeline, chip = self._launch, self._timeline, self._launch.cache.chip
        self._hazards.report(launch.findings, self._ordering.used_flags)
        # What a runaway kernel left in GM is not worth the minutes that checking it could take.
        if self._shared and not launch.ran_away:
            shared, self._shared = np.concatenate(self._shared), []
            check_global_memory(launch, shared, self._ordering.used_flags)
            check_outputs(launch)
        cycles = timeline.cycles
        time_us = round(cycles / chip.clock_mhz + timeline.launch_us, 3)
        return LaunchSummary(
            kernel, chip.name, launch.blocks, timeline.instructions, cycles, time_us, timeline.busy_cycles
        )
