"""WRONG ON PURPOSE: the operator's path for chips without DataCopyPad, to show the checks at work.

Two buffers for each queue take more event ids than the 910a has. Ragged results are stored by the scalar unit, into
cache lines that they share with the results of other blocks.
"""

from npusim import asc
from npusim.programs.stack_ball_query import unpadded

BUFFERS = 2
RESULTS_TOGETHER = 1

load_points, load_centres, load_counts = unpadded.load_points, unpadded.load_centres, unpadded.load_counts


@asc.jit
def store_results(idx_gm: asc.GlobalTensor, start: int, results: asc.LocalTensor, count: int) -> None:
    if count % 8 == 0:
        asc.data_copy(idx_gm[start:], results, count)
    else:
        for i in range(count):
            idx_gm.set_value(start + i, results.get_value(i))
