"""Pointers into GM, and the checks that each thread's access goes through."""

from __future__ import annotations

from typing import Any, NamedTuple

import attrs
import numpy as np

from npusim.asc.simt.grid import Grid, current_grid
from npusim.asc.simt.values import Type, Value, converted, data_of, data_type, is_float, numpy_type
from npusim.checks.threads import Elements, Source, Way, as_array
from npusim.dtypes import Array, DataType
from npusim.machine.gm import Allocation
from npusim.report.faults import Fault, Label, plural
from npusim.report.source import Site

_INDEX = np.dtype(np.int64)


@attrs.frozen(eq=False, repr=False)
class Pointer:
    """An array argument. Index it to load and store; add to it for the address of an element."""

    allocation: Allocation
    element: Type
    # The address counts in units of this many bytes from the allocation's start. Only `view` makes a unit smaller
    # than an element, so most accesses are aligned by construction.
    unit: int
    offset: Any

    @property
    def dtype(self) -> DataType:
        return data_type(self.element)

    def at(self, offset: Any) -> Pointer:
        return Pointer(self.allocation, self.element, self.unit, offset)

    def has_same_target(self, other: Any) -> bool:
        return (self.allocation, self.element, self.unit) == (other.allocation, other.element, other.unit)

    def view(self, dtype: Any) -> Pointer:
        """The same address as a pointer to another type."""
        element = numpy_type(dtype)
        unit = min(self.unit, element.itemsize)
        return Pointer(self.allocation, element, unit, self.offset * (self.unit // unit))

    def __add__(self, count: Any) -> Pointer:
        if isinstance(count, slice | tuple) or is_float(data_of(count).dtype):
            raise TypeError(f"`{self.allocation.name}` is flat: a thread indexes it with one integer, not {count!r}")
        steps = converted(count, _INDEX)
        if self.unit != self.element.itemsize:
            steps = steps * (self.element.itemsize // self.unit)
        return self.at(self.offset + steps if self.offset.ndim or self.offset else steps)

    __radd__ = __add__

    def __sub__(self, count: Any) -> Pointer:
        return self + Value(-converted(count, _INDEX))

    def __getitem__(self, index: Any) -> Value:
        return self.__add__(index).load("Load", Way.READ)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.__add__(index).store("Store", Way.WRITE, value)

    def __eq__(self, other: object) -> bool:
        raise TypeError("addresses cannot be compared; compare their indices")

    def __iter__(self) -> Any:
        raise TypeError(f"`{self.allocation.name}` is an address and has no length; pass that as an argument too")

    def load(self, name: str, way: Way) -> Value:
        access = self.access(name, way)
        loaded = access.cells[access.elements]
        return access.result(loaded.copy() if isinstance(access.elements, slice) else loaded)

    def store(self, name: str, way: Way, value: Any) -> None:
        access = self.access(name, way)
        access.cells[access.elements] = access.operand(value)

    def access(self, name: str, way: Way) -> Access:
        """Check, time and log one access by each running thread."""
        grid, allocation, size = current_grid(), self.allocation, self.element.itemsize
        source = Source(name, grid.site(), way, allocation, -allocation.address % size, size)
        cells, threads, valid = _elements(allocation.bytes, source).view(self.element), grid.threads, None
        index = self.offset if self.offset.ndim else np.full(len(threads), self.offset)
        if self.unit != size or source.start:
            index = self._aligned(grid, source, index * self.unit)
        elements = _condensed(index)
        grid.meter.access(source, elements)
        ends = index[[0, -1]] if isinstance(elements, slice) else index
        if int(ends.view(np.uint64).max()) >= len(cells):
            valid = self._inside(grid, name, index, len(cells))
            elements, threads = index[valid], threads[valid]
        grid.accesses(allocation).add(source, elements, threads)
        access = Access(cells, elements, valid)
        if allocation.fresh or allocation.marks is not None:
            _follow_definedness(grid, source, access)
        return access

    def _aligned(self, grid: Grid, source: Source, offsets: Array) -> Array:
        """The elements at these byte offsets."""
        index: Array = (offsets - source.start) // source.size
        is_off = index * source.size + source.start != offsets

        def describe(site: Site, who: str, position: int) -> Fault:
            where = f"{who} is at byte {offsets[position]} of `{self.allocation.name}`"
            message = f"{source.name} of {self.element} needs an address that is a multiple of {source.size} bytes"
            advice = "take the `view` of an aligned address and index that, or access the narrower type"
            return Fault("misaligned", "thread", message, [Label(site, where)], advice)

        if is_off.any():
            grid.report(is_off, describe)
        return index

    def _inside(self, grid: Grid, name: str, index: Array, count: int) -> Array:
        def describe(site: Site, who: str, position: int) -> Fault:
            holds = plural(count, f"{self.element} element")
            message = f"{name} is outside `{self.allocation.name}`, which holds {holds}"
            advice = "guard it with `if i < n:`, or loop with `for i in simt.grid_range(n):`"
            return Fault(
                "out-of-bounds", "thread", message, [Label(site, f"element {index[position]} in {who}")], advice
            )

        valid: Array = (index >= 0) & (index < count)
        grid.report(~valid, describe)
        return valid

    def __repr__(self) -> str:
        return f"a {self.element} pointer into `{self.allocation.name}`"


class Access(NamedTuple):
    """`cells[elements]` belong to the threads that are `valid`, which None says all are."""

    cells: Array
    elements: Elements
    valid: Array | None

    def operand(self, value: Any) -> Any:
        data = converted(value, self.cells.dtype)
        return data[self.valid] if self.valid is not None and data.ndim else data

    def result(self, data: Array) -> Value:
        if self.valid is None:
            return Value(data)
        padded = np.zeros(len(self.valid), data.dtype)
        padded[self.valid] = data
        return Value(padded)


def _elements(plane: Array, source: Source) -> Array:
    """Of an allocation's bytes, or one of their shadows, the part that holds whole elements."""
    return plane[source.start : source.start + max(len(plane) - source.start, 0) // source.size * source.size]


def _condensed(index: Array) -> Elements:
    first, last = int(index[0]), int(index[-1])
    is_run = last - first == len(index) - 1 and (index[1:] > index[:-1]).all()
    return slice(first, last + 1) if is_run else index


def _follow_definedness(grid: Grid, source: Source, access: Access) -> None:
    allocation, index = source.allocation, access.elements
    is_store = source.way in (Way.WRITE, Way.ATOMIC_WRITE)
    if isinstance(index, slice) and allocation.marks is None:
        span = source.start + index.start * source.size, source.start + index.stop * source.size
        if is_store:
            allocation.define(*span)
        if is_store or not allocation.has_fresh(*span):
            return
    # Each shadow, and what it holds for a defined byte.
    shadows = (allocation.written() if allocation.fresh else None, True), (allocation.marks, 0)
    for plane, defined in shadows:
        if plane is not None:
            rows = _elements(plane, source).reshape(-1, source.size)
            if not is_store and (is_undefined := rows[index] != defined).any():
                _report_undefined(grid, source, access, is_undefined.any(axis=1))
            if source.way.is_write:
                rows[index] = defined


def _report_undefined(grid: Grid, source: Source, access: Access, is_undefined: Array) -> None:
    """A thread's registers are scalars, so undefined bytes count as used once they are loaded."""
    allocation, element = source.allocation, as_array(access.elements)[is_undefined.argmax()]

    def describe(site: Site, who: str, _: int) -> Fault:
        origin = [Label(allocation.region.memory.site, "allocated here")] if allocation.region else []
        return Fault(
            "uninitialized-read",
            "thread",
            f"{source.name} reads elements of `{allocation.name}` that hold no defined value",
            [Label(site, f"element {element} in {who}"), *origin],
            "write these elements first, with `memset` or an earlier launch",
            ["new device memory is not cleared, and what a kernel copies out of unwritten UB is undefined too"],
        )

    grid.report(access.result(is_undefined).data, describe)
