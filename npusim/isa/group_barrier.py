"""GroupBarrier: one group of blocks waits until another has finished its stores."""

from __future__ import annotations

from collections import defaultdict
from sys import _getframe
from types import FrameType

from npusim.machine import log
from npusim.machine.core import running
from npusim.machine.gm import Allocation
from npusim.machine.waiting import Waiting


class _Count:
    """How many blocks have signalled in one round, on one side."""

    def __init__(self) -> None:
        self.blocks, self.channel = 0, running.core.launch.new_channel()


class GroupBarrier:
    """The workspace only tells barriers apart: the counters that the library keeps in it are not in GM here."""

    def __init__(self, workspace: Allocation, offset: int, arrivers: int, waiters: int) -> None:
        self._sizes = {"arrive": arrivers, "wait": waiters}
        self._counts = running.core.launch.shared.setdefault(("group barrier", workspace, offset), defaultdict(_Count))
        self._round, self._has_arrived = 0, False

    def _signal(self, name: str, frame: FrameType, side: str, number: int) -> None:
        count = self._counts[side, number]
        running.core.control(name, frame, log.RELEASE, log.MTE3, count.channel << log.FLAG_BITS)
        count.blocks += 1

    def _await(self, name: str, frame: FrameType, side: str, number: int) -> None:
        core, count, size = running.core, self._counts[side, number], self._sizes[side]
        reason = f"{size} blocks to {side} at the GroupBarrier"
        core.launch.wait(Waiting(core.cache.site(frame), lambda: count.blocks >= size, reason))
        core.control(name, frame, log.ACQUIRE, log.S, count.channel << log.FLAG_BITS)

    def arrive(self) -> None:
        if self._round:
            self._await("Arrive", _getframe(1), "wait", self._round - 1)
        self._signal("Arrive", _getframe(1), "arrive", self._round)
        self._round, self._has_arrived = self._round + 1, True

    def wait(self) -> None:
        number = self._round - self._has_arrived
        self._await("Wait", _getframe(1), "arrive", number)
        self._signal("Wait", _getframe(1), "wait", number)
        self._round, self._has_arrived = number + 1, False
