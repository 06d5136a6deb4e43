"""Order between cores: SyncAll, cross-core flags, IBSet, atomics, polls, and the scalar cache."""

import numpy as np
import pytest

from npusim import asc
from npusim.machine import launch
from support import barrier, kinds, local, run, sync

MTE3 = asc.PipeID.PIPE_MTE3


def zeros(count=1024):
    return np.zeros(count, np.int32)


def ints(address=0, count=8):
    return local(address, count, asc.int32)


def store(gm, value, address=0):
    asc.duplicate(ints(address), value, 8)
    sync("V_MTE3")
    asc.data_copy(gm, ints(address), 8)


def load(gm):
    asc.data_copy(ints(512), gm, 8)
    return ints(512).get_value(0)


def flush(gm, scope=asc.CacheLine.ENTIRE_DATA_CACHE):
    asc.data_cache_clean_and_invalid(scope, gm)


def exchange(between, blocks, **options):
    """Each block stores its number, calls `between`, and passes on what its neighbour stored."""

    def body(shared, out, work):
        me = asc.get_block_idx()
        store(shared[8 * me :], me)
        between(me, work)
        store(out[8 * me :], load(shared[8 * (me ^ 1) :]), 32)

    out = zeros(8 * blocks)
    found = kinds(run(body, zeros(8 * blocks + 8), out, zeros(), blocks=blocks, **options))
    assert found or np.array_equal(out[::8], np.arange(blocks) ^ 1)
    return found


def signal(mode, pipe=MTE3, flag_id=3):
    asc.cross_core_set_flag(flag_id, mode, pipe)
    asc.cross_core_wait_flag(flag_id)


def mail(me, work):
    asc.ib_set(work, ints(1024), me, 0)
    asc.ib_wait(work, ints(1024), me ^ 1, 0)


def signal_past_a_stalled_pipe(me, work):
    asc.wait_flag(asc.HardEvent.MTE2_V, 0)
    signal(0)
    asc.set_flag(asc.HardEvent.MTE2_V, 0)


def signal_from_a_stalled_pipe(me, work):
    asc.wait_flag(asc.HardEvent.V_MTE3, 0)
    signal(0)
    asc.set_flag(asc.HardEvent.V_MTE3, 0)


def sync_all_over_its_own_flag(me, work):
    asc.cross_core_set_flag(14, 0, MTE3)
    asc.sync_all()
    asc.cross_core_wait_flag(14)


@pytest.mark.parametrize(
    ("between", "blocks", "expected"),
    [
        (lambda me, work: barrier(), 4, ["core-race"]),
        (lambda me, work: asc.sync_all(), 48, []),
        (lambda me, work: asc.sync_all(), 50, ["deadlock"]),
        (lambda me, work: asc.sync_all(False), 2, ["deadlock"]),
        (lambda me, work: me == 3 or asc.sync_all(), 4, ["core-race", "deadlock"]),
        (lambda me, work: asc.sync_all(work, ints(1024, 32)), 4, []),
        (lambda me, work: asc.sync_all(work, ints(1024, 8)), 4, ["out-of-bounds"]),
        (lambda me, work: asc.sync_all(work[1016:], ints(1024, 32)), 4, ["out-of-bounds"]),
        (lambda me, work: me > 1 or asc.sync_all(work, ints(1024, 32), 2), 4, ["core-race"]),
        (lambda me, work: signal(0), 6, []),
        (lambda me, work: signal(0), 50, ["deadlock"]),
        (lambda me, work: signal(0, asc.PipeID.PIPE_V), 2, ["core-race"]),
        (lambda me, work: signal(0, asc.PipeID.PIPE_S), 2, ["bad-parameter"]),
        (lambda me, work: signal(0, flag_id=16), 2, ["flag-misuse"]),
        (lambda me, work: signal(1), 300, []),
        (lambda me, work: signal(1), 3, ["deadlock"]),
        (lambda me, work: asc.cross_core_wait_flag(0), 2, ["deadlock"]),
        (lambda me, work: asc.cross_core_set_flag(0, 0, MTE3), 2, ["core-race", "flag-misuse"]),
        (signal_past_a_stalled_pipe, 2, []),
        (signal_from_a_stalled_pipe, 2, ["deadlock"]),
        (sync_all_over_its_own_flag, 2, ["flag-misuse"]),
        (mail, 4, []),
        (lambda me, work: asc.ib_wait(work, ints(1024), me ^ 1, 0), 2, ["deadlock"]),
        (lambda me, work: asc.ib_set(work, ints(1024), me, 0), 2, ["core-race", "flag-misuse"]),
    ],
)
def test_exchange(between, blocks, expected):
    assert exchange(between, blocks) == expected


def test_the_910a_has_only_the_software_sync():
    assert exchange(lambda me, work: asc.sync_all(), 2, chip="910a") == ["unsupported"]
    assert exchange(lambda me, work: asc.sync_all(work, ints(1024, 16)), 2, chip="910a") == []


