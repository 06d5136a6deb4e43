"""The transpose of a matrix of 16-bit or 32-bit elements, in square tiles."""

from typing import Any

import numpy as np

from npusim import asc
from npusim.dtypes import Array
from npusim.programs.tiles import smaller
from npusim.programs.tiling import MOVED_TYPES, ceil_div, checked_array, split

SIDE = 64
# TransDataTo5HD turns over one block from each of this many rows.
STRIP = 16


@asc.jit
def transpose_strip(dst: asc.LocalTensor, src: asc.LocalTensor) -> None:
    """STRIP rows of a tile become STRIP columns. With 32-bit elements those take two blocks of each new row."""
    lanes = 32 // src.dtype.sizeof()
    pitch, parts = SIDE + lanes, STRIP // lanes
    sources, targets = [], []
    for i in asc.static_range(STRIP):
        sources.append(src[i * pitch :])
        targets.append(dst[i // parts * pitch + i % parts * lanes :])
    asc.trans_data_to_5hd(targets, sources, asc.TransDataTo5HDParams(False, False, SIDE // lanes, pitch, 1))


@asc.jit
def transpose_kernel(
    x: asc.GlobalAddress, y: asc.GlobalAddress, height: int, width: int, tiles: int, per_block: int
) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x, height * width)
    y_gm.set_global_buffer(y, height * width)
    size = x.dtype.sizeof()
    row_blocks = SIDE * size // 32 + 1  # The spare block spreads a tile's rows over the banks.
    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(x_queue, 2, SIDE * row_blocks * 32)
    pipe.init_buffer(y_queue, 2, SIDE * row_blocks * 32)
    no_padding = asc.DataCopyPadExtParams(x.dtype, False, 0, 0, 0)

    first, across = asc.get_block_idx() * per_block, (width + SIDE - 1) // SIDE
    for tile in range(first, first + smaller(per_block, tiles - first)):
        top, left = tile // across * SIDE, tile % across * SIDE
        rows, columns = smaller(SIDE, height - top), smaller(SIDE, width - left)
        x_local = x_queue.alloc_tensor(x.dtype)
        gap = row_blocks - (columns * size + 31) // 32
        load = asc.DataCopyExtParams(rows, columns * size, (width - columns) * size, gap)
        asc.data_copy_pad(x_local, x_gm[top * width + left :], load, no_padding)
        x_queue.enque(x_local)

        x_local, y_local = x_queue.deque(x.dtype), y_queue.alloc_tensor(x.dtype)
        for row in range(0, rows, STRIP):
            transpose_strip(y_local[row:], x_local[row * (row_blocks * 32 // size) :])
        y_queue.enque(y_local)
        x_queue.free_tensor(x_local)

        y_local = y_queue.deque(x.dtype)
        gap = row_blocks - (rows * size + 31) // 32
        store = asc.DataCopyExtParams(columns, rows * size, gap, (height - rows) * size)
        asc.data_copy_pad(y_gm[left * height + top :], y_local, store)
        y_queue.free_tensor(y_local)


def transpose(x: Any) -> Array:
    x = checked_array("x", x, MOVED_TYPES, 2)
    height, width = x.shape
    y = np.empty((width, height), x.dtype.name)
    if y.size:
        tiles = ceil_div(height, SIDE) * ceil_div(width, SIDE)
        blocks, per_block = split(tiles)
        transpose_kernel[blocks](x, y, height, width, tiles, per_block)
    return y


def reference(x: Array) -> Array:
    return x.T.copy()
