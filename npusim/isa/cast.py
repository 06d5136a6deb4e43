"""Cast, with the hardware's round modes and saturation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from npusim.dtypes import Array, DataType, float16, int32
from npusim.isa.decoder import Decoder
from npusim.isa.enums import RoundMode
from npusim.isa.extent import Mask, count_extent, mask_extent, repeat_strides
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Lanewise, Meaning, lanewise_step, widest
from npusim.isa.numbers import integer_range
from npusim.isa.params import UnaryRepeatParams
from npusim.isa.step import Step
from npusim.machine.ub import Place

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
    if mode <= RoundMode.CAST_RINT and (x.dtype.kind not in "iu" or dtype.name != "bfloat16"):
        out[...] = x
        return
    precision, smallest = _FORMATS[dtype.name]
    wide = _exact_enough(x)
    unit = np.maximum(np.frexp(wide)[1] - precision, smallest)
    out[...] = np.where(np.isfinite(wide), np.ldexp(_TO_WHOLE[mode](np.ldexp(wide, -unit)), unit), wide)


def _to_integer(dtype: DataType, mode: RoundMode, saturates: bool, x: Array, out: Array) -> None:
    lowest, highest = integer_range(dtype)
    if x.dtype.kind in "iu":
        own = np.iinfo(x.dtype)
        out[...] = x.clip(max(lowest, own.min), min(highest, own.max)) if saturates else x
        return
    whole = np.nan_to_num(_TO_WHOLE[mode](x.astype(np.float64)), copy=False, posinf=np.inf, neginf=-np.inf)
    if not saturates:
        out[...] = np.fmod(np.nan_to_num(whole, posinf=0, neginf=0), 2.0**63).astype(np.int64)
        return
    out[...] = whole.clip(lowest, np.nextafter(highest + 1.0, 0))
    if dtype.size == 8:
        out[whole >= highest] = highest


def _to_whole_number(mode: RoundMode, x: Array, out: Array) -> None:
    out[...] = np.where(np.isfinite(x), _TO_WHOLE[mode](x) + 0.0, x)  # Adding 0 turns -0 into +0.


def conversion(source: DataType, target: DataType, mode: RoundMode, saturates: bool = True) -> Meaning:
    if target.is_int():
        return partial(_to_integer, target, mode, saturates)
    return partial(_to_whole_number, mode) if source is target else partial(_to_float, target, mode)


def _prepare(decoder: Decoder) -> Meaning:
    source, target, mode = (
        decoder.arguments["src"].dtype,
        decoder.arguments["dst"].dtype,
        decoder.arguments["round_mode"],
    )
    decoder.require_types("round_mode", source, target, variant=mode.name)
    if (source, target) != (int32, float16):
        return conversion(source, target, mode, decoder.modes.cast_saturates)
    scale = decoder.modes.deq_scale
    if scale is None:
        message = "Cast from int32 to float16 multiplies by the dequantisation scale, which has not been set"
        decoder.reject("bad-parameter", None, message, "the scale is undefined here", "call `set_deq_scale(1.0)` first")
    return lambda x, out: np.copyto(out, x * np.float64(scale), "same_kind")


_CAST = Lanewise(np.copyto, prepare=_prepare)


def _by_count(decoder: Decoder, dst: Place, src: Place, round_mode: RoundMode, count: int) -> Step:
    return lanewise_step(decoder, _CAST, ["src"], count_extent(decoder, widest(decoder, "dst", "src")), {})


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
    extent = mask_extent(decoder, widest(decoder, "dst", "src"), is_set_mask)
    return lanewise_step(decoder, _CAST, ["src"], extent, repeat_strides(decoder, "dst", "src"))


declare("Cast", "cast", [_by_count, _by_mask], TYPES)
