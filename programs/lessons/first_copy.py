"""Copy the 256 float32 of x to y.

Arrays live in global memory (GM). A core works in its own small Unified Buffer (UB), and nothing moves from GM to GM:
data is loaded into UB, and stored from there.
"""

from npusim import asc


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, 256)  # 256 elements, at byte 0 of UB
    asc.data_copy(tile, x_gm, 256)  # destination, source, elements
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)  # Wait until the load has finished.
    asc.data_copy(y_gm, tile, 256)  # solution
