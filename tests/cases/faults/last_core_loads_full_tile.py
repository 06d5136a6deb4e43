"""The last core owns only 232 elements but loads a full tile of 256, so it reads past the end of the input.
The output is still right, which is why ordinary tests miss it."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
TOTAL, TILE, CORES = 1000, 256, 4


@asc.jit
def add_one(x: asc.GlobalAddress, y: asc.GlobalAddress, total: int, fixed: asc.ConstExpr[bool]):
    start = asc.get_block_idx() * TILE
    excess = start + TILE - total
    count = TILE - (excess if excess > 0 else 0)
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, TILE * 4)
    pipe.init_buffer(out_q, 1, TILE * 4)

    src = in_q.alloc_tensor(asc.float32)
    if fixed:
        asc.data_copy(src, x_gm[start:], count)
    else:
        asc.data_copy(src, x_gm[start:], TILE)  # expect: out-of-bounds
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.adds(dst, src, 1.0, count)
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    asc.data_copy(y_gm[start:], dst, count)
    out_q.free_tensor(dst)


x = np.arange(TOTAL, dtype=np.float32)
y = np.zeros_like(x)
add_one[CORES](x, y, TOTAL, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, x + 1)
