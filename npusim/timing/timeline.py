"""The time of one launch: each core's own clock while it runs, and the cores' contention once it has ended."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS
from npusim.machine.log import OpTable
from npusim.timing.pipes import END, INSTRUCTIONS, NEVER, START, Clocks, Replay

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
    def instructions(self) -> int:
        return int(self.clocks.state.cursor[INSTRUCTIONS])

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
    """A launch on several cores keeps its log, at 9 bytes a row, and works out its own clocks only if asked."""

    def __init__(
        self, chip: Chip, table: OpTable, cores: int, extents: Sequence[tuple[int, int]], keeps_log: bool
    ) -> None:
        self._chip, self._table, self._cores, self._extents = chip, table, cores, extents
        self._keeps_log = keeps_log or cores > 1
        self._rows, self._inserted, self._channels = array("q"), bytearray(), 0
        self._alone: Clocks | None = None
        self._timed_rows = 0
        # The first row and the times of the last two pieces on the own clocks.
        self._recent: list[tuple[int, Array]] = []

    def add(self, rows: Array, inserted: Array, channels: int) -> None:
        self._channels = channels
        if self._keeps_log:
            self._rows.frombytes(rows.tobytes())
            self._inserted += inserted.data
        else:
            self._advance(rows, inserted)

    def _advance(self, rows: Array, inserted: Array) -> None:
        self._alone = self._alone or Clocks(self._chip, self._cores, self._extents, contended=False)
        times = self._alone.advance(rows, inserted, self._table.ops.array, self._channels, len(rows))
        self._recent = [*self._recent[-1:], (self._timed_rows, times)]
        self._timed_rows += len(rows)

    def _catch_up(self) -> Clocks:
        while self._timed_rows < len(self._rows):
            piece = slice(self._timed_rows, self._timed_rows + CHUNK_ROWS)
            self._advance(np.array(self._rows[piece]), np.array(self._inserted[piece]))
        assert self._alone
        return self._alone

    def scalar_clock(self, core: int) -> int:
        """Where a core's scalar unit is after the rows so far, as if the core were alone."""
        return round(float(self._catch_up().state.free[core, log.S]))

    def own_times(self, index: int) -> list[int] | None:
        """The start and end of a row on its core's own clock, if it is a recent one."""
        self._catch_up()
        found = (times[index - first] for first, times in self._recent if 0 <= index - first < len(times))
        return next(([round(times[START]), round(times[END])] for times in found), None)

    def whole_log(self) -> WholeLog:
        rows, inserted = np.frombuffer(self._rows, np.int64), np.frombuffer(self._inserted, np.uint8)
        ops = self._table.ops.array[: self._table.ops.count]
        return WholeLog(self._chip, self._cores, self._extents, ops, rows, inserted, self._channels)

    def finish(self, timed_rows: int) -> Timed:
        """The launch's final clocks, with the times of its first `timed_rows` rows if it has kept its log."""
        if self._rows:
            return self.whole_log().replay(timed_rows)
        return Timed(self._alone or Clocks(self._chip, self._cores, (), contended=False), np.zeros((0, 4)))
