"""WRONG ON PURPOSE: the copies of an earlier release of the operator, to show the checks at work.

Every load is rounded up to 32 bytes, so it reads past the end of its tensor. A ragged store is padded backwards to 32
bytes, so it starts before the output, or in the results of another block. The indices usually come out right anyway.
"""

from npusim import asc

BUFFERS = 2
RESULTS_TOGETHER = 1


@asc.jit
def load_points(plane: asc.LocalTensor, xyz_gm: asc.GlobalTensor, count: int) -> None:
    lanes = 32 // plane.dtype.sizeof()
    asc.data_copy(plane, xyz_gm, (count + lanes - 1) // lanes * lanes)


@asc.jit
def load_centres(centres: asc.LocalTensor, centres_gm: asc.GlobalTensor, count: int) -> None:
    lanes = 32 // centres.dtype.sizeof()
    asc.data_copy(centres, centres_gm, (count + lanes - 1) // lanes * lanes)


@asc.jit
def load_counts(counts: asc.LocalTensor, counts_gm: asc.GlobalTensor, count: int) -> None:
    lanes = 32 // counts.dtype.sizeof()
    asc.data_copy(counts, counts_gm, (count + lanes - 1) // lanes * lanes)


@asc.jit
def store_results(idx_gm: asc.GlobalTensor, start: int, results: asc.LocalTensor, count: int) -> None:
    ragged = count % 8
    if count >= 8:
        asc.data_copy(idx_gm[start:], results, count - ragged)
    if ragged != 0:
        # Read the 8 elements that end where the results do, patch the last few, and write all 8 back.
        window = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 128 * 1024, 8)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(window, idx_gm[start + count - 8 :], 8)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        for i in range(ragged):
            window.set_value(8 - ragged + i, results.get_value(count - ragged + i))
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(idx_gm[start + count - 8 :], window, 8)
