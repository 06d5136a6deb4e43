"""The values that pyasc's translator works with, and its rules for numbers.

Whatever is known at compile time is the Python object itself. Nothing is ever refused because of an unknown value.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

import attrs

from npusim import dtypes
from npusim.dtypes import DataType

UNKNOWN: Any = type("Unknown", (), {})()
PLAIN = "PlainValue"
# What pyasc makes of `-x` for a run-time float: an object that none of its own functions accepts.
NEGATED_FLOAT = "Value"

_SYMBOLS: dict[type[ast.AST], tuple[str, str]] = {
    ast.Add: ("+", "add"),
    ast.Sub: ("-", "sub"),
    ast.Mult: ("*", "mul"),
    ast.Div: ("/", "truediv"),
    ast.FloorDiv: ("//", "floordiv"),
    ast.Mod: ("%", "mod"),
    ast.Pow: ("**", "pow"),
    ast.LShift: ("<<", "lshift"),
    ast.RShift: (">>", "rshift"),
    ast.BitAnd: ("&", "and"),
    ast.BitOr: ("|", "or"),
    ast.BitXor: ("^", "xor"),
    ast.Eq: ("==", "eq"),
    ast.NotEq: ("!=", "ne"),
    ast.Lt: ("<", "lt"),
    ast.LtE: ("<=", "le"),
    ast.Gt: (">", "gt"),
    ast.GtE: (">=", "ge"),
}
_SIGNS: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}


class Refused(Exception):
    """pyasc would stop here."""

    def __init__(self, rule: str, what: str, advice: str) -> None:
        self.rule, self.what, self.advice = rule, what, advice


@attrs.define(eq=False)
class Runtime:
    """An object of one of pyasc's classes. `dtype` is None if it has none, or if that is not known."""

    cls: str
    dtype: DataType | None = None
    struct: Any = None
    attributes: dict[str, Any] = attrs.Factory(dict)


def is_number(value: Any) -> bool:
    return isinstance(value, Runtime) and value.cls == PLAIN


def is_known(value: Any) -> bool:
    """Whether it is a compile-time value all the way down."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return all(map(is_known, value))
    return value is not UNKNOWN and not isinstance(value, Runtime)


def describe(value: Any) -> str:
    if is_number(value):
        return f"a run-time {value.dtype or 'number'}"
    if isinstance(value, Runtime):
        return f"a {value.struct.__name__ if value.struct else value.cls}"
    return "None" if value is None else f"a compile-time {type(value).__name__}"


def attempt(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Work out a compile-time value. An error in that is Python's too, so the run itself reports it."""
    try:
        return function(*args, **kwargs)
    except Exception:
        return UNKNOWN


def check_usable(value: Any) -> None:
    if isinstance(value, Runtime) and value.cls == NEGATED_FLOAT:
        raise Refused("negated-float", "the result of `-x` on a run-time float", "write `x * -1` instead")
    if isinstance(value, DataType) and value.name in ("bfloat16", "int4"):
        raise Refused("type", f"the type {value}", "use float16 or float32, or write this kernel in Ascend C")


def materialize(value: Any, role: str) -> Any:
    """The run-time value that pyasc makes of one that must be such."""
    check_usable(value)
    if value is UNKNOWN or isinstance(value, Runtime):
        return value
    for kind, dtype in (bool, dtypes.bit), (int, dtypes.int32), (float, dtypes.float32):
        if isinstance(value, kind):
            return Runtime(PLAIN, dtype)
    advice = "only numbers, tensors and the like exist at run time; keep other values in `asc.ConstExpr` parameters"
    raise Refused("run-time-value", f"{describe(value)} as {role}", advice)


def convert(value: Any, dtype: DataType | None) -> Runtime:
    source = materialize(value, "a number")
    if source is not UNKNOWN and not is_number(source):
        raise Refused("run-time-value", f"{describe(value)} as a number", "read an element with `get_value`")
    have = value.dtype if is_number(value) else None
    if have and dtype and have.is_float() != dtype.is_float() and have.bitwidth != dtype.bitwidth:
        between = f"{'float' if dtype.is_float() else 'int'}{have.bitwidth}"
        advice = f"convert in steps that change the kind or the width alone, as in `.cast(asc.{between})` first"
        if dtype is dtypes.bit:
            advice = "compare it with zero: `x != 0`"
        elif have.bitwidth < 16:
            advice = "convert in steps that change the kind or the width alone, as in `.cast(asc.int32)` first"
        raise Refused("cast", f"a conversion from {have} to {dtype}", advice)
    # Between two integer types of different signedness it writes a C cast; every other conversion is for signed ones.
    if have and dtype and have is not dtype:
        is_c_cast = have.is_int() and dtype.is_int() and have.is_unsigned() != dtype.is_unsigned()
        if (have.is_unsigned() or dtype.is_unsigned()) and not is_c_cast:
            raise Refused("cast", f"a conversion from {have} to {dtype}", "go by way of a signed integer type")
    return Runtime(PLAIN, dtype)


