import math
from fractions import Fraction

import numpy as np
import pytest
from vector_support import FORMS, Shape, assert_same, filled, numpy_type, rounded, run_clean, seeded, stored_kinds

from npusim import asc
from npusim.chips import load_chip
from npusim.isa.instruction import INSTRUCTIONS
from support import kinds, run_in_ub


def divide(a, b):
    return math.trunc(Fraction(a, b)) if isinstance(b, int) else a / b


# Each gets the rounding of the destination's type, the old destination, and the sources.
BINARY = {
    "add": lambda r, d, a, b: a + b,
    "sub": lambda r, d, a, b: a - b,
    "mul": lambda r, d, a, b: a * b,
    "div": lambda r, d, a, b: divide(a, b),
    "max": lambda r, d, a, b: max(a, b),
    "min": lambda r, d, a, b: min(a, b),
    "bitwise_and": lambda r, d, a, b: a & b,
    "bitwise_or": lambda r, d, a, b: a | b,
    "add_relu": lambda r, d, a, b: max(r(a + b), 0),
    "sub_relu": lambda r, d, a, b: max(r(a - b), 0),
    "mul_add_dst": lambda r, d, a, b: d + r(a * b),
    "fused_mul_add": lambda r, d, a, b: r(a * d) + b,
    "fused_mul_add_relu": lambda r, d, a, b: max(r(a * d) + b, 0),
}
WITH_SCALAR = {
    **{f"{name}s": BINARY[name] for name in ("add", "sub", "mul", "div", "max", "min")},
    "axpy": BINARY["mul_add_dst"],
    "leaky_relu": lambda r, d, a, b: a if a > 0 else a * b,
    "shift_left": lambda r, d, a, b: a << b,
    "shift_right": lambda r, d, a, b: a >> b,
}
UNARY = {
    "abs": lambda r, d, a: abs(a),
    "relu": lambda r, d, a: max(a, 0),
    "bitwise_not": lambda r, d, a: ~a,
    "reciprocal": lambda r, d, a: divide(1, a),
}
MEANINGS = BINARY | WITH_SCALAR | UNARY
CONTIGUOUS = asc.BinaryRepeatParams()


def typed_cases():
    for name in MEANINGS:
        usual, newest = (INSTRUCTIONS[name].types_on(load_chip(chip)) for chip in ("910b", "950"))
        yield from ((name, types, "910b" if types in usual else "950") for types in newest)


@pytest.mark.parametrize(("name", "types", "chip"), list(typed_cases()))
def test_every_form_matches_the_lane_model(name, types, chip):
    source, target = types.split("->")[0], types.split("->")[-1]
    scalar = [3 if "int" in source else Fraction(-11, 8)] if name in WITH_SCALAR else []

    def fit(value):
        return type(value)(rounded(value, target))

    for form in FORMS if chip == "910b" else ["count"]:
        rng = seeded(name, types, form)
        dst, *sources = filled(rng, target), *(filled(rng, source) for _ in range(1 + (name in BINARY)))
        shape = Shape(rng, form, *(array.itemsize for array in (dst, *sources)))
        expected = shape.expected(lambda *values: rounded(MEANINGS[name](fit, *values, *scalar), target), dst, *sources)
        operands = [float(value) for value in scalar]
        run_clean(lambda *t: shape.call(getattr(asc, name), *t, *operands), dst, *sources, chip=chip)  # noqa: B023
        assert_same(dst, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("name", "function"), [("exp", math.exp), ("ln", math.log), ("sqrt", math.sqrt), ("rsqrt", lambda x: x**-0.5)]
)
def test_approximate_functions(name, function, dtype):
    src = np.abs(filled(seeded(name), dtype))
    dst, short = np.zeros_like(src), np.zeros(7, dtype)

    def body(dst, short, src):
        getattr(asc, name)(dst, src, 1024)
        getattr(asc, name)(short, src, 7)

    run_clean(body, dst, short, src)
    np.testing.assert_allclose(dst[:1024], [function(float(x)) for x in src[:1024]], rtol=4 * np.finfo(dtype).eps)
    assert_same(short, dst[:7])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "uint16"])
