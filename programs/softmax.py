"""Softmax along the last axis, computed in float32."""

from typing import Any

import numpy as np

from npusim import asc
from npusim.dtypes import Array
from npusim.programs.tiles import load_floats, smaller, store_floats
from npusim.programs.tiling import checked_rows, split

TILE = 4096


@asc.jit
def exponentiate(values: asc.LocalTensor, peak: float, count: int) -> None:
    asc.adds(values, values, 0.0 - peak, count)
    asc.exp(values, values, count)


@asc.jit
def softmax_kernel(
    x: asc.GlobalAddress, y: asc.GlobalAddress, rows: int, width: int, per_block: int, reloads: asc.ConstExpr[bool]
) -> None:
    """Three passes over each row: its maximum, its sum, its result. A row that fits in a tile is loaded only once."""
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x, rows * width)
    y_gm.set_global_buffer(y, rows * width)
    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    values_buf, work_buf, result_buf = (
        asc.TBuf(asc.TPosition.VECCALC),
        asc.TBuf(asc.TPosition.VECCALC),
        asc.TBuf(asc.TPosition.VECCALC),
    )
    pipe.init_buffer(x_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(y_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(values_buf, TILE * 4)
    pipe.init_buffer(work_buf, TILE // 64 * 8)
    pipe.init_buffer(result_buf, 32)
    values, work, result = values_buf.get(asc.float32), work_buf.get(asc.float32), result_buf.get(asc.float32)

    first = asc.get_block_idx() * per_block
    for row in range(first, first + smaller(per_block, rows - first)):
        peak = asc.number(-3.4028234e38, asc.float32)
        for start in range(0, width, TILE):
            count = smaller(TILE, width - start)
            load_floats(values, x_gm[row * width + start :], x_queue, count)
            asc.reduce_max(result, values, work, count)
            largest = result.get_value(0)
            peak = largest if largest > peak else peak
        total = asc.number(0.0, asc.float32)
        for start in range(0, width, TILE):
            count = smaller(TILE, width - start)
            if reloads:
                load_floats(values, x_gm[row * width + start :], x_queue, count)
            exponentiate(values, peak, count)
            asc.reduce_sum(result, values, work, count)
            total = total + result.get_value(0)
        for start in range(0, width, TILE):
            count = smaller(TILE, width - start)
            if reloads:
                load_floats(values, x_gm[row * width + start :], x_queue, count)
                exponentiate(values, peak, count)
            store_floats(y_gm[row * width + start :], values, 1.0 / total, y_queue, count)


def softmax(x: Any) -> Array:
    x = checked_rows("x", x)
    y = np.empty(x.shape, x.dtype.name)
    if y.size:
        width = x.shape[-1]
        blocks, per_block = split(y.size // width)
        softmax_kernel[blocks](x, y, y.size // width, width, per_block, width > TILE)
    return y


def reference(x: Array) -> Array:
    powers = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True, initial=-np.inf))
    result: Array = (powers / powers.sum(axis=-1, keepdims=True)).astype(x.dtype)
    return result
