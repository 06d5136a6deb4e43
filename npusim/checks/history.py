"""The uses of memory that the host has not synchronised past, and the search among them for a conflict.

A lane holds one queue's uses of one block in one mode. They are ordered among themselves, so those that a new task
may race with are a suffix, and of each byte only the latest use matters. A use stays a hull until an unordered hull
meets it. Then its exact bytes are painted, once, into a few layers that are merged as they grow.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npusim.checks.sweep import expand
from npusim.dtypes import Array
from npusim.machine.log import ATOMIC, READS, WRITES
from npusim.machine.streams import Clock, Task
from npusim.machine.tasks import Ranges, Use

NOBODY = -1


class Touch:
    """A use in the offsets of its block. It does not keep the block alive."""

    def __init__(self, task: Task, use: Use) -> None:
        allocation = use.allocation
        self.task, self.mode, self.site, self.name = task, use.mode, use.site, allocation.name
        self.offset, self.item_size = allocation.offset, allocation.dtype.size
        self.lo, self.hi = self.offset + max(use.lo, 0), self.offset + min(use.hi, allocation.size)
        self._footprint: Callable[[], Ranges] | None = use.footprint

    @cached_property
    def ranges(self) -> Ranges:
        """Ascending, and apart from each other."""
        footprint, self._footprint = self._footprint, None
        if footprint is None:
            return np.array([self.lo]), np.array([self.hi])
        starts, ends = ((edges.astype(np.int64).ravel() + self.offset).clip(self.lo, self.hi) for edges in footprint())
        starts, ends = np.sort(starts[starts < ends]), np.sort(ends[starts < ends])
        gaps = np.flatnonzero(starts[1:] > ends[:-1])
        return np.concatenate([starts[:1], starts[gaps + 1]]), np.concatenate([ends[gaps], ends[-1:]])


class Conflict(NamedTuple):
    earlier: Touch
    later: Touch
    # A range of bytes that both touch.
    lo: int
    hi: int


class _Layer(NamedTuple):
    """From each edge up to the next, the number of the latest touch. The first edge is below every byte."""

    edges: Array
    owners: Array
    newest: int

    @classmethod
    def of(cls, ranges: Ranges, number: int) -> _Layer:
        edges = np.concatenate([[-1], np.column_stack(ranges).ravel()])
        return cls(edges, np.where(np.arange(len(edges)) & 1, number, NOBODY), number)

    def steps(self, offsets: Array) -> Array:
        return np.searchsorted(self.edges, offsets, "right") - 1

    def merged(self, other: _Layer) -> _Layer:
        edges = np.sort(np.concatenate([self.edges, other.edges]), kind="stable")
        owners = np.maximum(self.owners[self.steps(edges)], other.owners[other.steps(edges)])
        changes = np.diff(owners, prepend=NOBODY - 1) != 0
        return _Layer(edges[changes], owners[changes], max(self.newest, other.newest))

    def latest(self, ranges: Ranges) -> tuple[int, int, int]:
        """The latest touch of any of these bytes, and a range of them that it has."""
        starts, ends = ranges
        first = self.steps(starts)
        which, ordinals = expand(self.steps(ends - 1) - first + 1)
        steps = first[which] + ordinals
        best = self.owners[steps].argmax()
        step, owner = steps[best], int(self.owners[steps[best]])
        if owner == NOBODY:
            return NOBODY, 0, 0
        return owner, int(max(starts[which[best]], self.edges[step])), int(min(ends[which[best]], self.edges[step + 1]))


class _Lane:
    def __init__(self) -> None:
        # Touches are numbered from 0. The arrays start at number `_base`, and a painted touch has an empty hull there.
        self.touches: dict[int, Touch] = {}
        self._base = 0
        self._indices, self._los, self._his = array("q"), array("q"), array("q")
        self._layers: list[_Layer] = []
        self._hull = 1 << 62, 0

    def add(self, touch: Touch) -> None:
        self.touches[self._base + len(self._indices)] = touch
        self._indices.append(touch.task.index)
        self._los.append(touch.lo)
        self._his.append(touch.hi)
        self._hull = min(self._hull[0], touch.lo), max(self._hull[1], touch.hi)

    def drop_oldest(self) -> None:
        dropped = len(self._indices) - len(self.touches) + 1
        del self.touches[self._base + dropped - 1]
        if dropped > len(self.touches):
            self._base += dropped
            del self._indices[:dropped], self._los[:dropped], self._his[:dropped]
            self._layers = [layer for layer in self._layers if layer.newest >= self._base]

    def conflict(self, later: Touch, known: int) -> Conflict | None:
        """The latest touch that shares a byte with `later`, of those after the lane's task `known`."""
        if self._indices[-1] <= known or later.hi <= self._hull[0] or self._hull[1] <= later.lo:
            return None
        first = bisect_right(self._indices, known)
        los, his = (np.frombuffer(edges, np.int64)[first:] for edges in (self._los, self._his))
        meeting = (first + np.flatnonzero((los < later.hi) & (his > later.lo))).tolist()
        del los, his  # An array cannot grow while it is viewed.
        for position in meeting:
            self._paint(position)
        first += self._base
        hull = np.array([later.lo]), np.array([later.hi])
        near = [layer for layer in self._layers if layer.newest >= first and _meets(layer, hull)]
        if not near or not len(later.ranges[0]):
            return None
        number, lo, hi = max(layer.latest(later.ranges) for layer in near)
        return Conflict(self.touches[number], later, lo, hi) if number >= first else None

    def _paint(self, position: int) -> None:
        self._his[position], number = 0, self._base + position
        layer = _Layer.of(self.touches[number].ranges, number)
        while self._layers and len(self._layers[-1].edges) <= 2 * len(layer.edges):
            layer = layer.merged(self._layers.pop())
        self._layers.append(layer)


def _meets(layer: _Layer, hull: Ranges) -> bool:
    first, last = layer.steps(np.concatenate([hull[0], hull[1] - 1]))
    return bool(first < last or layer.owners[first] != NOBODY)


class History:
    def __init__(self) -> None:
        # By the block's address and the mode, then by the queue's slot.
        self._lanes: dict[tuple[int, int], dict[int, _Lane]] = {}
        # By slot, oldest first: the task's index and the key of each touch.
        self._ages: dict[int, deque[tuple[int, tuple[int, int]]]] = defaultdict(deque)

    def conflicts(self, address: int, touch: Touch) -> Iterator[Conflict]:
        """For each other queue and mode, the latest use that conflicts with this one and is not ordered before it."""
        task = touch.task
        for mode in WRITES, ATOMIC, READS:
            if mode == WRITES or mode != touch.mode:
                for slot, lane in self._lanes.get((address, mode), {}).items():
                    if slot != task.queue.slot and (conflict := lane.conflict(touch, task.clock.get(slot, 0))):
                        yield conflict

    def add(self, address: int, touch: Touch) -> None:
        key, slot = (address, touch.mode), touch.task.queue.slot
        lanes = self._lanes.setdefault(key, {})
        if slot not in lanes:
            lanes[slot] = _Lane()
        lanes[slot].add(touch)
        self._ages[slot].append((touch.task.index, key))

    def drop(self, host: Clock) -> None:
        """Whatever runs from now on is submitted, or released, by a host that knows this much."""
        for slot, ages in list(self._ages.items()):
            while ages and ages[0][0] <= host.get(slot, 0):
                key = ages.popleft()[1]
                lanes = self._lanes[key]
                lanes[slot].drop_oldest()
                if not lanes[slot].touches:
                    del lanes[slot]
                if not lanes:
                    del self._lanes[key]
            if not ages:
                del self._ages[slot]
