"""Where an operand's elements lie in UB, and which bytes that covers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npusim.dtypes import Array

BLOCK = 32
REPEAT = 256
BYTE = np.dtype(np.uint8)


def round_up(value: int, multiple: int = BLOCK) -> int:
    return -(-value // multiple) * multiple


class Footprint:
    """A set of bytes: all of `lo` up to `hi`, or only the sorted, disjoint `(start, end)` rows of `runs`."""

    __slots__ = ("hi", "lo", "runs")

    def __init__(self, lo: int, hi: int, runs: Array | None = None) -> None:
        self.lo, self.hi, self.runs = lo, hi, runs

    @staticmethod
    def of_pieces(starts: Array, size: int) -> Footprint:
        starts = np.sort(starts, axis=None)
        gaps = np.flatnonzero(starts[1:] > starts[:-1] + size)
        lo, hi = int(starts[0]), int(starts[-1]) + size
        if not len(gaps):
            return Footprint(lo, hi)
        runs = np.empty((len(gaps) + 1, 2), np.int64)
        runs[0, 0], runs[1:, 0], runs[:-1, 1], runs[-1, 1] = lo, starts[gaps + 1], starts[gaps] + size, hi
        return Footprint(lo, hi, runs)

    def as_runs(self) -> Array:
        return np.array([[self.lo, self.hi]]) if self.runs is None else self.runs

    def clipped(self, lo: int, hi: int) -> Footprint | None:
        if lo <= self.lo and self.hi <= hi:
            return self
        runs = self.as_runs().clip(lo, hi)
        runs = runs[runs[:, 0] < runs[:, 1]]
        return Footprint(int(runs[0, 0]), int(runs[-1, 1]), runs if len(runs) > 1 else None) if len(runs) else None

    def overlaps(self, other: Footprint) -> bool:
        return self.lo < other.hi and other.lo < self.hi and any(self.clipped(*run) for run in other.as_runs().tolist())


class Lanes:
    """A non-empty array of elements in UB: evenly spaced by byte `strides`, or at the element offsets in `index`.

    The same lanes address the data and its shadow planes, which is why methods take the plane.
    """

    __slots__ = ("address", "dtype", "footprint", "index", "shape", "strides")

    def __init__(
        self,
        address: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        strides: tuple[int, ...] = (),
        index: Array | None = None,
        footprint: Footprint | None = None,
    ) -> None:
        self.address, self.dtype, self.shape, self.strides, self.index = address, dtype, shape, strides, index
        self.footprint = footprint or self._measure()

    @staticmethod
    def contiguous(address: int, dtype: np.dtype[Any], count: int) -> Lanes:
        return Lanes(address, dtype, (count,), (dtype.itemsize,))

    @staticmethod
    def indexed(address: int, dtype: np.dtype[Any], index: Array) -> Lanes:
        return Lanes(address, dtype, index.shape, index=index)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        """Whether the lanes follow one another with no gap and no repetition."""
        footprint = self.footprint
        return (
            self.index is None
            and footprint.runs is None
            and footprint.hi - footprint.lo == self.count * self.dtype.itemsize
        )

    def _measure(self) -> Footprint:
        size = self.dtype.itemsize
        if self.index is not None:
            return Footprint.of_pieces(self.addresses(), size)
        axes = len(self.shape)
        while axes and (self.strides[axes - 1] <= size or self.shape[axes - 1] == 1):
            axes -= 1
            size += self.strides[axes] * (self.shape[axes] - 1)
        if not axes:
            return Footprint(self.address, self.address + size)
        return Footprint.of_pieces(self._grid(axes), size)

    def _grid(self, axes: int) -> Array:
        grid = np.array(self.address)
        for count, stride in zip(self.shape[:axes], self.strides, strict=False):
            grid = grid[..., None] + np.arange(count) * stride
        return grid

    def addresses(self) -> Array:
        """The byte address of every lane."""
        return self._grid(len(self.shape)) if self.index is None else self.address + self.index * self.dtype.itemsize

    def window(self, plane: bytearray) -> tuple[Array, Any]:
        """An array over `plane` and the subscript that picks these lanes from it."""
        if self.index is None:
            return np.ndarray(self.shape, self.dtype, plane, self.address, self.strides), ...
        count = (self.footprint.hi - self.address) // self.dtype.itemsize
        return np.ndarray(count, self.dtype, plane, self.address), self.index

    def load(self, plane: bytearray) -> Array:
        window, subscript = self.window(plane)
        loaded: Array = window[subscript]
        return loaded

    def store(self, plane: bytearray, values: Any) -> None:
        window, subscript = self.window(plane)
        window[subscript] = values

    def row(self, number: int) -> Lanes:
        if self.index is not None:
            return Lanes.indexed(self.address, self.dtype, self.index[number])
        return Lanes(self.address + number * self.strides[0], self.dtype, self.shape[1:], self.strides[1:])

    def part(self, first: int, count: int) -> Lanes:
        """Up to `count` lanes of a one-dimensional array, from `first`."""
        if self.index is not None:
            return Lanes.indexed(self.address, self.dtype, self.index[first : first + count])
        return Lanes(
            self.address + first * self.strides[0], self.dtype, (min(count, self.count - first),), self.strides
        )

    def as_bits(self) -> Lanes:
        """The same lanes as unsigned integers."""
        return Lanes(
            self.address, np.dtype(f"u{self.dtype.itemsize}"), self.shape, self.strides, self.index, self.footprint
        )

    def as_bytes(self) -> Lanes:
        """The same bytes, with a last axis over each lane's bytes."""
        size = self.dtype.itemsize
        if self.index is None:
            return Lanes(self.address, BYTE, (*self.shape, size), (*self.strides, 1), None, self.footprint)
        index = self.index[..., None] * size + np.arange(size)
        return Lanes(self.address, BYTE, index.shape, (), index, self.footprint)
