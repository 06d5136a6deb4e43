"""Global memory: allocations, and the windows that kernels open on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npusim.dtypes import Array, DataType
from npusim.machine.lanes import round_up
from npusim.machine.log import Op
from npusim.report.source import Site

FIRST_ADDRESS = 1 << 36
# Allocations lie this far apart, so that an address near one can only be meant for it.
GUARD = 1 << 24


class UndefinedStore(NamedTuple):
    op: Op
    block: int
    times: int


class Allocation:
    """A device address, a size and a buffer. The bound is the size asked for, with no padding."""

    __slots__ = ("address", "bytes", "dtype", "marks", "name", "size", "stores", "view")

    def __init__(self, name: str, address: int, buffer: Array, dtype: DataType) -> None:
        self.name, self.address, self.dtype = name, address, dtype
        self.bytes: Array = buffer.reshape(-1).view(np.uint8)
        self.view = self.bytes.data
        self.size = len(self.bytes)
        # Per byte, once any is undefined: its mark, below the index into `stores` of the instruction that stored it.
        self.marks: Array | None = None
        self.stores: list[UndefinedStore] = []

    def note_undefined_store(self, op: Op, block: int) -> int:
        """Count a store of undefined bytes, and give the upper half of their marks."""
        if self.marks is None:
            self.marks = np.zeros(self.size, np.uint32)  # The system backs only the pages that get written.
        index = next((n for n, store in enumerate(self.stores) if store.op.site is op.site), len(self.stores))
        if index == len(self.stores):
            self.stores.append(UndefinedStore(op, block, 0))
        self.stores[index] = self.stores[index]._replace(times=self.stores[index].times + 1)
        return index << 16

    @property
    def next_address(self) -> int:
        return round_up(self.address + self.size, GUARD) + GUARD

    def logged_address(self, offset: int) -> int:
        """The address for the log, which is 0 if it is too wild to be traced back to this allocation."""
        return self.address + offset if -GUARD // 2 <= offset < self.size + GUARD // 2 else 0


class Window:
    """What SetGlobalBuffer declared. Offsets count bytes from the start of the allocation."""

    __slots__ = ("allocation", "declared_end", "dtype", "end", "site", "start")

    def __init__(self, allocation: Allocation, dtype: DataType, start: int, count: int | None, site: Site) -> None:
        self.allocation, self.dtype, self.start, self.site = allocation, dtype, start, site
        self.declared_end = None if count is None else start + count * dtype.size
        self.end = allocation.size if self.declared_end is None else min(allocation.size, self.declared_end)


class GlobalPointer:
    """A place in GM, as instructions take it. `raw`, the part that decoding depends on, is only the element type."""

    __slots__ = ("offset", "raw", "window")
    offset: int
    raw: GlobalPlace
    window: Window


class GlobalPlace:
    """Stands for any GM operand of one type while an instruction is decoded. The address comes at run time."""

    __slots__ = ("dtype",)

    def __init__(self, dtype: DataType) -> None:
        self.dtype = dtype
