import itertools
import pickle
import signal
import statistics
import threading
import traceback

import numpy as np
import pytest

import npusim
from npusim import InputError, KernelFault, asc
from support import barrier, kinds, local, run


@asc.jit
def increment(x: asc.GlobalAddress, y: asc.GlobalAddress, count: int):
    x_gm, y_gm, tile = asc.GlobalTensor(), asc.GlobalTensor(), local(0, 64)
    x_gm.set_global_buffer(x + asc.get_block_idx() * count)
    y_gm.set_global_buffer(y + asc.get_block_idx() * count)
    asc.data_copy(tile, x_gm, count)
    barrier()
    asc.adds(tile, tile, 1.0, count)
    barrier()
    asc.data_copy(y_gm, tile, count)


def ramp(count):
    return np.arange(count, dtype=np.float32)


def test_more_blocks_than_cores_run_in_waves():
    with npusim.Device() as device:
        for blocks in 48, 480:
            y = np.zeros(blocks * 8, np.float32)
            increment[blocks](ramp(blocks * 8), y, count=8)
            np.testing.assert_array_equal(y, ramp(blocks * 8) + 1)
    one_wave, ten_waves = device.report.launches
    assert (ten_waves.blocks, ten_waves.instructions) == (480, 2400)
    assert 5 * one_wave.cycles < ten_waves.cycles <= 10 * one_wave.cycles  # Blocks that share a sector hit in L2.


def test_strided_read_only_aliased_and_big_endian_arrays():
    x, whole = ramp(8).astype(">f4"), np.zeros(16, np.float32)
    x.flags.writeable = False
    increment[1](x, whole[::2], 8)
    np.testing.assert_array_equal(whole.reshape(8, 2), np.column_stack([ramp(8) + 1, np.zeros(8)]))
    same = ramp(16)
    increment[2](same, same, 8)
    np.testing.assert_array_equal(same, ramp(16) + 1)
    with pytest.raises(InputError, match=r"`y`.*read-only"):
        increment[1](ramp(8), x, 8)


def test_an_overrun_never_touches_host_memory_outside_the_array():
    whole = np.full(24, -1, np.float32)
    with pytest.raises(KernelFault, match="past the end of `y_gm`") as caught:
        increment[1](ramp(16), whole[4:14], 16)
    np.testing.assert_array_equal(whole, [-1] * 4 + list(range(1, 11)) + [-1] * 10)
    assert kinds(pickle.loads(pickle.dumps(caught.value)).report) == ["out-of-bounds"]


def test_repeats_fold_across_blocks_and_launches_but_each_launch_raises():
    with npusim.Device() as device:
        for _ in range(3):
            with pytest.raises(KernelFault) as caught:
                increment[4](ramp(32), np.zeros(8, np.float32), 8)
            assert [finding.count for finding in caught.value.report.findings] == [3]
    assert [finding.count for finding in device.report.findings] == [9]


@pytest.mark.parametrize(
    ("launch", "error", "words"),
    [
        (lambda: increment(ramp(8), ramp(8), 8), TypeError, r"increment\[8\]"),
        (lambda: increment[0](ramp(8), ramp(8), 8), InputError, "1 to 65535 blocks"),
        (lambda: increment[1.5], TypeError, "launch with"),
        (lambda: increment[1](ramp(8), ramp(8)), TypeError, "count"),
        (lambda: increment[1]([1.0], ramp(8), 8), TypeError, "`x` of increment is a list"),
        (lambda: increment[1](ramp(8).astype(complex), ramp(8), 8), TypeError, "`x`.*complex"),
        (lambda: asc.jit(auto_synk=False)(ramp), TypeError, "auto_synk"),
        (lambda: asc.get_block_idx(), RuntimeError, "inside a kernel"),
        (lambda: run(lambda: asc.add(local(0, 8), local(0, 8), 8)), TypeError, "no form of add"),
        (lambda: run(lambda: asc.data_copy(local(0, 8), asc.GlobalTensor(), 8)), TypeError, "set_global_buffer"),
        (lambda: run(lambda: local(0, 8)[0:8]), TypeError, "only a start"),
        (lambda: npusim.Device("911"), InputError, "910b"),
    ],
)
def test_misuse_names_its_cause(launch, error, words):
    with pytest.raises(error, match=words):
        launch()


def test_an_exception_shows_the_users_frames_and_block_and_the_next_launch_works():
    @asc.jit
    def fails():
        asc.sync_all()
        _ = 1 // (asc.get_block_idx() - 2)
        asc.sync_all()

    with npusim.Device():
        with pytest.raises(ZeroDivisionError) as caught:
            fails[4]()
        assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "fails"
        assert "aiv(2)" in caught.value.__notes__[0]
        y = np.zeros(8, np.float32)
        increment[1](ramp(8), y, 8)
    np.testing.assert_array_equal(y, ramp(8) + 1)


def spins():
    count = 0
    while count >= 0:
        count = 1


def issues_forever():
    tile = local(0, 8)
    while True:
        asc.duplicate(tile, 0.0, 8)


def stays_in_a_library():
    statistics.mean(itertools.cycle([1.0]))


def meets_forever():
    while True:
        asc.sync_all()


@pytest.mark.parametrize("body", [spins, issues_forever, stays_in_a_library, meets_forever])
def test_a_runaway_kernel_ends_with_a_finding_in_its_loop(body):
    (finding,) = run(body, blocks=2, time_limit=0.3).findings
    assert (finding.kind, finding.function) == ("deadlock", body.__name__)
    assert "runaway" in finding.message


def test_ctrl_c_says_where_each_block_is():
    def body():
        if asc.get_block_idx() == 2:
            signal.raise_signal(signal.SIGINT)
        asc.sync_all()

    with pytest.raises(KeyboardInterrupt) as caught:
        run(body, blocks=4)
    line = body.__code__.co_firstlineno
    assert f"block 2: running at {__file__}:{line + 2}" in caught.value.__notes__[0]
    assert f"blocks 0-1: waiting for the other blocks at SyncAll at {__file__}:{line + 3}" in caught.value.__notes__[0]


def test_threads_can_launch_at_once():
    outputs = np.zeros((4, 800), np.float32)
    threads = [threading.Thread(target=increment[100], args=(ramp(800), y, 8)) for y in outputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(outputs, np.tile(ramp(800) + 1, (4, 1)))


def test_the_jit_option_turns_auto_sync_off():
    def body():
        tile = local(0, 8)
        asc.duplicate(tile, 1.0, 8)
        tile.get_value(0)

    asc.jit(body)[1]()
    for launch in asc.jit(auto_sync=False)(body)[1], lambda: asc.jit(body)[1](auto_sync=False):
        with pytest.raises(KernelFault, match="auto-sync is off"):
            launch()
