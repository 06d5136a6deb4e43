"""The input tile is returned to its queue after the first of two instructions that read it.
The second one reads a buffer that the queue is already free to hand to another load."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
TILE, CORES = 256, 2


@asc.jit
def square_plus_self(x: asc.GlobalAddress, y: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    start = asc.get_block_idx() * TILE
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, TILE * 4)
    pipe.init_buffer(out_q, 1, TILE * 4)

    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy(src, x_gm[start:], TILE)
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.mul(dst, src, src, TILE)
    if fixed:
        asc.add(dst, dst, src, TILE)
        in_q.free_tensor(src)
    else:
        in_q.free_tensor(src)
        asc.add(dst, dst, src, TILE)  # expect: use-after-free
    out_q.enque(dst)
    dst = out_q.deque(asc.float32)
    asc.data_copy(y_gm[start:], dst, TILE)
    out_q.free_tensor(dst)


x = np.arange(CORES * TILE, dtype=np.float32)
y = np.zeros_like(x)
square_plus_self[CORES](x, y, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, x * x + x)
