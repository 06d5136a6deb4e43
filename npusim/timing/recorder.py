"""Keeps the timed log of a launch, and reads it back as trace events."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache

import numpy as np

from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.gm import GUARD, Allocation
from npusim.machine.log import LANE_NAMES, PIPE_NAMES, Op, OpTable
from npusim.report.findings import Finding
from npusim.report.trace import Event, Operand
from npusim.timing.pipes import END


class Recorder:
    def __init__(self, table: OpTable, allocations: list[Allocation], most_rows: int) -> None:
        self._table, self._most_rows = table, most_rows
        self._extents = [(allocation.address, allocation.size) for allocation in allocations]
        self._pieces: list[tuple[Array, Array]] = []
        # Of the kept rows, once the launch has ended.
        self.times: Array = np.zeros((0, END + 1))
        self.kept = self.dropped = 0
        self.findings: list[Finding] = []

    def add(self, rows: Array, inserted: Array) -> None:
        kept = min(self._most_rows - self.kept, len(rows))
        if kept:
            self._pieces.append((rows[:kept], inserted[:kept]))
        self.kept += kept
        self.dropped += len(rows) - kept

    def _rows(self) -> Iterator[tuple[int, int, list[int]]]:
        first = 0
        for rows, inserted in self._pieces:
            times = self.times[first : first + len(rows), : END + 1].round().astype(int)
            yield from zip(rows.tolist(), inserted.tolist(), times.tolist(), strict=True)
            first += len(rows)

    def events(self) -> Iterator[Event]:
        core, blocks = 0, {0: 0}
        pending: dict[tuple[int, int], deque[int]] = defaultdict(deque)
        last_release: dict[int, int] = {}
        names = cache(self._operand_names)
        faults: dict[tuple[str, int], dict[str, None]] = defaultdict(dict)
        for finding in self.findings:
            faults[finding.file, finding.line][finding.kind] = None
        for number, (row, inserted, (start, end)) in enumerate(self._rows()):
            op, argument = self._table.op_of(row), row & log.ARG_MASK
            if op.kind == log.SWITCH:
                core = argument
            elif op.kind == log.BEGIN:
                blocks[core] = argument
            if op.kind >= log.SWITCH:
                continue
            flag, channel = argument & log.FLAG_MASK, argument >> log.FLAG_BITS
            operands: tuple[Operand, ...] = ()
            name, detail, sets, waits = op.name, "", None, None
            if op.kind <= log.SCALAR:
                operands = tuple(self._operands(op, argument, names(op)))
                synced = [PIPE_NAMES[pipe] for pipe in range(log.PIPES) if inserted >> pipe & 1]
                detail = f"auto-sync after {' and '.join(synced)}" if synced else ""
            elif op.kind in (log.SET, log.WAIT) and flag:
                name, detail = f"{'SET' if op.kind == log.SET else 'WAIT'}_FLAG", op.name
                detail += f" {log.flag_text(flag)}"
                if op.kind == log.SET:
                    pending[core, flag].append(sets := number)
                elif pending[core, flag]:
                    waits = pending[core, flag].popleft()
            elif op.kind == log.RELEASE:
                sets = last_release[channel] = number
            elif op.kind == log.ACQUIRE:
                waits = last_release.get(channel)
            elif op.kind in (log.FENCE, log.DRAIN):
                detail = "PIPE_ALL" if op.kind == log.DRAIN else f"{PIPE_NAMES[op.pipe]}_{PIPE_NAMES[op.peer]} sync"
            place = op.site.file, op.site.line
            kinds = tuple(faults.get(place, ()))
            yield Event(
                start, end, core, blocks[core], LANE_NAMES[op.pipe], name, *place, operands, detail, sets, waits, kinds
            )

    @staticmethod
    def _operand_names(op: Op) -> list[str]:
        params = [access.param for access in op.accesses] + [op.gm.param if op.gm else None]
        return [op.site.name(param) if param else "reserved" for param in params]

    def _operands(self, op: Op, argument: int, names: list[str]) -> Iterator[Operand]:
        for access, name in zip(op.accesses, names, strict=False):
            footprint = access.unclipped or access.footprint
            start, end = footprint.lo, footprint.hi
            if op.kind == log.SCALAR:
                count, address = divmod(argument, 1 << log.RUN_BITS)
                start, end = address, address + count * (end - start)
            yield Operand(name, "UB", access.is_write, start, end, len(footprint.as_runs()), bool(access.unclipped))
        if op.gm and argument:
            base, size = self._extents[bisect_right(self._extents, (argument + GUARD // 2, 0)) - 1]
            start, end = argument - base, argument - base + op.gm.span
            yield Operand(names[-1], "GM", op.gm.is_write, start, end, op.gm.bursts, start < 0 or end > size)
