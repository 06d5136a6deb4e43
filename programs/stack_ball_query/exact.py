"""The ball query's copies, each of exactly the bytes that it needs.

The counts have a load of their own because pyasc compiles a function once, for the types of its first call.
"""

from npusim import asc

BUFFERS = 2
RESULTS_TOGETHER = 1


@asc.jit
def load_points(dst: asc.LocalTensor, src: asc.GlobalTensor, count: int) -> None:
    exact = asc.DataCopyExtParams(1, count * dst.dtype.sizeof(), 0, 0)
    asc.data_copy_pad(dst, src, exact, asc.DataCopyPadExtParams(dst.dtype, False, 0, 0, 0))


load_centres = load_points


@asc.jit
def load_counts(dst: asc.LocalTensor, src: asc.GlobalTensor, count: int) -> None:
    exact = asc.DataCopyExtParams(1, count * dst.dtype.sizeof(), 0, 0)
    asc.data_copy_pad(dst, src, exact, asc.DataCopyPadExtParams(dst.dtype, False, 0, 0, 0))


@asc.jit
def store_results(idx_gm: asc.GlobalTensor, start: int, results: asc.LocalTensor, count: int) -> None:
    asc.data_copy_pad(idx_gm[start:], results, asc.DataCopyExtParams(1, count * 4, 0, 0))
