"""Reductions, in the hardware's order: a balanced tree of adjacent pairs, rounded at every node."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npusim.checks.undefined import all_to_all, whole_lanes
from npusim.dtypes import Array, DataType
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.enums import ReduceOrder
from npusim.isa.extent import Extent, Mask, count_extent, mask_extent
from npusim.isa.instruction import declare
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK, Lanes, round_up
from npusim.machine.log import EXECUTE, FENCE, MTE3, Op, S, V
from npusim.machine.ub import Place

TYPES = "float16 float32"
MOST_STRIDE = 65535


class Fold(NamedTuple):
    """`identity` stands in for masked lanes. A sum has no `locate`."""

    identity: float
    locate: Callable[..., Any] | None = None
    zero_sign: Callable[..., Any] = np.all


SUM, MAX, MIN = Fold(0.0), Fold(-np.inf, np.argmax, np.all), Fold(np.inf, np.argmin, np.any)


def _tree_sum(values: Array, length: int, saturating: DataType | None) -> Array:
    """The sum of each run of `length` values, which is a power of two."""
    values = values.reshape(-1)
    while length > 1:
        values, length = values[::2] + values[1::2], length // 2
        if saturating:
            numbers.saturate(values, saturating)
    return values


def _extremes(fold: Fold, groups: Array) -> tuple[Array, Array]:
    """Each row's extreme and the index of its first occurrence. A NaN wins, and 0.0 is above -0.0."""
    assert fold.locate
    index = fold.locate(groups, axis=1)
    values = groups[np.arange(len(groups)), index]
    if not values.all():
        negative = fold.zero_sign(np.signbit(groups), axis=1, where=groups == 0)
        values = np.where(values == 0, np.where(negative, -0.0, 0.0).astype(values.dtype), values)
    return values, index


class _Source:
    """A reduction's source as a dense (repeats, width) array, with `identity` in the masked lanes."""

    def __init__(
        self, decoder: Decoder, fold: Fold, extent: Extent, block_stride: int, repeat_stride: int | None
    ) -> None:
        self.dtype = decoder.same_type("src", "dst")
        self.lanes = decoder.read("src", extent.lanes(decoder.arguments["src"], block_stride, repeat_stride))
        self.saturating = self.dtype if decoder.modes.saturates and numbers.can_saturate(self.dtype) else None
        self._window, self._subscript = self.lanes.window(decoder.data)
        self._shape = extent.repeats, extent.width
        self._positions = None if self.lanes.count == extent.repeats * extent.width else extent.positions()
        self._identity = fold.identity
        if self.dtype.is_int() and fold.identity:
            self._identity = numbers.integer_range(self.dtype)[fold.identity > 0]

    def spread(self, values: Array, filler: float) -> Array:
        if self._positions is None:
            return values.reshape(self._shape)
        dense = np.full(self._shape, filler, values.dtype)
        dense.reshape(-1)[self._positions] = values
        return dense

    def load(self) -> Array:
        return self.spread(self._window[self._subscript], self._identity)

    def first_active(self) -> Array:
        """Per repeat, the first lane that works: the index when every lane holds the identity."""
        first: Array = self.spread(np.ones(self.lanes.shape, bool), 0).argmax(axis=1)
        return first


