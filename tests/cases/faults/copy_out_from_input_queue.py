"""The result is computed in place in a VECIN buffer and copied out straight from there.
An input queue only orders MTE2 before the vector pipe, so MTE3 can store the buffer before it is updated."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
TILE, CORES = 512, 4


@asc.jit
def decay(w: asc.GlobalAddress, y: asc.GlobalAddress, rate: float, fixed: asc.ConstExpr[bool]):
    start = asc.get_block_idx() * TILE
    w_gm = asc.GlobalTensor()
    y_gm = asc.GlobalTensor()
    w_gm.set_global_buffer(w + start, TILE)
    y_gm.set_global_buffer(y + start, TILE)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    pipe.init_buffer(in_q, 1, TILE * 4)

    tile = in_q.alloc_tensor(asc.float32)
    asc.data_copy(tile, w_gm, TILE)  # expect: pipe-race
    in_q.enque(tile)
    tile = in_q.deque(asc.float32)
    asc.muls(tile, tile, rate, TILE)  # expect: pipe-race
    if fixed:
        computed = pipe.fetch_event_id(asc.HardEvent.V_MTE3)
        asc.set_flag(asc.HardEvent.V_MTE3, computed)
        asc.wait_flag(asc.HardEvent.V_MTE3, computed)
    asc.data_copy(y_gm, tile, TILE)  # expect: pipe-race
    in_q.free_tensor(tile)


w = np.arange(CORES * TILE, dtype=np.float32)
y = np.zeros_like(w)
decay[CORES](w, y, 0.5, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, w * 0.5)