@pytest.mark.parametrize("counter", [1, 256])
def test_the_software_syncs_workspace_must_be_zero(counter):
    report = run(lambda work: asc.sync_all(work, ints(0, 16)), zeros() + counter, blocks=2)
    assert kinds(report) == ["bad-parameter"]


@pytest.mark.parametrize(("sets", "expected"), [(15, []), (16, ["flag-misuse"])])
def test_a_cross_core_flag_counts_to_15(sets, expected):
    def body():
        for _ in range(sets):
            asc.cross_core_set_flag(0, 0, MTE3)
        for _ in range(sets):
            asc.cross_core_wait_flag(0)

    assert kinds(run(body, blocks=2)) == expected


def add_one(gm):
    asc.set_atomic_add(asc.int32)
    store(gm, 1, 64)
    asc.set_atomic_none()


@pytest.mark.parametrize(("after_clear", "before_read"), [(True, True), (True, False), (False, True)])
def test_atomics_race_only_with_plain_accesses(after_clear, before_read):
    def body(total):
        if asc.get_block_idx() == 0:
            store(total, 0)
        asc.sync_all() if after_clear else barrier()
        add_one(total)
        asc.sync_all() if before_read else barrier()
        load(total)

    assert kinds(run(body, zeros(), blocks=4)) == ([] if after_clear and before_read else ["core-race"])


def poll_by_scalar(flag):
    while flag.get_value(0) == 0:
        flush(flag)


def poll_after_a_priming_read(flag):
    seen = flag.get_value(0)
    while seen == 0:
        flush(flag)
        seen = flag.get_value(0)


def poll_by_copy(flag):
    seen = ints(256)
    while True:
        asc.data_copy(seen, flag, 8)
        if seen.get_value(0) != 0:
            break


def fresh_value(flag):
    flush(flag)
    return flag.get_value(0)


def poll_through_a_function(flag):
    while fresh_value(flag) == 0:
        pass


def poll_a_bounded_number_of_times(flag):
    for _ in range(1000):
        flush(flag)
        if flag.get_value(0) != 0:
            return


def poll_and_count(flag):
    tries = 0
    while flag.get_value(0) == 0:
        flush(flag)
        tries += 1


def poll_without_flushing(flag):
    while flag.get_value(0) == 0:
        pass


def hand_over(poll, producer, is_ordered=True, by_scalar=False):
    """The consumer waits for the flag, passes the data on, and lowers the flag for the next launch."""

    def body(data, flag, out):
        if asc.get_block_idx() == producer:
            store(data, 7)
            barrier("ALL" if is_ordered else "V")
            flag.set_value(0, 1) if by_scalar else store(flag, 1, 32)
            flush(flag)
        else:
            poll(flag)
            store(out, load(data))
            store(flag, 0, 32)

    out = zeros(8)
    return kinds(run(body, zeros(), zeros(), out, blocks=2)), out[0]


ENDLESS_POLLS = [poll_by_scalar, poll_after_a_priming_read, poll_by_copy, poll_through_a_function, poll_and_count]


@pytest.mark.parametrize("by_scalar", [False, True])
@pytest.mark.parametrize("producer", [0, 1])
@pytest.mark.parametrize("poll", [*ENDLESS_POLLS, poll_a_bounded_number_of_times])
def test_a_poll_acquires_what_its_writer_ordered_first(poll, producer, by_scalar):
    assert hand_over(poll, producer, True, by_scalar) == ([], 7)
    assert hand_over(poll, producer, False, by_scalar)[0] == ["core-race"]


@pytest.mark.parametrize("producer", [0, 1])
def test_a_scalar_poll_must_flush(producer):
    assert hand_over(poll_without_flushing, producer)[0] == ["stale-cache"]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(launch, "POLL_PATIENCE", 50)


@pytest.mark.parametrize("poll", ENDLESS_POLLS)
def test_a_poll_that_nobody_answers(poll, impatient):
    assert [(finding.kind, finding.rule) for finding in run(poll, zeros(), blocks=2).findings] == [
        ("deadlock", "cores")
    ]


def test_a_poll_that_is_satisfied_again_and_again_is_no_deadlock(impatient):
    def body(flag, data):
        for tile in range(100):
            poll_by_scalar(flag)
            load(data[8 * tile :])

    assert not run(body, zeros() + 1, zeros()).findings


def test_a_barrier_made_of_an_atomic_counter():
    def between(me, counter):
        barrier()
        add_one(counter)
        seen = ints(256)
        while True:
            asc.data_copy(seen, counter, 8)
            if seen.get_value(0) == 6:
                break

    assert exchange(between, 6) == []


@pytest.mark.parametrize("wait", ["poll", "sync_all"])
@pytest.mark.parametrize("flushes", [True, False])
def test_a_block_must_flush_its_flag_before_it_waits(wait, flushes):
    def body(flags):
        me = asc.get_block_idx()
        mine, theirs = flags[16 * me :], flags[16 - 16 * me :]
        if me == 0 or wait == "poll":
            mine.set_value(0, 1)
        if flushes:
            flush(mine, asc.CacheLine.SINGLE_CACHE_LINE)
        if me == 1 or wait == "poll":
            while theirs.get_value(0) == 0:
                flush(theirs, asc.CacheLine.SINGLE_CACHE_LINE)
        if wait == "sync_all":
            asc.sync_all()

    assert kinds(run(body, zeros(), blocks=2)) == ([] if flushes else ["stale-cache"])


