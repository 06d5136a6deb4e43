"""The host's side of a device: it submits tasks, waits for them, and learns of their faults.

Tasks run eagerly, so values are there early. What the host *knows* is its vector clock, which only a synchronisation
advances; races and the moment at which a fault is raised follow from that, never from simulated time.
"""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import count
from typing import ClassVar, NamedTuple, Protocol

from npusim.checks.history import History
from npusim.checks.streams import check_signal, check_uses, deadlock, wait_chain
from npusim.chips import Chip, Runtime
from npusim.errors import KernelFault
from npusim.machine.codes import AclError, Code, StreamFault
from npusim.machine.core import NO_CORE, running
from npusim.machine.memory import Heap, Memory, Quota
from npusim.machine.occupancy import Occupancy
from npusim.machine.streams import DEFAULT_SLOT, HOST_SLOT, Clock, Queue, Scheduler, Task, joined
from npusim.machine.tasks import Outcome
from npusim.report.faults import Collector
from npusim.report.findings import Report
from npusim.report.source import Site
from npusim.report.trace import Placement

# A stuck stream is queried this many times, with nothing submitted in between, before that counts as a deadlock.
QUERY_PATIENCE = 100_000

# All devices share the running core, so one thread at a time is in the simulator.
lock = threading.RLock()
_device_numbers = count()


class Owner(Protocol):
    chip: Chip

    @property
    def raises(self) -> bool: ...
    @property
    def trace_room(self) -> int | None: ...
    def publish(self, report: Report) -> None: ...
    def add_trace(self, name: str, outcome: Outcome, placement: Placement) -> None: ...


class _Unraised(NamedTuple):
    task: Task
    report: Report
    is_kernel_fault: bool


