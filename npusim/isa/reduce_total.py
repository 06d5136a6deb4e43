"""ReduceSum, ReduceMax and ReduceMin: one result for a whole tensor."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from npusim.checks.undefined import all_to_all
from npusim.dtypes import DataType
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.extent import Extent, Mask, count_extent, mask_extent, register_extent
from npusim.isa.folds import (
    EXTREME_REGISTER,
    MAX,
    MIN,
    SUM,
    SUM_REGISTER,
    TYPES,
    Fold,
    Source,
    extremes,
    mark_reader,
    tree_sum,
)
from npusim.isa.halves import widen
from npusim.isa.instruction import declare
from npusim.isa.moves import MOST_STRIDE
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.lanes import BLOCK, Lanes, round_up
from npusim.machine.log import EXECUTE, FENCE, MTE3, Op, S, V
from npusim.machine.ub import Place


def _work_elements(fold: Fold, extent: Extent, size: int, with_index: bool) -> int:
    """What the library writes to the work buffer: one area per level if it must trace an index back."""
    # The count form of a maximum reduces its whole repeats, and then its tail by itself.
    repeats = extent.repeats if fold is SUM or extent.total is None else max(extent.total // extent.width, 1)
    if with_index and extent.repeats == 1:
        return 0
    total = entries = repeats * (1 if fold is SUM else 2)
    while with_index and entries > 2:
        entries = 2 * -(-entries // extent.width)
        total = round_up(total, BLOCK // size) + entries
    return total


def _total_sum(decoder: Decoder, source: Source, extent: Extent, dst: Lanes, in_order: bool) -> Callable[[Any], None]:
    out, sums = dst.load(decoder.data), tree_sum(source.dense, extent.width, source.saturating)
    leaves = np.zeros(1 << (extent.repeats - 1).bit_length(), out.dtype)
    tree, mark, dtype = tree_sum(leaves, len(leaves), source.saturating), mark_reader(decoder, dst), source.dtype

    def continue_tree(_: object) -> None:
        source.load()
        leaves[: extent.repeats] = sums()
        out[:] = tree()

    def accumulate(_: object) -> None:
        source.load()
        if source.saturating:
            first, *rest = sums()
            out[0] = first
            for value in rest:
                numbers.saturate(np.add(out, value, out), source.saturating)
        else:
            out[0] = np.add.accumulate(sums(), 0, out.dtype)[-1]
        running.core.registers[SUM_REGISTER] = dtype, mark(), out[0]

    return accumulate if in_order else continue_tree


def _total_extreme(
    decoder: Decoder, fold: Fold, source: Source, extent: Extent, dst: Lanes, repeat_stride: int | None
) -> Callable[[Any], None]:
    out, bits, mark = dst.load(decoder.data), dst.as_bits().load(decoder.data), mark_reader(decoder, dst)
    values, locate, dtype, with_index = source.dense, fold.locate, source.dtype, dst.count == 2
    pitch = extent.width if repeat_stride is None else repeat_stride * BLOCK // dtype.size
    assert locate

    def compute(_: object) -> None:
        source.load()
        found = locate(widen(values))
        out[0] = value = values[found] or extremes(fold, values[None])[0][0]
        if with_index:
            repeat, lane = divmod(int(max(found, extent.active[0])), extent.width)
            bits[1] = (repeat * pitch + lane) % (1 << dtype.bitwidth)
        running.core.registers[EXTREME_REGISTER] = dtype, mark(), fold, (value,), (0,)

    return compute


def _stored_by_scalar_unit(decoder: Decoder) -> list[Op]:
    """Move the last access, the result's, to a scalar store between the library's own syncs."""
    fence = partial(Op, decoder.op.name, decoder.site, FENCE)
    store = Op(
        decoder.op.name, decoder.site, EXECUTE, S, S, round(decoder.chip.timing.scalar_ub), [decoder.accesses.pop()]
    )
    return [fence(V, S), store, fence(S, V), fence(S, MTE3)]


def _total(decoder: Decoder, fold: Fold, extent: Extent, repeat_stride: int | None, with_index: bool = False) -> Step:
    """One result in all. The library reduces on the vector pipe, and mostly stores through the scalar unit."""
    dtype: DataType = decoder.same_type("src", "dst", "shared_tmp_buffer")
    decoder.require_types("src", dtype)
    if extent.is_empty:
        return decoder.nothing()
    source = Source(decoder, fold, extent, 1, repeat_stride)
    in_order = fold is SUM and "count" in decoder.arguments and decoder.has("accumulator")
    elements = 0 if in_order else _work_elements(fold, extent, dtype.size, with_index)
    if elements and decoder.has("reduction work buffer"):
        decoder.scratch("shared_tmp_buffer", elements * dtype.size)
    dst = Lanes.contiguous(decoder.arguments["dst"].address, dtype.numpy, 1 + with_index)
    decoder.write("dst", dst, dst.count * dtype.size)
    if fold is SUM:
        compute = _total_sum(decoder, source, extent, dst, in_order)
    else:
        compute = _total_extreme(decoder, fold, source, extent, dst, repeat_stride)
    ends_on_vector = (with_index and extent.repeats == 1) or (fold is SUM and elements > extent.width)
    then = [] if ends_on_vector else _stored_by_scalar_unit(decoder)
    return decoder.step(compute, decoder.cycles(extent.repeats, dtype.size), all_to_all, then=then)


def _masked_total(decoder: Decoder, fold: Fold, with_index: bool = False) -> Step:
    extent = mask_extent(decoder, decoder.arguments["src"].dtype.size, True, "repeat_time", MOST_STRIDE)
    return _total(decoder, fold, extent, decoder.in_range("src_rep_stride", 0, MOST_STRIDE), with_index)


def _declare_extreme(name: str, dsl_name: str, fold: Fold) -> None:
    def by_count(
        decoder: Decoder, dst: Place, src: Place, shared_tmp_buffer: Place, count: int, cal_index: bool = False
    ) -> Step:
        return _total(decoder, fold, count_extent(decoder, src.dtype.size), None, bool(cal_index))

    def by_mask(
        decoder: Decoder,
        dst: Place,
        src: Place,
        shared_tmp_buffer: Place,
        mask: Mask,
        repeat_time: int,
        src_rep_stride: int,
        cal_index: bool = False,
    ) -> Step:
        return _masked_total(decoder, fold, bool(cal_index))

    declare(name, dsl_name, [by_count, by_mask], TYPES, cost="whole_reduce")


def _sum_by_count(
    decoder: Decoder, dst: Place, src: Place, shared_tmp_buffer: Place, count: int, is_set_mask: bool = True
) -> Step:
    if is_set_mask or not decoder.has("accumulator"):
        return _total(decoder, SUM, count_extent(decoder, src.dtype.size), None)
    return _total(decoder, SUM, register_extent(decoder, src.dtype.size, 1), None)


def _sum_by_mask(
    decoder: Decoder,
    dst: Place,
    src: Place,
    shared_tmp_buffer: Place,
    mask: Mask,
    repeat_time: int,
    src_rep_stride: int,
) -> Step:
    return _masked_total(decoder, SUM)


declare("ReduceSum", "reduce_sum", [_sum_by_count, _sum_by_mask], TYPES, cost="whole_sum")
_declare_extreme("ReduceMax", "reduce_max", MAX)
_declare_extreme("ReduceMin", "reduce_min", MIN)
