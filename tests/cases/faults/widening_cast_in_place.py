"""Half-precision input is widened to float32 in the same buffer, with source and destination at one address.
Each repeat writes twice the bytes it reads, so it destroys input that later repeats still need."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
N = 512


@asc.jit
def widen_and_scale(x: asc.GlobalAddress, y: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, N * 4 + N * 2)
    pipe.init_buffer(out_q, 1, N * 4)
    staging = 2 * N if fixed else 0

    raw = in_q.alloc_tensor(asc.float16)
    asc.data_copy(raw[staging:], x_gm, N)
    in_q.enque(raw)
    raw = in_q.deque(asc.float16)
    wide = raw.reinterpret_cast(asc.float32)
    asc.cast(wide, raw[staging:], asc.RoundMode.CAST_NONE, N)  # expect: operand-overlap
    dst = out_q.alloc_tensor(asc.float32)
    asc.muls(dst, wide, 1000.0, N)
    out_q.enque(dst)
    in_q.free_tensor(raw)
    dst = out_q.deque(asc.float32)
    asc.data_copy(y_gm, dst, N)
    out_q.free_tensor(dst)


x = np.arange(N).astype(np.float16)
y = np.zeros(N, dtype=np.float32)
widen_and_scale[1](x, y, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, x.astype(np.float32) * 1000)
