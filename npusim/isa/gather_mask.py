"""GatherMask, which packs the elements that a pattern selects and leaves their number in a register."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npusim.checks.overlap import Overlap
from npusim.dtypes import Array, DataType
from npusim.isa import moves
from npusim.isa.decoder import Decoder
from npusim.isa.extent import Extent
from npusim.isa.instruction import declare
from npusim.isa.step import Step
from npusim.isa.varying import Source, VaryingStep, report_undefined
from npusim.machine.core import Core
from npusim.machine.lanes import BLOCK, BYTE, REPEAT, Footprint, Lanes
from npusim.machine.ub import BACKING_SIZE, Place

__all__ = ["GatherMaskMode", "GatherMaskParams"]

KEPT_COUNT = "GatherMask count"
# Each built-in pattern takes one lane of every so many: (period, which).
_PATTERNS = {1: (2, 0), 2: (2, 1), 3: (4, 0), 4: (4, 1), 5: (4, 2), 6: (4, 3), 7: (1, 0)}


class GatherMaskMode(IntEnum):
    DEFAULT = 0


class GatherMaskParams(NamedTuple):
    """Pitches, in 32-byte blocks."""

    src0_block_stride: int = 1
    repeat_times: int = 1
    src0_repeat_stride: int = 0
    src1_repeat_stride: int = 0


class _Packing(VaryingStep):
    """`pattern` says for each lane of the source whether it is kept, or is the bytes whose bits do."""

    def __init__(self, decoder: Decoder, extent: Extent, source: Source, pattern: Array | Source) -> None:
        cycles = decoder.cycles(-(-extent.repeats * extent.width * source[1].dtype.itemsize // REPEAT), 2)
        super().__init__(decoder, "dst", True, cycles)
        self.extent, self.source, self.pattern = extent, source, pattern
        self.index = ((source[1].addresses() - source[1].address) // source[1].dtype.itemsize).ravel()
        in_use = np.arange(extent.repeats * extent.width).reshape(extent.repeats, -1) < len(self.index)
        self.used_bits = np.packbits(in_use, axis=1, bitorder="little")
        self._last: tuple[bytes, Callable[[], None], Lanes] | None = None

    def run(self, core: Core) -> Footprint | None:
        pattern, key = self.pattern, b""
        if isinstance(pattern, tuple):
            used = self.used_bits.ravel()[: pattern[1].count].reshape(pattern[1].shape)
            report_undefined(core, self.op, pattern, "its pattern", used)
            key = pattern[1].load(core.ub.data).tobytes()
        if self._last and self._last[0] == key:
            _, work, target = self._last
            core.registers[KEPT_COUNT] = target.count
            work()
            return target.footprint
        return self._run_anew(core, key, self._unpacked(key) if isinstance(pattern, tuple) else pattern)

    def _unpacked(self, pattern: bytes) -> Array:
        rows = np.frombuffer(pattern.ljust(self.used_bits.size, b"\0"), np.uint8).reshape(self.used_bits.shape)
        return np.unpackbits(rows, axis=1, count=self.extent.width, bitorder="little")

    def _run_anew(self, core: Core, key: bytes, pattern: Array) -> Footprint | None:
        kept = np.flatnonzero(pattern.ravel()[: len(self.index)])
        core.registers[KEPT_COUNT] = len(kept)
        target, (access, lanes) = self.packed(core, len(kept)), self.source
        if target is None:
            return None
        index = self.index[kept[: target.count], None]
        source = Lanes(lanes.address, lanes.dtype, index.shape, (), index, lanes.footprint)
        work = self.bound(moves.mover(core.ub.data, target, source), [(access, source)], target, moves.unchanged)
        is_sound = target.count == len(kept) and target.footprint.hi <= self.place.end
        # Packing in place is fine: an element may go where a source element was, if that has been read by then.
        slots = (source.addresses().ravel() - target.address) // lanes.dtype.itemsize
        if ((slots >= 0) & (slots < np.arange(len(slots)))).any():
            is_sound = self.check_apart(core, (self.access, target), self.source, Overlap.FEEDBACK)
        self._last = (key, work, target) if is_sound else None
        work()
        return target.footprint


def _extent(decoder: Decoder, size: int, reduce_mode: bool) -> Extent:
    width, repeats = REPEAT // max(size, 1), decoder.in_range("params", 0, 65535, "repeat_times")
    if reduce_mode:
        advice = "with reduce_mode the mask counts elements; leave the call out if there are none"
        count = decoder.in_range("mask", 1, BACKING_SIZE, advice=advice)
        if decoder.chip.arch == moves.ARCH_310P:  # There the mask is the total, not the elements of each repeat.
            return Extent(-(-count // width), width, range(width), count)
        width = count
    if repeats * width > BACKING_SIZE:
        message = f"GatherMask would look at {repeats} repeats of {width} elements, which is more than UB holds"
        decoder.reject("bad-parameter", "params", message, f"repeat_times = {repeats}", "check how it is computed")
    return Extent(repeats, width, range(width))


def _pattern(decoder: Decoder, extent: Extent, pattern: Place | int) -> Array | Source:
    if isinstance(pattern, int):
        period, which = _PATTERNS[decoder.in_range("src1_pattern", 1, len(_PATTERNS))]
        decoder.require_feature(f"GatherMask pattern {pattern}", "src1_pattern")
        return np.tile(np.arange(extent.width) % period == which, extent.repeats)
    moves.require_type(decoder, "src1_pattern", DataType(f"uint{decoder.arguments['dst'].dtype.bitwidth}"))
    pitch = decoder.in_range("params", 0, 255, "src1_repeat_stride") * BLOCK
    lanes = Lanes(pattern.address, BYTE, (extent.repeats, -(-extent.width // 8)), (pitch, 1))
    if extent.total is not None:
        lanes = Lanes.indexed(pattern.address, BYTE, lanes.addresses().ravel()[: -(-extent.total // 8)] - lanes.address)
    decoder.read("src1_pattern", lanes)
    return decoder.reads[-1]


def _gather_mask(
    decoder: Decoder,
    dst: Place,
    src0: Place,
    src1_pattern: Place | int,
    reduce_mode: bool,
    mask: int,
    params: GatherMaskParams,
    gather_mask_mode: GatherMaskMode = GatherMaskMode.DEFAULT,
) -> Step:
    extent = _extent(decoder, moves.moved_type(decoder, "src0").size, reduce_mode)
    decoder.next_modes = decoder.modes._replace(mask=mask, counter=False)
    if extent.is_empty:
        return decoder.nothing()
    block_stride = decoder.in_range("params", 0, 255, "src0_block_stride")
    repeat_stride = decoder.in_range("params", 0, moves.MOST_STRIDE, "src0_repeat_stride")
    decoder.read("src0", extent.lanes(src0, block_stride, repeat_stride))
    source = decoder.reads[-1]
    return _Packing(decoder, extent, source, _pattern(decoder, extent, src1_pattern))


declare("GatherMask", "gather_mask", [_gather_mask], moves.TYPES, cost="gather_mask")
