"""The instruction trace as data. The listing and the Perfetto file are views of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

LANES = "SCALAR", "MTE2", "VECTOR", "MTE3"
DEFAULT_STREAM = "the default stream"


class Operand(NamedTuple):
    name: str
    memory: str
    is_write: bool
    # UB addresses, or for GM offsets into the kernel's argument.
    start: int
    end: int
    pieces: int = 1
    is_outside: bool = False

    @property
    def alignment(self) -> int:
        """The largest power of two, up to 512, that divides the start."""
        return min(self.start & -self.start or 512, 512)

    def __str__(self) -> str:
        pieces = f" in {self.pieces} pieces" if self.pieces > 1 else ""
        return (
            f"{'W' if self.is_write else 'R'} {self.name} {self.memory}[{self.start:#x}:{self.end:#x}]{pieces} "
            f"@{self.alignment}{' OUT OF BOUNDS' if self.is_outside else ''}"
        )


class Event(NamedTuple):
    start: int
    end: int
    core: int
    block: int
    lane: str
    name: str
    file: str
    line: int
    operands: tuple[Operand, ...] = ()
    detail: str = ""
    # A set and the wait that consumes it have the same `link`.
    sets: int | None = None
    waits: int | None = None
    faults: tuple[str, ...] = ()

    def describe(self) -> str:
        return ", ".join([*map(str, self.operands), *filter(None, [self.detail])])


class Placement(NamedTuple):
    """Where and when a task ran. Times are nanoseconds on its device's own clock."""

    device: int
    stream: str
    start: int
    end: int
    file: str
    line: int
    # The physical core behind each of a kernel's cores. Other tasks have none.
    cores: tuple[int, ...]
    number: int
    # For a wait: the number of the task that ended it.
    released_by: int | None


class LaunchTrace(NamedTuple):
    """One task of a stream. Only a kernel has events."""

    kernel: str
    clock_mhz: int
    time_us: float
    events: Callable[[], Iterator[Event]]
    # Instructions past the limit of what is recorded.
    dropped: int
    placement: Placement
