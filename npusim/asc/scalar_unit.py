"""The scalar unit's bit operations and conversions, and its way to GM around the data cache."""

from __future__ import annotations

from operator import index
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np

from npusim.asc.scalars import number, runtime_value
from npusim.asc.tensors import GlobalAddress, GlobalTensor, check_dtype
from npusim.dtypes import DataType, bfloat16, float16, float32, int32, int64
from npusim.isa.cast import conversion
from npusim.isa.enums import RoundMode
from npusim.isa.extent import WORD
from npusim.isa.numbers import converter
from npusim.isa.scalar_access import read_global, write_global
from npusim.machine.core import running
from npusim.report.faults import Fault, Label

__all__ = [
    "count_bits_cnt_same_as_sign_bit",
    "get_scalar_bitcode_value",
    "read_gm_by_pass_d_cache",
    "scalar_cast",
    "scalar_count_leading_zero",
    "scalar_get_count_of_value",
    "scalar_get_sff_value",
    "to_bfloat16",
    "to_float",
    "write_gm_by_pass_d_cache",
]

_CAST_MODES = {
    float16: [RoundMode.CAST_ODD],
    int32: [RoundMode.CAST_RINT, RoundMode.CAST_FLOOR, RoundMode.CAST_CEIL, RoundMode.CAST_ROUND],
}


def _bits_equal_to(value: Any, bit: Any) -> int:
    if index(bit) not in (0, 1):
        raise ValueError(f"count_value is the bit to look for, 0 or 1, not {bit}")
    return (index(value) if bit else ~index(value)) & WORD


def scalar_get_sff_value(value_in: Any, count_value: Any) -> Any:
    """The position of the lowest of 64 bits that equals `count_value`, or -1."""
    bits = _bits_equal_to(value_in, count_value)
    return number((bits & -bits).bit_length() - 1, int64)


def scalar_get_count_of_value(value_in: Any, count_value: Any) -> Any:
    return number(_bits_equal_to(value_in, count_value).bit_count(), int64)


def scalar_count_leading_zero(value_in: Any) -> Any:
    return number(64 - (index(value_in) & WORD).bit_length(), int64)


def count_bits_cnt_same_as_sign_bit(value_in: Any) -> Any:
    """How many of the bits after the sign of an int64 repeat it; -1 if all do."""
    others = _bits_equal_to(value_in, 1 - (index(value_in) >> 63 & 1))
    return number(63 - others.bit_length() if others else -1, int64)


def scalar_cast(value_in: Any, dtype: DataType, round_mode: RoundMode) -> Any:
    """A float32 as an int32, or with CAST_ODD as a float16."""
    if dtype not in _CAST_MODES:
        raise TypeError(f"scalar_cast converts to int32 or float16, not to {dtype!r}")
    mode = RoundMode(round_mode)
    if mode not in _CAST_MODES[dtype]:
        core, modes = running.core, ", ".join(mode.name for mode in _CAST_MODES[dtype])
        message = f"ScalarCast does not take float32 to {dtype} with {mode.name}"
        labels = [Label(core.cache.site(_getframe(1)), "the device gives 0")]
        core.fault(Fault("unsupported", "round_mode", message, labels, f"use {modes}", pipe="PIPE_S"))
        return number(0, dtype)
    result = np.empty(1, dtype.numpy)
    conversion(float32, dtype, mode)(np.array([converter(float32)(value_in)]), result)
    return number(result.item(), dtype)


def to_float(value: Any) -> Any:
    return number(value, float32)


def to_bfloat16(value: Any) -> Any:
    """A float32 rounded to the nearest bfloat16, ties to even."""
    return number(to_float(value), bfloat16)


def get_scalar_bitcode_value(value: Any, dtype: DataType) -> Any:
    """The same bits, read as another type of the same width."""
    value = runtime_value(value)
    if value.dtype.size != check_dtype(dtype).size:
        raise TypeError(f"a {value.dtype} cannot be read as a {dtype}: their widths differ")
    return number(np.array(value.raw, value.dtype.numpy).view(dtype.numpy).item(), dtype)


def _integer_at(addr: Any, frame: FrameType) -> GlobalTensor:
    tensor = addr.open(frame) if type(addr) is GlobalAddress else addr
    if not isinstance(tensor, GlobalTensor) or not tensor.dtype.is_int():
        raise TypeError(f"going around the data cache takes the address of an integer in GM, not {addr!r}")
    return tensor


def read_gm_by_pass_d_cache(addr: GlobalAddress | GlobalTensor) -> Any:
    frame = _getframe(1)
    tensor = _integer_at(addr, frame)
    return number(read_global(tensor, 0, frame, "ReadGmByPassDCache"), tensor.dtype)


def write_gm_by_pass_d_cache(addr: GlobalAddress | GlobalTensor, value: Any) -> None:
    frame = _getframe(1)
    write_global(_integer_at(addr, frame), 0, value, frame, "WriteGmByPassDCache")
