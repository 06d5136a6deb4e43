"""Happens-before within each core, as one resumable pass over the log.

Rows are numbered from 1. `clocks[core, p, q]` is the last row of pipe q that is known to have finished before the
next instruction of pipe p starts. A pipe does not know that of its own rows until a barrier or a round trip of flags.

Each pipe keeps its UB accesses in a list, newest first, with one entry per distinct access. A new access is compared
only with the entries newer than its clock, which in a well-ordered kernel are a few tiles' worth. An access
that comes again also skips the entries that it was found not to race with the last time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npusim.accelerate import Loop, helper
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import PIPES, OpTable, S, V

# Columns of State.entries. Entry 0 ends every list.
OLDER, NEWER, OWNER, ROW, CLEAN_ROW, OP, ACCESS, LO, HI = range(9)
# Fields of State.cursor.
CORE, FREE_ENTRY, USED_ENTRIES = range(3)
# Columns of the hazards: a race between two accesses, or an access and the call that freed its slot.
IS_RACE, BLOCK, LATER_ROW, LATER_OP, LATER_ACCESS, EARLIER_ROW, EARLIER_OP, EARLIER_ACCESS, FIRST, END = range(10)
# The rows that matter between cores, each with its pipe's clock.
SHARED = np.dtype([("row", "i4"), ("op", "i4"), ("block", "i4"), ("clock", "i4", PIPES), ("argument", "i8")])
# The hash of recent accesses starts small, because clearing it would dominate a tiny launch. Powers of two.
FEW_RECENT, RECENT = 1 << 10, 1 << 16


class State(NamedTuple):
    cursor: Array
    in_order: Array  # [pipe]: whether the hardware orders its accesses among themselves
    blocks: Array  # [core]
    clocks: Array  # [core, pipe, pipe]
    flags: Array  # [core, flag, pipe]: the clock that the flag's last set carries
    used_flags: Array  # [flag]
    newest: Array  # [core, pipe]: the head of its list of entries
    entries: Array
    recent: Array  # [hash]: the entry that may already stand for an access
    freed: Array  # [core, slot, (row, op)] of the call that freed it, if it is free
    begun: Array  # [core]: the row at which its block began
    regions: Array  # the allocations' addresses, ascending
    touched: Array  # [core, region, pipe, writes]: the last row that used the allocation so
    ops: Array
    accesses: Array
    runs: Array


@helper
def _share_bytes(state: State, a: int, a_lo: int, a_hi: int, b: int, b_lo: int, b_hi: int) -> bool:
    """Whether two accesses whose hulls meet have a byte in common."""
    accesses, runs = state.accesses, state.runs
    i, i_end = accesses[a, log.FIRST_RUN], accesses[a, log.END_RUN]
    j, j_end = accesses[b, log.FIRST_RUN], accesses[b, log.END_RUN]
    while True:
        if i < i_end:
            a_lo, a_hi = runs[i, 0], runs[i, 1]
        if j < j_end:
            b_lo, b_hi = runs[j, 0], runs[j, 1]
        if a_hi <= b_lo:
            i += 1
            if i >= i_end:
                return False
        elif b_hi <= a_lo:
            j += 1
            if j >= j_end:
                return False
        else:
            return True


@helper
def _conflict(state: State, entry: int, known: int, access: int, lo: int, hi: int) -> int:
    """The newest entry from `entry` back that is not known to have finished and conflicts with the access, or 0."""
    entries, accesses = state.entries, state.accesses
    writes = accesses[access, log.IS_WRITE]
    while entries[entry, ROW] > known:
        if entries[entry, LO] < hi and lo < entries[entry, HI]:
            other = entries[entry, ACCESS]
            if (writes or accesses[other, log.IS_WRITE]) and _share_bytes(
                state, access, lo, hi, other, entries[entry, LO], entries[entry, HI]
            ):
                return entry
        entry = entries[entry, OLDER]
    return 0


@helper
def _bucket(state: State, core: int, access: int, lo: int) -> int:
    return (access * 40503 + lo // 2 + 257 * core) & (len(state.recent) - 1)


@helper
def _find(state: State, core: int, access: int, lo: int, hi: int) -> int:
    """The entry that already stands for an access, or 0."""
    entries, entry = state.entries, state.recent[_bucket(state, core, access, lo)]
    is_same = entries[entry, ACCESS] == access and entries[entry, LO] == lo and entries[entry, HI] == hi
    return int(entry) if is_same and entries[entry, OWNER] == core + 1 else 0


@helper
def _remember(state: State, core: int, pipe: int, op: int, access: int, lo: int, hi: int) -> int:
    """Put an access at the head of its pipe's list, and give its entry."""
    entries, cursor = state.entries, state.cursor
    entry, newest = _find(state, core, access, lo, hi), state.newest[core, pipe]
    if entry:
        if entry == newest:
            return entry
        older, newer = entries[entry, OLDER], entries[entry, NEWER]
        entries[newer, OLDER], entries[older, NEWER] = older, newer
    else:
        entry = cursor[FREE_ENTRY]
        if entry:
            cursor[FREE_ENTRY] = entries[entry, OLDER]
        else:
            cursor[USED_ENTRIES] += 1
            entry = cursor[USED_ENTRIES]
        state.recent[_bucket(state, core, access, lo)] = entry
        entries[entry, OWNER], entries[entry, OP], entries[entry, ACCESS] = core + 1, op, access
        entries[entry, LO], entries[entry, HI] = lo, hi
    entries[entry, OLDER], entries[newest, NEWER], state.newest[core, pipe] = newest, entry, entry
    return entry


