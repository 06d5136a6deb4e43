"""Compiles the pieces of a thread kernel that have no statements inside.

Each becomes a Python function with the user's file, name and positions, so findings and tracebacks point there.
"""

from __future__ import annotations

import ast
import builtins
import itertools
import operator
from collections.abc import Iterable, Sequence
from types import CellType, CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from npusim.asc.simt import divergence, ranges, values
from npusim.asc.simt.grid import current_grid
from npusim.asc.simt.memory import Pointer
from npusim.asc.simt.values import Value
from npusim.report.source import Site

N = TypeVar("N", bound=ast.AST)

_OPERATIONS = ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.AugAssign
_REFUSED = {
    (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef): "define it outside, with `simt.jit`",
    (ast.List, ast.Dict, ast.Set): "use a tuple",
    (ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp): "write a `for` loop",
    (ast.NamedExpr,): "assign in a statement of its own",
    (ast.Yield, ast.YieldFrom, ast.Await): "return the value",
}


def _as_bool(value: Any) -> Any:
    truth = values.truth(value)
    return truth if isinstance(truth, bool) else Value(truth)


def _negation(value: Any) -> Any:
    truth = values.truth(value)
    return not truth if isinstance(truth, bool) else Value(~truth)


def _store_target(target: Any) -> Pointer:
    if type(target) is not Pointer:
        raise TypeError(f"a thread can store only into an array argument, not into a {type(target).__name__}")
    return target


# What the rewritten code calls. Its names for the builtins give way to the user's own.
_HELPERS = {
    "__choose": divergence.choose,
    "__bool": _as_bool,
    "__not": _negation,
    "__invert": lambda value: not value if type(value) is bool else ~value,
    "__all": lambda value: np.all(values.truth(value)),
    "__target": _store_target,
    "__iterate": ranges.iterate,
    "__FloorDiv": values.truncating(operator.floordiv),
    "__Mod": values.truncating(operator.mod),
    "__Is": values.is_same,
    "__IsNot": lambda left, right: not values.is_same(left, right),
    "__In": values.is_among,
    "__NotIn": lambda item, choices: _negation(values.is_among(item, choices)),
    "range": ranges.thread_range,
    "min": values.extremum(builtins.min, np.fmin),
    "max": values.extremum(builtins.max, np.fmax),
}


class Piece(NamedTuple):
    """`function` takes the variables `reads`, and gives a value or the variables `writes`."""

    function: FunctionType
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    instructions: int

    def run(self, group: divergence.Group) -> Any:
        grid = current_grid()
        grid.place = self.site
        grid.step(group.threads, self.instructions)
        try:
            arguments = [group.variables[name] for name in self.reads]
        except KeyError as missing:
            raise UnboundLocalError(f"`{missing.args[0]}` has not been assigned in every thread") from None
        return self.function(*arguments)

    def site(self) -> Site:
        code = self.function.__code__
        return Site(cast(FrameType, SimpleNamespace(f_code=code)), len(code.co_code) - 2)


def at(place: ast.AST, node: N) -> N:
    """`node`, with the position of `place` wherever it has none."""
    return ast.fix_missing_locations(ast.copy_location(node, place))


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def call(place: ast.AST, helper: str, *arguments: ast.expr) -> ast.Call:
    return at(place, ast.Call(load(helper), list(arguments), []))


def _through_helper(node: ast.expr, operation: ast.AST, *operands: ast.expr) -> ast.expr:
    """`node`, or a call in its place if Python's own operator would not do for threads."""
    helper = f"__{type(operation).__name__}"
    return call(node, helper, *operands) if helper in _HELPERS else node


def names_in(nodes: Iterable[ast.AST], context: type[ast.expr_context]) -> frozenset[str]:
    found = (inner for node in nodes for inner in ast.walk(node))
    return frozenset(node.id for node in found if isinstance(node, ast.Name) and isinstance(node.ctx, context))


def _function(name: str, parameters: Sequence[str], body: list[ast.stmt]) -> ast.FunctionDef:
    definition = cast(ast.FunctionDef, ast.parse(f"def f({', '.join(parameters)}): pass").body[0])
    definition.name, definition.body = name, body
    return definition


def _lambda(parameters: Sequence[str], body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, []), body)


