"""Arguments that are lists of tensors. Such an argument points at a table of uint64 words in GM.

The first word is the byte offset of the tensors' addresses, which end the table. Between the two, each tensor has a
word with its index above its number of dimensions, and then its shape. The first one gives the count as its index.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import index
from sys import _getframe
from types import FrameType
from typing import Any, NoReturn

from npusim import dtypes
from npusim.asc.scalars import number
from npusim.asc.shapes import ScalarArray
from npusim.asc.tensors import GlobalAddress, GlobalTensor, check_dtype
from npusim.dtypes import DataType
from npusim.isa.scalar_access import read_global
from npusim.machine.core import running
from npusim.machine.gm import GUARD
from npusim.report.faults import Fault, Label
from npusim.report.findings import Kind

__all__ = ["ListTensorDesc", "TensorDesc"]

_NOT_GIVEN = 0xFFFFFFFF
_WORD_BYTES = 8


def table_words(shapes: Sequence[tuple[int, ...]], addresses: Sequence[int]) -> list[int]:
    """The device takes all shapes to be as long as the first, so short ones get leading 1s."""
    rank = max(1, *map(len, shapes))
    words = []
    for position, shape in enumerate(shapes):
        words += [(position or len(shapes)) << 32 | rank, *[1] * (rank - len(shape)), *shape]
    return [(1 + len(words)) * _WORD_BYTES, *words, *addresses]


def _stop(frame: FrameType, kind: Kind, message: str, advice: str) -> NoReturn:
    core = running.core
    core.stop(Fault(kind, "list", message, [Label(core.cache.site(frame), "the block stops here")], advice))


class TensorDesc:
    """One tensor of a list, once `ListTensorDesc.get_desc` has filled it in."""

    def __init__(self, dtype: DataType = dtypes.float32) -> None:
        self.dtype, self._index = check_dtype(dtype), 0
        self._shape: list[int] = []
        self._address: GlobalAddress | None = None
        self._shape_array: ScalarArray | None = None

    def set_shape_addr(self, shape_ptr: Any) -> None:
        """An `asc.array` given here gets a copy of the shape."""
        self._shape_array = shape_ptr if isinstance(shape_ptr, ScalarArray) else None

    def fill(self, position: int, shape: list[int], address: GlobalAddress) -> None:
        self._index, self._shape, self._address = position, shape, address
        if self._shape_array is not None:
            for dim, extent in enumerate(shape):
                self._shape_array[dim] = extent

    def get_dim(self) -> Any:
        return number(len(self._shape), dtypes.uint64)

    def get_index(self) -> Any:
        return number(self._index, dtypes.uint64)

    def get_shape(self, offset: Any) -> Any:
        return ScalarArray(dtypes.int64, self._shape)[offset]

    def get_data_ptr(self) -> GlobalAddress:
        if self._address is None:
            raise TypeError("this TensorDesc is empty: fill it with `ListTensorDesc.get_desc` first")
        return self._address

    def get_data_obj(self) -> GlobalTensor:
        """As on the device, its declared size is the tensor's size in bytes."""
        return self.get_data_ptr().open(_getframe(1), math.prod(self._shape) * self.dtype.size)


class ListTensorDesc:
    """Reads a kernel argument for which the host passed a list of arrays."""

    def __init__(self, data: Any = None, length: Any = _NOT_GIVEN, shape_size: Any = _NOT_GIVEN) -> None:
        self._table, self._count, self._rank, self._addresses = GlobalTensor(), 0, 0, 0
        if data is not None:
            self._decode(_getframe(1), data, index(length), index(shape_size))

    def init(self, data: GlobalAddress, length: Any = _NOT_GIVEN, shape_size: Any = _NOT_GIVEN) -> None:
        """The table's `length` in bytes and its count of tensors are checked if both are given."""
        self._decode(_getframe(1), data, index(length), index(shape_size))

    def _word(self, frame: FrameType, at: int) -> int:
        return int(read_global(self._table, at, frame))

    def _decode(self, frame: FrameType, data: GlobalAddress, length: int, count: int) -> None:
        if type(data) is not GlobalAddress:
            raise TypeError(f"a ListTensorDesc takes an argument of the kernel, not {type(data).__name__}")
        self._table = GlobalAddress(data.allocation, dtypes.uint64, data.offset).open(frame)
        self._addresses = self._word(frame, 0) // _WORD_BYTES
        self._rank = self._word(frame, 1) & 0xFFFFFFFF
        self._count, rest = divmod(self._addresses - 1, max(self._rank, 1) + 1)
        size = (self._addresses + self._count) * _WORD_BYTES
        if rest or self._count < 1 or data.offset + size > data.allocation.size:
            message = f"`{data.allocation.name}` is not a list of tensors"
            _stop(frame, "bad-parameter", message, "pass a Python list of arrays for it at the launch")
        if not {length, count} & {_NOT_GIVEN, -1} and (length, count) != (size, self._count):
            message = f"the list has {self._count} tensors in {size} bytes, not {count} in {length}"
            _stop(frame, "bad-parameter", message, "leave out `length` and `shape_size`")

    def _pointer(self, frame: FrameType, position: int, dtype: DataType) -> GlobalAddress:
        if not 0 <= position < self._count:
            message = f"there is no tensor {position} in a list of {self._count}"
            _stop(frame, "out-of-bounds", message, "keep the index below `get_size()`")
        address = self._word(frame, self._addresses + position)
        for allocation in running.core.launch.allocations:
            if 0 <= address - allocation.address < allocation.size + GUARD // 2:
                return GlobalAddress(allocation, check_dtype(dtype), address - allocation.address)
        message = f"tensor {position} of the list is at {address:#x}, which is in no allocation"
        _stop(frame, "out-of-bounds", message, "pass a Python list of arrays at the launch")

    def get_data_ptr(self, index: Any, dtype: DataType) -> GlobalAddress:
        return self._pointer(_getframe(1), int(index), dtype)

    def get_desc(self, desc: TensorDesc, index: Any) -> None:
        frame, position = _getframe(1), int(index)
        address, first = self._pointer(frame, position, desc.dtype), 2 + position * (self._rank + 1)
        desc.fill(position, [self._word(frame, first + dim) for dim in range(self._rank)], address)

    def get_size(self) -> Any:
        return number(self._count, dtypes.uint32)
