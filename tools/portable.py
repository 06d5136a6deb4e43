"""`not-portable`: what real pyasc would refuse in a kernel.

pyasc does not run a kernel but translates it, and what it accepts depends on which values are known at compile time.
So this walks the syntax tree as pyasc does, with the launch's arguments, and goes on after each refusal.
"""

from __future__ import annotations

import ast
import builtins
import enum
import inspect
import typing
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType, MethodType
from typing import Any

import attrs

from npusim import asc, dtypes
from npusim.asc.kernel import Kernel
from npusim.asc.scalars import Scalar
from npusim.asc.struct import Struct
from npusim.asc.tensors import GlobalAddress
from npusim.dtypes import DataType
from npusim.report.faults import Fault
from npusim.tools import portable_api as api
from npusim.tools import portable_values as values
from npusim.tools.portable_source import Node, References, Refusals, definition, function_of
from npusim.tools.portable_values import PLAIN, UNKNOWN, Refused, Runtime, attempt, describe, is_known, is_number

BUILTINS = dict, float, int, isinstance, issubclass, len, list, range, repr, str, tuple, type
_BUILTINS = {builtin.__name__: builtin for builtin in BUILTINS}
_SYNTAX_ADVICE = {
    "Break": "put the rest of the loop under an `if`, or make the condition part of a `while`",
    "Continue": "put the rest of the loop under an `if`",
    "FunctionDef": "move it to the module's top level, with `@asc.jit`",
    "Starred": "write the values out",
    "Dict": "write `dict(key=value)`",
}


def check_kernel(kernel: Kernel, arguments: Mapping[str, Any]) -> list[Fault]:
    """Why pyasc would refuse this launch. `arguments` are as the kernel gets them, less those left to defaults."""
    function, refusals = function_of(kernel), Refusals()
    References(function, refusals, set()).check()
    walk = _Walk(function, refusals, set(), {}, is_kernel=True)
    line = function.__code__.co_firstlineno
    with walk.blaming(ast.Pass(lineno=line, col_offset=0, end_lineno=line, end_col_offset=0)):
        walk.translate({name: _argument(value) for name, value in arguments.items()})
    distinct: dict[tuple[str, int, str], Fault] = {}
    for (file, line, *_), fault in sorted(refusals.faults.items()):
        distinct.setdefault((file, line, fault.message), fault)
    return list(distinct.values())


def _argument(value: Any) -> Any:
    if isinstance(value, Struct):
        return Runtime("Struct", struct=type(value))
    if isinstance(value, GlobalAddress | Scalar):
        return Runtime(PLAIN if isinstance(value, Scalar) else "GlobalAddress", value.dtype)
    return value


def _class_of(value: Any) -> Any:
    return (value.struct or value.cls) if isinstance(value, Runtime) else type(value)


def _is_constant(annotation: Any, value: Any) -> bool:
    """Whether a parameter is a ConstExpr. pyasc looks at every annotation to find out."""
    cls = typing.get_origin(annotation) or annotation
    if not isinstance(cls, type):
        advice = "annotate with a class, and do without `from __future__ import annotations` in this file"
        raise Refused("annotation", f"the annotation {annotation!r}", advice)
    wanted = typing.get_args(annotation)
    is_judged = cls is asc.ConstExpr and wanted and (is_number(value) or is_known(value))
    if is_judged and attempt(isinstance, value, wanted) is False:
        what = f"{describe(value)} for a ConstExpr[{', '.join(getattr(one, '__name__', str(one)) for one in wanted)}]"
        raise Refused("constexpr", what, "pass a compile-time value of that class, or change the annotation")
    return cls is asc.ConstExpr


@attrs.define
class _Scope:
    """The local names in a block, and which of those from outside it the block has bound anew."""

    names: dict[str, Any]
    new: set[str] = attrs.Factory(set)
    rebound: dict[str, Node] = attrs.Factory(dict)

    def bind(self, name: str, value: Any, node: Node) -> None:
        if name not in self.names:
            self.new.add(name)
        elif name not in self.new:
            self.rebound[name] = node
        self.names[name] = value


class _OwnList(list[Any]):
    """A list that the kernel made, and that this check may therefore change as the kernel does."""


