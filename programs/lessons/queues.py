"""y = 2 * x, with queues in place of flags. `length` is a multiple of the tile.

A queue owns slots of UB, and sets and waits for the flags itself. A tensor goes round in four steps: its writer calls
alloc_tensor and enque, and its reader deque and free_tensor. The input's round is complete here; the output's is not.
"""

from npusim import asc

TILE = 1024


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, length: int) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(x_queue, 1, TILE * 4)  # slots, and bytes in each
    pipe.init_buffer(y_queue, 1, TILE * 4)
    for start in range(0, length, TILE):
        src = x_queue.alloc_tensor(asc.float32)
        asc.data_copy(src, x_gm[start:], TILE)
        x_queue.enque(src)

        src = x_queue.deque(asc.float32)
        dst = y_queue.alloc_tensor(asc.float32)
        asc.muls(dst, src, 2.0, TILE)
        x_queue.free_tensor(src)
        y_queue.enque(dst)  # solution

        dst = y_queue.deque(asc.float32)  # solution
        asc.data_copy(y_gm[start:], dst, TILE)
        y_queue.free_tensor(dst)  # solution
