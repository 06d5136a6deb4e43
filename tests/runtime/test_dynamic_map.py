import gc
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import npusim
from npusim.programs import hash_map
from npusim.runtime import AclError, DynamicMap, StaticMap, Stream, dynamic_map, memcpy, memory_info, to_device
from support import SHARED, kinds, needs_shared

ONES = 0xFFFFFFFF


@pytest.fixture(autouse=True)
def device():
    with npusim.Device("950") as device:
        yield device
    assert device.report.findings == []


def span(first, count):
    """Keys and values."""
    keys = np.arange(first, first + count, dtype=np.uint32)
    return keys, keys * 10


def filled(**options):
    table = DynamicMap(40_000, **options)
    table.insert(*span(1, 14_000))
    return table


KEYS = st.lists(st.integers(0, 119), max_size=12) | st.builds(
    lambda first, count: [key % 120 for key in range(first, first + count)], st.integers(0, 119), st.integers(0, 60)
)
STREAMS = st.sampled_from([0, 0, 1, 2])


class AgreesWithDict(RuleBasedStateMachine):
    """With a small MIN_INSERT, so that a few keys take the map through growth."""

    def __init__(self):
        super().__init__()
        self.model, self.stamp, self.patch = {}, 0, pytest.MonkeyPatch()
        self.patch.setattr(dynamic_map, "MIN_INSERT", 3)
        self.streams = [None, Stream(), Stream()]

    def teardown(self):
        self.patch.undo()
        if hasattr(self, "table"):
            self.find(list(range(120)), 0)
            self.measure()

    @initialize(
        capacity=st.sampled_from([0, 7, 30]),
        types=st.sampled_from([("uint16", "uint16"), ("int32", "float32"), ("uint64", "uint32")]),
        probing=st.sampled_from(["linear", "double"]),
    )
    def create(self, capacity, types, probing):
        self.table = DynamicMap(capacity, *types, empty_value=0, probing=probing)

    @rule(keys=KEYS, stream=STREAMS, overwrites=st.booleans(), way=st.sampled_from(["wait", "async", "append"]))
    def insert(self, keys, stream, overwrites, way):
        values, before = range(self.stamp + 1, self.stamp + 1 + len(keys)), len(self.model)
        self.stamp += len(keys)
        for key, value in zip(keys, values, strict=True):
            self.model[key] = value if overwrites else self.model.get(key, value)
        name, arguments = "insert_or_assign" if overwrites else "insert", (keys, values, self.streams[stream])
        if way == "wait":
            assert getattr(self.table, name)(*arguments) == len(self.model) - before
        elif way == "append" and not overwrites:
            assert self.table.insert(*arguments, mode="append_unique") == len(keys)
        else:
            getattr(self.table, f"{name}_async")(*arguments)

    @rule(keys=KEYS, stream=STREAMS, waits=st.booleans())
    def erase(self, keys, stream, waits):
        removed = sum(self.model.pop(key, None) is not None for key in keys)
        if waits:
            assert self.table.erase(keys, self.streams[stream]) == removed
        else:
            self.table.erase_async(keys, self.streams[stream])

    @rule(keys=KEYS, stream=STREAMS)
    def find(self, keys, stream):
        assert self.table.find(keys, self.streams[stream]).tolist() == [self.model.get(key, 0) for key in keys]
        assert self.table.contains(keys, self.streams[stream]).tolist() == [key in self.model for key in keys]

    @rule()
    def measure(self):
        assert len(self.table) == len(self.model)

    @rule(count=st.integers(0, 150), stream=STREAMS, then_fills=st.booleans())
    def reserve(self, count, stream, then_fills):
        self.table.reserve(count, self.streams[stream])
        if then_fills:
            capacity, absent = self.table.capacity, [key for key in range(120) if key not in self.model]
            self.insert(absent[: max(count - len(self.model), 0)], stream, False, "async")
            assert self.table.capacity == capacity

    @rule(stream=STREAMS)
    def clear(self, stream):
        self.table.clear_async(self.streams[stream])
        self.model.clear()

    @invariant()
    def has_no_findings(self):
        assert npusim.current_device().report.findings == []


TestAgreesWithDict = AgreesWithDict.TestCase
TestAgreesWithDict.settings = settings(max_examples=25, stateful_step_count=20)


