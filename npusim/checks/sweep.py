"""Finds, among GM accesses, each one that conflicts with an earlier one that does not happen before it.

Addresses are cut into segments at the accesses' edges. Each segment keeps lists of the reads, writes and atomic
writes that no ordered write has superseded.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npusim.accelerate import Loop, helper
from npusim.dtypes import Array
from npusim.machine.log import ATOMIC, PIPES, READS, WRITES, S

# Address windows are cut in two until they hold no more than this, which bounds the memory used.
MOST_BURSTS = 1 << 19
MOST_NODES = 1 << 24
NEVER = np.iinfo(np.int32).max
# After the pipes, a remote clock has the last store that a poll has seen.
SIGNALS = PIPES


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
    signal: Array  # its row if it is a store to polled bytes, which is over once a poll has seen it; else NEVER

    def take(self, index: Array) -> Accesses:
        return Accesses(*(column[index] for column in self))


class Remote(NamedTuple):
    clocks: Array  # [epoch, participant, pipe or SIGNALS]
    participant: Array  # [block]; 0 for a block that takes part in no sync


class _Lists(NamedTuple):
    heads: Array  # [segment, use]
    nodes: Array  # [node, (access, next)]; node 0 ends a list
    visits: Array  # [source]: the walk of a list that last met an access of this source


@helper
def _happens_before(accesses: Accesses, remote: Remote, a: int, b: int) -> bool:
    block, pipe, end = accesses.block[a], accesses.pipe[a], accesses.end[a]
    if block == accesses.block[b]:
        if accesses.clock[b, pipe] >= end:
            return True
        if pipe == S and accesses.pipe[b] == S and accesses.cached[a] == accesses.cached[b]:
            return True
    epoch, participant = accesses.epoch[b], remote.participant[block]
    return bool(
        remote.clocks[epoch, participant, pipe] >= end
        or remote.clocks[epoch, participant, SIGNALS] >= accesses.signal[a]
    )


@helper
def _source(accesses: Accesses, access: int) -> int:
    """A later access of one source is unordered whenever an earlier one is, so it can stand for both."""
    return int((accesses.block[access] * PIPES + accesses.pipe[access]) * 2 + accesses.cached[access])


@helper
def _first_unordered(accesses: Accesses, remote: Remote, lists: _Lists, node: int, access: int, walk: int) -> int:
    """The first node from `node` on whose access does not happen before `access`, or 0.

    On the way it unlinks the nodes that a newer one stands for, so that no list is walked at length twice.
    """
    kept = 0
    while node:
        other = lists.nodes[node, 0]
        if not _happens_before(accesses, remote, other, access):
            break
        source = _source(accesses, other)
        if lists.visits[source] == walk:
            lists.nodes[kept, 1] = lists.nodes[node, 1]
        else:
            lists.visits[source], kept = walk, node
        node = lists.nodes[node, 1]
    return node


@Loop
def _sweep(bursts: Array, accesses: Accesses, remote: Remote, lists: _Lists, partners: Array) -> None:
    heads, nodes, used, walk = lists.heads, lists.nodes, 0, 0
    for burst in range(len(bursts)):
        access = bursts[burst, 0]
        use, source = accesses.use[access], _source(accesses, access)
        for segment in range(bursts[burst, 1], bursts[burst, 2]):
            for other_use in range(READS, ATOMIC + 1):
                if heads[segment, other_use] and (use == WRITES or other_use != use):
                    walk += 1
                    node = _first_unordered(accesses, remote, lists, heads[segment, other_use], access, walk)
                    if use == WRITES:  # It supersedes all that happen before it.
                        heads[segment, other_use] = node
                    if node and nodes[node, 0] != access and nodes[node, 0] > partners[access, 0]:
                        partners[access, 0], partners[access, 1] = nodes[node, 0], segment
            head = heads[segment, use]
            if not head or _source(accesses, nodes[head, 0]) != source:
                used += 1
                nodes[used, 1], heads[segment, use], head = head, used, used
            nodes[head, 0] = access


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
        members = members[burst_range(accesses.take(members), lo, hi)[1] > 0]
        if len(members) < 2 or (accesses.use[members] == READS).all():
            continue
        found = _search_window(accesses.take(members), remote, lo, hi)
        if isinstance(found, int):
            windows += [(found, hi, members), (lo, found, members)]
            continue
        later, earlier, addresses = members[found[:, 0]], members[found[:, 1]], found[:, 2]
        newer = earlier > conflicts[later, 0]
        conflicts[later[newer]] = np.column_stack([earlier, addresses])[newer]
    return conflicts


def _search_window(accesses: Accesses, remote: Remote, lo: int, hi: int) -> Array | int:
    """Rows of (access, earlier access, address); or if the window is too crowded, the address at which to cut it."""
    first, counts = burst_range(accesses, lo, hi)
    # Cutting thins out the bursts of strided accesses, but never accesses that all lie in one place.
    if counts.sum() > max(MOST_BURSTS, 2 * len(counts)) and hi - lo > 1:
        return (lo + hi) // 2
    owners, ordinals = expand(counts)
    starts = accesses.address[owners] + (first[owners] + ordinals) * accesses.pitch[owners]
    starts, ends = starts.clip(lo, hi), (starts + accesses.length[owners]).clip(lo, hi)
    if (np.sort(starts)[1:] >= np.sort(ends)[:-1]).all():
        return np.empty((0, 3), np.int64)
    edges, segments = np.unique(np.concatenate([starts, ends]), return_inverse=True)
    bursts = np.column_stack([owners, segments[: len(starts)], segments[len(starts) :]])
    covered = int((bursts[:, 2] - bursts[:, 1]).sum())
    if covered > MOST_NODES and len(edges) > 2:
        return int(edges[len(edges) // 2])
    lists = _Lists(
        np.zeros((len(edges), ATOMIC + 1), np.int32),
        np.zeros((covered + 1, 2), np.int32),
        np.zeros(len(remote.participant) * PIPES * 2, np.int64),
    )
    partners = np.full((len(counts), 2), -1, np.int64)
    _sweep.rows += covered // 4
    _sweep(bursts, accesses, remote, lists, partners)
    later = np.flatnonzero(partners[:, 0] >= 0)
    return np.column_stack([later, partners[later, 0], edges[partners[later, 1]]])
