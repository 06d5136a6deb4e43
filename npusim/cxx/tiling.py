"""Tiling structs: their definition from an operator's host code, and the C++ that fills one from a dict."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from npusim.cxx.build import read_source
from npusim.cxx.source import without_comments
from npusim.errors import InputError

_DEFINITION = re.compile(r"BEGIN_TILING_DATA_DEF\s*\(\s*(\w+)\s*\)(.*?)END_TILING_DATA_DEF", re.DOTALL)
_FIELD = re.compile(r"TILING_DATA_FIELD_DEF(?:_ARR|_STRUCT)?\s*\(([^;\n]*)\)")
_CONSTANT = re.compile(r"\bconst(?:expr)?\s+(?:static\s+)?\w+\s+(\w+)\s*=\s*([^;]+);|#define\s+(\w+)[ \t]+(.+)")


def host_headers(source: Path) -> list[Path]:
    """Those in the `op_host` folder beside an operator's `op_kernel`."""
    folder = next(
        (parent.parent / "op_host" for parent in source.absolute().parents if parent.name == "op_kernel"), None
    )
    headers = sorted(folder.rglob("*.h"), key=lambda path: (len(path.parts), path)) if folder else []
    return [header for header in headers if "arch35" not in header.parts]


def host_structs(headers: Iterable[Path]) -> str:
    """C++ for each BEGIN_TILING_DATA_DEF block. The first that is registered is the one of GET_TILING_DATA."""
    text = "\n".join(without_comments(read_source(header)) for header in headers)
    constants = {found[1] or found[3]: found[2] or found[4] for found in _CONSTANT.finditer(text)}

    def resolved(expression: str, depth: int = 8) -> str:
        def value(word: re.Match[str]) -> str:
            return f"({resolved(constants[word[0]], depth - 1)})" if depth and word[0] in constants else word[0]

        return re.sub(r"\w+", value, expression)

    structs: dict[str, str] = {}
    for name, body in _DEFINITION.findall(text):
        fields = [[part.strip() for part in field.split(",")] for field in _FIELD.findall(body)]
        members = (
            f"{kind} {field}{''.join(f'[{resolved(size)}]' for size in sizes)};" for kind, *sizes, field in fields
        )
        structs.setdefault(name, f"struct {name} {{ {' '.join(members)} }};\n")
    registered = re.findall(r"REGISTER_TILING_DATA_CLASS\s*\(\s*(\w+)\s*,\s*(\w+)", text)
    registered.sort(key=lambda pair: bool(re.search(r"(_\d+|Op)$", pair[0])))
    default = next((name for name in [*(name for _, name in registered), *structs] if name in structs), None)
    return "".join(structs.values()) + (f"using NpusimTilingData = {default};\n" if default else "")


def flattened(fields: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested dicts, each under its C++ path."""
    for key, value in fields.items():
        if not (isinstance(key, str) and key.isidentifier()):
            raise InputError(f"{key!r} cannot be the name of a struct's field")
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def filler(paths: Iterable[str]) -> str:
    """The definition of `npusim::fill`. It is for any struct, so each field is set only where it exists."""
    setters, calls = [], []
    for number, path in enumerate(paths):
        setters.append(
            f"template <class T> auto set{number}(T& t, int n) -> decltype(void(t.{path})) "
            f'{{ fill_field(t.{path}, n, "{path}"); }}\ntemplate <class T> void set{number}(T&, long) {{}}\n'
        )
        calls.append(f"set{number}(t, n);")
    fill = f'template <class T> void fill(T& t, int n) {{ {" ".join(calls)} call("b.check_filled({{}})", n); }}'
    return f"namespace npusim {{\n{''.join(setters)}{fill}\n}}\n"
