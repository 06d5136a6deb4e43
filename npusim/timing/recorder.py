"""Keeps the timed log of a launch, and reads it back as trace events."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.decoded import DecodeCache
from npusim.machine.gm import GUARD, Allocation
from npusim.machine.lanes import Footprint
from npusim.machine.log import LANE_NAMES, PIPE_NAMES, Access, Op
from npusim.report.findings import Finding
from npusim.report.source import Param
from npusim.report.trace import Action, Area, Event, Operand, Patch, Runs
from npusim.timing.pipes import ISSUED

MOST_RUNS = 256
_ACTIONS: dict[int, Action] = {
    log.SCALAR: "scalar",
    **dict.fromkeys((log.SET, log.RELEASE), "set"),
    **dict.fromkeys((log.WAIT, log.ACQUIRE), "wait"),
    **dict.fromkeys((log.BARRIER, log.DRAIN, log.FENCE), "barrier"),
}


class _Constant(NamedTuple):
    """What all events of one op share. Its GM operand starts at 0."""

    file: str
    line: int
    faults: tuple[str, ...]
    operands: tuple[Operand, ...]
    gm: Operand | None
    bank_conflict_cycles: int


def _runs(rows: Array, start: int) -> Runs:
    return tuple((lo - start, hi - start) for lo, hi in rows.tolist()) if len(rows) <= MOST_RUNS else ()


def _without(whole: Footprint, part: Footprint) -> Array:
    """The runs of `whole` that are left once `part`, which lies within it, is taken out."""
    runs = np.sort(np.concatenate([whole.as_runs(), part.as_runs()]), axis=None).reshape(-1, 2)
    left: Array = runs[runs[:, 0] < runs[:, 1]]
    return left


def _name(op: Op, param: Param | None) -> str:
    return op.site.name(param) if param else "reserved"


class Recorder:
    def __init__(self, cache: DecodeCache, allocations: list[Allocation], most_rows: int) -> None:
        self._cache, self._most_rows = cache, most_rows
        self._addresses = [allocation.address for allocation in allocations]
        self._arguments = [(Area("GM", each.name, 0, each.size), each.dtype.name) for each in allocations]
        self._pieces: list[tuple[Array, Array]] = []
        # Of the kept rows, once the launch has ended.
        self.times: Array = np.zeros((0, ISSUED + 1))
        self.kept = self.dropped = 0
        self.findings: list[Finding] = []
        # By the number of the row, for the rows whose values were recorded.
        self.patches: dict[int, list[Patch]] = {}

    def add(self, rows: Array, inserted: Array) -> None:
        kept = min(self._most_rows - self.kept, len(rows))
        if kept:
            self._pieces.append((rows[:kept], inserted[:kept]))
        self.kept += kept
        self.dropped += len(rows) - kept

    def _rows(self) -> Iterator[tuple[int, int, list[int]]]:
        first = 0
        for rows, inserted in self._pieces:
            times = self.times[first : first + len(rows), : ISSUED + 1].round().astype(int)
            yield from zip(rows.tolist(), inserted.tolist(), times.tolist(), strict=True)
            first += len(rows)

    def events(self) -> Iterator[Event]:
        core, blocks, op_of = 0, {0: 0}, self._cache.table.op_of
        pending: dict[tuple[int, int], deque[int]] = defaultdict(deque)
        last_release: dict[int, int] = {}
        constants: dict[Op, _Constant] = {}
        flag_texts: dict[int, str] = {}
        for number, (row, inserted, (start, end, issued)) in enumerate(self._rows()):
            op, argument = op_of(row), row & log.ARG_MASK
            if op.kind == log.SWITCH:
                core = argument
            elif op.kind == log.BEGIN:
                blocks[core] = argument
            if op.kind >= log.SWITCH:
                continue
            constant = constants.get(op) or constants.setdefault(op, self._constant(op))
            flag, channel = argument & log.FLAG_MASK, argument >> log.FLAG_BITS
            operands: tuple[Operand, ...] = ()
            name, detail, sets, waits, flag_text, slot = op.name, "", None, None, "", -1
            if op.kind <= log.SCALAR:
                operands = self._operands(op, argument, constant)
                if inserted:
                    synced = [PIPE_NAMES[pipe] for pipe in range(log.PIPES) if inserted >> pipe & 1]
                    detail = f"auto-sync after {' and '.join(synced)}"
            elif op.kind in (log.SET, log.WAIT):
                slot = channel if op.slot_effect or op.name in ("EnQue", "DeQue") else -1
                if flag:
                    flag_text = flag_texts.get(flag) or flag_texts.setdefault(flag, log.flag_text(flag))
                    name, detail = "SET_FLAG" if op.kind == log.SET else "WAIT_FLAG", f"{op.name} {flag_text}"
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
            patches = tuple(self.patches[number]) if number in self.patches else None
            yield Event(
                start, end, core, blocks[core], LANE_NAMES[op.pipe], name, constant.file, constant.line, operands,
                detail, sets, waits, constant.faults, _ACTIONS.get(op.kind, "work"), issued, flag_text, slot,
                constant.bank_conflict_cycles, patches,
            )  # fmt: skip

    def _constant(self, op: Op) -> _Constant:
        place = op.site.file, op.site.line
        faults = dict.fromkeys(finding.kind for finding in self.findings if (finding.file, finding.line) == place)
        operands, gm = tuple(self._local_operand(op, access) for access in op.accesses), None
        if access := op.gm:
            starts = np.arange(access.bursts)[:, None] * access.pitch
            runs = _runs(starts + np.array([0, access.length]), 0) if access.bursts > 1 else ()
            gm = Operand(_name(op, access.param), "GM", access.is_write, 0, access.span, access.bursts, runs=runs)
        conflicts = op.banked.extra_cycles(self._cache.chip.timing.banks) if op.banked else 0
        return _Constant(*place, tuple(faults), operands, gm, conflicts)

    @cached_property
    def _payloads(self) -> dict[Op, Footprint]:
        """For each padded copy, the bytes that come from GM. Only its step knows them."""
        return {step.op: step.lanes.footprint for step in self._cache.steps.values() if getattr(step, "pad", None)}

    def _local_operand(self, op: Op, access: Access) -> Operand:
        footprint, place = access.unclipped or access.footprint, access.place
        start, runs = footprint.lo, footprint.as_runs()
        operand = Operand(
            _name(op, access.param), "UB", access.is_write, start, footprint.hi, len(runs), bool(access.unclipped)
        )
        if place is None:
            return operand._replace(area=Area("UB", "reserved", start, footprint.hi))
        buffer = place.buffer
        payload = self._payloads.get(op) if op.gm and access.is_write else None
        return operand._replace(
            area=Area("UB", buffer.name, buffer.address, buffer.end, buffer.slot),
            dtype=place.dtype.name,
            runs=_runs(runs, start) if len(runs) > 1 else (),
            padding=_runs(_without(footprint, payload), start) if payload else (),
            limit=place.end if place.end < buffer.end else None,
        )

    def _operands(self, op: Op, argument: int, constant: _Constant) -> tuple[Operand, ...]:
        operands, gm = constant.operands, constant.gm
        if op.kind == log.SCALAR:
            count, address = divmod(argument, 1 << log.RUN_BITS)
            return tuple(
                each._replace(start=address, end=address + count * (each.end - each.start)) for each in operands
            )
        if not (gm and argument):
            return operands
        index = bisect_right(self._addresses, argument + GUARD // 2) - 1
        (area, dtype), start = self._arguments[index], argument - self._addresses[index]
        end, dtype = start + gm.end, operands[0].dtype if operands else dtype
        is_outside = start < 0 or end > area.end
        return *operands, Operand(gm.name, "GM", gm.is_write, start, end, gm.pieces, is_outside, area, dtype, gm.runs)
