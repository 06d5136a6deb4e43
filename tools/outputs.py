"""Judging a kernel's output against a reference."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.dtypes import Array

# Relative and absolute: a few roundings of each type. All other types must be exact.
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "float64": 1e-12}


def blank_like(expected: Array) -> Array:
    """An output in which an element that is never written is a wrong one."""
    if expected.dtype.name in TOLERANCES:
        return np.where(np.isnan(expected), 0, np.nan).astype(expected.dtype, order="C")
    return np.array(~expected, order="C")


def mismatch(got: Any, expected: Any, rtol: float | None = None, atol: float | None = None) -> str | None:
    """How `got` differs from `expected`, if it does."""
    got, expected = np.asarray(got), np.asarray(expected)
    if got.shape != expected.shape:
        return f"the shape is {got.shape}, but should be {expected.shape}"
    if got.dtype.name in TOLERANCES or rtol or atol:
        default = TOLERANCES.get(got.dtype.name, 0.0)
        rtol, atol = (default if given is None else given for given in (rtol, atol))
        wrong = ~np.isclose(got.astype(np.float64), expected.astype(np.float64), rtol, atol, equal_nan=True)
    else:
        wrong = got != expected
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements are wrong"
    return f"{count}; the first, at {list(first)}, is {got[first]!s} but should be {expected[first]!s}"
