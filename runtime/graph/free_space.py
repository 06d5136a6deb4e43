"""The free ranges of an arena, each with the work that must finish before it can serve again."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from npusim.runtime.graph.streams import Clock, merge_into

# Keeps the cost of a search the same however large the graph. Beyond it, ranges are joined and small ones forgotten.
MOST_RANGES = 64
_start = attrgetter("start")


class _Range(NamedTuple):
    start: int
    end: int
    last_uses: Clock


class FreeSpace:
    def __init__(self) -> None:
        self.arena_size = 0
        self._ranges: list[_Range] = []

    def take(self, size: int, finished: Clock) -> int:
        """The offset of the tightest space whose earlier users have all `finished`. Failing that, the arena grows."""
        if not size:
            return 0
        runs = list(self._usable_runs(finished))
        if fits := [(end - start, start) for start, end in runs if end - start >= size]:
            offset = min(fits)[1]
        else:
            offset = runs[-1][0] if runs and runs[-1][1] == self.arena_size else self.arena_size
        self._remove(offset, offset + size)
        self.arena_size = max(self.arena_size, offset + size)
        return offset

    def give_back(self, offset: int, size: int, last_uses: Clock) -> None:
        if size:
            insort(self._ranges, _Range(offset, offset + size, last_uses), key=_start)
        if len(self._ranges) > MOST_RANGES:
            self._thin_out()

    def _usable_runs(self, finished: Clock) -> Iterator[tuple[int, int]]:
        """Neighbours are joined only here, so that one which is still busy does not hold up the other."""
        run_start = run_end = 0
        for start, end, last_uses in self._ranges:
            if all(step <= finished.get(stream, -1) for stream, step in last_uses.items()):
                if start != run_end:
                    yield run_start, run_end
                    run_start = start
                run_end = end
        yield run_start, run_end

    def _remove(self, start: int, end: int) -> None:
        first, stop = bisect_left(self._ranges, start, key=_start), bisect_left(self._ranges, end, key=_start)
        self._ranges[first:stop] = [each._replace(start=end) for each in self._ranges[first:stop] if each.end > end]

    def _thin_out(self) -> None:
        joined = self._ranges[:1]
        for each in self._ranges[1:]:
            if each.start == joined[-1].end:
                merge_into(each.last_uses, joined[-1].last_uses)
                joined[-1] = each._replace(start=joined[-1].start)
            else:
                joined.append(each)
        largest = sorted(joined, key=lambda each: each.start - each.end)[: MOST_RANGES * 3 // 4]
        self._ranges = sorted(largest, key=_start)
