"""Mutants of the bundled programs: each has one sync removed, or one length or offset shifted."""

import ast
import functools
import importlib
import inspect
import itertools
import linecache
import sys
from types import ModuleType, SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

PACKAGE = "npusim.programs"
SYNCS = {"pipe_barrier", "sync_all", "set_flag", "wait_flag", "enque", "deque", "free_tensor"}
SECOND_HALVES = {"set_flag": "wait_flag", "enque": "deque"}
# Per call, the positions of its lengths and offsets, and the shifts to try. Lengths in bytes move by whole elements.
SHIFTED = {
    "get_value": {0: (-1, 1)},
    "set_value": {0: (-1, 1)},
    "set_global_buffer": {0: (-1, 1)},
    "init_buffer": {-1: (-32,)},
    "DataCopyExtParams": {0: (-1, 1), 1: (-4, 4), 2: (4,), 3: (4,)},
}
COUNTED = "add adds sub mul muls div exp sqrt cast duplicate compare reduce_max reduce_sum data_copy"
SHIFTED |= {name: {-1: (-1, 1)} for name in COUNTED.split()}
SLICE_SHIFTS = -1, 1, 8
UNWRITTEN = 0x7B


class Mutant(NamedTuple):
    is_sync: bool
    label: str
    sources: dict


def sources_of(*modules):
    """The modules' text, one statement a line. They come in the order in which they import each other."""
    imported = [importlib.import_module(f"{PACKAGE}.{name}") for name in modules]
    return {module.__name__: ast.unparse(ast.parse(inspect.getsource(module))) for module in imported}


def callee(node):
    return getattr(node.func, "attr", None) if isinstance(node, ast.Call) else None


def spliced(source, changes):
    """`source` with each node replaced by its text. No two of the nodes share a line."""
    lines = source.splitlines()
    for node, text in changes.items():
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = line[: node.col_offset] + text + line[node.end_col_offset :]
    return "\n".join(lines)


def removals(function):
    """Each sync alone, and each set or EnQue together with its wait or DeQue."""
    statements = [node for node in ast.walk(function) if isinstance(node, ast.Expr | ast.Assign)]
    syncs = sorted((node for node in statements if callee(node.value) in SYNCS), key=lambda node: node.lineno)

    def subject(call):
        return ast.unparse(call.args[0] if callee(call).endswith("flag") else call.func.value)

    for position, first in enumerate(syncs):
        yield [first]
        halves = (later for later in syncs[position:] if callee(later.value) == SECOND_HALVES.get(callee(first.value)))
        if second := next((half for half in halves if subject(half.value) == subject(first.value)), None):
            yield [first, second]


def shifts(function):
    for node in ast.walk(function):
        if isinstance(node, ast.Slice) and node.lower:
            yield from itertools.product([node.lower], SLICE_SHIFTS)
        is_scalar_cast = callee(node) == "cast" and len(node.args) == 1
        for position, amounts in () if is_scalar_cast else SHIFTED.get(callee(node), {}).items():
            yield from itertools.product([node.args[position]], amounts)


def mutants(sources):
    for name, source in sources.items():
        for function in ast.parse(source).body:
            if not getattr(function, "decorator_list", None):
                continue
            for nodes in removals(function):
                label = f"{function.name}: " + "; ".join(ast.unparse(node.value) for node in nodes)
                yield Mutant(True, label, sources | {name: spliced(source, dict.fromkeys(nodes, "mutated()"))})
            for node, amount in shifts(function):
                changed = spliced(source, {node: f"({ast.unparse(node)}) + mutated({amount})"})
                label = f"{function.name}: {changed.splitlines()[node.lineno - 1].strip()}"
                yield Mutant(False, label, sources | {name: changed})


def file_of(name, source):
    return f"<{name} {hash(source)}>"


@functools.lru_cache(maxsize=16)
def _compiled(name, source):
    return compile(source, file_of(name, source), "exec")


def _unwritten(shape, dtype):
    array = np.empty(shape, dtype)
    array.view(np.uint8).fill(UNWRITTEN)
    return array


def build(sources, mutated):
    """The last of the modules, built from these texts. The mutation calls `mutated` when it runs."""
    with mock.patch.dict(sys.modules):
        for name, source in sources.items():
            file, module = file_of(name, source), ModuleType(name)
            linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
            sys.modules[name], module.mutated = module, mutated
            exec(_compiled(name, source), vars(module))
    module.np = SimpleNamespace(**vars(np) | {"empty": _unwritten})
    return module


def with_fix(sources, edit):
    name = next(name for name, source in sources.items() if file_of(name, source) == edit.file)
    lines = sources[name].splitlines()
    lines[edit.line - 1 : edit.line - 1 + len(edit.old)] = edit.new
    return sources | {name: "\n".join(lines)}
