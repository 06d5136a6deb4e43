"""Reductions, in the hardware's order: a balanced tree of adjacent pairs, rounded at every node."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from npusim.checks.overlap import classify_reduction
from npusim.checks.undefined import all_to_all, whole_lanes
from npusim.dtypes import Array, DataType
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.enums import ReduceOrder
from npusim.isa.extent import Extent, Mask, count_extent, mask_extent, register_extent
from npusim.isa.halves import widen
from npusim.isa.instruction import INSTRUCTIONS, declare
from npusim.isa.lanewise import check_types
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.lanes import BLOCK, Lanes, round_up
from npusim.machine.log import EXECUTE, FENCE, MTE3, Op, S, V
from npusim.machine.ub import Place

__all__ = ["ReduceType"]

TYPES = "float16 float32"
MOST_STRIDE = 65535


class Fold(NamedTuple):
    """`identity` stands in for masked lanes. A sum has no `locate`."""

    identity: float
    locate: Callable[..., Any] | None = None
    zero_sign: Callable[..., Any] = np.all


SUM, MAX, MIN = Fold(0.0), Fold(-np.inf, np.ndarray.argmax, np.all), Fold(np.inf, np.ndarray.argmin, np.any)


class ReduceType(IntEnum):
    SUM = 0
    MAX = 1
    MIN = 2


# The registers that keep a reduction's result for the scalar unit. Each holds the type and the mark, and then the sum,
# or the fold with each repeat's extreme and index.
SUM_REGISTER, EXTREME_REGISTER = "accumulator", "extreme"


@lru_cache(maxsize=64)
def _tree_levels(dtype: np.dtype[Any], count: int, length: int) -> tuple[Array, list[tuple[Array, Array, Array]]]:
    """An array for the first level of sums, and the operands of each further level."""
    levels = [np.empty(count >> level, dtype) for level in range(1, max(length.bit_length(), 2))]
    return levels[0], [(below[::2], below[1::2], level) for below, level in pairwise(levels)]


def _tree_sum(values: Array, length: int, saturating: DataType | None) -> Callable[[], Array]:
    """A function that sums each run of `length`, a power of two, of what `values` then holds."""
    if length == 1:
        return lambda: values
    first, rest = _tree_levels(values.dtype, values.size, length)
    levels, add = [(values[..., ::2], values[..., 1::2], first.reshape(*values.shape[:-1], -1)), *rest], np.add
    sums = levels[-1][2].reshape(-1)

    def run() -> Array:
        for even, odd, out in levels:
            add(even, odd, out)
            if saturating:
                numbers.saturate(out, saturating)
        return sums

    return run


def extremes(fold: Fold, groups: Array) -> tuple[Array, Array]:
    """Each row's extreme and the index of its first occurrence. A NaN wins, and 0.0 is above -0.0."""
    assert fold.locate
    index = fold.locate(widen(groups), axis=1)
    values = groups[np.arange(len(groups)), index]
    if not values.all():
        negative = fold.zero_sign(np.signbit(groups), axis=1, where=groups == 0)
        values = np.where(values == 0, np.where(negative, -0.0, 0.0).astype(values.dtype), values)
    return values, index


@lru_cache(maxsize=64)
def _dense(dtype: np.dtype[Any], count: int) -> Array:
    return np.empty(count, dtype)


class _Source:
    """A reduction's source. After `load`, `dense` holds its whole repeats, with the identity in the masked lanes."""

    def __init__(
        self, decoder: Decoder, fold: Fold, extent: Extent, block_stride: int, repeat_stride: int | None
    ) -> None:
        self.dtype: DataType = decoder.arguments["dst"].dtype
        self.lanes = decoder.read("src", extent.lanes(decoder.arguments["src"], block_stride, repeat_stride))
        self.saturating = self.dtype if decoder.modes.saturates and numbers.can_saturate(self.dtype) else None
        self._window, self._subscript = self.lanes.window(decoder.data)
        self._size, self._extent = extent.repeats * extent.width, extent
        self._identity = fold.identity
        if self.dtype.is_int() and fold.identity:
            self._identity = numbers.integer_range(self.dtype)[fold.identity > 0]
        self._positions = slice(extent.total) if extent.total is not None else extent.positions()
        self.is_live = self.lanes.count == self._size and self.lanes.is_dense and self.lanes.dtype == self.dtype.numpy
        self.dense = self._window.reshape(-1) if self.is_live else _dense(self.dtype.numpy, self._size)

    def load(self) -> None:
        if not self.is_live:
            self.dense.fill(self._identity)
            self.dense[self._positions] = self._window[self._subscript]

    def spread(self, values: Any, dtype: type) -> Array:
        """One value per working lane as an array of whole repeats, with zeros in the other lanes."""
        dense: Array = np.zeros(self._size, dtype)
        dense[self._positions] = values
        return dense


def _mark_reader(decoder: Decoder, dst: Lanes) -> Callable[[], int]:
    """Gives the mark of a result that was just written, for the register that gets a copy of it."""
    ub, addresses = decoder.cache.ub, dst.addresses().ravel()
    undefined, origin, first = ub.undefined, ub.origin, int(addresses[0])
    if dst.count <= 2 and dst.index is None:
        return lambda: undefined[first] and origin[first] << 8 | 0xFF
    plane = np.frombuffer(undefined, np.uint8)

    def read() -> int:
        worst = int(addresses[plane.take(addresses).argmax()])
        return undefined[worst] and origin[worst] << 8 | 0xFF

    return read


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
    source, length = _Source(decoder, fold, extent, *strides), group or extent.width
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


def _group_sums(decoder: Decoder, source: _Source, length: int, working: Array, dst: Lanes) -> Callable[[Any], None]:
    (out, at), sums = dst.window(decoder.data), _tree_sum(source.dense, length, source.saturating)

    def compute(_: object) -> None:
        source.load()
        out[at] = sums()[working, None]

    return compute


def _group_extremes(
    decoder: Decoder,
    fold: Fold,
    source: _Source,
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
    starts, mark = working * active.shape[1], _mark_reader(decoder, dst)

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


def _total_sum(decoder: Decoder, source: _Source, extent: Extent, dst: Lanes, in_order: bool) -> Callable[[Any], None]:
    out, sums = dst.load(decoder.data), _tree_sum(source.dense, extent.width, source.saturating)
    leaves = np.zeros(1 << (extent.repeats - 1).bit_length(), out.dtype)
    tree, mark, dtype = _tree_sum(leaves, len(leaves), source.saturating), _mark_reader(decoder, dst), source.dtype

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
    decoder: Decoder, fold: Fold, source: _Source, extent: Extent, dst: Lanes, repeat_stride: int | None
) -> Callable[[Any], None]:
    out, bits, mark = dst.load(decoder.data), dst.as_bits().load(decoder.data), _mark_reader(decoder, dst)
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
    source = _Source(decoder, fold, extent, 1, repeat_stride)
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
declare("ReduceSum", "reduce_sum", [_sum_by_count, _sum_by_mask], TYPES, cost="whole_sum")
_declare_extreme("ReduceMax", "reduce_max", MAX)
_declare_extreme("ReduceMin", "reduce_min", MIN)
