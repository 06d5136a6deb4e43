"""Graph files. Stored files must go on opening: a release may add operators and optional keys, but change none."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from attrs import frozen

from npusim.asc.alias import serve_as_asc
from npusim.chips.user_file import unknown
from npusim.errors import InputError
from npusim.runtime.graph.checking import blaming
from npusim.runtime.graph.elementwise import Elementwise
from npusim.runtime.graph.json_values import build, convert, keys_of, mismatch, object_at
from npusim.runtime.graph.model import Graph, Input, Operator, Request, RequestV1, TensorSpec
from npusim.runtime.graph.operators import Copy, Custom, KernelLaunch, Reshape
from npusim.runtime.graph.programs import FusedGelu, Gelu, RmsNorm, Softmax, Transpose

FORMAT = 1
MOST_FILE_BYTES = 1 << 24
OPERATORS: dict[str, type[Operator]] = {
    "elementwise": Elementwise,
    "kernel": KernelLaunch,
    "custom": Custom,
    "reshape": Reshape,
    "copy": Copy,
    "gelu": Gelu,
    "fused_gelu": FusedGelu,
    "softmax": Softmax,
    "rms_norm": RmsNorm,
    "transpose": Transpose,
}


@frozen
class _File:
    format: int
    nodes: Sequence[Any]
    outputs: Sequence[str] = ()
    description: str = ""


@frozen
class _NodeKeys:
    """The keys of any node. The rest are its operator's."""

    name: str
    op: str
    inputs: Sequence[str] = ()
    after: Sequence[str] = ()
    stream: str = ""
    continuous_input: bool = False
    continuous_output: bool = False
    attached: Sequence[Request] = ()
    attached_v1: Sequence[RequestV1] = ()
    disable_attached: bool = False
    description: str = ""


class _Functions:
    """Finds "file.py:name", with the file's path starting at the graph's folder. Each file runs once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._modules: dict[Path, ModuleType] = {}

    def find(self, reference: Any) -> Any:
        file, _, name = convert("function", reference, str).rpartition(":")
        if not file.lower().endswith(".py"):
            raise mismatch("function", 'of the form "file.py:name"', reference)
        path = self._folder / file.replace("\\", "/")
        if path not in self._modules:
            self._modules[path] = _run_module(path)
        names = vars(self._modules[path])
        if name not in names:
            raise InputError(f"{file}: {unknown('function', name, names)}")
        return names[name]


def _run_module(path: Path) -> ModuleType:
    if not os.path.isfile(path):
        raise InputError(f"there is no file {path}")
    serve_as_asc()
    module = ModuleType(path.stem)
    module.__file__ = str(path.absolute())
    try:
        code = compile(path.read_bytes(), module.__file__, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"cannot load {path}: {error}") from None
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)  # As for a script, so that it can import the files beside it.
    try:
        exec(code, vars(module))
    finally:
        sys.path.remove(folder)
    return module


def _operator(op: str, values: dict[str, Any], functions: _Functions) -> Operator:
    if op != "input" and op not in OPERATORS:
        raise InputError(f"{unknown('op', op, ['input', *OPERATORS])} (there are input, {', '.join(OPERATORS)})")
    keys = keys_of(OPERATORS.get(op, TensorSpec))
    for key in values:
        if key not in keys:
            raise InputError(unknown("key", key, keys | keys_of(_NodeKeys)))
    if op == "input":
        return Input(build(TensorSpec, values))
    operator: Operator = build(OPERATORS[op], values, {"function": functions.find})
    return operator


def _add_node(graph: Graph, position: int, value: Any, functions: _Functions) -> None:
    values, common = object_at(f"nodes[{position}]", value), keys_of(_NodeKeys)
    with blaming(f"node `{values['name']}`" if isinstance(values.get("name"), str) else f"nodes[{position}]"):
        node = build(_NodeKeys, {key: item for key, item in values.items() if key in common})
        operator = _operator(
            node.op.lower(), {key: item for key, item in values.items() if key not in common}, functions
        )
    graph.add(
        node.name,
        operator,
        *node.inputs,
        after=node.after,
        stream=node.stream,
        continuous_input=node.continuous_input,
        continuous_output=node.continuous_output,
        attached=[*node.attached, *node.attached_v1],
        disable_attached=node.disable_attached,
    )


def _json_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key whose value is null counts as left out."""
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            owner = next((f" in `{name}`" for each, name in pairs if each == "name" and isinstance(name, str)), "")
            raise InputError(f"the key `{key}` appears twice{owner}")
        values[key] = value
    return {key: value for key, value in values.items() if value is not None}


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    if len(data) > MOST_FILE_BYTES:
        raise InputError(f"it is over {MOST_FILE_BYTES >> 20} MiB, the limit for a graph")
    try:
        return json.loads(data, object_pairs_hook=_json_object)
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def _check_format(values: Any) -> None:
    if not isinstance(values, dict) or "format" not in values:
        raise InputError(f'missing `format`; a graph is an object such as {{"format": {FORMAT}, "nodes": [...]}}')
    version = convert("format", values["format"], int)
    if version > FORMAT:
        raise InputError(f"it has format {version}, and this npusim reads up to format {FORMAT}; upgrade npusim")
    if version < 1:
        raise mismatch("format", "1 or more", version)


def load_graph(path: str | os.PathLike[str]) -> Graph:
    """Read a graph file. This runs the Python files that its `kernel` and `custom` nodes name."""
    path = Path(path)
    with blaming(f"graph file {path}"):
        values = _read_json(path)
        _check_format(values)
        file, graph, functions = build(_File, values), Graph(), _Functions(path.parent)
        for position, value in enumerate(file.nodes):
            _add_node(graph, position, value, functions)
        graph.output(*file.outputs)
    return graph
