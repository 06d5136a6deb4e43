"""A large tile needs 300 repeats, but the repeat count of a vector instruction is an 8-bit field.
It silently wraps to 44 and most of the tile is never computed."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
LANES, REPEATS, CHUNK = 64, 300, 100
N = LANES * REPEATS


@asc.jit
def add_one(x: asc.GlobalAddress, y: asc.GlobalAddress, repeats: int, fixed: asc.ConstExpr[bool]):
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, N)
    dense = asc.UnaryRepeatParams(1, 1, 8, 8)

    asc.data_copy(tile, x_gm, N)
    asc.set_flag(asc.HardEvent.MTE2_V, 0)
    asc.wait_flag(asc.HardEvent.MTE2_V, 0)
    if fixed:
        for done in range(0, repeats, CHUNK):
            part = tile[done * LANES :]
            asc.adds(part, part, 1.0, LANES, CHUNK, dense)
    else:
        asc.adds(tile, tile, 1.0, LANES, repeats, dense)  # expect: bad-parameter
    asc.set_flag(asc.HardEvent.V_MTE3, 0)
    asc.wait_flag(asc.HardEvent.V_MTE3, 0)
    asc.data_copy(y_gm, tile, N)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)


x = np.arange(N, dtype=np.float32)
y = np.zeros_like(x)
add_one[1](x, y, REPEATS, FIXED)
if FIXED:
    np.testing.assert_array_equal(y, x + 1)
