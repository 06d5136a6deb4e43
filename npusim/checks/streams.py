"""Findings between tasks: `stream-race`, `use-after-free` of device memory, and waits that can never end."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from npusim.checks.history import Conflict, History, Touch
from npusim.checks.races import elements
from npusim.machine.log import ATOMIC, READS, WRITES
from npusim.machine.memory import Memory
from npusim.machine.streams import HOST_SLOT, Queue, Signal, Task
from npusim.machine.tasks import Outcome
from npusim.report.faults import Collector, Fault, Label
from npusim.report.findings import Edit
from npusim.report.source import Site

_VERBS = {READS: "reads", WRITES: "writes", ATOMIC: "atomically updates"}
_ONGOING = {READS: "reading", WRITES: "writing", ATOMIC: "atomically updating"}
MOST_WAITS_SHOWN = 8


def check_uses(history: History, task: Task, outcome: Outcome, findings: Collector) -> None:
    """Judge a task that has just run against those before it, and add it to them."""
    seen: set[object] = set()
    for use in outcome.uses:
        touch = Touch(task, use)
        if not use.allocation.region or touch.lo >= touch.hi:
            continue
        memory = use.allocation.region.memory
        if memory.freed_at and not outcome.frees:
            if memory not in seen:
                seen.add(memory)
                findings.add(memory, partial(_use_of_freed, touch, memory), None)
            continue
        for conflict in history.conflicts(memory.address, touch):
            if (key := (conflict.earlier.task, memory)) not in seen:
                seen.add(key)
                findings.add(key, partial(_free_in_use if memory.freed_at else _race, conflict, memory), None)
        if task.queue.slot != HOST_SLOT:
            history.add(memory.address, touch)


def _who(task: Task) -> str:
    return f"{task.name} on {task.queue.name}"


def _labels(touch: Touch, lo: int, hi: int) -> list[Label]:
    """At the task's call and, for a kernel, at the instruction."""
    extent = elements((lo - touch.offset) // touch.item_size, (hi - 1 - touch.offset) // touch.item_size)
    action, task = f"{_VERBS[touch.mode]} {extent} of `{touch.name}`", touch.task
    labels = [Label(task.site, f"{task.queue.name} {action}")]
    return labels if touch.site is task.site else [*labels, Label(touch.site, f"{task.name} {action} here")]


def _spelled(queue: Queue, unnamed: str) -> str:
    return queue.variable or unnamed if queue.site else "default_stream()"


def _is_visible(queue: Queue, site: Site) -> bool:
    """Whether the code at `site` is sure to see the variable that took the stream."""
    if queue.site is None or queue.variable is None or queue.site.file != site.file:
        return False
    return queue.site.code is site.code or queue.site.code.co_name == "<module>"


def _ordering(earlier: Task, later: Task) -> tuple[str, Edit | None]:
    """Help, and an edit, that make `later` wait for `earlier`."""
    source, target = _spelled(earlier.queue, "that_stream"), _spelled(later.queue, "this_stream")
    statement, is_exact = f"{source}.synchronize()", _is_visible(earlier.queue, later.site)
    if later.queue.slot != HOST_SLOT:
        statement = f"{target}.wait_event({source}.record())"
        is_exact = is_exact and source != target and _is_visible(later.queue, later.site)
    # An event recorded here would not cover a task that is submitted further on.
    if earlier.number > later.number:
        return f"order the two with an event or a notify between {earlier.queue.name} and {later.queue.name}", None
    advice = f"make {later.queue.name} wait for {earlier.queue.name} first: `{statement}`"
    return advice, later.site.insert_before(statement) if is_exact else None


def _race(conflict: Conflict, memory: Memory) -> Fault:
    earlier, later, lo, hi = conflict
    hazard = "WAR" if earlier.mode == READS else "RAW" if later.mode == READS else "WAW"
    site, (advice, fix) = earlier.task.site, _ordering(earlier.task, later.task)
    note = "streams have no order but what events and notifies give them; the default stream is no exception"
    if later.task.queue.slot == HOST_SLOT:
        note = "the host waits for no stream by itself, not even in a synchronous copy"
    return Fault(
        "stream-race",
        f"{hazard} with {site.code.co_name}:{site.line}:{site.position[2]}",
        f"{_who(later.task)} {_VERBS[later.mode]} {memory.name} while {_who(earlier.task)} "
        f"may still be {_ONGOING[earlier.mode]} it",
        [*_labels(later, lo, hi), *_labels(earlier, lo, hi)],
        advice,
        [f"both touch bytes {lo}..{hi - 1} of {memory.name}", note],
        fix=fix,
    )


def _free_in_use(conflict: Conflict, memory: Memory) -> Fault:
    earlier, later, lo, hi = conflict
    advice, fix = _ordering(earlier.task, later.task)
    return Fault(
        "use-after-free",
        "freed in use",
        f"{memory.name} is freed while {_who(earlier.task)} may still be {_ONGOING[earlier.mode]} it",
        [Label(later.site, "freed here"), *_labels(earlier, lo, hi)],
        advice,
        ["freeing acts at once and waits for no stream; an array that is merely dropped is released safely"],
        fix=fix,
    )


def _use_of_freed(touch: Touch, memory: Memory) -> Fault:
    assert memory.freed_at
    return Fault(
        "use-after-free",
        "freed memory",
        f"{_who(touch.task)} uses {memory.name}, which has been freed",
        [*_labels(touch, touch.lo, touch.hi), Label(memory.freed_at, "freed here")],
        "free it once, after synchronising with its last use",
        ["all slices and views of an array are freed with it"],
    )


def check_signal(task: Task, findings: Collector) -> None:
    """Before a task passes its wait: clearing a latch or a notify must be ordered with its other uses."""
    rivals: list[tuple[Task | None, str]] = []
    if task.sets:
        rivals = [(task.sets.cleared_by, "the record can be lost")]
    elif task.clears and not task.waits:
        rivals = [(wait, "the wait can be stranded") for wait in task.clears.passed.values()]
        rivals.append((task.clears.source, "the latch can stay set"))
    elif task.waits and not task.clears:
        rivals = [(task.waits.cleared_by, "the wait can pass on the earlier record")]
    signal = task.sets or task.clears or task.waits
    for rival, outcome in rivals:
        if signal and rival and not rival.is_before(task.queue, task.clock):
            findings.add(rival, partial(_signal_race, rival, task, signal, outcome), None)


def _signal_race(earlier: Task, later: Task, signal: Signal, outcome: str) -> Fault:
    advice, fix = _ordering(earlier, later)
    return Fault(
        "stream-race",
        f"signal with {earlier.site.code.co_name}:{earlier.site.line}",
        f"{_who(later)} may come before {_who(earlier)}, both on {signal.name}, so {outcome}",
        [Label(task.site, _who(task)) for task in (later, earlier)],
        advice,
        ["a latch or a notify is one bit, which a record sets and which a reset, or a notify's wait, clears"],
        fix=fix,
    )


def wait_chain(queue: Queue, stuck: Collection[Queue]) -> list[tuple[Task, Task | None]]:
    """From a stuck queue on: each wait, with the queued task that would end it. It stops at a cycle or at none."""
    setters = {task.sets: task for other in stuck for task in reversed(other.blocked) if task.sets}
    chain: dict[Queue, tuple[Task, Task | None]] = {}
    while queue not in chain:
        wait = queue.blocked[0]
        assert wait.waits
        chain[queue] = wait, (setter := setters.get(wait.waits))
        queue = setter.queue if setter else queue
    return list(chain.values())


def deadlock(chain: list[tuple[Task, Task | None]], host: Site | None) -> Fault:
    """`host` is where the host waits for the first queue of the chain, unless it has simply ended."""
    labels, story = [], []
    for wait, setter in chain[-MOST_WAITS_SHOWN:]:
        assert wait.waits
        end = f"which {setter.queue.name} records only after its own wait" if setter else "which nothing records"
        story.append(f"{wait.queue.name} waits for {wait.waits.name}, {end}")
        labels.append(Label(wait.site, f"{wait.queue.name} waits here"))
        labels += [Label(setter.site, f"{setter.queue.name} never gets here")] if setter else []
    labels += [Label(host, f"the host waits here for {chain[0][0].queue.name}")] if host else []
    is_cycle = chain[-1][1] is not None
    return Fault(
        "deadlock",
        "streams",
        "; ".join(story),
        labels,
        "queue one of the records before its stream's wait" if is_cycle else "record it before the host synchronises",
        [] if is_cycle else ["a reset clears a latch, and a wait clears a notify; records before that count as one"],
    )
