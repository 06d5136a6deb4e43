"""Scalar accesses to consecutive UB elements share one row of the log.

A run stays open for as long as only scalar accesses are logged. They are ordered among themselves, so it does not
matter that the run's later elements are logged early.
"""

from __future__ import annotations

from npusim.machine.log import RUN_BITS


class Streak:
    """A stretch of the log that holds only scalar rows. It is current while the log's length is `end`."""

    __slots__ = ("end", "runs")

    def __init__(self) -> None:
        self.end = -1
        self.runs: list[Run] = []

    def close(self) -> None:
        for run in self.runs:
            run.settle()
        self.end, self.runs = -1, []


class Run:
    """Elements `first` up to `next` of one tensor, from one site. `next` may grow as far as `stop`."""

    __slots__ = ("first", "log", "next", "position", "stop", "streak")

    def __init__(self) -> None:
        self.first = self.next = self.stop = self.position = 0
        self.log: list[int] = []
        self.streak = Streak()

    def settle(self) -> None:
        """Write the run's length into its row, which was logged with a length of 1."""
        if self.next > self.first + 1:
            self.log[self.position] += (self.next - self.first - 1) << RUN_BITS
        self.first = self.next = self.stop = 0
