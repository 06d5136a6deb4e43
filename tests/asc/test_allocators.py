import numpy as np
import pytest

import npusim
from npusim import asc
from support import barrier, kinds, local, run

VECIN, VECOUT = asc.TPosition.VECIN, asc.TPosition.VECOUT


def buffer_from(arena, size):
    buffer = asc.TBuf()
    arena.init_buffer(buffer, size)
    return buffer.get(asc.float32)


def pool_from(arena, size, share=None, **options):
    pool = asc.TBufPool(asc.TPosition.VECCALC, **options)
    arena.init_buf_pool(pool, size, share)
    return pool


def test_pools_nest_and_share():
    seen = []

    def body():
        pipe = asc.TPipe()
        buffer_from(pipe, 64)
        outer = pool_from(pipe, 1000)
        buffer_from(outer, 32)
        first = pool_from(outer, 128)
        second = pool_from(outer, 64, first)
        seen.extend(buffer_from(arena, 64).get_phy_addr() for arena in (first, second, outer, pipe))

    assert kinds(run(body)) == []
    assert seen == [96, 96, 224, 1088]


@pytest.mark.parametrize(("resets", "expected"), [(True, []), (False, ["pipe-race"])])
def test_reset_orders_the_phases_that_share_a_pool(resets, expected):
    def body(x, y):
        pipe = asc.TPipe()
        first = pool_from(pipe, 256)
        for phase, pool in enumerate([first, pool_from(pipe, 256, first)]):
            queue = asc.TQueBind(VECIN, VECOUT, 1)
            pool.init_buffer(queue, 1, 256)
            tensor = queue.alloc_tensor(asc.float32)
            asc.data_copy(tensor, x[phase * 64 :], 64)
            queue.enque(tensor)
            asc.data_copy(y[phase * 64 :], queue.deque(asc.float32), 64)
            queue.free_tensor(tensor)
            if resets:
                pool.reset()

    x, y = np.arange(128, dtype=np.float32), np.zeros(128, np.float32)
    assert kinds(run(body, x, y)) == expected
    assert (x == y).all()


def test_a_pool_refilled_many_times_leaves_other_queues_alone():
    def body():
        pipe, held, queue = asc.TPipe(), asc.TQue(VECOUT, 1), asc.TQue(VECOUT, 1)
        pipe.init_buffer(held, 1, 32)
        tensor, base, pool = held.alloc_tensor(asc.float32), pool_from(pipe, 32), asc.TBufPool()
        for _ in range(300):
            pipe.init_buf_pool(pool, 32, base)
            pool.init_buffer(queue, 1, 32)
            queue.free_tensor(queue.alloc_tensor(asc.float32))
            pool.reset()
            asc.duplicate(tensor, 1.0, 8)
        held.free_tensor(tensor)

    assert kinds(run(body)) == []


def reuse_after_reset(pipe):
    pool = pool_from(pipe, 64)
    pool.reset()
    buffer_from(pool, 32)


@pytest.mark.parametrize(
    ("misuse", "severity", "message"),
    [
        (lambda pipe: buffer_from(pool_from(pipe, 64), 65), "error", "needs 96 bytes of a TBufPool that has 64"),
        (lambda pipe: pool_from(pipe, 96, pool_from(pipe, 64)), "error", "needs 96 bytes"),
        (lambda pipe: buffer_from(asc.TBufPool(), 32), "error", "has no memory"),
        (lambda pipe: pool_from(pipe, 256).init_buffer(asc.TQue(VECIN, 1), 5, 32), "error", "at most 4 buffers"),
        (reuse_after_reset, "warning", "addresses from UB 0"),
        (lambda pipe: (buffer_from(pipe, 32), reuse_after_reset(pipe)), "error", "addresses from UB 0"),
        (lambda pipe: (buffer_from(pipe, 192 << 10), asc.pop_stack_buffer(asc.half)), "error", "no free UB"),
    ],
)
def test_running_out_of_room(misuse, severity, message):
    (finding,) = run(lambda: misuse(asc.TPipe())).findings
    assert (finding.kind, finding.severity, finding.file) == ("out-of-memory", severity, __file__)
    assert message in finding.message


def test_the_stack_is_what_the_pipe_leaves():
    seen = []

    def body():
        buffer_from(asc.TPipe(), 1000)
        for _ in range(2):
            stack = asc.pop_stack_buffer(asc.float32)
            seen.append((stack.get_phy_addr(), stack.get_length()))

    assert kinds(run(body)) == []
    assert seen == [(1024, (192 << 10) - 64 - 1024)] * 2


def test_the_local_allocator_packs_tensors_without_rounding():
    seen = []

    def body():
        allocator = asc.LocalMemAllocator(asc.Hardware.UB)
        allocator.alloc(VECIN, asc.float16, 20)
        tensor = allocator.alloc(VECOUT, asc.float32, 8)
        seen.extend([tensor.get_phy_addr(), allocator.get_cur_addr()])
        asc.duplicate(tensor, 0.0, 8)

    assert kinds(run(body)) == ["misaligned"]
    assert seen == [40, 72]
    with pytest.raises(npusim.NotModelledError, match="L1"):
        asc.LocalMemAllocator(asc.Hardware.L1)


def test_in_place_queues_and_queue_syncs():
    def body(x, y):
        pipe, queue = asc.TPipe(), asc.TQue(VECIN, 0)
        pipe.init_buffer(queue, 2, 32)
        tensor, result = asc.LocalTensor(asc.float32), local(64, 8)
        store = asc.TQueSync(asc.PipeID.PIPE_V, asc.PipeID.PIPE_MTE3)
        for start in range(0, 32, 8):
            queue.alloc_tensor(tensor)
            asc.data_copy(tensor, x[start:], 8)
            queue.enque(tensor)
            queue.deque(tensor)
            asc.adds(result, tensor, 1.0, 8)
            queue.free_tensor(tensor)
            store.set_flag(0)
            store.wait_flag(0)
            asc.data_copy(y[start:], result, 8)
            barrier()

    x, y = np.arange(32, dtype=np.float32), np.zeros(32, np.float32)
    assert kinds(run(body, x, y)) == []
    assert (y == x + 1).all()


def test_a_tbuf_used_as_a_queue_orders_nothing():
    def body(x):
        pipe, buffer = asc.TPipe(), asc.TBuf()
        pipe.init_buffer(buffer, 32)
        tensor = buffer.alloc_tensor(asc.float32)
        asc.data_copy(tensor, x, 8)
        buffer.enque(tensor)
        asc.adds(tensor, buffer.deque(asc.float32), 1.0, 8)
        buffer.free_tensor(tensor)

    assert kinds(run(body, np.zeros(8, np.float32))) == ["pipe-race"]


@pytest.mark.parametrize(
    ("free", "has_temp", "expected"), [(0, False, ["out-of-memory"]), (0, True, []), (1024, False, [])]
)
def test_a_routine_with_no_temp_buffer_needs_free_ub(free, has_temp, expected):
    def body():
        pipe, whole = asc.TPipe(), asc.TBuf()
        pipe.init_buffer(whole, (192 << 10) - free)
        tile = whole.get(asc.float32)
        asc.duplicate(tile, 1.0, 64)
        temp = whole.get_with_offset(1024, 1024, asc.uint8) if has_temp else None
        asc.adv.tanh(tile[64:], tile, count=64, temp_buffer=temp)

    assert kinds(run(body)) == expected
