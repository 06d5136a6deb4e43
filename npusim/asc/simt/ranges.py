"""Where a thread is in the grid, and loops whose bounds differ between threads."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npusim.asc.simt.grid import current_grid
from npusim.asc.simt.values import Value, cast, data_of, is_float
from npusim.dtypes import DataType, int32, int64


def global_idx() -> Value:
    """The thread's number in the grid: `block_idx() * block_dim() + thread_idx()`."""
    return Value(current_grid().threads.astype(np.int32))


def thread_idx() -> Value:
    return global_idx() % block_dim()


def block_idx() -> Value:
    return global_idx() // block_dim()


def block_dim() -> int:
    """The number of threads in a block."""
    return current_grid().block_dim


def grid_dim() -> int:
    """The number of blocks."""
    return current_grid().blocks


class Range(NamedTuple):
    """What is left of a `for` loop. With `items`, it counts through those; with `dtype`, it gives that type."""

    start: Any
    stop: Any
    step: Any
    items: tuple[Any, ...] | None = None
    dtype: DataType | None = None

    def has_more(self) -> Any:
        if type(self.step) is int:
            return self.start < self.stop if self.step > 0 else self.start > self.stop
        return (self.step > 0) & (self.start < self.stop) | (self.step < 0) & (self.start > self.stop)

    def advance(self) -> tuple[Any, Range]:
        item = self.start if self.items is None else self.items[self.start]
        return cast(item, self.dtype) if self.dtype else item, Range(self.start + self.step, *self[1:])


class ThreadRange:
    """A `range` with run-time bounds. Python itself cannot step through it."""

    def __init__(self, whole: Range) -> None:
        self.whole = whole

    def __iter__(self) -> Any:
        raise TypeError("a range with run-time bounds works only directly in a `for` statement")


def thread_range(*bounds: Any) -> range | ThreadRange:
    """`range` in a thread kernel. It gives int32, or int64 if a bound has a type that int32 cannot hold."""
    if not any(type(bound) is Value for bound in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1) if len(bounds) == 2 else bounds
    types = [data_of(bound).dtype for bound in bounds]
    if any(map(is_float, types)):
        raise TypeError("the bounds of a range must be integers")
    if not data_of(step).all():
        raise ValueError("the step of a range must not be zero")
    dtype = int32 if all(np.can_cast(dtype, np.int32) for dtype in types) else int64
    # It counts in int64, so that the step past `stop` does not wrap round into the range.
    return ThreadRange(Range(cast(start, int64), stop, step if type(step) is int else cast(step, int64), dtype=dtype))


def grid_range(start: Any, stop: Any = None) -> Any:
    """A grid-stride loop: the threads share out `range(start, stop)`, neighbours taking neighbouring elements."""
    start, stop = (0, start) if stop is None else (start, stop)
    return thread_range(global_idx() + start, stop, grid_dim() * block_dim())


def iterate(iterable: Any) -> Range:
    if isinstance(iterable, ThreadRange):
        return iterable.whole
    if isinstance(iterable, range):
        return Range(iterable.start, iterable.stop, iterable.step)
    items = tuple(iterable)
    return Range(0, len(items), 1, items)
