"""TQue and TQueBind: slots of UB that pass between two pipes, ordered by flags from the core's pools."""

from __future__ import annotations

from collections import deque
from heapq import heappop, heappush
from itertools import starmap
from operator import index
from sys import _getframe
from types import CodeType, FrameType
from typing import Any

from npusim.asc.scalars import Int32
from npusim.asc.tensors import NO_TENSOR, LocalTensor, check_dtype, check_position
from npusim.dtypes import DataType
from npusim.isa.enums import TPosition
from npusim.isa.sync import report_second_set
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core, running
from npusim.machine.log import MTE2, MTE3, NO_FLAG, V, flag_number
from npusim.machine.ub import ONES, Buffer
from npusim.report.faults import Fault, Label, plural
from npusim.report.source import RECEIVER, Site

FREE, HELD, QUEUED = range(3)


def _pipes(src: TPosition, dst: TPosition) -> tuple[int, int]:
    """The pipe that fills a slot and the pipe that empties it."""
    for position in (src, dst):
        if position is not TPosition.GM:
            check_position(position)
    return (MTE2, V) if src is TPosition.GM else (V, MTE3) if dst is TPosition.GM else (MTE2, MTE3)


def take_flag(core: Core, event: int, site: Site) -> int:
    """The lowest free flag of an event."""
    pool = core.flag_pool(event)
    if pool:
        return heappop(pool)
    count = core.chip.event_ids
    core.fault(
        Fault(
            "flag-misuse",
            "exhausted",
            f"all {count} ids of {log.event_name(event)} are in use, and this call needs another; the device may hang",
            [Label(site, "no event id is left")],
            f"keep to {count} buffers, summed over the queues of one position, and release the ids that you allocate",
            ["an enqueued tensor holds an id, and so does a freed slot until it is allocated again"],
        )
    )
    spare = core.registers[f"spare {event}"] = core.registers.get(f"spare {event}", count - 1) + 1
    return event + min(spare, log.IDS_PER_EVENT - 1)


class Slot:
    """`flag` is the set that the next DeQue, or AllocTensor, of this slot waits for. `last` is its last call."""

    __slots__ = ("blank", "buffer", "flag", "last", "queue", "shadow", "state", "successor", "tag", "tensor")
    last: log.Op

    def __init__(self, core: Core, queue: TQueBind, buffer: Buffer) -> None:
        self.queue, self.buffer, self.successor = queue, buffer, self
        self.state, self.flag, self.tag, self.tensor = FREE, NO_FLAG, buffer.slot << log.FLAG_BITS, NO_TENSOR
        self.shadow, self.blank = (
            memoryview(core.ub.undefined)[buffer.address : buffer.end],
            ONES[buffer.address : buffer.end],
        )

    def hand_out(self, wanted: DataType | LocalTensor | None) -> LocalTensor:
        """A tensor over the slot: a new one of that type, or the caller's own, changed in place."""
        dtype = check_dtype(wanted.dtype if isinstance(wanted, LocalTensor) else wanted)
        place = self.buffer.place(self.buffer.address, self.buffer.end, dtype)
        if isinstance(wanted, LocalTensor):
            wanted.move_to(place, self)
            return wanted
        self.tensor = LocalTensor.at(place, self.queue.position, self)
        return self.tensor


