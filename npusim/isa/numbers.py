"""Conversions and special values that instructions share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from npusim.dtypes import Array, DataType, bfloat16, float16

_LARGEST = {float16: 65504.0, bfloat16: float.fromhex("0x1.fep127")}


def integer_range(dtype: DataType) -> tuple[int, int]:
    lowest = -(1 << dtype.bitwidth - 1) if dtype.is_signed() and dtype.bitwidth > 1 else 0
    return lowest, lowest + (1 << dtype.bitwidth) - 1


def truncate(value: Any) -> int:
    """A number as C converts it to an integer; inf and NaN, for which C has no answer, give 0."""
    return int(value) if isinstance(value, int) or math.isfinite(value) else 0


@cache
def converter(dtype: DataType) -> Callable[[Any], Any]:
    """Turns a scalar operand into an element: floats round, integers truncate and wrap."""
    element = dtype.numpy.type
    if dtype.is_float():
        return lambda value: element(float(getattr(value, "raw", value)))
    lowest, highest = integer_range(dtype)
    return lambda value: element((truncate(getattr(value, "raw", value)) - lowest) % (highest - lowest + 1) + lowest)


def can_saturate(dtype: DataType) -> bool:
    return dtype in _LARGEST


def saturate(values: Array, dtype: DataType) -> None:
    """In saturation mode a 16-bit float result of inf becomes the largest finite value, and NaN becomes 0."""
    if not np.isfinite(values).all():
        largest = _LARGEST[dtype]
        values[...] = np.nan_to_num(values.astype(np.float32), nan=0.0, posinf=largest, neginf=-largest)


def _extreme(pick: np.ufunc, merge_signs: np.ufunc) -> Callable[..., Array]:
    def extreme(a: Array, b: Any, out: Array | None = None) -> Array:
        result: Array = pick(a, b)
        # NumPy may return either zero, but the device puts 0.0 above -0.0.
        if result.dtype.kind not in "iu" and not result.all():
            bits = f"u{result.itemsize}"
            tied = merge_signs(a.view(bits), np.asarray(b, result.dtype).view(bits))
            np.copyto(result.view(bits), tied, where=a == b)
        if out is None:
            return result
        out[...] = result
        return out

    return extreme


maximum = _extreme(np.maximum, np.bitwise_and)
minimum = _extreme(np.minimum, np.bitwise_or)
