"""TQue and TQueBind: slots of UB that pass between two pipes, ordered by flags from the core's pools.

The four calls of a queue are three quarters of a typical kernel's instructions, so their usual way is written out in
place. All else is in `queue_faults`.
"""

from __future__ import annotations

from collections import deque
from heapq import heappop, heappush
from operator import index
from sys import _getframe
from types import CodeType, FrameType
from typing import Any

from npusim.asc import queue_faults
from npusim.asc.queue_faults import FREE, HELD, QUEUED
from npusim.asc.scalars import Int32
from npusim.asc.tensors import NO_TENSOR, LocalTensor, check_dtype, check_position
from npusim.dtypes import DataType
from npusim.isa.enums import TPosition
from npusim.isa.sync import report_second_set
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core, running
from npusim.machine.log import MTE2, MTE3, NO_FLAG, V, flag_number
from npusim.machine.ub import ONES, Buffer
from npusim.report.faults import Label
from npusim.report.source import Site


def _pipes(src: TPosition, dst: TPosition) -> tuple[int, int]:
    """The pipe that fills a slot and the pipe that empties it."""
    for position in (src, dst):
        if position is not TPosition.GM:
            check_position(position)
    return (MTE2, V) if src is TPosition.GM else (V, MTE3) if dst is TPosition.GM else (MTE2, MTE3)


def take_flag(core: Core, event: int, site: Site) -> int:
    """The lowest free flag of an event. When there is none, that is reported and the run goes on with a spare."""
    pool = core.flag_pool(event)
    if pool:
        return heappop(pool)
    core.fault(queue_faults.no_event_id(site, event, core.chip.event_ids))
    spare: int = core.registers.get(f"spare {event}", core.chip.event_ids)
    core.registers[f"spare {event}"] = spare + 1
    return event + min(spare, log.IDS_PER_EVENT - 1)


class Slot:
    """`flag` is the set that the next DeQue, or AllocTensor, of this slot waits for. `last` is its last call."""

    __slots__ = ("blank", "buffer", "flag", "last", "queue", "shadow", "state", "successor", "tag", "tensor")
    last: log.Op

    def __init__(self, core: Core, queue: TQueBind, buffer: Buffer) -> None:
        self.queue, self.buffer, self.successor = queue, buffer, self
        self.state, self.flag, self.tag, self.tensor = FREE, NO_FLAG, buffer.slot << log.FLAG_BITS, NO_TENSOR
        self.shadow = memoryview(core.ub.undefined)[buffer.address : buffer.end]
        self.blank = ONES[: len(self.shadow)]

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
    """One kind of call on one queue, and the op of the site from which it last came."""

    __slots__ = ("code", "core", "event", "lasti", "op", "pool", "spec")

    def __init__(self, core: Core, name: str, kind: int, route: tuple[int, int], slot_effect: int = 0) -> None:
        self.core, self.spec = core, (name, kind, route[kind == log.WAIT], slot_effect)
        self.event = flag_number(*route, 0)
        self.pool = core.flag_pool(self.event)
        self.code: CodeType | None = None
        self.lasti = -1
        self.op: Any = None

    def move(self, frame: FrameType) -> log.Op:
        name, kind, pipe, slot_effect = self.spec
        cache = self.core.cache
        self.op = op = cache.control_op(name, cache.site(frame), kind, pipe, slot_effect=slot_effect)
        self.code, self.lasti = frame.f_code, frame.f_lasti
        return op

    def take_flag(self) -> int:
        """The careful way to the flag for a set: the pool may be empty, or the kernel may have set that flag itself."""
        core, site = self.core, self.op.site
        flag = take_flag(core, self.event, site)
        if flag in core.raised:
            report_second_set(
                core, flag, site, Label(core.raised[flag][0], "this set picked the id that the queue takes")
            )
        return flag


