"""TPipe, which lays buffers out in UB and hands out event ids, its buffer pools, and TBuf."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from heapq import heappush
from operator import index
from sys import _getframe
from types import FrameType
from typing import Any

from npusim.asc.insert_sync import OrderedCore, erase_queue_syncs
from npusim.asc.queues import TQueBind, take_flag
from npusim.asc.scalars import Int32
from npusim.asc.shapes import ShapeInfo
from npusim.asc.system import init_soc_state
from npusim.asc.tensors import LocalTensor, check_dtype, check_position, set_aside
from npusim.dtypes import DataType
from npusim.isa.enums import HardEvent, PipeID, TPosition
from npusim.isa.sync import event_route, pipe_number, set_flag, wait_flag
from npusim.machine import log
from npusim.machine.core import Core, running
from npusim.machine.lanes import BLOCK, round_up
from npusim.machine.ub import NO_SLOT, Buffer
from npusim.report.faults import Fault, Label
from npusim.report.findings import Severity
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

    def alloc_tensor(self, dtype: DataType) -> LocalTensor:
        """A TBuf has a queue's calls too: this one and `deque` are `get`, and the other two do nothing."""
        return self._tensor(_getframe(1), dtype, None, 0)

    deque = alloc_tensor

    def enque(self, tensor: LocalTensor) -> None:
        """It orders nothing."""

    free_tensor = enque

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
    """A bump pointer over a stretch of UB, with all that it has served."""

    most_buffers, how_to_get_more = MOST_BUFFERS, "cut several tensors from one TBuf"

    def __init__(self, core: Core, start: int) -> None:
        self.core, self.start, self.top = core, start, start
        self.queues: list[TQueBind] = []
        self.pools: list[TBufPool] = []
        self.automatic: dict[Hashable, Buffer] = {}
        self.buffers = 0

    def init_buffer(self, que: Any = None, num: Any = None, len: Any = None, buf: Any = None) -> None:
        """`init_buffer(que, num, len)` gives a queue `num` slots; `init_buffer(buf, len)` is for a TBuf. In bytes."""
        target, site = que or buf, self.core.cache.site(_getframe(1))
        param = Param(0, "que" if que else "buf")
        if isinstance(target, TBuf) and (num is None) != (len is None):
            (target.buffer,) = self.lay_out(site, param, 1, index(len if num is None else num), False)
        elif isinstance(target, TQueBind) and num is not None and len is not None:
            target.attach(self.lay_out(site, param, index(num), index(len), True))
            self.queues.append(target)
            if type(self.core) is OrderedCore:
                erase_queue_syncs(target)
        else:
            raise TypeError("init_buffer takes (queue, number of buffers, bytes) or (TBuf, bytes)")

    def init_buf_pool(self, buf_pool: TBufPool, len: Any = 0, share_buf: TBufPool | None = None) -> None:
        """Give a pool the next `len` bytes, or else the very bytes that `share_buf` has."""
        if not isinstance(buf_pool, TBufPool) or not isinstance(share_buf, TBufPool | None):
            raise TypeError("init_buf_pool takes a TBufPool, its bytes, and optionally a TBufPool to share with")
        site, size = self.core.cache.site(_getframe(1)), round_up(index(len))
        self._check_size(site, 1, size)
        if share_buf is None:
            self.check_room(site, self.top + size)
            buf_pool.place(site, self.top, size)
            self.top += size
        else:
            share_buf.check_room(site, share_buf.start + size)
            buf_pool.place(site, share_buf.start, share_buf.size)
        if buf_pool not in self.pools:
            self.pools.append(buf_pool)

    def _check_size(self, site: Site, count: int, size: int) -> None:
        if size <= 0 or not 0 < count < log.SLOTS:
            message = f"InitBuffer needs a positive length and 1 to {MOST_BUFFERS} buffers, not {count} of {size} bytes"
            labels = [Label(site, "nothing is set aside")]
            self.core.stop(Fault("bad-parameter", "size", message, labels, "check how they are computed"))

    def lay_out(self, site: Site, param: Param | None, count: int, size: int, are_slots: bool) -> list[Buffer]:
        self._check_size(site, count, size)
        self.check_room(site, self.top + count * round_up(size))
        self.buffers += count
        if self.buffers > self.most_buffers:
            kind = "TBufPool" if isinstance(self, TBufPool) else "TPipe"
            message = f"a {kind} holds at most {self.most_buffers} buffers, and this makes {self.buffers}"
            labels = [Label(site, "too many")]
            self.core.fault(Fault("out-of-memory", "count", message, labels, self.how_to_get_more))
        buffers = []
        for _ in range(count):
            slot = self._take_slot_number() if are_slots else NO_SLOT
            buffers.append(set_aside(self.core, self.top, round_up(size), site, param, slot))
            self.top = buffers[-1].end
        return buffers

    def _take_slot_number(self) -> int:
        """The lowest number that no live slot has. The log tells slots apart by it."""
        taken: int = self.core.registers.get("slots", 0)
        lowest = ~taken & taken + 1
        self.core.registers["slots"] = taken | lowest
        return (lowest.bit_length() - 1) % log.SLOTS

    def check_room(self, site: Site, top: int) -> None:
        """Only a pool has an end of its own. The end of UB is checked for each buffer."""

    def release(self, frame: FrameType) -> None:
        """Wait for the queues' freed slots, and start again from the bottom."""
        for pool in self.pools:
            pool.release(frame)
        for queue in self.queues:
            queue.release_events(frame)
        self.check_settled()
        for queue in self.queues:
            for slot in queue.slots:
                self.core.registers["slots"] &= ~(1 << slot.buffer.slot)
            queue.attach([])
        self.queues, self.pools, self.automatic, self.top, self.buffers = [], [], {}, self.start, 0

    def check_settled(self) -> None:
        for queue in self.queues:
            queue.check_settled()