@helper
def _drain(state: State, core: int, row: int) -> None:
    entries = state.entries
    for pipe in range(PIPES):
        for other in range(PIPES):
            state.clocks[core, pipe, other] = row
        entry, state.newest[core, pipe] = state.newest[core, pipe], 0
        while entry:
            older = entries[entry, OLDER]
            entries[entry, OWNER], entries[entry, OLDER] = 0, state.cursor[FREE_ENTRY]
            state.cursor[FREE_ENTRY], entry = entry, older


@helper
def _learn(state: State, core: int, pipe: int, other: int, row: int) -> None:
    """What the scalar unit knows, every instruction that it issues from now on knows too."""
    clocks = state.clocks
    if row > clocks[core, pipe, other]:
        clocks[core, pipe, other] = row
        if pipe == S:
            for issued in range(1, PIPES):
                clocks[core, issued, other] = max(clocks[core, issued, other], row)


@helper
def _fence(state: State, core: int, source: int, target: int, row: int) -> None:
    for other in range(PIPES):
        _learn(state, core, target, other, row if other == source else state.clocks[core, source, other])


@helper
def _sync_scalar_gm(state: State, core: int, pipe: int, row: int, address: int, writes: int) -> int:
    """Auto-sync between scalar and DMA uses of GM. Like the compiler, it looks at whole tensors."""
    region, inserted = len(state.regions) - 1, 0
    while region > 0 and state.regions[region] > address:
        region -= 1
    for other in range(PIPES):
        if (other == S) != (pipe == S):
            last = max(state.touched[core, region, other, 1], state.touched[core, region, other, 0] * writes)
            if last > state.clocks[core, pipe, other]:
                _fence(state, core, other, pipe, row - 1)
                inserted |= 1 << other
    state.touched[core, region, pipe, writes] = row
    return inserted


@helper
def _record(hazards: Array, at: int, is_race: int, block: int, row: int, op: int, access: int) -> None:
    hazards[at, IS_RACE], hazards[at, BLOCK] = is_race, block
    hazards[at, LATER_ROW], hazards[at, LATER_OP], hazards[at, LATER_ACCESS] = row, op, access