class TQueBind:
    """A queue from `src` to `dst`. `depth` is how many tensors may be enqueued at once; 0 means in-place use."""

    def __init__(
        self, src: TPosition = TPosition.VECIN, dst: TPosition = TPosition.VECIN, depth: int = 0, mask: int = 0
    ) -> None:
        self.core = core = running.core
        self.position = dst if src is TPosition.GM else src
        self.depth = index(depth) or log.SLOTS
        self.slots: list[Slot] = []
        self.queued: deque[Slot] = deque()
        self._next: Slot | None = None
        forward = _pipes(src, dst)
        backward = forward[1], forward[0]
        self._enque, self._deque = _Call(core, "EnQue", log.SET, forward), _Call(core, "DeQue", log.WAIT, forward)
        self._free = _Call(core, "FreeTensor", log.SET, backward, log.FREES_SLOT)
        self._alloc = _Call(core, "AllocTensor", log.WAIT, backward, log.TAKES_SLOT)

    def attach(self, buffers: list[Buffer]) -> None:
        self.slots = [Slot(self.core, self, buffer) for buffer in buffers]
        for slot, successor in zip(self.slots, self.slots[1:] + self.slots[:1], strict=True):
            slot.successor, slot.buffer.route = successor, log.flag_pipes(self._enque.event)
        self._next = self.slots[0] if buffers else None
        self.queued.clear()

    def alloc_tensor(self, dtype: Any = None, tensor: LocalTensor | None = None) -> LocalTensor:
        """The next free slot, round robin. Its contents count as undefined."""
        frame, slot, call = _getframe(1), self._next, self._alloc
        core = self.core
        if slot is None or slot.state:
            slot = queue_faults.find_free(self, frame, slot)
        slot.last = op = call.op if frame.f_lasti == call.lasti and frame.f_code is call.code else call.move(frame)
        slot.state, self._next = HELD, slot.successor
        if slot.flag:
            heappush(call.pool, slot.flag)
        core.sink.append(op.row + (slot.tag + slot.flag))
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()
        if core.stalls is None:  # Else instructions that use the slot's last contents may not have run yet.
            slot.shadow[:] = slot.blank
            slot.buffer.scratch = None
            if core.ub.has_origins:
                core.ub.forget(slot.buffer.address, slot.buffer.end)
        return slot.tensor if slot.tensor.dtype is dtype else slot.hand_out(dtype or tensor)

    def enque(self, tensor: LocalTensor, src_user_pos: Any = None, dst_user_pos: Any = None) -> None:
        frame, call, core = _getframe(1), self._enque, self.core
        slot = tensor.slot if type(tensor) is LocalTensor else None
        if slot is None or slot.state != HELD or slot.queue is not self or len(self.queued) >= self.depth:
            slot = queue_faults.check_enque(self, frame, tensor)
        if src_user_pos is not None:
            call = _Call(core, "EnQue", log.SET, _pipes(src_user_pos, dst_user_pos))
        slot.last = op = call.op if frame.f_lasti == call.lasti and frame.f_code is call.code else call.move(frame)
        slot.flag = heappop(call.pool) if call.pool and not core.raised else call.take_flag()
        slot.state = QUEUED
        self.queued.append(slot)
        core.sink.append(op.row + (slot.tag + slot.flag))

    def deque(
        self, dtype: Any = None, src_user_pos: Any = None, dst_user_pos: Any = None, tensor: Any = None
    ) -> LocalTensor:
        frame, call = _getframe(1), self._deque
        if not self.queued:
            queue_faults.stop_on_empty(self, frame)
        slot = self.queued.popleft()
        if src_user_pos is not None or slot.last is not self._enque.op:
            route = log.flag_pipes(call.event) if src_user_pos is None else _pipes(src_user_pos, dst_user_pos)
            queue_faults.check_route(self, frame, slot, route)
            if log.flag_pipes(slot.flag) != log.flag_pipes(call.event):
                call = _Call(self.core, "DeQue", log.WAIT, log.flag_pipes(slot.flag))
        slot.last = op = call.op if frame.f_lasti == call.lasti and frame.f_code is call.code else call.move(frame)
        slot.state = HELD
        heappush(call.pool, slot.flag)
        self.core.sink.append(op.row + (slot.tag + slot.flag))
        return slot.tensor if slot.tensor.dtype is dtype else slot.hand_out(dtype or tensor)

    def free_tensor(self, tensor: LocalTensor) -> None:
        frame, call, core = _getframe(1), self._free, self.core
        slot = tensor.slot if type(tensor) is LocalTensor else None
        if slot is None or slot.state != HELD or slot.queue is not self:
            slot = queue_faults.check_free(self, frame, tensor)
            if slot is None:
                return
            call = slot.queue._free
        slot.last = op = call.op if frame.f_lasti == call.lasti and frame.f_code is call.code else call.move(frame)
        slot.flag = heappop(call.pool) if call.pool and not core.raised else call.take_flag()
        slot.state = FREE
        core.sink.append(op.row + (slot.tag + slot.flag))

    def free_all_event(self) -> None:
        queue_faults.check_empty(self, _getframe(1))
        self.release_events(_getframe(1))

    def release_events(self, frame: FrameType) -> None:
        """Wait for the flags that the freed slots hold, and give their ids back."""
        for slot in self.slots:
            if slot.state == FREE and slot.flag:
                self.core.control("FreeAllEvent", frame, log.WAIT, log.flag_pipes(slot.flag)[1], slot.flag)
                heappush(self._free.pool, slot.flag)
                slot.flag = NO_FLAG

    def vacant_in_que(self) -> bool:
        return len(self.queued) < self.depth

    def has_tensor_in_que(self) -> bool:
        return bool(self.queued)

    def get_tensor_count_in_que(self) -> Any:
        return Int32(len(self.queued))

    def has_idle_buffer(self) -> bool:
        return any(slot.state == FREE for slot in self.slots)

    def check_settled(self) -> None:
        queue_faults.check_settled(self)


class TQue(TQueBind):
    """VECIN orders MTE2 before V, and VECOUT orders V before MTE3. A queue orders no other pipes."""

    def __init__(self, pos: TPosition = TPosition.VECIN, depth: int = 1, mask: int = 0) -> None:
        ends = {TPosition.VECIN: (TPosition.GM, pos), TPosition.VECOUT: (pos, TPosition.GM)}
        super().__init__(*ends.get(check_position(pos), (pos, pos)), depth)
