"""TPipe, which lays buffers out in UB and hands out event ids, and TBuf."""

from __future__ import annotations

from heapq import heappush
from operator import index
from sys import _getframe
from types import FrameType
from typing import Any

from npusim.asc.queues import TQueBind, take_flag
from npusim.asc.scalars import Int32
from npusim.asc.shapes import ShapeInfo
from npusim.asc.tensors import LocalTensor, check_dtype, check_position, set_aside
from npusim.dtypes import DataType
from npusim.isa.enums import HardEvent, TPosition
from npusim.isa.sync import event_route
from npusim.machine import log
from npusim.machine.core import Core, running
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import BLOCK, round_up
from npusim.machine.ub import NO_SLOT, Buffer
from npusim.report.faults import Fault, Label
from npusim.report.source import RECEIVER, Param, Site

MOST_BUFFERS = 64


class TBuf:
    """Scratch space. It issues no sync of any kind."""

    def __init__(self, pos: TPosition = TPosition.VECCALC) -> None:
        self.position = check_position(pos)
        self.buffer: Buffer | None = None

    def get(self, dtype: DataType, len: Any = None, shape: Any = None) -> LocalTensor:
        """The whole buffer, or its first `len` elements."""
        tensor = self._tensor(_getframe(1), dtype, len, 0)
        if shape is not None:
            tensor.shape_info = ShapeInfo(shape)
        return tensor

    def get_with_offset(self, size: Any, buf_offset: Any, dtype: DataType) -> LocalTensor:
        """`size` elements from byte `buf_offset`."""
        return self._tensor(_getframe(1), dtype, size, index(buf_offset))

    def _tensor(self, frame: FrameType, dtype: DataType, count: Any, offset: int) -> LocalTensor:
        core, buffer, size = running.core, self.buffer, check_dtype(dtype).size
        if buffer is None:
            site = core.cache.site(frame)
            message, labels = (
                f"Get on `{site.name(RECEIVER)}`, which has no memory",
                [Label(site, "nothing to hand out")],
            )
            core.stop(Fault("queue-misuse", "no buffers", message, labels, "call `pipe.init_buffer` on it first"))
        start = buffer.address + offset
        end = buffer.end if count is None else start + index(count) * size
        if not buffer.address <= start <= end <= buffer.end:
            room = buffer.end - buffer.address
            labels = [
                Label(core.cache.site(frame), f"bytes {offset} up to {end - buffer.address}"),
                Label(buffer.site, f"{room} bytes"),
            ]
            message = f"Get asks for more than the {room} bytes of `{buffer.name}`"
            core.fault(Fault("out-of-bounds", "get", message, labels, "`init_buffer` takes bytes, and `get` elements"))
        elif (end - start) % BLOCK or offset % BLOCK:
            labels = [Label(core.cache.site(frame), f"{end - start} bytes from byte {offset}")]
            message = f"Get takes whole 32-byte blocks of `{buffer.name}`; the vendor's debug build would abort here"
            advice = f"use a multiple of {BLOCK // size} elements, and of 32 for the offset"
            core.fault(Fault("misaligned", "get", message, labels, advice, severity="warning"))
            end = round_up(end)
        return LocalTensor.at(buffer.place(start, min(end, buffer.end), dtype), self.position)


