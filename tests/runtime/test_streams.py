import json
import threading
from collections import defaultdict
from itertools import pairwise

import attrs
import numpy as np
import pytest
from stream_kernels import add_one, fill_rows, keep_busy

import npusim
from npusim import KernelFault, asc
from npusim import runtime as rt
from npusim.chips import load_chip
from npusim.report.listing import listing
from npusim.report.perfetto import perfetto_json
from support import ROOT, command, kinds, python, run_target


def zeros(count=64):
    return rt.to_device(np.zeros(count, np.int32))


def code_of(call, *arguments):
    with pytest.raises((rt.AclError, rt.StreamFault)) as caught:
        call(*arguments)
    return caught.value.code


def overrun(stream):
    fill_rows[1, stream](zeros(8), 1, 1, 16, 0)


def test_a_race_shows_both_launches_both_instructions_and_the_fix(device):
    z, out = zeros(), zeros()
    first, second = rt.Stream(), rt.Stream()
    fill_rows[1, first](z[8:], 1, 1, 8, 0)
    add_one[1, second](out, z, 9)
    (finding,) = device.report.findings
    assert finding.kind == "stream-race"
    assert "add_one[1, second]" in finding.spans[0].source
    assert [place.label for place in finding.related] == [
        "add_one reads element 8 of `source` here",
        "stream 1 (`first`) writes element 0 of `out`",
        "fill_rows writes element 0 of `out` here",
    ]
    assert (finding.fix.line, finding.fix.new) == (finding.line, ["    second.wait_event(first.record())"])


@pytest.mark.parametrize(("byte", "found"), [(11, ["stream-race"]), (12, []), (15, []), (16, ["stream-race"])])
def test_a_race_is_exact_to_the_byte(device, byte, found):
    z = zeros()
    fill_rows[1, rt.Stream()](z, 1, 16, 3, 1)
    rt.memset_async(z.view(np.uint8)[byte], 0)
    assert kinds(device.report) == found


def test_atomics_race_only_with_other_uses(device):
    total, ones = zeros(8), zeros(8)
    for _ in range(3):
        add_one[1, rt.Stream()](total, ones, 8, 1)
    assert not device.report.findings
    rt.memcpy(np.empty(8, np.int32), total)
    assert kinds(device.report) == ["stream-race"]


def test_pinned_memory_is_read_when_the_task_runs_and_pageable_before_the_call_returns(device):
    z, pinned, stream, go = zeros(4), rt.to_pinned(np.ones(4, np.int32)), rt.Stream(), rt.Notify()
    go.wait(stream)
    rt.memcpy_async(z, pinned, stream)
    pinned[1:] = 2
    go.record()
    out = np.zeros(4, np.int32)
    rt.memcpy_async(out, z, stream)
    assert (out.tolist(), device.report.findings) == ([1, 2, 2, 2], [])
    rt.memcpy_async(pinned, z, stream)
    np.asarray(pinned)
    assert kinds(device.report) == ["stream-race"]


def test_a_host_function_is_a_task_of_its_stream(device):
    pinned, stream, seen = rt.empty_pinned(4, np.int32), rt.Stream(), []
    rt.memcpy_async(pinned, zeros(4), stream)
    stream.launch_host_func(lambda: seen.extend(np.asarray(pinned)))
    assert (seen, device.report.findings) == ([0] * 4, [])
    rt.Stream().launch_host_func(np.asarray, pinned)
    assert kinds(device.report) == ["stream-race"]
    with pytest.raises(RuntimeError, match="cannot call the runtime"):
        stream.launch_host_func(rt.synchronize)


def test_events_that_were_never_recorded(device):
    stream, plain, latch, ex = rt.Stream(), rt.Event(), rt.Event("latch"), rt.Event("ex")
    assert [event.query() for event in (plain, latch, ex)] == [False, False, True]
    for event in plain, latch, ex:
        event.synchronize()
    assert code_of(stream.wait_event, plain) == 107000
    assert code_of(plain.elapsed_time, plain) == 507000
    stream.wait_event(ex)
    assert stream.query()
    stream.wait_event(latch)
    assert not stream.query()
    latch.record()
    stream.synchronize()
    assert not device.report.findings