def _grouped(
    decoder: Decoder, fold: Fold, group: int | None, repeats_name: str, order: ReduceOrder, is_set_mask: bool
) -> Step:
    """One result per `group` lanes, or per repeat. A group with no working lane leaves its output untouched."""
    dtype: DataType = decoder.arguments["src"].dtype
    decoder.require_types("src", dtype)
    extent = mask_extent(decoder, dtype.size, is_set_mask, repeats_name)
    strides = [
        decoder.in_range(name, 0, MOST_STRIDE) for name in ("dst_rep_stride", "src_blk_stride", "src_rep_stride")
    ]
    if extent.is_empty:
        return decoder.nothing()
    source, length = _Source(decoder, fold, extent, *strides[1:]), group or extent.width
    working = np.flatnonzero(source.spread(np.ones(source.lanes.shape, bool), 0).reshape(-1, length).any(axis=1))
    per_repeat, is_pair = (
        extent.width // length,
        order in (ReduceOrder.ORDER_VALUE_INDEX, ReduceOrder.ORDER_INDEX_VALUE),
    )
    element = np.dtype(np.uint32) if order == ReduceOrder.ORDER_ONLY_INDEX else dtype.numpy
    slots = (working // per_repeat * strides[0] * per_repeat + working % per_repeat)[:, None]
    index = 2 * slots + np.arange(2) if is_pair else slots
    alignment = min(per_repeat * element.itemsize * (1 + is_pair), BLOCK)
    dst = decoder.write("dst", Lanes.indexed(decoder.arguments["dst"].address, element, index), alignment)
    values, bits = dst.window(decoder.data)[0], dst.as_bits().window(decoder.data)[0]
    value_at, index_at = (
        index[:, int(order == ReduceOrder.ORDER_INDEX_VALUE)],
        index[:, -(order == ReduceOrder.ORDER_VALUE_INDEX)],
    )
    first_active = source.first_active()[working] if group is None else 0

    def compute(_: object) -> None:
        if fold is SUM:
            values[value_at] = _tree_sum(source.load(), length, source.saturating)[working]
            return
        extremes, found = _extremes(fold, source.load().reshape(-1, length)[working])
        if order != ReduceOrder.ORDER_ONLY_INDEX:
            values[value_at] = extremes
        if order != ReduceOrder.ORDER_ONLY_VALUE:
            bits[index_at] = np.maximum(found, first_active)

    def flow(marks: Array) -> Array:
        result: Array = source.spread(whole_lanes(marks), 0).reshape(-1, length).max(axis=1)[working, None, None]
        return result

    return decoder.step(compute, decoder.cycles(extent.repeats, dtype.size), flow)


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
    ) -> Step:
        return _grouped(decoder, fold, BLOCK // src.dtype.size, "repeat", ReduceOrder.ORDER_ONLY_VALUE, True)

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


def _scratch_elements(fold: Fold, extent: Extent, size: int, with_index: bool) -> int:
    """What the library writes to the work buffer: one area per level if it must trace an index back."""
    entries = extent.repeats * (1 if fold is SUM else 2)
    total = entries
    while with_index and entries > 2:
        entries = 2 * -(-entries // extent.width)
        total = round_up(total, BLOCK // size) + entries
    return total


def _total(decoder: Decoder, fold: Fold, extent: Extent, repeat_stride: int | None, with_index: bool = False) -> Step:
    """One result in all. The library reduces on the vector pipe and then stores it through the scalar unit."""
    dtype: DataType = decoder.same_type("src", "dst", "shared_tmp_buffer")
    decoder.require_types("src", dtype)
    if extent.is_empty:
        return decoder.nothing()
    source = _Source(decoder, fold, extent, 1, repeat_stride)
    adds_in_order = fold is SUM and "count" in decoder.arguments and "accumulator" not in decoder.chip.lacks
    if not adds_in_order:
        elements = _scratch_elements(fold, extent, dtype.size, with_index)
        decoder.scratch("shared_tmp_buffer", elements * dtype.size)
    dst = Lanes.contiguous(decoder.arguments["dst"].address, dtype.numpy, 1 + with_index)
    decoder.write("dst", dst, dtype.size * (1 if fold is SUM else 2))
    out, bits, first_active = dst.load(decoder.data), dst.as_bits().load(decoder.data), source.first_active()[0]
    leaves = 1 << (extent.repeats - 1).bit_length()

    def compute(_: object) -> None:
        if fold is not SUM:
            values = source.load().reshape(-1)
            assert fold.locate
            found = fold.locate(values)
            out[0] = values[found] or _extremes(fold, values[None])[0][0]
            if with_index:
                repeat, lane = divmod(max(int(found), int(first_active)), extent.width)
                pitch = extent.width if repeat_stride is None else repeat_stride * BLOCK // dtype.size
                bits[1] = (repeat * pitch + lane) % (1 << dtype.bitwidth)
            return
        sums = _tree_sum(source.load(), extent.width, source.saturating)
        if adds_in_order:
            out[0] = np.add.accumulate(sums, dtype=sums.dtype)[-1]
        else:
            out[0] = _tree_sum(
                np.concatenate([sums, np.zeros(leaves - len(sums), sums.dtype)]), leaves, source.saturating
            )[0]
        if source.saturating:
            numbers.saturate(out, source.saturating)

    fence = partial(Op, decoder.op.name, decoder.site, FENCE)
    store = Op(decoder.op.name, decoder.site, EXECUTE, S, S, decoder.chip.timing.scalar_ub, [decoder.accesses.pop()])
    then = [fence(V, S), store, fence(S, V), fence(S, MTE3)]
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


def _sum_by_count(decoder: Decoder, dst: Place, src: Place, shared_tmp_buffer: Place, count: int) -> Step:
    return _total(decoder, SUM, count_extent(decoder, src.dtype.size), None)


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


_declare_block("BlockReduceSum", "block_reduce_sum", SUM)
_declare_block("BlockReduceMax", "block_reduce_max", MAX)
_declare_block("BlockReduceMin", "block_reduce_min", MIN)
declare("PairReduceSum", "pair_reduce_sum", [_pair_sum], TYPES)
declare("WholeReduceSum", "whole_reduce_sum", [_whole_sum], TYPES, cost="whole_reduce")
_declare_whole("WholeReduceMax", "whole_reduce_max", MAX)
_declare_whole("WholeReduceMin", "whole_reduce_min", MIN)
declare("ReduceSum", "reduce_sum", [_sum_by_count, _sum_by_mask], TYPES, cost="whole_reduce")
_declare_extreme("ReduceMax", "reduce_max", MAX)
_declare_extreme("ReduceMin", "reduce_min", MIN)
