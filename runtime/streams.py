"""Streams, events and notifies. Nothing here synchronises unless its name says so."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from enum import Enum, IntFlag
from math import inf
from numbers import Real
from typing import Any

from npusim.asc.binding import StreamHandle, check_device
from npusim.device import Device, current_device
from npusim.errors import NotModelledError
from npusim.machine.codes import AclError, Code
from npusim.machine.streams import Signal, Task
from npusim.machine.tasks import Outcome, host_site
from npusim.report.source import Site


def caller() -> Site:
    return host_site(sys._getframe(1))


def _check_event(call: str, event: object) -> None:
    if not isinstance(event, Event):
        raise TypeError(f"{call} takes an Event, such as `other.record()`, not {type(event).__name__}")


def _wait(device: Device, task: Task | None, timeout_ms: float | None, code: Code) -> None:
    __tracebackhide__ = True
    if timeout_ms is not None and timeout_ms not in (-1, inf):
        if not (isinstance(timeout_ms, Real) and timeout_ms >= 0):
            raise AclError(Code.INVALID_VALUE, f"a timeout is a number of milliseconds or -1, not {timeout_ms!r}")
        if not device.dispatcher.finishes_within(task, timeout_ms):
            raise AclError(code, f"the work did not finish within {timeout_ms} ms of simulated time")
    device.dispatcher.wait([task], caller())


class Stream(StreamHandle):
    """Its tasks run one after another. It has no order with other streams, the default one included."""

    def __init__(self) -> None:
        self.device = current_device()
        dispatcher = self.device.dispatcher
        self._release = dispatcher.streams.take(self, 1, dispatcher.limits.streams - 1)
        self.queue = dispatcher.open_queue(caller())
        weakref.finalize(self, dispatcher.close_queue, self.queue)

    def __repr__(self) -> str:
        return f"<{self.queue.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.queue is self.queue

    def __hash__(self) -> int:
        return hash(self.queue)

    def submit(self, task: Task) -> Task:
        return self.device.dispatcher.submit(self.queue, task)

    def record(self, event: Event | None = None) -> Event:
        """Mark all that is queued so far, with a new event unless one is given."""
        event = event or Event(device=self.device)
        _check_event("record", event)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold back this stream's later tasks, not the host."""
        _check_event("wait_event", event)
        event.wait(self)

    def launch_host_func(self, function: Callable[..., object], *arguments: Any) -> None:
        """Queue a call on the host, which holds up later tasks. It may use pinned arrays, but not call the runtime."""
        if not callable(function):
            raise TypeError(f"launch_host_func takes a function and then its arguments, not {type(function).__name__}")
        dispatcher = self.device.dispatcher

        def run() -> Outcome:
            outcome = dispatcher.callback = Outcome()
            try:
                function(*arguments)
            except Exception as error:
                outcome.error = error
            finally:
                dispatcher.callback = None
            return outcome

        self.submit(Task(getattr(function, "__name__", "a host function"), caller(), run))

    def synchronize(self, timeout_ms: float | None = None) -> None:
        """Wait for all that is queued, and raise its faults."""
        __tracebackhide__ = True
        _wait(self.device, self.queue.last, timeout_ms, Code.STREAM_TIMEOUT)

    def query(self) -> bool:
        """Whether all that is queued has finished. True is as good as a synchronize."""
        __tracebackhide__ = True
        return self.device.dispatcher.query(self.queue.last, caller())

    def destroy(self, force: bool = False) -> None:
        """Wait for it first or, with `force`, drop the tasks that are held up."""
        __tracebackhide__ = True
        dispatcher = self.device.dispatcher
        if self.queue is dispatcher.default:
            raise AclError(Code.INVALID_VALUE, "the default stream cannot be destroyed")
        self._release()
        dispatcher.close_queue(self.queue)
        if force:
            dispatcher.abandon(self.queue)
        else:
            self.synchronize()


def default_stream(device: Device | None = None) -> Stream:
    """Where tasks go when no stream is given."""
    stream = Stream.__new__(Stream)
    stream.device = device or current_device()
    stream.queue = stream.device.dispatcher.default
    return stream


def stream_on(device: Device, stream: Stream | None) -> Stream:
    if stream is None:
        return default_stream(device)
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a Stream or None, not {type(stream).__name__}")
    check_device(device, stream, "the stream")
    return stream


def synchronize() -> None:
    """Wait for every stream of the current device, and raise their faults."""
    __tracebackhide__ = True
    current_device().dispatcher.wait_for_all(caller())


def stop_on_failure() -> None:
    """From now on the first kernel with an error stops all streams of the current device, and new work is refused."""
    current_device().dispatcher.stops_on_failure = True


class EventKind(Enum):
    PLAIN = "plain"  # aclrtCreateEvent
    LATCH = "latch"  # aclrtCreateEventWithFlag
    EX = "ex"  # aclrtCreateEventExWithFlag


class EventFlag(IntFlag):
    SYNC = 0x1
    CAPTURE_STREAM_PROGRESS = 0x2
    TIME_LINE = 0x8


