"""y = x / sqrt(mean(x ** 2) + epsilon) * gamma along the last axis, computed in float32."""

import math
from typing import Any

import numpy as np

from npusim import InputError, asc
from npusim.dtypes import Array
from npusim.programs.tiles import load_floats, smaller, store_floats
from npusim.programs.tiling import checked_array, checked_rows, split

TILE = 4096


@asc.jit
def rms_norm_kernel(
    x: asc.GlobalAddress,
    gamma: asc.GlobalAddress,
    y: asc.GlobalAddress,
    rows: int,
    width: int,
    per_block: int,
    inverse_width: float,
    epsilon: float,
) -> None:
    """Two passes over each row. If a row fits in a tile it is loaded only once, and gamma once for all rows."""
    x_gm, gamma_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x, rows * width)
    gamma_gm.set_global_buffer(gamma, width)
    y_gm.set_global_buffer(y, rows * width)
    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    tiles_buf, work_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(x_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(y_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(tiles_buf, 3 * TILE * 4)
    pipe.init_buffer(work_buf, TILE // 64 * 4)
    values, work = tiles_buf.get(asc.float32), work_buf.get(asc.float32)
    gains, squares = values[TILE:], values[2 * TILE :]
    if width <= TILE:
        load_floats(gains, gamma_gm, x_queue, width)

    first, lanes = asc.get_block_idx() * per_block, smaller(TILE, width)
    for row in range(first, first + smaller(per_block, rows - first)):
        load_floats(values, x_gm[row * width :], x_queue, lanes)
        asc.mul(squares, values, values, lanes)
        for start in range(TILE, width, TILE):
            count = smaller(TILE, width - start)
            load_floats(values, x_gm[row * width + start :], x_queue, count)
            asc.mul_add_dst(squares, values, values, count)
        asc.reduce_sum(squares, squares, work, lanes)
        asc.muls(squares, squares, inverse_width, 1)
        asc.adds(squares, squares, epsilon, 1)
        asc.sqrt(squares, squares, 1)  # Rsqrt is only good to about 1e-4.
        scale = 1.0 / squares.get_value(0)
        for start in range(0, width, TILE):
            count = smaller(TILE, width - start)
            if width > TILE:
                load_floats(values, x_gm[row * width + start :], x_queue, count)
                load_floats(gains, gamma_gm[start:], x_queue, count)
            asc.mul(values, values, gains, count)
            store_floats(y_gm[row * width + start :], values, scale, y_queue, count)


def rms_norm(x: Any, gamma: Any, epsilon: float = 1e-6) -> Array:
    x = checked_rows("x", x)
    gamma = checked_array("gamma, like x,", gamma, [x.dtype.name])
    width = x.shape[-1]
    if gamma.shape != (width,):
        raise InputError(f"gamma must have one gain for each of the {width} columns, but its shape is {gamma.shape}")
    if not 0 <= epsilon < math.inf:
        raise InputError(f"epsilon must be a finite number that is not negative, not {epsilon}")
    y = np.empty(x.shape, x.dtype.name)
    if y.size:
        blocks, per_block = split(y.size // width)
        rms_norm_kernel[blocks](x, gamma, y, y.size // width, width, per_block, 1 / width, float(epsilon))
    return y


def reference(x: Array, gamma: Array, epsilon: float = 1e-6) -> Array:
    wide = x.astype(np.float64)
    mean_square = np.square(wide).sum(axis=-1, keepdims=True) / max(x.shape[-1], 1)
    return np.asarray(wide / np.sqrt(mean_square + epsilon) * gamma, x.dtype)
