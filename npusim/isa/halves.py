"""float16 work done in float32, since NumPy's own float16 loops convert in software, one element at a time.

An operation that rounds once gives the same bits this way, because float32 has over twice float16's precision. Once a
process has converted enough for it to pay, the conversions switch to the processor's own instructions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.dtypes import Array

HALF, SINGLE, _BITS = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.uint16)
# Below this many lanes, the calls cost more than they save.
FEWEST_LANES = 1024
# NumPy converts this many in about the time that it takes to load the compiled loops, without and with numba imported.
_PATIENCE, _PATIENCE_WITH_NUMBA = 1 << 27, 1 << 22


class _Converter:
    def __init__(self) -> None:
        self.lanes = 0
        self.loops: Any = None

    def is_compiled_for(self, source: Array, out: Array) -> bool:
        if out.size < FEWEST_LANES or not (source.flags.c_contiguous and out.flags.c_contiguous):
            return False
        if self.loops is None:
            self.lanes += out.size
            if self.lanes < (_PATIENCE_WITH_NUMBA if "numba" in sys.modules else _PATIENCE):
                return False
            from npusim.machine import half_loops

            self.loops = half_loops.is_native() and half_loops
        return bool(self.loops)


_converter = _Converter()


def widen(values: Any, out: Array | None = None) -> Any:
    """float16 values as float32, and any others as they are."""
    if values.dtype != HALF:
        return values
    if out is None:
        out = np.empty(values.shape, SINGLE)
    if _converter.is_compiled_for(values, out):
        _converter.loops.widen(values.ravel().view(_BITS), out.ravel())
    else:
        out[...] = values
    return out


def narrow(values: Array, out: Array) -> None:
    """Round float32 values to the nearest float16, ties to even."""
    if _converter.is_compiled_for(values, out):
        _converter.loops.narrow(values.ravel(), out.ravel().view(_BITS))
    else:
        out[...] = values


def apply(meaning: Callable[..., object], *operands: Any, out: Array) -> None:
    """Call a ufunc with float32 in place of float16, and round its result."""
    result = np.empty(out.shape, SINGLE) if out.dtype == HALF else out
    meaning(*map(widen, operands), out=result)
    if result is not out:
        narrow(result, out)
