"""y = x + 1, for 256 float32.

The vector unit works on UB, in repeats of 256 bytes. An instruction is told how many lanes of each repeat to use (the
mask), and how many repeats to do. What it does not write stays undefined.
"""

from npusim import asc


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    src = asc.LocalTensor(asc.float32, asc.TPosition.VECIN, 0, 256)
    dst = asc.LocalTensor(asc.float32, asc.TPosition.VECOUT, 1024, 256)
    asc.data_copy(src, x_gm, 256)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    # starter: mask, repeats = 64, 1
    mask, repeats = 64, 4  # solution
    asc.adds(dst, src, 1.0, mask, repeats, asc.UnaryRepeatParams())
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy(y_gm, dst, 256)
