"""Run-time scalars. They compute as on the device: integers wrap and divide toward zero, and floats round.

As in pyasc there is no promotion: a result has the type of the left run-time operand, and the other is converted.
They are not subclasses of int and float, because then `0.5 * i` would never reach them.
"""

from __future__ import annotations

import builtins
import math
import operator
import sys
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, ClassVar

import numpy as np

from npusim import dtypes
from npusim.dtypes import DataType
from npusim.isa.numbers import integer_range, truncate
from npusim.machine.core import NO_CORE, running
from npusim.machine.frames import user_frame
from npusim.report.faults import Fault, Label

_new = object.__new__


class Scalar:
    """`raw` is the value as a Python number."""

    __slots__ = ("raw",)
    __array_ufunc__ = None  # So that NumPy scalars on the left defer to these.
    raw: Any
    dtype: ClassVar[DataType]
    # A Python number as this type holds it.
    fit: ClassVar[Callable[[Any], Any]]

    def __init__(self, value: Any) -> None:
        self.raw = type(self).fit(plain(value))

    def cast(self, dtype: DataType) -> Any:
        return scalar_class(dtype)(self.raw)

    def ceildiv(self, other: Any) -> Any:
        return type(self)(-(-self.raw // type(self).fit(plain(other))))

    def logical_and(self, other: Any) -> bool:
        return bool(self and other)

    def logical_or(self, other: Any) -> bool:
        return bool(self or other)

    def __bool__(self) -> bool:
        return bool(self.raw)

    def __int__(self) -> int:
        return int(self.raw)

    def __float__(self) -> float:
        return float(self.raw)

    def __pos__(self) -> Scalar:
        return self

    def __abs__(self) -> Any:
        return -self if self.raw < 0 else type(self)(abs(self.raw))  # type: ignore[operator]

    def __hash__(self) -> int:
        return hash(self.raw)

    def __repr__(self) -> str:
        return repr(self.raw)

    def __format__(self, spec: str) -> str:
        return format(self.raw, spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return number, (self.raw, self.dtype)


def plain(value: Any) -> int | float:
    if isinstance(value, Scalar):
        value = value.raw
    elif isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float):
        raise TypeError(f"expected a number, not {type(value).__name__}")
    return value


def _other(value: Any) -> Any:
    """The other operand of an operator as a Python number, or None if it is no number."""
    return plain(value) if isinstance(value, Scalar | int | float | np.generic) else None


def report_overflow(dtype: DataType, expression: str, exact: int, wrapped: int) -> None:
    core = running.core
    if core is NO_CORE:
        return
    site = core.cache.site(user_frame(sys._getframe()))
    lowest, highest = integer_range(dtype)
    wider = f"compute it in 64 bits: `.cast({site.prefix}int64)` on the left operand, or pass the argument as np.int64"

    def describe() -> Fault:
        return Fault(
            "integer-overflow",
            "scalar",
            f"{expression} overflows {dtype}: it is {exact}, but the device gets {wrapped}",
            [Label(site, f"{dtype} holds {lowest} to {highest}")],
            f"{wider if dtype.size < 8 else 'keep the values smaller'}; if wrapping is meant, use an unsigned type",
            ["a result has the type of its left run-time operand, and Python ints become int32"],
            pipe="PIPE_S",
        )

    core.report(("overflow", site), describe)


def _divide(a: int, b: int) -> int:
    if not b:
        raise ZeroDivisionError("integer division by zero, whose result on the device is undefined")
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def _remainder(a: int, b: int) -> int:
    return a - _divide(a, b) * b


def _shifted(shift: Callable[[int, int], int], bits: int) -> Callable[[int, int], int]:
    def checked(a: int, b: int) -> int:
        if not 0 <= b < bits:
            raise ValueError(f"a shift by {b} bits is undefined on the device: this type takes 0 to {bits - 1}")
        result = shift(a, b)
        # Shifting a 1 into the sign bit is how masks are made, and C++ defines it.
        return result - (1 << bits) if shift is operator.lshift and result >> bits - 1 == 1 else result

    return checked


def _integer_methods(cls: type[Scalar]) -> dict[str, Any]:
    dtype, (lowest, highest) = cls.dtype, integer_range(cls.dtype)
    is_signed = lowest < 0

    def fit(value: Any) -> int:
        return (truncate(value) - lowest) % (highest - lowest + 1) + lowest

    def overflowed(expression: str, exact: int) -> int:
        if is_signed:
            report_overflow(dtype, expression, exact, fit(exact))
        return fit(exact)

    def binary(symbol: str, function: Callable[[int, int], int], is_reflected: bool) -> Callable[[Scalar, Any], Any]:
        def method(self: Scalar, other: Any) -> Any:
            if type(other) is cls:
                other = other.raw
            elif type(other) is not int or not lowest <= other <= highest:
                if (other := _other(other)) is None:
                    return NotImplemented
                other = truncate(other)
                if not lowest <= other <= highest:
                    other = fit(other) if symbol in "&|^" else overflowed(f"the other operand of `{symbol}`", other)
            value = function(other, self.raw) if is_reflected else function(self.raw, other)
            if not lowest <= value <= highest:
                left, right = (other, self.raw) if is_reflected else (self.raw, other)
                value = overflowed(f"{left} {symbol} {right}", value)
            result = _new(cls)
            result.raw = value
            return result

        return method

    def comparison(function: Callable[[int, int], bool]) -> Callable[[Scalar, Any], Any]:
        def method(self: Scalar, other: Any) -> Any:
            if type(other) is cls:
                other = other.raw
            elif type(other) is not int or not lowest <= other <= highest:
                if (other := _other(other)) is None:
                    return NotImplemented
                other = fit(other)
            return function(self.raw, other)

        return method

    operators = {
        "add": ("+", operator.add),
        "sub": ("-", operator.sub),
        "mul": ("*", operator.mul),
        "floordiv": ("//", _divide),
        "truediv": ("/", _divide),
        "mod": ("%", _remainder),
        "lshift": ("<<", _shifted(operator.lshift, max(dtype.bitwidth, 32))),
        "rshift": (">>", _shifted(operator.rshift, max(dtype.bitwidth, 32))),
        "and": ("&", operator.and_),
        "or": ("|", operator.or_),
        "xor": ("^", operator.xor),
        "pow": ("**", lambda a, b: truncate(a ** min(b, 128))),
    }
    return {
        **{f"__{side}{name}__": binary(*row, side == "r") for name, row in operators.items() for side in ("", "r")},
        **{f"__{name}__": comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
        "__index__": lambda self: self.raw,
        "__neg__": lambda self: 0 - self,
        "__invert__": lambda self: cls(~self.raw),
        "fit": staticmethod(fit),
    }


def _divide_floats(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _rounding(dtype: DataType) -> Callable[[Any], float]:
    if dtype is dtypes.float32:
        return lambda value: array("f", (value,))[0]
    element = dtype.numpy.type
    return lambda value: float(element(float(value)))


def _float_methods(cls: type[Scalar]) -> dict[str, Any]:
    fit = _rounding(cls.dtype)
    # Kernels use few constants and use them often.
    constants: dict[Any, float] = {}

    def operand(other: Any) -> Any:
        if (value := _other(other)) is None:
            return None
        if len(constants) > 256:
            constants.clear()
        value = fit(value)
        if type(other) in (int, float) and other:  # 0.0 and -0.0 would share a key.
            constants[other] = value
        return value

    def binary(function: Callable[[float, float], float], is_reflected: bool) -> Callable[[Scalar, Any], Any]:
        def method(self: Scalar, other: Any) -> Any:
            other = other.raw if type(other) is cls else constants.get(other) or operand(other)
            if other is None:
                return NotImplemented
            result = _new(cls)
            result.raw = fit(function(other, self.raw) if is_reflected else function(self.raw, other))
            return result

        return method

    def comparison(function: Callable[[float, float], bool]) -> Callable[[Scalar, Any], Any]:
        last_constant, last_value = 0.0, 0.0

        def method(self: Scalar, other: Any) -> Any:
            nonlocal last_constant, last_value
            if other is last_constant:  # A loop compares with the very same object again and again.
                return function(self.raw, last_value)
            value = other.raw if type(other) is cls else constants.get(other) or operand(other)
            if type(other) in (int, float):
                last_constant, last_value = other, value
            return NotImplemented if value is None else function(self.raw, value)

        return method

    operators = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "pow": math.pow}
    operators |= {"truediv": _divide_floats, "floordiv": _divide_floats}
    return {
        **{
            f"__{side}{name}__": binary(function, side == "r")
            for name, function in operators.items()
            for side in ("", "r")
        },
        **{f"__{name}__": comparison(getattr(operator, name)) for name in ("eq", "lt", "le", "gt", "ge")},
        "__ne__": comparison(lambda a, b: a < b or a > b),  # pyasc's `!=` is false for NaN.
        "__neg__": lambda self: cls(-self.raw),
        "fit": staticmethod(fit),
    }


@cache
def scalar_class(dtype: DataType) -> type[Scalar]:
    if not isinstance(dtype, DataType) or dtype.is_void():
        raise TypeError(f"expected a type such as asc.float32, not {dtype!r}")
    cls: type[Scalar] = type(dtype.name, (Scalar,), {"__slots__": (), "dtype": dtype})
    for name, method in (_float_methods if dtype.is_float() else _integer_methods)(cls).items():
        setattr(cls, name, method)
    return cls


Int32 = scalar_class(dtypes.int32)
_PYTHON_TYPES = {bool: dtypes.bool_, int: dtypes.int32, float: dtypes.float32}


def number(value: Any, dtype: DataType) -> Any:
    """A run-time value of the given type."""
    return scalar_class(dtype)(value)


def runtime_value(value: Any) -> Any:
    """A Python or NumPy number as the typed scalar that it becomes in an argument; anything else as it is."""
    if isinstance(value, np.generic):
        return number(value, dtypes.bool_ if value.dtype == bool else DataType(value.dtype.name))
    dtype = _PYTHON_TYPES.get(type(value))
    if dtype is None:
        return value
    result = number(value, dtype)
    if dtype is dtypes.int32 and result.raw != value:
        report_overflow(dtype, "an int argument", value, result.raw)
    return result


_small: list[Any] = []
_MOST_SMALL = 1 << 16


def _count_up(start: int, stop: int, step: int) -> Iterator[Any]:
    while start < stop:
        value = _new(Int32)
        value.raw = start
        yield value
        start += step


def runtime_range(*bounds: Any) -> Any:
    """`range` in a kernel: int32 values for as long as `i < stop`, so a negative step does not count down."""
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"range takes 1 to 3 arguments, not {len(bounds)}")
    values = [*map(operator.index, bounds)]
    start, stop, step = (0, values[0], 1) if len(values) == 1 else (*values, 1)[:3]
    if start >= 0 and 0 <= stop <= _MOST_SMALL and step > 0:
        if stop > len(_small):
            _small.extend(_count_up(len(_small), stop, 1))
        return _small[start:stop:step]
    return _count_up(runtime_value(start).raw, runtime_value(stop).raw, runtime_value(step).raw)


def static_range(*bounds: int) -> builtins.range:
    """A loop that the compiler unrolls, so its index is a compile-time value."""
    return builtins.range(*bounds)


def ceildiv(x: Any, y: Any) -> Any:
    if isinstance(x, Scalar):
        return x.ceildiv(y)
    return type(y)(x).ceildiv(y) if isinstance(y, Scalar) else -(-x // y)
