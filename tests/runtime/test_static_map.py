import json

import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.asc import simt
from npusim.programs import hash_map
from npusim.runtime import StaticMap, Stream, empty, to_device
from npusim.runtime.map_base import TYPES
from npusim.runtime.map_tables import rounded_capacity
from support import SHARED, needs_shared


@pytest.fixture(autouse=True)
def device():
    with npusim.Device("950") as device:
        yield device
    assert device.report.findings == []


def any_bits(random, dtype, count):
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)


@pytest.mark.parametrize("value_type", ["uint16", "float32", "int64"])
@pytest.mark.parametrize("key_type", TYPES)
def test_every_type_keeps_every_bit(key_type, value_type):
    random = np.random.default_rng(1)
    keys = np.unique(any_bits(random, key_type, 200))[:150]
    values, others = any_bits(random, value_type, 300).reshape(2, -1)
    table = StaticMap(200, key_type, value_type, probing="double" if key_type.startswith("int") else "linear")
    assert table.insert(keys[:100], values[:100]) == 100
    assert table.insert_or_assign(keys[50:], others[50:]) == 50
    assert table.erase(keys[:10]) == 10
    expected = np.concatenate([np.full(10, table.empty_value), values[10:50], others[50:]])
    assert table.find(keys).tobytes() == expected.tobytes()
    assert table.contains(keys).tolist() == [False] * 10 + [True] * 140
    pairs = np.zeros(150, table.pair_dtype)
    pairs["key"], pairs["value"] = keys, values
    assert [part.copy_to_host().tobytes() for part in table.split_pairs(pairs)] == [keys.tobytes(), values.tobytes()]


@pytest.mark.parametrize("bucket_size", [1, 5])
@pytest.mark.parametrize(
    ("probing", "hash_name"),
    [("linear", "murmur3_32"), ("double", "murmur3_fmix32"), ("double", "murmur3_fmix64"), ("double", "xxhash32")],
)
def test_a_table_fills_to_its_last_slot_and_then_drops_keys(probing, hash_name, bucket_size):
    table = StaticMap(40, probing=probing, hash=hash_name, bucket_size=bucket_size)
    keys = np.arange(table.capacity + 7)
    assert table.insert(keys, keys) == len(table) == table.count(keys) == table.capacity
    assert table.dropped == 7
    gone = keys[table.contains(keys)][:3]
    assert table.erase(gone) == 3
    assert table.insert(gone, gone) == 0
    assert table.count(keys) == table.capacity - 3
    table.clear()
    assert (table.insert(gone, gone), table.dropped, len(table)) == (3, 0, 3)


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_of_duplicates_insert_keeps_the_first_and_assign_the_last(dtype):
    keys, values = np.arange(150_000) % 7, np.arange(150_000)
    table = StaticMap(20, dtype, dtype)
    stored, was_added = table.insert_and_find(keys, values)
    assert np.array_equal(stored, keys)
    assert np.flatnonzero(was_added).tolist() == list(range(7))
    table.clear()
    assert table.insert_or_assign(keys[:20], values[:20]) == 7
    assert table.find(range(7)).tolist() == [14, 15, 16, 17, 18, 19, 13]
    assert table.erase(keys[:500]) == 7


def test_stencils():
    table, keys = StaticMap(20, empty_value=99), [1, 2, 3, 4]
    assert table.insert_if(keys, keys, [True, False, True, True]) == 3
    table.assign_if_async(keys, [10, 20, 30, 40], [5.0, 5.0, 0.5, 5.0], lambda entry: entry > 1)
    assert table.find(keys).tolist() == [10, 99, 3, 40]
    assert table.find_if(keys, [0, 1, 1, 0]).tolist() == [99, 99, 3, 99]
    assert table.contains_if(keys, to_device(np.int8([0, 0, 1, 0])), lambda x: x == 0).tolist() == [1, 0, 0, 1]


def test_for_each_calls_back_for_each_hit():
    @simt.jit
    def add_up(key, value, total):
        if key > 1:
            simt.atomic_add(total, key * value)

    table, total = StaticMap(20, np.int32, np.float32), np.zeros(1, np.float32)
    table.insert([1, 2, 3], [0.5, 1.5, 2.5])
    table.for_each([1, 2, 3, 3, 4], add_up, total)
    assert total[0] == 18


def test_float_keys_are_equal_as_numbers_are():
    table = StaticMap(20, np.float32, empty_key=np.nan)
    assert table.insert([-0.0, 0.0, np.inf, 0.1], [1, 2, 3, 4]) == 3
    assert table.find([0.0, -0.0, 0.1]).tolist() == [1, 1, 4]
    assert np.nan not in table