def test_what_an_events_kind_and_flags_do_not_allow(device):
    timed, untimed = rt.Event("latch", rt.EventFlag.TIME_LINE), rt.Event("ex", rt.EventFlag.SYNC)
    assert code_of(timed.wait) == code_of(timed.reset) == code_of(untimed.reset) == 207000
    rt.memset_async(zeros(), 0)
    timed.record()
    untimed.record()
    assert code_of(timed.elapsed_time, timed) == 107006
    rt.synchronize()
    assert (timed.elapsed_time(timed), code_of(timed.elapsed_time, untimed)) == (0, 107006)
    timed.destroy()
    assert code_of(timed.record) == code_of(rt.Event, "ex", 0x4) == 107000


@pytest.mark.parametrize(("kind", "found"), [("plain", []), ("ex", []), ("latch", ["stream-race"])])
def test_only_a_latch_ignores_a_second_record(device, kind, found):
    z, first, second, event = zeros(), rt.Stream(), rt.Stream(), rt.Event(kind)
    event.record(first)
    rt.memset_async(z, 1, first)
    second.wait_event(first.record(event))
    rt.memset_async(z, 2, second)
    assert kinds(device.report) == found


def test_an_earlier_wait_keeps_its_record(device):
    held, waiter, go, event = rt.Stream(), rt.Stream(), rt.Notify(), rt.Event()
    go.wait(held)
    waiter.wait_event(held.record(event))
    event.record()
    assert code_of(waiter.synchronize, 1000) == 507046
    event.destroy()
    go.record()
    waiter.synchronize(1000)


def test_a_latch_serves_again_after_an_ordered_reset(device):
    z, first, second, latch = zeros(), rt.Stream(), rt.Stream(), rt.Event("latch")
    for value in 1, 2:
        second.wait_event(latch)
        latch.reset(second)
        add_one[1, second](z, z, 64)
        fill_rows[1, first](z, value, 1, 64, 0)
        latch.record(first)
        assert z.copy_to_host()[0] == value + 1
    assert not device.report.findings


def test_a_reset_can_strand_a_second_waiter(device):
    first, second, latch = rt.Stream(), rt.Stream(), rt.Event("latch")
    first.wait_event(latch)
    latch.reset(first)
    second.wait_event(latch)
    latch.record()
    assert "the wait can be stranded" in device.report.findings.pop().message
    first.synchronize()
    second.wait_event(latch)
    second.synchronize()
    assert kinds(device.report) == ["deadlock"]


@pytest.mark.parametrize(
    ("steps", "found"), [("rw", []), ("wr", []), ("rrww", ["deadlock"]), ("rwsrw", []), ("rwrw", ["stream-race"])]
)
def test_a_notify_is_one_bit(device, steps, found):
    notify, sender, receiver = rt.Notify(), rt.Stream(), rt.Stream()
    for step in steps:
        {"r": lambda: notify.record(sender), "w": lambda: notify.wait(receiver), "s": rt.synchronize}[step]()
    rt.synchronize()
    assert kinds(device.report) == found


def test_a_notify_can_time_out(device):
    start = rt.default_stream().record()
    rt.Notify().wait(timeout_s=2)
    end = rt.default_stream().record()
    assert code_of(end.synchronize) == 107019
    assert (start.elapsed_time(end), device.report.findings) == (2000, [])


def test_a_deadlock_names_who_waits_for_what_and_brings_no_other_finding(device):
    z, first, second, ping, pong = zeros(), rt.Stream(), rt.Stream(), rt.Notify(), rt.Notify()
    for stream, awaited, recorded in (first, ping, pong), (second, pong, ping):
        awaited.wait(stream)
        rt.memset_async(z, 1, stream)
        recorded.record(stream)
    rt.synchronize()
    (finding,) = device.report.findings
    assert finding.kind == "deadlock"
    assert "(`first`) waits for notify `ping`, which stream 2 (`second`) records only after" in finding.message
    assert "(`second`) waits for notify `pong`" in finding.message


def test_polling_ends(device, monkeypatch):
    monkeypatch.setattr("npusim.dispatch.QUERY_PATIENCE", 50)
    z, stream = zeros(), rt.Stream()
    rt.memset_async(z, 1, stream)
    assert [stream.query(), stream.query()] == [False, True]
    rt.memset(z, 2)
    assert not device.report.findings
    rt.Notify().wait(stream)
    while not stream.query():
        pass
    assert kinds(device.report) == ["deadlock"]