@helper
def _access_ub(
    state: State, core: int, row: int, op: int, argument: int, auto_sync: bool, hazards: Array, found: int
) -> tuple[int, int]:
    """Check and remember an op's accesses. Gives the syncs inserted before it, and the new number of hazards."""
    accesses, entries, pipe = state.accesses, state.entries, state.ops[op, log.PIPE]
    first, end, inserted = state.ops[op, log.FIRST_ACCESS], state.ops[op, log.END_ACCESS], 0
    is_run = state.ops[op, log.KIND] == log.SCALAR
    lo, hi, found_before = 0, 0, found
    for access in range(first, end):
        lo, hi = accesses[access, log.LO], accesses[access, log.HI]
        if is_run:
            size, lo = hi - lo, argument & ((1 << log.RUN_BITS) - 1)
            hi = lo + size * (argument >> log.RUN_BITS)
        slot = accesses[access, log.SLOT]
        if slot >= 0 and state.freed[core, slot, 0] > state.begun[core]:
            _record(hazards, found, 0, state.blocks[core], row, op, access)
            hazards[found, EARLIER_OP], hazards[found, EARLIER_ACCESS] = state.freed[core, slot, 1], 0
            found += 1
        for other in range(PIPES):
            newest, known = state.newest[core, other], state.clocks[core, pipe, other]
            if entries[newest, ROW] <= known or (pipe == other and state.in_order[pipe]):
                continue
            known = max(known, entries[_find(state, core, access, lo, hi), CLEAN_ROW] - 1)
            entry = _conflict(state, newest, known, access, lo, hi)
            if entry and auto_sync and (pipe == S or other == S or (pipe == V and other == V)):
                _fence(state, core, other, pipe, row - 1)
                inserted |= 1 << other
            elif entry:
                _record(hazards, found, 1, state.blocks[core], row, op, access)
                hazards[found, EARLIER_ROW], hazards[found, EARLIER_OP] = entries[entry, ROW], entries[entry, OP]
                hazards[found, EARLIER_ACCESS] = entries[entry, ACCESS]
                hazards[found, FIRST], hazards[found, END] = max(lo, entries[entry, LO]), min(hi, entries[entry, HI])
                found += 1
    for access in range(end - 1, first - 1, -1):  # The destination comes first, and is the better one to blame.
        if not is_run:
            lo, hi = accesses[access, log.LO], accesses[access, log.HI]
        entry = _remember(state, core, pipe, op, access, lo, hi)
        entries[entry, ROW], entries[entry, CLEAN_ROW] = row, row if found == found_before else 0
    return inserted, found


@Loop
def _order_rows(
    rows: Array, first_row: int, state: State, auto_sync: bool, inserted: Array, hazards: Array, shared: Array
) -> tuple[int, int]:
    ops, clocks, flags = state.ops, state.clocks, state.flags
    core, found, kept = state.cursor[CORE], 0, 0
    for index in range(len(rows)):
        row, op, argument = first_row + index, rows[index] >> log.ARG_BITS, rows[index] & log.ARG_MASK
        kind, pipe, flag = ops[op, log.KIND], ops[op, log.PIPE], argument & log.FLAG_MASK
        is_shared = log.RELEASE <= kind <= log.ACQUIRE or kind == log.FLUSH
        if kind <= log.SCALAR:
            use, from_gm = ops[op, log.GM_USE], 0
            if use and auto_sync:
                from_gm = _sync_scalar_gm(state, core, pipe, row, argument, 0 if use == log.READS else 1)
            from_ub, found = _access_ub(state, core, row, op, argument, auto_sync, hazards, found)
            inserted[index], is_shared = from_gm | from_ub, use != log.NO_GM
        elif kind <= log.ACQUIRE:
            if flag and (kind == log.SET or kind == log.RELEASE):
                state.used_flags[flag] = 1
                for other in range(PIPES):
                    flags[core, flag, other] = clocks[core, pipe, other]
                # Scalar work is over by the time that a signal has been to the other cores and back.
                flags[core, flag, pipe] = flags[core, flag, S if kind == log.RELEASE else pipe] = row
            elif flag:
                for other in range(PIPES):
                    if flags[core, flag, other] > clocks[core, pipe, other]:
                        _learn(state, core, pipe, other, flags[core, flag, other])
            if ops[op, log.SLOT_EFFECT]:
                slot = argument >> log.FLAG_BITS
                state.freed[core, slot, 0] = row if ops[op, log.SLOT_EFFECT] == log.FREES_SLOT else 0
                state.freed[core, slot, 1] = op
        elif kind == log.BARRIER:
            clocks[core, pipe, pipe] = row
        elif kind == log.FENCE:
            _fence(state, core, pipe, ops[op, log.PEER], row)
        elif kind == log.SWITCH:
            core = argument
        elif kind != log.FLUSH:
            _drain(state, core, row)
            if kind == log.BEGIN:
                state.blocks[core], state.begun[core] = argument, row
        if is_shared:
            shared[kept, 0], shared[kept, 1], shared[kept, 2] = row, op, state.blocks[core]
            for other in range(PIPES):
                shared[kept, 3 + other] = clocks[core, pipe, other]
            kept += 1
    state.cursor[CORE] = core
    return found, kept