def walk_a_row(bounds, values):
    at = 0
    while at < bounds.get_value(0):
        at += 1


def search(key, values):
    lo, hi = 0, 8
    while lo < hi:
        if values.get_value((lo + hi) // 2) < key.get_value(0):
            lo = (lo + hi) // 2 + 1
        else:
            hi = (lo + hi) // 2


def scan_in_steps(data, values):
    start, found = 0, 0
    while found == 0:
        for at in range(start, start + 4):
            if data.get_value(at) == 0:
                found = 1
        start += 4


def scan_repeatedly(data, values):
    for _ in range(3):
        for at in range(8):
            if data.get_value(at) == 5:
                break


def iterate_in_step(error, values):
    while error.get_value(0) > 5:
        asc.sync_all()


@pytest.mark.parametrize("loop", [walk_a_row, search, scan_in_steps, scan_repeatedly, iterate_in_step])
@pytest.mark.parametrize(("between", "expected"), [(asc.sync_all, []), (barrier, ["core-race"])])
def test_a_loop_that_does_work_is_no_poll(loop, between, expected):
    def body(key, values):
        if asc.get_block_idx() == 0:
            store(key, 5)
        between()
        loop(key, values)

    assert kinds(run(body, zeros(), zeros(), blocks=2)) == expected


STEPS = {
    "set": lambda gm: gm.set_value(0, 1),
    "set_next": lambda gm: gm.set_value(15, 1),
    "set_far": lambda gm: gm.set_value(16, 1),
    "get": lambda gm: gm.get_value(0),
    "get_next": lambda gm: gm.get_value(15),
    "put": lambda gm: asc.write_gm_by_pass_d_cache(gm.get_phy_addr(), 1),
    "put_next": lambda gm: asc.write_gm_by_pass_d_cache(gm.get_phy_addr(15), 1),
    "peek": lambda gm: asc.read_gm_by_pass_d_cache(gm.get_phy_addr()),
    "load": load,
    "store": lambda gm: store(gm, 1),
    "flush": flush,
    "flush_line": lambda gm: flush(gm[8:], asc.CacheLine.SINGLE_CACHE_LINE),
    "flush_far": lambda gm: flush(gm[16:], asc.CacheLine.SINGLE_CACHE_LINE),
    "sync": lambda gm: asc.sync_all(),
}


@pytest.mark.parametrize(
    ("script", "is_stale"),
    [
        ("set get", False),
        ("set load", True),
        ("set flush load", False),
        ("set flush_line load", False),
        ("set flush_far load", True),
        ("set sync | sync get", True),
        ("set sync flush | sync load", True),
        ("set flush sync | sync get", False),
        ("get store get", True),
        ("get store sync flush get", False),
        ("get_next sync get | store sync", True),
        ("get_next sync flush get | store sync", False),
        ("set flush | set_next flush", True),
        ("set | set_far", False),
        ("set flush sync | sync set_next", False),
        ("set_next store", True),
        ("set_next flush store", False),
        ("store set_next", False),
        ("put | put_next", False),
        ("put sync | sync peek", False),
        ("put get", False),
        ("get put get", True),
        ("set peek", True),
        ("set flush peek", False),
    ],
)
def test_scalar_cache(script, is_stale):
    """`|` separates the blocks."""
    blocks = [block.split() for block in script.split("|")]

    def body(gm):
        for step in blocks[asc.get_block_idx()]:
            STEPS[step](gm)

    assert kinds(run(body, zeros(), blocks=len(blocks))) == ["stale-cache"] * is_stale


@pytest.mark.parametrize(("used", "expected"), [(5, []), (6, ["uninitialized-read"])])
def test_undefined_values_cross_a_workspace_and_a_sync(used, expected):
    def body(work, out):
        if asc.get_block_idx() == 1:
            asc.duplicate(ints(), 1, 5)
            barrier()
            asc.data_copy(work, ints(), 8)
        asc.sync_all()
        if asc.get_block_idx() == 0:
            asc.data_copy(ints(), work, 8)
            barrier()
            asc.data_copy_pad(out, ints(), asc.DataCopyExtParams(1, 4 * used, 0, 0))
            store(work, 0, 32)

    assert kinds(run(body, zeros(), zeros(), blocks=2)) == expected


def test_a_block_does_not_inherit_defined_bytes():
    def body():
        if asc.get_block_idx() == 0:
            asc.duplicate(ints(), 1, 8)
        asc.sync_all()
        ints().get_value(0)

    assert [(finding.kind, finding.count) for finding in run(body, blocks=3).findings] == [("uninitialized-read", 2)]
