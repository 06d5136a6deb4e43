"""y[i] = x[i + 1] - x[i], for 64 results from 65 float32.

UB is addressed in blocks of 32 bytes: every operand there must start on one. An address in GM may be any element's.
"""

from npusim import asc


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 128)
    # starter: asc.data_copy_pad(tile, x_gm, asc.DataCopyExtParams(1, 65 * 4), asc.DataCopyPadExtParams(asc.float32))
    # starter: following = tile[1:]
    following = tile[64:]  # solution
    asc.data_copy(tile, x_gm, 64)  # solution
    asc.data_copy(following, x_gm[1:], 64)  # solution
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    steps = asc.LocalTensor(asc.float32, asc.TPosition.VECOUT, 512, 64)
    asc.sub(steps, following, tile, 64)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(y_gm, steps, 64)
