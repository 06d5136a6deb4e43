import math
from fractions import Fraction

import numpy as np
import pytest
from vector_support import (
    FORMS,
    Shape,
    assert_same,
    exact,
    filled,
    limits,
    numpy_type,
    rounded,
    run_clean,
    seeded,
    to_whole,
)

import npusim
from npusim import asc
from npusim.chips import load_chip
from npusim.isa.instruction import INSTRUCTIONS
from support import kinds, local, run, run_in_ub

NONE, RINT = asc.RoundMode.CAST_NONE, asc.RoundMode.CAST_RINT
CONVERSIONS = INSTRUCTIONS["cast"].types_on(load_chip("950"))


def awkward_values(rng, name):
    """Random bits, ties at every magnitude with their neighbours, and the limits of every type."""
    dtype = numpy_type(name)
    edges = [2**bits + step for bits in (7, 8, 15, 16, 31, 32, 63) for step in (-1, 0, 1)]
    ties = [(2 * rng.getrandbits(bits) + 2 ** (bits + 1) + 1) for bits in (7, 10, 23) for _ in range(8)]
    noise = np.frombuffer(rng.randbytes(64 * dtype.itemsize), dtype)
    if "int" in name:
        values = [*edges, 0, *((tie << rng.choice([0, 1, 6, 38])) + rng.randint(-1, 1) for tie in ties * 2)]
        return np.append(noise, np.array([rounded(sign * x, name) for x in values for sign in (1, -1)], dtype))
    values = [*edges, *(tie * 2.0 ** rng.randint(-36, 0) for tie in ties), *(n / 4 for n in range(12))]
    values += [127.5, 255.5, 65504, 65519, 65520, 2**-25, 3 * 2**-25, 0.49999997, math.inf, math.nan]
    with np.errstate(over="ignore"):
        return np.append(
            noise, np.array([sign * float(x) for x in values for sign in (1, -1)], np.float32).astype(dtype)
        )


def converted(element, source, target, mode, saturates=True):
    value = exact(element) if "int" in source or math.isfinite(element) else float(element)
    if "int" in target:
        lowest, highest = limits(target)
        if isinstance(value, float):
            return 0 if math.isnan(value) or not saturates else highest if value > 0 else lowest
        return min(max(to_whole(value, mode), lowest), highest) if saturates else rounded(to_whole(value, mode), target)
    if source == target:
        return value if isinstance(value, float) else float(to_whole(value, mode))
    return rounded(value or float(element), target, mode)


@pytest.mark.parametrize("conversion", CONVERSIONS)
def test_every_pair_and_mode_rounds_exactly(conversion):
    pair, mode = conversion.split(":CAST_")
    source, target = pair.split("->")[0], pair.split("->")[-1]
    src = awkward_values(seeded(conversion), source)
    chip = "910b" if conversion in INSTRUCTIONS["cast"].types else "950"

    def body(dst, src_local):
        asc.set_deq_scale(1.0)
        if not saturates:
            asc.set_saturation_flag(asc.SaturationMode.CAST, False)
        asc.cast(dst, src_local, asc.RoundMode[f"CAST_{mode}"], len(src))

    for saturates in [True, False] if "int" in target and chip == "910b" else [True]:
        dst = np.ones(len(src), numpy_type(target))
        run_clean(body, dst, src, chip=chip)
        used = "RINT" if pair == "int32->float16" else mode
        assert_same(dst, [converted(x, source, target, used, saturates) for x in src])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("source", "target"), [("float16", "float32"), ("float32", "float16"), ("float16", "int8")])
def test_the_wider_type_sets_the_lanes(form, source, target):
    rng = seeded(form, source, target)
    dst, src = filled(rng, target), filled(rng, source)
    shape = Shape(rng, form, dst.itemsize, src.itemsize)
    expected = shape.expected(lambda _, x: to_whole(x, "RINT") if "int" in target else rounded(x, target), dst, src)
    run_clean(lambda dst, src: shape.call(asc.cast, dst, src, NONE), dst, src)
    assert_same(dst, expected)


@pytest.mark.parametrize(("offset", "found"), [(0, ["operand-overlap"]), (96, ["operand-overlap"]), (112, [])])
def test_a_widening_source_may_lie_in_the_destinations_second_half(offset, found):
    buffer, values = np.zeros(256, np.float16), np.arange(100, dtype=np.float16)
    buffer[offset : offset + 100] = values
    report = run_in_ub(lambda x: asc.cast(x.reinterpret_cast(asc.float32), x[offset:], NONE, 100), buffer)
    assert kinds(report) == found
    assert found or buffer.view(np.float32)[:100].tolist() == values.tolist()


def test_narrowing_works_in_place():
    buffer = np.arange(2048, dtype=np.float32)
    run_clean(lambda x: asc.cast(x.reinterpret_cast(asc.half), x, NONE, 2048), buffer)
    assert buffer.view(np.float16)[:2048].tolist() == list(range(2048))