def test_a_fault_surfaces_once_at_the_first_synchronize_that_covers_it():
    with npusim.Device():
        faulty, follower, other = rt.Stream(), rt.Stream(), rt.Stream()
        before = faulty.record()
        overrun(faulty)
        follower.wait_event(faulty.record())
        before.synchronize()
        other.record().synchronize()
        assert code_of(follower.synchronize) == 507035
        faulty.synchronize()


@pytest.mark.parametrize(("work", "kind"), [(overrun, "out-of-bounds"), (lambda s: rt.Notify().wait(s), "deadlock")])
def test_the_end_of_a_with_block_raises_what_nobody_waited_for(work, kind):
    with pytest.raises(KernelFault) as caught, npusim.Device():
        work(rt.Stream())
    assert kinds(caught.value.report) == [kind]


def test_the_end_of_a_script_loses_no_fault(tmp_path):
    script = tmp_path / "stuck.py"
    script.write_text("from npusim.runtime import Notify\nNotify().wait()\n")
    outcome, report = run_target(script, tmp_path)
    assert (outcome.status, [finding["kind"] for finding in report["findings"]]) == (1, ["deadlock"])
    assert "error[deadlock]" in python(script).stderr


def test_an_exception_in_a_held_kernel_comes_from_the_call_that_releases_it(device):
    @asc.jit
    def broken(z):
        raise KeyError

    z, stream, go = zeros(), rt.Stream(), rt.Notify()
    go.wait(stream)
    broken[1, stream](z)
    rt.memset_async(z, 1, stream)
    with pytest.raises(KeyError) as caught:
        go.record()
    assert "queued at" in caught.value.__notes__[-1]
    assert z.copy_to_host().all()


def test_stop_on_failure(device):
    z, held, go = zeros(), rt.Stream(), rt.Notify()
    rt.stop_on_failure()
    go.wait(held)
    rt.memset_async(z, 1, held)
    overrun(rt.Stream())
    assert code_of(go.record) == 507035
    assert not z.copy_to_host().any()


def test_destroying_a_stream(device):
    z, stream, stuck = zeros(), rt.Stream(), rt.Stream()
    rt.memset_async(z, 0, stream)
    stream.destroy()
    rt.memset(z, 0)
    rt.Notify().wait(stuck)
    rt.memset_async(z, 1, stuck)
    stuck.destroy(force=True)
    assert (code_of(stream.record), code_of(rt.default_stream().destroy)) == (107003, 107000)
    assert (z.copy_to_host().any(), device.report.findings) == (False, [])


def test_a_new_stream_is_not_ordered_after_one_that_was_dropped(device):
    z = zeros()
    rt.memset_async(z, 1, rt.Stream())
    rt.memset_async(z, 2, rt.Stream())
    assert kinds(device.report) == ["stream-race"]


@pytest.mark.parametrize(
    ("chip", "limits"),
    [
        ("950", (1984, 65536, 65535, 2049)),
        ("910b", (1984, 65536, 8192, 2048)),
        ("910a", (2048, 65535, 1024, 4096)),
        ("310p", (1024, 1023, 1024, 2048)),
    ],
)
def test_the_vendors_limits(chip, limits):
    runtime = load_chip(chip).runtime
    assert (runtime.streams, runtime.events, runtime.notifies, runtime.queue_depth) == limits


def test_limits_hold_for_what_is_alive():
    chip = load_chip("910b")
    with npusim.Device(
        attrs.evolve(chip, runtime=attrs.evolve(chip.runtime, streams=3, events=2, notifies=2, queue_depth=2))
    ):
        for kind, code in (rt.Stream, 207008), (rt.Event, 207007), (rt.Notify, 207009):
            alive = [kind(), kind()]
            assert code_of(kind) == code
            alive.pop()
            alive[0].destroy()
            alive += [kind(), kind()]
            del alive
        stream, go = rt.Stream(), rt.Notify()
        go.wait(stream)
        stream.record()
        assert code_of(stream.record) == 507002
        go.record()


