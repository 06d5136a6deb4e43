"""A core's unified buffer, its definedness shadow, and the regions that tensors name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npusim.dtypes import DataType
from npusim.report.source import Param, Site

if TYPE_CHECKING:
    from npusim.machine.log import Access, Op

# Larger than any chip's UB, so that a kernel which overflows UB can run on and show its other faults.
BACKING_SIZE = 1 << 20
ZEROS = memoryview(bytes(BACKING_SIZE))
ONES = memoryview(b"\xff" * BACKING_SIZE)
NO_SLOT = -1


class UnifiedBuffer:
    """The UB of whichever core is running.

    All cores share these planes, so that a decoded instruction's views serve every block. A core that has to wait
    takes a copy with it.
    """

    def __init__(self) -> None:
        self.data = bytearray(BACKING_SIZE)
        # A set bit here says that the same bit of `data` is undefined.
        self.undefined = bytearray(ONES)
        # For undefined bytes: which instruction first consumed them, or 0 if none has yet.
        self.origin = bytearray(BACKING_SIZE)
        self.has_origins = False
        self.extent = 0

    def is_defined(self, lo: int, hi: int) -> bool:
        """Searching is twice as fast as comparing, and bytes are partly defined only once lanes have been followed."""
        return self.undefined.startswith(ZEROS[lo:hi], lo) if self.has_origins else self.undefined.find(255, lo, hi) < 0

    def forget(self, lo: int, hi: int) -> None:
        """Make a range as undefined as fresh memory."""
        memoryview(self.undefined)[lo:hi] = ONES[: max(hi - lo, 0)]
        if self.has_origins:
            memoryview(self.origin)[lo:hi] = ZEROS[lo:hi]

    def reset(self) -> None:
        self.forget(0, self.extent)
        self.has_origins = False

    def save(self) -> list[bytearray]:
        return [plane[: self.extent] for plane in (self.data, self.undefined, self.origin)]

    def restore(self, saved: list[bytearray]) -> None:
        self.has_origins = True
        self.forget(len(saved[0]), self.extent)
        for plane, contents in zip((self.data, self.undefined, self.origin), saved, strict=True):
            plane[: len(contents)] = contents


class Buffer:
    """A region that the kernel set aside: a queue's slot, a TBuf, or a tensor at a fixed address."""

    __slots__ = ("address", "end", "param", "places", "route", "scratch", "site", "slot")

    def __init__(self, address: int, end: int, site: Site, slot: int, param: Param | None) -> None:
        self.address, self.end, self.site, self.slot, self.param = address, end, site, slot, param
        self.places: dict[tuple[int, int, DataType], Place] = {}
        # These two only explain findings. For a slot: the pipe that fills it and the pipe that empties it.
        self.route: tuple[int, int] | None = None
        # The last use of it as a work buffer since it was handed out.
        self.scratch: tuple[Op, Access] | None = None

    @property
    def name(self) -> str:
        """The queue or TBuf that its call was given, or else the variable that took the call's result."""
        return self.site.name(self.param) if self.param else self.site.assigned_name() or "the buffer"

    def place(self, address: int, end: int, dtype: DataType) -> Place:
        key = address, end, dtype
        return self.places.get(key) or self.places.setdefault(key, Place(self, address, end, dtype))


class Place:
    """What a LocalTensor points at. Equal places are one object, so decoded instructions are found by identity."""

    __slots__ = ("address", "buffer", "dtype", "end", "tails")

    def __init__(self, buffer: Buffer, address: int, end: int, dtype: DataType) -> None:
        self.buffer, self.address, self.end, self.dtype = buffer, address, end, dtype
        self.tails: dict[int, Place] = {}

    def tail(self, offset: int) -> Place:
        """The place `offset` elements further on."""
        place = self.tails.get(offset)
        if place is None:
            address = self.address + offset * self.dtype.size
            place = self.tails[offset] = self.buffer.place(address, self.end, self.dtype)
        return place
