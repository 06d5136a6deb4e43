"""Which bytes of a block of memory have never been written."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np

from npusim.dtypes import Array

MOST_EDGES = 1 << 13


class Fresh:
    """A list of intervals while they are few, and one flag per byte under scattered access."""

    __slots__ = ("_edges", "_first", "_plane", "_size")

    def __init__(self, size: int, is_fresh: bool = True) -> None:
        self._size = size
        # Ascending; a fresh interval starts at each even position and ends at the next.
        self._edges = [0, size] if is_fresh else []
        self._plane: Array | None = None
        # No byte of the plane before this one is fresh.
        self._first = 0

    def assign(self, lo: int, hi: int, is_fresh: bool) -> None:
        if self._plane is not None:
            self._plane[lo:hi] = not is_fresh
            if is_fresh:
                self._first = min(self._first, lo)
        elif lo < hi:
            edges = self._edges
            i, j = bisect_left(edges, lo), bisect_right(edges, hi)
            edges[i:j] = (lo, hi)[i & 1 == is_fresh : 1 + (j & 1 != is_fresh)]
            if len(edges) > MOST_EDGES:
                self.written()

    def any(self, lo: int, hi: int) -> bool:
        if lo >= hi:
            return False
        if self._plane is not None:
            return not self._plane[lo + self._plane[lo:hi].argmin()]
        i = bisect_right(self._edges, lo)
        return i & 1 == 1 or (i < len(self._edges) and self._edges[i] < hi)

    def at(self, offsets: Array) -> Array:
        """Which of these bytes are fresh."""
        plane = self._plane
        flags: Array = np.searchsorted(self._edges, offsets, "right") & 1 == 1 if plane is None else ~plane[offsets]
        return flags

    def intervals(self, lo: int, hi: int) -> Array:
        """Rows of start and end: the fresh parts of a range, counted from its start."""
        if self._plane is not None:
            return np.flatnonzero(np.diff(self._plane[lo:hi], prepend=True, append=True)).reshape(-1, 2)
        i, j = bisect_right(self._edges, lo), bisect_left(self._edges, hi)
        edges = [lo] * (i & 1) + self._edges[i:j] + [hi] * (j & 1)
        return np.array(edges, np.int64).reshape(-1, 2) - lo

    def written(self) -> Array:
        """One flag per byte. Set those of the bytes that you write."""
        if self._plane is None:
            self._plane = np.zeros(self._size, np.bool_)  # The system backs only the pages that get written.
            edges = [0, *self._edges, self._size]
            for lo, hi in zip(edges[::2], edges[1::2], strict=True):
                self._plane[lo:hi] = True
        return self._plane

    @property
    def is_gone(self) -> bool:
        if self._plane is None:
            return not self._edges
        self._first += int(self._plane[self._first :].argmin())
        return bool(self._plane[self._first])