@pytest.mark.parametrize(("blocks", "rounds"), [(24, 1), (25, 2)])
def test_streams_overlap_as_far_as_the_cores_go(device, blocks, rounds):
    z, streams = zeros(), [rt.Stream(), rt.Stream()]
    start = rt.default_stream().record()
    for stream in streams:
        keep_busy[blocks, stream](z)
    ends = [stream.record() for stream in streams]
    rt.synchronize()
    one = device.report.launches[0].time_us / 1000
    assert [start.elapsed_time(end) for end in ends] == pytest.approx([one, rounds * one])
    assert ends[0].elapsed_time(start) == pytest.approx(-one)


def test_a_launch_with_a_host_array_is_synchronous_and_takes_its_time(device):
    z, stream, out = zeros(8), rt.Stream(), np.zeros(8, np.int32)
    start = stream.record()
    add_one[1, stream](out, z, 8)
    z.free()
    end = stream.record()
    asc.lib.runtime.synchronize(stream)
    assert (out.tolist(), device.report.findings) == ([1] * 8, [])
    assert start.elapsed_time(end) == pytest.approx(device.report.launches[0].time_us / 1000)


def test_host_threads_share_a_device(device):
    arrays, streams = [zeros(8) for _ in range(4)], [rt.Stream() for _ in range(4)]

    def work(array, stream):
        for _ in range(10):
            add_one[1, stream](array, array, 8)

    threads = [threading.Thread(target=work, args=pair) for pair in zip(arrays, streams, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert ([array.copy_to_host()[0] for array in arrays], device.report.findings) == ([10] * 4, [])


def test_the_trace_has_stream_lanes_event_arrows_and_launches_at_their_times():
    with npusim.Device(trace=True) as device:
        z, first, second = zeros(), rt.Stream(), rt.Stream()
        keep_busy[2, first](z)
        keep_busy[1, second](z)
        second.wait_event(first.record())
        add_one[1, second](z, z, 8)
    events = json.loads("".join(perfetto_json(device.traces)))["traceEvents"]
    names = {(event["pid"], event["tid"]): event["args"]["name"] for event in events if event["name"] == "thread_name"}
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[event["pid"], event["tid"]].append(event)
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-9 for lane in lanes.values() for a, b in pairwise(lane))
    (busy, record), (other, wait, add) = (lane for key, lane in lanes.items() if names[key].startswith("stream "))
    assert busy["ts"] == other["ts"] < record["ts"] <= wait["ts"] < add["ts"]
    arrow = [(event["tid"], event["ts"]) for event in events if event.get("cat") == "event"]
    assert arrow == [(record["tid"], record["ts"]), (wait["tid"], wait["ts"])]
    assert {event["pid"] for event in events if event["name"] == "Duplicate"} == {1, 2, 3}
    assert all(add["ts"] < event["ts"] < add["ts"] + add["dur"] for event in events if event["name"] == "Adds")
    assert sum(line.startswith("stream 2 (`second`)") for line in listing(device.traces)) == 3


def test_the_demo_overlaps_and_shows_a_race_on_request(tmp_path):
    outcome = command("run", "streams", "--length", 200_001)
    serial, overlapped = (float(line.split("about ")[1].split()[0]) for line in outcome.out.splitlines())
    assert (outcome.status, overlapped < 0.7 * serial) == (0, True)
    outcome, report = run_target("streams", tmp_path, "--length", 1000, "--race")
    assert (outcome.status, {finding["kind"] for finding in report["findings"]}) == (1, {"stream-race"})


def test_the_manuals_examples_run_clean(tmp_path):
    pieces = (ROOT / "docs/runtime.md").read_text(encoding="utf-8").split("```python\n")[1:]
    assert pieces
    for piece in pieces:
        (tmp_path / "example.py").write_text(piece.partition("```")[0])
        outcome, report = run_target(tmp_path / "example.py", tmp_path)
        assert (outcome.status, report["findings"]) == (0, []), outcome.err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda stream: stream.record(rt.Stream()), "record takes an Event"),
        (lambda stream: stream.record().elapsed_time(None), "elapsed_time takes an Event"),
        (lambda stream: stream.launch_host_func(None), "takes a function"),
        (lambda stream: stream.synchronize("5"), "milliseconds or -1, not '5'"),
        (lambda stream: rt.Notify().wait(stream, None), "seconds, not None"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(device, call, message):
    with pytest.raises((TypeError, rt.AclError), match=message):
        call(rt.Stream())
