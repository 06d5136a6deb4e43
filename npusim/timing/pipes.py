"""When each instruction starts and ends: in-order pipes, linked only by flags, barriers and auto-sync."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npusim.accelerate import Loop, helper
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import PIPES, OpTable, S

# Fields of State.costs. Rates are in bytes per 1024 cycles, which keeps the pass in integers.
ISSUE, FLAG, CROSS_CORE, COPY_SPACING, LOAD_LATENCY, LOAD_RATE, STORE_LATENCY, STORE_RATE = range(8)
# Fields of State.cursor.
CORE, LAST_STORE, INSTRUCTIONS = range(3)


class State(NamedTuple):
    cursor: Array
    costs: Array
    free: Array  # [core, pipe]: when it can start its next instruction
    done: Array  # [core, pipe]: when all its instructions so far have finished
    flags: Array  # [core, flag]: when its last set is seen
    busy: Array  # [pipe]
    channels: Array  # when all its sets are seen
    ops: Array


@helper
def _finished(state: State, core: int, pipe: int) -> int:
    finished: int = max(state.free[core, S], state.free[core, pipe], state.done[core, pipe])
    return finished


@helper
def _fence(state: State, core: int, source: int, target: int) -> None:
    seen = _finished(state, core, source) + (0 if source == target else state.costs[FLAG])
    state.free[core, target] = max(state.free[core, target], seen)


@helper
def _execute(state: State, core: int, op: int, count: int) -> tuple[int, int]:
    ops, costs, pipe = state.ops, state.costs, state.ops[op, log.PIPE]
    hold, latency, use = ops[op, log.CYCLES] * count, 0, ops[op, log.GM_USE]
    start = max(state.free[core, S], state.free[core, pipe])
    if ops[op, log.POLLS]:  # What it waits for cannot be seen before it is stored.
        start = max(start, state.cursor[LAST_STORE])
    if use and pipe != S:
        rate = costs[LOAD_RATE] if use == log.READS else costs[STORE_RATE]
        latency = costs[LOAD_LATENCY] if use == log.READS else costs[STORE_LATENCY]
        hold = max(costs[COPY_SPACING], ops[op, log.LENGTH] * ops[op, log.BURSTS] * 1024 // rate)
    end = start + hold + latency
    state.busy[pipe] += max(0, end - max(start, state.done[core, pipe]))
    state.free[core, pipe], state.done[core, pipe] = start + hold, max(end, state.done[core, pipe])
    if use > log.READS and ops[op, log.LENGTH] <= log.MOST_POLLED_BYTES:
        state.cursor[LAST_STORE] = max(state.cursor[LAST_STORE], end)
    return start, end


@Loop
def _time_rows(rows: Array, inserted: Array, state: State, times: Array) -> None:
    ops, costs, free = state.ops, state.costs, state.free
    core = state.cursor[CORE]
    for index in range(len(rows)):
        op, argument = rows[index] >> log.ARG_BITS, rows[index] & log.ARG_MASK
        kind, pipe, flag = ops[op, log.KIND], ops[op, log.PIPE], argument & log.FLAG_MASK
        count = argument >> log.RUN_BITS if kind == log.SCALAR else 1 if kind < log.SWITCH else 0
        state.cursor[INSTRUCTIONS] += count
        if kind == log.SWITCH:
            core = argument
        elif kind < log.SWITCH and (pipe != S or not ops[op, log.CYCLES]):
            free[core, S] += costs[ISSUE]
            state.busy[S] += costs[ISSUE]
        start = end = max(free[core, S], free[core, pipe])
        if kind <= log.SCALAR:
            if inserted[index]:
                for other in range(PIPES):
                    if inserted[index] >> other & 1:
                        _fence(state, core, other, pipe)
            start, end = _execute(state, core, op, count)
        elif kind == log.SET:
            start = end = _finished(state, core, pipe)
            state.flags[core, flag] = end + costs[FLAG]
        elif kind == log.RELEASE:
            start = end = _finished(state, core, pipe)
            channel = argument >> log.FLAG_BITS
            state.channels[channel] = max(state.channels[channel], end + costs[CROSS_CORE])
        elif kind == log.WAIT and flag:
            end = free[core, pipe] = max(start, state.flags[core, flag])
        elif kind == log.ACQUIRE:
            end = free[core, S] = max(start, state.channels[argument >> log.FLAG_BITS])
        elif kind == log.BARRIER or kind == log.FENCE:
            end = _finished(state, core, pipe)
            _fence(state, core, pipe, pipe if kind == log.BARRIER else ops[op, log.PEER])
        elif kind == log.DRAIN or kind == log.END:
            for other in range(PIPES):
                end = free[core, S] = _finished(state, core, other)
        times[index, 0], times[index, 1] = start, end
    state.cursor[CORE] = core


class Timeline:
    """The clocks of one launch. Blocks that share a physical core run one after another on it."""

    def __init__(self, chip: Chip, table: OpTable, cores: int) -> None:
        self._chip, self._table, self._cores = chip, table, cores
        timing = chip.timing
        hbm_share = timing.hbm_gb_per_s * 1000 / chip.clock_mhz / cores
        costs = [timing.issue, timing.flag, timing.cross_core, timing.copy_spacing]
        costs += [timing.load_latency, max(1, round(1024 * min(timing.load_bytes_per_cycle, hbm_share)))]
        costs += [timing.store_latency, max(1, round(1024 * min(timing.store_bytes_per_cycle, hbm_share)))]
        self._state = State(
            np.zeros(3, np.int64),
            np.array(costs, np.int64),
            np.zeros((cores, PIPES), np.int64),
            np.zeros((cores, PIPES), np.int64),
            np.zeros((cores, log.FLAGS), np.int64),
            np.zeros(PIPES, np.int64),
            np.zeros(1, np.int64),
            table.ops.array,
        )

    def advance(self, rows: Array, inserted: Array, channels: int) -> Array:
        """The start and end cycle of each row."""
        known = self._state.channels
        grown = known if channels < len(known) else np.pad(known, (0, channels))
        self._state = self._state._replace(channels=grown, ops=self._table.ops.array)
        times = np.empty((len(rows), 2), np.int64)
        _time_rows(rows, inserted, self._state, times)
        return times

    @property
    def instructions(self) -> int:
        return int(self._state.cursor[INSTRUCTIONS])

    @property
    def cycles(self) -> int:
        """The slowest core's time."""
        return int(np.maximum(self._state.free, self._state.done).max())

    @property
    def launch_us(self) -> float:
        timing, most = self._chip.timing, self._chip.vector_cores
        share = (self._cores - 1) / max(most - 1, 1)
        return timing.launch_us_one_core + share * (timing.launch_us_all_cores - timing.launch_us_one_core)

    @property
    def busy_cycles(self) -> dict[str, int]:
        return dict(zip(log.LANE_NAMES, self._state.busy.tolist(), strict=True))
