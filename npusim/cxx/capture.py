"""Captured graphs (aclmdlRI): the calls on a stream are kept instead of run, and can then be replayed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from npusim.runtime import Event, Stream


class Graph:
    """Streams are known by their handles. One joins the capture by waiting for an event that was recorded in it."""

    def __init__(self, origin: int) -> None:
        self.origin, self.members = origin, {origin}
        self.steps: list[tuple[int, Callable[..., Any], tuple[Any, ...]]] = []
        # A replay has its own, because the program may destroy those that it captured.
        self._events: dict[Event, Event] = {}
        self._streams: dict[int, Stream] = defaultdict(Stream)

    def takes(self, stream: int, action: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
        if action is Event.wait and arguments[0] in self._events:
            self.members.add(stream)
        if stream not in self.members:
            return False
        if action is Event.record:
            self._events.setdefault(arguments[0], Event())
        if action in (Event.record, Event.wait):
            arguments = (self._events.get(arguments[0], arguments[0]),)
        self.steps.append((stream, action, arguments))
        return True

    def replay(self, stream: Stream) -> None:
        for handle, action, arguments in self.steps:
            action(*arguments, stream=stream if handle == self.origin else self._streams[handle])