@pytest.mark.parametrize(
    ("initial", "batches", "expected"),
    [
        (1024, [1], [(1025, 0), (32_770, 1)]),
        (40_000, [14_000], [(40_000, 14_000)]),
        (40_000, [14_001], [(40_000, 0), (80_000, 14_001)]),
        (40_000, [10_000] * 10, [(40_000, 10_000), (80_000, 30_000), (160_000, 60_000)]),
        (40_000, [1000] * 100, [(40_000, 14_000), (80_000, 38_000), (320_000, 48_000)]),
    ],
)
def test_growth(initial, batches, expected):
    table = DynamicMap(initial)
    for count in batches:
        assert table.insert(*span(len(table), count)) == count
    assert table.submaps == expected
    keys, values = span(0, len(table))
    assert np.array_equal(table.find(keys), values)


def test_growth_drops_a_prebuilt_submap_that_is_too_small():
    table = DynamicMap(40_000)
    table.insert_async(*span(0, 13_000))
    assert table.prebuilt_capacity == 80_000
    table.insert_async(*span(13_000, 60_000))
    assert (table.submaps, table.prebuilt_capacity) == ([(40_000, 13_000), (160_000, 60_000)], 320_000)


@pytest.mark.parametrize(
    ("batches", "mode", "expected"),
    [
        ([80_000], "exact", [(40_000, 0), (160_000, 80_000)]),
        ([800] * 100, "append_unique", [(40_000, 23_200), (80_000, 47_200), (320_000, 9600)]),
    ],
)
def test_the_growth_of_the_vendors_benchmarks_at_a_thousandth(batches, mode, expected, monkeypatch):
    monkeypatch.setattr(dynamic_map, "MIN_INSERT", 10)
    table = DynamicMap(40_000, bucket_size=1)
    for number, count in enumerate(batches):
        table.insert(*span(number * count, count), mode=mode)
    assert table.submaps == expected


def test_the_load_factor_is_a_float32():
    assert dynamic_map.usable(160_000_000) == 95_990_003


