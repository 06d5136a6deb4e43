"""A built library in this process, and serving the requests of its fibers.

Each site's request is compiled once into a small generator, which makes the call each time that it is resumed. To the
simulator it is the kernel: its frame is the caller of each instruction, and leads to the C++ site. A function would
need a new frame for every call, which costs as much as a queue's call does.
"""

from __future__ import annotations

import builtins
import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from functools import cache
from importlib import import_module
from itertools import count
from operator import index
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from npusim import asc
from npusim.cxx.addresses import AddressSpace
from npusim.cxx.source import CxxSite, Symbols
from npusim.dtypes import DataType
from npusim.errors import InputError, NotModelledError
from npusim.machine.core import BlockStopped

_WORDS = 256
# How a request's value goes back, by the word that ends the request.
_RESULTS = {
    "": "{}",
    "int": "u[0] = index({}) & 0xFFFFFFFFFFFFFFFF",
    "tensor": "u[0] = L.handles[{}]",
    "float": "f[0] = float({})",
    "floats": "for n, value in enumerate(({})): f[n] = float(value)",
    "status": "try: u[1], u[0] = ({}) or 0, 0\n  except runtime.AclError as error: u[0] = b.fail(error)",
}
_MODULES = {"adv": "npusim.asc.adv", "runtime": "npusim.runtime"}
_bind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
Request = Callable[..., Iterator[None]]


def site_of(frame: FrameType) -> CxxSite:
    site: CxxSite = frame.f_globals["__site__"]
    return site


def _not_modelled(what: str) -> NoReturn:
    raise NotModelledError(f"{what} is not modelled")


def _element_type(name: str) -> DataType:
    with suppress(TypeError):
        return DataType(name)
    _not_modelled(f"a tensor of {name} elements")


class _Members(dict[int, Enum]):
    def __init__(self, kind: type[Enum]) -> None:
        super().__init__({member.value: member for member in kind})
        self._name = kind.__name__

    def __missing__(self, value: int) -> NoReturn:
        raise ValueError(f"{value} is no {self._name}")


def _learn(names: dict[str, Any], request: str) -> None:
    """Add what a request names. The advanced library and the runtime are imported only once one does."""
    for name in set(re.findall(r"(?<![\w.'])[A-Za-z]\w*", request)) - names.keys():
        if name in _MODULES:
            names[name] = import_module(_MODULES[name])
        elif name[0].isupper() and name not in ("L", "O", "SITE"):
            kind = names.get(name.removesuffix("_")) or getattr(asc.adv, name.removesuffix("_"))
            names[name] = _Members(kind) if name.endswith("_") else kind


class _Requests(dict[int, Request]):
    def __init__(self, library: Library) -> None:
        self._describe, self._symbols = library.native.npusim_description, Symbols(library.path)
        words = memoryview((ctypes.c_uint64 * _WORDS).in_dll(library.native, "npusim_words")).cast("B")
        self._names = vars(builtins) | vars(asc)
        del self._names["runtime"]  # Requests mean npusim's, not pyasc's.
        self._names.update(i=words.cast("q"), u=words.cast("Q"), f=words.cast("d"), index=index, frame=sys._getframe)
        self._names.update(
            string=lambda address: ctypes.string_at(address).decode(errors="replace"),
            struct=lambda kind, fields, *values: kind(**dict(zip(fields, values, strict=True))),
            not_modelled=_not_modelled,
            element_type=_element_type,
        )

    def __missing__(self, number: int) -> Request:
        request, _, result = self._describe(number).decode().partition("\t")
        positions = count()
        stack, template, *arguments = re.sub("#", lambda _: str(next(positions)), request).split("\n")
        body = _RESULTS[result].format(template.format(*arguments))
        _learn(self._names, body)
        site = CxxSite.at(self._symbols, [*map(int, stack.split())])
        scope: dict[str, Any] = {"__builtins__": self._names, "__site__": site, "SITE": number}
        exec(compile(f"def request(b, L, O):\n while True:\n  {body}\n  yield", "<Ascend C>", "exec"), scope)
        self[number] = scope["request"]
        return self[number]


class Library:
    def __init__(self, path: Path) -> None:
        try:
            self.path, self.native = path, ctypes.PyDLL(str(path))
        except OSError as error:
            raise InputError(f"cannot load the compiled source: {error}") from None
        native, pointer = self.native, ctypes.c_void_p
        native.npusim_description.restype = ctypes.c_char_p
        native.npusim_open.restype, native.npusim_open.argtypes = pointer, [pointer, pointer, ctypes.c_int]
        for name in "PyLong_AsVoidPtr", "PyLong_FromLong":
            pointer.in_dll(native, f"npusim_{name}").value = ctypes.cast(ctypes.pythonapi[name], pointer).value
        self._resume_method = self.address("npusim_resume_method")
        self._window = (ctypes.c_size_t * 2).in_dll(native, "npusim_window")
        self._stray_calls = ctypes.c_int.in_dll(native, "npusim_stray_calls")
        self._requests = _Requests(self)

    def address(self, symbol: str) -> int:
        return ctypes.cast(self.native[symbol], ctypes.c_void_p).value or 0

    @contextmanager
    def active(self, space: AddressSpace) -> Iterator[None]:
        """Catch the crashes of fibers, and their accesses to `space`."""
        self._window[:] = [space.start, space.size]
        self.native.npusim_guard(1)
        try:
            yield
        finally:
            self.native.npusim_guard(0)
            self.native.npusim_flush()

    def run(self, entry: int, argument: int, server: Any, is_kernel: bool) -> None:
        """Run a C++ function to its end. Requests know `server` as `b`, and its tensors and objects as `L` and `O`."""
        __tracebackhide__ = True
        fiber = ctypes.c_void_p(self.native.npusim_open(entry, argument, is_kernel))
        if not fiber:
            raise MemoryError("there is no room for the stack of another core")
        resume, requests, number = _bind(self._resume_method, fiber.value, None), self._requests, 0
        started: dict[int, Iterator[None]] = {}
        stores = server.stores
        try:
            while number := resume():
                if stores:
                    server.commit(is_before_load="load" in requests[number].__code__.co_names)
                request = started.get(number)
                if request is None:
                    request = started[number] = requests[number](server, server.tensors, server.objects)
                next(request)
            if stores:
                server.commit()
        except (BlockStopped, SystemExit):
            raise
        except BaseException as error:
            if number in requests:
                site = requests[number].__globals__["__site__"]
                if is_kernel and isinstance(error, TypeError | AttributeError | ValueError):
                    server.blame_unset(site)
                if type(error) in (TypeError, RuntimeError, ValueError) and len(error.args) == 1:
                    error.args = (site.respell(str(error)),)
                error.__traceback__ = site.traceback(error.__traceback__)
            raise
        finally:
            self.native.npusim_close(fiber)
        if self._stray_calls.value:
            self._stray_calls.value = 0
            _not_modelled("calling Ascend C or AscendCL from a second thread or a static constructor")


open_library = cache(Library)
