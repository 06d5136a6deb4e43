"""The ball query's copies for the 910a and 310p, which have no DataCopyPad: the scalar unit moves each ragged end.

The counts have a load of their own because pyasc compiles a function once, for the types of its first call.
"""

from npusim import asc

# A freed slot holds an event id, and the 910a has 4 for the kernel's four queues.
BUFFERS = 1
# A scalar store writes back a whole 64-byte cache line, so no two blocks may share one.
RESULTS_TOGETHER = 16


@asc.jit
def load_points(dst: asc.LocalTensor, src: asc.GlobalTensor, count: int) -> None:
    whole = count - count % (32 // dst.dtype.sizeof())
    if whole > 0:
        asc.data_copy(dst, src, whole)
    for i in range(whole, count):
        dst.set_value(i, src.get_value(i))


load_centres = load_points


@asc.jit
def load_counts(dst: asc.LocalTensor, src: asc.GlobalTensor, count: int) -> None:
    """The scalar unit is their only reader, so it may as well fetch them all."""
    for i in range(count):
        dst.set_value(i, src.get_value(i))


@asc.jit
def store_results(idx_gm: asc.GlobalTensor, start: int, results: asc.LocalTensor, count: int) -> None:
    whole = count - count % RESULTS_TOGETHER
    if whole > 0:
        asc.data_copy(idx_gm[start:], results, whole)
    for i in range(whole, count):
        idx_gm.set_value(start + i, results.get_value(i))
