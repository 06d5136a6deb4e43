"""The routines that work lane by lane: one row each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npusim.asc.adv import special
from npusim.asc.adv.routine import FLOATS, Work, checked_type, element_count, one_step, routine, vector, wide
from npusim.checks.undefined import Flow, bit_by_bit, lane_by_lane
from npusim.dtypes import Array, float16, float32
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK, round_up
from npusim.machine.ub import BACKING_SIZE, Place
from npusim.report.source import Param

Meaning = Callable[..., Any]


class Row(NamedTuple):
    passes: int
    # The scratch that the vendor's code needs, as a multiple of the data's size: for 16-bit and for 32-bit lanes.
    temp: tuple[int, int] = (0, 0)
    may_work_in_place: bool = False
    in_place_is_harmless: bool = False
    # `is_reuse_source` lets it overwrite a float32 source. Other routines ignore that argument.
    reuses_source: bool = False
    flow: Flow = lane_by_lane


def _lanewise(decoder: Decoder, row: Row, meaning: Meaning, names: Sequence[str]) -> Step:
    arguments = decoder.arguments
    source = arguments[names[-1]]
    count, size = element_count(decoder, source), source.dtype.size
    if not count:
        return decoder.nothing()
    spoils = row.reuses_source and bool(arguments.get("is_reuse_source")) and source.dtype is float32
    temp_per_lane = (row.temp[size // 4] - spoils) * size
    # The vendor splits the whole buffer into equal arrays, so only a lone array leaves the rest of it untouched.
    most_temp = round_up(count * temp_per_lane) if temp_per_lane <= 4 else BACKING_SIZE
    in_place, spoiled = names if row.may_work_in_place else (), "src" if spoils else None
    work = Work(row.passes, temp_per_lane * BLOCK, most_temp, in_place, row.in_place_is_harmless, spoiled)
    reads = {name: vector(arguments[name], count) for name in names}
    return one_step(decoder, meaning, row.flow, {"dst": vector(arguments["dst"], count)}, reads, work)


def _unary(
    name: str, function: Meaning, passes: int, temp: tuple[int, int], is_exact: bool = False, **how: Any
) -> None:
    def form(
        decoder: Decoder,
        dst: Place,
        src: Place,
        count: int | None = None,
        temp_buffer: Place | None = None,
        is_reuse_source: bool = False,
    ) -> Step:
        checked_type(decoder, "src", "dst")
        return _lanewise(decoder, Row(passes, temp, **how), lambda x: function(wide(x)), ["src"])

    routine(name, name.lower(), form, is_exact=is_exact)


def _binary(name: str, function: Meaning, row: Row, types: str = FLOATS, is_exact: bool = False) -> None:
    def form(
        decoder: Decoder,
        dst: Place,
        src0: Place,
        src1: Place,
        count: int | None = None,
        temp_buffer: Place | None = None,
        is_reuse_source: bool = False,
    ) -> Step:
        checked_type(decoder, "src0", "src1", "dst")
        return _lanewise(decoder, row, function, ["src0", "src1"])

    routine(name, name.lower(), form, types, is_exact)


def _with_scalar(name: str, dsl_name: str, function: Meaning, row: Row, is_exact: bool = False) -> None:
    def form(
        decoder: Decoder,
        dst: Place,
        src: Place,
        scalar: float,
        count: int | None = None,
        temp_buffer: Place | None = None,
        is_reuse_source: bool = False,
    ) -> Step:
        convert = numbers.converter(checked_type(decoder, "src", "dst"))
        return _lanewise(decoder, row, lambda x, value: function(wide(x), float(convert(value))), ["src"])

    routine(name, dsl_name, form, is_exact=is_exact, scalar=Param(2, "scalar"))


def _exp(
    decoder: Decoder,
    dst: Place,
    src: Place,
    count: int,
    taylor_expand_level: int,
    temp_buffer: Place | None = None,
    is_reuse_source: bool = False,
) -> Step:
    checked_type(decoder, "src", "dst")
    level = decoder.in_range("taylor_expand_level", 0, 255)
    function = partial(special.taylor_exp, terms=level + 1) if level else np.exp
    row = Row(6 + 3 * level, (8, 3), reuses_source=True) if level else Row(2, in_place_is_harmless=True)
    return _lanewise(decoder, row, lambda x: function(wide(x)), ["src"])


def _power(
    decoder: Decoder,
    dst: Place,
    src0: Place | float,
    src1: Place | float,
    count: int | None = None,
    temp_buffer: Place | None = None,
    is_reuse_source: bool = False,
) -> Step:
    names = [name for name in ("src0", "src1") if isinstance(decoder.arguments[name], Place)]
    if not names:
        raise TypeError("adv.power needs a tensor as its base or its exponent")
    dtype = checked_type(decoder, *names, "dst")
    convert = numbers.converter(dtype)

    def meaning(*tensors: Array) -> Any:
        base = tensors[0] if "src0" in names else convert(src0)
        exponent = tensors[-1] if "src1" in names else convert(src1)
        return np.power(wide(base), wide(exponent)) if dtype.is_float() else special.integer_power(base, exponent)

    return _lanewise(decoder, Row(40, (14, 4)), meaning, names)


def _axpy(
    decoder: Decoder,
    dst: Place,
    src: Place,
    scalar: float,
    count: int | None = None,
    temp_buffer: Place | None = None,
    is_reuse_source: bool = False,
) -> Step:
    decoder.require_types("src", src.dtype, dst.dtype)
    convert = numbers.converter(src.dtype)

    def meaning(y: Array, x: Array, value: Any) -> Any:
        return x.astype(np.float32) * np.float32(convert(value)) + y

    row = Row(5, (4, 0)) if dst.dtype is float16 else Row(2, (2, 1))
    return _lanewise(decoder, row, meaning, ["dst", "src"])


_unary("Acos", np.arccos, 45, (6, 2))
_unary("Acosh", np.arccosh, 8, (2, 1))
_unary("Asin", np.arcsin, 45, (6, 2))
_unary("Asinh", np.arcsinh, 15, (3, 3))
_unary("Atan", np.arctan, 60, (12, 5))
_unary("Atanh", np.arctanh, 8, (4, 1))
_unary("Ceil", np.ceil, 2, (2, 0), is_exact=True, in_place_is_harmless=True)
_unary("Cos", np.cos, 30, (8, 3), reuses_source=True)
_unary("Cosh", np.cosh, 8, (6, 2))
_unary("Digamma", special.digamma, 120, (16, 7), reuses_source=True)
_unary("Erf", special.erf, 25, (8, 3))
_unary("Erfc", special.erfc, 40, (16, 7))
_unary("Floor", np.floor, 2, (2, 0), is_exact=True, in_place_is_harmless=True)
_unary("Frac", lambda x: x - np.trunc(x), 3, (4, 0), is_exact=True)
_unary("Gelu", special.gelu, 15, (2, 2), may_work_in_place=True)
_unary("Lgamma", special.lgamma, 120, (13, 8), reuses_source=True)
_unary("Log", np.log, 2, (0, 0), in_place_is_harmless=True)
_unary("Log2", np.log2, 3, (2, 0), in_place_is_harmless=True)
_unary("Log10", np.log10, 3, (0, 0), in_place_is_harmless=True)
_unary("Round", np.rint, 2, (1, 0), is_exact=True, may_work_in_place=True)
_unary("Sigmoid", special.sigmoid, 7, (1, 1), in_place_is_harmless=True)
_unary("Sign", lambda x: (x > 0) * 1.0 - (x < 0), 8, (3, 3), is_exact=True)
_unary("Silu", lambda x: x * special.sigmoid(x), 6, (0, 0))
_unary("Sin", np.sin, 30, (8, 3), reuses_source=True)
_unary("Sinh", np.sinh, 8, (4, 1))
_unary("Tan", np.tan, 40, (10, 4))
_unary("Tanh", np.tanh, 9, (4, 1), in_place_is_harmless=True)
_unary("Trunc", np.trunc, 2, (2, 0), is_exact=True, may_work_in_place=True)

_binary("Fmod", lambda x, y: np.fmod(wide(x), wide(y)), Row(20, (8, 1)))
_binary("Xor", np.bitwise_xor, Row(4, (1, 1), flow=bit_by_bit), "int16 uint16", is_exact=True)

_with_scalar("ClampMax", "clamp_max", lambda x, top: np.where(x < top, x, top), Row(3, (1, 1)), True)
_with_scalar("ClampMin", "clamp_min", lambda x, low: np.where(x > low, x, low), Row(3, (1, 1)), True)
_with_scalar("Swish", "swish", lambda x, beta: x * special.sigmoid(beta * x), Row(6))

routine("Exp (advanced)", "exp", _exp)
routine("Power", "power", _power, f"{FLOATS} int32")
routine("Axpy (advanced)", "axpy", _axpy, f"{FLOATS} float16->float32", is_exact=True, scalar=Param(2, "scalar"))
