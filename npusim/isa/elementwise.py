"""Elementwise arithmetic: one row per instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.checks.undefined import bit_by_bit
from npusim.dtypes import Array, int32, uint16, uint32
from npusim.isa import halves
from npusim.isa.decoder import Decoder
from npusim.isa.extent import Mask, mask_extent
from npusim.isa.instruction import declare
from npusim.isa.lanewise import (
    Lanewise,
    Meaning,
    binary_forms,
    check_types,
    count_step,
    lanewise_step,
    mask_step,
    scalar_forms,
    unary_forms,
)
from npusim.isa.numbers import maximum, minimum
from npusim.isa.params import UnaryRepeatParams
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label
from npusim.report.source import Param

FLOATS = "float16 float32"
ARITHMETIC = f"{FLOATS} int16 int32"
HALF_WORDS = "int16 uint16"
SHIFTED = f"{HALF_WORDS} int32 uint32"
MIXED = f"{FLOATS} float16->float32"
MOVED = f"{FLOATS} bfloat16 {SHIFTED}"


def _row(forms: Callable[[Lanewise], list[Callable[..., Step]]], scalar: Param | None = None) -> Callable[..., None]:
    def row(
        name: str, dsl_name: str, types: str, meaning: Meaning, cost: str = "simple", is_exact: bool = True, **how: Any
    ) -> None:
        lanewise = Lanewise(meaning, rounds_once="reads_dst" not in how, **how)
        declare(name, dsl_name, forms(lanewise), types, cost=cost, is_exact=is_exact, scalar=scalar)

    return row


def _bitwise_forms(how: Lanewise) -> list[Callable[..., Step]]:
    def by_count(decoder: Decoder, dst: Place, src0: Place, src1: Place, count: int, is_set_mask: bool = True) -> Step:
        dtype = decoder.same_type("dst", "src0", "src1")
        if dtype in (int32, uint32) and dtype.name not in decoder.instruction.types_on(decoder.chip):
            _count_half_words(decoder, dst, count)
        return count_step(decoder, how, "src0", "src1")

    return [by_count, *binary_forms(how)[1:]]


def _count_half_words(decoder: Decoder, dst: Place, count: int) -> None:
    """The count form accepts 32-bit tensors, but runs the 16-bit instruction on them."""
    decoder.require_feature("32-bit And and Or", "src0")
    if 0 < count * dst.dtype.size <= dst.end - dst.address:  # A larger count has evidently been doubled.
        message = f"{decoder.instruction.name} counts 16-bit lanes on the {decoder.chip.name}, even for {dst.dtype}"
        advice = "use `reinterpret_cast` to make the operands uint16, and count two lanes for each element"
        decoder.warn("unsupported", "count", message, f"covers {count / 2:g} elements, not {count}", advice)
    for name in ("dst", "src0", "src1"):
        place = decoder.arguments[name]
        decoder.arguments[name] = place.buffer.place(place.address, place.end, uint16)


def _rounding_forms(how: Lanewise) -> list[Callable[..., Step]]:
    def by_mask(
        decoder: Decoder,
        dst: Place,
        src: Place,
        scalar: float,
        mask: Mask,
        repeat_times: int,
        repeat_params: UnaryRepeatParams,
        is_set_mask: bool = True,
        round_en: bool = False,
    ) -> Step:
        if round_en:
            decoder.require_feature("rounding ShiftRight", "round_en")
        rounds = round_en and src.dtype.is_signed()
        return mask_step(decoder, how._replace(prepare=_shift(_shift_rounding)) if rounds else how, is_set_mask, "src")

    return [scalar_forms(how)[0], by_mask]


_SCALAR = Param(2, "scalar")
_unary, _binary, _with_scalar = _row(unary_forms), _row(binary_forms), _row(scalar_forms, _SCALAR)
_bitwise, _with_rounding = _row(_bitwise_forms), _row(_rounding_forms, _SCALAR)


def _zero_bits(values: Array, undefined: Array) -> Array:
    return ~(values | undefined)


def _one_bits(values: Array, undefined: Array) -> Array:
    return values & ~undefined


def _zero_lanes(values: Array, undefined: Array) -> Array:
    return np.where((values | undefined).any(axis=-1, keepdims=True), 0, 0xFF).astype(np.uint16)


def _relu(x: Array, out: Array) -> None:
    zero = x.dtype.type(0)
    np.add(np.maximum(x, zero, out=out), zero, out=out)  # Adding 0 turns -0 into +0.


def then_relu(meaning: Meaning) -> Meaning:
    def fused(*operands: Array, out: Array) -> None:
        meaning(*operands, out=out)
        _relu(out, out)

    return fused


def _divide(a: Any, b: Any, out: Array) -> None:
    if out.dtype.kind in "iu":
        np.floor_divide(a - np.fmod(a, b), b, out=out)  # Toward zero.
    else:
        np.divide(a, b, out=out)


def _reciprocal(x: Array, out: Array) -> None:
    _divide(x.dtype.type(1), x, out)


def _rsqrt(x: Array, out: Array) -> None:
    out[...] = 1 / np.sqrt(x, dtype=np.float64)


def _leaky_relu(x: Array, slope: Any, out: Array) -> None:
    out[...] = np.where(x > 0, x, x * slope)


def _add_product(dst: Array, a: Array, b: Any, out: Array) -> None:
    """The product is rounded to the destination's type, which may be wider than the sources'."""
    _multiply_add(a, b, dst, out)


def _multiply_add(a: Array, b: Any, addend: Array, out: Array) -> None:
    product = np.empty_like(out)
    halves.apply(np.multiply, a, b, out=product)
    halves.apply(np.add, product, addend, out=out)


def _shift_rounding(x: Array, amount: Any, out: Array) -> None:
    """Adds the last bit that was shifted out."""
    out[...] = (x >> amount) + (x >> amount - 1 & 1) if amount > 0 else x


def _shift(shift: Meaning) -> Callable[[Decoder], Meaning]:
    def prepare(decoder: Decoder) -> Meaning:
        check_types(decoder, "src")
        bits, site, param = decoder.arguments["src"].dtype.bitwidth, decoder.site, decoder.param("scalar")

        def checked(x: Array, amount: Any, out: Array) -> None:
            if not 0 <= amount <= bits:
                message = f"{decoder.instruction.name} takes an amount from 0 to {bits} for this type, not {amount}"
                labels = [Label(site, f"scalar = {amount}", param)]
                running.core.fault(Fault("bad-parameter", "scalar", message, labels, "keep the amount in that range"))
            shift(x, amount, out=out)

        return checked

    return prepare


_unary("Abs", "abs", FLOATS, np.abs)
_unary("Exp", "exp", FLOATS, np.exp, "transcendental", is_exact=False)
_unary("Ln", "ln", FLOATS, np.log, "transcendental", is_exact=False)
_unary("Sqrt", "sqrt", FLOATS, np.sqrt, "transcendental", is_exact=False)
_unary("Rsqrt", "rsqrt", FLOATS, _rsqrt, is_exact=False)
_unary("Reciprocal", "reciprocal", FLOATS, _reciprocal, is_exact=False)
_unary("Relu", "relu", f"{FLOATS} int32", _relu)
_unary("Not", "bitwise_not", HALF_WORDS, np.invert, flow=bit_by_bit)

_binary("Add", "add", ARITHMETIC, np.add, accumulates=True)
_binary("Sub", "sub", ARITHMETIC, np.subtract, accumulates=True)
_binary("Mul", "mul", ARITHMETIC, np.multiply, accumulates=True, decides=_zero_lanes)
_binary("Div", "div", FLOATS, _divide, "divide", is_exact=False)
_binary("Max", "max", ARITHMETIC, maximum, accumulates=True)
_binary("Min", "min", ARITHMETIC, minimum, accumulates=True)
_bitwise("And", "bitwise_and", HALF_WORDS, np.bitwise_and, flow=bit_by_bit, decides=_zero_bits)
_bitwise("Or", "bitwise_or", HALF_WORDS, np.bitwise_or, flow=bit_by_bit, decides=_one_bits)
_binary("AddRelu", "add_relu", f"{FLOATS} int16", then_relu(np.add), accumulates=True)
_binary("SubRelu", "sub_relu", f"{FLOATS} int16", then_relu(np.subtract), accumulates=True)
_binary("MulAddDst", "mul_add_dst", MIXED, _add_product, "accumulate", reads_dst=True)
_binary("FusedMulAdd", "fused_mul_add", FLOATS, _multiply_add, reads_dst=True)
_binary("FusedMulAddRelu", "fused_mul_add_relu", FLOATS, then_relu(_multiply_add), reads_dst=True)

_with_scalar("Adds", "adds", ARITHMETIC, np.add)
_with_scalar("Muls", "muls", ARITHMETIC, np.multiply, decides=_zero_lanes)
_with_scalar("Subs", "subs", f"{ARITHMETIC} bfloat16 int64 uint64", np.subtract)
_with_scalar("Divs", "divs", f"{FLOATS} int64 uint64", _divide, "transcendental", is_exact=False)
_with_scalar("Maxs", "maxs", ARITHMETIC, maximum)
_with_scalar("Mins", "mins", ARITHMETIC, minimum)
_with_scalar("LeakyRelu", "leaky_relu", FLOATS, _leaky_relu)
_with_scalar("Axpy", "axpy", MIXED, _add_product, reads_dst=True)
_with_scalar("ShiftLeft", "shift_left", SHIFTED, np.left_shift, prepare=_shift(np.left_shift))
_with_rounding("ShiftRight", "shift_right", SHIFTED, np.right_shift, prepare=_shift(np.right_shift))

_FILL = Lanewise(lambda value, out: out.fill(value), saturates=False)


def _duplicate_count(decoder: Decoder, dst: Place, scalar: float, count: int, is_set_mask: bool = True) -> Step:
    return count_step(decoder, _FILL)  # pyasc drops `is_set_mask` in this form.


def _duplicate_mask(
    decoder: Decoder,
    dst: Place,
    scalar: float,
    mask: Mask,
    repeat_times: int,
    dst_block_stride: int,
    dst_repeat_stride: int,
    is_set_mask: bool = True,
) -> Step:
    strides = decoder.in_range("dst_block_stride", 0, 65535), decoder.in_range("dst_repeat_stride", 0, 255)
    return lanewise_step(decoder, _FILL, [], mask_extent(decoder, dst.dtype.size, is_set_mask), {"dst": strides})


declare("Duplicate", "duplicate", [_duplicate_count, _duplicate_mask], MOVED, scalar=Param(1, "scalar"))
