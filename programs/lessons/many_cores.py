"""y = 2 * x on 8 cores, where `length` is a multiple of the tile.

A launch runs the same kernel once for each block, all at the same time, each on a core with a UB of its own. They share
GM, and nothing divides the work for them.
"""

from npusim import asc

TILE = 1024


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, length: int) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, TILE)
    # starter: for start in range(0, length, TILE):
    for start in range(asc.get_block_idx() * TILE, length, asc.get_block_num() * TILE):  # solution
        asc.data_copy(tile, x_gm[start:], TILE)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.muls(tile, tile, 2.0, TILE)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(y_gm[start:], tile, TILE)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
