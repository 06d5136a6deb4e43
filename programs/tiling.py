"""Host-side helpers that the programs share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npusim import InputError, current_device
from npusim.dtypes import Array

INT32_MAX = 2**31 - 1
FLOAT_TYPES = "float16", "float32"
MOVED_TYPES = *FLOAT_TYPES, "int16", "uint16", "int32", "uint32"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def split(items: int, multiple: int = 1) -> tuple[int, int]:
    """The number of blocks, and the items for each, that spread `items` over the chip's vector cores."""
    per_block = ceil_div(ceil_div(items, current_device().chip.vector_cores), multiple) * multiple
    return ceil_div(items, per_block), per_block


def checked_array(name: str, value: Any, types: Sequence[str], dimensions: int | None = None) -> Array:
    array = np.asarray(value)
    if array.dtype.name not in types:
        raise InputError(f"{name} must be {' or '.join(types)}, not {array.dtype.name}; convert it with `.astype`")
    if dimensions is not None and array.ndim != dimensions:
        raise InputError(f"{name} must have {dimensions} dimensions, but its shape is {array.shape}")
    check_countable(name, array.size)
    return array


def check_countable(name: str, elements: int) -> None:
    # Leaves room for a kernel to round an offset up to a whole tile.
    if elements > INT32_MAX - (1 << 20):
        raise InputError(f"{name} has {elements} elements, too many for the kernel's int32 offsets")


def checked_rows(name: str, value: Any) -> Array:
    """An array of floats that a program works on along its last axis."""
    array = checked_array(name, value, FLOAT_TYPES)
    if not array.ndim:
        raise InputError(f"{name} must have at least one dimension")
    return array
