"""`simt.jit`: a function that is written for one thread, and runs for all."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import linecache
import sys
from collections.abc import Callable
from operator import index
from types import FunctionType
from typing import Any

import numpy as np

from npusim.asc.arguments import host_array
from npusim.asc.binding import Binding
from npusim.asc.simt.divergence import Group
from npusim.asc.simt.expressions import Compiler
from npusim.asc.simt.grid import Grid, running_grid
from npusim.asc.simt.memory import Pointer
from npusim.asc.simt.statements import Body
from npusim.asc.simt.values import BOOL, Value, data_of, is_number
from npusim.chips import SIMT_CHIP, Chip
from npusim.device import MOST_BLOCKS
from npusim.errors import InputError
from npusim.machine.frames import user_traceback
from npusim.machine.tasks import Outcome, host_site
from npusim.report.faults import Collector, Fault, Label
from npusim.report.source import Site

HOW_TO_GET_SIMT = f'choose the {SIMT_CHIP}: `with npusim.Device("{SIMT_CHIP}"):` or `npusim run --chip {SIMT_CHIP}`'


@functools.lru_cache(maxsize=4)
def _definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """A file's functions, by their names and first lines."""
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    return {(node.name, min([node.lineno, *(part.lineno for part in node.decorator_list)])): node for node in functions}


class ThreadKernel:
    """`kernel[blocks, threads](...)` launches it. Inside another thread kernel, call it like a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"simt.jit decorates a function, not {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.name, self._function, self._signature = function.__name__, function, inspect.signature(function)
        parameters = self._signature.parameters.values()
        self._positional = [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
        self._constants = {one.name for one in parameters if "ConstExpr" in str(one.annotation)}
        linecache.checkcache(function.__code__.co_filename)
        self._lines = linecache.getlines(function.__code__.co_filename, function.__globals__)

    @functools.cached_property
    def _body(self) -> Body:
        code = self._function.__code__
        definition = _definitions("".join(self._lines)).get((code.co_name, code.co_firstlineno))
        if definition is None:
            raise InputError(
                f"simt.jit needs the source of `{self.name}`: write it with `def`, in a file or a notebook"
            )
        return Body(Compiler(self._function), copy.deepcopy(definition))

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if not kwargs and len(args) == len(self._positional) == len(self._signature.parameters):
            return dict(zip(self._positional, args, strict=True))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def _how_to_launch(self) -> TypeError:
        return TypeError(
            f"launch with `{self.name}[blocks, threads](...)` or `{self.name}[blocks, threads, stream](...)`"
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        grid = running_grid.get()
        if grid is None:
            raise self._how_to_launch()
        threads = grid.threads
        result = self._body.run(Group(threads, self._bind(args, kwargs)))
        grid.step(threads, 0)
        return result

    def __getitem__(self, where: Any) -> Callable[..., None]:
        if not (isinstance(where, tuple) and len(where) in (2, 3) and all(hasattr(n, "__index__") for n in where[:2])):
            raise self._how_to_launch()
        return functools.partial(self._launch, index(where[0]), index(where[1]), where[2] if where[2:] else None)

    def _launch(self, blocks: int, threads: int, stream: Any, /, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        arguments, body, site = self._bind(args, kwargs), self._body, host_site(sys._getframe())
        variables = {name: value for name, value in arguments.items() if name not in self._constants}
        binding = Binding(variables, stream)
        device = binding.device
        arguments.update({name: self._argument(name, value, binding) for name, value in variables.items()})
        if device.chip.simt is None:
            binding.launch(self.name, site, functools.partial(_refuse, device.chip, site))
            return
        limits = (blocks, MOST_BLOCKS, "blocks"), (threads, device.chip.simt.most_threads, "threads in a block")
        for count, most, what in limits:
            if not 1 <= count <= most:
                raise InputError(f"a launch takes from 1 to {most} {what}, not {count}")

        def run() -> Outcome:
            grid = Grid(device.chip, blocks, threads, device.time_limit, device.trace_room)
            return grid.run(self.name, site, lambda wave: body.run(Group(wave, dict(arguments))))

        try:
            binding.launch(self.name, site, run)
        except Exception as error:
            raise error.with_traceback(user_traceback(error.__traceback__) or error.__traceback__) from error.__cause__

    def _argument(self, name: str, value: Any, binding: Binding) -> Any:
        if address := binding.pointers.get(name):
            array = host_array(value)
            # A vector kernel takes truth values as int8, but a thread must store only 0 or 1.
            element = BOOL if (value if array is None else array).dtype == BOOL else address.dtype.numpy
            return Pointer(address.allocation, element, address.dtype.size, np.int64(0))
        if value is None or is_number(value):
            return None if value is None else Value(data_of(value))
        raise TypeError(
            f"argument `{name}` of {self.name} is a {type(value).__name__}; a thread kernel takes host and device "
            "arrays and numbers, and other values only in a parameter annotated `asc.ConstExpr`"
        )


def _refuse(chip: Chip, site: Site) -> Outcome:
    findings, label = Collector(), Label(site, "this launches a thread kernel")
    fault = Fault("unsupported", "chip", f"the {chip.name} has no SIMT", [label], HOW_TO_GET_SIMT)
    findings.add(None, lambda: fault, None)
    return Outcome(findings.report)


def jit(function: Callable[..., Any]) -> ThreadKernel:
    """Mark a thread kernel, or a function that thread kernels call."""
    return ThreadKernel(function)
