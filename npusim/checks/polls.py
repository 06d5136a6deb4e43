"""Polls: GM reads that a `while` loop repeats until another core changes the value.

A poll that succeeds at once looks like any racing read, so polls are recognised in the source.
"""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import NamedTuple

from npusim.machine.core import Core
from npusim.machine.gm import Allocation
from npusim.machine.log import Op
from npusim.machine.waiting import Waiting
from npusim.report.faults import Fault, Label
from npusim.report.source import Site

_SCALAR_READS = {"get_value", "read_gm_by_pass_d_cache"}
_CANNOT_FLUSH = _SCALAR_READS | {"pipe_barrier", "data_sync_barrier", "set_flag", "wait_flag"}


class SpinLoop(NamedTuple):
    # It has no counter, so only another core can end it.
    is_endless: bool
    may_flush: bool


def _called(node: ast.AST) -> set[str]:
    functions = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return {getattr(function, "attr", getattr(function, "id", "")) for function in functions}


def _names(node: ast.AST, context: type[ast.expr_context] = ast.Load) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, context)}


def _waits_on_a_read(loop: ast.While) -> bool:
    inside = list(ast.walk(loop))
    exits = [
        node.test
        for node in inside
        if isinstance(node, ast.If) and any(isinstance(inner, ast.Break | ast.Return) for inner in ast.walk(node))
    ]
    read_names: set[str] = set()
    for node in inside * 2:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.If):
            cause = node.test if isinstance(node, ast.If) else node.value
            if _called(cause) & _SCALAR_READS or _names(cause) & read_names:
                read_names |= _names(node, ast.Store)
    return any(_called(test) & _SCALAR_READS or _names(test) & read_names for test in [loop.test, *exits])


@lru_cache(maxsize=1024)
def spin_loop(site: Site) -> SpinLoop | None:
    """The loop that repeats this read, or one spelled like it, at an address that the loop does not advance."""
    chain = site.ancestors()
    function = next((node for node in chain if isinstance(node, ast.FunctionDef)), None)
    for loop in ast.walk(function) if function else ():
        if not isinstance(loop, ast.While) or not _waits_on_a_read(loop):
            continue
        read, inside = ast.dump(chain[0]), list(ast.walk(loop))
        scanned = {name for node in inside if isinstance(node, ast.For) for name in _names(node.target, ast.Store)}
        assigned = _names(loop, ast.Store) - scanned
        if (
            any(isinstance(node, ast.Call) and ast.dump(node) == read for node in inside)
            and not _names(chain[0]) & assigned
        ):
            counters = {
                name
                for node in inside
                if isinstance(node, ast.AugAssign | ast.Assign)
                for name in _names(node, ast.Store)
                if isinstance(node, ast.AugAssign) or name in _names(node.value)
            }
            return SpinLoop(not counters, not _called(loop) <= _CANNOT_FLUSH)
    return None


def poll(core: Core, op: Op, allocation: Allocation, start: int) -> None:
    """Before a poll's read: if it would only see what it saw last time, let the other cores run."""
    assert op.gm
    loop = spin_loop(op.site)
    assert loop
    if op.gm.cached and not loop.may_flush and core.launch.blocks > 1:
        core.report(("poll", op.site), lambda: _poll_of_cached_line(op))
    seen: dict[tuple[Allocation, int, int], bytes] = core.registers.setdefault(f"polled at {id(op.site)}", {})
    key = allocation, start, start + op.gm.length
    if seen.get(key) == allocation.view[start : key[2]].tobytes() and not core.stalls:

        def has_changed() -> bool:
            return any(memory.view[lo:hi].tobytes() != value for (memory, lo, hi), value in seen.items())

        reason = f"another core to change element {start // allocation.dtype.size} of `{allocation.name}`"
        core.launch.wait(Waiting(op.site, has_changed, reason, is_poll=True, is_endless=loop.is_endless))
        seen.clear()
    seen[key] = allocation.view[start : key[2]].tobytes()


def _poll_of_cached_line(op: Op) -> Fault:
    assert op.gm
    tensor, asc = op.site.name(op.gm.param), op.site.prefix
    return Fault(
        "stale-cache",
        "poll",
        f"the loop polls `{tensor}` without flushing the scalar cache, so it may never see the other core's store",
        [Label(op.site, "after the first read, this is served from the core's private cache")],
        f"call `{asc}data_cache_clean_and_invalid({asc}CacheLine.ENTIRE_DATA_CACHE, {tensor})` in the loop",
        pipe=op.pipe_name,
    )
