"""Finds, among GM accesses, each one that conflicts with an earlier one that does not happen before it.

Addresses are cut into segments at the accesses' edges. Each segment keeps lists of the reads, writes and atomic
writes that no ordered write has superseded.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npusim.accelerate import Loop, helper
from npusim.dtypes import Array
from npusim.machine.log import ATOMIC, READS, WRITES, S

# Address windows are halved until they hold no more than this, which bounds the memory used.
MOST_BURSTS = 1 << 19
MOST_NODES = 1 << 24


class Accesses(NamedTuple):
    """Parallel arrays in order of start. An access has finished once its pipe's row `end` has."""

    address: Array
    length: Array
    pitch: Array
    bursts: Array
    use: Array
    block: Array
    pipe: Array
    cached: Array
    end: Array
    clock: Array  # [access, pipe]: what its own core knows at its start
    epoch: Array  # the row of `remote` that says what it knows of other cores

    def take(self, index: Array) -> Accesses:
        return Accesses(*(column[index] for column in self))


class Remote(NamedTuple):
    clocks: Array  # [epoch, participant, pipe]
    participant: Array  # [block]; 0 for a block that takes part in no sync


class _Lists(NamedTuple):
    heads: Array  # [segment, use]
    nodes: Array  # [node, (access, next)]; node 0 ends a list


@helper
def _happens_before(accesses: Accesses, remote: Remote, a: int, b: int) -> bool:
    block, pipe, end = accesses.block[a], accesses.pipe[a], accesses.end[a]
    if block == accesses.block[b]:
        if accesses.clock[b, pipe] >= end:
            return True
        if pipe == S and accesses.pipe[b] == S and accesses.cached[a] == accesses.cached[b]:
            return True
    return bool(remote.clocks[accesses.epoch[b], remote.participant[block], pipe] >= end)


@helper
def _first_unordered(accesses: Accesses, remote: Remote, lists: _Lists, segment: int, use: int, access: int) -> int:
    """The newest access of one list that does not happen before `access`, or -1. A plain write drops those that do."""
    node = lists.heads[segment, use]
    while node and _happens_before(accesses, remote, lists.nodes[node, 0], access):
        node = lists.nodes[node, 1]
    if accesses.use[access] == WRITES:
        lists.heads[segment, use] = node
    return int(lists.nodes[node, 0]) if node else -1


@Loop
def _sweep(bursts: Array, accesses: Accesses, remote: Remote, lists: _Lists, partners: Array) -> None:
    used = 0
    for burst in range(len(bursts)):
        access = bursts[burst, 0]
        use = accesses.use[access]
        for segment in range(bursts[burst, 1], bursts[burst, 2]):
            for other_use in range(READS, ATOMIC + 1):
                if lists.heads[segment, other_use] and (use == WRITES or other_use != use):
                    other = _first_unordered(accesses, remote, lists, segment, other_use, access)
                    if other != access and other > partners[access, 0]:
                        partners[access, 0], partners[access, 1] = other, segment
            head = lists.heads[segment, use]
            newest = lists.nodes[head, 0]
            # A later access of the same pipe is unordered whenever an earlier one is, so it can stand for both.
            if not (
                head
                and accesses.block[newest] == accesses.block[access]
                and accesses.pipe[newest] == accesses.pipe[access]
                and accesses.cached[newest] == accesses.cached[access]
            ):
                used += 1
                lists.nodes[used, 1], lists.heads[segment, use], head = head, used, used
            lists.nodes[head, 0] = access


def expand(counts: Array) -> tuple[Array, Array]:
    """For counts 2, 0, 1: the owners 0, 0, 2 and the ordinals 0, 1, 0."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def burst_range(accesses: Accesses, lo: int, hi: int) -> tuple[Array, Array]:
    """Per access, its first burst that reaches into `lo` up to `hi`, and how many do."""
    pitch = np.maximum(accesses.pitch, 1)
    first = np.maximum((lo - accesses.address - accesses.length) // pitch + 1, 0)
    end = np.minimum(-((accesses.address - hi) // pitch), accesses.bursts)
    return first, np.maximum(end - first, 0)


def find_conflicts(accesses: Accesses, remote: Remote, lo: int, hi: int) -> Array:
    """Per access: an earlier one that it races with inside `lo` up to `hi` (or -1), and an address that both touch."""
    conflicts = np.full((len(accesses.address), 2), -1, np.int64)
    windows = [(lo, hi, np.arange(len(conflicts)))]
    while windows:
        lo, hi, members = windows.pop()
        first, counts = burst_range(accesses.take(members), lo, hi)
        members, first, counts = members[counts > 0], first[counts > 0], counts[counts > 0]
        if len(members) < 2 or (accesses.use[members] == READS).all():
            continue
        can_split = hi - lo > 1
        if (counts.sum() > MOST_BURSTS and can_split) or not _search_window(
            accesses, remote, members, first, counts, (lo, hi), conflicts
        ):
            windows += [((lo + hi) // 2, hi, members), (lo, (lo + hi) // 2, members)]
    return conflicts


def _search_window(
    accesses: Accesses,
    remote: Remote,
    members: Array,
    first: Array,
    counts: Array,
    window: tuple[int, int],
    conflicts: Array,
) -> bool:
    """Update `conflicts` from one window, unless it is too crowded."""
    owners, ordinals = expand(counts)
    starts = accesses.address[members][owners] + (first[owners] + ordinals) * accesses.pitch[members][owners]
    starts, ends = starts.clip(*window), (starts + accesses.length[members][owners]).clip(*window)
    if (np.sort(starts)[1:] >= np.sort(ends)[:-1]).all():
        return True
    edges, segments = np.unique(np.concatenate([starts, ends]), return_inverse=True)
    bursts = np.column_stack([members[owners], segments[: len(starts)], segments[len(starts) :]])
    covered = int((bursts[:, 2] - bursts[:, 1]).sum())
    if covered > MOST_NODES and len(edges) > 2:
        return False
    lists = _Lists(np.zeros((len(edges), ATOMIC + 1), np.int32), np.zeros((covered + 1, 2), np.int32))
    partners = np.full_like(conflicts, -1)
    _sweep.rows += covered // 4
    _sweep(bursts, accesses, remote, lists, partners)
    newer = partners[:, 0] > conflicts[:, 0]
    conflicts[newer] = np.column_stack([partners[newer, 0], edges[partners[newer, 1]]])
    return True
