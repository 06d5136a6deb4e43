"""Findings for pairs of accesses that nothing orders, and for accesses to freed queue slots."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from npusim.checks import ordering as column
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import LANE_NAMES, PIPE_NAMES, Access, Op, OpTable, S, V
from npusim.machine.ub import Buffer
from npusim.report.faults import Collector, Fault, Label
from npusim.report.findings import Edit
from npusim.report.source import Param, Site

PICTURE_WIDTH = 48


class Side(NamedTuple):
    """One of two conflicting accesses. `extent` says in words which part of the operand the other touches too."""

    op: Op
    param: Param | None
    is_write: bool
    extent: str
    block: int = 0

    @property
    def name(self) -> str:
        return f"`{self.op.site.name(self.param)}`" if self.param else "the reserved UB"

    def label(self, who: str = "", remark: str = "") -> Label:
        verb = "writes" if self.is_write else "reads"
        return Label(self.op.site, f"{who or self.op.pipe_name} {verb} {self.extent}{remark}", self.param)


def elements(first: int, last: int) -> str:
    return f"element {first}" if first == last else f"elements {first}..{last}"


def hazard_name(earlier: Side, later: Side) -> str:
    return "WAW" if earlier.is_write and later.is_write else "RAW" if earlier.is_write else "WAR"


def pair_rule(earlier: Side, later: Side) -> str:
    """Races fold by their pair of sites."""
    site = earlier.op.site
    return f"{hazard_name(earlier, later)} with {site.code.co_name}:{site.line}:{site.position[2]}"


def suggest_sync(site: Site, source: int, target: int, used_flags: Array) -> tuple[str, Edit | None]:
    """Help, and an edit, that make the instruction at `site` wait for the earlier work of pipe `source`."""
    asc, source_name, target_name = site.prefix, PIPE_NAMES[source], PIPE_NAMES[target]
    if source == target:
        barrier = f"{asc}pipe_barrier({asc}PipeID.PIPE_{source_name})"
        return f"let the earlier work of PIPE_{source_name} finish first", site.insert_before(barrier)
    wanted = f"make PIPE_{target_name} wait for PIPE_{source_name}"
    free_ids = [n for n in range(log.FIRST_RESERVED_ID) if not used_flags[log.flag_number(source, target, n)]]
    if not free_ids:
        return f"{wanted} (no event id is free)", site.insert_before(f"{asc}pipe_barrier({asc}PipeID.PIPE_ALL)")
    arguments = f"({asc}HardEvent.{source_name}_{target_name}, {free_ids[0]})"
    edit = site.insert_before(f"{asc}set_flag{arguments}", f"{asc}wait_flag{arguments}")
    return f"{wanted} with a {source_name}_{target_name} flag (event id {free_ids[0]} is free here)", edit


def pipe_race(earlier: Side, later: Side, used_flags: Array, picture: list[str]) -> Fault:
    source, target = earlier.op.pipe, later.op.pipe
    notes = [
        "a pipe starts its instructions in order, but one may start before the last has finished"
        if source == target
        else "pipes run side by side; an earlier line need not have finished",
        "this is a race whatever the timing, even if the output happens to be right",
    ]
    if S in (source, target) or source == target == V:
        notes.append("auto-sync is off; with it on, the compiler inserts this sync")
    if earlier.op.site.code is later.op.site.code and earlier.op.site.line >= later.op.site.line:
        notes.append(f"the {earlier.op.name} at line {earlier.op.site.line} is from an earlier iteration or call")
    help_text, fix = suggest_sync(later.op.site, source, target, used_flags)
    other = f"an earlier {earlier.op.name}" if earlier.op.name == later.op.name else earlier.op.name
    return Fault(
        "pipe-race",
        pair_rule(earlier, later),
        f"{later.op.name} may {'overwrite' if later.is_write else 'read'} {later.name} before {other} "
        f"has {'written' if earlier.is_write else 'read'} it ({hazard_name(earlier, later)})",
        [later.label(remark=", and nothing makes it wait"), earlier.label()],
        help_text,
        notes,
        picture,
        fix,
        later.op.pipe_name,
    )


def _how_to_order_cores(asc: str, both_write: bool, chip: Chip) -> str:
    workspaces = "gm_workspace, ub_workspace" if "hardware SyncAll" in chip.lacks else ""
    meet = f"have every block call `{asc}sync_all({workspaces})`"
    if not both_write:
        flag = "" if "cross-core flags" in chip.lacks else ", or use a cross-core flag"
        return f"{meet} between the write and the read{flag}"
    how = "DataCopy stores whole 32-byte blocks, so split the work at those"
    how = how if "DataCopyPad" in chip.lacks else "DataCopyPad stores an exact length"
    return f"give each block its own bytes ({how}), make both writes atomic, or {meet} between them"


def core_race(earlier: Side, later: Side, tensor: str, chip: Chip) -> Fault:
    # Which block ran first is chance, so both orders of two sites are one finding, shown at the lower one.
    if earlier.op.site.line > later.op.site.line:
        earlier, later = later, earlier
    both_write = earlier.is_write and later.is_write
    action = "both write" if both_write else "write and read" if earlier.is_write else "read and write"
    return Fault(
        "core-race",
        pair_rule(earlier, later),
        f"blocks {earlier.block} and {later.block} {action} {later.extent} of `{tensor}` with nothing to order them "
        f"({hazard_name(earlier, later)})",
        [later.label(f"block {later.block}"), earlier.label(f"block {earlier.block}")],
        notes=["cores run side by side, and flags and barriers order only the pipes of one core"],
        help=_how_to_order_cores(later.op.site.prefix, both_write, chip),
        pipe=later.op.pipe_name,
    )


def _overlap_picture(earlier: Op, earlier_time: list[int], later: Op, later_time: list[int]) -> list[str]:
    origin, end = min(earlier_time[0], later_time[0]), max(earlier_time[1], later_time[1])
    scale = PICTURE_WIDTH / max(end - origin, 1)

    def bar(op: Op, time: list[int]) -> str:
        start, stop = (round((cycle - origin) * scale) for cycle in time)
        return f"{LANE_NAMES[op.pipe]:<8} {' ' * start}[{'=' * max(stop - start - 2, 0)}] {op.name}"

    lead = earlier_time[1] - later_time[0]
    remark = f", about {lead} cycles too early" if lead > 0 else ", late enough only by luck"
    axis = f"{'cycle':<8} {origin:<{PICTURE_WIDTH - len(str(end))}}{end}"
    return [axis, bar(earlier, earlier_time), bar(later, later_time) + remark]


def _ub_side(op: Op, access: Access, first: int, end: int) -> Side:
    extent = f"UB {first:#06x}..{end - 1:#06x}"
    if place := access.place:
        lanes = ((address - place.address) // place.dtype.size for address in (first, end - 1))
        extent = f"{elements(*lanes)} ({extent})"
    return Side(op, access.param, access.is_write, extent)


def _superseded(races: Array, earlier_writes: Array) -> Array:
    """Which races go away with the sync for another race of the same access.

    Those are the ones with an access before a racing write, and with a write before a racing read of its bytes.
    """
    rows, accesses, earlier = (races[:, n] for n in (column.LATER_ROW, column.LATER_ACCESS, column.EARLIER_ROW))
    first, end = races[:, column.FIRST], races[:, column.END]
    group = np.cumsum((np.diff(rows, prepend=0) != 0) | (np.diff(accesses, prepend=0) != 0))
    superseded = np.zeros(len(races), bool)
    for shift in range(1, log.PIPES):  # An access has at most one race for each pipe, and they are adjacent.
        before, after = slice(None, -shift), slice(shift, None)
        for own, other in (before, after), (after, before):
            is_read_later = earlier_writes[own] & (first[own] < end[other]) & (first[other] < end[own])
            follows = (group[own] == group[other]) & (earlier[own] < earlier[other])
            superseded[own] |= follows & (earlier_writes[other] | is_read_later)
    return superseded


class UbHazards:
    """Folds the ordering pass's hazards as they come. They are described at the end, when the free ids are known."""

    def __init__(self, table: OpTable) -> None:
        self._table = table
        self._first: dict[tuple[int, ...], tuple[list[int], list[list[int] | None]]] = {}
        self._counts: dict[tuple[int, ...], int] = {}

    def add(self, hazards: Array, time_of: Callable[[int], list[int] | None]) -> None:
        hazards = self._without_echoes(hazards)
        keys = hazards[:, [column.IS_RACE, column.LATER_OP, column.EARLIER_OP]]
        packed = (keys[:, 0] * log.MOST_OPS + keys[:, 1]) * log.MOST_OPS + keys[:, 2]
        _, firsts, counts = np.unique(packed, return_index=True, return_counts=True)
        for index, count in sorted(zip(firsts.tolist(), counts.tolist(), strict=True)):
            key, hazard = tuple(keys[index].tolist()), hazards[index].tolist()
            if key not in self._first:
                times = [time_of(hazard[row]) for row in (column.EARLIER_ROW, column.LATER_ROW)]
                self._first[key] = hazard, times
            self._counts[key] = self._counts.get(key, 0) + count

    def _without_echoes(self, hazards: Array) -> Array:
        """Keep one race per pair of rows, and none with an access that a later racing one has superseded."""
        races = hazards[hazards[:, column.IS_RACE] == 1]
        writes = self._table.accesses.array[:, log.IS_WRITE]
        races = races[~_superseded(races, writes[races[:, column.EARLIER_ACCESS]] != 0)]
        races = races[np.argsort(writes[races[:, column.LATER_ACCESS]], kind="stable")]  # A RAW says the most.
        _, firsts = np.unique(races[:, column.LATER_ROW] << 32 | races[:, column.EARLIER_ROW], return_index=True)
        return np.concatenate([hazards[hazards[:, column.IS_RACE] == 0], races[firsts]])

    def report(self, findings: Collector, used_flags: Array) -> None:
        """An access to a freed slot also races with the slot's next user, which is no second fault."""
        freed = {
            (op, _buffer(access))
            for (is_race, *_), (hazard, _) in self._first.items()
            for op, access in [self._later(hazard)]
            if not is_race and not op.site.ignores("use-after-free")
        }
        for key, (hazard, times) in self._first.items():
            is_race, (later, access), earlier = key[0], self._later(hazard), self._table.records[key[2]]
            describe = partial(_use_after_free, later, access, earlier)
            if is_race:
                if not freed.isdisjoint((op, _buffer(access)) for op in (later, earlier)):
                    continue
                describe = partial(self._race, hazard, times, used_flags)
            findings.add((is_race, later.site, earlier.site), describe, hazard[column.BLOCK], self._counts[key])

    def _access(self, op_number: int, access_number: int) -> tuple[Op, Access]:
        op = self._table.records[op_number]
        return op, op.accesses[access_number - op.first_access]

    def _later(self, hazard: list[int]) -> tuple[Op, Access]:
        return self._access(hazard[column.LATER_OP], hazard[column.LATER_ACCESS])

    def _race(self, hazard: list[int], times: list[list[int] | None], used_flags: Array) -> Fault:
        pair = self._access(hazard[column.EARLIER_OP], hazard[column.EARLIER_ACCESS]), self._later(hazard)
        earlier, later = (_ub_side(op, access, hazard[column.FIRST], hazard[column.END]) for op, access in pair)
        picture = _overlap_picture(earlier.op, times[0], later.op, times[1]) if times[0] and times[1] else []
        fault = pipe_race(earlier, later, used_flags, picture)
        buffer, other = (_buffer(access) for _, access in pair)
        if buffer and buffer is other and buffer.route and earlier.op.pipe != later.op.pipe:
            cause, cure = _queue_cause(buffer.name, buffer.route, earlier.op, later.op)
            fault.notes, fault.help = [cause, *fault.notes], f"{cure}; or {fault.help}" if cure else fault.help
        return fault


