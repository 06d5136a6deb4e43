"""y = 2 * x, for any `length`.

UB is small, so a long array goes through it tile by tile. The last tile is usually shorter, and DataCopy moves only
whole blocks of 32 bytes: rounded down it drops elements, and rounded up it leaves the array.
"""

from npusim import asc

TILE = 256


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, length: int) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, TILE)
    for start in range(0, length, TILE):
        count = TILE if length - start > TILE else length - start
        # starter: asc.data_copy(tile, x_gm[start:], (count + 7) // 8 * 8)
        exact = asc.DataCopyExtParams(block_count=1, block_len=count * 4)  # solution
        asc.data_copy_pad(tile, x_gm[start:], exact, asc.DataCopyPadExtParams(asc.float32))  # solution
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.muls(tile, tile, 2.0, count)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        # starter: asc.data_copy(y_gm[start:], tile, (count + 7) // 8 * 8)
        asc.data_copy_pad(y_gm[start:], tile, exact)  # solution
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
