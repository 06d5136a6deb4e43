"""Moving bursts of bytes between GM and UB: the steps behind DataCopy and DataCopyPad."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npusim.checks import bounds, polls
from npusim.checks.undefined import fresh_marks, load_marks, store_marks
from npusim.dtypes import Array
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core
from npusim.machine.gm import Allocation, GlobalPointer
from npusim.machine.lanes import BYTE, Footprint, Lanes
from npusim.machine.ub import ZEROS

ATOMIC_OPERATIONS: dict[str, Callable[..., Array]] = {"add": np.add, "max": numbers.maximum, "min": numbers.minimum}


class Bursts(NamedTuple):
    """`count` pieces of `length` bytes. Pitches run from start to start; shifts are from the operands' addresses."""

    count: int  # type: ignore[assignment]
    length: int
    ub_pitch: int
    gm_pitch: int
    ub_shift: int = 0
    gm_shift: int = 0

    def in_ub(self, address: int) -> Lanes:
        return Lanes(address + self.ub_shift, BYTE, (self.count, self.length), (self.ub_pitch, 1))


def check_global(core: Core, op: log.Op, pointer: GlobalPointer, start: int, count: bounds.Count | None = None) -> bool:
    """Report what is wrong with an op's GM side, let a poll wait, and say whether it is all inside the allocation.

    What a plain store is about to write stops being fresh here. An atomic update of fresh bytes leaves them so.
    """
    assert op.gm
    window, end = pointer.window, start + op.gm.span
    is_inside = start >= 0 and end <= window.allocation.size
    if not is_inside or end > window.end:
        core.report((op.site, is_inside, start < 0), partial(bounds.gm_overrun, op, window, start, count, core.chip))
    if is_inside and op.gm.polls:
        polls.poll(core, op, window.allocation, start)
    if window.allocation.fresh and op.gm.use == log.WRITES:
        window.allocation.define_bursts(start, op.gm)
    return is_inside


class _Transfer(Step):
    """A copy has a quick way, for a sound call on defined bytes, and a careful one for all else."""

    __slots__ = (
        "bursts",
        "cache",
        "count",
        "is_contiguous",
        "is_plain",
        "lanes",
        "row",
        "shift",
        "span",
        "ub",
        "zeros",
    )

    def __init__(self, decoder: Decoder, gm_name: str, lanes: Lanes, bursts: Bursts, use: int) -> None:
        op, span = decoder.op, bursts.gm_pitch * (bursts.count - 1) + bursts.length
        is_poll = use == log.READS and bursts.count == 1 and span <= log.MOST_POLLED_BYTES and polls.spin_loop(op.site)
        place = decoder.arguments[gm_name]
        bypasses = place.reads_bypass_l2 if use == log.READS else place.writes_bypass_l2
        op.gm = log.GlobalAccess(decoder.param(gm_name), use, span, polls=bool(is_poll), bypasses_l2=bypasses)
        if bursts.count > 1 and bursts.gm_pitch > bursts.length:
            op.gm = op.gm._replace(length=bursts.length, pitch=bursts.gm_pitch, bursts=bursts.count)
        super().__init__(
            [decoder.cache.table.add(op)], decoder.cache.mode_number(decoder.next_modes), decoder.faults, gm_name
        )
        self.cache, self.count, self.lanes, self.bursts = decoder.cache, decoder.count, lanes, bursts
        self.row, self.shift, self.span = op.row, bursts.gm_shift, span
        self.is_plain = not (decoder.has_errors or is_poll or use == log.ATOMIC)
        self.is_contiguous = lanes.is_dense and span == lanes.count
        hull = slice(lanes.footprint.lo, lanes.footprint.hi)
        self.ub: Any = memoryview(decoder.data)[hull] if self.is_contiguous else lanes.load(decoder.data)
        self.zeros = ZEROS[: hull.stop - hull.start]

    def strided(self, array: Array, start: int) -> Array:
        """The bursts, in an array with one element per byte of the allocation."""
        size, bursts = array.itemsize, self.bursts
        return np.ndarray(self.lanes.shape, array.dtype, array, start * size, (bursts.gm_pitch * size, size))

    def gather(self, array: Array, start: int) -> Array:
        """A copy of the bursts, with zeros for what lies outside."""
        if start >= 0 and start + self.span <= len(array):
            return self.strided(array, start).copy()
        index, inside = self._index(array, start)
        values = np.zeros(index.shape, array.dtype)
        values[inside] = array[index[inside]]
        return values

    def scatter(self, array: Array, start: int, values: Array) -> None:
        """Store the bursts, dropping what lies outside."""
        if start >= 0 and start + self.span <= len(array):
            self.strided(array, start)[...] = values
        else:
            index, inside = self._index(array, start)
            array[index[inside]] = values[inside]

    def _index(self, array: Array, start: int) -> tuple[Array, Array]:
        start = min(max(start, -self.span), len(array))
        index = start + np.arange(self.bursts.count)[:, None] * self.bursts.gm_pitch + np.arange(self.bursts.length)
        return index, (index >= 0) & (index < len(array))


