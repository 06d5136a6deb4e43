"""Streams as task queues. A task runs as soon as its wait is met; vector clocks say what is ordered before it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence

import attrs

from npusim.machine.gm import Allocation
from npusim.machine.tasks import Outcome
from npusim.report.source import Site
from npusim.report.trace import DEFAULT_STREAM

# For each slot of a queue, how many of its tasks are known to have finished. A clock is never changed in place.
Clock = dict[int, int]
HOST_SLOT, DEFAULT_SLOT = 0, 1


def joined(ours: Clock, theirs: Clock) -> Clock:
    newer = {slot: count for slot, count in theirs.items() if count > ours.get(slot, 0)}
    return ours | newer if newer else ours


@attrs.define(eq=False)
class Signal:
    """What a wait waits for: one record of an event, a latch or a notify."""

    kind: str
    site: Site
    # The task that set it. Setting it again changes nothing, since a wait need not see more than the first.
    source: Task | None = None
    waiters: list[Queue] = attrs.Factory(list)
    # The task that last cleared it, and each queue's last wait since then.
    cleared_by: Task | None = None
    passed: dict[int, Task] = attrs.Factory(dict)

    @property
    def name(self) -> str:
        name = self.site.assigned_name()
        return f"{self.kind} `{name}`" if name else f"the {self.kind} from line {self.site.line}"


@attrs.define(eq=False)
class Task:
    name: str
    site: Site
    run: Callable[[], Outcome] | None = None
    allocations: Sequence[Allocation] = ()
    waits: Signal | None = None
    clears: Signal | None = None
    sets: Signal | None = None
    # Nanoseconds after which the wait gives up.
    timeout: int | None = None
    # From submission on: its place among all tasks, and among those of its queue, from 1.
    queue: Queue = attrs.field(init=False)
    number: int = 0
    index: int = 0
    # What the host knew at submission; once it has run, all that is ordered before it, its own queue aside.
    clock: Clock = attrs.Factory(dict)
    # The earliest time at which it can start; once it has run, its end.
    time: int = 0
    has_run: bool = False

    def is_before(self, queue: Queue, clock: Clock) -> bool:
        """Whether it is ordered before a later task of `queue` that has this clock."""
        return self.queue.slot == queue.slot or clock.get(self.queue.slot, 0) >= self.index

    @property
    def full_clock(self) -> Clock:
        return self.clock | {self.queue.slot: self.index}


class Queue:
    """A stream, or the host itself, whose own copies are tasks too."""

    def __init__(self, slot: int, site: Site | None = None, submitted: int = 0) -> None:
        self.slot, self.site, self.submitted = slot, site, submitted
        self.blocked: deque[Task] = deque()
        self.last: Task | None = None
        self.clock: Clock = {}
        self.time = 0
        self.is_closed = False
        self._host_clock: Clock | None = None

    @property
    def variable(self) -> str | None:
        return self.site.assigned_name() if self.site else None

    @property
    def name(self) -> str:
        if self.slot <= DEFAULT_SLOT:
            return "the host" if self.slot == HOST_SLOT else DEFAULT_STREAM
        return f"stream {self.slot - DEFAULT_SLOT}" + (f" (`{self.variable}`)" if self.variable else "")

    def reach(self, task: Task) -> None:
        """Give a task whose turn it is its clock and its earliest time."""
        if task.clock is not self._host_clock:
            self._host_clock, self.clock = task.clock, joined(self.clock, task.clock)
        task.clock, task.time = self.clock, max(task.time, self.time)

    def acquire(self, task: Task, source: Task) -> None:
        """End a wait."""
        task.clock = self.clock = joined(self.clock, source.full_clock)
        task.time = max(task.time, source.time)


class Scheduler:
    def __init__(self, execute: Callable[[Task], None]) -> None:
        self._execute = execute
        self._ready: deque[Queue] = deque()
        # The queues whose first task waits for a signal.
        self.stuck: dict[Queue, None] = {}

    def add(self, task: Task) -> None:
        task.queue.blocked.append(task)
        if len(task.queue.blocked) == 1:
            self._ready.append(task.queue)

    def advance(self) -> None:
        """Run all that can run. Queues take turns, so that every waiter sees a signal before a later task clears it."""
        while self._ready:
            queue = self._ready.popleft()
            task = queue.blocked[0]
            if task.waits and not task.waits.source:
                task.waits.waiters.append(queue)
                self.stuck[queue] = None
                continue
            queue.blocked.popleft()
            try:
                self._execute(task)
            finally:
                self._retire(task)

    def _retire(self, task: Task) -> None:
        task.has_run, task.queue.time = True, task.time
        if task.waits:
            task.waits.passed[task.queue.slot] = task
        if task.clears and task.clears.source:
            task.clears.source, task.clears.cleared_by, task.clears.passed = None, task, {}
        if task.sets and not task.sets.source:
            task.sets.source = task
            for waiter in task.sets.waiters:
                del self.stuck[waiter]
            self._ready.extendleft(reversed(task.sets.waiters))
            task.sets.waiters.clear()
        task.run, task.allocations, task.waits, task.sets, task.clears = None, (), None, None, None
        if task.queue.blocked:
            self._ready.append(task.queue)

    def release(self, queue: Queue) -> None:
        """Let a stuck queue go on without its signal."""
        task = queue.blocked[0]
        assert task.waits
        task.waits.waiters.remove(queue)
        task.waits = None
        del self.stuck[queue]
        self._ready.append(queue)

    def cancel(self, queue: Queue) -> None:
        """Let a stuck queue's tasks pass without doing their work."""
        for task in queue.blocked:
            task.run, task.allocations = None, ()
        self.release(queue)
        for task in queue.blocked:
            task.waits = task.sets = task.clears = None
