"""Cast, with the hardware's round modes and saturation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NoReturn

import numpy as np

from npusim.dtypes import Array, DataType, bfloat16, float16, float32, int32
from npusim.errors import NotModelledError
from npusim.isa import halves
from npusim.isa.decoder import Decoder
from npusim.isa.enums import RoundMode
from npusim.isa.extent import Mask
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Lanewise, Meaning, count_step, mask_step
from npusim.isa.modes import deq_register
from npusim.isa.numbers import integer_range
from npusim.isa.params import UnaryRepeatParams
from npusim.isa.step import Step
from npusim.machine.ub import Place

__all__ = ["int4"]


class _HalfByte(int):
    """The size of int4. Kernels can name the type, but whatever needs its size learns that it is not modelled."""

    def _refuse(self, *_: object) -> NoReturn:
        raise NotModelledError("npusim does not model int4 tensors, nor Cast to and from them")

    __bool__ = __index__ = __mul__ = __rmul__ = __rfloordiv__ = _refuse


int4 = object.__new__(DataType)
int4.name, int4.bitwidth, int4.size = "int4", 4, _HalfByte()

_FIVE = "RINT FLOOR CEIL ROUND TRUNC"
_CONVERSIONS = {
    "float32->float16": f"NONE {_FIVE} ODD",
    "float32->bfloat16 float32->int16 float32->int32 float32->int64 float32 int64->float32": _FIVE,
    "float16->int16 float16->int32 bfloat16->int32": _FIVE,
    "float16->int8 float16->uint8 int16->float16 int32->float32 int32->float16": f"NONE {_FIVE}",
    "float16->float32 bfloat16->float32 int16->float32 int8->float16 uint8->float16": "NONE",
    "int32->int16 int32->int64 int64->int32": "NONE",
}
TYPES = " ".join(
    f"{pair}:CAST_{mode}" for pairs, modes in _CONVERSIONS.items() for pair in pairs.split() for mode in modes.split()
)


def _half_away(x: Array) -> Array:
    whole = np.trunc(x)
    rounded: Array = whole + np.copysign(np.abs(x - whole) >= 0.5, x)
    return rounded


def _to_odd(x: Array) -> Array:
    whole = np.trunc(x)
    rounded: Array = whole + np.copysign((whole != x) & (whole % 2 == 0), x)
    return rounded


_TO_WHOLE: dict[RoundMode, Callable[[Array], Array]] = {
    RoundMode.CAST_NONE: np.rint,
    RoundMode.CAST_RINT: np.rint,
    RoundMode.CAST_FLOOR: np.floor,
    RoundMode.CAST_CEIL: np.ceil,
    RoundMode.CAST_ROUND: _half_away,
    RoundMode.CAST_TRUNC: np.trunc,
    RoundMode.CAST_ODD: _to_odd,
}
# Bits of precision, and the exponent of the smallest subnormal.
_FORMATS = {"float16": (11, -24), "bfloat16": (8, -133), "float32": (24, -149), "float64": (53, -1074)}


def _exact_enough(x: Array) -> Array:
    """As float64. The bits of a 64-bit integer that do not fit are kept as a sticky bit, so it rounds the same."""
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return x.astype(np.float64)
    sticky = (x >> 12 << 12) | ((x & 0xFFF) != 0).astype(x.dtype) << 11
    return np.where(np.abs(x.astype(np.float64)) < 2.0**53, x, sticky).astype(np.float64)


def _to_float(dtype: DataType, mode: RoundMode, x: Array, out: Array) -> None:
    precision, smallest = _FORMATS[dtype.name]
    wide = _exact_enough(x)
    unit = np.maximum(np.frexp(wide)[1] - precision, smallest)
    out[...] = np.where(np.isfinite(wide), np.ldexp(_TO_WHOLE[mode](np.ldexp(wide, -unit)), unit), wide)


def _to_nearest(source: DataType, target: DataType) -> Meaning | None:
    """The quick ways to round to a float type, ties to even."""
    if (source, target) == (float16, float32):
        return halves.widen
    if target is float16 and (source is float32 or source.size <= 2):
        return lambda x, out: halves.narrow(x.astype(np.float32, copy=False), out)
    if target is bfloat16 and source is not float32:
        return None  # ml_dtypes goes through float32, and so would round twice.
    return lambda x, out: np.copyto(out, x, "unsafe")


def _between_integers(dtype: DataType, saturates: bool, x: Array, out: Array) -> None:
    (lowest, highest), own = integer_range(dtype), np.iinfo(x.dtype)
    limits = x.dtype.type(max(lowest, own.min)), x.dtype.type(min(highest, own.max))
    out[...] = x.clip(*limits) if saturates else x


def _to_integer(dtype: DataType, mode: RoundMode, saturates: bool, x: Array, out: Array) -> None:
    lowest, highest = integer_range(dtype)
    holds_limits = np.float32 if dtype.size <= 2 and x.itemsize <= 4 else np.float64
    whole = _TO_WHOLE[mode](halves.widen(x).astype(holds_limits, copy=False))
    whole[np.isnan(whole) if saturates else ~np.isfinite(whole)] = 0
    if not saturates:
        low_bits = np.fmod(np.abs(whole), 2.0**64).astype(np.uint64)
        out[...] = np.where(whole < 0, -low_bits, low_bits)
    elif dtype.size < 8:
        out[...] = whole.clip(lowest, highest)
    else:
        out[...] = whole.clip(float(lowest), np.nextafter(highest + 1.0, 0))
        out[whole >= float(highest)] = highest


def _to_whole_number(mode: RoundMode, x: Array, out: Array) -> None:
    wide = x.astype(np.float64)
    out[...] = np.where(np.isfinite(wide), _TO_WHOLE[mode](wide) + 0.0, wide)  # Adding 0 turns -0 into +0.


def conversion(source: DataType, target: DataType, mode: RoundMode, saturates: bool = True) -> Meaning:
    if target.is_int() and source.is_int():
        return partial(_between_integers, target, saturates)
    if target.is_int():
        return partial(_to_integer, target, mode, saturates)
    if source is target:
        return partial(_to_whole_number, mode)
    return (mode <= RoundMode.CAST_RINT and _to_nearest(source, target)) or partial(_to_float, target, mode)


def scaling_to_half(decoder: Decoder) -> Meaning:
    """int32 becomes float16 only through the dequantisation scale."""
    scale = deq_register(decoder, float)
    return lambda x, out: np.copyto(out, x.astype(np.float64) * scale, "same_kind")


def _prepare(decoder: Decoder) -> Meaning:
    source, target, mode = (
        decoder.arguments["src"].dtype,
        decoder.arguments["dst"].dtype,
        decoder.arguments["round_mode"],
    )
    decoder.require_types("round_mode", source, target, variant=mode.name)
    if (source, target) == (int32, float16):
        return scaling_to_half(decoder)
    return conversion(source, target, mode, decoder.modes.cast_saturates)


_CAST = Lanewise(np.copyto, prepare=_prepare)


def _by_count(decoder: Decoder, dst: Place, src: Place, round_mode: RoundMode, count: int) -> Step:
    return count_step(decoder, _CAST, "src")


def _by_mask(
    decoder: Decoder,
    dst: Place,
    src: Place,
    round_mode: RoundMode,
    mask: Mask,
    repeat_times: int,
    repeat_params: UnaryRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    return mask_step(decoder, _CAST, is_set_mask, "src")


declare("Cast", "cast", [_by_count, _by_mask], TYPES)
