"""Random stream programs against sets of bytes and sets of ancestors, and the cost of a long history."""

import random
import sys
from typing import NamedTuple

import numpy as np
import pytest
from stream_kernels import add_one, fill_rows

import npusim
from npusim import runtime as rt
from npusim.checks import history
from npusim.dtypes import uint8
from npusim.machine.gm import Allocation
from npusim.machine.log import READS, WRITES
from npusim.machine.occupancy import Occupancy
from npusim.machine.streams import Task
from npusim.machine.tasks import Outcome, Use, host_site
from support import kinds

HOST, CELLS = "host", 96


class Step(NamedTuple):
    lane: object
    after: list
    code: str = "pass"
    # Sets of cells, by mode.
    uses: dict = {}  # noqa: RUF012
    effect: object = None


def work(chance, lane):
    """A random piece of work: its code, its uses, and what it does to a NumPy array."""
    to, source, count, value = chance.randrange(70), chance.randrange(70), chance.randint(1, 6), chance.randrange(99)
    stream, suffix = ("", "") if lane == HOST else (f"s[{lane}]", "_async")
    written, read = list(range(to, to + count)), list(range(source, source + count))
    kind = chance.choice(["set", "copy"] if lane == HOST else ["set", "copy", "rows", "add", "atomic"])
    if kind == "set" or (kind == "copy" and to == source):
        code = f"rt.memset{suffix}(z[{to}:{to + count}], 0, {stream})"
        return code, {"w": written}, lambda z: z.put(written, 0)
    if kind == "copy":
        code = f"rt.memcpy{suffix}(z[{to}:], z[{source}:{source + count}], {stream})"
        return code, {"w": written, "r": read}, lambda z: z.put(written, z[read])
    if kind == "rows":
        cells = [to + 4 * row for row in range(count)]
        return f"fill_rows[1, {stream}](z[{to}:], {value}, {count}, 1, 3)", {"w": cells}, lambda z: z.put(cells, value)
    is_atomic = int(kind == "atomic")
    code = f"add_one[1, {stream}](z[{to}:], z[{source}:], {count}, {is_atomic})"
    return code, {"wa"[is_atomic]: written, "r": read}, lambda z: z.put(written, z[read] + 1 + is_atomic * z[written])


def program(seed):
    """One step a line. A stream may wait for a notify that is recorded further on."""
    chance, steps, records, owed = random.Random(seed), [], [], {}
    last = dict.fromkeys([HOST, 0, 1, 2])

    def add(lane, code, after=(), uses=None, effect=None):
        edges = [step for step in (last[lane], last[HOST], *after) if step is not None]
        last[lane] = len(steps)
        steps.append(Step(lane, edges, code, uses or {}, effect))
        return last[lane]

    def pay(wait):
        free = [lane for lane in range(3) if last[lane] is None or not owed.keys() & ancestors(steps, last[lane])]
        steps[wait].after.append(add(chance.choice(free) if free else "spare", "", ()))
        lane = steps[-1].lane
        steps[-1] = steps[-1]._replace(code=f"n{wait}.record({'spare' if lane == 'spare' else f's[{lane}]'})")
        del owed[wait]

    last["spare"] = None
    for _ in range(chance.choice([10, 15, 20, 50])):
        lane, dice = chance.randrange(3), chance.random()
        if dice < 0.5:
            code, uses, effect = work(chance, lane := HOST if dice < 0.04 else lane)
            add(lane, code, (), uses, effect)
        elif dice < 0.68:
            records.append(add(lane, f"e{len(steps)} = s[{lane}].record()"))
        elif dice < 0.86 and records:
            record = chance.choice(records[-3:])
            add(lane, f"s[{lane}].wait_event(e{record})", [record])
        elif dice < 0.9:
            owed[add(lane, f"n{len(steps)} = rt.Notify(); n{len(steps)}.wait(s[{lane}])")] = None
        elif owed:
            pay(chance.choice(list(owed)))
        elif records and dice < 0.95:
            record = chance.choice(records)
            add(HOST, f"e{record}.synchronize()", [record])
        else:
            add(HOST, f"s[{lane}].synchronize()", [last[lane]])
    for wait in list(owed):
        pay(wait)
    return steps


def ancestors(steps, number):
    found, todo = set(), [number]
    while todo:
        if (step := todo.pop()) not in found:
            found.add(step)
            todo += steps[step].after
    return found


def conflict(a, b):
    return any(
        set(ours) & set(theirs) and (mode != other or mode == "w")
        for mode, ours in a.uses.items()
        for other, theirs in b.uses.items()
    )


