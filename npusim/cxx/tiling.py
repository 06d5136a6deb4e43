"""Tiling structs: their definition from an operator's host code, and the C++ that fills one from a dict."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from npusim.errors import InputError

STRUCTS_GO_HERE = "struct NpusimHostStructs;"
_DEFINITION = re.compile(r"BEGIN_TILING_DATA_DEF\s*\(\s*(\w+)\s*\)(.*?)END_TILING_DATA_DEF", re.DOTALL)
_FIELD = re.compile(r"TILING_DATA_FIELD_DEF(?:_ARR|_STRUCT)?\s*\(([^;\n]*)\)")
_CONSTANT = re.compile(r"\bconst(?:expr)?\s+(?:static\s+)?\w+\s+(\w+)\s*=\s*([^;]+);|#define\s+(\w+)[ \t]+(.+)")


def add_host_structs(host_code: str, operator: str, preprocessed: str) -> str:
    before, _, kernel_code = preprocessed.partition(STRUCTS_GO_HERE)
    return before + _host_structs(host_code, kernel_code, operator) + kernel_code


def _host_structs(host_code: str, kernel_code: str, operator: str) -> str:
    """C++ for the BEGIN_TILING_DATA_DEF blocks that the kernel uses and does not define itself."""
    constants = {found[1] or found[3]: found[2] or found[4] for found in _CONSTANT.finditer(host_code)}
    bodies = dict(reversed(_DEFINITION.findall(host_code)))
    default = None if "using NpusimTilingData" in kernel_code else _default_struct(host_code, bodies, operator)
    known, lines = set(re.findall(r"\b(?:struct|class)\s+(\w+)\s*[{:]", kernel_code)), []

    def resolved(expression: str, depth: int = 8) -> str:
        def value(word: re.Match[str]) -> str:
            return f"({resolved(constants[word[0]], depth - 1)})" if depth and word[0] in constants else word[0]

        return re.sub(r"\w+", value, expression)

    def define(name: str) -> None:
        if name in bodies and name not in known:
            known.add(name)
            members = []
            for kind, *sizes, field in (re.split(r"\s*,\s*", each.strip()) for each in _FIELD.findall(bodies[name])):
                define(kind)
                members.append(f"{kind} {field}{''.join(f'[{resolved(size)}]' for size in sizes)};")
            lines.append(f"struct {name} {{ {' '.join(members)} }};")

    for name in sorted(bodies.keys() & {default, *re.findall(r"\w+", kernel_code)}):
        define(name)
    return "".join(lines) + (f"using NpusimTilingData = struct {default};" if default else "")


def _default_struct(host_code: str, bodies: Mapping[str, str], operator: str) -> str | None:
    """The one of GET_TILING_DATA: that which is registered for the operator itself, not for one of its tiling keys."""
    registered = re.findall(r"REGISTER_TILING_DATA_CLASS\s*\(\s*(\w+)\s*,\s*(\w+)", host_code)
    registered.sort(
        key=lambda pair: (pair[0].lower() != operator.replace("_", ""), bool(re.search(r"(_\d+|Op)$", pair[0])))
    )
    return next((name for name in [*(name for _, name in registered), *bodies] if name in bodies), None)


def flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested dicts, each under its C++ path."""
    for key, value in fields.items():
        if not (isinstance(key, str) and key.isidentifier()):
            raise InputError(f"{key!r} cannot be the name of a struct's field")
        yield from _members(prefix + key, value)


def _members(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A list of numbers stays whole. Structs and rows each get a path, so that a short row leaves its rest 0."""
    if isinstance(value, Mapping):
        yield from flattened(value, f"{path}.")
    elif _is_array(value) and any(isinstance(each, Mapping) or _is_array(each) for each in value):
        for number, each in enumerate(value):
            yield from _members(f"{path}[{number}]", each)
    else:
        yield path, value


def _is_array(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def filler(paths: Iterable[str]) -> str:
    """The definition of `npusim::fill`. It is for any struct, so each field is set only where it exists."""
    setters, calls = [], []
    for number, path in enumerate(paths):
        indices = re.finditer(r"\[(\d+)\]", path)
        inside = "".join(f", inside<decltype(t.{path[: each.start()]}), {each[1]}>()" for each in indices)
        setters.append(
            f"template <class T> auto set{number}(T& t, int n) -> decltype(void(t.{path}){inside}) "
            f'{{ fill_field(t.{path}, n, "{path}"); }}\ntemplate <class T> void set{number}(T&, long) {{}}\n'
        )
        calls.append(f"set{number}(t, n);")
    fill = f'template <class T> void fill(T& t, int n) {{ {" ".join(calls)} call("b.check_filled({{}})", n); }}'
    return f"namespace npusim {{\n{''.join(setters)}{fill}\n}}\n"
