"""Correct: 37 floats are loaded, whole 64-lane vectors are computed, and exactly 37 results are stored.
The other lanes hold leftover UB bytes, but nothing derived from them leaves the core."""

import asc
import numpy as np

VALID, LANES = 37, 64


@asc.jit
def square_plus_one(x: asc.GlobalAddress, y: asc.GlobalAddress):
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, LANES * 4)
    pipe.init_buffer(out_q, 1, LANES * 4)
    valid = asc.DataCopyExtParams(1, VALID * 4, 0, 0)

    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy_pad(src, x_gm, valid, asc.DataCopyPadExtParams(asc.float32, False, 0, 0, 0.0))
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.mul(dst, src, src, LANES)
    asc.adds(dst, dst, 1.0, LANES)
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    asc.data_copy_pad(y_gm, dst, valid)
    out_q.free_tensor(dst)


x = np.arange(VALID, dtype=np.float32)
y = np.zeros_like(x)
square_plus_one[1](x, y)
np.testing.assert_array_equal(y, x * x + 1)