class _Call:
    """Logs one kind of call on one queue. It usually comes from the same site as last time."""

    __slots__ = ("code", "core", "event", "lasti", "op", "pool", "spec")
    op: log.Op

    def __init__(self, core: Core, name: str, kind: int, route: tuple[int, int], slot_effect: int = 0) -> None:
        self.core, self.spec = core, (name, kind, route[kind == log.WAIT], slot_effect)
        self.event = flag_number(*route, 0)
        self.pool = core.flag_pool(self.event)
        self.code: CodeType | None = None
        self.lasti = -1

    def _move(self, frame: FrameType) -> None:
        name, kind, pipe, slot_effect = self.spec
        cache = self.core.cache
        self.op = cache.control_op(name, cache.site(frame), kind, pipe, slot_effect=slot_effect)
        self.code, self.lasti = frame.f_code, frame.f_lasti

    def set(self, frame: FrameType, slot: Slot) -> None:
        if frame.f_lasti != self.lasti or frame.f_code is not self.code:
            self._move(frame)
        core, op = self.core, self.op
        flag = heappop(self.pool) if self.pool else take_flag(core, self.event, op.site)
        if flag in core.raised:
            report_second_set(
                core, flag, op.site, Label(core.raised[flag][0], "this set picked the id that the queue takes")
            )
        slot.flag, slot.last = flag, op
        core.emit(op.row + slot.tag + flag)

    def wait(self, frame: FrameType, slot: Slot) -> None:
        if frame.f_lasti != self.lasti or frame.f_code is not self.code:
            self._move(frame)
        core, flag = self.core, slot.flag
        if flag:
            heappush(self.pool, flag)
        slot.flag, slot.last = NO_FLAG, self.op
        core.emit(self.op.row + slot.tag + flag)
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()


