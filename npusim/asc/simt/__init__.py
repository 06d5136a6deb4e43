"""Thread kernels, for chips with SIMT. docs/simt.md is the manual."""

from typing import Any

import numpy as np

from npusim.asc.simt.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_dec,
    atomic_exch,
    atomic_inc,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_sub,
    atomic_xor,
)
from npusim.asc.simt.kernel import jit
from npusim.asc.simt.ranges import block_dim, block_idx, global_idx, grid_dim, grid_range, thread_idx
from npusim.asc.simt.values import cast, float_function
from npusim.errors import NotModelledError

__all__ = [
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_dec",
    "atomic_exch",
    "atomic_inc",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_sub",
    "atomic_xor",
    "block_dim",
    "block_idx",
    "cast",
    "ceil",
    "cos",
    "exp",
    "floor",
    "global_idx",
    "grid_dim",
    "grid_range",
    "jit",
    "log",
    "sin",
    "sqrt",
    "tanh",
    "thread_idx",
]

sqrt, exp, log, floor, ceil = map(float_function, (np.sqrt, np.exp, np.log, np.floor, np.ceil))
sin, cos, tanh = map(float_function, (np.sin, np.cos, np.tanh))

_NOT_MODELLED = "sync", "fence", "shfl", "ballot", "warp", "lane", "shared", "reduce"


def __getattr__(name: str) -> Any:
    if any(word in name for word in _NOT_MODELLED):
        raise NotModelledError(f"simt.{name}: barriers, fences, warp functions and threads' use of UB are not modelled")
    raise AttributeError(f"simt.{name} does not exist; docs/simt.md lists what does")