class _Walk:
    """One jit function. A method named after a kind of node gives its value, or raises Refused."""

    def __init__(
        self, function: FunctionType, refusals: Refusals, started: set[str], results: dict[str, Any], is_kernel: bool
    ) -> None:
        self.function, self.refusals, self.is_kernel = function, refusals, is_kernel
        # pyasc translates a function once for its name. It shares the results only once there are some.
        self.started, self.results = started, results or {}
        self.constants: dict[str, Any] = {}
        self.scope = _Scope({})
        self.may_return, self.has_returned = True, False
        self.result: Any = None

    @contextmanager
    def blaming(self, node: Node) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            self.refusals.add(self.function, node, refusal)

    def translate(self, arguments: dict[str, Any]) -> Any:
        node = definition(self.function)
        self.started.add(node.name)
        parameters = {inner.arg: inner for inner in ast.walk(node.args) if isinstance(inner, ast.arg)}
        for name, value in arguments.items():
            self.constants[name] = UNKNOWN
            with self.blaming(parameters[name]):
                if _is_constant(self.function.__annotations__.get(name, object), value):
                    self.constants[name] = value
                    continue
                value = values.materialize(value, f"the argument `{name}`")
                values.check_usable(getattr(value, "dtype", None))
                self.scope.bind(name, value, node)
        self.block(node.body)
        return self.result

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if not self.has_returned:
                self.visit(statement)

    def visit(self, node: ast.expr | ast.stmt | None) -> Any:
        if node is None:
            return None
        with self.blaming(node):
            kind = type(node).__name__
            if not hasattr(self, f"_{kind}"):
                advice = _SYNTAX_ADVICE.get(kind, "write it with assignments, `if`, `for`, `while` and calls")
                raise Refused("syntax", f"{kind} syntax in a jit function", advice)
            return getattr(self, f"_{kind}")(node)
        if isinstance(node, ast.stmt):
            self._give_up_on(node)
        return UNKNOWN

    def _give_up_on(self, node: ast.stmt) -> None:
        """Pass over a statement that cannot be followed: whatever it may bind is unknown from here on."""
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                self.scope.bind(inner.id, UNKNOWN, node)
            elif isinstance(inner, ast.FunctionDef | ast.ClassDef | ast.alias):
                self.scope.bind(getattr(inner, "asname", None) or inner.name, UNKNOWN, node)
            elif isinstance(inner, ast.Return) and self.may_return and not isinstance(node, ast.FunctionDef):
                self.has_returned, self.result = True, UNKNOWN

    def _Name(self, node: ast.Name) -> Any:
        name, code = node.id, self.function.__code__
        for names in self.scope.names, self.constants:
            if name in names:
                return names[name]
        if name in self.function.__globals__:
            return api.check_global(self.function.__globals__[name])
        if name in _BUILTINS:
            return _BUILTINS[name]
        if name in inspect.signature(self.function).parameters:
            raise Refused("default", f"leaving `{name}` to its default at a launch", "pass it at the launch")
        if name in code.co_freevars:
            advice = "make it a global, or pass it in an `asc.ConstExpr` parameter"
            raise Refused("scope", f"`{name}`, a variable of an enclosing function", advice)
        if name not in code.co_varnames and hasattr(builtins, name):
            advice = "use `a if a < b else b` for min, max and abs, and `asc.printf` for print"
            raise Refused("builtin", f"the builtin `{name}`", f"it has only {', '.join(_BUILTINS)}; {advice}")
        advice = "a name first bound in a run-time loop or branch ends with it: give it a run-time value before that"
        raise Refused("scope", f"`{name}`, which is not in scope here", advice)

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Tuple(self, node: ast.Tuple | ast.List) -> Any:
        items = tuple(map(self.visit, node.elts))
        return UNKNOWN if any(isinstance(item, ast.Starred) for item in node.elts) else items

    def _List(self, node: ast.List) -> Any:
        items = self._Tuple(node)
        return UNKNOWN if items is UNKNOWN else _OwnList(items)

    def _Slice(self, node: ast.Slice) -> Any:
        return slice(self.visit(node.lower), self.visit(node.upper), self.visit(node.step))

    def _JoinedStr(self, node: ast.JoinedStr) -> Any:
        for part in node.values:
            self.visit(part.value if isinstance(part, ast.FormattedValue) else part)
        return UNKNOWN

    def _Attribute(self, node: ast.Attribute) -> Any:
        return api.attribute(self.visit(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> Any:
        owner, index = self.visit(node.value), self.visit(node.slice)
        if isinstance(owner, Runtime):
            return api.subscript(owner, index)
        if isinstance(owner, list | tuple) and is_number(index):
            advice = "loop with `asc.static_range`, or keep numbers in an `asc.array`"
            raise Refused("index", "a run-time index into a list or tuple", advice)
        return attempt(lambda: owner[index]) if is_known(index) else UNKNOWN

    def _BinOp(self, node: ast.BinOp) -> Any:
        return values.binary(node.op, self.visit(node.left), self.visit(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        return values.unary(node.op, self.visit(node.operand))

    def _BoolOp(self, node: ast.BoolOp) -> Any:
        word, operands = type(node.op).__name__.lower(), [*map(self.visit, node.values)]
        if len(operands) > 2:
            raise Refused("operator", f"`{word}` with more than two operands", f"group them: `(a {word} b) {word} c`")
        return values.logical(word, *operands)

    def _Compare(self, node: ast.Compare) -> Any:
        operands = [*map(self.visit, [node.left, *node.comparators])]
        if len(operands) > 2:
            raise Refused("operator", "a chained comparison", "write `a < b and b < c`")
        return values.binary(node.ops[0], *operands)

    def _IfExp(self, node: ast.IfExp) -> Any:
        values.condition(self.visit(node.test))
        role = "a side of a conditional expression"
        sides = [values.materialize(self.visit(side), role) for side in (node.body, node.orelse)]
        if UNKNOWN in sides:
            return UNKNOWN
        first, second = sides
        if not (is_number(first) and is_number(second)):
            raise Refused("conditional", "a conditional expression that gives no number", "use an `if` statement")
        if first.dtype and second.dtype and first.dtype is not second.dtype:
            what = f"a conditional expression that gives {first.dtype} or {second.dtype}"
            raise Refused("conditional", what, "give both sides one type, with `.cast` or `asc.number`")
        return Runtime(PLAIN, first.dtype or second.dtype)

    def _arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        if any(isinstance(one, ast.Starred) for one in node.args) or not all(one.arg for one in node.keywords):
            raise Refused("syntax", "`*` and `**` in a call", _SYNTAX_ADVICE["Starred"])
        return [*map(self.visit, node.args)], {str(one.arg): self.visit(one.value) for one in node.keywords}

    def _Call(self, node: ast.Call) -> Any:
        function = self.visit(node.func)
        args, kwargs = self._arguments(node)
        if isinstance(function, Kernel):
            return self._call_jit(function_of(function), args, kwargs)
        if isinstance(function, api.Method):
            return api.call_method(function, args, kwargs)
        if isinstance(function, MethodType) and isinstance(function.__func__, Kernel):
            raise Refused("method", "a jit function called as a method", "make it a function at the module's top level")
        if function is asc.ceildiv and len(args) == 2:
            total = values.binary(ast.Sub(), values.binary(ast.Add(), *args), 1)
            return values.binary(ast.FloorDiv(), total, args[1])
        is_struct = isinstance(function, type) and issubclass(function, Struct)
        if is_struct or (api.is_api(function) and function is not DataType and not isinstance(function, enum.EnumType)):
            return api.call_function(function, args, kwargs)
        return self._call_python(function, args, kwargs)

    def _call_python(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Only what cannot have an effect outside this check is really called."""
        owner = getattr(function, "__self__", None)
        if (function is int or function is float) and any(map(is_number, args)):
            raise Refused("builtin", f"`{function.__name__}()` of a run-time value", "use its `.cast(dtype)`")
        if isinstance(owner, _OwnList) or (function is len and args and isinstance(args[0], list | tuple)):
            return attempt(function, *args, **kwargs)
        is_pure = any(function is one for one in (*BUILTINS, DataType)) or isinstance(function, enum.EnumType)
        if function is list or function is dict:  # Changes to these would not be followed.
            return UNKNOWN
        if (is_pure or isinstance(owner, DataType | str)) and is_known((args, kwargs)):
            return api.check_global(attempt(function, *args, **kwargs))
        return UNKNOWN

    def _call_jit(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name, bound = function.__name__, attempt(inspect.signature(function).bind, *args, **kwargs)
        if bound is UNKNOWN:
            return UNKNOWN
        bound.apply_defaults()
        passed = {
            parameter: values.materialize(value, f"the argument `{parameter}` of `{name}`")
            for parameter, value in bound.arguments.items()
            if not _is_constant(function.__annotations__.get(parameter, object), value)
        }
        if name not in self.started:
            callee = _Walk(function, self.refusals, self.started, self.results, is_kernel=False)
            self.results[name] = passed, callee.translate(bound.arguments)
        elif name not in self.results:
            advice = "it cannot recurse, and it forgets a function first called from the kernel's first callee"
            raise Refused("callee", f"this second call of `{name}`", f"{advice}: call a copy with another name")
        first, result = self.results[name]
        for parameter, value in passed.items():
            if _types_differ(first.get(parameter), value):
                what = f"{describe(value)} for `{parameter}` of `{name}`, which first got {describe(first[parameter])}"
                raise Refused("callee", what, "a jit function is translated once: cast the argument, or call a copy")
        return result

    def _Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        """It has no effect."""

    def _Assert(self, node: ast.Assert) -> None:
        test = self.visit(node.test)
        self.visit(node.msg)
        if test is not UNKNOWN and not isinstance(test, bool):
            advice = "assert only comparisons of compile-time values; check the rest on the host"
            raise Refused("assert", f"an assertion of {describe(test)}", advice)

    def _Assign(self, node: ast.Assign) -> None:
        if len(node.targets) > 1:
            raise Refused("syntax", "an assignment to several targets", "assign to one at a time")
        self._store(node.targets[0], self.visit(node.value), node)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        self._store(node.target, self.visit(node.value), node)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Attribute):
            raise Refused("syntax", "an augmented assignment to an attribute", "write `a.x = a.x + n`")
        self._store(node.target, values.binary(node.op, self.visit(node.target), self.visit(node.value)), node)

    def _store(self, target: ast.expr, value: Any, node: ast.stmt) -> None:
        match target:
            case ast.Name(name):
                self.scope.bind(name, value, node)
            case ast.Tuple(names) if all(isinstance(name, ast.Name) for name in names):
                fits = isinstance(value, list | tuple) and len(value) == len(names) > 1
                for part, item in zip(names, value if fits else [UNKNOWN] * len(names), strict=True):
                    self._store(part, item, node)
            case ast.Attribute(base, name):
                if isinstance(owner := self.visit(base), Runtime):
                    api.set_attribute(owner, name, value)
            case ast.Subscript(base, subscript):
                owner, index = self.visit(base), self.visit(subscript)
                if isinstance(owner, _OwnList):
                    attempt(owner.__setitem__, index, value)
                elif isinstance(owner, Runtime) and owner.cls == "Array":
                    values.convert(value, owner.dtype)
            case _:
                raise Refused("syntax", "a nested or starred assignment", "assign to a name or a flat tuple of names")

    def _Return(self, node: ast.Return) -> None:
        if not self.may_return:
            advice = "put the code that follows under the opposite condition, and return once at the end"
            raise Refused("return", "`return` under a run-time condition or loop", advice)
        value, self.has_returned = self.visit(node.value), True
        if value is None or value is UNKNOWN:
            self.result = value
        elif self.is_kernel:
            raise Refused("return", "a kernel that returns a value", "store the result in an array")
        else:
            items = value if isinstance(value, list | tuple) else [value]
            results = [values.materialize(item, "a result") for item in items]
            self.result = results[0] if len(results) == 1 else results or None

    @contextmanager
    def _inner_scope(self, may_return: bool = False) -> Iterator[_Scope]:
        outer = self.scope, self.may_return
        self.scope, self.may_return = _Scope(dict(self.scope.names)), may_return
        try:
            yield self.scope
        finally:
            self.scope, self.may_return = outer

    def _region(self, statements: list[ast.stmt], index: ast.Name | None = None) -> _Scope:
        """Walk a run-time block."""
        with self._inner_scope() as inner:
            if index:
                inner.bind(index.id, Runtime(PLAIN, dtypes.int32), index)
            self.block(statements)
        return inner

    def _leave(self, node: Node, *regions: _Scope) -> None:
        """Carry out of a loop, or of the two sides of an `if`, the outer names that they have bound anew."""
        carried = {}
        for region in regions:
            for name, binding in region.rebound.items():
                on_both_sides = sum(name in side.rebound for side in regions) == 2
                carried[name] = UNKNOWN
                with self.blaming(binding):
                    carried[name] = _carry(name, self.scope.names[name], region.names[name], on_both_sides)
        for name, value in carried.items():
            self.scope.bind(name, value, node)

    def _condition(self, node: ast.expr) -> Any:
        with self.blaming(node):
            return values.condition(self.visit(node))
        return UNKNOWN

    def _If(self, node: ast.If) -> None:
        condition = self._condition(node.test)
        if condition is UNKNOWN:  # A branch that pyasc never looks at may hold anything.
            self._give_up_on(node)
        elif isinstance(condition, bool):
            self.block(node.body if condition else node.orelse)
        else:
            self._leave(node, self._region(node.body), self._region(node.orelse))

    def _no_else(self, node: ast.For | ast.While) -> None:
        with self.blaming(node):
            if node.orelse:
                raise Refused("syntax", "`else` after a loop", "put that code after the loop")

    def _While(self, node: ast.While) -> None:
        self._no_else(node)
        self._condition(node.test)
        self._leave(node, self._region(node.body))

    def _For(self, node: ast.For) -> None:
        self._no_else(node)
        function = self.visit(node.iter.func) if isinstance(node.iter, ast.Call) else None
        is_range = any(function is one for one in (range, asc.range, asc.static_range))
        if function is UNKNOWN:
            self._give_up_on(node)
        elif not (is_range and isinstance(node.iter, ast.Call) and isinstance(node.target, ast.Name)):
            advice = "loop one name over `range`, `asc.range` or `asc.static_range`, and index with it"
            raise Refused("loop", f"a loop over `{ast.unparse(node.iter)}`", advice)
        elif function is asc.static_range:
            self._unroll(node, node.target.id, self._arguments(node.iter)[0])
        else:
            with self.blaming(node.iter):
                for bound in self._arguments(node.iter)[0]:
                    values.convert(bound, dtypes.int32)
            self._leave(node, self._region(node.body, node.target))

    def _unroll(self, node: ast.For, name: str, bounds: list[Any]) -> None:
        if any(map(is_number, bounds)):
            raise Refused("loop", "`static_range` with a run-time bound", "use `range`, or a ConstExpr bound")
        indices = attempt(range, *bounds)
        if indices is UNKNOWN:
            self._give_up_on(node)
            return
        for index in indices:
            self.scope.bind(name, index, node)
            self.block(node.body)

    def _With(self, node: ast.With) -> None:
        if len(node.items) > 1:
            raise Refused("syntax", "a `with` of several items", "nest them")
        self.visit(node.items[0].context_expr)
        with self._inner_scope(self.may_return):
            if target := node.items[0].optional_vars:
                self._store(target, UNKNOWN, node)
            self.block(node.body)


def _types_differ(one: Any, other: Any) -> bool:
    return is_number(one) and is_number(other) and None not in (one.dtype, other.dtype) and one.dtype is not other.dtype


def _carry(name: str, before: Any, after: Any, on_both_sides: bool) -> Any:
    """The value of a name after a run-time block that has bound it anew."""
    if before is UNKNOWN or after is UNKNOWN:
        return UNKNOWN
    if _class_of(before) != _class_of(after) or _types_differ(before, after):
        what = f"`{name}` going from {describe(before)} to {describe(after)} in a run-time loop or branch"
        advice = "keep one type inside and outside the block"
        if is_number(after) and not isinstance(before, Runtime):
            advice = f"start it as a run-time value: `{name} = asc.number({before!r}, asc.{after.dtype or 'int32'})`"
        elif is_number(before) and not isinstance(after, Runtime):
            advice = f"assign a run-time value: `{name} = asc.number({after!r}, {name}.dtype)`"
        raise Refused("rebinding", what, advice)
    carried = values.materialize(after, f"`{name}`, which a run-time loop or branch binds anew")
    if not isinstance(before, Runtime) and not on_both_sides:
        advice = f"make both values run-time ones: `{name} = asc.number({before!r}, asc.{carried.dtype})`"
        raise Refused("rebinding", f"changing the constant `{name}` in a run-time loop or one side of a branch", advice)
    return carried