def test_device_arrays_stay_on_the_device_and_calls_keep_their_order_across_streams():
    table, keys, out = StaticMap(50), to_device(np.arange(12, dtype=np.uint32).reshape(3, 4)), empty(12, np.uint32)
    table.insert_async(keys, keys, Stream())
    table.erase_async(keys[0], Stream())
    assert table.find_async(keys, Stream(), out=out) is out
    assert out.copy_to_host().tolist() == [table.empty_value] * 4 + list(range(4, 12))
    assert table.contains(keys).copy_to_host().tolist() == [[False] * 4, [True] * 4, [True] * 4]


def test_empty_batches_do_nothing():
    table = StaticMap(0)
    assert [table.insert([], []), table.erase([]), table.count([]), table.find([]).size] == [0] * 4


def test_keys_on_both_sides_of_the_sign_bit():
    table = StaticMap(10, np.uint64, np.uint64)
    assert table.insert([1, 2**63 + 1, 2**63 + 2], [2**64 - 3, 5, 6]) == 3
    assert table.find([2**63 + 2, 1]).tolist() == [6, 2**64 - 3]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: StaticMap(-1), "capacity must be a whole number"),
        (lambda: StaticMap(9, np.float64), "key_dtype must be one of"),
        (lambda: StaticMap(9, probing="cubic"), "probing must be one of"),
        (lambda: StaticMap(9, bucket_size=0), "bucket_size"),
        (lambda: StaticMap(9, np.uint64, hash="murmur3_fmix32"), "half of each key"),
        (lambda: StaticMap(9, empty_key=3, erased_key=3), "must differ"),
        (lambda: StaticMap(9, np.float32, empty_key=0.0, erased_key=-0.0), "must differ"),
        (lambda: StaticMap(9, empty_key=-1), "uint32 cannot hold -1"),
        (lambda: StaticMap(9).insert([2**32], [1]), "uint32 cannot hold 4294967296"),
        (lambda: StaticMap(9).insert([1], [1.5]), "uint32 cannot hold 1.5"),
        (lambda: StaticMap(9, np.float32).insert([2**24 + 1], [1]), "float32 cannot hold 16777217"),
        (lambda: StaticMap(9).insert([1, 2], [1]), "there are 2 keys"),
        (lambda: StaticMap(9).find(["a"]), "must be numbers"),
        (lambda: StaticMap(9).find(to_device(np.int64([1]))), "must be of uint32"),
    ],
)
def test_bad_input_names_its_cause(action, words):
    with pytest.raises(npusim.InputError, match=words):
        action()


def test_a_chip_without_simt_says_what_to_choose():
    with npusim.Device("910b"), pytest.raises(npusim.InputError, match=r"910b lacks.*--chip 950"):
        StaticMap(10)


def test_double_hashing_takes_its_primes_from_the_vendors_table():
    primes = [2, 3, 5, 7, 11, 13, 19, 29, 37, 43, 53, 59, 67, 73, 79, 89, 97, 103, 109, 127]
    assert sorted({rounded_capacity(requested, 1, True) for requested in range(128)}) == primes


@needs_shared
def test_the_vendors_capacities_and_probes():
    cases = {case["id"]: case for case in json.loads((SHARED / "spec/host-cases.json").read_text("utf-8"))["cases"]}
    linear, double = cases["capacity-linear"], cases["probe-double-hashing"]
    assert [StaticMap(n).capacity for n in linear["input"]["requested"]] == linear["expect"]["capacity"]

    @simt.jit
    def walk(table: asc.ConstExpr, key, places):
        place, skip = hash_map.first_probe(key, table)
        for probes in range(table.capacity + 1):
            places[probes] = place
            place = hash_map.next_probe(place, skip, probes + 1, table)

    table = StaticMap(double["input"]["requested"], probing="double", bucket_size=1)
    places = np.zeros(table.capacity + 1, np.int64)
    walk[1, 1](table._table.layout, np.uint32(double["input"]["key"]), places)
    assert places[:4].tolist() == double["derived"]["first_slots"]
    assert sorted(places[:-1]) == list(range(double["derived"]["capacity"]))
    assert places[-1] == places[0]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_float_in_a_list_does_not_round_the_other_keys(dtype):
    table = StaticMap(10, key_dtype=dtype)
    table.insert([2**53 + 1, 2.0], [1, 2])
    assert table.contains([2**53 + 1, 2**53, 2]).tolist() == [True, False, True]
