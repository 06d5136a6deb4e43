"""The time of one launch: each core's own clock while it runs, and the cores' contention once it has ended."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import OpTable
from npusim.timing.pipes import INSTRUCTIONS, NEVER, Clocks, Replay

# The log is searched in pieces of this many rows, which bounds the memory that takes.
PIECE = 1 << 18


def launch_us(chip: Chip, cores: int) -> float:
    """What a launch costs besides its slowest core's time."""
    timing, share = chip.timing, (cores - 1) / max(chip.vector_cores - 1, 1)
    return timing.launch_us_one_core + share * (timing.launch_us_all_cores - timing.launch_us_one_core)


class Timed(NamedTuple):
    clocks: Clocks
    times: Array

    @property
    def cycles(self) -> int:
        """The slowest core's."""
        return round(float(self.clocks.core_cycles.max()))

    @property
    def busy_cycles(self) -> dict[str, int]:
        return dict(zip(log.LANE_NAMES, map(round, self.clocks.state.busy.sum(axis=0).tolist()), strict=True))


class WholeLog(NamedTuple):
    """All that a launch's time depends on. Replaying a changed copy says what the change would gain."""

    chip: Chip
    cores: int
    extents: Sequence[tuple[int, int]]
    ops: Array
    rows: Array
    inserted: Array
    channels: int

    def rows_of_kind(self, kind: int) -> Array:
        is_kind = self.ops[:, log.KIND] == kind
        starts = range(0, len(self.rows), PIECE)
        return np.concatenate(
            [at + np.flatnonzero(is_kind[self.rows[at : at + PIECE] >> log.ARG_BITS]) for at in starts]
        )

    def replay(self, timed_rows: int = 0) -> Timed:
        switches, end = self.rows_of_kind(log.SWITCH), len(self.rows)
        owners = np.append(self.rows[switches] & log.ARG_MASK, np.arange(self.cores))
        order = np.argsort(owners, kind="stable")
        segments = np.append(switches + 1, np.full(self.cores, end))[order]
        cores = np.zeros((self.cores, 3), np.int64)
        cores[:, 1] = np.searchsorted(owners[order], np.arange(self.cores))
        cores[:, 0] = segments[cores[:, 1]]
        cores[0, 1] -= (
            1  # The loop starts on core 0 at the log's first row, which switches to that core's first segment.
        )
        released = (
            (self.rows[self.rows_of_kind(log.RELEASE)] & log.ARG_MASK) >> log.FLAG_BITS if self.channels else owners[:0]
        )
        due = np.where(cores[:, 0] < end, 0, NEVER)
        replay = Replay(cores, due, segments, np.bincount(released, minlength=self.channels + 1))
        clocks = Clocks(self.chip, self.cores, self.extents, contended=self.cores > 1)
        return Timed(clocks, clocks.advance(self.rows, self.inserted, self.ops, self.channels, timed_rows, replay))


class Timeline:
    def __init__(
        self, chip: Chip, table: OpTable, cores: int, extents: Sequence[tuple[int, int]], keeps_log: bool
    ) -> None:
        """A launch on several cores always keeps its log, at 9 bytes a row."""
        self._chip, self._table, self._cores, self._extents = chip, table, cores, extents
        self.alone = Clocks(chip, cores, extents, contended=False)
        self._keeps_log = keeps_log or cores > 1
        self._rows, self._inserted, self._channels = array("q"), bytearray(), 0

    def advance(self, rows: Array, inserted: Array, channels: int) -> Array:
        """The times of these rows on their cores' own clocks."""
        if self._keeps_log:
            self._rows.frombytes(rows.tobytes())
            self._inserted += inserted.data
        self._channels = channels
        return self.alone.advance(rows, inserted, self._table.ops.array, channels, len(rows))

    def scalar_clock(self, core: int) -> int:
        """Where a core's scalar unit is after the rows so far, as if the core were alone."""
        return round(float(self.alone.state.free[core, log.S]))

    @property
    def instructions(self) -> int:
        return int(self.alone.state.cursor[INSTRUCTIONS])

    def whole_log(self) -> WholeLog:
        rows, inserted = np.frombuffer(self._rows, np.int64), np.frombuffer(self._inserted, np.uint8)
        ops = self._table.ops.array[: self._table.ops.count]
        return WholeLog(self._chip, self._cores, self._extents, ops, rows, inserted, self._channels)

    def finish(self, timed_rows: int) -> Timed:
        """The launch's final clocks, with the times of its first `timed_rows` rows if it has kept its log."""
        if not self._rows:
            return Timed(self.alone, np.zeros((0, 4)))
        return self.whole_log().replay(min(timed_rows, len(self._rows)))