def test_duplicate(form, dtype):
    rng = seeded(form, dtype)
    dst = filled(rng, dtype)
    shape = Shape(rng, form, dst.itemsize)
    expected = shape.expected(lambda old: 77, dst)
    strides = {"dst_block_stride": shape.blocks[0], "dst_repeat_stride": shape.pitches[0]}
    run_clean(lambda dst: shape.call(asc.duplicate, dst, 77, strides=strides), dst)
    assert_same(dst, expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("copies", [1, 256])
def test_max_and_min_order_zeros_and_keep_nan(dtype, copies):
    a, b = (np.array(row * copies, numpy_type(dtype)) for row in ([0.0, -0.0, np.nan, 1], [-0.0, 0.0, 1, np.nan]))
    high, low = np.ones_like(a), np.ones_like(a)

    def body(high, low, a, b):
        asc.max(high, a, b, 4 * copies)
        asc.min(low, a, b, 4 * copies)

    run_clean(body, high, low, a, b, chip="950")
    assert_same(high, [0.0, 0.0, np.nan, np.nan] * copies)
    assert_same(low, [-0.0, -0.0, np.nan, np.nan] * copies)


@pytest.mark.parametrize("copies", [1, 256])
def test_relu_clears_negative_zero_and_keeps_nan(copies):
    x = np.array([-0.0, np.nan, -np.inf, 2] * copies, np.float16)
    run_clean(lambda x: asc.relu(x, x, 4 * copies), x)
    assert_same(x, [0.0, np.nan, 0.0, 2] * copies)


@pytest.mark.parametrize("amount", [0, 1, 5, 16])
@pytest.mark.parametrize("dtype", ["int16", "uint16"])
def test_shift_right_rounds_signed_types_only(dtype, amount):
    src = filled(seeded(amount), dtype, 256)
    half = (1 << amount) // 2 if dtype == "int16" else 0
    expected = [(int(x) + half) >> amount for x in src]
    run_clean(lambda x: asc.shift_right(x, x, amount, 128, 1, asc.UnaryRepeatParams(), round_en=True), src)
    assert_same(src, expected)


@pytest.mark.parametrize(
    ("chip", "count", "done", "severities"), [("910b", 16, 8, ["warning"]), ("910b", 32, 16, []), ("950", 16, 16, [])]
)
def test_and_counts_half_words_of_32_bit_tensors(chip, count, done, severities):
    a, b = np.full(16, 0x0F0F0F0F, np.int32), np.full(16, 0x00FF00FF, np.int32)
    report = run_in_ub(lambda a, b: asc.bitwise_and(a, a, b, count), a, b, chip=chip)
    assert a.tolist() == [0x000F000F] * done + [0x0F0F0F0F] * (16 - done)
    assert [finding.severity for finding in report.findings] == severities


def test_the_count_form_loses_the_callers_mask():
    def body(x):
        asc.set_mask_count()
        asc.set_vector_mask(3, dtype=asc.float32, mode=asc.MaskMode.COUNTER)
        asc.adds(x, x, 1.0, 1, is_set_mask=False)
        asc.adds(x, x, 10.0, 2)
        asc.adds(x, x, 100.0, 0, 1, asc.UnaryRepeatParams(), is_set_mask=False)

    x = np.zeros(72, np.float32)
    run_clean(body, x)
    assert x.tolist() == [111, 111, 101] + [100] * 61 + [0] * 8


def test_src1_may_accumulate_across_repeats():
    total, rows = np.ones(64, np.float32), np.arange(256, dtype=np.float32)
    run_clean(
        lambda total, rows: asc.add(total, rows, total, 64, 4, asc.BinaryRepeatParams(1, 1, 1, 0, 8, 0)), total, rows
    )
    assert_same(total, rows.reshape(4, 64).sum(axis=0) + 1)


def halves(x):
    return x.reinterpret_cast(asc.half)


def words(x):
    return x.reinterpret_cast(asc.int32)


FAULTS = {
    "in place": (lambda x, y: asc.mul(x, x, x, 200), None),
    "in place with gaps": (lambda x, y: asc.add(x, x, y, 8, 4, CONTIGUOUS), None),
    "interleaved": (lambda x, y: asc.add(x, x[8:], y, 8, 3, CONTIGUOUS), None),
    "source a repeat ahead": (lambda x, y: asc.abs(x, x[64:], 128), None),
    "nothing to do": (lambda x, y: asc.add(x, x[8:], y, 0, 3, CONTIGUOUS), None),
    "shifted": (lambda x, y: asc.abs(x, x[8:], 64), "operand-overlap"),
    "source a repeat behind": (lambda x, y: asc.abs(x[64:], x, 128), "operand-overlap"),
    "src0 accumulates": (
        lambda x, y: asc.add(x, x, y, 64, 2, asc.BinaryRepeatParams(1, 1, 1, 0, 0, 8)),
        "operand-overlap",
    ),
    "Div accumulates": (
        lambda x, y: asc.div(x, y, x, 64, 2, asc.BinaryRepeatParams(1, 1, 1, 0, 8, 0)),
        "operand-overlap",
    ),
    "mixed Axpy": (lambda x, y: asc.axpy(x, halves(x[32:]), 1.0, 64), "operand-overlap"),
    "long mask": (lambda x, y: asc.add(x, y, y, 65, 1, CONTIGUOUS), "bad-parameter"),
    "high word": (lambda x, y: asc.add(x, y, y, [1, 1], 1, CONTIGUOUS), "bad-parameter"),
    "256 repeats": (lambda x, y: asc.add(x, y, y, 64, 256, CONTIGUOUS), "bad-parameter"),
    "long stride": (lambda x, y: asc.add(x, y, y, 8, 1, asc.BinaryRepeatParams(src0_rep_stride=256)), "bad-parameter"),
    "dst stride 0": (lambda x, y: asc.add(x, y, y, 64, 1, asc.BinaryRepeatParams(0)), "bad-parameter"),
    "negative count": (lambda x, y: asc.add(x, y, y, -1), "bad-parameter"),
    "two types": (lambda x, y: asc.add(x, y, words(y), 8), "bad-parameter"),
    "long shift": (lambda x, y: asc.shift_left(words(x), words(y), 33, 8), "bad-parameter"),
    "off a block": (lambda x, y: asc.abs(x[1:], y, 8), "misaligned"),
    "too long": (lambda x, y: asc.abs(x, y, 257), "out-of-bounds"),
    "integer Div": (lambda x, y: asc.div(words(x), words(y), words(y), 8), "unsupported"),
    "Subs": (lambda x, y: asc.subs(x, y, 1.0, 8), "unsupported"),
    "masked 32-bit Or": (lambda x, y: asc.bitwise_or(words(x), words(y), words(y), 8, 1, CONTIGUOUS), "unsupported"),
    "counter mode left on": (lambda x, y: asc.set_mask_count(), "leak"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_operand_rules(case):
    body, kind = FAULTS[case]
    assert kinds(run_in_ub(body, np.ones(256, np.float32), np.ones(256, np.float32))) == ([kind] if kind else [])


def test_older_chips_reject_a_zero_mask():
    x = np.ones(64, np.float32)
    assert kinds(run_in_ub(lambda x: asc.add(x, x, x, 0, 1, CONTIGUOUS), x, chip="310p")) == ["unsupported"]


@pytest.mark.parametrize(
    ("name", "dtype", "value", "is_harmless"),
    [
        ("muls", "int32", 0, True),
        ("muls", "int32", 2, False),
        ("muls", "float32", 0, False),  # A leftover NaN would survive.
        ("mul", "int16", 0, True),
        ("mul", "int16", 256, False),
        ("bitwise_and", "uint16", 0, True),
        ("bitwise_and", "uint16", 0x100, False),
        ("bitwise_or", "uint16", 0xFFFF, True),
        ("bitwise_or", "uint16", 0xFFFE, False),
    ],
)
def test_an_operand_that_decides_the_result_makes_padding_harmless(name, dtype, value, is_harmless):
    def body(out, known, unknown):
        asc.duplicate(known, value, 256)
        getattr(asc, name)(out, unknown, value if name == "muls" else known, 256)

    assert stored_kinds(body, dtype) == ([] if is_harmless else ["uninitialized-read"])


def test_two_ands_clear_undefined_bits_between_them():
    def body(out, known, unknown):
        for bits, source in (0x0FF0, unknown), (0xF00F, out):
            asc.duplicate(known, bits, 256)
            asc.bitwise_and(out, source, known, 256)

    assert stored_kinds(body, "uint16") == []