class TQueBind:
    """A queue from `src` to `dst`. `depth` is how many tensors may be enqueued at once; 0 means in-place use."""

    def __init__(
        self, src: TPosition = TPosition.VECIN, dst: TPosition = TPosition.VECIN, depth: int = 0, mask: int = 0
    ) -> None:
        self.core = core = running.core
        self.position = dst if src is TPosition.GM else src
        self.depth = index(depth) or log.SLOTS
        self.slots: list[Slot] = []
        self._next: Slot | None = None
        self._queued: deque[Slot] = deque()
        forward = _pipes(src, dst)
        backward = forward[1], forward[0]
        self._enque, self._deque = _Call(core, "EnQue", log.SET, forward), _Call(core, "DeQue", log.WAIT, forward)
        self._free = _Call(core, "FreeTensor", log.SET, backward, log.FREES_SLOT)
        self._alloc = _Call(core, "AllocTensor", log.WAIT, backward, log.TAKES_SLOT)
        self._free_events = _Call(core, "FreeAllEvent", log.WAIT, backward)

    def attach(self, buffers: list[Buffer]) -> None:
        self.slots = [Slot(self.core, self, buffer) for buffer in buffers]
        for slot, successor in zip(self.slots, self.slots[1:] + self.slots[:1], strict=True):
            slot.successor = successor
        self._next = self.slots[0] if buffers else None
        self._queued.clear()

    def alloc_tensor(self, dtype: Any = None, tensor: LocalTensor | None = None) -> LocalTensor:
        """The next free slot, round robin. Its contents count as undefined."""
        frame, slot = _getframe(1), self._next
        if slot is None or slot.state:
            slot = self._find_free(frame)
        slot.state, self._next = HELD, slot.successor
        self._alloc.wait(frame, slot)
        core = self.core
        if core.stalls is None:  # Else instructions that use the slot's last contents may not have run yet.
            slot.shadow[:] = slot.blank
            if core.ub.has_origins:
                core.ub.forget(slot.buffer.address, slot.buffer.end)
        return slot.tensor if slot.tensor.dtype is dtype else slot.hand_out(dtype or tensor)

    def enque(self, tensor: LocalTensor, src_user_pos: Any = None, dst_user_pos: Any = None) -> None:
        frame, slot = _getframe(1), getattr(tensor, "slot", None)
        if slot is None or slot.state != HELD or slot.queue is not self or len(self._queued) >= self.depth:
            slot = self._check_enque(frame, tensor)
        slot.state = QUEUED
        self._queued.append(slot)
        if src_user_pos is None:
            self._enque.set(frame, slot)
        else:
            _Call(self.core, "EnQue", log.SET, _pipes(src_user_pos, dst_user_pos)).set(frame, slot)

    def deque(
        self, dtype: Any = None, src_user_pos: Any = None, dst_user_pos: Any = None, tensor: Any = None
    ) -> LocalTensor:
        frame, call = _getframe(1), self._deque
        if not self._queued:
            message = f"DeQue on `{self._name(frame)}`, which is empty"
            self.core.stop(
                self._misuse(
                    frame, "empty", message, "no tensor is enqueued", "call `enque` first: DeQue does not block"
                )
            )
        slot = self._queued.popleft()
        if slot.state == QUEUED:
            slot.state = HELD
        if src_user_pos is not None or not 0 <= slot.flag - call.event < log.IDS_PER_EVENT:
            call = self._other_deque(frame, slot, src_user_pos, dst_user_pos)
        call.wait(frame, slot)
        return slot.tensor if slot.tensor.dtype is dtype else slot.hand_out(dtype or tensor)

    def free_tensor(self, tensor: LocalTensor) -> None:
        frame, slot = _getframe(1), getattr(tensor, "slot", None)
        if slot is None or slot.state != HELD or slot.queue is not self:
            slot = self._check_free(frame, tensor)
            if slot is None:
                return
        slot.state = FREE
        slot.queue._free.set(frame, slot)

    def free_all_event(self) -> None:
        frame = _getframe(1)
        if self._queued:
            message = f"FreeAllEvent on `{self._name(frame)}`, which still has a tensor enqueued"
            self.core.fault(self._misuse(frame, "events", message, "the queue must be empty", "call `deque` first"))
        self.release_events(frame)

    def release_events(self, frame: FrameType) -> None:
        for slot in self.slots:
            if slot.state == FREE and slot.flag:
                self._free_events.wait(frame, slot)

    def vacant_in_que(self) -> bool:
        return len(self._queued) < self.depth

    def has_tensor_in_que(self) -> bool:
        return bool(self._queued)

    def get_tensor_count_in_que(self) -> Any:
        return Int32(len(self._queued))

    def has_idle_buffer(self) -> bool:
        return any(slot.state == FREE for slot in self.slots)

    def check_settled(self) -> None:
        """Judge the slots when the kernel ends or the queue loses its memory."""
        for slot in self._queued:
            message = f"a tensor of `{slot.buffer.name}` is enqueued but never dequeued"
            notes = ["its flag stays set into the core's next kernel, whose wait then passes too early"]
            labels = [Label(slot.last.site, "no DeQue follows this")]
            self.core.fault(Fault("queue-misuse", "left", message, labels, "call `deque` once for each `enque`", notes))
        for slot in self.slots:
            if slot.state == HELD:
                message, labels = (
                    f"a tensor of `{slot.buffer.name}` is never freed",
                    [Label(slot.last.site, "taken here")],
                )
                advice = "call `free_tensor` after its last use; in a loop the queue would run out"
                self.core.fault(Fault("leak", "slot", message, labels, advice, severity="warning"))

    def _name(self, frame: FrameType) -> str:
        return self.core.cache.site(frame).name(RECEIVER._replace(name="the queue"))

    def _misuse(self, frame: FrameType, rule: str, message: str, label: str, advice: str, *others: Label) -> Fault:
        return Fault("queue-misuse", rule, message, [Label(self.core.cache.site(frame), label), *others], advice)

    def _find_free(self, frame: FrameType) -> Slot:
        slot = self._next
        if slot is None:
            message = f"AllocTensor on `{self._name(frame)}`, which has no buffers"
            self.core.stop(
                self._misuse(frame, "no buffers", message, "nothing to hand out", "call `pipe.init_buffer` on it first")
            )
        for _ in self.slots:
            if slot.state == FREE:
                return slot
            slot = slot.successor
        holders = {
            slot.last.site: f"a buffer is still {'held' if slot.state == HELD else 'enqueued'} since this call"
            for slot in self.slots
        }
        message = f"AllocTensor spins forever: no buffer of `{self._name(frame)}` is free ({len(self.slots)} in all)"
        advice = "call `free_tensor` on every path through the loop, or give the queue more buffers"
        self.core.stop(
            self._misuse(frame, "exhausted", message, "nothing to hand out", advice, *starmap(Label, holders.items()))
        )
        return None

    def _foreign(self, frame: FrameType, call: str, tensor: LocalTensor) -> Fault:
        if not isinstance(tensor, LocalTensor):
            raise TypeError(f"{call} takes a LocalTensor, not {type(tensor).__name__}")
        owner = f"belongs to `{tensor.slot.buffer.name}`" if tensor.slot else "came from no queue"
        message = f"{call} on `{self._name(frame)}` with a tensor that {owner}"
        advice = "a tensor goes only through the queue whose `alloc_tensor` gave it"
        return self._misuse(frame, "foreign", message, "not this queue's tensor", advice)

    def _check_enque(self, frame: FrameType, tensor: LocalTensor) -> Slot:
        slot = getattr(tensor, "slot", None)
        if not isinstance(slot, Slot):
            self.core.stop(self._foreign(frame, "EnQue", tensor))
        if slot.queue is not self:
            self.core.fault(self._foreign(frame, "EnQue", tensor))
        elif slot.state != HELD:
            state = "freed" if slot.state == FREE else "enqueued"
            message, earlier = f"EnQue of a tensor that is already {state}", Label(slot.last.site, f"{state} here")
            self.core.stop(
                self._misuse(frame, "state", message, "enqueued here", "take a tensor with `alloc_tensor`", earlier)
            )
        else:
            message = f"EnQue on `{self._name(frame)}`, which is full: its depth is {self.depth}"
            label, advice = (
                f"{plural(len(self._queued), 'tensor')} enqueued already",
                "dequeue first, or raise the depth",
            )
            self.core.fault(self._misuse(frame, "depth", message, label, advice))
        return slot

    def _other_deque(self, frame: FrameType, slot: Slot, src: Any, dst: Any) -> _Call:
        route, wanted = (
            log.flag_pipes(slot.flag),
            log.flag_pipes(self._deque.event) if src is None else _pipes(src, dst),
        )
        if route != wanted:
            message = f"DeQue waits for {log.event_name(flag_number(*wanted, 0))}, but its EnQue set another event"
            earlier = Label(slot.last.site, "enqueued here")
            self.core.fault(
                self._misuse(frame, "route", message, "it would hang", "give both the same positions", earlier)
            )
        return _Call(self.core, "DeQue", log.WAIT, route)

    def _check_free(self, frame: FrameType, tensor: LocalTensor) -> Slot | None:
        slot: Slot | None = getattr(tensor, "slot", None)
        if slot is None or slot.queue is not self:
            self.core.fault(self._foreign(frame, "FreeTensor", tensor))
        elif slot.state == FREE:
            earlier = Label(slot.last.site, "first freed here")
            self.core.fault(
                self._misuse(
                    frame,
                    "twice",
                    "FreeTensor of a tensor that is already free",
                    "freed again",
                    "free it once",
                    earlier,
                )
            )
        else:
            message, earlier = "FreeTensor of a tensor that is still enqueued", Label(slot.last.site, "enqueued here")
            self.core.stop(self._misuse(frame, "queued", message, "its flag stays set", "call `deque` first", earlier))
        return slot if slot and slot.state == HELD else None


class TQue(TQueBind):
    """VECIN orders MTE2 before V, and VECOUT orders V before MTE3. A queue orders no other pipes."""

    def __init__(self, pos: TPosition = TPosition.VECIN, depth: int = 1) -> None:
        ends = {TPosition.VECIN: (TPosition.GM, pos), TPosition.VECOUT: (pos, TPosition.GM)}
        super().__init__(*ends.get(check_position(pos), (pos, pos)), depth)
