"""What a variable of a thread kernel holds: one typed number for each running thread, computed as in C++."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np

from npusim.asc.scalars import Scalar
from npusim.asc.simt.grid import current_grid
from npusim.dtypes import Array, DataType
from npusim.report.faults import Fault, Label

Type = np.dtype[Any]
BOOL, INT32, FLOAT32 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32)
_LITERAL_TYPES = [np.iinfo(name) for name in ("int32", "uint32", "int64", "uint64")]


def data_type(dtype: Type) -> DataType:
    return DataType("int1" if dtype == BOOL else dtype.name)


def numpy_type(dtype: Any) -> Type:
    return (dtype if isinstance(dtype, DataType) else data_type(np.dtype(dtype))).numpy


def is_float(dtype: Type) -> bool:
    return dtype.kind not in "biu"


@lru_cache(maxsize=1024)
def _integer_literal(number: int) -> Any:
    for limits in _LITERAL_TYPES:
        if limits.min <= number <= limits.max:
            return limits.dtype.type(number)
    raise OverflowError(f"{number} does not fit in 64 bits")


def data_of(operand: Any) -> Any:
    """An operand as a NumPy array or scalar. A Python number is typed as a literal is in C++."""
    if type(operand) is Value:
        return operand.data
    if isinstance(operand, int):
        return np.bool_(operand) if type(operand) is bool else _integer_literal(operand)
    if isinstance(operand, np.generic):
        return operand
    if isinstance(operand, float):
        return np.float32(operand)
    if isinstance(operand, Scalar):
        return operand.dtype.numpy.type(operand.raw)
    raise TypeError(f"expected a number, not {type(operand).__name__}")


def _saturated(floats: Any, dtype: Type) -> Any:
    """Floats as integers. Out of range NumPy follows the host; the device takes the nearest limit, and 0 for NaN."""
    wide, limits = floats.astype(np.float64), np.iinfo(dtype)
    is_above = wide >= float(limits.max)  # A 64-bit maximum rounds up, so it cannot be clipped to as a float.
    inside = np.where(is_above | np.isnan(wide), 0.0, np.maximum(wide, float(limits.min))).astype(dtype)
    return np.where(is_above, dtype.type(limits.max), inside)[()]


def converted(operand: Any, dtype: Type) -> Any:
    # Python's float is rounded once, not by way of float32.
    data = np.float64(operand) if type(operand) is float else data_of(operand)
    if dtype.kind in "iu" and is_float(data.dtype):
        return _saturated(data, dtype)
    return data.astype(dtype, copy=False)


@cache
def _usual_conversion(first: Type, second: Type) -> Type:
    if floats := [dtype for dtype in (first, second) if is_float(dtype)]:
        is_mixed = first != second and [dtype.itemsize for dtype in floats] == [2, 2]
        return FLOAT32 if is_mixed else max(floats, key=lambda dtype: dtype.itemsize)
    return max(INT32, first, second, key=lambda dtype: (dtype.itemsize, dtype.kind == "u"))


def in_common_type(first: Any, second: Any) -> tuple[Any, Any]:
    left, right = data_of(first), data_of(second)
    if type(second) is float and is_float(left.dtype):
        return left, converted(second, left.dtype)
    if type(first) is float and is_float(right.dtype):
        return converted(first, right.dtype), right
    dtype = _usual_conversion(left.dtype, right.dtype)
    return left if left.dtype is dtype else left.astype(dtype), right if right.dtype is dtype else right.astype(dtype)


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Value]:
    return lambda first, second: Value(function(*in_common_type(first, second)))


def _bitwise(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Value]:
    def apply(first: Any, second: Any) -> Value:
        left, right = data_of(first), data_of(second)
        return Value(
            function(left, right) if left.dtype == right.dtype == BOOL else function(*_integers(first, second))
        )

    return apply


def _integers(first: Any, second: Any) -> tuple[Any, Any]:
    left, right = in_common_type(first, second)
    if is_float(left.dtype):
        raise TypeError(f"this operator takes integers, not {left.dtype}; `.view(asc.uint32)` gives a float's bits")
    return left, right


def _shift(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Value]:
    def apply(first: Any, second: Any) -> Value:
        left, right = _integers(first, 0)[0], _integers(second, 0)[0]
        return Value(function(left, right.astype(left.dtype, copy=False)))

    return apply


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Value]:
    """Integers compare by value, so -1 is less than any unsigned number."""

    def apply(first: Any, second: Any) -> Value:
        left, right = data_of(first), data_of(second)
        if is_float(left.dtype) or is_float(right.dtype):
            left, right = in_common_type(first, second)
        return Value(function(left, right))

    return apply


def _check_divisor(divisor: Any) -> None:
    if not divisor.all():
        help_ = "test the divisor first; the device's result is not defined"
        current_grid().report(
            divisor == 0,
            lambda site, who, _: Fault(
                "bad-parameter", "divisor", "integer division by zero", [Label(site, f"in {who}")], help_
            ),
        )


def _remainder(left: Any, right: Any) -> Any:
    if not is_float(left.dtype):
        _check_divisor(right)
    # NumPy divides by a scalar many times faster than it takes a remainder.
    return left - left // right * right if left.dtype.kind == "u" else np.fmod(left, right)


def _quotient(left: Any, right: Any) -> Any:
    if is_float(left.dtype):
        return np.trunc(left / right)
    return (left - _remainder(left, right)) // right


def _true_divide(left: Any, right: Any) -> Any:
    if not is_float(left.dtype):
        raise TypeError("`/` of two integers is ambiguous: write `//`, or `.cast(asc.float32)` on one of them")
    return left / right


def _swapped(function: Callable[[Any, Any], Value]) -> Callable[[Any, Any], Value]:
    return lambda second, first: function(first, second)


_add = _arithmetic(operator.add)


class Value:
    """`data` has one element for each running thread, or is a NumPy scalar if it is known to be the same for all."""

    __slots__ = ("data",)
    __array_ufunc__ = None  # So that NumPy scalars on the left defer to these.

    def __init__(self, data: Any) -> None:
        self.data = data

    @property
    def dtype(self) -> DataType:
        return data_type(self.data.dtype)

    def cast(self, dtype: Any) -> Value:
        return cast(self, dtype)

    def view(self, dtype: Any) -> Value:
        """The same bits as another type of the same size."""
        target = numpy_type(dtype)
        if target.itemsize != self.data.dtype.itemsize:
            raise TypeError(f"cannot view {self.dtype} as {target}, which has another size; `.cast` converts")
        return Value(self.data.view(target))

    def __add__(self, other: Any) -> Any:
        return _add(self, other) if is_number(other) else NotImplemented

    __radd__ = _swapped(_add)
    __sub__, __rsub__ = _arithmetic(operator.sub), _swapped(_arithmetic(operator.sub))
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(_true_divide), _swapped(_arithmetic(_true_divide))
    __floordiv__, __rfloordiv__ = _arithmetic(_quotient), _swapped(_arithmetic(_quotient))
    __mod__, __rmod__ = _arithmetic(_remainder), _swapped(_arithmetic(_remainder))
    __pow__, __rpow__ = _arithmetic(np.power), _swapped(_arithmetic(np.power))
    __and__ = __rand__ = _bitwise(operator.and_)
    __or__ = __ror__ = _bitwise(operator.or_)
    __xor__ = __rxor__ = _bitwise(operator.xor)
    __lshift__, __rlshift__ = _shift(operator.lshift), _swapped(_shift(operator.lshift))
    __rshift__, __rrshift__ = _shift(operator.rshift), _swapped(_shift(operator.rshift))
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return Value(-in_common_type(self, 0)[0])

    def __abs__(self) -> Value:
        return Value(abs(in_common_type(self, 0)[0]))

    def __invert__(self) -> Value:
        return Value(~self.data if self.data.dtype == BOOL else ~_integers(self, 0)[0])

    def _shared(self, use: str, advice: str) -> Any:
        if self.data.ndim:
            raise TypeError(f"each thread has its own value here, so Python cannot {use}; {advice}")
        return self.data.item()

    def __bool__(self) -> bool:
        advice = "use `if`, `while`, `and`, `or` or `not` on it, in a function that is decorated with `simt.jit`"
        return bool(self._shared("take one branch for all", advice))

    def __index__(self) -> int:
        return operator.index(self._shared("use it as one index", "pass the table as an array argument"))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        advice = "pass a table as an array argument, and use simt's own functions"
        self._shared("hand it to NumPy", advice)
        return np.array(self.data, dtype)

    def __int__(self) -> int:
        return int(self._shared("make one int of it", "write `.cast(asc.int32)`"))

    def __float__(self) -> float:
        return float(self._shared("make one float of it", "write `.cast(asc.float32)`, and use simt's own functions"))

    def __repr__(self) -> str:
        return f"{self.dtype}({self.data})"


_NUMBERS = Value, int, float, np.generic, Scalar


def is_number(value: Any) -> bool:
    return isinstance(value, _NUMBERS)


def cast(value: Any, dtype: Any) -> Value:
    """A number converted as by `static_cast`."""
    return Value(converted(value, numpy_type(dtype)))


def truth(value: Any) -> Array | bool:
    """Whether a value is true: for each thread, or for all of them."""
    if type(value) is Value and value.data.ndim:
        mask: Array = value.data.astype(bool, copy=False)
        return mask
    return bool(value)


def is_same(left: Any, right: Any) -> bool:
    """`is`, which would be false in every thread for a run-time number."""
    if Value in (type(left), type(right)) and is_number(left) and is_number(right):
        raise TypeError("`is` cannot compare run-time numbers; write `==` or `!=`")
    return left is right


def is_among(item: Any, choices: Any) -> Any:
    """`in`, for each thread."""
    if isinstance(choices, tuple | list | set | frozenset) and Value in map(type, (item, *choices)):
        return reduce(operator.or_, (item == choice for choice in choices), False)
    return item in choices


def truncating(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`//` or `%` that treats Python's numbers as it does the device's, so divergence cannot change a result."""

    def apply(left: Any, right: Any) -> Any:
        if type(left) not in (int, float) or type(right) not in (int, float):
            return function(left, right)
        is_negative = (left < 0) != (right < 0 and function is operator.floordiv)
        return function(abs(left), abs(right)) * (-1 if is_negative else 1)

    return apply


def extremum(builtin: Callable[..., Any], function: np.ufunc) -> Callable[..., Any]:
    """`min` or `max` for each thread."""

    def apply(*operands: Any, **options: Any) -> Any:
        items: Iterable[Any] = tuple(operands[0]) if len(operands) == 1 else operands
        if options or not any(type(item) is Value for item in items):
            return builtin(items, **options)
        return reduce(_arithmetic(function), items)

    return apply


def float_function(function: np.ufunc) -> Callable[[Any], Value]:
    return lambda value: Value(function(in_common_type(value, 0.0)[0]))
