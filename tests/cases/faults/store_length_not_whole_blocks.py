"""A result of 12 floats (48 bytes) is stored with the plain copy, whose length must be a multiple of 32 bytes.
The length is silently rounded down, so the last four results never reach global memory."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
RANK, PADDED = 12, 16


@asc.jit
def scale(x: asc.GlobalAddress, y: asc.GlobalAddress, rank: int, fixed: asc.ConstExpr[bool]):
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, PADDED * 4)
    pipe.init_buffer(out_q, 1, PADDED * 4)
    exact = asc.DataCopyExtParams(1, rank * 4, 0, 0)

    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy_pad(src, x_gm, exact, asc.DataCopyPadExtParams(asc.float32, True, 0, PADDED - rank, 0.0))
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.muls(dst, src, 0.25, rank)
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    if fixed:
        asc.data_copy_pad(y_gm, dst, exact)
    else:
        asc.data_copy(y_gm, dst, rank)  # expect: misaligned
    out_q.free_tensor(dst)


x = np.arange(1, RANK + 1, dtype=np.float32)
y = np.zeros_like(x)
scale[1](x, y, RANK, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, x * 0.25)
