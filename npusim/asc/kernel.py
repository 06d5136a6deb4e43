"""`asc.jit`: kernels stay ordinary Python functions, with typed scalars as their arguments and loop variables."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
from collections.abc import Callable
from operator import index
from types import FunctionType, GenericAlias, MethodType
from typing import TYPE_CHECKING, Any, TypeVar

from npusim.asc.insert_sync import OrderedCore, uses_automatic_tensors
from npusim.asc.options import OPTIONS, check_options, needs_cube
from npusim.asc.parameters import move_to_device, private_copy
from npusim.asc.scalars import runtime_range, runtime_value
from npusim.device import check_blocks
from npusim.errors import NotModelledError
from npusim.machine.core import NO_CORE, running
from npusim.machine.frames import user_traceback
from npusim.machine.tasks import host_site

_NUMBERS = frozenset({int, float, bool})

if TYPE_CHECKING:
    T = TypeVar("T")
    from typing import Annotated

    ConstExpr = Annotated[T, "compile-time"]
else:

    class ConstExpr:
        """Marks a parameter as a compile-time value, which keeps Python's arithmetic. `ConstExpr(x)` is just `x`."""

        __class_getitem__ = classmethod(GenericAlias)

        def __new__(cls, value):
            return value

        @staticmethod
        def unwrap(value):
            return value


def _with_runtime_range(function: FunctionType) -> FunctionType:
    """A twin that shares the module's globals but has its own builtins, so that host code keeps Python's `range`."""
    scope, original = function.__globals__, function.__globals__.get("__builtins__", builtins)
    scope["__builtins__"] = {**vars(builtins), "range": runtime_range}
    try:
        twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    finally:
        scope["__builtins__"] = original
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


class Kernel:
    """`kernel[blocks](...)` launches it. Inside another kernel, call it like a function."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"asc.jit decorates a function, not {type(function).__name__}")
        check_options(options)
        functools.update_wrapper(self, function)
        self.name, self.options = function.__name__, options
        self._function, self._signature = _with_runtime_range(function), inspect.signature(function)
        parameters = self._signature.parameters
        if clashes := OPTIONS & parameters.keys():
            raise TypeError(f"a parameter of {self.name} has the name of a jit option: {', '.join(sorted(clashes))}")
        self._constants = {name for name, parameter in parameters.items() if "ConstExpr" in str(parameter.annotation)}
        self._constant_positions = {position for position, name in enumerate(parameters) if name in self._constants}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if running.core is NO_CORE:
            raise TypeError(f"give the number of blocks to launch a kernel: `{self.name}[8](...)`")
        for position, value in enumerate(args):
            if type(value) in _NUMBERS and position not in self._constant_positions:
                args = (*args[:position], runtime_value(value), *args[position + 1 :])
        if kwargs:
            kwargs = {
                name: value if name in self._constants else runtime_value(value) for name, value in kwargs.items()
            }
        result = self._function(*args, **kwargs)
        if result is None:
            return None
        return tuple(map(runtime_value, result)) if type(result) in (tuple, list) else runtime_value(result)

    def __getitem__(self, where: Any) -> Callable[..., None]:
        blocks, *stream = where if isinstance(where, tuple) else (where,)
        if len(stream) > 1 or not hasattr(blocks, "__index__"):
            raise TypeError(
                f"launch with `{self.name}[blocks](...)` or `{self.name}[blocks, stream](...)`, not {where!r}"
            )
        return functools.partial(self._launch, index(blocks), stream[0] if stream else None)

    def _launch(self, blocks: int, stream: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        options = self.options | {name: kwargs.pop(name) for name in OPTIONS & kwargs.keys()}
        check_blocks(blocks)
        if needs_cube(options):
            raise NotModelledError(f"{self.name} asks for cube cores, and the cube unit is not modelled")
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        given = set(bound.arguments)
        bound.apply_defaults()
        binding = move_to_device(self.name, bound.arguments, self._constants, stream or options.get("stream"))
        args, kwargs, device, site = bound.args, bound.kwargs, binding.device, host_site(sys._getframe(1))
        for inspector in device.inspectors:
            inspector(self, {name: value for name, value in bound.arguments.items() if name in given})
        insert_sync = options.get("insert_sync")
        is_ordered = self._has_automatic_tensors if insert_sync is None else insert_sync

        def body() -> None:
            running.core.registers["insert_sync"] = insert_sync
            if is_ordered:
                OrderedCore.convert(running.core)
            self._function(*map(private_copy, args), **{name: private_copy(value) for name, value in kwargs.items()})

        auto_sync = options.get("auto_sync") is not False
        run = functools.partial(device.run_blocks, self.name, site, blocks, body, binding.allocations, auto_sync)
        try:
            binding.launch(self.name, site, run)
        except Exception as error:
            raise error.with_traceback(user_traceback(error.__traceback__) or error.__traceback__) from error.__cause__

    @functools.cached_property
    def _has_automatic_tensors(self) -> bool:
        return uses_automatic_tensors(self)


def jit(fn: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Mark a kernel, or a function that kernels call. Use it bare, or with options: `jit(auto_sync=False)`."""
    return functools.partial(Kernel, options=options) if fn is None else Kernel(fn, options)