@needs_shared
@pytest.mark.parametrize("name", ["two-submaps", "async-growth", "reserve", "zero-capacity"])
def test_the_vendors_cases(name):
    cases = json.loads((SHARED / "spec/host-cases.json").read_text("utf-8"))["cases"]
    case = next(case for case in cases if case["id"] == f"dmap-{name}")
    given, derived = case["input"], case.get("derived")
    table = DynamicMap(given["initial_capacity"], given["key_type"], given["value_type"], bucket_size=given["bucket"])
    returns, size = [], 0
    for step in given["steps"]:
        returns.append(getattr(table, step["op"])(*([step["n"]] if "n" in step else span(size, step["new_keys"]))))
        size += step.get("new_keys", 0)
    assert (returns, len(table)) == (case["expect"].get("returns", returns), size)
    keys, values = (column[:: 1 + size // 200_000] for column in span(0, size))
    assert np.array_equal(table.find(keys), values)
    assert not table.contains(span(size, 1000)[0]).any()
    if name == "reserve":  # The vendor's map grows once more, although it has reserved.
        assert [capacity for capacity, _ in table.submaps] == derived["capacities"][: derived["submaps_after_reserve"]]
    elif derived:
        assert table.submaps == list(zip(derived["capacities"], derived["submap_sizes"], strict=True))


@pytest.mark.parametrize("mode", ["async", "append_unique"])
def test_d1_counts_are_exact_after_an_insert_that_does_not_wait(mode):
    table = DynamicMap(40_000)
    if mode == "async":
        table.insert_async([1, 1], [10, 20])
    else:
        table.insert([1, 1], [10, 20], mode=mode)
    assert (table.erase([1]), len(table)) == (1, 0)


def test_d2_a_key_is_never_in_two_submaps():
    table = filled()
    table.insert_async([1, 20_000], [20, 20])
    assert (table.num_submaps, len(table), table.find([1])[0], table.erase([1])) == (2, 14_001, 10, 1)


def test_d3_an_async_erase_is_counted():
    table = DynamicMap(40_000)
    table.insert([1], [10])
    table.erase_async([1])
    assert (len(table), table.insert([1], [10]), len(table)) == (0, 1, 1)


@pytest.mark.parametrize("kept", [0, 1])
def test_d4_tombstones_never_fill_the_map(kept):
    table = DynamicMap(40_000)
    for round_ in range(6):
        keys, values = span(round_ * 10_000, 10_000)
        assert (table.insert(keys, values), table.erase(keys[kept:])) == (10_000, 10_000 - kept)
    assert len(table) == 6 * kept
    assert kept or table.capacity == 40_000


def test_d5_clear_gives_all_room_back():
    table = filled()
    table.insert(*span(20_000, 38_000))
    table.clear()
    assert table.insert(*span(0, 52_000)) == 52_000
    assert table.submaps == [(40_000, 14_000), (80_000, 38_000)]


def test_d6_reserved_room_is_used():
    table = DynamicMap(40_000)
    table.reserve(50_000)
    assert (table.insert(*span(0, 50_000)), table.capacity) == (50_000, 120_000)


def test_d7_a_key_that_is_present_causes_no_growth():
    table = filled()
    assert (table.insert([1], [20]), table.num_submaps) == (0, 1)


def test_d8_capacity_zero_grows():
    table, reserved = DynamicMap(0), DynamicMap(0)
    reserved.reserve(1)
    assert table.insert([1], [10]) == reserved.insert([1], [10]) == 1


def test_d9_a_nan_as_the_empty_value():
    table = filled(value_dtype=np.float32, empty_value=np.nan)
    table.insert([14_001], [2.5])
    assert np.array_equal(table.find([1, 14_001, 0]), [10, 2.5, np.nan], equal_nan=True)


def test_d10_the_two_sentinels_may_differ():
    table = DynamicMap(40_000, empty_key=ONES, empty_value=0)
    for _ in range(2):
        assert (table.insert([1], [10]), table.find([1, 2]).tolist()) == (1, [10, 0])
        table.clear()


@pytest.mark.parametrize("sentinel", [ONES, 7])
def test_d11_sentinel_keys_are_rejected(sentinel):
    table, keys = DynamicMap(40_000, empty_key=ONES, erased_key=7), np.uint32([sentinel, 2219])
    with pytest.raises(npusim.InputError, match="nothing was stored"):
        table.insert(keys, [1, 2])
    assert len(table) == 0
    with pytest.raises(npusim.InputError, match="the others were stored"):
        table.insert(to_device(keys), [1, 2])
    assert (table.contains(keys).tolist(), table.erase([sentinel]), len(table)) == ([False, True], 0, 1)


def test_d12_look_ups_are_complete_on_return_and_a_busy_map_can_be_dropped():
    table, stream, found = filled(), Stream(), np.zeros(2, np.uint32)
    table.insert(*span(14_001, 1))
    memcpy(found, table.find(to_device(np.uint32([1, 14_001])), stream))
    assert found.tolist() == [10, 140_010]
    table.insert_async(*span(20_000, 30_000), stream)
    del table
    gc.collect()
    stream.synchronize()


def test_d13_the_prebuild_overlaps_the_insert():
    with npusim.Device("950", trace=True) as device:
        table = DynamicMap(200_000)
        table.insert_async(*span(0, 100_000))
        table.insert_async(*span(100_000, 100_000))
    places = [(trace.kernel, trace.placement) for trace in device.traces]
    insert = next(place for kernel, place in places if kernel == "insert")
    prebuild = next(place for kernel, place in places if kernel == "clear" and place.stream != insert.stream)
    assert max(insert.start, prebuild.start) < min(insert.end, prebuild.end)
    assert table.submaps == [(200_000, 100_000), (400_000, 100_000)]


def test_a_reserve_that_does_not_fit_changes_nothing():
    table = DynamicMap(40_000)
    with pytest.raises(AclError, match="no room"):
        table.reserve(memory_info()[1])
    assert table.capacity == 40_000


def mutant(module, old, new, folder):
    source = Path(module.__file__).read_text(encoding="utf-8")
    assert source.count(old) == 1
    (folder / "mutant.py").write_text(source.replace(old, new), encoding="utf-8")
    return runpy.run_path(str(folder / "mutant.py"))


def test_without_the_wait_for_the_prebuild_the_streams_race(tmp_path):
    without_wait = mutant(dynamic_map, "launcher.stream.wait_event(is_ready)", "", tmp_path)["DynamicMap"]
    for kind, expected in (DynamicMap, []), (without_wait, ["stream-race"]):
        with npusim.Device("950", on_error="collect") as device:
            table = kind(40_000)
            table.insert_async(*span(0, 13_000))
            table.insert_async(*span(13_000, 13_000))
        assert kinds(device.report) == expected


def test_with_a_plain_store_for_the_cas_the_threads_race(tmp_path, monkeypatch):
    cas = "word = simt.atomic_cas(slots + place, empty, filled)"
    monkeypatch.setattr(hash_map, "insert", mutant(hash_map, cas, "slots[place] = filled", tmp_path)["insert"])
    with npusim.Device("950", on_error="collect") as device:
        StaticMap(2000).insert(*span(0, 1000))
    assert kinds(device.report) == ["thread-race"]