class TBufPool(Arena):
    """A part of UB with its own `init_buffer`. Pools that share their bytes let two phases of a kernel reuse them."""

    how_to_get_more = "raise `buf_id_size`"

    def __init__(self, pos: TPosition = TPosition.VECCALC, buf_id_size: Any = 4) -> None:
        super().__init__(running.core, 0)
        self.position, self.most_buffers, self.size = check_position(pos), index(buf_id_size), 0
        self._placed: Label | None = None
        self._reset: Label | None = None
        self._has_moved = False
        self.core.finalizers.append(self.check_settled)

    def place(self, site: Site, start: int, size: int) -> None:
        self.start, self.top, self.size = start, start, size
        self._placed, self._reset, self._has_moved = Label(site, f"the pool has {size} bytes"), None, False

    def check_room(self, site: Site, top: int) -> None:
        labels, advice = [Label(site, "used here")], "call `init_buf_pool` on it first"
        if self._placed is None:
            self.core.stop(Fault("out-of-memory", "pool", "this TBufPool has no memory", labels, advice))
        if self._reset:
            severity: Severity = "error" if self._has_moved else "warning"
            message = "Reset took this TBufPool's memory away, so it hands out addresses from UB 0"
            self.core.fault(Fault("out-of-memory", "reset", message, [*labels, self._reset], advice, severity=severity))
        if top > self.start + self.size:
            message = f"this needs {top - self.start} bytes of a TBufPool that has {self.size}"
            advice = "give `init_buf_pool` the sum of the pool's buffers, each rounded up to 32 bytes"
            self.core.fault(Fault("out-of-memory", "pool", message, [*labels, self._placed], advice))

    def reset(self) -> None:
        """Wait for the queues' freed slots, and give up the pool's memory. It is no barrier."""
        self._has_moved, self.start = self._has_moved or self.start != 0, 0
        self._reset = Label(self.core.cache.site(_getframe(1)), "reset here")
        self.release(_getframe(1))


class TQueSync:
    """`set_flag(id)` and `wait_flag(id)`, for the event from one pipe to another."""

    def __init__(self, src: PipeID, dst: PipeID) -> None:
        if src is dst:
            raise ValueError(f"a TQueSync joins two pipes, but both are {src!r}")
        event = HardEvent["_".join(log.PIPE_NAMES[pipe_number(pipe)] for pipe in (src, dst))]
        self.set_flag, self.wait_flag = partial(set_flag, event), partial(wait_flag, event)


class TPipe(Arena):
    """Addresses follow the order of the `init_buffer` calls, from 0, with no gaps."""

    def __init__(self) -> None:
        core = running.core
        if core.registers.get("pipe"):
            raise RuntimeError("a kernel has one TPipe at a time: pass it on, or get it with `get_tpipe_ptr()`")
        super().__init__(core, 0)
        if earlier := core.registers.pop("arena", None):  # The automatic tensors that came before it.
            self.top, self.buffers, self.automatic = earlier.top, earlier.buffers, earlier.automatic
        self.site = core.cache.site(_getframe(1))
        core.finalizers.append(self.check_settled)
        self.init()

    def init(self) -> None:
        self.core.registers["pipe"] = self
        init_soc_state()

    def get_base_addr(self, logic_pos: TPosition) -> Any:
        """UB starts at address 0."""
        check_position(logic_pos)
        return Int32(0)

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
