"""z = x + y, for any length."""

from typing import Any

import numpy as np

from npusim import InputError, asc
from npusim.dtypes import Array
from npusim.programs.tiling import FLOAT_TYPES, checked_array, split

TILE = 2048


@asc.jit
def add_kernel(
    x: asc.GlobalAddress,
    y: asc.GlobalAddress,
    z: asc.GlobalAddress,
    total: int,
    per_block: int,
    buffers: asc.ConstExpr[int],
) -> None:
    first = asc.get_block_idx() * per_block
    length = per_block if total - first > per_block else total - first
    x_gm, y_gm, z_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + first, length)
    y_gm.set_global_buffer(y + first, length)
    z_gm.set_global_buffer(z + first, length)
    pipe = asc.TPipe()
    x_queue = asc.TQue(asc.TPosition.VECIN, 1)
    y_queue = asc.TQue(asc.TPosition.VECIN, 1)
    z_queue = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(x_queue, buffers, TILE * x.dtype.sizeof())
    pipe.init_buffer(y_queue, buffers, TILE * x.dtype.sizeof())
    pipe.init_buffer(z_queue, buffers, TILE * x.dtype.sizeof())
    no_padding = asc.DataCopyPadExtParams(x.dtype, False, 0, 0, 0)

    for start in range(0, length, TILE):
        count = TILE if length - start > TILE else length - start
        exact = asc.DataCopyExtParams(1, count * x.dtype.sizeof(), 0, 0)
        x_local = x_queue.alloc_tensor(x.dtype)
        y_local = y_queue.alloc_tensor(x.dtype)
        asc.data_copy_pad(x_local, x_gm[start:], exact, no_padding)
        asc.data_copy_pad(y_local, y_gm[start:], exact, no_padding)
        x_queue.enque(x_local)
        y_queue.enque(y_local)

        x_local = x_queue.deque(x.dtype)
        y_local = y_queue.deque(x.dtype)
        z_local = z_queue.alloc_tensor(x.dtype)
        asc.add(z_local, x_local, y_local, count)
        z_queue.enque(z_local)
        x_queue.free_tensor(x_local)
        y_queue.free_tensor(y_local)

        z_local = z_queue.deque(x.dtype)
        asc.data_copy_pad(z_gm[start:], z_local, exact)
        z_queue.free_tensor(z_local)


def add(x: Any, y: Any, buffers: int = 2) -> Array:
    """With `buffers=2`, the next tile loads while this one is added and the last is stored."""
    x = checked_array("x", x, (*FLOAT_TYPES, "int16", "int32"))
    y = checked_array("y", y, [x.dtype.name])
    if x.shape != y.shape:
        raise InputError(f"x and y must have one shape, not {x.shape} and {y.shape}")
    if buffers not in (1, 2):
        raise InputError(f"buffers must be 1 or 2, not {buffers}")
    z = np.empty(x.shape, x.dtype.name)
    if z.size:
        blocks, per_block = split(z.size, 8 * TILE)  # A core pays off only if it has several tiles to overlap.
        add_kernel[blocks](x, y, z, z.size, per_block, buffers)
    return z


def reference(x: Array, y: Array) -> Array:
    total: Array = x + y
    return total
