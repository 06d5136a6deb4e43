"""Each core clears its own slice of the output and then adds atomically into all of it, with no barrier between.
A slow core's clear can wipe out what a fast core has already added."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
CORES, SLICE = 4, 64
N = CORES * SLICE


@asc.jit(kernel_type=asc.runtime.config.KernelType.MIX_AIV_1_0)
def sum_squares(x: asc.GlobalAddress, y: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    core = asc.get_block_idx()
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    in_q = asc.TQue(asc.TPosition.VECIN, 1)
    out_q = asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(in_q, 1, N * 4)
    pipe.init_buffer(out_q, 1, N * 4)

    zeros = out_q.alloc_tensor(asc.float32)
    asc.duplicate(zeros, 0.0, SLICE)
    out_q.enque(zeros)
    zeros = out_q.deque(asc.float32)
    asc.data_copy(y_gm[core * SLICE :], zeros, SLICE)  # expect: core-race
    out_q.free_tensor(zeros)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    if fixed:
        asc.sync_all()

    src = in_q.alloc_tensor(asc.float32)
    asc.data_copy(src, x_gm[core * N :], N)
    in_q.enque(src)
    src = in_q.deque(asc.float32)
    dst = out_q.alloc_tensor(asc.float32)
    asc.mul(dst, src, src, N)
    out_q.enque(dst)
    in_q.free_tensor(src)
    dst = out_q.deque(asc.float32)
    asc.set_atomic_add(asc.float32)
    asc.data_copy(y_gm, dst, N)  # expect: core-race
    asc.set_atomic_none()
    out_q.free_tensor(dst)


x = (np.arange(CORES * N) % 13).astype(np.float32)
y = np.full(N, 99, dtype=np.float32)
sum_squares[CORES](x, y, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, (x * x).reshape(CORES, N).sum(axis=0))
