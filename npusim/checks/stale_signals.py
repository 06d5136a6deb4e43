"""`stale-cache` for polled flags: the poller's cache, or the writer's, keeps the two from ever meeting."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

import numpy as np

from npusim.checks.cross_core import Signals
from npusim.checks.races import Side
from npusim.checks.scalar_cache import flush_advice
from npusim.checks.spin_loops import spin_loop
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.launch import Launch
from npusim.machine.log import Op
from npusim.report.faults import Fault, Label


def check_pollers(launch: Launch, shared: Array, signals: Signals) -> None:
    """Report the loops that wait, through the cache and with no flush, for bytes that a copy or a peer stores."""
    table, stores = launch.cache.table, shared[signals.stores]
    sources = np.where(table.ops.array[stores["op"], log.CACHED], stores["block"], -1)
    lowest, highest = np.full(len(signals.polls), launch.blocks), np.full(len(signals.polls), -1)
    np.minimum.at(lowest, signals.stored_ranges, sources)
    np.maximum.at(highest, signals.stored_ranges, sources)
    tries, ranges = shared[signals.polls], signals.polled_ranges
    tries = tries[(lowest[ranges] < tries["block"]) | (highest[ranges] > tries["block"])]
    for number, first, count in zip(*np.unique(tries["op"], return_index=True, return_counts=True), strict=True):
        op = table.records[number]
        if op.gm and op.gm.cached and (loop := spin_loop(op.site)) and not loop.may_flush:
            describe = partial(_unflushed_poll, launch.cache.chip, op)
            launch.findings.add(("poll", op.site), describe, int(tries["block"][first]), int(count))


def check_writers(launch: Launch, shared: Array, signals: Signals) -> None:
    """Report the blocks that wait for other cores while a flag that one of those polls is still in their cache."""
    table, line = launch.cache.table, launch.cache.chip.cache_line
    ops = table.ops.array
    stores = signals.stores[ops[shared["op"][signals.stores], log.CACHED] != 0]
    if not len(stores):
        return
    others = np.flatnonzero(np.isin(ops[shared["op"], log.KIND], [log.FLUSH, log.ACQUIRE]))
    dirty: dict[int, dict[int, Op]] = defaultdict(dict)  # Per block and line, the store.
    tried: dict[int, set[int]] = defaultdict(set)  # Per block, the addresses that it has polled since its last store.
    pollers: dict[int, dict[int, Op]] = defaultdict(dict)  # Per line and block, its poll since the line's last store.
    for _, number, block, _, address in shared[np.unique(np.concatenate([stores, signals.polls, others]))].tolist():
        op = table.records[number]
        if op.kind == log.FLUSH:
            dirty[block] = {held: store for held, store in dirty[block].items() if address and held != address // line}
        elif op.gm and op.gm.is_write:
            dirty[block][address // line], tried[block], pollers[address // line] = op, set(), {}
        elif op.kind == log.ACQUIRE or address in tried[block]:
            for held, store in dirty[block].items():
                if poll := next((poll for poller, poll in pollers[held].items() if poller != block), None):
                    describe = partial(_unflushed_flag, launch.cache.chip, store, poll, op)
                    launch.findings.add(("flag", store.site), describe, block)
        if op.gm and op.gm.polls:
            tried[block].add(address)
            for polled in range(address // line, (address + op.gm.length - 1) // line + 1):
                pollers[polled][block] = op


def _side(op: Op) -> Side:
    assert op.gm
    return Side(op, op.gm.param, op.gm.is_write, "")


def _unflushed_poll(chip: Chip, op: Op) -> Fault:
    return Fault(
        "stale-cache",
        "poll",
        f"the loop polls {_side(op).name} without flushing the scalar cache, so it may never see it change",
        [Label(op.site, "after the first read, this is served from the core's private cache")],
        flush_advice(chip, (_side(op), "in the loop")),
        pipe=op.pipe_name,
    )


def _unflushed_flag(chip: Chip, store: Op, poll: Op, wait: Op) -> Fault:
    labels = {wait.site: "the writer waits here, with no flush since", poll.site: "another block polls it here"}
    return Fault(
        "stale-cache",
        "flag",
        f"the store to {_side(store).name} may stay in the writer's cache, so the block that polls it may wait forever",
        [Label(store.site, "this only dirties the core's private cache"), *map(Label, labels, labels.values())],
        flush_advice(chip, (_side(store), "right after the store")),
        pipe=store.pipe_name,
    )