class Load(_Transfer):
    __slots__ = ("pad", "shadow", "silence", "store")

    def __init__(self, decoder: Decoder, bursts: Bursts, written: Footprint | None = None) -> None:
        """If `written` holds more than the bursts, set `pad` to a function that fills the rest once they are there."""
        decoder.op.pipe, lanes = log.MTE2, bursts.in_ub(decoder.arguments["dst"].address)
        decoder.touch("dst", written or lanes.footprint, True)
        super().__init__(decoder, "src", lanes, bursts, log.READS)
        plane, hull = decoder.cache.ub.undefined, slice(lanes.footprint.lo, lanes.footprint.hi)
        self.shadow: Any = memoryview(plane)[hull] if self.is_contiguous else lanes.load(plane)
        self.pad: Callable[[], None] | None = None
        self.store = decoder.within_buffers(self._store)
        self.silence = decoder.silencer() if decoder.has_errors else None

    def issue(self, core: Core, operand: GlobalPointer) -> None:
        window, start = operand.window, operand.offset + self.shift
        allocation, end = window.allocation, start + self.span
        is_defined = allocation.marks is None and (allocation.fresh is None or not allocation.has_fresh(start, end))
        if start >= 0 and end <= window.end and self.is_plain and is_defined:
            if self.is_contiguous:
                self.ub[:] = allocation.view[start:end]
                self.shadow[:] = self.zeros
            else:
                self.ub[:] = self.strided(allocation.bytes, start)
                self.shadow[:] = 0
            if self.pad:
                self.pad()
            core.sink.append(self.row + (allocation.address + start))
        else:
            check_global(core, self.op, operand, start, self.count)
            self.store(allocation, start)
            core.emit(self.row + allocation.logged_address(start))
        core.mode = self.next_mode
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()

    def _store(self, allocation: Allocation, start: int) -> None:
        self.lanes.store(self.cache.ub.data, self.gather(allocation.bytes, start))
        if self.pad:
            self.pad()
        if self.silence:
            self.silence()
        elif allocation.marks is None and allocation.fresh is None:
            self.lanes.store(self.cache.ub.undefined, 0)
        else:
            store_marks(self.cache, self.lanes, self._marks(allocation, start)[..., None])

    def _marks(self, allocation: Allocation, start: int) -> Array:
        marks = np.zeros(self.lanes.shape, np.uint16)
        if allocation.marks is not None:
            marks = self.gather(allocation.marks, start).astype(np.uint16)
        if allocation.fresh:
            index, inside = self._index(allocation.bytes, start)
            marks[inside] = np.maximum(
                marks[inside], fresh_marks(self.cache, self.op, allocation, start, index[inside])
            )
        return marks


class Store(_Transfer):
    __slots__ = ("access", "is_defined", "is_quiet", "modes")

    def __init__(self, decoder: Decoder, bursts: Bursts) -> None:
        decoder.op.pipe, lanes = log.MTE3, bursts.in_ub(decoder.arguments["src"].address)
        self.access, self.modes = decoder.touch("src", lanes.footprint, False), decoder.modes
        dtype, atomic_type = decoder.arguments["src"].dtype, decoder.modes.atomic_type
        if decoder.modes.atomic and atomic_type is not dtype:
            message = f"{decoder.op.name} stores {dtype}, but the atomic {decoder.modes.atomic} is set to {atomic_type}"
            advice = f"set the mode for {dtype}, or end it with `set_atomic_none()` first"
            decoder.reject("bad-parameter", "src", message, "its bits would be combined as the other type", advice)
        super().__init__(decoder, "dst", lanes, bursts, log.ATOMIC if decoder.modes.atomic else log.WRITES)
        plane, self.is_quiet = decoder.cache.ub.undefined, decoder.has_errors
        self.is_defined: Callable[[], bool] = partial(decoder.cache.ub.is_defined, lanes.address, lanes.footprint.hi)
        if lanes.footprint.runs is not None:
            shadow = lanes.load(plane)
            self.is_defined = lambda: not np.count_nonzero(shadow)

    def issue(self, core: Core, operand: GlobalPointer) -> None:
        window, start = operand.window, operand.offset + self.shift
        allocation, end = window.allocation, start + self.span
        if start >= 0 and end <= window.end and self.is_plain and allocation.marks is None and self.is_defined():
            if self.is_contiguous:
                allocation.view[start:end] = self.ub
            else:
                self.strided(allocation.bytes, start)[:] = self.ub
            if allocation.fresh is not None and self.op.gm:
                allocation.define_bursts(start, self.op.gm)
            core.sink.append(self.row + (allocation.address + start))
        else:
            check_global(core, self.op, operand, start, self.count)
            self._store_values(allocation, start)
            self._store_marks(core, allocation, start)
            core.emit(self.row + allocation.logged_address(start))
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()

    def _store_values(self, allocation: Allocation, start: int) -> None:
        values, dtype = self.lanes.load(self.cache.ub.data), self.modes.atomic_type
        if self.modes.atomic and dtype:
            old = self.gather(allocation.bytes, start).view(dtype.numpy)
            values = ATOMIC_OPERATIONS[self.modes.atomic](old, values.copy().view(dtype.numpy))
            if self.modes.saturates and numbers.can_saturate(dtype):
                numbers.saturate(values, dtype)
        self.scatter(allocation.bytes, start, values.view(np.uint8))

    def _store_marks(self, core: Core, allocation: Allocation, start: int) -> None:
        marks = np.zeros(self.lanes.shape, np.uint32)
        if not (self.is_quiet or self.is_defined()):
            own = load_marks(self.cache, self.op, self.access, self.lanes)[..., 0]
            marks = (own | np.uint32(allocation.note_undefined_store(self.op, core.block))) * (own != 0)
        if allocation.marks is not None:
            old = self.gather(allocation.marks, start)
            if self.modes.atomic:
                marks = np.maximum(marks, old)
            if marks.any() or old.any():  # Writing zeros over zeros would make the system back those pages.
                self.scatter(allocation.marks, start, marks)
