"""Reading a count that the user rounded up, to find the exact length behind it."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

from npusim.report.source import Site

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def exact_length(site: Site, count: ast.expr | None, room: int) -> ast.expr | None:
    """The expression that `count` rounds up, unless that is known to be other than the `room` elements which fit."""
    exact = _before_rounding(count)
    return exact if exact and _value(exact, _variables(site)) in (room, None) else None


def _before_rounding(count: ast.expr | None) -> ast.expr | None:
    """`n`, from `(n + 7) // 8 * 8`, `(n + LANES - 1) // LANES * LANES`, `ceildiv(n, 8) * 8` or `(n + 7) & ~7`."""
    match count:
        case ast.BinOp(ast.BinOp(padded, ast.FloorDiv(), unit), ast.Mult(), factor) if _same(unit, factor):
            return _before_padding(padded, unit)
        case ast.BinOp(ast.Call(ast.Name(name) | ast.Attribute(_, name), [exact, unit]), ast.Mult(), factor):
            return exact if name in ("ceildiv", "ceil_div") and _same(unit, factor) else None
        case ast.BinOp(ast.BinOp(exact, ast.Add(), padding), ast.BitAnd(), ast.UnaryOp(ast.Invert(), low_bits)):
            return exact if _same(padding, low_bits) else None
    return None


def _before_padding(padded: ast.expr, unit: ast.expr) -> ast.expr | None:
    match padded, unit:
        case ast.BinOp(ast.BinOp(exact, ast.Add(), added), ast.Sub(), ast.Constant(1)), _ if _same(added, unit):
            return exact
        case ast.BinOp(exact, ast.Add(), ast.BinOp(added, ast.Sub(), ast.Constant(1))), _ if _same(added, unit):
            return exact
        case ast.BinOp(exact, ast.Add(), ast.Constant(int(padding))), ast.Constant(lanes) if padding + 1 == lanes:
            return exact
    return None


def _same(one: ast.expr, other: ast.expr) -> bool:
    return ast.dump(one) == ast.dump(other)


def _variables(site: Site) -> Mapping[str, Any]:
    """The names in scope at the site, if its call is still running."""
    frame = inspect.currentframe()
    while frame and (frame.f_code is not site.code or frame.f_lasti != site.lasti):
        frame = frame.f_back
    return {**frame.f_globals, **frame.f_locals} if frame else {}


def _value(node: ast.expr, variables: Mapping[str, Any]) -> int | None:
    """The value of plain integer arithmetic. None of the user's code is run for it."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            value = getattr(variables.get(name), "raw", variables.get(name))
            return value if isinstance(value, int) else None
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            a, b = _value(left, variables), _value(right, variables)
            if a is not None and b is not None and (b or not isinstance(op, ast.FloorDiv | ast.Mod)):
                return _OPERATORS[type(op)](a, b)
    return None
