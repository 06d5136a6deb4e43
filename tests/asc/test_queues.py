import numpy as np
import pytest

from npusim import NotModelledError, asc
from support import barrier, kinds, run, sync

VECIN, VECOUT, F32 = asc.TPosition.VECIN, asc.TPosition.VECOUT, asc.float32


def queue(pipe, slots=1, depth=1, position=VECIN, size=256):
    made = asc.TQue(position, depth)
    pipe.init_buffer(made, slots, size)
    return made


def test_buffers_lie_end_to_end_and_slots_alternate():
    addresses = []

    def body():
        pipe, scratch = asc.TPipe(), asc.TBuf()
        pipe.init_buffer(scratch, 40)
        q = queue(pipe, 2, size=100)
        for _ in range(3):
            tensor = q.alloc_tensor(F32)
            addresses.append((int(tensor.get_phy_addr()), int(tensor.get_size())))
            q.free_tensor(tensor)

    assert not run(body).findings
    assert addresses == [(64, 32), (192, 32), (64, 32)]


def no_buffers(pipe):
    asc.TQue(VECIN, 1).alloc_tensor(F32)


def no_free_slot(pipe):
    q = queue(pipe)
    q.alloc_tensor(F32)
    q.alloc_tensor(F32)


def deque_of_nothing(pipe):
    queue(pipe).deque(F32)


def past_the_depth(pipe):
    q = queue(pipe, 2)
    for _ in range(2):
        q.enque(q.alloc_tensor(F32))
    for _ in range(2):
        q.free_tensor(q.deque(F32))


def enque_twice(pipe):
    q = queue(pipe, 2, 2)
    tensor = q.alloc_tensor(F32)
    q.enque(tensor)
    q.enque(tensor)


def double_free(pipe):
    q = queue(pipe)
    tensor = q.alloc_tensor(F32)
    q.free_tensor(tensor)
    q.free_tensor(tensor)


def free_to_another_queue(pipe):
    queue(pipe).free_tensor(queue(pipe).alloc_tensor(F32))


def free_while_enqueued(pipe):
    q = queue(pipe)
    tensor = q.alloc_tensor(F32)
    q.enque(tensor)
    q.free_tensor(tensor)


def enque_without_deque(pipe):
    q = queue(pipe)
    q.enque(q.alloc_tensor(F32))


def mismatched_positions(pipe):
    q = queue(pipe)
    q.enque(q.alloc_tensor(F32), VECOUT, asc.TPosition.GM)
    q.free_tensor(q.deque(F32))


def nine_slots(pipe):
    q = queue(pipe, 9)
    for _ in range(9):
        q.free_tensor(q.alloc_tensor(F32))


def hand_picked_id_of_a_freed_slot(pipe):
    q = queue(pipe)
    q.free_tensor(q.alloc_tensor(F32))
    sync("V_MTE2", 0)


def queue_takes_a_raised_id(pipe):
    q = queue(pipe)
    asc.set_flag(asc.HardEvent.V_MTE2, 0)
    q.free_tensor(q.alloc_tensor(F32))
    asc.wait_flag(asc.HardEvent.V_MTE2, 0)


def sub_tensor_after_free(pipe):
    q = queue(pipe)
    tensor = q.alloc_tensor(F32)
    tail = tensor[8:].reinterpret_cast(asc.int32)
    q.free_tensor(tensor)
    tail.set_value(0, 1)


def never_freed(pipe):
    queue(pipe).alloc_tensor(F32)


def too_many_buffers(pipe):
    for _ in range(65):
        pipe.init_buffer(asc.TBuf(), 32)


def far_too_large(pipe):
    queue(pipe, size=2**30)


def empty_buffer(pipe):
    queue(pipe, size=0)


def get_past_the_buffer(pipe):
    scratch = asc.TBuf()
    pipe.init_buffer(scratch, 64)
    scratch.get(F32, 64)


def buffer_under_selects_scratch(pipe):
    scratch = asc.TBuf()
    pipe.init_buffer(scratch, 190 * 1024)
    values = scratch.get(F32)
    asc.duplicate(values, 0.0, 128)
    asc.select(values, values[64:].reinterpret_cast(asc.uint8), values, 1.0, asc.SelMode.VSEL_TENSOR_SCALAR_MODE, 64)


FAULTS = {
    "queue-misuse": [
        no_buffers,
        no_free_slot,
        deque_of_nothing,
        past_the_depth,
        enque_twice,
        double_free,
        free_to_another_queue,
        free_while_enqueued,
        enque_without_deque,
        mismatched_positions,
    ],
    "flag-misuse": [nine_slots, hand_picked_id_of_a_freed_slot, queue_takes_a_raised_id],
    "use-after-free": [sub_tensor_after_free],
    "leak": [never_freed],
    "out-of-memory": [too_many_buffers, far_too_large, buffer_under_selects_scratch],
    "bad-parameter": [empty_buffer],
    "out-of-bounds": [get_past_the_buffer],
}


@pytest.mark.parametrize(("kind", "body"), [(kind, body) for kind, bodies in FAULTS.items() for body in bodies])
def test_each_misuse_gives_one_finding(kind, body):
    (finding,) = run(lambda: body(asc.TPipe())).findings
    assert (finding.kind, finding.severity) == (kind, "warning" if kind == "leak" else "error")


def test_eight_slots_and_fetched_ids_are_fine():
    def body():
        pipe = asc.TPipe()
        q = queue(pipe, 8)
        for turn in range(20):
            q.free_tensor(q.alloc_tensor(F32))
            if turn < 7:
                sync("V_MTE2", pipe.fetch_event_id(asc.HardEvent.V_MTE2))

    assert not run(body).findings


def test_a_bound_queue_orders_a_load_before_a_store():
    def body(x, y):
        pipe, q = asc.TPipe(), asc.TQueBind(VECIN, VECOUT, 1)
        pipe.init_buffer(q, 2, 32)
        for start in range(0, 64, 8):
            tile = q.alloc_tensor(F32)
            asc.data_copy(tile, x[start:], 8)
            q.enque(tile)
            tile = q.deque(F32)
            asc.data_copy(y[start:], tile, 8)
            q.free_tensor(tile)

    x, y = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    assert not run(body, x, y).findings
    np.testing.assert_array_equal(y, x)


def test_a_reallocated_slot_is_undefined_again():
    def body():
        q = queue(asc.TPipe())
        tensor = q.alloc_tensor(F32)
        tensor.set_value(0, 1.0)
        q.free_tensor(tensor)
        tensor = q.alloc_tensor(F32)
        tensor.get_value(0)
        q.free_tensor(tensor)

    assert kinds(run(body)) == ["uninitialized-read"]


@pytest.mark.parametrize(("has_barrier", "expected"), [(False, ["pipe-race"]), (True, [])])
def test_reset_reuses_ub_and_is_no_barrier(has_barrier, expected):
    def body(x):
        pipe = asc.TPipe()
        for _ in range(2):
            scratch = asc.TBuf()
            pipe.init_buffer(scratch, 32)
            asc.data_copy(scratch.get(F32), x, 8)
            if has_barrier:
                barrier()
            pipe.reset()

    assert kinds(run(body, np.zeros(8, np.float32))) == expected


def test_cube_positions_are_not_modelled():
    with pytest.raises(NotModelledError, match="cube"):
        run(lambda: asc.TQue(asc.TPosition.A1, 1))
