"""What a queue call does when its preconditions may not hold. The device checks none of them."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, NoReturn

from npusim.asc.tensors import LocalTensor
from npusim.machine import log
from npusim.report.faults import Fault, Label, plural
from npusim.report.source import RECEIVER, Site

if TYPE_CHECKING:
    from npusim.asc.queues import Slot, TQueBind

FREE, HELD, QUEUED = range(3)
_STATES = "freed", "held", "enqueued"


def _misuse(queue: TQueBind, frame: FrameType, rule: str, message: str, label: str, advice: str, *slots: Slot) -> Fault:
    """`{}` in the message is the queue's name. Each slot's last call is shown too."""
    site = queue.core.cache.site(frame)
    others = {slot.last.site: f"{_STATES[slot.state]} since this call" for slot in slots}
    labels = [Label(site, label), *(Label(*other) for other in others.items())]
    name = site.name(RECEIVER._replace(name="the queue"))
    return Fault("queue-misuse", rule, message.replace("{}", f"`{name}`"), labels, advice)


def _foreign(queue: TQueBind, frame: FrameType, call: str, tensor: LocalTensor) -> Fault:
    owner = f"belongs to `{tensor.slot.buffer.name}`" if tensor.slot else "came from no queue"
    advice = "a tensor goes only through the queue whose `alloc_tensor` gave it"
    return _misuse(queue, frame, "foreign", f"{call} on {{}} with a tensor that {owner}", "not this queue's", advice)


def _slot_of(call: str, tensor: LocalTensor) -> Slot | None:
    if not isinstance(tensor, LocalTensor):
        raise TypeError(f"{call} takes a LocalTensor, not {type(tensor).__name__}")
    return tensor.slot


def find_free(queue: TQueBind, frame: FrameType, slot: Slot | None) -> Slot:
    """The first free slot from `slot` on."""
    if slot is None:
        message, advice = "AllocTensor on {}, which has no buffers", "call `pipe.init_buffer` on it first"
        queue.core.stop(_misuse(queue, frame, "no buffers", message, "nothing to hand out", advice))
    for _ in queue.slots:
        if slot.state == FREE:
            return slot
        slot = slot.successor
    message = f"AllocTensor spins forever: no buffer of {{}} is free (it has {len(queue.slots)})"
    advice = "call `free_tensor` on every path through the loop, or give the queue more buffers"
    return queue.core.stop(_misuse(queue, frame, "exhausted", message, "nothing to hand out", advice, *queue.slots))


def check_enque(queue: TQueBind, frame: FrameType, tensor: LocalTensor) -> Slot:
    core, slot = queue.core, _slot_of("EnQue", tensor)
    if slot is None:
        core.stop(_foreign(queue, frame, "EnQue", tensor))
    if slot.state != HELD:
        message, advice = f"EnQue of a tensor that is already {_STATES[slot.state]}", "take one with `alloc_tensor`"
        core.stop(_misuse(queue, frame, "state", message, "enqueued here", advice, slot))
    if slot.queue is not queue:
        core.fault(_foreign(queue, frame, "EnQue", tensor))
    elif len(queue.queued) >= queue.depth:
        message = f"EnQue on {{}}, which is full: its depth is {queue.depth}"
        label = f"{plural(len(queue.queued), 'tensor')} enqueued already"
        core.fault(_misuse(queue, frame, "depth", message, label, "dequeue first, or raise the depth"))
    return slot


def stop_on_empty(queue: TQueBind, frame: FrameType) -> NoReturn:
    advice = "call `enque` first: DeQue does not wait for one"
    queue.core.stop(_misuse(queue, frame, "empty", "DeQue on {}, which is empty", "no tensor is enqueued", advice))


def check_route(queue: TQueBind, frame: FrameType, slot: Slot, route: tuple[int, int]) -> None:
    if route != log.flag_pipes(slot.flag):
        message = f"DeQue waits for {log.event_name(log.flag_number(*route, 0))}, "
        message += f"but its EnQue set {log.event_name(slot.flag)}"
        queue.core.fault(_misuse(queue, frame, "route", message, "it would hang", "give both the same positions", slot))


def check_free(queue: TQueBind, frame: FrameType, tensor: LocalTensor) -> Slot | None:
    """The slot to free all the same, if there is one."""
    core, slot = queue.core, _slot_of("FreeTensor", tensor)
    if slot and slot.state == QUEUED:
        message = "FreeTensor of a tensor that is still enqueued"
        core.stop(_misuse(queue, frame, "queued", message, "its flag stays set", "call `deque` first", slot))
    if slot is None or slot.queue is not queue:
        core.fault(_foreign(queue, frame, "FreeTensor", tensor))
    elif slot.state == FREE:
        message = "FreeTensor of a tensor that is already free"
        core.fault(_misuse(queue, frame, "twice", message, "freed again", "free each tensor once", slot))
    return slot if slot and slot.state == HELD else None


def check_empty(queue: TQueBind, frame: FrameType) -> None:
    if queue.queued:
        message = "FreeAllEvent on {}, which still has a tensor enqueued"
        queue.core.fault(
            _misuse(queue, frame, "events", message, "it must be empty", "call `deque` first", *queue.queued)
        )


def check_settled(queue: TQueBind) -> None:
    """Judge the slots when the kernel ends or the queue loses its memory."""
    for slot in queue.slots:
        if slot.state == QUEUED:
            message = f"a tensor of `{slot.buffer.name}` is enqueued but never dequeued"
            notes = ["its flag stays set into the core's next kernel, whose wait then passes too early"]
            labels = [Label(slot.last.site, "no DeQue follows this")]
            queue.core.fault(
                Fault("queue-misuse", "left", message, labels, "call `deque` once for each `enque`", notes)
            )
        elif slot.state == HELD:
            message, labels = f"a tensor of `{slot.buffer.name}` is never freed", [Label(slot.last.site, "taken here")]
            advice = "call `free_tensor` after its last use; in a loop the queue would run out"
            queue.core.fault(Fault("leak", "slot", message, labels, advice, severity="warning"))


def no_event_id(site: Site, event: int, count: int) -> Fault:
    return Fault(
        "flag-misuse",
        "exhausted",
        f"all {count} ids of {log.event_name(event)} are in use, and this call needs another; the device may hang",
        [Label(site, "no event id is left")],
        f"keep to {count} buffers, summed over the queues of one position, and release the ids that you allocate",
        ["an enqueued tensor holds an id, and so does a freed slot until it is allocated again"],
    )