def _require_signed(dtype: DataType | None, symbol: str) -> None:
    if dtype and dtype.is_unsigned():
        raise Refused("unsigned", f"`{symbol}` on a run-time {dtype}", "cast it to int32 or int64 first")


def binary(op: ast.AST, left: Any, right: Any) -> Any:
    """An arithmetic operator or a comparison."""
    if isinstance(op, ast.Is | ast.IsNot):
        is_open = left is UNKNOWN or right is UNKNOWN or (isinstance(left, Runtime) and isinstance(right, Runtime))
        return UNKNOWN if is_open else (left is right) == isinstance(op, ast.Is)
    if type(op) not in _SYMBOLS:
        raise Refused("operator", "the operators `in`, `not in` and `@`", "compare with `==`, one value at a time")
    symbol, method = _SYMBOLS[type(op)]
    check_usable(left)
    check_usable(right)
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    if isinstance(left, Runtime) and left.cls == "GlobalAddress" and symbol == "+":
        convert(right, dtypes.int32)
        return Runtime(left.cls, left.dtype)
    if is_number(left) or is_number(right):
        dtype = (left if is_number(left) else right).dtype
        if symbol == "**":
            raise Refused("operator", "`**` on a run-time value", "multiply, or shift with `<<`")
        if dtype and dtype.is_float() and symbol in ("%", "<<", ">>", "&", "|", "^"):
            raise Refused("operator", f"`{symbol}` on a run-time float", "cast to an integer of the same width first")
        _require_signed(dtype, symbol)
        convert(left, dtype)
        convert(right, dtype)
        return Runtime(PLAIN, dtypes.bit if isinstance(op, ast.cmpop) else dtype)
    return _constant_binary(symbol, method, left, right)


def _constant_binary(symbol: str, method: str, left: Any, right: Any) -> Any:
    if isinstance(left, DataType) and symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    if isinstance(left, Runtime) or isinstance(right, Runtime):
        return UNKNOWN
    if method in ("eq", "ne", "lt", "le", "gt", "ge") and not is_known((left, right)):
        return UNKNOWN
    # pyasc calls the methods itself, and looks for a reflected comparison under a name that Python does not have.
    for owner, name, other in (left, f"__{method}__", right), (right, f"__r{method}__", left):
        if not hasattr(owner, name):
            break
        if (result := attempt(getattr(owner, name), other)) is not NotImplemented:
            return result
    advice = "give both sides one type (`1.0 < 2.5`), and test for None or an enum's member with `is`"
    raise Refused("operator", f"`{symbol}` between {describe(left)} and {describe(right)}", advice)


def logical(word: str, left: Any, right: Any) -> Any:
    if left is UNKNOWN or right is UNKNOWN:
        return UNKNOWN
    if not (is_number(left) or is_number(right)):
        symbol = "&" if word == "and" else "|"
        raise Refused("operator", f"`{word}` between two compile-time values", f"write `(a) {symbol} (b)`")
    convert(left, dtypes.bit)
    return convert(right, dtypes.bit)


def unary(op: ast.unaryop, value: Any) -> Any:
    check_usable(value)
    if value is UNKNOWN:
        return UNKNOWN
    if not is_number(value):
        if isinstance(op, ast.Not):
            raise Refused("operator", f"`not` on {describe(value)}", "write `x == False`, or swap the branches")
        return attempt(_SIGNS[type(op)], value)
    if isinstance(op, ast.Invert):
        raise Refused("operator", "`~` on a run-time value", "write `x ^ -1`")
    if not isinstance(op, ast.UAdd):
        _require_signed(value.dtype, "-" if isinstance(op, ast.USub) else "not")
    if isinstance(op, ast.USub) and value.dtype and value.dtype.is_float():
        return Runtime(NEGATED_FLOAT)
    return Runtime(PLAIN, dtypes.bit if isinstance(op, ast.Not) else value.dtype)


def condition(value: Any) -> Any:
    """A bool, a run-time bit, or UNKNOWN."""
    check_usable(value)
    if isinstance(value, int | float | None):
        return bool(value)
    if value is UNKNOWN:
        return UNKNOWN
    if not is_number(value):
        raise Refused("condition", f"{describe(value)} as a condition", "compare it, as in `x is not None`")
    return convert(value, dtypes.bit)
