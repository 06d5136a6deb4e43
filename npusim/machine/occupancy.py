"""When the cores, or a copy engine, are taken. Tasks book in the order of submission and may fill earlier gaps."""

from __future__ import annotations

from bisect import bisect_right
from itertools import islice


class Occupancy:
    def __init__(self) -> None:
        # From each time up to the next, a bit for each unit that is busy.
        self._times, self._busy = [0], [0]

    def book(self, ready: int, duration: int, count: int, units: int) -> tuple[int, tuple[int, ...]]:
        """The first time from `ready` on at which `count` of the units are free for that long, and which they are."""
        times, count, duration = self._times, min(count, units), max(duration, 1)
        first = last = bisect_right(times, ready) - 1
        start, free = ready, (1 << units) - 1
        while last < len(times) and times[last] < start + duration:
            free &= ~self._busy[last]
            last += 1
            if free.bit_count() < count:
                first = last = first + 1
                start, free = times[first], (1 << units) - 1
        chosen = tuple(islice((unit for unit in range(units) if free >> unit & 1), count))
        first, last, taken = self._split(start), self._split(start + duration), sum(1 << unit for unit in chosen)
        self._busy[first:last] = [busy | taken for busy in self._busy[first:last]]
        for step in last, first:
            if step and self._busy[step] == self._busy[step - 1]:
                del times[step], self._busy[step]
        return start, chosen

    def _split(self, time: int) -> int:
        step = bisect_right(self._times, time) - 1
        if self._times[step] < time:
            step += 1
            self._times.insert(step, time)
            self._busy.insert(step, self._busy[step - 1])
        return step

    def drop_before(self, time: int) -> None:
        if passed := bisect_right(self._times, time) - 1:
            del self._times[:passed], self._busy[:passed]
            self._times[0] = 0
