"""Which of npusim's names, methods and keywords pyasc has too, and what its calls give."""

from __future__ import annotations

import enum
import tomllib
from functools import cache
from importlib import resources
from types import ModuleType
from typing import Any, NamedTuple

from npusim import asc, dtypes
from npusim.asc.struct import Struct, StructField
from npusim.dtypes import DataType
from npusim.tools.portable_values import (
    PLAIN,
    UNKNOWN,
    Refused,
    Runtime,
    attempt,
    check_usable,
    convert,
    is_number,
    materialize,
)

_MODULES = {"npusim.asc": "asc", "npusim.asc.adv": "adv"}


class Method(NamedTuple):
    owner: Runtime
    name: str


@cache
def offered() -> dict[str, dict[str, str]]:
    """For `asc`, `adv` and each of pyasc's classes: its names, with the forms of those that are functions."""
    text = resources.files("npusim.tools").joinpath("portable_names.toml").read_text(encoding="utf-8")
    return {title: dict.fromkeys(table.pop("").split(), "") | table for title, table in tomllib.loads(text).items()}


@cache
def _our_names() -> dict[int, tuple[str, str]]:
    """The section and name of each function and class of the DSL. Of several names, one that pyasc has wins."""
    found = [
        (name in offered()[section], id(value), section, name)
        for section, module in (("asc", asc), ("adv", asc.adv))
        for name, value in vars(module).items()
        if callable(value) and str(getattr(value, "__module__", "")).startswith("npusim.")
    ]
    return {key: (section, name) for _, key, section, name in sorted(found)}


def is_api(value: Any) -> bool:
    return id(value) in _our_names()


def _require(section: str, name: str) -> None:
    if name not in offered()[section]:
        prefix = "asc.adv" if section == "adv" else section
        advice = "use what pyasc offers instead, or write this kernel in Ascend C"
        raise Refused("name", f"`{prefix}.{name}`, which only npusim has", advice)


def check_global(value: Any) -> Any:
    """A value that a kernel reaches by some name of its own, as after `from asc import ...`."""
    if is_api(value):
        section, name = _our_names()[id(value)]
        _require("core" if name in offered()["core"] else section, name)
    check_usable(value)
    return value


def attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Runtime):
        return _member(owner, name)
    if isinstance(owner, ModuleType) and owner.__name__ in _MODULES:
        _require(_MODULES[owner.__name__], name)
    elif isinstance(owner, DataType):
        _require("DataType", name)
    elif isinstance(owner, enum.EnumType) and is_api(owner) and owner.__name__ in offered():
        _require(owner.__name__, name)
    return UNKNOWN if owner is UNKNOWN else check_global(attempt(getattr, owner, name))


def _member(owner: Runtime, name: str) -> Any:
    check_usable(owner)
    if name in owner.attributes:
        return owner.attributes[name]
    if owner.struct and (field := owner.struct.struct_fields.get(name)):
        is_nested = isinstance(field, StructField)
        return Runtime("Struct", struct=field.struct_cls) if is_nested else Runtime(PLAIN, field.dtype)
    members = offered()[owner.cls]
    if "__getattrjit__" in members and name not in members:
        return UNKNOWN
    _require(owner.cls, name)
    if members[name]:
        return Method(owner, name)
    return (name == "dtype" and owner.dtype) or UNKNOWN


def subscript(owner: Runtime, index: Any) -> Any:
    if owner.cls == "Array":
        return Runtime(PLAIN, owner.dtype)
    if "Tensor" not in owner.cls:
        return UNKNOWN
    if isinstance(index, slice):
        if any(part is not None and part is not UNKNOWN for part in (index.stop, index.step)):
            raise Refused("slice", "a tensor slice with a stop or a step", "write `t[i:]`")
        if index.start is None:
            raise Refused("slice", "a tensor slice with no start", "write `t[0:]`, or just `t`")
        index = index.start
    dtype = getattr(materialize(index, "an index"), "dtype", None)
    if dtype and not dtype.is_signed():
        raise Refused("slice", f"a {dtype} index into a tensor", "cast it to int32 or int64")
    return Runtime(owner.cls.removesuffix("Auto"), owner.dtype)


