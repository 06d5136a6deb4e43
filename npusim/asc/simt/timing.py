"""The time of a thread kernel, and its trace.

A warp pays for every instruction that any of its threads takes, so divergence costs what it does on the device. A
block takes as long as its slowest warp, or as its core needs to issue for all warps. GM's bandwidth bounds the whole.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np

from npusim.checks.threads import Elements, Source, Way, as_array
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.report.faults import plural
from npusim.report.findings import Finding, LaunchSummary
from npusim.report.trace import Area, Event, Operand
from npusim.timing.timeline import launch_us


class Meter:
    def __init__(self, chip: Chip, blocks: int, block_dim: int, trace_room: int | None) -> None:
        assert chip.simt
        self._chip, self._costs, self._blocks, self._block_dim = chip, chip.simt, blocks, block_dim
        self.cores = min(blocks, chip.vector_cores)
        self._warps_per_block = -(-block_dim // self._costs.warp_size)
        # Per warp: the instructions that it issued, and those of them that waited for GM.
        self._issued, self._waits = np.zeros((2, blocks * self._warps_per_block), np.int64)
        self._lines = 0
        # Once it has finished, each block's core, start and duration.
        self._places: list[tuple[int, float, float]] = []
        # What the latest set of threads has not been charged for yet.
        self._threads: Array = np.empty(0, np.intp)
        self._owed_instructions = self._owed_waits = 0
        self.room, self.kept, self.dropped = trace_room, 0, 0
        # Each access: its event, the size of its array, and a row for each block. None keeps device memory alive.
        self._steps: list[tuple[Event, int, Array]] = []

    def compute(self, threads: Array, instructions: int) -> None:
        if threads is not self._threads:
            self._charge()
            self._threads = threads
        self._owed_instructions += instructions

    def access(self, source: Source, elements: Elements) -> None:
        """Charge the current threads for an access. Neighbours that share a line move it once."""
        per_line = self._chip.timing.line_bytes // source.size
        if isinstance(elements, slice):
            count = (elements.stop - 1) // per_line - elements.start // per_line + 1
        else:
            lines = elements // per_line
            count = 1 + int(np.count_nonzero(lines[1:] != lines[:-1]))
        self._lines += count * (2 if source.way is Way.ATOMIC_UPDATE else 1)
        self._owed_instructions += 1
        self._owed_waits += source.way not in (Way.WRITE, Way.ATOMIC_WRITE)
        if self.room is not None:
            self._record(source, as_array(elements))

    def _warps(self) -> Array:
        padding = -self._block_dim % self._costs.warp_size
        threads = self._threads + self._threads // self._block_dim * padding if padding else self._threads
        return threads // self._costs.warp_size

    def _charge(self) -> None:
        if self._owed_instructions:
            warps = self._warps()
            warps = warps[_starts(warps)]
            self._issued[warps] += self._owed_instructions
            if self._owed_waits:
                self._waits[warps] += self._owed_waits
            self._owed_instructions = self._owed_waits = 0

    def _clocks(self, blocks: Array | slice) -> Array:
        """How long the slowest warp of each block has taken so far."""
        issued, waits = (counts.reshape(self._blocks, -1)[blocks] for counts in (self._issued, self._waits))
        clocks: Array = (issued * self._costs.instruction_cycles + waits * self._chip.timing.load_latency).max(axis=1)
        return clocks

    def _record(self, source: Source, index: Array) -> None:
        blocks = self._threads // self._block_dim
        starts = _starts(blocks)
        if not self.room or len(starts) > self.room:
            self.room, self.dropped = 0, self.dropped + len(starts)
            return
        self._charge()
        self.room, self.kept = self.room - len(starts), self.kept + len(starts)
        counts = np.diff(starts, append=len(blocks))
        extent = np.minimum.reduceat(index, starts), np.maximum.reduceat(index, starts) + 1
        lo, hi = (source.start + elements * source.size for elements in extent)
        area = Area("GM", source.allocation.name, 0, source.allocation.size)
        operand = Operand(area.name, "GM", source.way.is_write, 0, 0, area=area)
        event = Event(0, 0, 0, 0, "VECTOR", source.name, source.site.file, source.site.line, (operand,))
        rows = np.column_stack([blocks[starts], self._clocks(blocks[starts]), counts, lo, hi])
        self._steps.append((event, source.allocation.size, rows))

    def finish(self, kernel: str) -> LaunchSummary:
        self._charge()
        chip, cores = self._chip, self.cores
        issue = self._issued.reshape(self._blocks, -1).sum(axis=1) / self._costs.schedulers
        durations = np.maximum(self._clocks(slice(None)), issue)
        free = [(0.0, core) for core in range(cores)]
        places = []
        for duration in durations.tolist():
            start, core = heapq.heapreplace(free, (free[0][0] + duration, free[0][1]))
            places.append((core, start, duration))
        busiest = max(free)[0]
        bandwidth = min(chip.timing.hbm_gb_per_s * 1000 / chip.clock_mhz, cores * chip.timing.load_bytes_per_cycle)
        cycles = max(busiest, self._lines * self._chip.timing.line_bytes / bandwidth)
        stretch = cycles / busiest if busiest else 1
        self._places = [(core, start * stretch, duration * stretch) for core, start, duration in places]
        time_us = round(cycles / chip.clock_mhz + launch_us(chip, cores), 3)
        busy = {"VECTOR": round(float(durations.sum()) * stretch)}
        issued = int(self._issued.sum())
        return LaunchSummary(kernel, chip.name, self._blocks, issued, round(cycles), time_us, busy, calibrated=False)

    def events(self, findings: list[Finding]) -> Iterator[Event]:
        """One event for each block and memory instruction, which includes the arithmetic that led up to it."""
        totals, reached = self._clocks(slice(None)).tolist(), [0] * self._blocks
        for event, size, rows in self._steps:
            faults = tuple({one.kind: None for one in findings if (one.file, one.line) == (event.file, event.line)})
            for block, clock, threads, lo, hi in rows.tolist():
                core, begin, duration = self._places[block]
                start, end = (round(begin + duration * time / totals[block]) for time in (reached[block], clock))
                reached[block] = clock
                operand = event.operands[0]._replace(start=lo, end=hi, is_outside=lo < 0 or hi > size)
                placed = event._replace(start=start, end=end, core=core, block=block)
                yield placed._replace(operands=(operand,), detail=plural(threads, "thread"), faults=faults)


def _starts(ascending: Array) -> Array:
    """Where each run of equal numbers begins."""
    is_new = np.ones(len(ascending), bool)
    np.not_equal(ascending[1:], ascending[:-1], out=is_new[1:])
    return is_new.nonzero()[0]
