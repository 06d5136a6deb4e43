"""When each instruction starts and ends: in-order pipes, linked only by flags, barriers and auto-sync.

One loop serves two uses. Fed the log as it is written, it gives each core's own clock, as if it were alone. Given the
whole log and its segments, it replays the cores side by side, so that their copies contend for memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.accelerate import Loop, helper
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import PIPES, S
from npusim.timing.memory import (
    READ_SERVER,
    WRITE_SERVER,
    Memory,
    new_memory,
    note_in_flight,
    request,
    serve,
    utilisation,
)

# The timing constants that the loop reads, and their places in State.costs.
_COSTS = (
    "issue", "scalar_ub", "flag", "cross_core", "copy_spacing", "load_latency", "l2_latency", "loaded_latency",
    "load_bytes_per_cycle", "store_latency", "store_bytes_per_cycle",
)  # fmt: skip
ISSUE, SCALAR_UB, FLAG, CROSS_CORE, SPACING, LOAD_LATENCY, L2_LATENCY, LOADED_LATENCY, LOAD_RATE = range(9)
STORE_LATENCY, STORE_RATE = range(9, 11)
# Fields of State.cursor.
CORE, LAST_STORE, INSTRUCTIONS = range(3)
# Columns of the times: when a row starts and ends, when the scalar unit issued it, and when its pipe could go on.
START, END, ISSUED, RELEASED = range(4)
# Columns of Replay.cores.
POSITION, SEGMENT, STORED_LAST = range(3)
NEVER = 1e300


class State(NamedTuple):
    cursor: Array
    costs: Array
    free: Array  # [core, pipe]: when it can start its next instruction
    done: Array  # [core, pipe]: when all its instructions so far have finished
    busy: Array  # [core, pipe]
    flags: Array  # [core, flag]: when its last set is seen
    channels: Array  # when all its sets are seen
    ops: Array


class Replay(NamedTuple):
    """How to walk the whole log core by core. With no cores, the rows are simply taken in order."""

    cores: Array
    due: Array  # [core]: when its next copy could start
    segments: Array  # the rows at which cores resume, sorted by core; each core's list ends with the log's length
    unreleased: Array  # [channel]: its sets that have not been replayed yet


IN_ORDER = Replay(np.zeros((0, 3), np.int64), np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64))


@helper
def _finished(state: State, core: int, pipe: int) -> float:
    finished: float = max(state.free[core, S], state.free[core, pipe], state.done[core, pipe])
    return finished


@helper
def _fence(state: State, core: int, source: int, target: int) -> None:
    seen = _finished(state, core, source) + (0 if source == target else state.costs[FLAG])
    state.free[core, target] = max(state.free[core, target], seen)


@helper
def _copy(state: State, memory: Memory, core: int, op: int, address: int, start: float) -> tuple[float, float]:
    """When a copy lets its pipe go on, and when its data has arrived. So the latencies of queued copies overlap."""
    costs, reads = state.costs, state.ops[op, log.GM_USE] == log.READS
    moved, read_cycles, write_cycles, misses = request(memory, state.ops, op, address, core, start)
    released = start + max(costs[SPACING], moved / costs[LOAD_RATE if reads else STORE_RATE])
    latency = costs[STORE_LATENCY if not reads else LOAD_LATENCY if misses else L2_LATENCY]
    if len(memory.reads) > 1:  # Other cores contend.
        if misses:
            latency += costs[LOADED_LATENCY] * utilisation(memory, start) ** 2
        released = max(
            released, serve(memory, READ_SERVER, start, read_cycles), serve(memory, WRITE_SERVER, start, write_cycles)
        )
        note_in_flight(memory, core, released + latency if reads else 0.0)
    return released, released + latency


@helper
def _execute(state: State, memory: Memory, core: int, op: int, argument: int) -> tuple[float, float]:
    ops, pipe = state.ops, state.ops[op, log.PIPE]
    start = max(state.free[core, S], state.free[core, pipe])
    if ops[op, log.POLLS]:  # What it waits for cannot be seen before it is stored.
        start = max(start, state.cursor[LAST_STORE])
    if ops[op, log.KIND] == log.SCALAR:
        released = end = start + state.costs[SCALAR_UB] * (argument >> log.RUN_BITS)
    elif ops[op, log.GM_USE] and pipe != S:
        released, end = _copy(state, memory, core, op, argument, start)
    else:
        released = end = start + ops[op, log.CYCLES]
    state.busy[core, pipe] += max(0, end - max(start, state.done[core, pipe]))
    state.free[core, pipe], state.done[core, pipe] = released, max(end, state.done[core, pipe])
    if ops[op, log.GM_USE] > log.READS and ops[op, log.LENGTH] <= log.MOST_POLLED_BYTES:
        state.cursor[LAST_STORE] = max(state.cursor[LAST_STORE], end)
    return start, end


@helper
def _synchronise(state: State, core: int, op: int, argument: int) -> tuple[float, float]:
    kind, pipe, free = state.ops[op, log.KIND], state.ops[op, log.PIPE], state.free
    flag, channel = argument & log.FLAG_MASK, argument >> log.FLAG_BITS
    start = end = max(free[core, S], free[core, pipe])
    if kind == log.SET:
        start = end = _finished(state, core, pipe)
        state.flags[core, flag] = end + state.costs[FLAG]
    elif kind == log.WAIT and flag:
        end = free[core, pipe] = max(start, state.flags[core, flag])
    elif kind == log.RELEASE:
        start = end = _finished(state, core, pipe)
        state.channels[channel] = max(state.channels[channel], end + state.costs[CROSS_CORE])
    elif kind == log.ACQUIRE:
        end = free[core, S] = max(start, state.channels[channel])
    elif kind == log.BARRIER or kind == log.FENCE:
        end = _finished(state, core, pipe)
        _fence(state, core, pipe, pipe if kind == log.BARRIER else state.ops[op, log.PEER])
    elif kind == log.DRAIN or kind == log.END:
        for other in range(PIPES):
            end = free[core, S] = _finished(state, core, other)
    return start, end


@helper
def _next_core(rows: Array, state: State, replay: Replay) -> int:
    """The core whose next copy is due first. If all that are left wait, the one that comes first in the log."""
    best = first = 0
    for core in range(len(replay.cores)):
        position = replay.cores[core, POSITION]
        if replay.due[core] == NEVER and position < len(rows):
            channel = (rows[position] & log.ARG_MASK) >> log.FLAG_BITS
            if state.ops[rows[position] >> log.ARG_BITS, log.KIND] == log.ACQUIRE and not replay.unreleased[channel]:
                replay.due[core] = state.channels[channel]
        best = core if replay.due[core] < replay.due[best] else best
        first = core if position < replay.cores[first, POSITION] else first
    return best if replay.due[best] < NEVER else first


@helper
def _must_pause(state: State, replay: Replay, core: int, op: int, argument: int) -> bool:
    """Whether other cores may have to go first. If so, this notes when the core is due."""
    ops, use, pipe = state.ops, state.ops[op, log.GM_USE], state.ops[op, log.PIPE]
    if ops[op, log.POLLS] or (ops[op, log.KIND] == log.ACQUIRE and replay.unreleased[argument >> log.FLAG_BITS]):
        replay.due[core] = NEVER
        return True
    if not use or pipe == S:
        return False
    # A store may be due later than the load that follows it in the program, and must not hold that load back.
    pauses = use == log.READS or replay.cores[core, STORED_LAST] != 0
    replay.cores[core, STORED_LAST] = use != log.READS
    replay.due[core] = max(state.free[core, S], state.free[core, pipe])
    return bool(pauses)


@Loop
def _time_rows(rows: Array, inserted: Array, state: State, memory: Memory, replay: Replay, times: Array) -> None:
    ops, free, side_by_side = state.ops, state.free, len(replay.cores) > 0
    core, index, resumed = int(state.cursor[CORE]), 0, -1
    while side_by_side or index < len(rows):
        op, argument, kind = 0, 0, log.SWITCH
        if index < len(rows):
            op, argument = rows[index] >> log.ARG_BITS, rows[index] & log.ARG_MASK
            kind = ops[op, log.KIND]
        if side_by_side and (
            kind == log.SWITCH or (index != resumed and _must_pause(state, replay, core, op, argument))
        ):
            if kind == log.SWITCH:
                replay.cores[core, SEGMENT] += 1
                index = replay.segments[replay.cores[core, SEGMENT]]
                if index < len(rows):
                    continue
                replay.due[core] = NEVER
            replay.cores[core, POSITION] = index
            core = _next_core(rows, state, replay)
            index = resumed = replay.cores[core, POSITION]
            if index == len(rows):
                break
            continue
        pipe = ops[op, log.PIPE]
        if kind == log.SWITCH:
            core = argument
        elif kind < log.SWITCH:
            state.cursor[INSTRUCTIONS] += argument >> log.RUN_BITS if kind == log.SCALAR else 1
            if pipe != S or not ops[op, log.CYCLES]:
                free[core, S] += state.costs[ISSUE]
                state.busy[core, S] += state.costs[ISSUE]
        issued = free[core, S]
        if kind <= log.SCALAR:
            for other in range(PIPES if inserted[index] else 0):
                if inserted[index] >> other & 1:
                    _fence(state, core, other, pipe)
            start, end = _execute(state, memory, core, op, argument)
        else:
            start, end = _synchronise(state, core, op, argument)
            if side_by_side and kind == log.RELEASE:
                replay.unreleased[argument >> log.FLAG_BITS] -= 1
        if index < len(times):
            times[index, START], times[index, END] = start, end
            times[index, ISSUED], times[index, RELEASED] = issued, free[core, pipe]
        index += 1
    state.cursor[CORE] = core


class Clocks:
    """The pipes of a launch's cores. Blocks that share a physical core run on it one after another."""

    def __init__(self, chip: Chip, cores: int, extents: Sequence[tuple[int, int]], contended: bool) -> None:
        self.memory = new_memory(chip, extents, contended)
        costs = np.array([getattr(chip.timing, name) for name in _COSTS], float)
        free, done, busy = (np.zeros((cores, PIPES)) for _ in range(3))
        self.state = State(
            np.zeros(3), costs, free, done, busy, np.zeros((cores, log.FLAGS)), np.zeros(1), IN_ORDER.cores
        )

    def advance(
        self, rows: Array, inserted: Array, ops: Array, channels: int, timed_rows: int, replay: Replay = IN_ORDER
    ) -> Array:
        """The times of the first `timed_rows` rows."""
        known = self.state.channels
        self.state = self.state._replace(
            channels=known if channels < len(known) else np.pad(known, (0, channels)), ops=ops
        )
        times, moved = np.zeros((timed_rows, RELEASED + 1)), int(self.memory.counters[0])
        _time_rows(rows, inserted, self.state, self.memory, replay, times)
        _time_rows.rows += (int(self.memory.counters[0]) - moved) // 32  # Walking a copy's lines is work too.
        return times

    @property
    def core_cycles(self) -> Array:
        cycles: Array = np.maximum(self.state.free, self.state.done).max(axis=1)
        return cycles
