"""Copy, Brcb and CreateVecIndex, which lay elements out over the lanes of a vector."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npusim.dtypes import Array, DataType
from npusim.isa import moves, numbers
from npusim.isa.decoder import Decoder, chips_with
from npusim.isa.extent import MOST_REPEATS, Extent, Mask, count_extent, mask_extent
from npusim.isa.instruction import declare
from npusim.isa.lanewise import destination, read_sources
from npusim.isa.moves import BLOCKS_PER_REPEAT, MOST_STRIDE
from npusim.isa.step import Step
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import BLOCK, REPEAT
from npusim.machine.ub import Place
from npusim.report.source import Param

__all__ = ["BrcbRepeatParams", "CopyRepeatParams"]


class CopyRepeatParams(NamedTuple):
    """Pitches, in 32-byte blocks: between blocks, then between repeats."""

    dst_stride: int = 0
    src_stride: int = 0
    dst_repeat_size: int = 0
    src_repeat_size: int = 0


class BrcbRepeatParams(NamedTuple):
    """Pitches, in 32-byte blocks."""

    dst_blk_stride: int = 1
    dst_rep_stride: int = 8


def _copy(decoder: Decoder, extent: Extent, strides: dict[str, tuple[int, int]]) -> Step:
    size = moves.moved_type(decoder, "src").size
    if extent.is_empty:
        return decoder.nothing()
    target = destination(decoder, extent, strides)
    source = read_sources(decoder, extent, strides, "src")["src"]
    decoder.check_overlap(("dst", target), ("src", source), len(extent.active))
    repeats = extent.repeats * -(-extent.width * size // REPEAT)
    return moves.move_step(decoder, target, source, decoder.cycles(repeats, size))


def _copy_by_mask(
    decoder: Decoder,
    dst: Place,
    src: Place,
    mask: Mask,
    repeat_time: int,
    repeat_params: CopyRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    extent = mask_extent(decoder, max(dst.dtype.size, 2), is_set_mask, "repeat_time")
    if extent.total is not None:  # Unlike elsewhere, counter mode counts the elements of each repeat.
        extent = Extent(decoder.in_range("repeat_time", 0, MOST_REPEATS), extent.total, range(extent.total))
    strides = {
        name: (
            decoder.in_range("repeat_params", 0, MOST_STRIDE, f"{name}_stride"),
            decoder.in_range("repeat_params", 0, 4095, f"{name}_repeat_size"),
        )
        for name in ("dst", "src")
    }
    return _copy(decoder, extent, strides)


def _copy_by_count(decoder: Decoder, dst: Place, src: Place, count: int) -> Step:
    if decoder.chip.arch < moves.ARCH_950:
        message, others = (
            f"the {decoder.chip.name} has no count form of Copy",
            chips_with(lambda chip: chip.arch >= moves.ARCH_950),
        )
        decoder.reject("unsupported", "count", message, others, "give a mask and repeats, or use `data_copy`")
    return _copy(decoder, count_extent(decoder, dst.dtype.size), {})


def _brcb(decoder: Decoder, dst: Place, src0: Place, repeat_times: int, repeat_params: BrcbRepeatParams) -> Step:
    size = moves.moved_type(decoder, "src0").size
    repeats = decoder.in_range("repeat_times", 0, MOST_REPEATS)
    block_stride = decoder.in_range("repeat_params", 1, MOST_STRIDE, "dst_blk_stride")
    repeat_stride = decoder.in_range("repeat_params", 0, MOST_STRIDE, "dst_rep_stride")
    decoder.next_modes = decoder.modes._replace(mask=FULL_MASK)
    if not repeats:
        return decoder.nothing()
    target = decoder.write("dst", moves.block_grid(dst, repeats, block_stride, repeat_stride))
    source = decoder.read("src0", moves.grid(src0, (repeats, BLOCKS_PER_REPEAT, 1), (BLOCKS_PER_REPEAT, 1, 1)))
    decoder.forbid_overlap(("dst", target), ("src0", source))
    return moves.move_step(decoder, target, source, decoder.cycles(repeats, size))


def _stepped(first: Array, step: int, count: int) -> Array:
    """`first` and the rows that come of adding `step` again and again, rounding each time."""
    rows = np.full((count, *first.shape), step, first.dtype)
    rows[0] = first
    return np.add.accumulate(rows, dtype=first.dtype)


def _indices(dtype: DataType, first_value: Any, extent: Extent, direct: int) -> Array:
    """Whole repeats of indices. As in the library, all but the first `direct` come of adding to earlier ones."""
    first = numbers.converter(dtype)(first_value)
    if not dtype.is_float():
        wrapped: Array = np.arange(extent.repeats * extent.width).astype(dtype.numpy) + first
        return wrapped
    head = (np.arange(direct, dtype=np.float32) + np.float32(first)).astype(dtype.numpy)
    return _stepped(_stepped(head, direct, extent.width // direct).ravel(), extent.width, extent.repeats).ravel()


def _index(decoder: Decoder, extent: Extent, strides: dict[str, tuple[int, int]], direct_bytes: int = BLOCK) -> Step:
    dtype, data = decoder.arguments["dst"].dtype, decoder.data
    decoder.require_types("dst", dtype)
    if extent.is_empty:
        return decoder.nothing()
    target, positions = destination(decoder, extent, strides), extent.positions()
    direct, saturates = direct_bytes // dtype.size, decoder.modes.saturates and numbers.can_saturate(dtype)

    def compute(first_value: Any) -> None:
        values = _indices(dtype, first_value, extent, direct)[positions]
        if saturates:
            numbers.saturate(values, dtype)
        target.store(data, values)

    # The library stores the first lanes with the scalar unit, then issues an Adds per block and per repeat.
    lanes = min(target.count, len(extent.active))
    adds = (lanes - 1) // direct + extent.repeats - 1
    cycles = round(min(lanes, direct) * decoder.chip.timing.scalar_ub) + adds * decoder.cycles(1, dtype.size)
    return decoder.step(compute, cycles)


def _index_by_count(decoder: Decoder, dst: Place, first_value: float, count: int) -> Step:
    return _index(decoder, count_extent(decoder, dst.dtype.size), {})


def _index_by_mask(
    decoder: Decoder,
    dst: Place,
    first_value: float,
    mask: Mask,
    repeat_times: int,
    dst_blk_stride: int,
    dst_rep_stride: int,
) -> Step:
    extent = mask_extent(decoder, max(dst.dtype.size, 2), True)
    strides = decoder.in_range("dst_blk_stride", 0, MOST_STRIDE), decoder.in_range("dst_rep_stride", 0, 255)
    return _index(decoder, extent, {"dst": strides}, BLOCK if isinstance(mask, int) else extent.width * dst.dtype.size)


declare("Copy", "copy", [_copy_by_mask, _copy_by_count], moves.TYPES)
declare("Brcb", "brcb", [_brcb], moves.TYPES)
declare(
    "CreateVecIndex",
    "create_vec_index",
    [_index_by_count, _index_by_mask],
    "int16 int32 float16 float32",
    scalar=Param(1, "first_value"),
)