@pytest.mark.parametrize(
    ("source", "target", "kind"),
    [("float16", "int32", "unsupported"), ("int16", "int32", "unsupported"), ("int32", "float16", "bad-parameter")],
)
def test_conversions_that_cannot_run(source, target, kind):
    assert kinds(run_in_ub(lambda a, b: asc.cast(a, b, NONE, 8), np.ones(8, target), np.ones(8, source))) == [kind]


def test_int4_is_not_modelled():
    with pytest.raises(npusim.NotModelledError, match="int4"):
        run(lambda: asc.cast(local(0, 64, asc.int4), local(256, 64, asc.half), RINT, 64))


FUSED = {
    "add_relu_cast": lambda a, b: max(a + b, 0),
    "sub_relu_cast": lambda a, b: max(a - b, 0),
    "mul_cast": lambda a, b: a * b,
    "add_deq_relu": lambda a, b: max(a + b, 0) * Fraction(3, 8),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "pair"), [(name, pair) for name in FUSED for pair in INSTRUCTIONS[name].types])
def test_fused_conversions(name, pair, form):
    (source, target), rng = pair.split("->"), seeded(name, pair, form)
    # Small enough that no rounding comes before the conversion's.
    a, b = (np.rint(filled(rng, "float32", 16384) * 4)[:1024].astype(source) for _ in "ab")
    a, dst = a if "int" in source else a * 3 / 4, filled(rng, target)
    shape = Shape(rng, form, dst.itemsize, a.itemsize, b.itemsize)

    def meaning(_, a, b):
        value = FUSED[name](a, b) or 0
        return rounded(value, target) if "float" in target else np.clip(to_whole(value, "RINT"), *limits(target))

    def body(*tensors):
        asc.set_deq_scale(0.375)
        shape.call(getattr(asc, name), *tensors)

    expected = shape.expected(meaning, dst, a, b)
    run_clean(body, dst, a, b)
    assert_same(dst, expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_vec_deq", [False, True])
@pytest.mark.parametrize(("target", "half_block"), [("int8", False), ("uint8", True)])
def test_cast_deq_fills_half_of_each_block(form, is_vec_deq, target, half_block):
    rng = seeded(form, is_vec_deq, target)
    dst, src = filled(rng, target), filled(rng, "int16") // 64
    shape, expected = Shape(rng, form, 2, 2), dst.copy()
    scales, offsets = [rng.randint(-64, 64) / 128 for _ in range(16)], [rng.randint(-50, 50) for _ in range(16)]
    for repeat, lane in shape.lanes:
        block, column = divmod(shape.at(0, repeat, lane), 16)
        value = int(src[shape.at(1, repeat, lane)]) * scales[column * is_vec_deq] + offsets[column * is_vec_deq]
        expected[32 * block + 16 * half_block + column] = np.clip(round(value), *limits(target))

    def body(dst, src, table):
        noisy = [scale * (1 + 2**-12) for scale in scales]  # The hardware drops these bits.
        if is_vec_deq:
            asc.set_deq_scale(table, asc.VdeqInfo(noisy, offsets, [target == "int8"] * 16))
        else:
            asc.set_deq_scale(noisy[0], offsets[0], target == "int8")
        shape.call(asc.cast_deq, dst, src, is_vec_deq=is_vec_deq, half_block=half_block)

    run_clean(body, dst, src, np.zeros(16, np.uint64))
    assert_same(dst, expected)


@pytest.mark.parametrize(
    ("scale", "is_vec_deq"),
    [((1.0,), False), ((1.0, 0, True), True), ((1.0, 0, False), False), ((1.0, 256, True), False)],
)
def test_cast_deq_needs_the_matching_scale(scale, is_vec_deq):
    def body(dst, src):
        asc.set_deq_scale(*scale)
        asc.cast_deq(dst, src, 16, is_vec_deq)

    assert kinds(run_in_ub(body, np.ones(32, np.int8), np.ones(16, np.int16))) == ["bad-parameter"]


def test_cast_deq_races_with_the_store_of_its_table():
    def body(dst, src, table):
        asc.set_deq_scale(table, asc.VdeqInfo([1.0] * 16, [0] * 16, [True] * 16))
        asc.cast_dequant(dst, src, 16)

    arrays = np.ones(32, np.int8), np.ones(16, np.int16), np.ones(16, np.uint64)
    report = run_in_ub(body, *arrays, auto_sync=False)
    assert kinds(report) == ["pipe-race"]


def test_cast_deq_scales_int32():
    def body(dst, src):
        asc.set_deq_scale(0.25)
        asc.cast_deq(dst, src, 2)

    dst = np.zeros(2, np.float16)
    run_clean(body, dst, np.array([200000, -3], np.int32))
    assert dst.tolist() == [49984, -0.75]
