"""The sum of a whole array in float32: each block adds up its share, and after a SyncAll the first adds up those."""

from typing import Any

import numpy as np

from npusim import asc
from npusim.dtypes import Array
from npusim.programs.tiles import load_floats, smaller, store_floats
from npusim.programs.tiling import FLOAT_TYPES, checked_array, split

TILE = 4096


@asc.jit
def total_sum_kernel(
    x: asc.GlobalAddress, partials: asc.GlobalAddress, result: asc.GlobalAddress, total: int, per_block: int
) -> None:
    block, blocks = asc.get_block_idx(), asc.get_block_num()
    length = smaller(per_block, total - block * per_block)
    x_gm, partials_gm, result_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + block * per_block, length)
    partials_gm.set_global_buffer(partials, blocks)
    result_gm.set_global_buffer(result, 1)
    pipe = asc.TPipe()
    in_queue, out_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    sums_buf, values_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(in_queue, 2, TILE * x.dtype.sizeof())
    pipe.init_buffer(out_queue, 1, 32)
    pipe.init_buffer(sums_buf, TILE * 4)
    pipe.init_buffer(values_buf, TILE * 4)
    sums, values = sums_buf.get(asc.float32), values_buf.get(asc.float32)

    # Lane by lane while the tiles stream in: a reduction costs seven times an Add, so there is just one.
    lanes = smaller(TILE, length)
    load_floats(sums, x_gm, in_queue, lanes)
    for start in range(TILE, length, TILE):
        count = smaller(TILE, length - start)
        load_floats(values, x_gm[start:], in_queue, count)
        asc.add(sums, sums, values, count)
    asc.reduce_sum(sums, sums, values, lanes)
    store_floats(partials_gm[block:], sums, 1.0, out_queue, 1)

    asc.sync_all()
    if block == 0:
        gathered = in_queue.alloc_tensor(asc.float32)
        exact = asc.DataCopyExtParams(1, blocks * 4, 0, 0)
        asc.data_copy_pad(gathered, partials_gm, exact, asc.DataCopyPadExtParams(asc.float32, False, 0, 0, 0))
        in_queue.enque(gathered)
        gathered = in_queue.deque(asc.float32)
        asc.reduce_sum(sums, gathered, values, blocks)
        in_queue.free_tensor(gathered)
        store_floats(result_gm, sums, 1.0, out_queue, 1)


def total_sum(x: Any) -> np.float32:
    x = checked_array("x", x, FLOAT_TYPES)
    result = np.zeros(1, np.float32)
    if x.size:
        blocks, per_block = split(x.size, 2 * TILE)  # Never more blocks than cores, or SyncAll would hang.
        # The hardware's cross-core sync needs a MIX kernel type, even with no cube work.
        mixed = asc.runtime.config.KernelType.MIX_AIV_1_0
        total_sum_kernel[blocks](x, np.empty(blocks, np.float32), result, x.size, per_block, kernel_type=mixed)
    return np.float32(result[0])


def reference(x: Array) -> np.float32:
    return np.float32(x.sum(dtype=np.float64))