class Dispatcher:
    # Those with a stuck stream or a fault that has not been raised, which must not be lost when the program ends.
    unfinished: ClassVar[dict[Dispatcher, None]] = {}

    def __init__(self, owner: Owner) -> None:
        self._owner, self._number = owner, next(_device_numbers)
        self.heap = Heap()
        self.streams = Quota("streams besides the default one", Code.NO_STREAM_LEFT)
        self.events = Quota("events", Code.NO_EVENT_LEFT)
        self.notifies = Quota("notifies", Code.NO_NOTIFY_LEFT)
        self.host, self.default = Queue(HOST_SLOT), Queue(DEFAULT_SLOT)
        self.stops_on_failure = False
        # While a host function runs as a task: its outcome so far.
        self.callback: Outcome | None = None
        self._current: Task | None = None
        self._queues = [self.host, self.default]
        self._closed: deque[Queue] = deque()
        self._scheduler, self._history = Scheduler(self._execute), History()
        self._engines: dict[str, Occupancy] = defaultdict(Occupancy)
        self._clock: Clock = {}
        self._time = self._submitted = self._idle_queries = 0
        # Each queue's last task on each block.
        self._users: weakref.WeakKeyDictionary[Memory, dict[int, Task]] = weakref.WeakKeyDictionary()
        self._faults: dict[Queue, deque[_Unraised]] = defaultdict(deque)
        self._errors: list[Exception] = []
        self._failed: Task | None = None

    @property
    def limits(self) -> Runtime:
        return self._owner.chip.runtime

    def open_queue(self, site: Site) -> Queue:
        """It takes over the slot of a closed one that the host has waited for, which keeps the clocks small."""
        with lock:
            if self._closed and self.knows(self._closed[0].last):
                old = self._closed.popleft()
                self._queues[old.slot] = Queue(old.slot, site, old.submitted)
                return self._queues[old.slot]
            self._closed.rotate(-1)
            self._queues.append(Queue(len(self._queues), site))
            return self._queues[-1]

    def close_queue(self, queue: Queue) -> None:
        if not queue.is_closed:
            queue.is_closed = True
            self._closed.append(queue)

    def submit(self, queue: Queue, task: Task) -> Task:
        """Queue a task, and run all that can run. A Python exception in any of those tasks comes out here."""
        __tracebackhide__ = True
        with lock:
            self._check_accepts(queue)
            self._submitted, self._idle_queries, queue.submitted = self._submitted + 1, 0, queue.submitted + 1
            task.queue, task.number, task.index = queue, self._submitted, queue.submitted
            task.clock, task.time = self._clock, self._time
            queue.last = task
            for allocation in task.allocations:
                if allocation.region:
                    self._users.setdefault(allocation.region.memory, {})[queue.slot] = task
            self._scheduler.add(task)
            self._advance()
        return task

    def perform(self, queue: Queue, task: Task) -> None:
        """Submit a task and wait for it."""
        __tracebackhide__ = True
        with lock:
            self.wait([self.submit(queue, task)], task.site, own=task)

    def on_host(self, task: Task) -> None:
        """Do something at once: as the host, or as part of the host function that a stream is running."""
        __tracebackhide__ = True
        with lock:
            if self.callback is None or any(
                each.region and not each.region.memory.is_host for each in task.allocations
            ):
                self.perform(self.host, task)
                return
            outer, outcome = self._current, self._run(task)
            self._current = outer
            if outcome.error:
                raise outcome.error
            self.callback.uses = [*self.callback.uses, *outcome.uses]
            self.callback.report.merge(outcome.report)

    def _check_caller(self) -> None:
        if running.core is not NO_CORE:
            raise RuntimeError("a kernel cannot launch a kernel or call the runtime: call one without `[blocks]`")
        if self._current:
            raise RuntimeError(f"{self._current.name} is running as a task of a stream, so it cannot call the runtime")

    def _check_accepts(self, queue: Queue) -> None:
        self._check_caller()
        if queue.is_closed:
            raise AclError(Code.STREAM_CONTEXT, f"{queue.name} has been destroyed")
        if self._failed and queue is not self.host:
            cause = f"{self._failed.name} failed on {self._failed.queue.name}"
            raise AclError(Code.VECTOR_CORE_EXCEPTION, f"the device stops on failure, and {cause}")
        if len(queue.blocked) >= self.limits.queue_depth:
            message = f"{queue.name} is full: {len(queue.blocked):,} tasks are held up by its wait"
            raise AclError(Code.QUEUE_FULL, f"{message} at line {queue.blocked[0].site.line}")

    def _advance(self) -> None:
        __tracebackhide__ = True
        self._scheduler.advance()
        while self._failed and self._scheduler.stuck:
            self._scheduler.cancel(next(iter(self._scheduler.stuck)))
            self._scheduler.advance()
        self._note_if_unfinished()
        if self._errors:
            (error, *others), self._errors = self._errors, []
            for other in others:
                error.add_note(f"a later task raised {other!r}")
            raise error

    def _note_if_unfinished(self) -> None:
        if self._faults or self._scheduler.stuck:
            self.unfinished[self] = None
        else:
            self.unfinished.pop(self, None)

    def _execute(self, task: Task) -> None:
        findings, source = Collector(), task.waits.source if task.waits else None
        task.queue.reach(task)
        check_signal(task, findings)
        if source:
            task.queue.acquire(task, source)
        outcome = self._run(task)
        check_uses(self._history, task, outcome, findings)
        is_kernel_fault = bool(outcome.report.launches and outcome.report.errors)
        if self.stops_on_failure and is_kernel_fault:
            self._failed = task
        outcome.report.merge(findings.report)
        self._owner.publish(outcome.report)
        self._place(task, outcome, source)
        if outcome.error:
            if task.number != self._submitted:
                outcome.error.add_note(f"raised by {task.name}, queued at {task.site.file}:{task.site.line}")
            self._errors.append(outcome.error)
        elif self._owner.raises and outcome.report.errors:
            self._faults[task.queue].append(_Unraised(task, outcome.report, is_kernel_fault))

    def _run(self, task: Task) -> Outcome:
        if task.run is None or (self._failed and task.queue is not self.host):
            return Outcome()
        self._current = task
        try:
            for allocation in task.allocations:
                allocation.attach(task.allocations)
            return task.run()
        except Exception as error:
            return Outcome(error=error)
        finally:
            self._current = None
            for allocation in task.allocations:
                allocation.detach()

    def _place(self, task: Task, outcome: Outcome, source: Task | None) -> None:
        """Give a task its time: once it is ready, and enough of the cores, or its copy engine, are free."""
        start, duration, is_kernel = task.time, round(outcome.time_us * 1000), outcome.engine == "cores"
        units: tuple[int, ...] = ()
        if outcome.cores:
            engine, total = self._engines[outcome.engine], self._owner.chip.vector_cores if is_kernel else 1
            start, units = engine.book(start, duration, outcome.cores, total)
        task.time = start + duration
        if self._owner.trace_room is not None:
            where = self._number, task.queue.name, start, task.time, task.site.file, task.site.line
            placement = Placement(*where, units if is_kernel else (), task.number, source.number if source else None)
            self._owner.add_trace(task.name, outcome, placement)

    def knows(self, task: Task | None) -> bool:
        """Whether the host has synchronised past a task."""
        return task is None or self._clock.get(task.queue.slot, 0) >= task.index

    def wait(self, tasks: Iterable[Task | None], site: Site, own: Task | None = None) -> None:
        """The host waits for these tasks. Then the faults of all that it has waited for are raised.

        `own` is a synchronous launch, whose errors alone are an ordinary KernelFault.
        """
        __tracebackhide__ = True
        with lock:
            self._check_caller()
            self._advance()  # An interrupt may have left tasks that can run.
            report = Report()
            awaited = [task for task in tasks if task and not self.knows(task)]
            timeouts = [error for task in awaited for error in self._break_waits(task, site, report)]
            for task in awaited:
                self._learn(task)
            self._history.drop(self._clock)
            self._raise_faults(report, own)
            if timeouts:
                raise timeouts[0]

    def wait_for_all(self, site: Site) -> None:
        __tracebackhide__ = True
        with lock:
            self.wait([queue.last for queue in self._queues], site)

    def wait_for_users(self, memory: Memory, site: Site) -> None:
        __tracebackhide__ = True
        with lock:
            self.wait(self._users.get(memory, {}).values(), site)

    def has_finished(self, task: Task) -> bool:
        """By the host's simulated time. That orders nothing."""
        return task.has_run and task.time <= self._time

    def finishes_within(self, task: Task | None, milliseconds: float) -> bool:
        """If not, that much time passes for the host."""
        with lock:
            deadline = self._time + milliseconds * 1e6
            if task is None or (task.has_run and task.time <= deadline):
                return True
            self._time = round(deadline)
            return False

    def query(self, task: Task | None, site: Site) -> bool:
        """A first look finds the work unfinished, and time passes until its end; so a second look finds it done."""
        __tracebackhide__ = True
        with lock:
            if task and not task.has_run:
                self._idle_queries += 1
                if self._idle_queries < QUERY_PATIENCE:
                    return False
            elif task and not self.has_finished(task):
                self._time = task.time
                return False
            self.wait([task], site)
            return True

    def _learn(self, task: Task) -> None:
        self._clock, self._time = joined(self._clock, task.full_clock), max(self._time, task.time)
        for engine in self._engines.values():
            engine.drop_before(self._time)

    def _break_waits(self, task: Task, site: Site, report: Report) -> list[AclError]:
        """Get a task to run although nothing can advance: by a timeout, or else by reporting the deadlock."""
        timeouts = []
        while not task.has_run:
            chain = wait_chain(task.queue, self._scheduler.stuck)
            wait = next((wait for wait, _ in reversed(chain) if wait.timeout), chain[-1][0])
            if wait.timeout and wait.waits:
                wait.time = max(wait.time, wait.queue.time) + wait.timeout
                timeouts.append(AclError(Code.WAIT_TIMEOUT, f"{wait.queue.name} timed out on {wait.waits.name}"))
            else:
                report.merge(self._report_deadlock(chain, site))
                # The missing order is not to be reported again as races.
                wait.clock = {queue.slot: queue.submitted - len(queue.blocked) for queue in self._queues}
            wait.clock = joined(wait.clock, self._clock)
            self._scheduler.release(wait.queue)
            self._advance()
        return timeouts

    def _report_deadlock(self, chain: list[tuple[Task, Task | None]], site: Site | None) -> Report:
        findings = Collector()
        findings.add(None, lambda: deadlock(chain, site), None)
        self._owner.publish(findings.report)
        return findings.report

    def _raise_faults(self, report: Report, own: Task | None = None) -> None:
        __tracebackhide__ = True
        known = []
        for queue, faults in list(self._faults.items()):
            while faults and self.knows(faults[0].task):
                known.append(faults.popleft())
            if not faults:
                del self._faults[queue]
        self._note_if_unfinished()
        code = Code.STREAM_TIMEOUT if report.errors else None
        for fault in sorted(known, key=lambda fault: fault.task.number):
            report.merge(fault.report)
            code = code or (Code.VECTOR_CORE_EXCEPTION if fault.is_kernel_fault else None)
        if self._owner.raises and report.errors:
            is_plain_launch = [fault.task for fault in known] == [own] and code is Code.VECTOR_CORE_EXCEPTION
            raise KernelFault(report) if is_plain_launch else StreamFault(report, code)

    def abandon(self, queue: Queue) -> None:
        """Drop a queue's tasks that have not run."""
        with lock:
            if queue in self._scheduler.stuck:
                self._scheduler.cancel(queue)
                self._advance()

    def abandon_all(self) -> None:
        with lock:
            for queue in list(self._scheduler.stuck):
                self.abandon(queue)

    def finish(self) -> None:
        """The host has nothing more to submit: what still waits is a deadlock, and every fault is raised."""
        __tracebackhide__ = True
        with lock:
            self._advance()
            report, stuck = Report(), self._scheduler.stuck
            told: set[Queue] = set()
            for queue in stuck:
                if queue not in told:
                    chain = wait_chain(queue, stuck)
                    if told.isdisjoint(wait.queue for wait, _ in chain):
                        report.merge(self._report_deadlock(chain, None))
                    told.update(wait.queue for wait, _ in chain)
            self.abandon_all()
            for queue in self._queues:
                if queue.last and not self.knows(queue.last):
                    self._learn(queue.last)
            self._history.drop(self._clock)
            self._raise_faults(report)
