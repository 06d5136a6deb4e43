"""The instruction log.

An op is what stays the same each time an instruction runs: its site, pipe, UB accesses and cost. A row of the log is
one integer, the op's number above ARG_BITS bits of argument. The analysis passes read ops from flat tables.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from npusim.dtypes import Array
from npusim.errors import InputError
from npusim.machine.lanes import Footprint
from npusim.machine.ub import Place
from npusim.report.source import Param, Site

S, V, MTE2, MTE3 = range(4)
PIPES = 4
PIPE_NAMES = "S", "V", "MTE2", "MTE3"
LANE_NAMES = "SCALAR", "VECTOR", "MTE2", "MTE3"

ARG_BITS = 40
ARG_MASK = (1 << ARG_BITS) - 1
MOST_OPS = 1 << 23

# What a row does, and what its argument holds.
EXECUTE = 0  # work on its pipe; the GM address, if it has a GM side
SCALAR = 1  # a run of scalar accesses to UB; count << RUN_BITS | address
SET = 2  # raise a flag once its pipe's work is done; slot << FLAG_BITS | flag
WAIT = 3  # hold its pipe until a flag is raised; slot << FLAG_BITS | flag
RELEASE = 4  # a SET that other cores can see; channel << FLAG_BITS | flag
ACQUIRE = 5  # a WAIT for such sets; channel << FLAG_BITS | flag
BARRIER = 6  # finish its pipe's earlier work
DRAIN = 7  # finish the earlier work of every pipe
FENCE = 8  # a set and its wait in one, from its pipe to its peer
FLUSH = 9  # write back and drop a scalar cache line; its address, or 0 for all lines
SWITCH = 10  # the rows that follow are this core's; core
BEGIN = 11  # a block starts on the core; block
END = 12  # the block is over

RUN_BITS = 20
FLAG_BITS = 12
FLAG_MASK = (1 << FLAG_BITS) - 1
IDS_PER_EVENT = 128
# Ids from here up are reserved against being picked by hand.
FIRST_RESERVED_ID = 6
NO_FLAG = 0
FIRST_CROSS_CORE_FLAG = PIPES * PIPES * IDS_PER_EVENT
FLAGS = FIRST_CROSS_CORE_FLAG + 256
SLOTS = 256
# A read of more than this is taken for data, never for a poll.
MOST_POLLED_BYTES = 4096

# What a queue call does to its slot.
TAKES_SLOT, FREES_SLOT = 1, 2

# How an op uses GM.
NO_GM, READS, WRITES, ATOMIC = range(4)

# Columns of OpTable.ops.
KIND, PIPE, PEER, CYCLES, SLOT_EFFECT, FIRST_ACCESS, END_ACCESS = range(7)
GM_USE, LENGTH, PITCH, BURSTS, CACHED, POLLS, BYPASSES_L2 = range(7, 14)
# Columns of OpTable.accesses. A contiguous access has no runs.
LO, HI, IS_WRITE, SLOT, FIRST_RUN, END_RUN = range(6)


def flag_number(source: int, target: int, event_id: int) -> int:
    return (source * PIPES + target) * IDS_PER_EVENT + event_id


def flag_pipes(flag: int) -> tuple[int, int]:
    return divmod(flag // IDS_PER_EVENT, PIPES)


def event_name(flag: int) -> str:
    return "_".join(PIPE_NAMES[pipe] for pipe in flag_pipes(flag))


def flag_text(flag: int) -> str:
    return f"{event_name(flag)} id {flag % IDS_PER_EVENT}"


class Access(NamedTuple):
    """One operand's bytes in UB. `place` is None for the reserved UB, which no tensor names."""

    param: Param | None
    place: Place | None
    footprint: Footprint
    is_write: bool
    # What the instruction asked for, if that reaches outside its buffer.
    unclipped: Footprint | None = None


class GlobalAccess(NamedTuple):
    """The GM side of an op: `bursts` pieces of `length` bytes, `pitch` apart, from the row's address."""

    param: Param
    use: int
    length: int
    pitch: int = 0
    bursts: int = 1
    cached: bool = False
    polls: bool = False
    bypasses_l2: bool = False

    @property
    def is_write(self) -> bool:
        return self.use != READS

    @property
    def span(self) -> int:
        return self.pitch * (self.bursts - 1) + self.length


@attrs.define(eq=False)
class Op:
    name: str
    site: Site
    kind: int
    pipe: int = S
    peer: int = S
    cycles: int = 0
    accesses: Sequence[Access] = ()
    gm: GlobalAccess | None = None
    slot_effect: int = 0
    # For a vector op: the timing model's account of how its operands fall on UB's banks.
    banked: Any = None
    # Set by OpTable.add: the row with an argument of 0, and the number of the first access.
    row: int = 0
    first_access: int = 0

    @property
    def pipe_name(self) -> str:
        return f"PIPE_{PIPE_NAMES[self.pipe]}"


class _Rows:
    """A table of integers that grows at its end."""

    def __init__(self, columns: int) -> None:
        self.array: Array = np.zeros((256, columns), np.int64)
        self.count = 0

    def extend(self, rows: Array | Sequence[Sequence[int]]) -> None:
        end = self.count + len(rows)
        if end > len(self.array):
            self.array = np.pad(self.array, ((0, end), (0, 0)))
        self.array[self.count : end] = rows
        self.count = end


_NO_GM = GlobalAccess(Param(0, ""), NO_GM, 0)


class OpTable:
    def __init__(self) -> None:
        self.records: list[Op] = []
        self.ops = _Rows(BYPASSES_L2 + 1)
        self.accesses = _Rows(END_RUN + 1)
        self.runs = _Rows(2)
        self.most_accesses = 1

    def add(self, op: Op) -> Op:
        if len(self.records) == MOST_OPS:
            raise InputError(f"a launch may use at most {MOST_OPS:,} distinct combinations of instruction and operands")
        op.row, op.first_access = len(self.records) << ARG_BITS, self.accesses.count
        self.records.append(op)
        if op.accesses:
            self.accesses.extend([self._access_row(access) for access in op.accesses])
            self.most_accesses = max(self.most_accesses, len(op.accesses))
        columns = op.kind, op.pipe, op.peer, op.cycles, op.slot_effect, op.first_access, self.accesses.count
        self.ops.extend([(*columns, *(op.gm or _NO_GM)[1:])])
        return op

    def _access_row(self, access: Access) -> tuple[int, ...]:
        footprint, first_run = access.footprint, self.runs.count
        if footprint.runs is not None:
            self.runs.extend(footprint.runs)
        slot = access.place.buffer.slot if access.place else -1
        return footprint.lo, footprint.hi, access.is_write, slot, first_run, self.runs.count

    def arrays(self) -> tuple[Array, Array, Array]:
        return self.ops.array, self.accesses.array, self.runs.array

    def op_of(self, row: int) -> Op:
        return self.records[row >> ARG_BITS]
