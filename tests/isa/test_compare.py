import operator

import numpy as np
import pytest
from vector_support import FORMS, Shape, assert_same, filled, run_clean, seeded, stored_kinds

from npusim import asc
from support import kinds, local, run_in_ub

REUSED, SCALAR, CONTINUOUS = asc.SelMode
LT, CONTIGUOUS = asc.CMPMODE.LT, asc.BinaryRepeatParams()


def bit(packed, number):
    return int(packed[number // 8]) >> number % 8 & 1


def with_ties(rng, dtype):
    values = filled(rng, dtype)
    values[:] = [rng.choice([1, 2, 3, np.nan if "float" in dtype else 4]) for _ in values]
    return values


def compared(shape, lanes, mode, a, b):
    """The number whose bits are the results of these lanes. `b` is an array or a scalar."""
    bits = 0
    for repeat, lane in lanes:
        left, right = a[shape.at(1, repeat, lane)], b[shape.at(2, repeat, lane)] if np.ndim(b) else b
        result = left == left and right == right and getattr(operator, mode.name.lower())(left, right)
        bits |= bool(result) << repeat * shape.width + lane
    return bits


@pytest.mark.parametrize("is_scalar", [False, True])
@pytest.mark.parametrize(
    ("chip", "dtype", "form"),
    [("910b", dtype, form) for dtype in ("float16", "float32") for form in ("count", "continuous", "bitwise")]
    + [("950", "bfloat16", form) for form in FORMS]
    + [("950", dtype, "count") for dtype in ("int8", "uint64")],
)
def test_compare_ignores_its_mask_except_on_the_950(chip, dtype, form, is_scalar):
    rng = seeded(chip, dtype, form, is_scalar)
    a, b, dst = with_ties(rng, dtype), with_ties(rng, dtype), np.zeros(128, np.uint8)
    for mode in asc.CMPMODE:
        shape = Shape(rng, form, *[a.itemsize] * (3 - is_scalar))
        if form == "count":
            shape.mask = shape.repeats * shape.width
        everything = [(repeat, lane) for repeat in range(shape.repeats) for lane in range(shape.width)]
        lanes = shape.lanes if chip == "950" and form != "count" else everything
        dst[:] = 0xA5

        def body(dst, a, b, shape=shape, mode=mode):
            shape.call(asc.compares if is_scalar else asc.compare, dst, a, 2 if is_scalar else b, mode)

        run_clean(body, dst, a, b, chip=chip)
        size = (lanes[-1][0] + 1) * shape.width // 8
        expected = compared(shape, lanes, mode, a, 2 if is_scalar else b).to_bytes(size, "little")
        assert dst.tobytes() == expected.ljust(128, b"\xa5")


def selected(shape, mode, dst, bits, a, b):
    expected = dst.copy()
    for repeat, lane in shape.lanes:
        other = 2.5 if mode == SCALAR else b[shape.at(2, repeat, lane)]
        is_set = bit(bits, lane + (mode != REUSED) * repeat * shape.width)
        expected[shape.at(0, repeat, lane)] = a[shape.at(1, repeat, lane)] if is_set else other
    return expected


@pytest.mark.parametrize("mode", asc.SelMode)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_select(dtype, form, mode):
    rng = seeded(dtype, form, mode)
    (dst, a, b), bits = (filled(rng, dtype) for _ in range(3)), filled(rng, "uint8", 64)
    shape = Shape(rng, form, *[dst.itemsize] * 3)
    expected = selected(shape, mode, dst, bits, a, b)

    def named(dst, bits, a, b):
        shape.call(asc.select, dst, bits, a, 2.5 if mode == SCALAR else b, mode)

    def through_register(dst, bits, a, b):
        held = local(16384, 16, dst.dtype if mode == SCALAR else asc.uint32)
        asc.duplicate(held, 2.5 if mode == SCALAR else bits.get_phy_addr(), 1)
        asc.set_cmp_mask(bits if mode == REUSED else held)
        asc.set_vector_mask(*shape.mask[::-1], dtype=dst.dtype, mode=asc.MaskMode.NORMAL)
        if mode == SCALAR:
            asc.select(dst, bits, a, shape.repeats, shape.params())
        else:
            asc.select(dst, a, b, repeat_times=shape.repeats, repeat_params=shape.params(), sel_mode=mode)

    run_clean(through_register if form == "preset" else named, dst, bits, a, b)
    assert_same(dst, expected)


def test_one_select_takes_other_scalars_and_repeats_on_each_pass():
    def body(dst, bits, src):
        for n in range(1, 3):
            asc.select(dst[8 * n :], bits, src, 10.0 * n, SCALAR, 1)
            asc.set_cmp_mask(bits)
            asc.select(dst[64 * n :], src, src, n, CONTIGUOUS, REUSED)

    dst = np.zeros(256, np.float32)
    run_clean(body, dst, np.zeros(32, np.uint8), np.ones(128, np.float32))
    assert (dst[8], dst[16], dst[64:].sum()) == (10, 20, 192)


@pytest.mark.parametrize("form", ["continuous", "bitwise"])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_compare_to_the_register(dtype, form):
    rng = seeded(dtype, form)
    a, b, dst = with_ties(rng, dtype), with_ties(rng, dtype), np.zeros(32, np.uint8)
    shape = Shape(rng, form, *[a.itemsize] * 3)

    def body(dst, a, b):
        asc.compare(a, b, LT, shape.mask, shape.params())
        asc.get_cmp_mask(dst[16:])

    run_clean(body, dst, a, b)
    first_repeat = [lane for lane in shape.lanes if lane[0] == 0]
    assert int.from_bytes(dst, "little") == compared(shape, first_repeat, LT, a, b) << 128


@pytest.mark.parametrize("through_register", [False, True])
@pytest.mark.parametrize(("count", "found"), [(10, []), (11, ["uninitialized-read"])])
def test_only_the_bits_of_undefined_lanes_are_undefined(through_register, count, found):
    def body(out, known, unknown):
        asc.duplicate(unknown, 0.0, 10)
        if through_register:
            asc.compare(unknown, known, LT, 64, CONTIGUOUS)
            asc.set_vector_mask(count, dtype=asc.float32, mode=asc.MaskMode.NORMAL)
            asc.select(out, known, known, 1, CONTIGUOUS, REUSED)
        else:
            bits = local(16384, 32, asc.uint8)
            asc.compare(bits, unknown, known, LT, 64)
            asc.select(out, bits, known, 0.0, SCALAR, count)

    assert stored_kinds(body, "float32") == found


@pytest.mark.parametrize(("word", "found"), [(0, []), (4, ["uninitialized-read"])])
def test_select_drops_the_lanes_that_it_does_not_choose(word, found):
    def body(out, known, unknown):
        bits = local(16384, 16, asc.uint16)
        asc.duplicate(bits, word, 16)
        asc.select(out, bits, unknown, known, CONTINUOUS, 256)

    assert stored_kinds(body, "float32") == found


def in_reserved_ub(x, bits):
    pipe, buffer = asc.TPipe(), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(buffer, 190 * 1024)
    asc.select(x, bits, x, 0.0, SCALAR, 8)


def after_a_scalar_select(x, bits):
    asc.compare(x, x, LT, 64, CONTIGUOUS)
    asc.select(x, bits, x, 0.0, SCALAR, 8)
    asc.get_cmp_mask(bits)


FAULTS = {
    "part of a repeat": (lambda x, bits: asc.compare(bits, x, x, LT, 100), "misaligned"),
    "int32 LT": (lambda x, bits: asc.compare_scalar(bits, x.reinterpret_cast(asc.int32), 0, LT, 64), "unsupported"),
    "scalar in mode 2": (lambda x, bits: asc.select(x, bits, x, 0.0, CONTINUOUS, 8), "bad-parameter"),
    "tensor in mode 1": (lambda x, bits: asc.select(x, bits, x, x, SCALAR, 8), "bad-parameter"),
    "placeholder": (lambda x, bits: asc.select(x, bits, x, x, REUSED, 0, 1, CONTIGUOUS, False), "bad-parameter"),
    "no address": (lambda x, bits: asc.select(x, x, x, 1, CONTIGUOUS, CONTINUOUS), "bad-parameter"),
    "few bits": (lambda x, bits: asc.select(x, bits, x, x, CONTINUOUS, 257), "out-of-bounds"),
    "shifted": (lambda x, bits: asc.select(x, bits, x[8:], x, CONTINUOUS, 64), "operand-overlap"),
    "register never set": (lambda x, bits: asc.get_cmp_mask(bits), "uninitialized-read"),
    "register overwritten": (after_a_scalar_select, "uninitialized-read"),
    "reserved UB": (in_reserved_ub, "out-of-memory"),
}


@pytest.mark.parametrize("case", FAULTS)
def test_faults(case):
    body, kind = FAULTS[case]
    assert kinds(run_in_ub(body, np.ones(512, np.float32), np.ones(32, np.uint8))) == [kind]
