"""Turning JSON values into annotated types strictly, with errors that name the key."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import UnionType
from typing import Any, Literal, get_args, get_origin, get_type_hints

import attrs

from npusim.chips.user_file import unknown
from npusim.errors import InputError
from npusim.runtime.graph.checking import blaming

LONGEST_QUOTE = 60
MOST_ITEMS = 100_000
_CONTAINERS: dict[Any, str] = {list: "a list", dict: "an object"}
_WORDING = {str: "a text in quotes", bool: "true or false", int: "a whole number", float: "a number"}


def mismatch(key: str, wording: str, value: Any) -> InputError:
    quote = _CONTAINERS.get(type(value)) or json.dumps(value, ensure_ascii=False)
    return InputError(f"`{key}` must be {wording}, not {quote[:LONGEST_QUOTE]}{'...' * (len(quote) > LONGEST_QUOTE)}")


def object_at(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise mismatch(key, "an object", value)
    return value


def convert(key: str, value: Any, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:  # With None, which only a default can be.
        return convert(key, value, arguments[0])
    if origin is Literal:
        if not isinstance(value, str) or value.lower() not in arguments:
            raise mismatch(key, f"one of {', '.join(arguments)}", value)
        return value.lower()
    if origin in (Sequence, tuple):
        if not isinstance(value, list):
            raise mismatch(key, "a list", value)
        if len(value) > MOST_ITEMS:
            raise InputError(f"`{key}` has {len(value):,} items, and the limit is {MOST_ITEMS:,}")
        return tuple(convert(f"{key}[{position}]", item, arguments[0]) for position, item in enumerate(value))
    if attrs.has(kind):
        fields = object_at(key, value)
        with blaming(f"`{key}`"):
            return build(kind, fields)
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    if kind is Any or type(value) is kind or (kind is float and type(value) is int and abs(value) < 2**1023):
        return value
    raise mismatch(key, _WORDING[kind], value)


@cache
def keys_of(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def build(kind: Any, values: Mapping[str, Any], readers: Mapping[str, Callable[[Any], Any]] | None = None) -> Any:
    """An attrs class from an object with its fields as keys. `readers` take the keys that are no plain data."""
    keys, readers = keys_of(kind), readers or {}
    for key in values:
        if key not in keys:
            raise InputError(unknown("key", key, keys))
    for field in attrs.fields(kind):
        if field.default is attrs.NOTHING and field.name not in values:
            raise InputError(f"missing `{field.name}`")
    return kind(
        **{
            key: readers[key](value) if key in readers else convert(key, value, keys[key])
            for key, value in values.items()
        }
    )
