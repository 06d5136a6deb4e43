"""Instructions that compute and convert in one. The vendor does not publish how they round in between."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.checks.undefined import lane_by_lane
from npusim.dtypes import Array, int8, int16, int32, uint64
from npusim.isa import halves
from npusim.isa.cast import conversion, scaling_to_half
from npusim.isa.decoder import Decoder
from npusim.isa.elementwise import then_relu
from npusim.isa.enums import RoundMode
from npusim.isa.extent import Extent, Mask, count_extent, mask_extent, repeat_strides
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Lanewise, Meaning, Strides, binary_forms, check_types, lanewise_step
from npusim.isa.modes import DEQ_TABLE_ENTRIES, DeqEntry, DeqTable, deq_register
from npusim.isa.params import UnaryRepeatParams
from npusim.isa.reserved import claim_reserved_ub
from npusim.isa.step import Step
from npusim.machine.lanes import BYTE, Lanes
from npusim.machine.ub import Place

_RELU_CASTS = "float16->int8 int16->int8 float32->float16"


def _declare_fused(name: str, dsl_name: str, types: str, operation: Meaning) -> None:
    def prepare(decoder: Decoder) -> Meaning:
        check_types(decoder, "src0", "src1")
        source, target = decoder.arguments["src0"].dtype, decoder.arguments["dst"].dtype
        convert = conversion(source, target, RoundMode.CAST_NONE, decoder.modes.cast_saturates)

        def fused(a: Array, b: Array, out: Array) -> None:
            result = np.empty(a.shape, a.dtype)
            halves.apply(operation, a, b, out=result)
            convert(result, out=out)

        return fused

    declare(name, dsl_name, binary_forms(Lanewise(operation, prepare=prepare)), types, is_exact=False)


def _prepare_add_deq(decoder: Decoder) -> Meaning:
    """The library computes this in float32, with its sums in the reserved UB."""
    check_types(decoder, "src0", "src1")
    scale, claim = np.float32(deq_register(decoder, float)), claim_reserved_ub(decoder)

    def add_deq(a: Array, b: Array, out: Array) -> None:
        claim()
        halves.narrow((a + b).astype(np.float32) * scale, out)

    return then_relu(add_deq)


def _quantised(values: Array, entries: Array) -> Array:
    """The bytes of `values * scale + offset`. The hardware keeps 10 bits of a scale's fraction."""
    scale = (entries & 0xFFFFE000).astype(np.uint32).view(np.float32)
    offset, lowest = ((entries >> 37 & 0x1FF) ^ 256) - 256, (entries >> 46 & 1) * -128
    whole = np.nan_to_num(np.rint(values * scale.astype(np.float64) + offset))
    result: Array = whole.clip(lowest, lowest + 255).astype(np.int16).astype(np.uint8)
    return result


def _entries(decoder: Decoder, is_vec_deq: bool) -> Array:
    """The packed parameters for each lane of a block."""
    if is_vec_deq:
        place = deq_register(decoder, DeqTable).place
        lanes = Lanes.contiguous(place.address, uint64.numpy, DEQ_TABLE_ENTRIES)
        return decoder.read("is_vec_deq", lanes, place=place).load(decoder.data).view(np.int64)
    bits, dtype = deq_register(decoder, DeqEntry).bits, decoder.arguments["dst"].dtype
    if (bits >> 46 & 1) != (dtype is int8):
        message = f"CastDeq writes {dtype}, but SetDeqScale was given sign_mode={dtype is not int8}"
        decoder.fault("bad-parameter", "dst", message, f"{dtype}", "use sign_mode=True for int8 and False for uint8")
    return np.full(DEQ_TABLE_ENTRIES, bits, np.int64)


def _cast_deq(decoder: Decoder, extent: Extent, strides: Strides, is_vec_deq: bool, half_block: bool) -> Step:
    """A block of int16 becomes one half of a block of bytes: the second half with `half_block`."""
    check_types(decoder, "src")
    dst, src = decoder.arguments["dst"], decoder.arguments["src"]
    if src.dtype is int32:
        return lanewise_step(decoder, Lanewise(np.copyto, prepare=scaling_to_half), ["src"], extent, strides)
    if extent.is_empty:
        return decoder.nothing()
    column = extent.positions() % DEQ_TABLE_ENTRIES
    words = extent.lanes(dst.buffer.place(dst.address, dst.end, int16), *strides.get("dst", ()))
    index = words.addresses() - dst.address - column + DEQ_TABLE_ENTRIES * bool(half_block)
    target = decoder.write("dst", Lanes.indexed(dst.address, BYTE, index))
    source = decoder.read("src", extent.lanes(src, *strides.get("src", ())))
    if words.address != source.address or not np.array_equal(words.addresses(), source.addresses()):
        decoder.forbid_overlap(("dst", target), ("src", source))
    entries, data = _entries(decoder, is_vec_deq), decoder.data

    def flow(values: Array, *table: Array) -> Any:
        return lane_by_lane(values, *(marks[column] for marks in table))

    cycles = decoder.cycles(extent.repeats, src.dtype.size)
    return decoder.step(lambda _: target.store(data, _quantised(source.load(data), entries[column])), cycles, flow)


def _cast_deq_count(
    decoder: Decoder, dst: Place, src: Place, count: int, is_vec_deq: bool = True, half_block: bool = True
) -> Step:
    return _cast_deq(decoder, count_extent(decoder, src.dtype.size), {}, is_vec_deq, half_block)


def _cast_deq_mask(
    decoder: Decoder,
    dst: Place,
    src: Place,
    mask: Mask,
    repeat_times: int,
    repeat_params: UnaryRepeatParams,
    is_set_mask: bool = True,
    is_vec_deq: bool = True,
    half_block: bool = True,
) -> Step:
    extent = mask_extent(decoder, src.dtype.size, is_set_mask)
    return _cast_deq(decoder, extent, repeat_strides(decoder, "dst", "src"), is_vec_deq, half_block)


_declare_fused("AddReluCast", "add_relu_cast", _RELU_CASTS, then_relu(np.add))
_declare_fused("SubReluCast", "sub_relu_cast", _RELU_CASTS, then_relu(np.subtract))
_declare_fused("MulCast", "mul_cast", "float16->int8 float16->uint8", np.multiply)
declare("AddDeqRelu", "add_deq_relu", binary_forms(Lanewise(np.add, prepare=_prepare_add_deq)), "int32->float16")
declare(
    "CastDeq", "cast_deq", [_cast_deq_count, _cast_deq_mask], "int16->int8 int16->uint8 int32->float16", is_exact=False
)
