"""Recording what one block's instructions do to memory.

Every instruction ends in the launch's log, so a log that reports its rows sees them all, and a launch with the plain
log pays nothing. UB is compared with a copy of itself, so no instruction has to say what it has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.core import running
from npusim.machine.lanes import BLOCK, Footprint
from npusim.machine.launch import Launch
from npusim.machine.ub import BACKING_SIZE
from npusim.report.trace import Patch

# Of a GM operand, only the start of the first burst is kept: the UB operand has all of it.
MOST_GM_BYTES = 1024
# What an instruction, or a patch, takes from the budget besides its bytes.
OVERHEAD = 128
ALL_UNDEFINED = 0xFF


class _ReportingLog(list[int]):
    announce: Callable[[Sequence[int]], None]

    def append(self, row: int) -> None:
        self.extend((row,))

    def extend(self, rows: Iterable[int]) -> None:
        rows = tuple(rows)
        self.announce(rows)
        super().extend(rows)


class _ReportingSteps(dict[Hashable, Any]):
    """An instruction looks its step up just before it runs."""

    announce: Callable[[], None]

    def get(self, key: Hashable, default: Any = None) -> Any:
        self.announce()
        return super().get(key, default)


def _patch(memory: str, start: int, data: Array, undefined: Array) -> Patch:
    values = b"" if undefined.min() == ALL_UNDEFINED else (data & ~undefined).tobytes()
    return Patch(memory, start, values, undefined.tobytes() if undefined.any() else b"")


class ValueRecorder:
    """Enter it before the launch runs. `patches` is by the number of the row; `room` is what is left of the budget."""

    def __init__(self, launch: Launch, block: int, room: int) -> None:
        self._launch, self._block, self.room = launch, block, room
        self.patches: dict[int, list[Patch]] = {}
        ub = launch.cache.ub
        self._planes = [np.frombuffer(plane, np.uint8) for plane in (ub.data, ub.undefined)]
        self._seen = [np.zeros(BACKING_SIZE, np.uint8), np.full(BACKING_SIZE, ALL_UNDEFINED, np.uint8)]
        # The patches of the row that is answerable for changes, and whether that row may still make some.
        self._latest: list[Patch] = []
        self._is_open = False
        self._scalar_store: int | None = None

    def __enter__(self) -> Self:
        rows, steps = _ReportingLog(), _ReportingSteps(self._launch.cache.ready)
        rows.announce, steps.announce = self._take_rows, self._close_row
        self._launch.log, self._launch.cache.ready = rows, steps
        return self

    def __exit__(self, *exception: object) -> None:
        self._launch.cache.ready = dict(self._launch.cache.ready)

    def _take_rows(self, rows: Sequence[int]) -> None:
        if self.room <= 0 or running.core.block != self._block:
            return
        ops = [self._launch.cache.table.op_of(row) for row in rows]
        if ops[0].kind in (log.SWITCH, log.BEGIN):  # UB still is another core's.
            return
        if not any(op.kind == log.EXECUTE and op.accesses for op in ops):
            self._close_row()
        for number, (row, op) in enumerate(zip(rows, ops, strict=True), self._launch.rows):
            self._latest = self.patches[number] = []
            self.room -= OVERHEAD
            # These three are logged before they take effect, and all others after.
            is_scalar_store = bool(op.gm and op.gm.is_write and op.pipe == log.S)
            self._is_open = op.kind == log.SCALAR or op.slot_effect == log.TAKES_SLOT or is_scalar_store
            if is_scalar_store:
                self._scalar_store = row
            elif op.gm:
                self._sample_gm(row)
            if op.kind == log.EXECUTE and op.accesses:
                self._compare_ub()

    def _close_row(self) -> None:
        if self._is_open and running.core.block == self._block:
            self._is_open = False
            self._compare_ub()
            if self._scalar_store is not None:
                self._sample_gm(self._scalar_store)
                self._scalar_store = None

    def _keep(self, patch: Patch) -> None:
        self._latest.append(patch)
        self.room -= OVERHEAD + max(len(patch.data), len(patch.undefined))

    def _compare_ub(self) -> None:
        extent = self._launch.cache.ub.extent
        data, undefined, old_data, old_undefined = (plane[:extent] for plane in (*self._planes, *self._seen))
        changed = np.flatnonzero((data ^ old_data) & ~undefined | undefined ^ old_undefined)
        if len(changed):
            for lo, hi in Footprint.of_pieces(changed, BLOCK).as_runs().tolist():
                old_data[lo:hi], old_undefined[lo:hi] = data[lo:hi] & ~undefined[lo:hi], undefined[lo:hi]
                self._keep(_patch("UB", lo, data[lo:hi], undefined[lo:hi]))

    def _sample_gm(self, row: int) -> None:
        access = self._launch.cache.table.op_of(row).gm
        assert access
        for allocation in self._launch.allocations:
            start = (row & log.ARG_MASK) - allocation.address
            lo, hi = max(start, 0), min(start + min(access.length, MOST_GM_BYTES), allocation.size)
            if lo < hi:
                undefined = np.zeros(hi - lo, np.uint8)
                if allocation.marks is not None:
                    undefined[allocation.marks[lo:hi] != 0] = ALL_UNDEFINED
                if allocation.fresh:
                    undefined[allocation.fresh.at(allocation.offset + np.arange(lo, hi))] = ALL_UNDEFINED
                self._keep(_patch("GM", lo, allocation.bytes[lo:hi], undefined))
