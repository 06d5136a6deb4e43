import numpy as np
import pytest

import npusim
from npusim import asc
from support import kinds, local, run


def launch(kernel, **options):
    x, y = np.arange(256, dtype=np.float32), np.zeros(256, np.float32)
    with npusim.Device(on_error="collect") as device:
        kernel[1](x, y, **options)
    return kinds(device.report), (y == x * 2).all()


@asc.jit
def opened(address):
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    return tensor


@asc.jit
def scratch():
    return asc.LocalTensorAuto(asc.float32, (8, 8))


@asc.jit
def double(x, y):
    factor = local(1024, 8)
    asc.data_copy(factor, opened(x), 8)  # Before the first automatic tensor, and still ordered.
    asc.adds(factor, factor, 0.0, 8)
    for start in range(0, 256, 64):
        src, dst = scratch(), scratch()
        asc.data_copy(src, opened(x)[start:], 64)
        src.set_value(0, start)
        asc.muls(dst, src, factor.get_value(2), 64)
        asc.data_copy(opened(y)[start:], dst, 64)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, []), ({"auto_sync": False}, []), ({"insert_sync": False}, ["pipe-race"])]
)
def test_automatic_tensors_bring_their_syncs(options, expected):
    assert launch(double, **options) == (expected, True)


@asc.jit
def with_broken_syncs(x, y):
    pipe, queue, other = asc.TPipe(), asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(queue, 2, 256)
    pipe.init_buffer(other, 1, 256)
    for start in range(0, 256, 64):
        asc.wait_flag(asc.HardEvent.V_MTE2, 0)
        asc.data_copy(queue.alloc_tensor(asc.float32), opened(x)[start:], 64)
        src, dst = queue.deque(asc.float32), other.alloc_tensor(asc.float32)
        asc.add(dst, src, src, 64)
        other.enque(dst)
        asc.set_flag(asc.HardEvent.MTE3_V, 0)
        asc.data_copy(opened(y)[start:], dst, 64)
        queue.free_tensor(src)
        other.free_tensor(dst)


def test_the_kernels_own_syncs_are_erased():
    assert launch(with_broken_syncs, insert_sync=True) == ([], True)
    assert launch(with_broken_syncs)[0] == ["queue-misuse"]


def test_there_is_one_buffer_per_compiled_site():
    seen = []

    def body():
        for _ in range(2):
            seen.extend([scratch().get_phy_addr(), scratch().get_phy_addr()])
        for _copy in asc.static_range(2):
            seen.append(scratch().get_phy_addr())
        pipe, buffer = asc.TPipe(), asc.TBuf()
        pipe.init_buffer(buffer, 32)
        seen.extend([buffer.get(asc.half).get_phy_addr(), scratch().get_phy_addr(), scratch().shape])

    assert kinds(run(body)) == []
    assert seen == [0, 256, 0, 256, 512, 768, 1024, 1056, (8, 8)]


def test_other_faults_are_still_found():
    def body(y):
        for i in range(2):
            tensor = scratch()
            if i == 0:
                asc.duplicate(tensor, 1.0, 72)
            asc.data_copy(y[i * 64 :], tensor, 64)

    assert kinds(run(body, np.zeros(128, np.float32))) == ["out-of-bounds", "uninitialized-read"]
    assert kinds(run(body, np.zeros(128, np.float32), blocks=2))[0] == "core-race"
