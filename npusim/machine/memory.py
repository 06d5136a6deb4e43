"""Memory that outlives a launch: blocks of device memory or pinned host memory, and what limits their number."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from npusim.chips import Runtime
from npusim.dtypes import Array
from npusim.machine.codes import AclError, Code
from npusim.machine.decoded import UNKNOWN_ORIGIN, DecodeCache
from npusim.machine.fresh import Fresh
from npusim.machine.lanes import round_up
from npusim.machine.log import Op
from npusim.report.source import Site

FIRST_DEVICE_ADDRESS = 0x1240_0000_0000
SCAN_BYTES = 1 << 22
# New memory holds junk, so that a kernel which counts on zeros goes wrong. A large block is left untouched instead,
# because the system then backs only the pages that get written.
JUNK, MOST_JUNK_BYTES = 0xA5, 1 << 20


class UndefinedStore(NamedTuple):
    op: Op
    block: int
    times: int


class Quota:
    """Something of which the device has only so much. An owner's share comes back when it is collected."""

    def __init__(self, unit: str, code: Code) -> None:
        self.used, self._unit, self._code = 0, unit, code

    def take(self, owner: object, amount: int, limit: int) -> Callable[[], object]:
        """Gives the function that returns the share early."""
        if self.used + amount > limit:
            gc.collect()
        if self.used + amount > limit:
            message = (
                f"the device has {limit:,} {self._unit}, of which {self.used:,} are in use: no room for {amount:,}"
            )
            raise AclError(self._code, f"{message} more")
        self.used += amount
        return weakref.finalize(owner, self._give_back, amount)

    def _give_back(self, amount: int) -> None:
        self.used -= amount


class Memory:
    """One block from the allocator. Its bound is the size asked for."""

    def __init__(self, heap: Heap, address: int, size: int, site: Site, is_host: bool) -> None:
        self.heap, self.address, self.size, self.site, self.is_host = heap, address, size, site, is_host
        self.bytes: Array = np.empty(0, np.uint8)
        self.freed_at: Site | None = None
        self.release: Callable[[], object] = lambda: None
        # What is undefined: bytes never written, and marks as in Allocation. Each is None when there are none.
        self.fresh: Fresh | None = Fresh(size)
        self.marks: Array | None = None
        self._marked = size, 0

    @property
    def name(self) -> str:
        name = self.site.assigned_name()
        return f"`{name}`" if name else f"the array from line {self.site.line}"

    def free(self, site: Site) -> None:
        self.release()
        # Untouched zeros cost nothing, and let a use after this go on once it has been reported.
        self.freed_at, self.bytes, self.fresh, self.marks = site, np.zeros(self.size, np.uint8), None, None

    def forget(self, lo: int, hi: int) -> None:
        """Make a range as undefined as fresh memory."""
        self.fresh = self.fresh or Fresh(self.size, is_fresh=False)
        self.fresh.assign(lo, hi, True)

    def marks_for_writing(self, lo: int, hi: int) -> Array:
        if self.marks is None:
            self.marks, self._marked = np.zeros(self.size, np.uint32), (lo, hi)
            self.heap.marked.add(self)
        self._marked = min(self._marked[0], lo), max(self._marked[1], hi)
        return self.marks[lo:hi]

    def marked_pieces(self, lo: int, hi: int) -> Iterator[Array]:
        """Stretches of `marks` that together hold all marks of a range."""
        if self.marks is not None:
            lo, hi = max(lo, self._marked[0]), min(hi, self._marked[1])
            pieces = (self.marks[start : min(start + SCAN_BYTES, hi)] for start in range(lo, hi, SCAN_BYTES))
            yield from (piece for piece in pieces if piece.any())

    def has_marks(self, lo: int, hi: int) -> bool:
        return next(self.marked_pieces(lo, hi), None) is not None

    def settle(self, has_changed_marks: bool) -> None:
        """Drop the shadows that have nothing left to say."""
        if self.fresh and self.fresh.is_gone:
            self.fresh = None
        if has_changed_marks and not self.has_marks(0, self.size):
            self.marks = None


class Region(NamedTuple):
    memory: Memory
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


class Heap:
    """A device's allocator. Addresses are never reused, so one identifies its block for good."""

    def __init__(self) -> None:
        self.quota = Quota("bytes of memory", Code.OUT_OF_MEMORY)
        # What the marks of all its blocks refer to.
        self.stores: list[UndefinedStore] = []
        self.cache: DecodeCache | None = None
        self.marked: weakref.WeakSet[Memory] = weakref.WeakSet()
        self._next_address = FIRST_DEVICE_ADDRESS

    def allocate(self, size: int, site: Site, limits: Runtime, is_host: bool) -> Memory:
        if size <= 0:
            raise AclError(Code.INVALID_PARAM, "an allocation needs at least one byte")
        memory = Memory(self, self._next_address, size, site, is_host)
        reserved = round_up(size) + limits.allocation_padding
        if not is_host:
            memory.release = self.quota.take(memory, reserved, limits.memory_size)
        try:
            memory.bytes = np.full(size, JUNK, np.uint8) if size <= MOST_JUNK_BYTES else np.zeros(size, np.uint8)
        except MemoryError:
            memory.release()
            raise AclError(Code.OUT_OF_MEMORY, f"this computer has no room to simulate {size:,} more bytes") from None
        self._next_address += round_up(reserved, limits.allocation_alignment)
        return memory

    def use_cache(self, cache: DecodeCache) -> None:
        """Marks name their origins by a cache's numbers, so under another cache the origins are unknown."""
        if cache is not self.cache:
            self.cache = cache
            for memory in self.marked:
                for piece in memory.marked_pieces(0, memory.size):
                    piece[piece != 0] |= UNKNOWN_ORIGIN << 8
