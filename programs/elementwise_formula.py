"""From an elementwise formula to the vector instructions that compute it on one tile."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from npusim import asc
from npusim.dtypes import DataType, float16, float32, int32

Instruction = Callable[..., None]


class Formula(NamedTuple):
    """`ops[1](ops[0](scales[0] * unary[0](a), scales[1] * unary[1](b)), ...)`. `types` ends with the result's."""

    ops: tuple[str, ...]
    unary: tuple[str, ...]
    scales: tuple[float, ...]
    types: tuple[DataType, ...]


class Slot(NamedTuple):
    """A tensor in UB: an "input", a "table" of Gather's offsets, a "work" buffer, or the "result"."""

    role: str
    number: int
    dtype: DataType


class Step(NamedTuple):
    """`instruction(*tensors, *constants, count)`, of which the first tensor is the destination."""

    instruction: Instruction
    slots: tuple[Slot, ...]
    constants: tuple[Any, ...]


class _Node(NamedTuple):
    instruction: Instruction
    dtype: DataType
    sources: tuple[_Value, ...]
    constants: tuple[Any, ...] = ()


_Value = _Node | Slot
_Rule = Callable[..., _Value]


def _by(instruction: Instruction) -> _Rule:
    return lambda *sources: _Node(instruction, sources[0].dtype, sources)


def _same(x: _Value) -> _Value:
    return x


def _scaled(x: _Value, scale: float) -> _Value:
    return x if scale == 1 else _Node(asc.muls, x.dtype, (x,), (scale,))


def _negative(x: _Value) -> _Value:
    return _scaled(x, -1)


def _reciprocal(x: _Value) -> _Value:
    """The device's Reciprocal is less precise than its Div."""
    return _Node(asc.div, x.dtype, (_Node(asc.duplicate, x.dtype, (), (1.0,)), x))


def _integer_abs(x: _Value) -> _Value:
    return _Node(asc.max, x.dtype, (x, _negative(x)))


def _converted(x: _Value, dtype: DataType) -> _Value:
    mode = asc.RoundMode.CAST_NONE if dtype is float32 else asc.RoundMode.CAST_RINT
    return x if x.dtype is dtype else _Node(asc.cast, dtype, (x,), (mode,))


_TRIGONOMETRY = "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan"
_LIBRARY_UNARY = *_TRIGONOMETRY, "sigmoid", "ceil", "floor", "gelu", "silu"
_EVERY_TYPE: dict[str, _Rule] = {
    "identity": _same,
    "conj": _same,
    "neg": _negative,
    "pow": _by(asc.adv.power),
    **{name: _by(getattr(asc, name)) for name in ("relu", "add", "sub", "mul", "max", "min")},
}
_INTEGER_RULES: dict[str, _Rule] = _EVERY_TYPE | {"abs": _integer_abs, "ceil": _same, "floor": _same}
_FLOAT_RULES: dict[str, _Rule] = {
    **_EVERY_TYPE,
    "rcp": _reciprocal,
    "log": _by(asc.ln),
    **{name: _by(getattr(asc, name)) for name in ("abs", "sqrt", "exp", "div")},
    **{name: _by(getattr(asc.adv, name)) for name in _LIBRARY_UNARY},
}


def operators(dtype: DataType) -> Collection[str]:
    """The unary and binary operators that have a meaning for this type."""
    return _INTEGER_RULES if dtype is int32 else _FLOAT_RULES


def uses_library(formula: Formula) -> bool:
    return "pow" in formula.ops or any(name in _LIBRARY_UNARY for name in formula.unary)


def _working_type(formula: Formula) -> DataType:
    """Floats are rounded once, from float32. A lone float16 instruction gives those same bits."""
    if formula.types[-1] is int32:
        return int32
    is_lone = formula.unary == ("identity", "identity") and formula.scales == (1, 1) and not uses_library(formula)
    return float16 if is_lone and set(formula.types) == {float16} else float32


def _expression(formula: Formula, gathered: Collection[int]) -> _Value:
    dtype = _working_type(formula)
    rules = _INTEGER_RULES if dtype is int32 else _FLOAT_RULES
    terms = []
    for number, (unary, scale) in enumerate(zip(formula.unary, formula.scales, strict=True)):
        x: _Value = Slot("input", number, formula.types[number])
        if number in gathered:
            x = _Node(asc.gather, x.dtype, (x, Slot("table", number, asc.uint32)), (0,))
        terms.append(_scaled(rules[unary](_converted(x, dtype)), scale))
    result = terms[0]
    for op, term in zip(formula.ops, terms[1:], strict=True):
        result = rules[op](result, term)
    return _converted(result, formula.types[-1])


def _in_order(value: _Value, nodes: list[_Node]) -> list[_Node]:
    """Each node after its sources. Equal nodes are told apart, so that none stays live longer than it must."""
    if isinstance(value, _Node) and not any(value is node for node in nodes):
        for source in value.sources:
            _in_order(source, nodes)
        nodes.append(value)
    return nodes


def steps_for(formula: Formula, gathered: Collection[int]) -> list[Step]:
    """The inputs in `gathered` are first put in the result's order. No step works in place, as some may not."""
    nodes = _in_order(_expression(formula, gathered), [])
    homes: dict[int, Slot] = {}
    steps = []
    for position, node in enumerate(nodes):
        awaited = (id(source) for later in nodes[position:] for source in later.sources)
        busy = {homes[key].number for key in awaited if key in homes}
        free = next(number for number in itertools.count() if number not in busy)
        homes[id(node)] = Slot("result", 0, node.dtype) if node is nodes[-1] else Slot("work", free, node.dtype)
        slots = (value if isinstance(value, Slot) else homes[id(value)] for value in (node, *node.sources))
        steps.append(Step(node.instruction, tuple(slots), node.constants))
    return steps


def work_buffers(steps: Sequence[Step]) -> int:
    return len({step.slots[0].number for step in steps if step.slots[0].role == "work"})
