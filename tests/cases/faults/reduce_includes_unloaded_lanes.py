"""Only 40 partial sums are loaded, but the final reduction runs over all 64 lanes of the vector.
Whatever UB held in the other 24 lanes ends up in the stored total."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
PARTS, LANES = 40, 64


@asc.jit
def final_sum(parts: asc.GlobalAddress, total: asc.GlobalAddress, mask: int):
    parts_gm, total_gm = asc.GlobalTensor(), asc.GlobalTensor()
    parts_gm.set_global_buffer(parts)
    total_gm.set_global_buffer(total)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, LANES * 4)
    pipe.init_buffer(out_q, 1, 32)

    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy(src, parts_gm, PARTS)
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.whole_reduce_sum(dst, src, mask, 1, 1, 1, 8)  # expect: uninitialized-read
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    asc.data_copy_pad(total_gm, dst, asc.DataCopyExtParams(1, 4, 0, 0))  # expect: uninitialized-read
    out_q.free_tensor(dst)


parts = np.arange(1, PARTS + 1, dtype=np.float32)
total = np.zeros(1, dtype=np.float32)
final_sum[1](parts, total, PARTS if FIXED else LANES)
if FIXED:
    np.testing.assert_array_equal(total, [parts.sum()])