def test_random_programs_have_the_oracles_races_and_values():
    racy = 0
    for seed in range(120):
        steps = program(seed)
        before = [ancestors(steps, number) for number in range(len(steps))]
        races = {
            frozenset([a, b])
            for a in range(len(steps))
            for b in range(a)
            if a not in before[b] and b not in before[a] and conflict(steps[a], steps[b])
        }
        with npusim.Device(on_error="collect", trace=True) as device:
            z, streams = rt.to_device(np.arange(CELLS, dtype=np.int32)), [rt.default_stream(), rt.Stream(), rt.Stream()]
            scope = {"rt": rt, "z": z, "s": streams, "spare": rt.Stream(), "add_one": add_one, "fill_rows": fill_rows}
            exec(compile("\n".join(step.code for step in steps), "program", "exec"), scope)
        places = {trace.placement.line - 1: trace.placement for trace in device.traces[1:]}
        order = list(places)
        assert set(kinds(device.report)) <= {"stream-race"}
        found = {
            frozenset([finding.line - 1, next(place.line - 1 for place in finding.related if place.file == "program")])
            for finding in device.report.findings
        }

        def by_lane(pairs, order=order, steps=steps):
            ordered = (sorted(pair, key=order.index) for pair in pairs)
            return {(steps[earlier].lane, later) for earlier, later in ordered}

        assert found <= races, seed
        assert by_lane(found) == by_lane(races), seed
        assert all(places[a].end <= places[b].start for b in places for a in before[b] - {b} if a in places), seed
        racy += bool(races)
        if not races:
            expected = np.arange(CELLS, dtype=np.int32)
            for number in sorted(range(len(steps)), key=lambda number: len(before[number])):
                if steps[number].effect:
                    steps[number].effect(expected)
            np.testing.assert_array_equal(z.copy_to_host(), expected)
    assert 30 < racy < 100


def submit(stream, array, mode, starts, length, evaluated):
    allocation, site = Allocation.of_region("z", 0, array.region, uint8), host_site(sys._getframe())

    def footprint():
        evaluated.append(None)
        return starts, starts + length

    use = Use(allocation, mode, site, int(starts.min()), int(starts.max()) + length, footprint)
    return stream.submit(Task("task", site, lambda: Outcome(uses=[use])))


@pytest.mark.parametrize(("pattern", "footprints"), [("chain", 0), ("reads", 0), ("slices", 0), ("columns", 2000)])
def test_each_footprint_is_evaluated_at_most_once_and_only_on_need(device, monkeypatch, pattern, footprints):
    tasks, evaluated, searched = 2000, [], []
    latest = history._Layer.latest
    monkeypatch.setattr(history._Layer, "latest", lambda *arguments: searched.append(None) or latest(*arguments))
    z, streams = rt.empty(2 * tasks, np.uint8), [rt.Stream(), rt.Stream()]
    for number in range(tasks):
        stream, other = streams[number % 2], streams[1 - number % 2]
        if pattern == "chain":
            stream.wait_event(other.record())
        starts = {"slices": [number], "columns": [number, tasks + number]}.get(pattern, [0])
        submit(stream, z, READS if pattern == "reads" else WRITES, np.array(starts), 1, evaluated)
    assert (len(evaluated), device.report.findings) == (footprints, [])
    assert len(searched) < 10 * tasks
    rt.synchronize()
    assert not device.dispatcher._history._lanes


def test_a_long_history_that_is_dropped_piece_by_piece_stays_exact():
    chance = np.random.default_rng(2)
    with npusim.Device(on_error="collect") as device:
        z, writer, reader = rt.empty(4000, np.uint8), rt.Stream(), rt.Stream()
        open_writes = []
        for _ in range(600):
            starts = chance.integers(0, 1990, 3)
            submit(writer, z, WRITES, starts, 4, [])
            open_writes.append((writer.record(), {start + n for start in starts for n in range(4)}))
            if chance.random() < 0.05:
                passed = chance.integers(len(open_writes))
                open_writes[passed][0].synchronize()
                del open_writes[: passed + 1]
            device.report.findings.clear()
            starts = chance.integers(0, 1990, 2)
            submit(reader, z, READS, starts, 2, [])
            reader.synchronize()
            read = {start + n for start in starts for n in range(2)}
            assert bool(device.report.findings) == any(read & cells for _, cells in open_writes)


def test_bookings_take_the_earliest_room_and_never_share_a_unit():
    chance, cores, busy = random.Random(3), Occupancy(), np.zeros((3000, 4), bool)
    for floor in range(200):
        cores.drop_before(floor)
        ready, duration, count = floor + chance.randrange(300), chance.randint(1, 9), chance.randint(1, 4)
        start, units = cores.book(ready, duration, count, 4)
        assert start == next(t for t in range(ready, 3000) if (~busy[t : t + duration].any(axis=0)).sum() >= count)
        assert len(units) == count
        assert not busy[start : start + duration, list(units)].any()
        busy[start : start + duration, list(units)] = True
