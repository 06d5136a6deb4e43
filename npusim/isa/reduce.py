"""Reductions with one result for each pair, block or repeat."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np

from npusim.checks.overlap import classify_reduction
from npusim.checks.undefined import whole_lanes
from npusim.dtypes import Array
from npusim.isa.decoder import Decoder
from npusim.isa.enums import ReduceOrder
from npusim.isa.extent import Mask, mask_extent
from npusim.isa.folds import (
    EXTREME_REGISTER,
    MAX,
    MIN,
    SUM,
    TYPES,
    Fold,
    Source,
    extremes,
    mark_reader,
    tree_sum,
)
from npusim.isa.instruction import INSTRUCTIONS, declare
from npusim.isa.lanewise import check_types
from npusim.isa.moves import MOST_STRIDE
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.lanes import BLOCK, Lanes
from npusim.machine.ub import Place

__all__ = ["ReduceType"]


class ReduceType(IntEnum):
    SUM = 0
    MAX = 1
    MIN = 2


def _group_outputs(decoder: Decoder, groups: Array, per_repeat: int, pitch: int, order: ReduceOrder) -> Lanes:
    """A row of the destination for each of these groups: a value, an index, or both."""
    dst = decoder.arguments["dst"]
    fields = 2 if order in (ReduceOrder.ORDER_VALUE_INDEX, ReduceOrder.ORDER_INDEX_VALUE) else 1
    element = np.dtype(np.uint32) if order == ReduceOrder.ORDER_ONLY_INDEX else dst.dtype.numpy
    slots = groups // per_repeat * pitch * per_repeat + groups % per_repeat
    lanes = Lanes.indexed(dst.address, element, fields * slots[:, None] + np.arange(fields))
    return decoder.write("dst", lanes, min(per_repeat * element.itemsize * fields, BLOCK))


def _grouped(
    decoder: Decoder, fold: Fold, group: int | None, repeats_name: str, order: ReduceOrder, is_set_mask: bool
) -> Step:
    """One result per `group` lanes, or per repeat. On most chips a fully masked group leaves its output untouched."""
    check_types(decoder, "src")
    size = decoder.arguments["src"].dtype.size
    extent = mask_extent(decoder, size, is_set_mask, repeats_name)
    pitch, *strides = (
        decoder.in_range(name, 0, MOST_STRIDE) for name in ("dst_rep_stride", "src_blk_stride", "src_rep_stride")
    )
    if extent.is_empty:
        return decoder.nothing()
    source, length = Source(decoder, fold, extent, *strides), group or extent.width
    active = source.spread(True, bool).reshape(-1, length)
    working = np.flatnonzero(active.any(axis=1) | decoder.has("masked-group results"))
    dst = _group_outputs(decoder, working, extent.width // length, pitch, order)
    if rule := classify_reduction(dst, working * length // extent.width, source.lanes, len(extent.active)):
        decoder.forbid_overlap(("dst", dst), ("src", source.lanes), rule)

    def flow(marks: Array) -> Array:
        result: Array = source.spread(whole_lanes(marks), np.uint16).reshape(-1, length).max(axis=1)
        return result[working, None, None]

    if fold is SUM:
        compute = _group_sums(decoder, source, length, working, dst)
    else:
        compute = _group_extremes(decoder, fold, source, active, working, dst, order, is_whole=group is None)
    return decoder.step(compute, decoder.cycles(extent.repeats, size), flow)


def _group_sums(decoder: Decoder, source: Source, length: int, working: Array, dst: Lanes) -> Callable[[Any], None]:
    (out, at), sums = dst.window(decoder.data), tree_sum(source.dense, length, source.saturating)

    def compute(_: object) -> None:
        source.load()
        out[at] = sums()[working, None]

    return compute


def _group_extremes(
    decoder: Decoder,
    fold: Fold,
    source: Source,
    active: Array,
    working: Array,
    dst: Lanes,
    order: ReduceOrder,
    is_whole: bool,
) -> Callable[[Any], None]:
    (values, at), bits = dst.window(decoder.data), dst.as_bits().window(decoder.data)[0]
    value_at = at[:, int(order == ReduceOrder.ORDER_INDEX_VALUE)]
    index_at = at[:, int(order == ReduceOrder.ORDER_VALUE_INDEX)]
    # If every working lane holds the identity, a masked one before them must not be the one that is found.
    first_active, groups = active.argmax(axis=1)[working], source.dense.reshape(active.shape)
    starts, mark = working * active.shape[1], mark_reader(decoder, dst)

    def compute(_: object) -> None:
        source.load()
        found, lanes = extremes(fold, groups[working])
        lanes = np.maximum(lanes, first_active)
        if order != ReduceOrder.ORDER_ONLY_INDEX:
            values[value_at] = found
        if order != ReduceOrder.ORDER_ONLY_VALUE:
            bits[index_at] = lanes
        if is_whole:
            running.core.registers[EXTREME_REGISTER] = source.dtype, mark(), fold, found, starts + lanes

    return compute


def _declare_block(name: str, dsl_name: str, fold: Fold) -> None:
    def form(
        decoder: Decoder,
        dst: Place,
        src: Place,
        repeat: int,
        mask: Mask,
        dst_rep_stride: int,
        src_blk_stride: int,
        src_rep_stride: int,
        is_set_mask: bool = True,
    ) -> Step:
        return _grouped(decoder, fold, BLOCK // src.dtype.size, "repeat", ReduceOrder.ORDER_ONLY_VALUE, is_set_mask)

    declare(name, dsl_name, [form], TYPES, cost="block_reduce")


def _declare_whole(name: str, dsl_name: str, fold: Fold) -> None:
    def form(
        decoder: Decoder,
        dst: Place,
        src: Place,
        mask: Mask,
        repeat_time: int,
        dst_rep_stride: int,
        src_blk_stride: int,
        src_rep_stride: int,
        order: ReduceOrder = ReduceOrder.ORDER_VALUE_INDEX,
        is_set_mask: bool = True,
    ) -> Step:
        return _grouped(decoder, fold, None, "repeat_time", order, is_set_mask)

    declare(name, dsl_name, [form], TYPES, cost="whole_reduce")


def _whole_sum(
    decoder: Decoder,
    dst: Place,
    src: Place,
    mask: Mask,
    repeat_time: int,
    dst_rep_stride: int,
    src_blk_stride: int,
    src_rep_stride: int,
    is_set_mask: bool = True,
) -> Step:
    return _grouped(decoder, SUM, None, "repeat_time", ReduceOrder.ORDER_ONLY_VALUE, is_set_mask)


def _pair_sum(
    decoder: Decoder,
    dst: Place,
    src: Place,
    repeat_time: int,
    mask: Mask,
    dst_rep_stride: int,
    src_blk_stride: int,
    src_rep_stride: int,
    is_set_mask: bool = True,
) -> Step:
    return _grouped(decoder, SUM, 2, "repeat_time", ReduceOrder.ORDER_ONLY_VALUE, is_set_mask)


def _repeat_sum(
    decoder: Decoder,
    dst: Place,
    src: Place,
    repeat_time: int,
    mask: Mask,
    dst_blk_stride: int,
    src_blk_stride: int,
    dst_rep_stride: int,
    src_rep_stride: int,
    is_set_mask: bool = True,
) -> Step:
    return _grouped(decoder, SUM, None, "repeat_time", ReduceOrder.ORDER_ONLY_VALUE, is_set_mask)


def _declare_unified(name: str, dsl_name: str, older: str) -> None:
    """A newer spelling, whose `reduce_type` picks one of the older instructions."""

    def form(
        decoder: Decoder,
        dst: Place,
        src: Place,
        mask: Mask,
        repeat_time: int,
        dst_rep_stride: int,
        src_blk_stride: int,
        src_rep_stride: int,
        reduce_type: ReduceType,
        order: ReduceOrder = ReduceOrder.ORDER_VALUE_INDEX,
        is_set_mask: bool = True,
    ) -> Step:
        instruction = INSTRUCTIONS.get(f"{older}_reduce_{reduce_type.name.lower()}")
        if instruction is None:
            decoder.reject("unsupported", "reduce_type", f"{name} can only sum", reduce_type.name, "use ReduceType.SUM")
        decoder.instruction = instruction
        decoder.require_instruction()
        fold, group = (SUM, MAX, MIN)[reduce_type], {"pair": 2, "block": BLOCK // src.dtype.size}.get(older)
        order = ReduceOrder.ORDER_ONLY_VALUE if group or fold is SUM else order
        return _grouped(decoder, fold, group, "repeat_time", order, is_set_mask)

    declare(name, dsl_name, [form], TYPES)


_declare_block("BlockReduceSum", "block_reduce_sum", SUM)
_declare_block("BlockReduceMax", "block_reduce_max", MAX)
_declare_block("BlockReduceMin", "block_reduce_min", MIN)
declare("PairReduceSum", "pair_reduce_sum", [_pair_sum], TYPES)
declare("WholeReduceSum", "whole_reduce_sum", [_whole_sum], TYPES, cost="whole_sum")
_declare_whole("WholeReduceMax", "whole_reduce_max", MAX)
_declare_whole("WholeReduceMin", "whole_reduce_min", MIN)
declare("RepeatReduceSum", "repeat_reduce_sum", [_repeat_sum], TYPES, cost="whole_sum")
_declare_unified("ReduceDataBlock", "reduce_data_block", "block")
_declare_unified("ReducePairElem", "reduce_pair_elem", "pair")
_declare_unified("ReduceRepeat", "reduce_repeat", "whole")
