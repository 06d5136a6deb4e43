"""Eight cores are launched for five rows, and only the cores that have a row call the all-core barrier.
The three idle cores never arrive, so the other five wait forever."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
CORES, ROWS, COLS = 8, 5, 64


@asc.jit
def double_row(dst_gm: asc.GlobalTensor, src_gm: asc.GlobalTensor, in_q: asc.TQue, out_q: asc.TQue):
    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy(src, src_gm, COLS)
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.muls(dst, src, 2.0, COLS)
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    asc.data_copy(dst_gm, dst, COLS)
    out_q.free_tensor(dst)


@asc.jit(kernel_type=asc.runtime.config.KernelType.MIX_AIV_1_0)
def rotate_rows(x: asc.GlobalAddress, work: asc.GlobalAddress, y: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    core = asc.get_block_idx()
    x_gm, work_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    work_gm.set_global_buffer(work)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, COLS * 4)
    pipe.init_buffer(out_q, 1, COLS * 4)
    if core < ROWS:
        double_row(work_gm[core * COLS :], x_gm[core * COLS :], in_q, out_q)
    if fixed:
        asc.sync_all()
    elif core < ROWS:
        asc.sync_all()  # expect: deadlock
    if core < ROWS:
        double_row(y_gm[core * COLS :], work_gm[(core + 1) % ROWS * COLS :], in_q, out_q)


x = np.arange(ROWS * COLS, dtype=np.float32)
y = np.zeros_like(x)
rotate_rows[CORES](x, np.zeros_like(x), y, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, np.roll(x, -COLS) * 4)