class Event:
    """A wait on a plain or ex event is for its latest record. A latch stays set from its first record to its reset."""

    def __init__(
        self,
        kind: EventKind | str = EventKind.PLAIN,
        flags: int = EventFlag.SYNC | EventFlag.TIME_LINE,
        *,
        device: Device | None = None,
    ) -> None:
        self.device, self.kind, self.flags = device or current_device(), EventKind(kind), EventFlag(flags)
        if not flags or flags & ~sum(EventFlag):
            raise AclError(Code.INVALID_VALUE, f"{flags:#x} is no combination of EventFlag values")
        dispatcher = self.device.dispatcher
        self._release = dispatcher.events.take(self, 1, dispatcher.limits.events)
        self._signal: Signal | None = Signal("event", caller())
        self._latest: Task | None = None

    def _live(self, needs_sync: bool = False) -> Signal:
        if self._signal is None:
            raise AclError(Code.INVALID_VALUE, "the event has been destroyed")
        if needs_sync and EventFlag.SYNC not in self.flags:
            raise AclError(Code.NOT_SUPPORTED, f"{self._signal.name} was created without EventFlag.SYNC")
        return self._signal

    def record(self, stream: Stream | None = None) -> None:
        signal = self._live()
        if self.kind is not EventKind.LATCH:
            signal = Signal(signal.kind, signal.site)
        self._latest = stream_on(self.device, stream).submit(Task("record", caller(), sets=signal))
        self._signal = signal

    def wait(self, stream: Stream | None = None) -> None:
        """The same as `stream.wait_event(event)`."""
        signal, stream = self._live(needs_sync=True), stream_on(self.device, stream)
        if self._latest or self.kind is EventKind.LATCH:
            stream.submit(Task("wait", caller(), waits=signal))
        elif self.kind is EventKind.PLAIN:
            raise AclError(Code.INVALID_VALUE, f"{signal.name} has not been recorded, so there is nothing to wait for")

    def reset(self, stream: Stream | None = None) -> None:
        """Queue a task that clears a latch."""
        signal = self._live(needs_sync=True)
        if self.kind is not EventKind.LATCH:
            raise AclError(Code.NOT_SUPPORTED, f'only an Event("latch") can be reset; just record {signal.name} again')
        stream_on(self.device, stream).submit(Task("reset", caller(), clears=signal))

    def synchronize(self, timeout_ms: float | None = None) -> None:
        """The host waits for the latest record, if there is one."""
        __tracebackhide__ = True
        self._live()
        _wait(self.device, self._latest, timeout_ms, Code.EVENT_TIMEOUT)

    def query(self) -> bool:
        """Whether the latest record has run. True is as good as a synchronize."""
        __tracebackhide__ = True
        self._live()
        return self.device.dispatcher.query(self._latest, caller()) if self._latest else self.kind is EventKind.EX

    def elapsed_time(self, end: Event) -> float:
        """Simulated milliseconds from this event to `end`. Both must have happened."""
        _check_event("elapsed_time", end)
        if end.device is not self.device:
            raise AclError(Code.INVALID_VALUE, "the two events belong to different devices")
        start_ns = self._timestamp()
        return (end._timestamp() - start_ns) / 1e6

    def _timestamp(self) -> int:
        signal = self._live()
        if self._latest is None:
            raise AclError(Code.NEVER_RECORDED, f"{signal.name} has not been recorded")
        if EventFlag.TIME_LINE not in self.flags:
            raise AclError(Code.NO_TIMESTAMP, f"{signal.name} was created without EventFlag.TIME_LINE")
        if not self.device.dispatcher.has_finished(self._latest):
            raise AclError(Code.NO_TIMESTAMP, f"{signal.name} has not happened yet: synchronize it first")
        return self._latest.time

    def destroy(self) -> None:
        """Records and waits that are queued still run."""
        self._live()
        self._signal = None
        self._release()


class Notify:
    """One record frees one wait, which may be queued first. Two records before a wait count as one."""

    def __init__(self) -> None:
        self.device = current_device()
        dispatcher = self.device.dispatcher
        self._release = dispatcher.notifies.take(self, 1, dispatcher.limits.notifies)
        self._signal: Signal | None = Signal("notify", caller())

    def _submit(self, stream: Stream | None, task: Task) -> None:
        if self._signal is None:
            raise AclError(Code.INVALID_VALUE, "the notify has been destroyed")
        if isinstance(stream, Stream) and stream.device is not self.device:
            raise NotModelledError("a notify between two devices is not modelled")
        stream_on(self.device, stream).submit(task)

    def record(self, stream: Stream | None = None) -> None:
        self._submit(stream, Task("record notify", caller(), sets=self._signal))

    def wait(self, stream: Stream | None = None, timeout_s: float = 0) -> None:
        """Hold the stream until the notify is set, then clear it. A timeout of 0 is for ever."""
        if not (isinstance(timeout_s, Real) and 0 <= timeout_s < inf):
            raise AclError(Code.INVALID_VALUE, f"a timeout is a number of seconds, not {timeout_s!r}")
        signal, timeout = self._signal, round(timeout_s * 1e9)
        self._submit(stream, Task("wait notify", caller(), waits=signal, clears=signal, timeout=timeout))

    def destroy(self) -> None:
        self._signal = None
        self._release()