def _bind(form: list[str], args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    names = [parameter.rstrip("=").split(":")[0] for parameter in form]
    bound = dict(zip(names, args, strict=False)) | kwargs
    required = {name for name, parameter in zip(names, form, strict=True) if not parameter.endswith("=")}
    return bound if len(bound) == len(args) + len(kwargs) and required <= bound.keys() <= set(names) else None


def _check_conversions(form: list[str], bound: dict[str, Any]) -> None:
    for parameter in form:
        name, _, target = parameter.rstrip("=").partition(":")
        if target and is_number(bound.get(name)):
            dtype = getattr(bound.get(target), "dtype", None) or vars(dtypes).get(target)
            convert(bound[name], dtype if isinstance(dtype, DataType) else None)


def _check_call(title: str, entry: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    for value in [*args, *kwargs.values()]:
        check_usable(value)
    forms = [form.split() for form in entry.partition(")")[0].lstrip("(").split("|")]
    if not entry or ["*"] in forms:
        return None
    refusals = []
    for form in forms:
        if (bound := _bind(form, args, kwargs)) is not None:
            try:
                return _check_conversions(form, bound)
            except Refused as refusal:
                refusals.append(refusal)
    if refusals:
        raise refusals[0]
    shown = [[part.split(":")[0].rstrip("=") for part in form if part != "self"] for form in forms]
    strangers = [name for name in kwargs if not any(name in form for form in shown)]
    what = f"the keyword `{strangers[0]}` of `{title}`" if strangers else f"this form of `{title}`"
    options = " or ".join(dict.fromkeys(f"({', '.join(form)})" for form in shown))
    raise Refused("arguments", what, f"pyasc's takes {options}")


def _given_type(args: list[Any], kwargs: dict[str, Any]) -> DataType | None:
    return next((value for value in [*args, *kwargs.values()] if isinstance(value, DataType)), None)


def _result(entry: str, dtype: DataType | None) -> Any:
    cls, _, fixed = entry.partition(" -> ")[2].partition(":")
    return Runtime(cls, DataType(fixed) if fixed else dtype) if cls else UNKNOWN


def call_method(method: Method, args: list[Any], kwargs: dict[str, Any]) -> Any:
    owner, name = method
    entry, dtype = offered()[owner.cls][name], _given_type(args, kwargs)
    _check_call(name, entry, [owner, *args], kwargs)
    if is_number(owner):
        return convert(owner, {"cast": dtype, "ceildiv": owner.dtype}.get(name, dtypes.bit))
    if name == "set_global_buffer":
        owner.dtype = getattr(args[0] if args else kwargs.get("buffer"), "dtype", None)
    return _result(entry, owner.dtype if name == "get_value" else dtype)


def call_function(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A function or class of the DSL, or a Struct of the user's."""
    if isinstance(function, type) and issubclass(function, Struct):
        struct = Runtime("Struct", struct=function)
        for name, value in kwargs.items():
            set_attribute(struct, name, value)
        return struct
    section, name = _our_names()[id(function)]
    dtype = _given_type(args, kwargs)
    if name == "ConstExpr":
        return args[0] if args else UNKNOWN
    if name in offered():
        members = offered()[name]
        _check_call(name, members.get("__init__", ""), [None, *args], kwargs)
        return Runtime(name, dtype) if "to_ir" in members else UNKNOWN
    entry = offered()[section].get(name, "")
    _check_call(name, entry, args, kwargs)
    return convert(args[0], dtype) if name == "number" and args else _result(entry, dtype)


def set_attribute(owner: Runtime, name: str, value: Any) -> None:
    field = owner.struct and owner.struct.struct_fields.get(name)
    if not field:
        owner.attributes[name] = UNKNOWN
    elif not isinstance(field, StructField):
        convert(value, field.dtype)
