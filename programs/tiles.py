"""Device-side helpers that the programs share.

pyasc compiles a function once, for the types of its first call, so a kernel uses each of these with one type only.
"""

from npusim import asc


@asc.jit
def smaller(a: int, b: int) -> int:
    return a if a < b else b


@asc.jit
def load_floats(values: asc.LocalTensor, x_gm: asc.GlobalTensor, queue: asc.TQue, count: int) -> None:
    """Bring exactly `count` elements through `queue` into `values`, which is float32."""
    tile = queue.alloc_tensor(x_gm.dtype)
    exact = asc.DataCopyExtParams(1, count * x_gm.dtype.sizeof(), 0, 0)
    asc.data_copy_pad(tile, x_gm, exact, asc.DataCopyPadExtParams(x_gm.dtype, False, 0, 0, 0))
    queue.enque(tile)
    tile = queue.deque(x_gm.dtype)
    if x_gm.dtype == asc.float32:
        asc.muls(values, tile, 1.0, count)
    else:
        asc.cast(values, tile, asc.RoundMode.CAST_NONE, count)
    queue.free_tensor(tile)


@asc.jit
def store_floats(y_gm: asc.GlobalTensor, values: asc.LocalTensor, scale: float, queue: asc.TQue, count: int) -> None:
    """Send `count` float32 values, times `scale`, out through `queue`. This may overwrite `values`."""
    tile = queue.alloc_tensor(y_gm.dtype)
    if y_gm.dtype == asc.float32:
        asc.muls(tile, values, scale, count)
    else:
        asc.muls(values, values, scale, count)
        asc.cast(tile, values, asc.RoundMode.CAST_NONE, count)
    queue.enque(tile)
    tile = queue.deque(y_gm.dtype)
    asc.data_copy_pad(y_gm, tile, asc.DataCopyExtParams(1, count * y_gm.dtype.sizeof(), 0, 0))
    queue.free_tensor(tile)
