"""A ping-pong loop primes its two "slot is free" flags but never consumes the last two sets.
A full pipe barrier does not clear flags, so they leak into whichever kernel runs next on the core."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
TILE, TILES = 256, 6


@asc.jit
def add_one(x: asc.GlobalAddress, y: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    slots = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 2 * TILE)

    asc.set_flag(asc.HardEvent.MTE3_MTE2, 0)
    asc.set_flag(asc.HardEvent.MTE3_MTE2, 1)
    for i in range(TILES):
        slot = i % 2
        tile = slots[slot * TILE :]
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, slot)
        asc.data_copy(tile, x_gm[i * TILE :], TILE)
        asc.set_flag(asc.HardEvent.MTE2_V, slot)
        asc.wait_flag(asc.HardEvent.MTE2_V, slot)
        asc.adds(tile, tile, 1.0, TILE)
        asc.set_flag(asc.HardEvent.V_MTE3, slot)
        asc.wait_flag(asc.HardEvent.V_MTE3, slot)
        asc.data_copy(y_gm[i * TILE :], tile, TILE)
        asc.set_flag(asc.HardEvent.MTE3_MTE2, slot)  # expect: flag-misuse
    if fixed:
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, 0)
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, 1)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)


x = np.arange(TILES * TILE, dtype=np.float32)
y = np.zeros_like(x)
add_one[1](x, y, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, x + 1)
