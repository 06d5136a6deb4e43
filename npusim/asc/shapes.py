"""Small arrays of scalars, and the shapes that tensors may carry."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from operator import index
from sys import _getframe
from typing import Any, Self

from npusim.asc.scalars import Int32, scalar_class
from npusim.dtypes import DataType
from npusim.isa.enums import DataFormat
from npusim.machine.core import NO_CORE, running
from npusim.machine.frames import user_frame
from npusim.report.faults import Fault, Label
from npusim.report.findings import Kind

MOST_DIMENSIONS = 8


def _scalar_fault(kind: Kind, message: str, label: str, advice: str) -> None:
    core = running.core
    if core is NO_CORE:
        raise LookupError(message)
    core.fault(Fault(kind, "array", message, [Label(core.cache.site(user_frame(_getframe())), label)], advice))


def _is_inside(at: int, length: int, what: str) -> bool:
    if not 0 <= at < length:
        _scalar_fault("out-of-bounds", f"index {at} is outside {what} of length {length}", "used here", "check it")
    return 0 <= at < length


class ScalarArray:
    """A C array on the scalar unit's stack. Make one with `asc.array`."""

    def __init__(self, dtype: DataType, values: Iterable[Any]) -> None:
        self.dtype, self._kind = dtype, scalar_class(dtype)
        self._items = [None if value is None else self._kind(value) for value in values]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, at: Any) -> Any:
        if _is_inside(index(at), len(self), "an array"):
            if self._items[at] is not None:
                return self._items[at]
            message = f"element {at} of an array is read before it is written"
            _scalar_fault("uninitialized-read", message, "leftovers reach the scalar unit here", "give a `fill_value`")
        return self._kind(0)

    def __setitem__(self, at: Any, value: Any) -> None:
        if _is_inside(index(at), len(self), "an array"):
            self._items[at] = self._kind(value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property
    def raw(self) -> tuple[Any, ...]:
        return tuple(item.raw for item in self)

    def __repr__(self) -> str:
        return f"array({self.dtype}, {self._items})"


def array(dtype: DataType, length_or_values: Any, fill_value: Any = None) -> ScalarArray:
    """`array(dtype, values)`, or `array(dtype, length)`, whose elements are undefined unless there is a fill value."""
    if isinstance(length_or_values, Iterable):
        if fill_value is not None:
            raise TypeError("array takes either values, or a length and a fill value")
        return ScalarArray(dtype, length_or_values)
    if index(length_or_values) <= 0:
        raise ValueError(f"an array's length must be positive, not {length_or_values}")
    return ScalarArray(dtype, [fill_value] * index(length_or_values))


class TensorShape(tuple[int, ...]):
    """`TensorShape(2, 3)` or `TensorShape([2, 3])`."""

    def __new__(cls, *dims: Any) -> Self:
        if len(dims) == 1 and (dims[0] is None or isinstance(dims[0], Iterable)):
            dims = () if dims[0] is None else tuple(dims[0])
        return super().__new__(cls, map(index, dims))


class ShapeInfo:
    """A tensor's shape, and its shape before padding, which is the same unless it is given."""

    __slots__ = ("data_format", "dims", "original_dims")

    def __init__(self, shape: Any = None, original_shape: Any = None, data_format: DataFormat | None = None) -> None:
        self.dims, self.data_format = TensorShape(shape), DataFormat(data_format or DataFormat.ND)
        self.original_dims = self.dims if original_shape is None else TensorShape(original_shape)
        if max(len(self.dims), len(self.original_dims)) > MOST_DIMENSIONS:
            raise ValueError(f"a ShapeInfo holds at most {MOST_DIMENSIONS} dimensions")

    def shape(self, dim: Any) -> Any:
        return _extent(self.dims, index(dim))

    def original_shape(self, dim: Any) -> Any:
        return _extent(self.original_dims, index(dim))

    @property
    def raw(self) -> tuple[Any, ...]:
        return tuple(self.dims), tuple(self.original_dims), self.data_format

    def __repr__(self) -> str:
        return f"ShapeInfo({self.dims}, {self.original_dims}, {self.data_format.name})"


def _extent(dims: TensorShape, dim: int) -> Any:
    return Int32(dims[dim] if _is_inside(dim, len(dims), "a shape") else 0)


def get_shape_size(shape_info: ShapeInfo) -> Any:
    return Int32(math.prod(shape_info.dims))