class Compiler(ast.NodeTransformer):
    """Rewrites what Python would decide once for all threads: `and`, `or`, `not`, `x if c else y`, `a < b < c`."""

    def __init__(self, function: FunctionType) -> None:
        self._function, code = function, function.__code__
        self._locals = {*code.co_varnames, *code.co_cellvars}
        self._numbers = itertools.count()
        self._cells = {name: CellType(value) for name, value in _HELPERS.items() if name not in function.__globals__}
        self._cells.update(zip(code.co_freevars, function.__closure__ or (), strict=True))

    def new_variable(self) -> str:
        self._locals.add(name := f"__variable{next(self._numbers)}")
        return name

    def refuse(self, node: ast.stmt | ast.expr, advice: str) -> SyntaxError:
        place = self._function.__code__.co_filename, node.lineno, node.col_offset + 1, None
        return SyntaxError(f"a thread kernel cannot use this {type(node).__name__}: {advice}", place)

    def expression(self, node: ast.expr, is_condition: bool = False) -> Piece:
        cost = self._cost(node) + is_condition
        node = self._condition(node) if is_condition else self.visit(node)
        return self._compile([at(node, ast.Return(node))], (), cost)

    def statement(self, node: ast.stmt) -> Piece:
        cost, writes = self._cost(node), tuple(names_in([node], ast.Store))
        results = at(node, ast.Return(ast.Tuple([load(name) for name in writes], ast.Load())))
        return self._compile([self.visit(node), results], writes, cost)

    def _cost(self, node: ast.AST) -> int:
        """Count the operations, and refuse what cannot run for each thread."""
        for inner in ast.walk(node):
            for types, advice in _REFUSED.items():
                if isinstance(inner, types):
                    raise self.refuse(inner, advice)
            if isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                raise self.refuse(inner, "all threads would share it; assign to a variable")
        return sum(isinstance(inner, _OPERATIONS) for inner in ast.walk(node))

    def _compile(self, body: list[ast.stmt], writes: tuple[str, ...], cost: int) -> Piece:
        original = self._function.__code__
        reads = tuple(sorted(names_in(body[:1], ast.Load) & self._locals))
        outer = _function("outer", list(self._cells), [_function("piece", reads, body)])
        code = compile(ast.Module([outer], []), original.co_filename, "exec", dont_inherit=True)
        for _ in range(2):
            code = next(constant for constant in code.co_consts if isinstance(constant, CodeType))
        closure = tuple(self._cells[name] for name in code.co_freevars)
        function = FunctionType(self._renamed(code), self._function.__globals__, closure=closure)
        return Piece(function, reads, writes, cost)

    def _renamed(self, code: CodeType) -> CodeType:
        constants = tuple(self._renamed(one) if isinstance(one, CodeType) else one for one in code.co_consts)
        return code.replace(co_name=self._function.__name__, co_consts=constants)

    def _condition(self, node: ast.expr) -> ast.expr:
        """Only its truth matters, so the operands of `and` and `or` may have any types."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, [call(one, "__bool", self._condition(one)) for one in node.values])
        rewritten: ast.expr = self.visit(node)
        return rewritten

    def _choice(self, place: ast.expr, condition: ast.expr, *sides: ast.expr) -> ast.expr:
        names = sorted(names_in(sides, ast.Load) & self._locals)
        arguments = [condition, *(_lambda(["__condition", *names], side) for side in sides)]
        return at(place, ast.Call(load("__choose"), arguments, [ast.keyword(name, load(name)) for name in names]))

    def _short_circuit(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        result = operands.pop()
        for operand in reversed(operands):
            sides = (result, load("__condition"))
            result = self._choice(node, operand, *(sides if isinstance(node.op, ast.And) else sides[::-1]))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._short_circuit(node, [self.visit(operand) for operand in node.values])

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self._choice(node, self._condition(node.test), self.visit(node.body), self.visit(node.orelse))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return call(node, "__not", self._condition(node.operand))
        if isinstance(node.op, ast.Invert):
            return call(node, "__invert", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            self.generic_visit(node)
            return _through_helper(node, node.ops[0], node.left, node.comparators[0])
        # The first two operands go through variables, as the second is used twice but evaluated once.
        left, middle = names = [self.new_variable(), self.new_variable()]
        pairs = (load(left), node.ops[:1], [load(middle)]), (load(middle), node.ops[1:], node.comparators[1:])
        chain = self.visit(at(node, ast.BoolOp(ast.And(), [at(node, ast.Compare(*pair)) for pair in pairs])))
        self._locals.difference_update(names)
        return at(node, ast.Call(_lambda(names, chain), [self.visit(node.left), self.visit(node.comparators[0])], []))

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return _through_helper(node, node.op, node.left, node.right)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        value = at(node, ast.BinOp(load(node.target.id), node.op, node.value))
        return at(node, ast.Assign([node.target], self.visit(value)))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            node.value = call(node.value, "__target", node.value)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return at(node, ast.Assert(call(node, "__all", self._condition(node.test)), node.msg))
