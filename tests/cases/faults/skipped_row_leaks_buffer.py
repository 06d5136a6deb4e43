"""The branch that skips a row forgets to give its input buffer back to the queue.
After two skipped rows both buffers are gone and the next allocation has nothing to hand out."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
ROWS, COLS = 6, 64


@asc.jit
def negate_kept(x: asc.GlobalAddress, keep: asc.GlobalAddress, y: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    x_gm, keep_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    keep_gm.set_global_buffer(keep)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 2)
    out_q = asc.TQue(asc.TPosition.VECOUT, 2)
    pipe.init_buffer(in_q, 2, COLS * 4)
    pipe.init_buffer(out_q, 2, COLS * 4)

    for r in range(ROWS):
        loaded = in_q.alloc_tensor(asc.float32)  # expect: queue-misuse
        asc.data_copy(loaded, x_gm[r * COLS :], COLS)
        in_q.enque(loaded)
        src = in_q.deque(asc.float32)
        if keep_gm.get_value(r) != 0:
            dst = out_q.alloc_tensor(asc.float32)
            asc.muls(dst, src, -1.0, COLS)
            out_q.enque(dst)
            in_q.free_tensor(src)
            done = out_q.deque(asc.float32)
            asc.data_copy(y_gm[r * COLS :], done, COLS)
            out_q.free_tensor(done)
        elif fixed:
            in_q.free_tensor(src)


x = np.arange(1, ROWS * COLS + 1, dtype=np.float32).reshape(ROWS, COLS)
keep = np.array([1, 0, 1, 0, 1, 1], dtype=np.int32)
y = np.zeros_like(x)
negate_kept[1](x, keep, y, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, np.where(keep[:, None] != 0, -x, 0))
