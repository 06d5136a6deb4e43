"""`stale-cache`: scalar GM accesses go through a private write-back cache that nothing keeps coherent.

A line is resident from its first access until it is flushed. So a cached read really starts when its line was loaded,
a cached store really ends at the flush, and a dirty line is a write of all its bytes for the whole stay. Stretched
like that, the accesses go through the same sweep as any others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from npusim.checks.races import Side, pair_rule
from npusim.checks.sweep import NEVER, Accesses, Remote, find_conflicts
from npusim.chips import Chip
from npusim.dtypes import Array
from npusim.machine.gm import Allocation
from npusim.machine.log import READS, S
from npusim.report.faults import Fault


def find_stale(
    accesses: Accesses, remote: Remote, flushes: Array, lo: int, hi: int, chip: Chip
) -> Iterator[tuple[Array, Callable[[Side, Side, Allocation], Fault]]]:
    """Rows of (earlier access, later access, address), each batch with the function that describes it."""
    cached, line = np.flatnonzero(accesses.cached), chip.cache_line
    lines, blocks, rows = accesses.address[cached] // line, accesses.block[cached], accesses.end[cached]
    flushed = _next_flush(blocks, lines, rows, flushes, line)
    # Accesses are in row order, so the first of each stay is the one that loaded the line.
    _, firsts, stay = np.unique(_pack(_pack(blocks, lines), flushed), return_index=True, return_inverse=True)
    own = np.arange(len(accesses.end))
    load, flush, is_store = own.copy(), accesses.end.copy(), accesses.use != READS
    load[cached], flush[cached] = cached[firsts[stay]], flushed
    # The scalar unit's own work, flushes included, is over before it issues the next instruction.
    clock = accesses.clock.copy()
    clock[:, S] = accesses.end
    accesses = accesses._replace(clock=clock)

    def conflicts(members: Array, start: Array, stretched: Accesses) -> Array:
        members = members[np.argsort(start[members], kind="stable")]
        taken = stretched.take(members)._replace(clock=clock[start[members]], epoch=accesses.epoch[start[members]])
        found = find_conflicts(taken, remote, lo, hi)
        later = np.flatnonzero(found[:, 0] >= 0)
        pairs = np.sort(np.column_stack([members[found[later, 0]], members[later]]))
        result: Array = np.column_stack([pairs, found[later, 1]])[accesses.cached[pairs].any(axis=1)]
        return result

    whole_lines = accesses._replace(
        address=np.where(accesses.cached, accesses.address // line * line, accesses.address),
        length=np.where(accesses.cached, line, accesses.length),
        end=flush,
    )
    _, first_stores = np.unique(stay[is_store[cached]], return_index=True)
    writers = np.union1d(cached[is_store[cached]][first_stores], np.flatnonzero(is_store & (accesses.cached == 0)))
    yield conflicts(writers, load, whole_lines), partial(_lost_update, chip)

    stale = conflicts(
        own, np.where(is_store, own, load), accesses._replace(end=np.where(is_store, flush, accesses.end))
    )
    yield stale[~is_store[stale[:, :2]].all(axis=1)], partial(_stale_read, chip)


def _pack(major: Array, minor: Array) -> Array:
    """One integer per pair, in the pairs' order."""
    _, major_rank = np.unique(major, return_inverse=True)
    values, minor_rank = np.unique(minor, return_inverse=True)
    packed: Array = major_rank * len(values) + minor_rank
    return packed


def _next_flush(blocks: Array, lines: Array, rows: Array, flushes: Array, line: int) -> Array:
    """Per access, the row of its block's next flush of that line or of the whole cache."""
    found = np.full(len(rows), NEVER, np.int32)
    if not len(flushes):
        return found
    for wanted in lines, np.zeros_like(lines):
        groups = _pack(
            np.concatenate([blocks, flushes["block"]]), np.concatenate([wanted, flushes["argument"] // line])
        )
        keys = np.append(np.sort(groups[len(rows) :] << 32 | flushes["row"]), -1)
        following = keys[np.searchsorted(keys[:-1], groups[: len(rows)] << 32 | rows)]
        found = np.where(following >> 32 == groups[: len(rows)], np.minimum(found, following & NEVER), found)
    return found.astype(np.int32)


def _is_cached(side: Side) -> bool:
    return bool(side.op.gm and side.op.gm.cached)


def flush_advice(chip: Chip, *flushes: tuple[Side, str]) -> str:
    """Help that asks for each side's flush at its place, or for what a chip with no flush can do instead."""
    if "DataCacheCleanAndInvalid" in chip.lacks:
        return (
            f"the {chip.name} cannot flush this cache: use `get_value` and `set_value` on a tensor in UB, "
            "and move it to or from GM with DataCopy"
        )
    return "; and ".join(f"call `{_flush_call(side)}` {where}" for side, where in flushes)


def _flush_call(side: Side) -> str:
    asc = side.op.site.prefix
    tensor = side.op.site.name(side.param) if side.param else "tensor"
    return f"{asc}data_cache_clean_and_invalid({asc}CacheLine.ENTIRE_DATA_CACHE, {tensor})"


def _lost_update(chip: Chip, earlier: Side, later: Side, allocation: Allocation) -> Fault:
    store, other = (later, earlier) if _is_cached(later) else (earlier, later)
    same_core, line = store.block == other.block, chip.cache_line
    copy = "DataCopy, in 32-byte blocks of its own" if "DataCopyPad" in chip.lacks else "DataCopyPad, which is exact"
    victim = f"its own {other.op.name}" if same_core else f"the {other.op.name} of block {other.block}"
    return Fault(
        "stale-cache",
        f"lost {pair_rule(earlier, later)}",
        f"block {store.block} writes back a whole {line}-byte cache line of `{allocation.name}`, which can undo what "
        f"{victim} stores there",
        [store.label(f"block {store.block}"), other.label(f"block {other.block}", ", in the same line")],
        notes=[
            "SetValue on GM loads the whole line into the core's private cache and later stores all of it, "
            "so the bytes that it did not set go back as they were"
        ],
        help=flush_advice(chip, (store, "between the two"))
        if same_core
        else f"give each block whole {line}-byte lines, or store from UB with {copy}; flushing does not help",
        pipe=store.op.pipe_name,
    )


def _stale_read(chip: Chip, earlier: Side, later: Side, allocation: Allocation) -> Fault:
    write, read = (earlier, later) if earlier.is_write else (later, earlier)
    causes = ["the store may still be in the writer's cache"] * _is_cached(write)
    causes += ["the reader may still hold the line from before the write"] * _is_cached(read)
    cures = [(write, "after the store and before the sync")] * _is_cached(write)
    cures += [(read, "after the sync and before the read")] * _is_cached(read)
    return Fault(
        "stale-cache",
        f"read {pair_rule(earlier, later)}",
        f"{read.op.name} may see old data in {read.extent} of `{allocation.name}`: {', or '.join(causes)}",
        [read.label(f"block {read.block}"), write.label(f"block {write.block}")],
        notes=["GetValue and SetValue on GM use a private cache; syncs give order, but never make it coherent"],
        help=flush_advice(chip, *cures),
        pipe=read.op.pipe_name,
    )
