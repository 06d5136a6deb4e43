"""The k largest values along the last axis, in descending order, with their indices. Ties go to the lower index."""

import numbers
from typing import Any

import numpy as np

from npusim import InputError, asc
from npusim.dtypes import Array
from npusim.programs.tiles import load_floats, smaller, store_floats
from npusim.programs.tiling import checked_rows, split

TILE = 2048
DOUBLINGS = (TILE // 8).bit_length() - 1
# A sort's repeat takes this many scores. Each comes out as a record of two float32 lanes: itself and its index.
RUN = 32
EVEN_LANES, ODD_LANES = 1, 2  # Patterns of GatherMask.
MINUS_INFINITY_BITS = -(1 << 23)


@asc.jit
def count_up(ramp: asc.LocalTensor) -> None:
    """0, 1, 2 and so on: one block by the scalar unit, and then twice as many with each Adds."""
    for i in range(8):
        ramp.set_value(i, i)
    for doubling in asc.static_range(DOUBLINGS):
        asc.adds(ramp[8 << doubling :], ramp, 8 << doubling, 8 << doubling)


@asc.jit
def merge(best: asc.LocalTensor, records: asc.LocalTensor, work: asc.LocalTensor, k: int, count: int) -> None:
    """Update the best k records with `count` later ones."""
    lists = asc.MrgSortSrcList(asc.float32, best, records, records, records)
    asc.mrg_sort(work, lists, asc.MrgSort4Info([k, count, 0, 0], False, 0b11, 1))
    asc.data_copy(best, work, (2 * k + 7) // 8 * 8)


@asc.jit
def top_k_kernel(
    x: asc.GlobalAddress,
    values: asc.GlobalAddress,
    indices: asc.GlobalAddress,
    rows: int,
    width: int,
    k: int,
    per_block: int,
) -> None:
    """Sorts a row tile by tile, and merges the head of each tile into the best so far."""
    x_gm, values_gm, indices_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x, rows * width)
    values_gm.set_global_buffer(values, rows * k)
    indices_gm.set_global_buffer(indices, rows * k)
    pipe = asc.TPipe()
    x_queue = asc.TQue(asc.TPosition.VECIN, 1)
    values_queue, indices_queue = asc.TQue(asc.TPosition.VECOUT, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    scores_buf, ramp_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    records_buf, work_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(x_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(values_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(indices_queue, 2, TILE * 4)
    pipe.init_buffer(scores_buf, TILE * 4)
    pipe.init_buffer(ramp_buf, 2 * TILE * 4)
    pipe.init_buffer(records_buf, 2 * TILE * 8)
    pipe.init_buffer(work_buf, 2 * TILE * 8)
    scores, ramp = scores_buf.get(asc.float32), ramp_buf.get(asc.int32)
    best, work = records_buf.get(asc.float32), work_buf.get(asc.float32)
    columns, records = ramp[TILE:], best[2 * TILE :]
    count_up(ramp)

    first = asc.get_block_idx() * per_block
    for row in range(first, first + smaller(per_block, rows - first)):
        for start in range(0, width, TILE):
            count = smaller(TILE, width - start)
            runs = (count + RUN - 1) // RUN
            if count % RUN != 0:  # The lanes past the row's end must come last.
                asc.duplicate(scores[(runs - 1) * RUN :].reinterpret_cast(asc.int32), MINUS_INFINITY_BITS, RUN)
            load_floats(scores, x_gm[row * width + start :], x_queue, count)
            if start == 0:
                asc.sort(best, scores, ramp.reinterpret_cast(asc.uint32), work, runs, True)
            else:
                asc.adds(columns, ramp, start, runs * RUN)
                asc.sort(records, scores, columns.reinterpret_cast(asc.uint32), work, runs, True)
                merge(best, records, work, k, smaller(k, count))
        picked = indices_queue.alloc_tensor(asc.int32)
        whole_runs = asc.GatherMaskParams(1, (k + RUN - 1) // RUN, 8, 0)
        asc.gather_mask(scores, best, EVEN_LANES, False, 0, whole_runs)
        asc.gather_mask(picked, best.reinterpret_cast(asc.int32), ODD_LANES, False, 0, whole_runs)
        indices_queue.enque(picked)
        store_floats(values_gm[row * k :], scores, 1.0, values_queue, k)
        picked = indices_queue.deque(asc.int32)
        asc.data_copy_pad(indices_gm[row * k :], picked, asc.DataCopyExtParams(1, k * 4, 0, 0))
        indices_queue.free_tensor(picked)


def top_k(x: Any, k: int) -> tuple[Array, Array]:
    """The values and their int32 indices, each with k in place of the last axis. k is at most TILE."""
    x = checked_rows("x", x)
    width = x.shape[-1]
    if not isinstance(k, numbers.Integral) or not 0 <= k <= min(width, TILE):
        limit = "the length of a row" if width <= TILE else "the most that the kernel keeps in UB"
        raise InputError(f"k must be an integer from 0 to {min(width, TILE)}, {limit}, not {k!r}")
    if np.isnan(x).any():
        raise InputError("x has NaN, which has no place in the order")
    shape = *x.shape[:-1], int(k)
    values, indices = np.empty(shape, x.dtype.name), np.empty(shape, np.int32)
    if values.size:
        blocks, per_block = split(x.size // width)
        top_k_kernel[blocks](x, values, indices, x.size // width, width, int(k), per_block)
    return values, indices


def reference(x: Array, k: int) -> tuple[Array, Array]:
    indices = np.argsort(-x, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, indices, axis=-1), indices.astype(np.int32)
