"""Correct: eight cores each add three rows into the same output, which the host has zeroed.
The stores overlap and are unordered, across cores and within one, but all of them are atomic adds."""

import asc
import numpy as np

CORES, ROWS_PER_CORE, COLS = 8, 3, 128


@asc.jit
def sum_squares(x: asc.GlobalAddress, y: asc.GlobalAddress):
    first = asc.get_block_idx() * ROWS_PER_CORE
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 2, COLS * 4)
    pipe.init_buffer(out_q, 2, COLS * 4)

    for r in range(ROWS_PER_CORE):
        src = in_q.alloc_tensor(asc.float32)
        asc.data_copy(src, x_gm[(first + r) * COLS :], COLS)
        in_q.enque(src)
        src = in_q.deque(asc.float32)
        dst = out_q.alloc_tensor(asc.float32)
        asc.mul(dst, src, src, COLS)
        out_q.enque(dst)
        in_q.free_tensor(src)
        dst = out_q.deque(asc.float32)
        asc.set_atomic_add(asc.float32)
        asc.data_copy(y_gm, dst, COLS)
        asc.set_atomic_none()
        out_q.free_tensor(dst)


x = (np.arange(CORES * ROWS_PER_CORE * COLS) % 11).astype(np.float32).reshape(-1, COLS)
y = np.zeros(COLS, dtype=np.float32)
sum_squares[CORES](x, y)
np.testing.assert_array_equal(y, (x * x).sum(axis=0))
