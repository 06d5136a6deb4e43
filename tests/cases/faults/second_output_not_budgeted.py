"""The host sizes tiles for one input and one output queue, both double-buffered, but the kernel has two outputs.
The third queue takes the total to 270 KiB, and UB has 192 KiB."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
TOTAL, UB_BUDGET = 46080, 180 * 1024


@asc.jit
def bracket(x: asc.GlobalAddress, lo: asc.GlobalAddress, hi: asc.GlobalAddress, tile: int):
    x_gm, lo_gm, hi_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    lo_gm.set_global_buffer(lo)
    hi_gm.set_global_buffer(hi)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 2)
    lo_q = asc.TQue(asc.TPosition.VECOUT, 2)
    hi_q = asc.TQue(asc.TPosition.VECOUT, 2)
    pipe.init_buffer(in_q, 2, tile * 4)
    pipe.init_buffer(lo_q, 2, tile * 4)
    pipe.init_buffer(hi_q, 2, tile * 4)  # expect: out-of-memory

    for i in range(TOTAL // tile):
        src = in_q.alloc_tensor(asc.float32)
        asc.data_copy(src, x_gm[i * tile :], tile)
        in_q.enque(src)
        src = in_q.deque(asc.float32)
        below = lo_q.alloc_tensor(asc.float32)
        above = hi_q.alloc_tensor(asc.float32)
        asc.adds(below, src, -1.0, tile)
        asc.adds(above, src, 1.0, tile)
        lo_q.enque(below)
        hi_q.enque(above)
        in_q.free_tensor(src)
        below = lo_q.deque(asc.float32)
        above = hi_q.deque(asc.float32)
        asc.data_copy(lo_gm[i * tile :], below, tile)
        asc.data_copy(hi_gm[i * tile :], above, tile)
        lo_q.free_tensor(below)
        hi_q.free_tensor(above)


x = np.arange(TOTAL, dtype=np.float32)
lo, hi = np.zeros_like(x), np.zeros_like(x)
buffers = 6 if FIXED else 4
bracket[1](x, lo, hi, UB_BUDGET // buffers // 4)
if FIXED:
    np.testing.assert_array_equal(lo, x - 1)
    np.testing.assert_array_equal(hi, x + 1)
