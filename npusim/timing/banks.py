"""UB bank conflicts, from the real addresses of a vector instruction's operands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npusim.chips import Banks
from npusim.machine.lanes import BLOCK, Lanes, round_up

# Strides repeat their pattern, so a few repeats stand for all. The first has no earlier write to meet.
SAMPLED_REPEATS = 5


class Pattern(NamedTuple):
    """The blocks that one operand touches in each sampled repeat, counted from its own first block."""

    block: int
    is_write: bool
    offsets: tuple[tuple[int, ...], ...]


class Banked(NamedTuple):
    """What decides a vector op's conflicts. `rate` and `conflicted` are from its row of the chip's file."""

    repeats: int
    rate: float
    conflicted: float
    patterns: tuple[Pattern, ...]

    def extra_cycles(self, banks: Banks) -> int:
        return round(self.repeats * (_cycles_per_repeat(banks, self.rate, self.conflicted, self.patterns) - self.rate))

    def moved(self, first: int, blocks: int) -> Banked:
        """With every operand at or above block `first` moved up."""
        moved = (one._replace(block=one.block + blocks * (one.block >= first)) for one in self.patterns)
        return self._replace(patterns=tuple(moved))

    def widened(self, block: int, stride: int) -> Banked:
        """With one more block in each row, of `stride` blocks, of the operands at `block`."""

        def widen(one: Pattern) -> Pattern:
            return one._replace(offsets=tuple(tuple(at + at // stride for at in row) for row in one.offsets))

        return self._replace(patterns=tuple(widen(one) if one.block == block else one for one in self.patterns))


@lru_cache(maxsize=1024)
def _dense_offsets(size: int, per_repeat: int) -> tuple[tuple[int, ...], ...]:
    starts = range(0, size, per_repeat)
    return tuple(tuple(range(start // BLOCK, -(-min(start + per_repeat, size) // BLOCK))) for start in starts)


def pattern(lanes: Lanes, is_write: bool, repeats: int, width: int) -> Pattern:
    """`width` is the lanes of a full repeat. An operand that has another number is shared out evenly."""
    count = lanes.count
    per_repeat = width if len(lanes.shape) == 1 and -(-count // width) == repeats else -(-count // repeats)
    sampled = min(count, SAMPLED_REPEATS * per_repeat)
    if lanes.is_dense:
        size = lanes.dtype.itemsize
        return Pattern(lanes.address // BLOCK, is_write, _dense_offsets(round_up(sampled * size), per_repeat * size))
    blocks = (lanes.addresses().ravel()[:sampled] - lanes.address) // BLOCK
    rows = np.split(blocks, range(per_repeat, sampled, per_repeat))
    return Pattern(lanes.address // BLOCK, is_write, tuple(tuple(set(row.tolist())) for row in rows))


@lru_cache(maxsize=4096)
def _cycles_per_repeat(banks: Banks, rate: float, conflicted: float, patterns: tuple[Pattern, ...]) -> float:
    def touched(repeat: int, is_write: bool) -> set[int]:
        rows = ((one.block, one.offsets[repeat : repeat + 1]) for one in patterns if one.is_write == is_write)
        return {first + offset for first, offsets in rows for row in offsets for offset in row}

    def bank(block: int) -> tuple[int, int]:
        return block % banks.groups, block * BLOCK // banks.interleave % banks.per_group

    def crowding(ports: Iterable[object]) -> int:
        return max(Counter(ports).values(), default=0)

    cycles, last_written = [], set[tuple[int, int]]()
    for repeat in range(max(len(one.offsets) for one in patterns)):
        read, written = ([*map(bank, touched(repeat, is_write))] for is_write in (False, True))
        reads = crowding(read if banks.reads_per_group > 1 else (group for group, _ in read))
        # A repeat's write trails its reads by one repeat, and a bank cannot do both in a cycle.
        collision = banks.read_meets_write if last_written.intersection(read) else 0
        cycles.append(max(rate, reads, conflicted * (reads > 1), crowding(group for group, _ in written), collision))
        last_written = set(written)
    steady = cycles[1:] or cycles
    return sum(steady) / len(steady)
