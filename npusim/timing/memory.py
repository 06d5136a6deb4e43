"""The memory system that the cores share: L2, and the bandwidth of HBM behind it.

L2 starts a launch cold. It is followed in sectors, four to an entry; a sector stays until as many newer ones have been
allocated as L2 holds. Bandwidth is kept in buckets of time, so that a request can use what earlier-replayed ones left.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.accelerate import helper
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine import log

SECTOR = 128
ENTRY = 4 * SECTOR
BUCKET_CYCLES = 128
BUCKETS = 1 << 12
# The load on memory is judged over this many buckets.
RECENT_BUCKETS = 8
# Requests are remembered by their number modulo this, which is more than can be in flight.
REQUEST_RING = 1 << 13
USED_SHIFT = 4 + 13

# Reads and write-backs share one server, and writes into L2 have another.
READ_SERVER, WRITE_SERVER = range(2)
# Fields of Memory.costs. The first three are server cycles per byte.
HBM_READ, HBM_WRITE, L2, LINE, BURST, BYPASS_BURST, SAME_LINE, CAPACITY = range(8)
# Fields of Memory.counters. All but the last count sectors.
ALLOCATED, DIRTY, MISSED, WRITTEN_BACK, REQUESTS = range(5)


class Memory(NamedTuple):
    costs: Array
    counters: Array
    regions: Array  # [allocation, (address, size, first entry)]
    entries: Array  # ALLOCATED at its last use << USED_SHIFT | its last request << 4 | its sectors that are there
    reads: Array  # [request, (when it ends if it is a read, its core)]
    buckets: Array  # [server, bucket, (which stretch of time it holds, cycles used)]


def new_memory(chip: Chip, extents: Sequence[tuple[int, int]], contended: bool) -> Memory:
    """`extents` are the allocations' addresses and sizes."""
    timing, regions, entries = chip.timing, [], 0
    for address, size in extents:
        regions.append((address, size, entries))
        entries += size // ENTRY + 2
    rates = timing.hbm_gb_per_s, timing.hbm_write_gb_per_s, timing.l2_gb_per_s
    costs = [chip.clock_mhz / 1000 / rate for rate in rates]
    costs += [
        timing.line_bytes,
        timing.burst_bytes,
        timing.bypass_burst_bytes,
        timing.same_line,
        timing.l2_size // SECTOR,
    ]
    return Memory(
        np.array(costs),
        np.zeros(5, np.int64),
        np.array(regions or [(0, 0, 0)], np.int64),
        np.zeros(entries + 1, np.int64),
        np.zeros((REQUEST_RING if contended else 1, 2)),
        np.zeros((2, BUCKETS if contended else 1, 2)),
    )


@helper
def _sectors(mask: int) -> int:
    return 0x4332_3221_3221_2110 >> 4 * mask & 7


