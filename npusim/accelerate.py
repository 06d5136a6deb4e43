"""Loops over the log, written once: interpreted while a process has done little, compiled once that pays.

Such a loop takes integers, floats, arrays and named tuples of arrays, and touches arrays one element at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

# Interpreting this many rows takes about as long as importing numba.
INTERPRETED_ROWS = 40_000

# The loops allocate nothing, and counting references to their arrays would cost more than their work. They never
# divide by zero, and C never calls them: leaving out the code for either shortens the compilation.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

_unregistered: list[Callable[..., Any]] = []


def helper(function: F) -> F:
    """Mark a function that a loop calls."""
    _unregistered.append(function)
    return function


class Loop(Generic[P, R]):
    """Decorates a function whose first argument is the array that it loops over."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function
        self.rows = 0
        self._compiled: Callable[P, R] | None = None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        self.rows += len(args[0])  # type: ignore[arg-type]
        if self.rows <= INTERPRETED_ROWS:
            return self.function(*map(_for_interpreter, args), **kwargs)
        if self._compiled is None:
            self._compiled = _compile(self.function)
        return self._compiled(*args, **kwargs)


def _for_interpreter(value: Any) -> Any:
    """Memoryviews index three times faster than arrays, and give plain integers."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [array.data for array in value])
    return value.data if isinstance(value, np.ndarray) else value


def _compile(function: Callable[P, R]) -> Callable[P, R]:
    import numba
    from numba.extending import register_jitable

    while _unregistered:
        register_jitable(forceinline=True, **_OPTIONS)(_unregistered.pop())
    compiled: Callable[P, R]
    try:
        compiled = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # No folder for the cache is writable.
        compiled = numba.njit(**_OPTIONS)(function)
    return compiled