def _buffer(access: Access) -> Buffer | None:
    return access.place.buffer if access.place else None


def _queue_cause(queue: str, route: tuple[int, int], earlier: Op, later: Op) -> tuple[str, str]:
    """Why a queue does not order two accesses to one of its slots, and how to use it so that it does, if it can."""
    pipes = earlier.pipe, later.pipe
    if pipes in (route, route[::-1]):
        release, acquire = ("enque", "deque") if pipes == route else ("free_tensor", "alloc_tensor")
        return (
            f"the queue `{queue}` orders only what {earlier.pipe_name} does before `{release}` against what "
            f"{later.pipe_name} does after the next `{acquire}`",
            f"put the {earlier.name} of line {earlier.site.line} before the tensor's `{release}`, "
            f"and the {later.name} after its `{acquire}`",
        )
    ordered = " and ".join(f"PIPE_{PIPE_NAMES[pipe]}" for pipe in route)
    stranger = earlier if later.pipe in route else later
    cures = {
        log.MTE2: "copy in to a tensor of a VECIN queue",
        log.MTE3: "copy out from a tensor of a VECOUT queue",
        V: "compute from a tensor of a VECIN queue into one of a VECOUT queue",
    }
    cure = cures.get(stranger.pipe, "")
    if {*pipes} == {log.MTE2, log.MTE3}:
        cure += " (data that is only copied can pass through one TQueBind from VECIN to VECOUT)"
    return (
        f"the tensor is from the queue `{queue}`, which orders only {ordered}, and so not the {stranger.name} "
        f"on {stranger.pipe_name}",
        cure,
    )


def _use_after_free(op: Op, access: Access, free: Op) -> Fault:
    side = _ub_side(op, access, access.footprint.lo, access.footprint.hi)
    return Fault(
        "use-after-free",
        "slot",
        f"{op.name} {'writes' if access.is_write else 'reads'} {side.name} after FreeTensor gave it back to its queue",
        [Label(op.site, "used here", access.param), Label(free.site, "freed here")],
        notes=["the queue may hand the slot to the next AllocTensor, whose writer waits only for work before the free"],
        help=f"move the `free_tensor` call of line {free.site.line} below the tensor's last use",
        pipe=op.pipe_name,
    )
