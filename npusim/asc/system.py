"""What a kernel can ask about its launch, and the scalar unit's bit operations."""

from __future__ import annotations

from operator import index
from typing import Any

from npusim.asc.scalars import Int32, number
from npusim.dtypes import int64
from npusim.isa.extent import WORD
from npusim.machine.core import running
from npusim.machine.lanes import BLOCK


def get_block_idx() -> Any:
    return Int32(running.core.block)


def get_block_num() -> Any:
    return Int32(running.core.launch.blocks)


def get_data_block_size_in_bytes() -> Any:
    return Int32(BLOCK)


def ascend_is_aiv() -> bool:
    return True


def ascend_is_aic() -> bool:
    return False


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


def static_assert(test: Any, message: str | None = None) -> None:
    if not test:
        raise AssertionError(message or "static assertion failed")
