"""Correct: four cores each store three columns of one matrix with a strided, byte-exact copy.
Their address ranges interleave and share 32-byte blocks and cache lines, but no byte is written twice."""

import asc
import numpy as np

CORES, ROWS, MINE, PITCH = 4, 16, 3, 8
COLS = CORES * MINE


@asc.jit
def double_columns(x: asc.GlobalAddress, y: asc.GlobalAddress):
    first = asc.get_block_idx() * MINE
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, ROWS * PITCH * 4)
    pipe.init_buffer(out_q, 1, ROWS * PITCH * 4)
    gap = (COLS - MINE) * 4
    pad = asc.DataCopyPadExtParams(asc.float32, True, 0, PITCH - MINE, 0.0)

    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy_pad(src, x_gm[first:], asc.DataCopyExtParams(ROWS, MINE * 4, gap, 0), pad)
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.muls(dst, src, 2.0, ROWS * PITCH)
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    asc.data_copy_pad(y_gm[first:], dst, asc.DataCopyExtParams(ROWS, MINE * 4, 0, gap))
    out_q.free_tensor(dst)


x = np.arange(ROWS * COLS, dtype=np.float32).reshape(ROWS, COLS)
y = np.zeros_like(x)
double_columns[CORES](x, y)
np.testing.assert_array_equal(y, x * 2)
