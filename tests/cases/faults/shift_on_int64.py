"""Token positions arrive as int64 and are shifted right to get page numbers.
Atlas A2 has vector shifts only for 16-bit and 32-bit integers, so the values must be narrowed first."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
N, PAGE_BITS = 128, 4


@asc.jit
def page_numbers(pos: asc.GlobalAddress, page: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    pos_gm, page_gm = asc.GlobalTensor(), asc.GlobalTensor()
    pos_gm.set_global_buffer(pos)
    page_gm.set_global_buffer(page)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, N * 8)
    pipe.init_buffer(out_q, 1, N * 8)
    buf = asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(buf, N * 4)

    src = in_q.alloc_tensor(asc.int64)
    asc.data_copy(src, pos_gm, N)
    in_q.enque(src)
    src = in_q.deque(asc.int64)
    dst = out_q.alloc_tensor(asc.int64)
    if fixed:
        narrow = buf.get(asc.int32)
        asc.cast(narrow, src, asc.RoundMode.CAST_NONE, N)
        asc.shift_right(narrow, narrow, PAGE_BITS, N)
        asc.cast(dst, narrow, asc.RoundMode.CAST_NONE, N)
    else:
        asc.shift_right(dst, src, PAGE_BITS, N)  # expect: unsupported
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.int64)
    asc.data_copy(page_gm, dst, N)
    out_q.free_tensor(dst)


pos = np.arange(N, dtype=np.int64) * 37
page = np.zeros_like(pos)
page_numbers[1](pos, page, FIXED)
if FIXED:
    np.testing.assert_array_equal(page, pos >> PAGE_BITS)
