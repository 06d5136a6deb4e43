"""Arrays in device memory and in pinned host memory."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from numbers import Number
from operator import index
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from npusim import dtypes
from npusim.asc.arguments import host_array
from npusim.asc.binding import ArrayHandle
from npusim.device import Device, current_device
from npusim.dispatch import lock
from npusim.dtypes import Array
from npusim.errors import InputError
from npusim.machine.codes import AclError, Code
from npusim.machine.gm import Allocation
from npusim.machine.log import WRITES
from npusim.machine.memory import Region
from npusim.machine.streams import Task
from npusim.machine.tasks import Outcome, Use
from npusim.runtime.copies import memcpy
from npusim.runtime.streams import caller

Shape = int | Sequence[int]


def _element_type(dtype: DTypeLike | dtypes.DataType) -> np.dtype[Any]:
    if isinstance(dtype, dtypes.DataType):
        return dtype.numpy
    element = dtypes.bfloat16.numpy if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
    return element if element == np.bool_ else dtypes.DataType(element.name).numpy


class _Array(ArrayHandle):
    """Contiguous, in row-major order. Slices and views share its memory, and each has its own bounds."""

    def __init__(self, device: Device, region: Region, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.device, self.region, self.shape, self.dtype = device, region, shape, dtype

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.region.size

    @property
    def address(self) -> int:
        return self.region.memory.address + self.region.offset

    def __len__(self) -> int:
        return len(self._layout())

    def __bool__(self) -> bool:
        __tracebackhide__ = True
        return bool(np.asarray(self))

    def __eq__(self, other: object) -> Any:
        """By value, where Python's default would answer False without a look."""
        __tracebackhide__ = True
        is_values = isinstance(other, Number | list | tuple | PinnedArray)
        return np.asarray(self) == other if is_values else NotImplemented

    def __ne__(self, other: object) -> Any:
        __tracebackhide__ = True
        is_equal = self.__eq__(other)
        return NotImplemented if is_equal is NotImplemented else ~is_equal

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        freed = ", freed" if self.region.memory.freed_at else ""
        return f"{type(self).__name__}({self.shape}, {self.dtype}, at {self.address:#x}{freed})"

    def _layout(self) -> Array:
        """A NumPy array over the same bytes, which lends its rules for indices and shapes."""
        memory, offset, size = self.region
        layout: Array = memory.bytes[offset : offset + size].view(self.dtype).reshape(self.shape)
        return layout

    def _like(self, part: Array) -> Self:
        memory = self.region.memory
        if not (part.flags.c_contiguous and (part.size == 0 or np.may_share_memory(part, memory.bytes))):
            raise InputError(f"a part of a {type(self).__name__} must be contiguous: slice one axis, with no step")
        offset = part.ctypes.data - memory.bytes.ctypes.data if part.size else self.region.offset
        return type(self)(self.device, Region(memory, offset, part.nbytes), part.shape, part.dtype)

    def __getitem__(self, subscript: Any) -> Self:
        parts = subscript if isinstance(subscript, tuple) else (subscript,)
        # With an ellipsis, NumPy gives a view even of one element.
        return self._like(self._layout()[parts if any(part is ... for part in parts) else (*parts, ...)])

    def view(self, dtype: DTypeLike | dtypes.DataType) -> Self:
        """The same bytes as another type."""
        return self._like(self._layout().view(_element_type(dtype)))

    def reshape(self, *shape: Any) -> Self:
        return self._like(self._layout().reshape(*shape))

    def _read(self) -> Array:
        __tracebackhide__ = True
        result = np.empty(self.shape, self.dtype)
        memcpy(result, self)
        return result

    def free(self, synchronize: bool = False) -> None:
        """Release it now, with all its views. That waits for no stream, unless `synchronize` makes it wait for all."""
        __tracebackhide__ = True
        memory, site, dispatcher = self.region.memory, caller(), self.device.dispatcher
        if self.nbytes != memory.size:
            raise AclError(Code.INVALID_VALUE, f"this is only a part of {memory.name}; free the whole array")
        if synchronize:
            dispatcher.wait_for_all(site)
        whole = Allocation.of_region("the array", 0, self.region, dtypes.uint8)

        def run() -> Outcome:
            outcome = Outcome(uses=[Use(whole, WRITES, site, 0, whole.size)], frees=not memory.freed_at)
            if outcome.frees:
                memory.free(site)
            return outcome

        dispatcher.perform(dispatcher.host, Task("free", site, run))


class DeviceArray(_Array):
    """Pass it to kernels and copies. Dropping it is always safe; `free` is as unforgiving as the vendor's."""

    def copy_to_host(self) -> Array:
        """Wait for the tasks that use its memory, raise their faults, and give its values."""
        __tracebackhide__ = True
        self.device.dispatcher.wait_for_users(self.region.memory, caller())
        return self._read()

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise TypeError("a DeviceArray is in device memory: get its values with `.copy_to_host()`")


class PinnedArray(_Array):
    """Host memory for asynchronous copies. `np.asarray(a)` reads a copy and `a[...] = x` writes; neither waits."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        __tracebackhide__ = True
        if copy is False:
            raise ValueError("a PinnedArray can only be read as a copy, so that each access is checked")
        values = self._read().astype(dtype or self.dtype, copy=False)
        # Whoever did not ask for a copy would expect a write to reach the pinned memory.
        values.flags.writeable = bool(copy)
        return values

    def __setitem__(self, subscript: Any, values: Any) -> None:
        __tracebackhide__ = True
        part = self[subscript]
        staged = np.empty(part.shape, part.dtype)
        staged[...] = values
        memcpy(part, staged)


A = TypeVar("A", DeviceArray, PinnedArray)


def _allocate(kind: type[A], shape: Shape, dtype: DTypeLike | dtypes.DataType) -> A:
    extents = tuple(map(index, shape)) if isinstance(shape, Sequence) else (index(shape),)
    if min(extents, default=0) < 0:
        raise AclError(Code.INVALID_VALUE, f"the shape {extents} has a negative extent")
    device, element = current_device(), _element_type(dtype)
    size, dispatcher = prod(extents) * element.itemsize, device.dispatcher
    with lock:
        memory = dispatcher.heap.allocate(size, caller(), dispatcher.limits, kind is PinnedArray)
    return kind(device, Region(memory, 0, size), extents, element)


def _filled(kind: type[A], values: Any) -> A:
    array = host_array(values)
    array = np.asarray(values) if array is None else array
    result = _allocate(kind, array.shape, array.dtype)
    memcpy(result, array)
    return result


def empty(shape: Shape, dtype: DTypeLike | dtypes.DataType = np.float32) -> DeviceArray:
    """New device memory, which is undefined until it is written."""
    return _allocate(DeviceArray, shape, dtype)


def empty_pinned(shape: Shape, dtype: DTypeLike | dtypes.DataType = np.float32) -> PinnedArray:
    return _allocate(PinnedArray, shape, dtype)


def to_device(array: Any) -> DeviceArray:
    return _filled(DeviceArray, array)


def to_pinned(array: Any) -> PinnedArray:
    return _filled(PinnedArray, array)


def memory_info() -> tuple[int, int]:
    """The free and the total bytes of the current device's memory."""
    dispatcher = current_device().dispatcher
    return dispatcher.limits.memory_size - dispatcher.heap.quota.used, dispatcher.limits.memory_size
