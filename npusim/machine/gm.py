"""Global memory: allocations, and the windows that kernels open on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npusim.dtypes import Array, DataType
from npusim.machine.fresh import Fresh
from npusim.machine.lanes import round_up
from npusim.machine.log import GlobalAccess, Op
from npusim.machine.memory import Region, UndefinedStore
from npusim.report.source import Site

FIRST_ADDRESS = 1 << 36
# Allocations lie this far apart, so that an address near one can only be meant for it.
GUARD = 1 << 24
KEPT_ALIGNMENT = 512
# A store with more bursts than this counts as scattered.
FEW_BURSTS = 8


class Allocation:
    """One array argument of a task: an address, a size and a buffer. The bound is its own size, with no padding.

    It is a host array, or has a `region` of memory that outlives the task and that other arguments may share.
    Only then can bytes be *fresh*, that is, never written. While `fresh` is not None, whatever reads asks
    `has_fresh`, and whatever writes calls `define`; scattered access reads and sets the flags of `written()` instead.
    """

    __slots__ = (
        "address",
        "aliases",
        "bytes",
        "dtype",
        "fresh",
        "marks",
        "name",
        "offset",
        "region",
        "size",
        "stores",
        "view",
    )

    def __init__(self, name: str, address: int, buffer: Array, dtype: DataType) -> None:
        self.name, self.address, self.dtype = name, address, dtype
        self.bytes: Array = buffer.reshape(-1).view(np.uint8)
        self.view = self.bytes.data
        self.size = len(self.bytes)
        # Per byte, once any is undefined: its mark, below the index into `stores` of the instruction that stored it.
        self.marks: Array | None = None
        self.stores: list[UndefinedStore] = []
        self.region: Region | None = None
        self.offset = 0
        self.fresh: Fresh | None = None
        # While the task runs: its arguments that share bytes with this one, and this one.
        self.aliases: Sequence[Allocation] = ()

    @classmethod
    def of_region(cls, name: str, base: int, region: Region, dtype: DataType) -> Allocation:
        """Its address is just above `base`, and as aligned as the real one."""
        memory = region.memory
        address = base + (memory.address + region.offset) % KEPT_ALIGNMENT
        allocation = cls(name, address, memory.bytes[region.offset : region.end], dtype)
        allocation.region, allocation.offset, allocation.stores = region, region.offset, memory.heap.stores
        return allocation

    def attach(self, arguments: Sequence[Allocation]) -> None:
        """As its task starts: take the memory's shadows, unless this part of it is wholly defined."""
        if self.region:
            memory, lo, hi = self.region.memory, self.offset, self.region.end
            self.fresh = memory.fresh if memory.fresh and memory.fresh.any(lo, hi) else None
            self.marks = memory.marks_for_writing(lo, hi) if memory.has_marks(lo, hi) else None
            self.aliases = [
                other
                for other in arguments
                if other.region and other.region.memory is memory and other.offset < hi and lo < other.region.end
            ]

    def detach(self) -> None:
        if self.region:
            self.region.memory.settle(self.marks is not None)
            self.fresh, self.marks, self.aliases = None, None, ()

    def has_fresh(self, start: int, end: int) -> bool:
        return self.fresh is not None and self.fresh.any(self.offset + start, self.offset + end)

    def define(self, start: int, end: int) -> None:
        if self.fresh:
            self.fresh.assign(self.offset + start, self.offset + end, False)

    def define_bursts(self, start: int, access: GlobalAccess) -> None:
        """The part of them that is inside."""
        if access.bursts > FEW_BURSTS and start >= 0 and start + access.span <= self.size:
            np.ndarray((access.bursts, access.length), np.bool_, self.written(), start, (access.pitch, 1))[:] = True
            return
        for burst in range(access.bursts):
            first = start + burst * access.pitch
            if first < self.size and first + access.length > 0:
                self.define(max(first, 0), min(first + access.length, self.size))

    def written(self) -> Array:
        """One flag per byte. It costs as much memory as the bytes that are set."""
        assert self.fresh
        return self.fresh.written()[self.offset : self.offset + self.size]

    def open_marks(self) -> Array:
        """`marks`, made if need be. The system backs only the pages that get written."""
        for alias in self.aliases:
            assert alias.region
            alias.marks = alias.region.memory.marks_for_writing(alias.offset, alias.region.end)
        if self.marks is None:
            self.marks = np.zeros(self.size, np.uint32)
        return self.marks

    def note_undefined_store(self, op: Op, block: int) -> int:
        """Count a store of undefined bytes, and give the upper half of their marks."""
        self.open_marks()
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
    """A place in GM, as instructions take it. `raw`, the part that decoding depends on, is its type and L2 hint."""

    __slots__ = ("offset", "raw", "window")
    offset: int
    raw: GlobalPlace
    window: Window


class GlobalPlace:
    """Stands for any GM operand of one type while an instruction is decoded. The address comes at run time."""

    __slots__ = ("dtype", "reads_bypass_l2", "writes_bypass_l2")

    def __init__(self, dtype: DataType, reads_bypass_l2: bool = False, writes_bypass_l2: bool = False) -> None:
        self.dtype, self.reads_bypass_l2, self.writes_bypass_l2 = dtype, reads_bypass_l2, writes_bypass_l2
