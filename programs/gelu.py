"""GELU in its tanh form, computed in float32."""

import math
from typing import Any

import numpy as np

from npusim import asc
from npusim.dtypes import Array
from npusim.programs.tiles import load_floats, smaller, store_floats
from npusim.programs.tiling import FLOAT_TYPES, checked_array, split

TILE = 4096
SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715


@asc.jit
def gelu_kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, total: int, per_block: int) -> None:
    """(1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which takes fewer instructions and does not cancel for negative x."""
    first = asc.get_block_idx() * per_block
    length = smaller(per_block, total - first)
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + first, length)
    y_gm.set_global_buffer(y + first, length)
    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    values_buf, divisors_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(x_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(y_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(values_buf, TILE * 4)
    pipe.init_buffer(divisors_buf, TILE * 4)
    values, divisors = values_buf.get(asc.float32), divisors_buf.get(asc.float32)

    for start in range(0, length, TILE):
        count = smaller(TILE, length - start)
        load_floats(values, x_gm[start:], x_queue, count)
        asc.mul(divisors, values, values, count)
        asc.muls(divisors, divisors, -2 * SLOPE * CUBIC, count)
        asc.adds(divisors, divisors, -2 * SLOPE, count)
        asc.mul(divisors, divisors, values, count)
        asc.exp(divisors, divisors, count)
        asc.adds(divisors, divisors, 1.0, count)
        asc.div(values, values, divisors, count)
        store_floats(y_gm[start:], values, 1.0, y_queue, count)


def gelu(x: Any) -> Array:
    x = checked_array("x", x, FLOAT_TYPES)
    y = np.empty(x.shape, x.dtype.name)
    if y.size:
        blocks, per_block = split(y.size, 2 * TILE)
        gelu_kernel[blocks](x, y, y.size, per_block)
    return y


def reference(x: Array) -> Array:
    wide = x.astype(np.float64)
    return np.asarray(wide / 2 * (1 + np.tanh(SLOPE * (wide + CUBIC * wide**3))), x.dtype)