class Ordered(NamedTuple):
    """What the pass found in one piece of the log."""

    # Per row, bit q says that auto-sync makes it wait for the earlier work of pipe q.
    inserted: Array
    hazards: Array
    shared: Array


class Ordering:
    def __init__(self, table: OpTable, cores: int, regions: list[int], auto_sync: bool, in_order: list[int]) -> None:
        self._table, self._auto_sync = table, auto_sync
        self.used_flags = np.zeros(log.FLAGS, np.uint8)
        self._state = State(
            np.zeros(3, np.int64),
            np.array([pipe in in_order for pipe in range(PIPES)], np.uint8),
            np.zeros(cores, np.int64),
            np.zeros((cores, PIPES, PIPES), np.int64),
            np.zeros((cores, log.FLAGS, PIPES), np.int32),
            self.used_flags,
            np.zeros((cores, PIPES), np.int64),
            np.zeros((1, HI + 1), np.int64),
            np.zeros(FEW_RECENT, np.int32),
            np.zeros((cores, log.SLOTS, 2), np.int32),
            np.zeros(cores, np.int64),
            np.array(regions, np.int64),
            np.zeros((cores, len(regions), PIPES, 2), np.int64),
            *table.arrays(),
        )
        self._hazards = np.empty((1, END + 1), np.int64)

    def advance(self, rows: Array, first_row: int) -> Ordered:
        state, accesses = self._state, len(rows) * self._table.most_accesses
        entries, used = state.entries, int(state.cursor[USED_ENTRIES]) + 1
        if len(entries) < used + accesses:
            entries = np.empty((2 * (used + accesses), HI + 1), np.int64)
            entries[:used] = state.entries[:used]
        if len(self._hazards) < accesses * (PIPES + 1):
            self._hazards = np.empty((2 * accesses * (PIPES + 1), END + 1), np.int64)
        recent = state.recent
        if len(recent) < min(8 * (used + accesses), RECENT):
            recent = np.tile(recent, RECENT // FEW_RECENT)  # Every entry stays where a longer hash looks for it.
        ops, table_accesses, runs = self._table.arrays()
        state = self._state = state._replace(
            entries=entries, recent=recent, ops=ops, accesses=table_accesses, runs=runs
        )
        inserted, columns = np.zeros(len(rows), np.uint8), np.empty((len(rows), SHARED.itemsize // 4), np.int32)
        found, kept = _order_rows(rows, first_row, state, self._auto_sync, inserted, self._hazards, columns)
        shared = columns[:kept].copy().view(SHARED)[:, 0]
        if kept:
            shared["argument"] = rows[shared["row"] - first_row] & log.ARG_MASK
        return Ordered(inserted, self._hazards[:found], shared)
