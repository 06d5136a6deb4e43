"""A jit function's source, the places in it, and what pyasc refuses there before it translates anything."""

from __future__ import annotations

import ast
import inspect
import linecache
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from npusim.asc.kernel import Kernel
from npusim.report.faults import Fault, Label
from npusim.report.source import Site
from npusim.tools import portable_api as api
from npusim.tools.portable_values import UNKNOWN, Refused

Node = ast.expr | ast.stmt | ast.arg


class NodeSite(Site):
    """A place known by its syntax, since it may never run."""

    __slots__ = ("_node",)

    def __init__(self, code: CodeType, node: Node) -> None:
        self.code, self.lasti, self._node = code, 0, node
        # A block is blamed for its header, so a comment in its body must not silence it.
        last_line = node.lineno if isinstance(node, ast.stmt) and hasattr(node, "body") else node.end_lineno
        self._position = node.lineno, last_line, node.col_offset, node.end_col_offset

    @property
    def node(self) -> Any:
        return self._node


class Refusals:
    """The faults of one kernel, one for each place and rule."""

    def __init__(self) -> None:
        self.faults: dict[tuple[str, int, int, str], Fault] = {}

    def add(self, function: FunctionType, node: Node, refusal: Refused) -> None:
        site = NodeSite(function.__code__, node)
        message, labels = f"pyasc refuses {refusal.what}", [Label(site, "npusim runs this, but pyasc would not")]
        fault = Fault("not-portable", refusal.rule, message, labels, refusal.advice)
        self.faults.setdefault((site.file, node.lineno, node.col_offset, refusal.rule), fault)


@lru_cache(maxsize=32)
def _definitions(text: str) -> dict[int, ast.FunctionDef]:
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError:  # The file has changed since it was imported.
        return {}
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    return {node.decorator_list[0].lineno if node.decorator_list else node.lineno: node for node in functions}


def definition(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    node = _definitions("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno)
    if node is None or node.name != code.co_name:
        raise Refused("source", f"`{code.co_name}`, whose `def` it cannot read", "define it with `def` in a file")
    return node


def function_of(kernel: Kernel) -> FunctionType:
    function: FunctionType = inspect.unwrap(kernel, stop=lambda wrapper: not isinstance(wrapper, Kernel))
    return function


class References(ast.NodeVisitor):
    """pyasc hashes every global that a kernel names, on any path, and so refuses some that would never be used."""

    def __init__(self, function: FunctionType, refusals: Refusals, seen: set[FunctionType]) -> None:
        self.function, self.refusals, self.seen = function, refusals, seen
        self.locals = {*function.__code__.co_varnames, *function.__code__.co_cellvars, *function.__code__.co_freevars}

    def check(self) -> None:
        self.seen.add(self.function)
        try:
            node = definition(self.function)
        except Refused:
            return  # It is reported where it is called.
        for part in [node.args, *node.body]:
            self.visit(part)

    def visit_Name(self, node: ast.Name) -> Any:
        value = UNKNOWN if node.id in self.locals else self.function.__globals__.get(node.id, UNKNOWN)
        return self._judge(node, lambda: api.check_global(value))

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.visit(node.value)
        return self._judge(node, lambda: api.attribute(UNKNOWN if owner is None else owner, node.attr))

    def _judge(self, node: ast.expr, look_up: Any) -> Any:
        try:
            value = look_up()
            if isinstance(value, Kernel):
                if function_of(value) not in self.seen:
                    References(function_of(value), self.refusals, self.seen).check()
            elif callable(value) and not isinstance(value, type) and not _is_from_library(value):
                what = f"`{ast.unparse(node)}`, a function that is not its own and has no `@asc.jit`"
                raise Refused("plain-function", what, "decorate it with `@asc.jit`, or call it on the host")
        except Refused as refusal:
            self.refusals.add(self.function, node, refusal)
            return UNKNOWN
        return value


def _is_from_library(value: Any) -> bool:
    module = str(getattr(value, "__module__", ""))
    return api.is_api(value) or module == "typing" or module.startswith(("npusim.asc", "npusim.dtypes"))
