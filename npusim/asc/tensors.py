"""Kernel-side pointers and tensors."""

from __future__ import annotations

from functools import cache
from operator import index as as_index
from sys import _getframe
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from npusim import dtypes
from npusim.asc import debug
from npusim.asc.scalars import Int32, Scalar, number, scalar_class
from npusim.asc.shapes import ShapeInfo
from npusim.dtypes import DataType
from npusim.errors import NotModelledError
from npusim.isa import scalar_access
from npusim.isa.enums import CacheMode, CacheRwMode, TPosition
from npusim.isa.transpose import ADDRESSED
from npusim.machine.core import Core, running
from npusim.machine.gm import Allocation, GlobalPlace, GlobalPointer, Window
from npusim.machine.scalar_runs import Run
from npusim.machine.ub import BACKING_SIZE, NO_SLOT, Buffer, Place
from npusim.report.faults import Fault, Label
from npusim.report.source import Param, Site

if TYPE_CHECKING:
    from npusim.asc.queues import Slot

UB_POSITIONS = TPosition.VECIN, TPosition.VECOUT, TPosition.VECCALC

_new = object.__new__
_global_place = cache(GlobalPlace)
_NO_RUN: Any = Run()


def check_position(position: TPosition) -> TPosition:
    if type(position) is not TPosition:
        raise TypeError(f"the position must be a TPosition, such as TPosition.VECIN, not {position!r}")
    if position not in UB_POSITIONS:
        raise NotModelledError(
            f"TPosition.{position.name} is not in UB; the cube unit and its memories are not modelled"
        )
    return position


def check_dtype(dtype: Any) -> DataType:
    if type(dtype) is not DataType or not dtype.size:
        raise TypeError(f"expected an element type such as asc.float32, not {dtype!r}")
    return dtype


def set_aside(
    core: Core, address: int, size: int, site: Site, param: Param | None = None, slot: int = NO_SLOT
) -> Buffer:
    """A buffer in UB. One that does not fit is reported; the run goes on as if it did, where that is possible."""
    end, capacity = address + size, core.chip.ub_size
    if address < 0 or size < 0:
        labels = [Label(site, f"address {address}, {size} bytes")]
        core.stop(
            Fault(
                "bad-parameter",
                "buffer",
                "a UB buffer's address or size is negative",
                labels,
                "check how it is computed",
            )
        )
    if end > capacity:
        name = Buffer(address, end, site, slot, param).name
        fault = Fault(
            "out-of-memory",
            "capacity",
            f"`{name}` does not fit in UB: it ends at {end} bytes ({end / 1024:.1f} KiB) "
            f"of {capacity} ({capacity // 1024} KiB)",
            [Label(site, f"{size} bytes from UB {address:#x}")],
            "use smaller tiles or fewer buffers; size the tiles from the sum of all buffers, double ones counted twice",
            ["the device does not check this: it hands out addresses past the end of UB"],
        )
        (core.stop if end > BACKING_SIZE else core.fault)(fault)
    buffer = core.cache.buffer(address, size, site, param, slot)
    if core.chip.reserved_ub < end <= capacity:
        core.reserved_by = buffer
    return buffer


def _offset(subscript: Any) -> int:
    """The start of `t[i:]` or `t[i]`, which both give the tensor from element i on."""
    if type(subscript) is slice:
        if subscript.stop is not None or subscript.step is not None:
            raise TypeError("a tensor takes only a start, as in `t[i:]`; the instruction's count gives the length")
        if (subscript := subscript.start) is None:
            return 0
    return subscript.raw if type(subscript) is Int32 else as_index(subscript)


class GlobalAddress:
    """A kernel's array argument. Adding an integer moves it by that many elements."""

    __slots__ = ("allocation", "dtype", "offset")

    def __init__(self, allocation: Allocation, dtype: DataType, offset: int = 0) -> None:
        self.allocation, self.dtype, self.offset = allocation, dtype, offset

    def __add__(self, count: Any) -> GlobalAddress:
        return GlobalAddress(self.allocation, self.dtype, self.offset + as_index(count) * self.dtype.size)

    def open(self, frame: FrameType, count: int | None = None) -> GlobalTensor:
        """A tensor at this address, for the library call made in `frame`."""
        tensor = GlobalTensor()
        tensor.point_at(self, count, frame)
        return tensor

    def __repr__(self) -> str:
        return f"GlobalAddress({self.allocation.name} + {self.offset // self.dtype.size}, {self.dtype})"