class Arena:
    """A bump pointer over a stretch of UB, with the queues and TBufs that it has served."""

    def __init__(self, core: Core, start: int) -> None:
        self.core, self.start, self.top = core, start, start
        self.queues: list[TQueBind] = []
        self.buffers = 0

    def init_buffer(self, que: Any = None, num: Any = None, len: Any = None, buf: Any = None) -> None:
        """`init_buffer(que, num, len)` gives a queue `num` slots; `init_buffer(buf, len)` is for a TBuf. In bytes."""
        target, site = que or buf, self.core.cache.site(_getframe(1))
        param = Param(0, "que" if que else "buf")
        if isinstance(target, TBuf) and (num is None) != (len is None):
            (target.buffer,) = self._lay_out(site, param, 1, index(len if num is None else num), False)
        elif isinstance(target, TQueBind) and num is not None and len is not None:
            target.attach(self._lay_out(site, param, index(num), index(len), True))
            self.queues.append(target)
        else:
            raise TypeError("init_buffer takes (queue, number of buffers, bytes) or (TBuf, bytes)")

    def _lay_out(self, site: Site, param: Param, count: int, size: int, are_slots: bool) -> list[Buffer]:
        core = self.core
        if size <= 0 or not 0 < count < log.SLOTS:
            message = f"InitBuffer needs a positive length and 1 to {MOST_BUFFERS} buffers, not {count} of {size} bytes"
            core.stop(
                Fault(
                    "bad-parameter",
                    "size",
                    message,
                    [Label(site, "nothing is set aside")],
                    "check how they are computed",
                )
            )
        self.buffers += count
        self.check_room(site, self.top + count * round_up(size))
        buffers = []
        for _ in range(count):
            slot = core.registers["slots"] = core.registers.get("slots", -1) + are_slots
            buffers.append(
                set_aside(core, self.top, round_up(size), site, param, slot % log.SLOTS if are_slots else NO_SLOT)
            )
            self.top = buffers[-1].end
        return buffers

    def check_room(self, site: Site, top: int) -> None:
        if self.buffers > MOST_BUFFERS:
            message = f"a TPipe holds at most {MOST_BUFFERS} buffers, and this makes {self.buffers}"
            self.core.fault(
                Fault("out-of-memory", "count", message, [Label(site, "too many")], "cut several tensors from one TBuf")
            )

    def release(self, frame: FrameType) -> None:
        """Wait for the queues' freed slots, and start again from the bottom."""
        for queue in self.queues:
            queue.release_events(frame)
        self.check_settled()
        for queue in self.queues:
            queue.attach([])
        self.queues, self.top, self.buffers = [], self.start, 0

    def check_settled(self) -> None:
        for queue in self.queues:
            queue.check_settled()


class TPipe(Arena):
    """Addresses follow the order of the `init_buffer` calls, from 0, with no gaps."""

    def __init__(self) -> None:
        core = running.core
        if core.registers.get("pipe"):
            raise RuntimeError("a kernel has one TPipe at a time: pass it on, or get it with `get_tpipe_ptr()`")
        super().__init__(core, 0)
        self.site = core.cache.site(_getframe(1))
        core.finalizers.append(self.check_settled)
        self.init()

    def init(self) -> None:
        core = self.core
        core.registers["pipe"] = self
        if core.mode:
            core.mode = core.cache.mode_number(
                core.modes._replace(mask=FULL_MASK, counter=False, atomic=None, atomic_type=None)
            )

    def reset(self) -> None:
        """Give back all buffers and event ids. It is no barrier."""
        self._clear(_getframe(1))
        self.init()

    def destroy(self) -> None:
        self._clear(_getframe(1))
        self.core.control("Destroy", _getframe(1), log.DRAIN)
        self.core.registers["pipe"] = None

    def _clear(self, frame: FrameType) -> None:
        core = self.core
        self.release(frame)
        for event, pool in core.free_flags.items():
            pool[:] = range(event, event + core.chip.event_ids)
        core.user_flags.clear()
        core.reserved_by = None
        core.registers.pop("slots", None)

    def _take(self, event: HardEvent) -> tuple[int, int]:
        first = event_route(event)[2]
        return first, take_flag(self.core, first, self.core.cache.site(_getframe(2)))

    def alloc_event_id(self, event: HardEvent = HardEvent.V_S) -> Any:
        first, flag = self._take(event)
        self.core.user_flags.add(flag)
        return Int32(flag - first)

    def fetch_event_id(self, event: HardEvent = HardEvent.V_S) -> Any:
        """The lowest free id, which is not reserved for the caller: two fetches give the same one."""
        first, flag = self._take(event)
        heappush(self.core.flag_pool(first), flag)
        self.core.fetched_flags.add(flag)
        return Int32(flag - first)

    def release_event_id(self, id: Any, event: HardEvent = HardEvent.V_S) -> None:
        core, first = self.core, event_route(event)[2]
        flag = first + index(id)
        if flag in core.user_flags:
            core.user_flags.remove(flag)
            heappush(core.flag_pool(first), flag)
        elif flag not in core.flag_pool(first):
            labels = [Label(core.cache.site(_getframe(1)), "it did not come from `alloc_event_id`")]
            message = f"ReleaseEventID of {event.name} id {id}, which is not the caller's"
            core.fault(
                Fault("flag-misuse", "release", message, labels, "release each allocated id once, with its event")
            )


def get_tpipe_ptr() -> TPipe:
    pipe: TPipe | None = running.core.registers.get("pipe")
    if pipe is None:
        raise RuntimeError("get_tpipe_ptr needs a TPipe: create one first")
    return pipe
