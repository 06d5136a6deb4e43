"""Elementwise arithmetic: one row per instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.checks.undefined import bit_by_bit
from npusim.dtypes import Array
from npusim.isa.decoder import Decoder
from npusim.isa.extent import Mask, count_extent, mask_extent
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Lanewise, Meaning, binary_forms, check_types, lanewise_step, scalar_forms, unary_forms
from npusim.isa.numbers import maximum, minimum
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
        declare(name, dsl_name, forms(Lanewise(meaning, **how)), types, cost=cost, is_exact=is_exact, scalar=scalar)

    return row


_unary, _binary, _with_scalar = _row(unary_forms), _row(binary_forms), _row(scalar_forms, Param(2, "scalar"))


def _relu(x: Array, out: Array) -> None:
    maximum(x, x.dtype.type(0), out)


def _then_relu(meaning: Meaning) -> Meaning:
    def fused(*operands: Array, out: Array) -> None:
        meaning(*operands, out=out)
        _relu(out, out)

    return fused


def _reciprocal(x: Array, out: Array) -> None:
    np.divide(x.dtype.type(1), x, out=out)


def _rsqrt(x: Array, out: Array) -> None:
    out[...] = 1 / np.sqrt(x, dtype=np.float64)


def _leaky_relu(x: Array, slope: Any, out: Array) -> None:
    out[...] = np.where(x > 0, x, x * slope)


def _add_product(dst: Array, a: Array, b: Any, out: Array) -> None:
    """The product is rounded to the destination's type, which may be wider than the sources'."""
    np.add(dst, np.multiply(a, b, dtype=dst.dtype), out=out)


def _scale_and_add(dst: Array, factor: Array, addend: Array, out: Array) -> None:
    np.add(factor * dst, addend, out=out)


def _shift(shift: np.ufunc) -> Callable[[Decoder], Meaning]:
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
_binary("Mul", "mul", ARITHMETIC, np.multiply, accumulates=True)
_binary("Div", "div", FLOATS, np.divide, "transcendental", is_exact=False)
_binary("Max", "max", ARITHMETIC, maximum, accumulates=True)
_binary("Min", "min", ARITHMETIC, minimum, accumulates=True)
_binary("And", "bitwise_and", HALF_WORDS, np.bitwise_and, flow=bit_by_bit)
_binary("Or", "bitwise_or", HALF_WORDS, np.bitwise_or, flow=bit_by_bit)
_binary("AddRelu", "add_relu", f"{FLOATS} int16", _then_relu(np.add), accumulates=True)
_binary("SubRelu", "sub_relu", f"{FLOATS} int16", _then_relu(np.subtract), accumulates=True)
_binary("MulAddDst", "mul_add_dst", MIXED, _add_product, "accumulate", reads_dst=True)
_binary("FusedMulAdd", "fused_mul_add", FLOATS, _scale_and_add, reads_dst=True)
_binary("FusedMulAddRelu", "fused_mul_add_relu", FLOATS, _then_relu(_scale_and_add), reads_dst=True)

_with_scalar("Adds", "adds", ARITHMETIC, np.add)
_with_scalar("Muls", "muls", ARITHMETIC, np.multiply)
_with_scalar("Maxs", "maxs", ARITHMETIC, maximum)
_with_scalar("Mins", "mins", ARITHMETIC, minimum)
_with_scalar("LeakyRelu", "leaky_relu", FLOATS, _leaky_relu)
_with_scalar("Axpy", "axpy", MIXED, _add_product, reads_dst=True)
_with_scalar("ShiftLeft", "shift_left", SHIFTED, np.left_shift, prepare=_shift(np.left_shift))
_with_scalar("ShiftRight", "shift_right", SHIFTED, np.right_shift, prepare=_shift(np.right_shift))

_FILL = Lanewise(lambda value, out: out.fill(value), saturates=False)


def _duplicate_count(decoder: Decoder, dst: Place, scalar: float, count: int) -> Step:
    return lanewise_step(decoder, _FILL, [], count_extent(decoder, dst.dtype.size), {})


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
