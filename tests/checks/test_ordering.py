"""Order within one core: which pairs need a sync, who inserts it, and the misuses of flags."""

import itertools

import numpy as np
import pytest

from npusim import asc
from support import barrier, kinds, local, run, sync

PIPES = "S", "V", "MTE2", "MTE3"
Event = asc.HardEvent


def floats(count=64):
    return np.zeros(count, np.float32)


def filled(address=0):
    tensor = local(address, 64)
    asc.duplicate(tensor, 1.0, 64)
    barrier()
    return tensor


def touch(pipe, x, gm):
    """Write `x` on that pipe; MTE3 can only read it, and writes GM."""
    if pipe == "S":
        x.set_value(0, 1.0)
    elif pipe == "V":
        asc.adds(x, x, 1.0, 64)
    elif pipe == "MTE2":
        asc.data_copy(x, gm, 64)
    else:
        asc.data_copy(gm, x, 64)


def run_pair(first, second, between=lambda: None, **options):
    def body(gm):
        x = filled()
        touch(first, x, gm)
        between()
        touch(second, x, gm)

    return run(body, floats(), **options)


@pytest.mark.parametrize("chip", ["910b", "950"])
@pytest.mark.parametrize("auto_sync", [True, False])
@pytest.mark.parametrize(("first", "second"), list(itertools.product(PIPES, PIPES)))
def test_which_pairs_race_with_no_sync(first, second, auto_sync, chip):
    by_hardware = first == second and (first == "S" or (first == "V" and chip == "950"))
    by_compiler = auto_sync and ("S" in (first, second) or first == second == "V")
    report = run_pair(first, second, auto_sync=auto_sync, chip=chip)
    assert kinds(report) == ([] if by_hardware or by_compiler else ["pipe-race"])


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(PIPES, 2)))
def test_only_the_right_flag_or_pipe_all_orders_two_pipes(first, second):
    def outcome(between):
        return kinds(run_pair(first, second, between, auto_sync=False))

    assert outcome(lambda: sync(f"{first}_{second}")) == outcome(barrier) == []
    assert outcome(lambda: sync(f"{second}_{first}")) == ["pipe-race"]
    assert outcome(lambda: [barrier(pipe) for pipe in PIPES[1:]]) == ["pipe-race"]


@pytest.mark.parametrize(
    ("first", "second", "events", "expected"),
    [
        ("MTE2", "MTE2", ["MTE2_V", "V_MTE2"], []),
        ("MTE2", "MTE2", ["V_MTE2", "MTE2_V"], ["pipe-race"]),
        ("MTE2", "MTE3", ["MTE2_V", "V_MTE3"], []),
        ("MTE2", "MTE3", ["MTE2_S"], []),
        ("V", "V", ["V_V"], []),
    ],
)
def test_order_is_transitive_and_a_wait_on_s_holds_every_pipe(first, second, events, expected):
    assert kinds(run_pair(first, second, lambda: [sync(event) for event in events], auto_sync=False)) == expected


@pytest.mark.parametrize("pipe", PIPES[1:])
def test_a_barrier_orders_its_own_pipe(pipe):
    assert not run_pair(pipe, pipe, lambda: barrier(pipe), auto_sync=False).findings


def test_a_barrier_on_s_is_rejected():
    assert kinds(run(lambda: barrier("S"))) == ["bad-parameter"]


@pytest.mark.parametrize(("event", "expected"), [("MTE3_MTE2", []), ("MTE3_V", ["pipe-race"])])
def test_reading_back_from_gm(event, expected):
    def body(gm):
        asc.data_copy(gm, filled(), 64)
        sync(event)
        asc.data_copy(local(256, 64), gm, 64)

    assert kinds(run(body, floats())) == expected


def test_a_wait_before_its_set_holds_its_pipe_until_the_set():
    def body(source, target):
        x = local(0, 64)
        asc.wait_flag(Event.V_MTE3, 0)
        asc.data_copy(target, x, 64)
        asc.wait_flag(Event.MTE2_V, 0)
        asc.adds(x, x, 1.0, 64)
        asc.set_flag(Event.V_MTE3, 0)
        asc.data_copy(x, source, 64)
        asc.set_flag(Event.MTE2_V, 0)

    source, target = np.arange(64, dtype=np.float32), floats()
    assert not run(body, source, target).findings
    assert np.array_equal(target, source + 1)


def play(script, **options):
    """Run words such as `set:MTE2_V:0`, `wait:MTE2_V:0` and `ALL`."""

    def body():
        for word in script.split():
            if word == "ALL":
                barrier()
            else:
                call, event, event_id = word.split(":")
                getattr(asc, f"{call}_flag")(Event[event], int(event_id))

    return [(finding.kind, finding.rule, finding.severity) for finding in run(body, **options).findings]


HANG, TWICE = [("deadlock", "wait without set", "error")], [("flag-misuse", "set twice", "error")]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("set:MTE2_V:0 set:MTE2_V:1 set:V_MTE2:0 wait:MTE2_V:1 wait:V_MTE2:0 wait:MTE2_V:0", []),
        ("set:MTE2_V:0 ALL wait:MTE2_V:0", []),
        ("set:MTE2_V:0 set:MTE2_V:0 wait:MTE2_V:0 wait:MTE2_V:0", TWICE),
        ("set:MTE2_V:0 wait:MTE3_V:0 wait:MTE2_V:0 set:MTE2_V:0 set:MTE3_V:0 wait:MTE2_V:0", TWICE),
        ("wait:MTE2_V:0", HANG),
        ("set:MTE2_V:1 wait:MTE2_V:0", HANG),
        ("set:MTE3_V:0 wait:MTE2_V:0", HANG),
        ("wait:MTE2_V:0 set:MTE2_V:0", []),
        ("wait:V_S:0 set:V_S:0", HANG),
        ("wait:MTE2_V:0 ALL set:MTE2_V:0", HANG),
        ("wait:MTE2_V:0 wait:V_MTE2:0 set:MTE2_V:0 set:V_MTE2:0", HANG),
        ("set:MTE2_V:0 ALL", [("flag-misuse", "left set", "error")]),
        ("set:MTE2_V:8 wait:MTE2_V:8", [("flag-misuse", "id", "error")]),
        ("set:MTE2_V:7 wait:MTE2_V:7", [("flag-misuse", "reserved id", "warning")]),
    ],
)
def test_flag_protocol(script, expected):
    assert play(script) == expected


def test_the_910a_has_four_ids():
    assert play("set:MTE2_V:4 wait:MTE2_V:4", chip="910a") == [("flag-misuse", "id", "error")]


def test_the_pool_of_ids_runs_out():
    def body():
        pipe = asc.TPipe()
        for _ in range(9):
            pipe.alloc_event_id(Event.MTE2_V)

    assert [finding.rule for finding in run(body).errors] == ["exhausted"]


def test_auto_syncs_own_wait_hangs_behind_a_stalled_pipe():
    def body():
        x = local(0, 64)
        asc.wait_flag(Event.MTE2_V, 0)
        asc.duplicate(x, 1.0, 64)
        x.get_value(0)
        asc.set_flag(Event.MTE2_V, 0)

    assert kinds(run(body)) == ["deadlock"]