class _Tensor:
    __slots__ = ()
    shape_info: ShapeInfo | None

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self.shape_info.dims if self.shape_info else None

    def get_shape_info(self) -> ShapeInfo:
        return self.shape_info or ShapeInfo()

    def set_shape_info(self, shape_info: ShapeInfo) -> None:
        if type(shape_info) is not ShapeInfo:
            raise TypeError(f"set_shape_info takes a ShapeInfo, not {type(shape_info).__name__}")
        self.shape_info = shape_info  # type: ignore[misc]

    def __setitem__(self, subscript: Any, value: Any) -> NoReturn:
        raise TypeError("`t[i]` is a sub-tensor, not an element: store one with `t.set_value(i, value)`")

    def __iter__(self) -> NoReturn:
        raise TypeError("a tensor cannot be iterated: loop over `range(count)` and use `t.get_value(i)`")


class _Unset:
    def __getattr__(self, name: str) -> NoReturn:
        raise TypeError("this GlobalTensor has no memory yet: call its `set_global_buffer` first")


_UNSET: Any = _Unset()


class GlobalTensor(GlobalPointer, _Tensor):
    __slots__ = ("shape_info",)

    def __init__(self) -> None:
        self.shape_info = None
        self.raw, self.window, self.offset = None, _UNSET, 0  # type: ignore[assignment]

    def set_global_buffer(self, buffer: GlobalAddress, buffer_size: Any = None) -> None:
        """Point at `buffer`. The size, in elements, is optional, and the device does not enforce it."""
        if type(buffer) is not GlobalAddress:
            raise TypeError(f"set_global_buffer takes an array argument of the kernel, not {type(buffer).__name__}")
        self.point_at(buffer, None if buffer_size is None else as_index(buffer_size), _getframe(1))

    def point_at(self, buffer: GlobalAddress, count: int | None, frame: FrameType) -> None:
        self.window = Window(buffer.allocation, buffer.dtype, buffer.offset, count, running.core.cache.site(frame))
        self.raw, self.offset = _global_place(buffer.dtype), buffer.offset

    @property
    def dtype(self) -> DataType:
        return self.window.dtype

    def __getitem__(self, subscript: Any) -> GlobalTensor:
        tail = _new(GlobalTensor)
        tail.raw, tail.shape_info = self.raw, self.shape_info
        tail.window = window = self.window
        tail.offset = self.offset + _offset(subscript) * window.dtype.size
        return tail

    def get_value(self, offset: Any) -> Any:
        value = _new(scalar_class(self.window.dtype))
        value.raw = scalar_access.read_global(self, as_index(offset), _getframe(1))
        return value

    __call__ = get_value

    def set_value(self, offset: Any, value: Any) -> None:
        scalar_access.write_global(self, as_index(offset), value, _getframe(1))

    def get_phy_addr(self, offset: Any = 0) -> GlobalAddress:
        return GlobalAddress(self.window.allocation, self.dtype, self[offset].offset)

    def get_size(self) -> Any:
        """The elements from here to the declared end, or 0 if no size was declared."""
        end = self.window.declared_end
        return number(0 if end is None else (end - self.offset) // self.dtype.size, dtypes.uint64)

    def set_l2_cache_hint(
        self, mode: CacheMode = CacheMode.CACHE_MODE_NORMAL, rw_mode: CacheRwMode = CacheRwMode.RW
    ) -> None:
        """With CACHE_MODE_DISABLE, copies go past L2. A hint changes time, never a value."""
        bypasses = mode == CacheMode.CACHE_MODE_DISABLE
        self.raw = _global_place(
            self.dtype, bypasses and rw_mode != CacheRwMode.WRITE, bypasses and rw_mode != CacheRwMode.READ
        )

    def __repr__(self) -> str:
        return f"GlobalTensor({self.get_phy_addr() if self.raw else 'no memory'})"


class LocalTensor(_Tensor):
    """`LocalTensor(dtype, pos, addr, tile_size)` is `tile_size` elements at byte `addr` of UB.

    Without a size it reaches to the end of UB; without an address it has no memory until a queue gives it some.
    """

    __slots__ = ("dtype", "kind", "position", "raw", "reading", "shape_info", "slot", "writing")
    raw: Place
    slot: Slot | None
    kind: type[Scalar]

    def __init__(self, dtype: DataType = dtypes.float32, pos: Any = None, addr: Any = None, tile_size: Any = 0) -> None:
        if pos is not None and type(pos) is not TPosition:
            pos, addr = None, pos
        self.dtype, self.position = check_dtype(dtype), check_position(TPosition.VECIN if pos is None else pos)
        self.raw, self.slot, self.reading, self.writing = None, None, _NO_RUN, _NO_RUN  # type: ignore[assignment]
        self.shape_info = None
        if pos is not None or addr is not None:
            core, address, size = running.core, as_index(addr or 0), as_index(tile_size) * dtype.size
            room = size or max(core.chip.reserved_ub - address, 0)
            buffer = set_aside(core, address, room, core.cache.site(_getframe(1)))
            self.raw = buffer.place(address, buffer.end, dtype)

    @staticmethod
    def at(place: Place, position: TPosition, slot: Slot | None = None, shape: ShapeInfo | None = None) -> LocalTensor:
        tensor = _new(LocalTensor)
        tensor.raw, tensor.dtype, tensor.position, tensor.slot = place, place.dtype, position, slot
        tensor.reading = tensor.writing = _NO_RUN
        tensor.shape_info = shape
        return tensor

    @property
    def place(self) -> Place:
        if self.raw is None:
            raise TypeError("this LocalTensor has no memory: take it from a queue or a TBuf, or give it an address")
        return self.raw

    def move_to(self, place: Place, slot: Slot | None) -> None:
        if self.slot and self.slot.tensor is self:
            self.slot.tensor = NO_TENSOR  # The queue must not hand out this changed object again.
        self.raw, self.dtype, self.slot, self.reading, self.writing = place, place.dtype, slot, _NO_RUN, _NO_RUN

    def __getitem__(self, subscript: Any) -> LocalTensor:
        place = (self.raw or self.place).tail(_offset(subscript))
        return LocalTensor.at(place, self.position, self.slot, self.shape_info)

    def set_shape_info(self, shape_info: ShapeInfo) -> None:
        """The shape belongs to this object and its slices. It does not pass through a queue."""
        super().set_shape_info(shape_info)
        self.move_to(self.place, self.slot)

    def get_value(self, index: Any) -> Any:
        at, run = index.raw if type(index) is Int32 else as_index(index), self.reading
        if at == run.next and at < run.stop and len(run.log) == run.streak.end and _getframe(1).f_lasti == run.lasti:
            run.next = at + 1
            value = _new(self.kind)
            value.raw = run.items[at]
            return value
        return self._read(at, _getframe(1))

    __call__ = get_value

    def _read(self, at: int, frame: FrameType) -> Scalar:
        core = running.core
        self.reading, self.kind = scalar_access.port(core, self.place, frame, False), scalar_class(self.dtype)
        value = _new(self.kind)
        value.raw = scalar_access.read_local(core, self.reading, at)
        return value

    def set_value(self, index: Any, value: Any) -> None:
        at, run, frame = index.raw if type(index) is Int32 else as_index(index), self.writing, _getframe(1)
        if at == run.next and at < run.stop and len(run.log) == run.streak.end and frame.f_lasti == run.lasti:
            run.values[at], run.shadow[at], run.next = run.convert(value), 0, at + 1
        else:
            self.writing = scalar_access.port(running.core, self.place, frame, True)
            scalar_access.write_local(running.core, self.writing, at, value)

    def reinterpret_cast(self, dtype: DataType) -> LocalTensor:
        place = self.place
        place = place.buffer.place(place.address, place.end, check_dtype(dtype))
        return LocalTensor.at(place, self.position, self.slot, self.shape_info)

    def get_phy_addr(self, offset: Any = 0) -> Any:
        place = self.place.tail(as_index(offset))
        running.core.registers.setdefault(ADDRESSED, {})[place.address] = place  # For instructions that take addresses.
        return number(place.address, dtypes.uint64)

    def get_position(self) -> Any:
        return Int32(self.position)

    def get_length(self) -> Any:
        """In bytes."""
        return number(self.place.end - self.place.address, dtypes.uint32)

    def get_size(self) -> Any:
        """In elements."""
        return self.get_length() // self.dtype.size

    def set_buffer_len(self, data_len: Any) -> None:
        place = self.place
        end = min(place.address + as_index(data_len), place.buffer.end)
        self.move_to(place.buffer.place(place.address, end, place.dtype), self.slot)

    def set_size(self, size: Any = 0) -> None:
        self.set_buffer_len(as_index(size) * self.dtype.size)

    def set_addr_with_offset(self, src: LocalTensor, offset: Any) -> None:
        place = src.place.tail(as_index(offset))
        self.move_to(place.buffer.place(place.address, place.end, self.dtype), src.slot)

    def set_user_tag(self, tag: Any = 0) -> None:
        """The tag belongs to the buffer, so it passes through a queue."""
        running.core.registers.setdefault("tags", {})[self.place.buffer] = Int32(tag)

    def get_user_tag(self) -> Any:
        return running.core.registers.get("tags", {}).get(self.place.buffer, Int32(-1))

    def print(self, data_len: Any = None) -> None:
        debug.print_blocks(self, as_index(self.get_size() if data_len is None else data_len), _getframe(1))

    def to_file(self, file_name: str) -> None:
        """Write the tensor's bytes to a file on the host."""
        debug.save(self, file_name, _getframe(1))

    def __repr__(self) -> str:
        where = f"UB {self.raw.address:#x}..{self.raw.end:#x}" if self.raw else "no memory"
        return f"LocalTensor({self.dtype}, {where})"


NO_TENSOR = LocalTensor()
NO_TENSOR.dtype = dtypes.void
