"""Compiled conversions between float32 and the bits of float16. Importing this imports numba."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from npusim.accelerate import _compile
from npusim.dtypes import Array


def is_native() -> bool:
    """Whether the processor converts float16 itself. Elsewhere the loops would call routines that numba lacks."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return bool(triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(","))


def _emit_widening(_context: Any, _bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())

    return types.float32(types.uint16), emit


def _emit_narrowing(_context: Any, _value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))

    return types.uint16(types.float32), emit


_widened, _narrowed = intrinsic(_emit_widening), intrinsic(_emit_narrowing)


@_compile
def widen(bits: Array, out: Array) -> None:
    for lane in range(len(out)):
        out[lane] = _widened(bits[lane])


@_compile
def narrow(values: Array, out: Array) -> None:
    for lane in range(len(out)):
        out[lane] = _narrowed(values[lane])