@helper
def _locate(memory: Memory, address: int) -> tuple[int, int]:
    """What to add to `address // SECTOR` for its place among the sectors, and where its allocation ends."""
    for region in range(len(memory.regions)):
        start, end = memory.regions[region, 0], memory.regions[region, 0] + memory.regions[region, 1]
        if start <= address < end:
            return 4 * (memory.regions[region, 2] - start // ENTRY), end
    return 0, 0


@helper
def _is_untouched(entries: Array) -> bool:
    seen = 0
    for index in range(len(entries)):
        seen |= entries[index]
    return seen == 0


@helper
def _walk(memory: Memory, first: int, last: int, core: int, now: float, allocates: bool) -> tuple[int, int, int]:
    """Look up the sectors `first` to `last`. Counts those absent, the entries with any such, and crowded entries."""
    entries, allocated, number = memory.entries, memory.counters[ALLOCATED], memory.counters[REQUESTS] % REQUEST_RING
    oldest, absent, incomplete, crowded = allocated - int(memory.costs[CAPACITY]), 0, 0, 0
    part = entries[first >> 2 : (last >> 2) + 1]  # Loops that index from 0 are vectorised.
    if allocates and first & 3 == 0 and last & 3 == 3 and _is_untouched(part):
        # Streaming through new data, which is most of most kernels, needs no look at each entry.
        for step in range(len(part)):
            part[step] = allocated + 4 * (step + 1) << USED_SHIFT | number << 4 | 15
        memory.counters[ALLOCATED] = allocated + last + 1 - first
        return last + 1 - first, (last + 1 - first) >> 2, 0
    for index in range(first >> 2, (last >> 2) + 1):
        entry, wanted = entries[index], 15
        if index == first >> 2 or index == last >> 2:
            wanted = (2 << min(last - 4 * index, 3)) - (1 << max(first - 4 * index, 0))
        there = entry & 15 if entry >> USED_SHIFT > oldest else 0
        if entry and len(memory.reads) > 1:
            other = entry >> 4 & REQUEST_RING - 1
            crowded += memory.reads[other, 0] > now and memory.reads[other, 1] != core
        lacking = _sectors(wanted & ~there)
        absent, incomplete = absent + lacking, incomplete + (lacking > 0)
        if allocates:
            allocated += lacking
            entries[index] = allocated << USED_SHIFT | number << 4 | there | wanted
        else:
            entries[index] = entry >> USED_SHIFT << USED_SHIFT | number << 4 | entry & 15
    memory.counters[ALLOCATED] = allocated
    return absent, incomplete, crowded


@helper
def request(memory: Memory, ops: Array, op: int, address: int, core: int, now: float) -> tuple[int, float, float, bool]:
    """Pass a copy through L2. Gives the bytes on the core's bus, each server's cycles, and whether it needs HBM."""
    costs, counters, before = memory.costs, memory.counters, memory.counters[ALLOCATED]
    bursts, bypasses, reads = ops[op, log.BURSTS], ops[op, log.BYPASSES_L2] != 0, ops[op, log.GM_USE] == log.READS
    shift, limit = _locate(memory, address)
    counters[REQUESTS] += 1
    moved = missed = entries = crowded = 0
    for burst in range(bursts):
        start = address + burst * ops[op, log.PITCH]
        if start < limit:
            first, last = start // SECTOR + shift, (min(start + ops[op, log.LENGTH], limit) - 1) // SECTOR + shift
            absent, incomplete, shared = _walk(memory, first, last, core, now, not bypasses)
            touched = (last >> 2) - (first >> 2) + 1
            pays_for_lines = costs[LINE] > SECTOR and start % SECTOR != 0
            moved += 4 * touched if pays_for_lines else last - first + 1
            missed += 4 * incomplete if pays_for_lines else absent
            entries, crowded = entries + touched, crowded + shared
    # Once L2 is full, each new sector pushes a written one out to HBM, if there is one.
    counters[DIRTY] += 0 if reads else counters[ALLOCATED] - before
    evicted = max(min(counters[DIRTY], counters[ALLOCATED] - max(before, int(costs[CAPACITY]))), 0)
    counters[DIRTY] -= evicted
    evicted += moved if bypasses and not reads else 0
    counters[WRITTEN_BACK] += evicted
    write_back, overhead = evicted * SECTOR * costs[HBM_WRITE], bursts * costs[BYPASS_BURST if bypasses else BURST]
    if not reads:
        return moved * SECTOR, write_back, (moved * SECTOR + overhead) * costs[L2], False
    counters[MISSED] += missed
    cycles = (missed * costs[HBM_READ] + (moved - missed) * costs[L2]) * (SECTOR + overhead / max(moved, 1))
    cycles *= 1 + (costs[SAME_LINE] - 1) * crowded / max(entries, 1)
    return moved * SECTOR, cycles + write_back, 0.0, missed > 0


@helper
def note_in_flight(memory: Memory, core: int, until: float) -> None:
    """A line serves one request at a time, so other cores that want the last one's lines before `until` pay more."""
    number = memory.counters[REQUESTS] % REQUEST_RING
    memory.reads[number, 0], memory.reads[number, 1] = until, core


@helper
def serve(memory: Memory, server: int, start: float, cycles: float) -> float:
    """Take so many cycles of a server from `start` on, and give the time of the last."""
    buckets, stretch, end = memory.buckets, int(start) // BUCKET_CYCLES, start
    while cycles > 0:
        bucket = stretch % BUCKETS
        if buckets[server, bucket, 0] != stretch:
            buckets[server, bucket, 0], buckets[server, bucket, 1] = stretch, 0
        taken = min(cycles, BUCKET_CYCLES - buckets[server, bucket, 1], (stretch + 1) * BUCKET_CYCLES - start)
        buckets[server, bucket, 1] += taken
        cycles, end = cycles - taken, stretch * BUCKET_CYCLES + buckets[server, bucket, 1]
        stretch += 1
    return max(start, end)


@helper
def utilisation(memory: Memory, now: float) -> float:
    """How busy the read server has just been, from 0 to 1."""
    used, current = 0.0, int(now) // BUCKET_CYCLES
    for stretch in range(max(current - RECENT_BUCKETS, 0), current):
        if memory.buckets[READ_SERVER, stretch % BUCKETS, 0] == stretch:
            used += memory.buckets[READ_SERVER, stretch % BUCKETS, 1]
    return used / (RECENT_BUCKETS * BUCKET_CYCLES)
