"""`thread-race`: two threads of one launch touch the same bytes, one of them writes, and not both are atomic.

Nothing orders the threads of a launch, so the answer depends only on who touched what. Logging an access keeps a
reference to its indices and no more. Only memory whose uses can conflict is looked at, when the launch ends.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from npusim.dtypes import Array
from npusim.machine.gm import Allocation
from npusim.machine.log import ATOMIC, READS, WRITES
from npusim.machine.tasks import Ranges, Use
from npusim.report.faults import Collector, Fault, Label
from npusim.report.source import Site

# One for each thread. Neighbouring threads often take neighbouring elements, which a slice says in less.
Elements = Array | slice

# An access sorts as one integer: its element above its thread.
THREAD_BITS = 27
THREAD_MASK = (1 << THREAD_BITS) - 1
# A log is condensed when it has grown by this many accesses. A step counts as some more, for what it takes to hold.
MOST_LOGGED = 1 << 25
STEP_WEIGHT = 32


class Way(enum.Enum):
    READ = "reads"
    WRITE = "writes"
    ATOMIC_READ = "reads atomically"
    ATOMIC_WRITE = "writes atomically"
    ATOMIC_UPDATE = "updates atomically"

    def __init__(self, verb: str) -> None:
        self.is_write, self.is_atomic = not verb.startswith("reads"), verb.endswith("atomically")

    def conflicts_with(self, other: Way) -> bool:
        return (self.is_write or other.is_write) and not (self.is_atomic and other.is_atomic)


class Source(NamedTuple):
    """One instruction of the kernel. Its elements have `size` bytes each, from byte `start` of the allocation."""

    name: str
    site: Site
    way: Way
    allocation: Allocation
    start: int
    size: int

    @property
    def first_element(self) -> int:
        """Counted in the whole block of memory, which other arguments may share."""
        return (self.allocation.offset + self.start) // self.size


class Owners(NamedTuple):
    """The elements that a source touched, ascending, and the lowest and the highest thread that did."""

    elements: Array
    lowest: Array
    highest: Array


def thread_name(thread: int, block_dim: int) -> str:
    return f"thread {thread % block_dim} of block {thread // block_dim}"


def as_array(elements: Elements) -> Array:
    return np.arange(elements.start, elements.stop) if isinstance(elements, slice) else elements


class ThreadAccesses:
    """What the threads of a launch did to one block of memory."""

    def __init__(self, blocks: int, block_dim: int) -> None:
        self._block_dim, self._grid_size = block_dim, blocks * block_dim
        self._log: dict[Source, list[tuple[Elements, Array]]] = {}
        self._room = MOST_LOGGED

    def add(self, source: Source, elements: Elements, threads: Array) -> None:
        if len(threads):
            self._log.setdefault(source, []).append((elements, threads))
            self._room -= len(threads) + STEP_WEIGHT
        if self._room < 0:
            self._condense()

    def _condense(self) -> None:
        """Two threads of each element are enough to show any race, which bounds the log of a long kernel."""
        self._room = MOST_LOGGED
        for source in self._log:
            owners = self._owners(source)
            elements = owners.elements - source.first_element
            self._log[source] = [(elements, owners.lowest), (elements, owners.highest)]
            self._room += len(owners.elements)

    def _owners(self, source: Source) -> Owners:
        keys = np.concatenate([as_array(elements) << THREAD_BITS | threads for elements, threads in self._log[source]])
        keys.sort()
        elements = keys >> THREAD_BITS
        firsts = np.flatnonzero(np.diff(elements, prepend=-1))
        lasts = np.append(firsts[1:], len(keys)) - 1
        return Owners(elements[firsts] + source.first_element, keys[firsts] & THREAD_MASK, keys[lasts] & THREAD_MASK)

    def _is_shared_out(self, sources: set[Source]) -> bool:
        """Whether each element belongs to one thread, as in a grid-stride loop. This spares the sort."""
        shifts = set()
        for source in sources:
            for elements, threads in self._log[source]:
                if isinstance(elements, slice) and threads[-1] - threads[0] == len(threads) - 1:
                    shift = elements.start - int(threads[0])
                else:
                    distance = as_array(elements) - threads
                    distance -= (shift := int(distance[0]))
                    if (distance // self._grid_size * self._grid_size != distance).any():
                        return False
                shifts.add((source.size, (shift + source.first_element) % self._grid_size))
        return len(shifts) == 1

    def uses(self) -> Iterator[Use]:
        """For the check between streams."""
        for source, steps in self._log.items():
            mode = READS if not source.way.is_write else ATOMIC if source.way.is_atomic else WRITES
            footprint = partial(_bytes, [elements for elements, _ in steps], source.start, source.size)
            yield Use(source.allocation, mode, source.site, 0, source.allocation.size, footprint)

    def _suspects(self) -> Iterator[tuple[Source, Source]]:
        sources = list(self._log)
        for position, later in enumerate(sources):
            yield from ((one, later) for one in sources[: position + 1] if one.way.conflicts_with(later.way))

    def report(self, findings: Collector) -> None:
        pairs = list(self._suspects())
        sources = {source for pair in pairs for source in pair}
        if not pairs or self._is_shared_out(sources):
            return
        owners = {source: self._owners(source) for source in sources}
        for pair in pairs:
            narrow, wide = sorted(pair, key=lambda source: source.size)
            clashes = _clashes(owners[narrow], owners[wide], wide.size // narrow.size)
            if len(clashes):
                element, *threads = clashes[0].tolist()
                threads = threads if narrow is pair[0] else threads[::-1]
                describe = partial(self._race, pair, threads, element * narrow.size)
                findings.add(pair, describe, threads[1] // self._block_dim, len(clashes))

    def _race(self, pair: tuple[Source, Source], threads: list[int], byte: int) -> Fault:
        (earlier, later), allocation = pair, pair[1].allocation
        element = max(byte - allocation.offset, 0) // allocation.dtype.size
        first, second = (
            f"{thread_name(thread, self._block_dim)} {source.way.value}"
            for source, thread in zip(pair, threads, strict=True)
        )
        labels = [Label(later.site, second), Label(earlier.site, first)]
        return Fault(
            "thread-race",
            f"line {earlier.site.line}",
            f"two threads use element {element} of `{allocation.name}` in no fixed order: "
            f"{later.name} meets {'itself' if earlier is later else earlier.name}",
            [Label(later.site, f"{first} and {second}")] if earlier.site is later.site else labels,
            "give each element to one thread, make both accesses atomic, or split the work into two launches",
            ["threads run in any order, even those of one warp; only the end of a launch orders them"],
        )


def _bytes(steps: list[Elements], start: int, size: int) -> Ranges:
    pieces = [([one.start], [one.stop]) if isinstance(one, slice) else (one, one + 1) for one in steps]
    starts, ends = (np.concatenate(edges) * size + start for edges in zip(*pieces, strict=True))
    return starts, ends


def _clashes(narrow: Owners, wide: Owners, ratio: int) -> Array:
    """Rows of a narrow element and two different threads: one that touched it, and one the wide element around it."""
    around = narrow.elements // ratio
    match = np.searchsorted(wide.elements, around).clip(max=len(wide.elements) - 1)
    lowest, highest = wide.lowest[match], wide.highest[match]
    is_low_pair = narrow.lowest != highest
    rows = np.flatnonzero((wide.elements[match] == around) & (is_low_pair | (narrow.highest != lowest)))
    threads = np.where(is_low_pair[rows], [narrow.lowest[rows], highest[rows]], [narrow.highest[rows], lowest[rows]])
    return np.column_stack([narrow.elements[rows], *threads])
