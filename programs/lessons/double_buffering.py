"""y = |x|, faster. `length` is a multiple of the tile.

This kernel is right, but slow. A load cannot start until its slot is free, so the pipes take turns when they could
all be busy, each with a different tile.
"""

from npusim import asc

TILE = 8192


@asc.jit
def kernel(x: asc.GlobalAddress, y: asc.GlobalAddress, length: int) -> None:
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    pipe = asc.TPipe()
    x_queue, y_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    # starter: pipe.init_buffer(x_queue, 1, TILE * 4)
    # starter: pipe.init_buffer(y_queue, 1, TILE * 4)
    pipe.init_buffer(x_queue, 2, TILE * 4)  # solution
    pipe.init_buffer(y_queue, 2, TILE * 4)  # solution
    for start in range(0, length, TILE):
        src = x_queue.alloc_tensor(asc.float32)
        asc.data_copy(src, x_gm[start:], TILE)
        x_queue.enque(src)

        src, dst = x_queue.deque(asc.float32), y_queue.alloc_tensor(asc.float32)
        asc.abs(dst, src, TILE)
        y_queue.enque(dst)
        x_queue.free_tensor(src)

        dst = y_queue.deque(asc.float32)
        asc.data_copy(y_gm[start:], dst, TILE)
        y_queue.free_tensor(dst)
