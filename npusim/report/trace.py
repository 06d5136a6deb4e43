"""The instruction trace as data. The listing and the Perfetto file are views of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

LANES = "SCALAR", "MTE2", "VECTOR", "MTE3"
DEFAULT_STREAM = "the default stream"
# Values are recorded until a device's trace holds this many bytes of them.
MOST_VALUE_BYTES = 4 << 20

# "scalar" is a run of scalar accesses to UB.
Action = Literal["work", "scalar", "set", "wait", "barrier"]
Runs = tuple[tuple[int, int], ...]


class Area(NamedTuple):
    """A buffer of UB, or a kernel's argument in GM. `slot` is a queue buffer's number in its core, or -1."""

    memory: str
    name: str
    start: int
    end: int
    slot: int = -1


class Patch(NamedTuple):
    """What some bytes hold after an instruction. A set bit of `undefined` marks the same bit of `data`.

    `data` is empty if all is undefined, and `undefined` if nothing is. A GM patch is of the instruction's GM operand.
    """

    memory: str
    start: int
    data: bytes
    undefined: bytes


class Operand(NamedTuple):
    name: str
    memory: str
    is_write: bool
    # UB addresses, or for GM offsets into the kernel's argument.
    start: int
    end: int
    pieces: int = 1
    is_outside: bool = False
    area: Area | None = None
    dtype: str = "uint8"
    # Counted from `start`: its pieces, if they are several but not too many to list; and what a padded copy fills in.
    runs: Runs = ()
    padding: Runs = ()
    # Where its tensor ends, if that is before the end of its area.
    limit: int | None = None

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
    action: Action = "work"
    # When the scalar unit handed it to its pipe, or 0 if that is not known.
    issued: int = 0
    flag: str = ""
    # For a queue's call: the slot that it is about.
    slot: int = -1
    bank_conflict_cycles: int = 0
    # None if its values were not recorded.
    patches: tuple[Patch, ...] | None = None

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
    # About how many events it has.
    size: int = 0
