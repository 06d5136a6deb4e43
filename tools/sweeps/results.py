"""What a sweep found, and the line that finds it again."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

import attrs

from npusim.report.faults import plural
from npusim.report.findings import Finding
from npusim.report.source import Param, Site

_KEYWORD_ONLY = 3


@attrs.frozen
class Failure:
    """One distinct failure, at its smallest case. `kind` is a finding's, "wrong-value" or "exception"."""

    kind: str
    case: dict[str, Any]
    text: str
    reproduce: str
    # How many of the sampled cases have it: none if it first showed while another was being shrunk.
    count: int
    finding: Finding | None

    def __str__(self) -> str:
        case = ", ".join(f"{name}={value}" for name, value in self.case.items())
        return f"{self.kind} at {case}\n{self.text}\nreproduce: {self.reproduce}"


@attrs.frozen
class SweepResult:
    # The sampled cases that ran, and how many of them failed.
    cases: list[dict[str, Any]]
    failed: int
    failures: list[Failure]

    def __str__(self) -> str:
        cases = plural(len(self.cases), "case")
        if not self.failures:
            return f"{cases} passed"
        summary = f"{self.failed} of {cases} failed, with {plural(len(self.failures), 'distinct failure')}"
        return "\n\n".join([summary, *map(str, self.failures)])


class SweepFailed(AssertionError):
    def __init__(self, result: SweepResult) -> None:
        super().__init__(result)
        self.result = result


def _is_literal(value: Any) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _written(node: ast.expr | None, value: Any) -> str:
    return ast.unparse(node) if node else getattr(value, "__name__", repr(value))


def _element(sequence: ast.expr, position: int) -> ast.expr:
    if isinstance(sequence, ast.List | ast.Tuple) and not any(isinstance(each, ast.Starred) for each in sequence.elts):
        return sequence.elts[position]
    return ast.Subscript(sequence, ast.Constant(position), ast.Load())


class CallWriter:
    """Writes the call of `sweep` again for a single case, in the caller's own words where its source can be read."""

    def __init__(self, site: Site, functions: dict[str, Any], options: dict[str, Any]) -> None:
        self._site = site
        callee = ast.unparse(site.node.func) if isinstance(site.node, ast.Call) else ""
        self._is_direct = callee.split(".")[-1] == "sweep"
        self._callee = callee if self._is_direct else "npusim.sweep"
        self._head = [
            _written(self._argument(position, name), function)
            for position, (name, function) in enumerate(functions.items())
            if function is not None
        ]
        self._tail = [f"{name}={value!r}" for name, value in options.items() if value is not None]

    def _argument(self, position: int, name: str) -> ast.expr | None:
        return self._site.argument(Param(position, name)) if self._is_direct else None

    def _choice(self, name: str, value: Any, position: int, given: Any) -> str:
        if _is_literal(value):
            return repr(value)
        node = self._argument(_KEYWORD_ONLY, name)
        if node and isinstance(given, list | tuple):
            node = _element(node, position)
        return _written(node, value)

    def line(
        self, case: dict[str, Any], point: Sequence[int], given: dict[str, Any], sizes: list[str], seed: int
    ) -> str:
        axes = []
        for (name, value), position in zip(case.items(), point, strict=True):
            text = self._choice(name, value, position, given[name])
            is_bare = name in sizes or name == "cores" or isinstance(value, str)
            axes.append(f"{name}={text}" if is_bare else f"{name}=[{text}]")
        return f"{self._callee}({', '.join([*self._head, *axes, *self._tail, f'seed={seed}'])})"
