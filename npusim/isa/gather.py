"""Gather, Gatherb, Scatter and BilinearInterpolation, which take byte offsets from a tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npusim.checks.undefined import whole_lanes
from npusim.dtypes import Array, uint8, uint32
from npusim.isa import moves, numbers
from npusim.isa.decoder import Decoder
from npusim.isa.extent import MOST_REPEATS, Extent, Mask, count_extent, mask_extent
from npusim.isa.instruction import declare
from npusim.isa.moves import BLOCKS_PER_REPEAT, MOST_STRIDE
from npusim.isa.step import Step
from npusim.isa.varying import Source, VaryingStep, report_undefined
from npusim.machine.core import Core
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import BLOCK, REPEAT, Footprint, Lanes
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label

__all__ = ["GatherRepeatParams"]

MOST_BASE = (1 << 32) - 1


class GatherRepeatParams(NamedTuple):
    """Pitches, in 32-byte blocks."""

    dst_blk_stride: int = 1
    dst_rep_stride: int = 8


class _Indirect(VaryingStep):
    """Moves between a fixed operand and pieces of `unit` bytes, one per offset, of the operand `name`."""

    def __init__(
        self, decoder: Decoder, name: str, fixed: Source, offsets: Source, base: int, unit: int, cycles: int
    ) -> None:
        super().__init__(decoder, name, name == "dst", cycles)
        self.fixed, self.offsets, self.base, self.unit = fixed, offsets, base, unit
        # Most kernels use one table of offsets throughout, so the work for the last sound one is kept.
        self._last: tuple[bytes, Callable[[], None], Footprint] | None = None

    def run(self, core: Core) -> Footprint | None:
        undefined = report_undefined(core, self.op, self.offsets, "addresses")
        offsets = self.offsets[1].load(core.ub.data)
        key = offsets.tobytes()
        if undefined is None and self._last and self._last[0] == key:
            self._last[1]()
            return self._last[2]
        starts = offsets.astype(np.int64) + self.base
        usable = np.ones(starts.shape, bool) if undefined is None else ~undefined
        is_sound = self._check_offsets(core, starts, usable) and undefined is None
        footprint = None
        if usable.any():
            pieces = self._pieces(starts, usable)
            is_sound &= self._check_pieces(core, pieces)
            work, footprint = self.plan(pieces, usable), pieces.footprint
            self._last = (key, work, footprint) if is_sound else None
            work()
        if not usable.all():
            self.silence()
        return footprint

    def _check_offsets(self, core: Core, starts: Array, usable: Array) -> bool:
        """Report offsets that are misaligned or out of bounds, and take those that cannot work out of `usable`."""
        place, unit = self.place, self.unit
        ragged = usable & (starts % unit != 0)
        beyond = usable & (starts > place.end - place.address - unit)
        usable &= ~ragged & (starts <= place.buffer.end - place.address - unit)
        usable &= starts >= place.buffer.address - place.address
        if self.decoder.has_errors or not (ragged.any() or beyond.any()):
            return not self.decoder.has_errors
        if ragged.any():
            message = f"{self.op.name} needs offsets that are multiples of {unit} bytes"
            advice = f"offsets count bytes: multiply each index by {unit}"
            labels = [self._blame(starts, int(ragged.argmax()))]
            core.fault(Fault("misaligned", "offset", message, labels, advice, pipe=self.op.pipe_name))
        if (beyond := beyond & ~ragged).any():
            lane = int((starts * beyond).argmax())
            address = place.address + int(starts.flat[lane])
            self.check_reach(core, Footprint(address, address + unit), self._blame(starts, lane))
        return False

    def _blame(self, starts: Array, lane: int) -> Label:
        access, lanes = self.offsets
        element = (int(lanes.addresses().flat[lane]) - lanes.address) // lanes.dtype.itemsize
        text = f"element {element} is {starts.flat[lane] - self.base}"
        return Label(self.op.site, text + (f", and the base is {self.base}" if self.base else ""), access.param)

    def _pieces(self, starts: Array, usable: Array) -> Lanes:
        """The elements that the usable offsets name; whole blocks get a last axis over their lanes."""
        place, size = self.place, self.place.dtype.size
        starts = starts if usable.all() else starts[usable]
        index = starts // size if self.unit == size else starts[..., None] // size + np.arange(self.unit // size)
        footprint = Footprint.of_pieces(starts + place.address, self.unit)
        return Lanes(place.address, place.dtype.numpy, index.shape, (), index, footprint)

    def _check_pieces(self, core: Core, pieces: Lanes) -> bool:
        if not self.access.is_write:
            return self.check_apart(core, self.fixed, (self.access, pieces))
        if moves.has_repeats(pieces):
            message = f"{self.op.name} stores to one element twice, and which value stays is unpredictable"
            labels = [Label(self.op.site, "two of these offsets are equal", self.offsets[0].param)]
            core.fault(Fault("bad-parameter", "twice", message, labels, "give each element its own offset"))
            return False
        return self.check_apart(core, (self.access, pieces), self.fixed)

    def plan(self, pieces: Lanes, usable: Array) -> Callable[[], None]:
        fixed = self.fixed if usable.all() else (self.fixed[0], moves.picked(self.fixed[1], usable))
        source, target = (fixed, pieces) if self.access.is_write else ((self.access, pieces), fixed[1])
        return self.bound(moves.mover(self.decoder.data, target, source[1]), [source], target, moves.unchanged)


def _read_offsets(decoder: Decoder, name: str, positions: Array) -> Source:
    moves.require_type(decoder, name, uint32)
    place = decoder.arguments[name]
    lanes = Lanes.indexed(place.address, uint32.numpy, positions)
    if positions.flat[-1] + 1 == positions.size:
        lanes = Lanes(place.address, uint32.numpy, positions.shape, np.empty(positions.shape, np.uint32).strides)
    decoder.read(name, lanes)
    return decoder.reads[-1]


def _write_fixed(decoder: Decoder, lanes: Lanes) -> Source:
    decoder.write("dst", lanes)
    return decoder.accesses[-1], lanes


def _base(decoder: Decoder, name: str, size: int) -> int:
    base = decoder.in_range(name, 0, MOST_BASE)
    if base % size:
        message = f"{decoder.instruction.name}'s {name} is in bytes, and {base} is not a multiple of {size}"
        decoder.reject("misaligned", name, message, f"{name} = {base}", f"multiply the element's index by {size}")
    return base


def _gather(decoder: Decoder, extent: Extent, repeat_stride: int | None = None) -> Step:
    size = moves.moved_type(decoder, "src").size
    base = _base(decoder, "src_base", size)
    if extent.is_empty:
        return decoder.nothing()
    dst = _write_fixed(decoder, moves.last_wins(extent.lanes(decoder.arguments["dst"], 1, repeat_stride)))
    offsets = _read_offsets(decoder, "src_offset", extent.positions())
    decoder.check_overlap(("dst", dst[1]), ("src_offset", offsets[1]), len(extent.active))
    return _Indirect(decoder, "src", dst, offsets, base, size, decoder.cycles(extent.repeats, size))


def _gather_by_count(decoder: Decoder, dst: Place, src: Place, src_offset: Place, src_base: int, count: int) -> Step:
    extent = count_extent(decoder, dst.dtype.size)
    if decoder.chip.arch < moves.ARCH_950:
        # The library issues the whole repeats in one call, and the rest under a mask that it leaves set.
        repeats, rest = divmod(count, extent.width)
        decoder.next_modes = decoder.modes._replace(mask=(1 << rest) - 1 if rest else FULL_MASK)
        if repeats > MOST_REPEATS:
            most = (MOST_REPEATS + 1) * extent.width - 1
            message = f"Gather takes a count of at most {most} for this type, not {count}"
            note = f"its repeat count has 8 bits, so the device runs {repeats & MOST_REPEATS} of {repeats} repeats"
            decoder.fault("bad-parameter", "count", message, f"count = {count}", "split it into several calls", note)
    return _gather(decoder, extent)


def _gather_by_mask(
    decoder: Decoder,
    dst: Place,
    src: Place,
    src_offset: Place,
    src_base: int,
    mask: Mask,
    repeat_times: int,
    dst_rep_stride: int,
) -> Step:
    extent = mask_extent(decoder, max(dst.dtype.size, 2), True)
    return _gather(decoder, extent, decoder.in_range("dst_rep_stride", 0, MOST_STRIDE))


def _gather_blocks(
    decoder: Decoder, dst: Place, src0: Place, offset: Place, repeat_times: int, repeat_params: GatherRepeatParams
) -> Step:
    size = moves.moved_type(decoder, "src0").size
    repeats = decoder.in_range("repeat_times", 0, MOST_REPEATS)
    block_stride, repeat_stride = (decoder.in_range("repeat_params", 0, 255, field) for field in repeat_params._fields)
    decoder.next_modes = decoder.modes._replace(mask=FULL_MASK)
    if not repeats:
        return decoder.nothing()
    target = _write_fixed(decoder, moves.block_grid(dst, repeats, block_stride or 1, repeat_stride))
    offsets = _read_offsets(decoder, "offset", np.arange(repeats * BLOCKS_PER_REPEAT).reshape(repeats, -1))
    decoder.forbid_overlap(("dst", target[1]), ("offset", offsets[1]))
    return _Indirect(decoder, "src0", target, offsets, 0, BLOCK, decoder.cycles(repeats, size))


def _scatter(decoder: Decoder, extent: Extent, repeat_stride: int | None = None) -> Step:
    size = moves.moved_type(decoder, "src").size
    base = _base(decoder, "dst_base", size)
    if extent.is_empty:
        return decoder.nothing()
    decoder.read("src", extent.lanes(decoder.arguments["src"], 1, repeat_stride))
    source, offsets = decoder.reads[-1], _read_offsets(decoder, "dst_offset", extent.positions())
    return _Indirect(decoder, "dst", source, offsets, base, size, decoder.cycles(extent.repeats, size))


def _scatter_by_count(decoder: Decoder, dst: Place, src: Place, dst_offset: Place, dst_base: int, count: int) -> Step:
    return _scatter(decoder, count_extent(decoder, dst.dtype.size))


def _scatter_by_mask(
    decoder: Decoder,
    dst: Place,
    src: Place,
    dst_offset: Place,
    dst_base: int,
    mask: Mask,
    repeat_times: int,
    src_rep_stride: int,
) -> Step:
    extent = mask_extent(decoder, max(dst.dtype.size, 2), True)
    return _scatter(decoder, extent, decoder.in_range("src_rep_stride", 0, 255))


class _Bilinear(_Indirect):
    """Offsets have the shape (rows, terms, blocks). A row is the sum of its terms' blocks times their weights."""

    weights: Source
    active: Array
    scratch: list[Footprint]

    def plan(self, pieces: Lanes, usable: Array) -> Callable[[], None]:
        if not usable.all():
            return self.silence
        data, target, weights, active = self.decoder.data, self.fixed[1], self.weights[1], self.active
        saturates, shape = self.decoder.modes.saturates, (*pieces.shape[:2], -1)

        def rounded(values: Array) -> Array:
            if saturates:
                numbers.saturate(values, self.place.dtype)
            return values

        def compute() -> None:
            products = rounded(pieces.load(data) * weights.load(data)).reshape(shape)[..., active]
            total = products[:, 0]
            for term in range(1, shape[1]):
                total = rounded(total + products[:, term])
            target.store(data, total + total.dtype.type(0))

        def flow(blocks: Array, factors: Array) -> Array:
            marks: Array = np.maximum(whole_lanes(blocks), whole_lanes(factors)).reshape(shape).max(axis=1)
            return marks[:, active, None]

        return self.bound(compute, [(self.access, pieces), self.weights], target, flow, self.scratch)


