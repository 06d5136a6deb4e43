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

# Reads and write-backs share one server, and writes into L2 have another.
READ_SERVER, WRITE_SERVER = range(2)
# Fields of Memory.costs. The first three are server cycles per byte.
HBM_READ, HBM_WRITE, L2, LINE, BURST, BYPASS_BURST, SAME_LINE, CAPACITY = range(8)
# Fields of Memory.counters, in sectors.
ALLOCATED, DIRTY, MISSED, HIT, WRITTEN_BACK = range(5)


class Memory(NamedTuple):
    costs: Array
    counters: Array
    regions: Array  # [allocation, (address, size, first entry)]
    resident: Array  # [entry]: ALLOCATED when it was last used << 4 | its sectors that are there
    in_flight: Array  # [entry]: when its last read ends << 10 | the reader's core; empty if cores do not contend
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
        np.zeros(entries + 1 if contended else 0, np.int64),
        np.zeros((2, BUCKETS if contended else 1, 2)),
    )


@helper
def _sectors(mask: int) -> int:
    return 0x4332_3221_3221_2110 >> 4 * mask & 7


@helper
def _locate(memory: Memory, address: int) -> tuple[int, int]:
    """What to add to `address // ENTRY` for its entry, and the address at which its allocation ends."""
    for region in range(len(memory.regions)):
        start, end = memory.regions[region, 0], memory.regions[region, 0] + memory.regions[region, 1]
        if start <= address < end:
            return memory.regions[region, 2] - start // ENTRY, end
    return 0, 0


@helper
def request(memory: Memory, ops: Array, op: int, address: int, core: int, now: float) -> tuple[int, float, float, bool]:
    """Pass a copy through L2. Gives the bytes on the core's bus, each server's cycles, and whether it needs HBM."""
    costs, counters, resident = memory.costs, memory.counters, memory.resident
    length, bursts, bypasses = ops[op, log.LENGTH], ops[op, log.BURSTS], ops[op, log.BYPASSES_L2]
    reads, contends = ops[op, log.GM_USE] == log.READS, len(memory.in_flight) > 0
    capacity, allocated = int(costs[CAPACITY]), counters[ALLOCATED]
    shift, limit = _locate(memory, address)
    moved = missed = entries = crowded = 0
    for burst in range(bursts):
        start = address + burst * ops[op, log.PITCH]
        end = min(start + length, limit)
        pays_for_lines = costs[LINE] > SECTOR and start % SECTOR != 0
        while start < end:
            entry, stop = start // ENTRY + shift, min(start // ENTRY * ENTRY + ENTRY, end)
            wanted = (2 << (stop - 1) % ENTRY // SECTOR) - (1 << start % ENTRY // SECTOR)
            there = resident[entry] & 15 if allocated - (resident[entry] >> 4) < capacity else 0
            absent = _sectors(wanted & ~there)
            moved += 4 if pays_for_lines else _sectors(wanted)
            missed += 4 if pays_for_lines and absent else absent
            if not bypasses:
                allocated += absent
                resident[entry] = allocated << 4 | there | wanted
            if contends and reads and memory.in_flight[entry] >> 10 > now and memory.in_flight[entry] & 1023 != core:
                crowded += 1
            entries, start = entries + 1, stop
    # Once L2 is full, each new sector pushes a written one out to HBM, if there is one.
    counters[DIRTY] += 0 if reads else allocated - counters[ALLOCATED]
    evicted = max(min(counters[DIRTY], allocated - max(counters[ALLOCATED], capacity)), 0)
    counters[DIRTY], counters[ALLOCATED] = counters[DIRTY] - evicted, allocated
    evicted += moved if bypasses and not reads else 0
    counters[WRITTEN_BACK] += evicted
    write_back = evicted * SECTOR * costs[HBM_WRITE]
    overhead = bursts * costs[BYPASS_BURST if bypasses else BURST]
    if not reads:
        return moved * SECTOR, write_back, (moved * SECTOR + overhead) * costs[L2], False
    counters[MISSED] += missed
    counters[HIT] += moved - missed
    cycles = (
        (missed * costs[HBM_READ] + (moved - missed) * costs[L2]) * SECTOR * (1 + overhead / max(moved * SECTOR, 1))
    )
    cycles *= 1 + (costs[SAME_LINE] - 1) * crowded / max(entries, 1)
    return moved * SECTOR, cycles + write_back, 0.0, missed > 0


@helper
def note_in_flight(memory: Memory, ops: Array, op: int, address: int, core: int, until: float) -> None:
    """A line serves one request at a time, so other cores that want a read's lines before it ends pay more."""
    shift, limit = _locate(memory, address)
    for burst in range(ops[op, log.BURSTS]):
        start = address + burst * ops[op, log.PITCH]
        end = min(start + ops[op, log.LENGTH], limit)
        for entry in range(start // ENTRY, (end - 1) // ENTRY + 1):
            memory.in_flight[entry + shift] = int(until) << 10 | core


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
