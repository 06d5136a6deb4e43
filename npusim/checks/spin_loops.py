"""Recognises, in a kernel's source, the loops that wait for another core to change GM.

A poll that succeeds at once looks like any racing read, so what it does at run time cannot tell.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeGuard

from npusim.report.source import Site

_SCALAR_READS = frozenset({"get_value", "read_gm_by_pass_d_cache"})
_COPIES = frozenset({"data_copy", "data_copy_pad"})
# A loop that calls one of these does rounds of work in step with the other cores.
_MEETINGS = frozenset({"sync_all", "cross_core_wait_flag", "ib_wait"})
_CANNOT_FLUSH = _SCALAR_READS | {"pipe_barrier", "data_sync_barrier", "set_flag", "wait_flag", "range", "cast"}


class SpinLoop(NamedTuple):
    # No count of its tries can end it, so only another core can.
    is_endless: bool
    may_flush: bool


def _callee(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _calls(node: ast.AST) -> list[ast.Call]:
    return [call for call in ast.walk(node) if isinstance(call, ast.Call)]


def _variables(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    """Such as `i` and `self.position`."""
    found = (part for part in ast.walk(node) if isinstance(part, ast.Name | ast.Attribute))
    return {ast.unparse(part) for part in found if isinstance(part.ctx, context)}


def _is_exit(node: ast.AST) -> TypeGuard[ast.If]:
    return isinstance(node, ast.If) and any(isinstance(part, ast.Break | ast.Return) for part in ast.walk(node))


class _Loop:
    """A `while` loop, or a `for` loop that can be left early. `readers` name the functions that give a value read."""

    def __init__(self, node: ast.While | ast.For, readers: frozenset[str]) -> None:
        self.node, self._readers, self._parts = node, readers, list(ast.walk(node))
        self._exits = [node.test] if isinstance(node, ast.While) else []
        self._exits += [part.test for part in self._parts if _is_exit(part)]
        self._changing = _variables(node, ast.Store)
        for scan in self._parts[1:]:  # An inner `for` over a fixed range visits the same addresses on every try.
            if isinstance(scan, ast.For) and not _variables(scan.iter) & self._changing:
                self._changing -= _variables(scan.target, ast.Store)
        self._results: set[str] = set()
        while more := self._assigned_from_reads() - self._results:
            self._results |= more
        self._counters = self._changing - self._results

    def _depends_on_a_read(self, node: ast.AST) -> bool:
        return any(_callee(call) in self._readers for call in _calls(node)) or bool(_variables(node) & self._results)

    def _assigned_from_reads(self) -> set[str]:
        assigned: set[str] = set()
        for part in self._parts:
            if isinstance(part, ast.Assign | ast.AugAssign | ast.NamedExpr | ast.If) and self._depends_on_a_read(
                part.test if isinstance(part, ast.If) else part.value
            ):
                assigned |= _variables(part, ast.Store)
        return assigned

    def spins(self) -> bool:
        """Whether a read decides when it ends, and it neither walks through memory nor counts up to what it reads."""
        reads = [call for call in _calls(self.node) if _callee(call) in self._readers | _COPIES]
        tests = (part for test in self._exits for part in ast.walk(test) if isinstance(part, ast.Compare))
        return (
            any(map(self._depends_on_a_read, self._exits))
            and _MEETINGS.isdisjoint(map(_callee, _calls(self.node)))
            and not any(_variables(read) & (self._changing - self._tensors_taken()) for read in reads)
            and not any(self._depends_on_a_read(test) and _variables(test) & self._counters for test in tests)
        )

    def _tensors_taken(self) -> set[str]:
        """A tensor from a queue is a new variable on each try, but no step through memory."""
        assignments = (part for part in self._parts if isinstance(part, ast.Assign))
        taken = [one for one in assignments if {"alloc_tensor", "deque", "get"} & set(map(_callee, _calls(one)))]
        return set().union(*(_variables(one, ast.Store) for one in taken))

    def repeats(self, call: ast.AST) -> bool:
        """A read before the loop that is spelled like one in it is its first try."""
        return ast.dump(call) in map(ast.dump, _calls(self.node))

    def describe(self) -> SpinLoop:
        is_bounded = isinstance(self.node, ast.For) or any(_variables(test) & self._counters for test in self._exits)
        return SpinLoop(not is_bounded, not set(map(_callee, _calls(self.node))) <= _CANNOT_FLUSH)


def _functions(module: ast.AST) -> Iterator[ast.FunctionDef]:
    return (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))


def _loop_of(call: ast.AST, function: ast.FunctionDef, readers: frozenset[str]) -> SpinLoop | None:
    nodes = (node for node in ast.walk(function) if isinstance(node, ast.While | ast.For))
    loops = (_Loop(node, readers) for node in nodes if isinstance(node, ast.While) or any(map(_is_exit, node.body)))
    return next((loop.describe() for loop in loops if loop.spins() and loop.repeats(call)), None)


@lru_cache(maxsize=1024)
def spin_loop(site: Site) -> SpinLoop | None:
    """The loop that repeats this read: in its own function, or around every call of that function in its file."""
    chain = site.ancestors()
    function = next((node for node in chain if isinstance(node, ast.FunctionDef)), None)
    if function is None:
        return SpinLoop(is_endless=True, may_flush=True) if site.is_in_spin_loop else None
    own = _loop_of(chain[0], function, _SCALAR_READS)
    if own or not any(isinstance(node, ast.Return) and node.value for node in ast.walk(function)):
        return own
    loops = [
        _loop_of(call, caller, _SCALAR_READS | {function.name})
        for caller in _functions(chain[-1])
        for call in _calls(caller)
        if _callee(call) == function.name
    ]
    if not loops or None in loops:
        return None
    return SpinLoop(all(loop and loop.is_endless for loop in loops), may_flush=True)