def _bilinear_scratch(decoder: Decoder, repeats: int) -> int:
    """The bytes that the library uses: gathered blocks and a block per weight, or else a copy of the offsets."""
    if decoder.chip.arch >= moves.ARCH_950:
        return 0
    if "Gatherb" in decoder.chip.lacks:
        return repeats * BLOCKS_PER_REPEAT * uint32.size
    src1: Place = decoder.arguments["src1"]
    return (repeats + ((src1.end - src1.address) // src1.dtype.size // BLOCKS_PER_REPEAT & MOST_REPEATS)) * REPEAT


def _bilinear(
    decoder: Decoder,
    dst: Place,
    src0: Place,
    src0_offset: Place,
    src1: Place,
    mask: Mask,
    h_repeat: int,
    repeat_mode: bool,
    dst_blk_stride: int,
    v_r_offset: int,
    v_repeat: int,
    shared_tmp_buffer: Place,
) -> Step:
    size = moves.moved_type(decoder, "src0", "src1").size
    moves.require_type(decoder, "shared_tmp_buffer", uint8)
    rows, terms = (decoder.in_range(name, 1, MOST_REPEATS) for name in ("v_repeat", "h_repeat"))
    pitch = decoder.in_range("v_r_offset", REPEAT // size, MOST_STRIDE - 1) * size
    if pitch % BLOCK:
        message = f"BilinearInterpolation's rows must start on 32-byte boundaries, but are {pitch} bytes apart"
        advice = f"make v_r_offset a multiple of {BLOCK // size}"
        decoder.reject("misaligned", "v_r_offset", message, f"v_r_offset = {v_r_offset}", advice)
    decoder.modes = decoder.modes._replace(counter=False)
    extent = mask_extent(decoder, size, True, "v_repeat")
    if extent.is_empty:
        return decoder.nothing()
    block_stride = decoder.in_range("dst_blk_stride", 1, MOST_STRIDE)
    target = _write_fixed(decoder, moves.last_wins(extent.lanes(dst, block_stride, pitch // BLOCK)))
    positions = np.arange(rows * terms * BLOCKS_PER_REPEAT).reshape(rows, terms, -1)
    offsets, per_term = _read_offsets(decoder, "src0_offset", positions), BLOCKS_PER_REPEAT if repeat_mode else 1
    decoder.read("src1", moves.grid(src1, (rows, terms, per_term, 1), (terms * per_term, per_term, 1, 1)))
    start, used = shared_tmp_buffer.address, _bilinear_scratch(decoder, rows * terms)
    scratch = [decoder.touch("shared_tmp_buffer", Footprint(start, start + used), True).footprint] if used else []
    cycles = decoder.cycles(rows * terms, size) + 3 * decoder.cycles(rows * terms, size, "simple")
    step = _Bilinear(decoder, "src0", target, offsets, 0, BLOCK, cycles)
    step.weights, step.active, step.scratch = decoder.reads[-1], np.asarray(extent.active), scratch
    return step


declare("Gather", "gather", [_gather_by_count, _gather_by_mask], moves.TYPES, cost="gather")
declare("Gatherb", "gatherb", [_gather_blocks], "uint16 uint32", cost="gather_blocks")
declare("Scatter", "scatter", [_scatter_by_count, _scatter_by_mask], "uint16 uint32 float16 float32", cost="gather")
declare("BilinearInterpolation", "bilinear_interpolation", [_bilinear], "float16", cost="gather_blocks")
