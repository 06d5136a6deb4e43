"""y = 2 * x, with flags in place of barriers. `length` is a multiple of the tile.

Loads (MTE2), vector instructions (V) and stores (MTE3) run side by side, each on a pipe of its own, so an earlier line
need not have finished. A flag pair makes one pipe wait for another: MTE2_V makes V wait for MTE2. One pair is here.
The values come out right in the simulator without the others, but on a device that is luck.
"""

from npusim import asc

TILE = 1024


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, length: int) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, TILE)
    for start in range(0, length, TILE):
        asc.data_copy(tile, x_gm[start:], TILE)
        asc.set_flag(asc.HardEvent.MTE2_V, 0)
        asc.wait_flag(asc.HardEvent.MTE2_V, 0)
        asc.muls(tile, tile, 2.0, TILE)
        asc.set_flag(asc.HardEvent.V_MTE3, 0)  # solution
        asc.wait_flag(asc.HardEvent.V_MTE3, 0)  # solution
        asc.data_copy(y_gm[start:], tile, TILE)
        asc.set_flag(asc.HardEvent.MTE3_MTE2, 0)  # solution
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, 0)  # solution
