"""Races on GM, judged at the end of a launch from the rows that the ordering pass kept."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from npusim.checks import scalar_cache, stale_signals
from npusim.checks.aliases import merge_aliases
from npusim.checks.cross_core import find_signals, remote_clocks
from npusim.checks.races import Side, core_race, elements, pipe_race
from npusim.checks.sweep import NEVER, Accesses, find_conflicts
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.gm import GUARD, Allocation
from npusim.machine.launch import Launch
from npusim.report.faults import Fault

Describe = Callable[[Side, Side, Allocation], Fault]


def check_global_memory(launch: Launch, shared: Array, used_flags: Array) -> None:
    ops = launch.cache.table.ops.array
    shared, allocations = merge_aliases(launch, shared)
    uses, addresses = ops[shared["op"], log.GM_USE], shared["argument"]
    if not (uses > log.READS).any():
        return
    signals = find_signals(shared, ops)
    stale_signals.check_pollers(launch, shared, signals)
    stale_signals.check_writers(launch, shared, signals)
    remote, epochs = remote_clocks(shared, ops, launch.blocks, signals)
    signal_rows = np.full(len(shared), NEVER, np.int32)
    signal_rows[signals.stores] = shared["row"][signals.stores]
    # A poll races with the store that it waits for by design.
    is_data = (uses != log.NO_GM) & (ops[shared["op"], log.POLLS] == 0)
    flushes = shared[ops[shared["op"], log.KIND] == log.FLUSH]

    def race(earlier: Side, later: Side, allocation: Allocation) -> Fault:
        if earlier.block == later.block:
            return pipe_race(earlier, later, used_flags, [])
        return core_race(earlier, later, allocation.name, launch.cache.chip)

    for allocation in allocations:
        lo, hi = allocation.address, allocation.address + allocation.size
        inside = is_data & (addresses >= lo - GUARD // 2) & (addresses < hi + GUARD // 2)
        if not (uses[inside] > log.READS).any():
            continue
        records = shared[inside]
        accesses = _accesses(records, ops, epochs[inside], signal_rows[inside])
        conflicts = find_conflicts(accesses, remote, lo, hi)
        racing = np.flatnonzero(conflicts[:, 0] >= 0)
        pairs = np.column_stack([conflicts[racing, 0], racing, conflicts[racing, 1]])
        _report(launch, allocation, records, pairs, race)
        if accesses.cached.any():
            raced = np.isin(np.arange(len(records)), pairs[:, :2])
            for stale, describe in scalar_cache.find_stale(accesses, remote, flushes, lo, hi, launch.cache.chip):
                _report(launch, allocation, records, stale[~raced[stale[:, :2]].all(axis=1)], describe)


def _accesses(records: Array, ops: Array, epochs: Array, signals: Array) -> Accesses:
    length, pitch, bursts, use, pipe, cached = (
        ops[records["op"], column] for column in (log.LENGTH, log.PITCH, log.BURSTS, log.GM_USE, log.PIPE, log.CACHED)
    )
    address, block, end, clock = (
        np.ascontiguousarray(records[field]) for field in ("argument", "block", "row", "clock")
    )
    clock = clock.copy()
    clock[pipe == log.S, log.S] = end[pipe == log.S]  # Scalar accesses are in order, through the cache or past it.
    return Accesses(address, length, pitch, bursts, use, block, pipe, cached, end, clock, epochs, signals)


def _report(launch: Launch, allocation: Allocation, records: Array, pairs: Array, describe: Describe) -> None:
    """Report rows of (earlier record, later record, an address of both), folded by their two ops."""
    if not len(pairs):
        return
    earlier, later = records[pairs[:, 0]], records[pairs[:, 1]]
    keys = (earlier["op"].astype(np.int64) * log.MOST_OPS + later["op"]) * 2 + (earlier["block"] == later["block"])
    _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    for index, count in sorted(zip(firsts.tolist(), counts.tolist(), strict=True)):
        first, second = _sides(launch, allocation, [earlier[index], later[index]], int(pairs[index, 2]))
        key = describe, first.op.site, second.op.site, first.block == second.block
        launch.findings.add(key, partial(describe, first, second, allocation), second.block, count)


def _sides(launch: Launch, allocation: Allocation, records: list[Array], address: int) -> list[Side]:
    """Each record's side, naming the elements of its burst at `address` that the other's burst has too."""
    ops = [launch.cache.table.records[record["op"]] for record in records]
    bursts = []
    for op, record in zip(ops, records, strict=True):
        assert op.gm
        skipped = (address - int(record["argument"])) // op.gm.pitch if op.gm.pitch else 0
        start = int(record["argument"]) + min(max(skipped, 0), op.gm.bursts - 1) * op.gm.pitch - allocation.address
        bursts.append((max(start, 0), min(start + op.gm.length, allocation.size)))
    common = max(start for start, _ in bursts), min(end for _, end in bursts)
    sides = []
    for op, record, burst in zip(ops, records, bursts, strict=True):
        assert op.gm
        start, end = common if common[0] < common[1] else burst
        extent = elements(start // allocation.dtype.size, (end - 1) // allocation.dtype.size)
        sides.append(Side(op, op.gm.param, op.gm.is_write, extent, int(record["block"])))
    return sides
