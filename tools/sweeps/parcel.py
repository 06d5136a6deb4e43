"""Sending a user's kernels to workers that cannot import them."""

from __future__ import annotations

import io
import linecache
import marshal
import pickle
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle

from npusim.asc.kernel import Kernel
from npusim.asc.scalars import Scalar, scalar_class
from npusim.asc.simt.kernel import ThreadKernel
from npusim.asc.struct import BaseField, Struct
from npusim.errors import InputError

T = TypeVar("T")
Sources = dict[str, list[str]]

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def _is_users(module: ModuleType) -> bool:
    file = vars(module).get("__file__") or ""
    return file.endswith(".py") and not file.startswith(_INSTALLED) and module.__name__.split(".")[0] != "npusim"


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name and name not in registered and _is_users(module)
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _our_names() -> dict[int, str]:
    """By id, where npusim's own objects are. Instructions and the like must not be copied, as their identity counts."""
    modules = [(name, module) for name, module in list(sys.modules.items()) if name.startswith("npusim.")]
    return {id(value): f"{path}:{name}" for path, module in modules for name, value in vars(module).items()}


def _set_attributes(target: type, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _reduce_struct_class(struct: type[Struct]) -> tuple[Any, ...]:
    """cloudpickle makes an empty class and then fills it, but a struct needs its fields from the start."""
    fields = {name: value for name, value in vars(struct).items() if isinstance(value, BaseField)}
    others = {name: vars(struct)[name] for name in vars(struct).keys() - {*fields, "__dict__", "__weakref__"}}
    return type, (struct.__name__, struct.__bases__, fields), others, None, None, _set_attributes


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also gathers the source of what it pickles: diagnostics, `ignore` comments and polls are all read from that."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: Sources = {}
        self._ours = _our_names()

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._ours and not isinstance(value, ModuleType):
            return pkgutil.resolve_name, (self._ours[id(value)],)
        if isinstance(value, Scalar):
            return type(value), (value.raw,)
        if isinstance(value, type) and issubclass(value, Scalar):
            return scalar_class, (value.dtype,)
        if isinstance(value, Kernel):
            return Kernel, (vars(value)["__wrapped__"], value.options)
        if isinstance(value, ThreadKernel):
            return ThreadKernel, (vars(value)["__wrapped__"],)
        if isinstance(value, CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the file's name.
        by_value = super().reducer_override(value)
        if by_value is not NotImplemented and isinstance(value, type) and issubclass(value, Struct):
            return _reduce_struct_class(value)
        return by_value


class Parcel(Generic[T]):
    """Holds a value, and packs it only if it has to leave this process: once, however many tasks carry it."""

    def __init__(self, content: T, packed: bytes = b"") -> None:
        self.content, self._packed = content, packed

    def pack(self) -> bytes:
        if self._packed:
            return self._packed
        file = io.BytesIO()
        pickler = _Pickler(file)
        try:
            with _users_modules_by_value():
                pickler.dump(self.content)
        except (pickle.PicklingError, TypeError) as error:
            message = f"the sweep's functions use something that cannot go to a worker ({error}); pass jobs=1"
            raise InputError(message) from error
        self._packed = pickle.dumps((pickler.sources, file.getvalue()))
        return self._packed

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.pack(),)


@lru_cache(maxsize=1)
def _unpack(packed: bytes) -> Parcel[Any]:
    sources, content = pickle.loads(packed)
    for file, lines in sources.items():
        linecache.cache[file] = sum(map(len, lines)), None, lines, file  # With no time, it is never checked on disk.
    return Parcel(pickle.loads(content), packed)
