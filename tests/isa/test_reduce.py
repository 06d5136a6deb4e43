import math
from fractions import Fraction

import numpy as np
import pytest
from vector_support import FORMS, Shape, assert_same, exact, filled, rounded, run_clean, seeded, stored_kinds

from npusim import asc
from npusim.asc import results
from support import kinds, local, run_in_ub

FLOATS = "float16", "float32"
PICK = {"max": max, "min": min}


def tree(values, dtype):
    while len(values) > 1:
        values = [add(values[n], sum(values[n + 1 : n + 2]), dtype) for n in range(0, len(values), 2)]
    return values[0]


def add(a, b, dtype):
    return type(a + b)(rounded(a + b, dtype))


def groups_of(shape, src, length):
    """Per repeat and group, the value of each working lane by its place in the group."""
    groups = {}
    for repeat, lane in shape.lanes:
        groups.setdefault((repeat, lane // length), {})[lane % length] = exact(src[shape.at(1, repeat, lane)])
    return groups


def group_sum(group, length, dtype):
    return tree([group.get(lane, 0) for lane in range(length)], dtype)


def call_grouped(shape, name, pitch, *tensors, **keywords):
    strides = {"dst_rep_stride": pitch, "src_blk_stride": shape.blocks[1], "src_rep_stride": shape.pitches[1]}
    repeats = "repeat" if name.startswith("block") else "repeat_time"
    shape.call(getattr(asc, name), *tensors, repeats=repeats, strides=strides, **keywords)


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "span", "fold", "keywords"),
    [
        *((f"block_reduce_{fold}", "block", fold, {}) for fold in ("sum", "max", "min")),
        ("pair_reduce_sum", "pair", "sum", {}),
        ("whole_reduce_sum", "repeat", "sum", {}),
        ("repeat_reduce_sum", "repeat", "sum", {"dst_blk_stride": 0}),
        ("reduce_data_block", "block", "min", {"reduce_type": asc.ReduceType.MIN}),
        ("reduce_pair_elem", "pair", "sum", {"reduce_type": asc.ReduceType.SUM}),
        ("reduce_repeat", "repeat", "max", {"reduce_type": asc.ReduceType.MAX, "order": asc.ReduceOrder(2)}),
    ],
)
def test_one_value_per_group(name, span, fold, keywords, dtype, form):
    rng = seeded(name, dtype, form)
    dst, src = filled(rng, dtype), filled(rng, dtype)
    shape, pitch, expected = Shape(rng, form, dst.itemsize, src.itemsize), rng.randint(1, 2), dst.copy()
    length = {"pair": 2, "block": 32 // src.itemsize, "repeat": shape.width}[span]
    for (repeat, number), group in groups_of(shape, src, length).items():
        value = group_sum(group, length, dtype) if fold == "sum" else PICK[fold](group.values())
        expected[repeat * pitch * shape.width // length + number] = float(value)
    run_clean(lambda *tensors: call_grouped(shape, name, pitch, *tensors, **keywords), dst, src)
    assert_same(dst, expected)


@pytest.mark.parametrize("form", FORMS[1:])
@pytest.mark.parametrize("order", asc.ReduceOrder)
@pytest.mark.parametrize(("fold", "dtype"), [("max", "float16"), ("min", "float32"), ("max", "int16")])
def test_whole_reduce_orders_values_and_first_indices(fold, dtype, order, form):
    rng = seeded(fold, dtype, order, form)
    dst, src = filled(rng, dtype), filled(rng, dtype) // 1
    shape, pitch, expected = Shape(rng, form, dst.itemsize, src.itemsize), rng.randint(1, 3), bytearray(dst)
    for (repeat, _), group in groups_of(shape, src, shape.width).items():
        lane = PICK[fold](group, key=group.get)
        value, index = src[shape.at(1, repeat, lane)].tobytes(), lane.to_bytes(src.itemsize, "little")
        record = [value + index, index + value, value, lane.to_bytes(4, "little")][order]
        expected[repeat * pitch * len(record) : (repeat * pitch + 1) * len(record)] = record
    chip = "950" if dtype == "int16" else "910b"
    run_clean(lambda *t: call_grouped(shape, f"whole_reduce_{fold}", pitch, *t, order=order), dst, src, chip=chip)
    assert dst.tobytes() == expected


@pytest.mark.parametrize("form", ["count", "continuous", "bitwise"])
@pytest.mark.parametrize("fold", ["sum", "max", "min"])
@pytest.mark.parametrize(
    ("chip", "dtype"), [("910b", "float16"), ("910b", "float32"), ("310p", "float16"), ("950", "int64")]
)
def test_one_result_in_all(chip, dtype, fold, form):
    rng = seeded(chip, dtype, fold, form)
    src, dst = filled(rng, dtype, 8192), np.zeros(2, dtype)
    shape = Shape(rng, form, src.itemsize, src.itemsize)
    shape.blocks[1] = 1
    if form == "count":
        shape.mask = rng.randint(5 * shape.width, len(src))
        shape.lanes = [divmod(n, shape.width) for n in range(shape.mask)]
    keywords = {"strides": {"src_rep_stride": shape.pitches[1]}, **({} if fold == "sum" else {"cal_index": True})}

    def body(dst, src):
        work = local(16384, 128, src.dtype)
        shape.call(getattr(asc, f"reduce_{fold}"), dst, src, work, repeats="repeat_time", **keywords)

    run_clean(body, dst, src, chip=chip)
    if fold != "sum":
        index = PICK[fold]((shape.at(1, *lane) for lane in shape.lanes), key=src.__getitem__)
        assert (dst[0], dst.view(f"u{dst.itemsize}")[1]) == (src[index], index)
        return
    sums = [group_sum(group, shape.width, dtype) for group in groups_of(shape, src, shape.width).values()]
    while form == "count" and chip == "910b" and len(sums) > 1:
        sums[:2] = [add(*sums[:2], dtype)]
    assert Fraction(dst[0].item()) == tree(sums, dtype)


@pytest.mark.parametrize(("name", "filler"), [("sum", 0), ("max", -math.inf), ("min", math.inf)])
def test_the_950_fills_fully_masked_blocks(name, filler):
    dst, src = np.full(8, 7, np.float32), np.ones(64, np.float32)
    run_clean(lambda dst, src: getattr(asc, f"block_reduce_{name}")(dst, src, 1, 1, 1, 1, 8), dst, src, chip="950")
    assert dst.tolist() == [1] + [filler] * 7


@pytest.mark.parametrize(
    ("values", "high", "low"), [([-0.0, 0.0, -0.0], 0.0, -0.0), ([1, math.nan, 3], math.nan, math.nan)]
)
def test_extremes_order_zeros_and_keep_nan(values, high, low):
    def body(dst, src):
        asc.reduce_max(dst, src, local(4096, 8), 3)
        asc.reduce_min(dst[1:], src, local(4096, 8), 3)
        asc.whole_reduce_max(dst[2:], src, 3, 1, 1, 1, 8, asc.ReduceOrder.ORDER_ONLY_VALUE)

    dst = np.ones(3, np.float32)
    run_clean(body, dst, np.array(values, np.float32))
    assert_same(dst, [high, low, high])


@pytest.mark.parametrize(
    ("count", "with_index", "elements"), [(16 * 128 + 127, False, 32), (17 * 128, False, 48), (65 * 128, True, 176)]
)
def test_the_vendors_work_buffer_size_is_enough_and_a_block_less_is_not(count, with_index, elements):
    def found(size):
        def body(dst, src):
            asc.reduce_max(dst, src, local(32768, size, asc.half), count, with_index)

        return kinds(run_in_ub(body, np.ones(2, np.float16), np.ones(count, np.float16)))

    assert (found(elements), found(elements - 16)) == ([], ["out-of-bounds"])


RULES = {
    "value alone": (lambda x, y: asc.reduce_max(x[1:], y, local(4096, 8), 200), None),
    "value and index": (lambda x, y: asc.reduce_max(x[1:], y, local(4096, 32), 200, True), "misaligned"),
    "blocks": (lambda x, y: asc.block_reduce_sum(x[4:], y, 1, 64, 1, 1, 8), "misaligned"),
    "the count form leaves the work buffer": (lambda x, y: asc.reduce_sum(x, y, y, 256), None),
    "the mask form does not": (lambda x, y: asc.reduce_sum(x, y, y, 64, 4, 8), "uninitialized-read"),
    "in place": (lambda x, y: asc.whole_reduce_sum(x, x, 64, 4, 1, 1, 8), None),
    "into a later repeat": (lambda x, y: asc.whole_reduce_sum(x[64:], x, 64, 4, 1, 1, 8), "operand-overlap"),
    "pairs only sum": (lambda x, y: asc.reduce_pair_elem(x, y, 64, 1, 1, 1, 8, asc.ReduceType.MAX), "unsupported"),
    "two types": (lambda x, y: asc.whole_reduce_sum(x.reinterpret_cast(asc.half), y, 8, 1, 1, 1, 8), "bad-parameter"),
    "no sum yet": (lambda x, y: results.get_acc_val(asc.float32), "uninitialized-read"),
    "sum of another type": (lambda x, y: (asc.reduce_sum(x, y, y, 8), results.get_acc_val(asc.half)), "bad-parameter"),
}


@pytest.mark.parametrize("case", RULES)
def test_operand_rules(case):
    body, kind = RULES[case]
    assert kinds(run_in_ub(body, np.ones(256, np.float32), np.ones(256, np.float32))) == ([kind] if kind else [])


@pytest.mark.parametrize(
    ("count", "with_index", "found"), [(64, False, []), (128, True, []), (64, True, ["pipe-race"])]
)
def test_a_result_is_synchronised_only_if_the_scalar_unit_stores_it(count, with_index, found):
    def body(x, y):
        asc.reduce_max(x, y, local(4096, 32), count, with_index)
        x.get_value(0)

    assert kinds(run_in_ub(body, np.ones(8, np.float32), np.ones(128, np.float32), auto_sync=False)) == found


def test_result_registers():
    seen, src = [], np.arange(256, dtype=np.float32) % 150

    def body(dst, src):
        asc.reduce_sum(dst, src, dst, 100)
        asc.whole_reduce_max(dst, src, 64, 4, 1, 1, 8)
        seen.extend([results.get_acc_val(asc.float32), *results.get_reduce_max_min_count(asc.float32)])
        asc.reduce_min(dst, src[8:], local(4096, 8), 16)
        seen.append(results.get_reduce_max_min_count(asc.float32)[0])

    run_clean(body, np.zeros(8, np.float32), src)
    assert [(value.raw, value.dtype.name) for value in seen] == [
        (4950, "float32"),
        (149, "float32"),
        (149, "uint32"),
        (8, "float32"),
    ]


@pytest.mark.parametrize(("count", "found"), [(10, []), (11, ["uninitialized-read"])])
@pytest.mark.parametrize("way", ["stored", "accumulator", "extreme"])
def test_one_undefined_lane_spoils_a_result(way, count, found):
    def body(out, known, unknown):
        asc.duplicate(unknown, 1.0, 10)
        dst = out if way == "stored" else local(16384, 8)
        if way == "accumulator":
            asc.reduce_sum(dst, unknown, dst, count)
            results.get_acc_val(asc.float32)
        else:
            asc.whole_reduce_max(dst, unknown, count, 1, 1, 1, 8)
        if way == "extreme":
            results.get_reduce_max_min_count(asc.float32)

    assert stored_kinds(body, "float32") == found


def test_the_accumulator_saturates_at_each_step():
    def body(dst, src):
        asc.set_saturation_flag(asc.SaturationMode.FLOAT, True)
        asc.reduce_sum(dst, src, dst, 384)
        flags.append(results.get_saturation_flag(asc.SaturationMode.FLOAT))

    flags, dst, src = [], np.zeros(1, np.float16), np.zeros(384, np.float16)
    src[::128] = 60000, 60000, -32768
    run_clean(body, dst, src)
    assert (dst[0], flags) == (65504 - 32768, [True])
