import math
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npusim import InputError, asc
from support import kinds, run

INTEGERS = [asc.int8, asc.int16, asc.int32, asc.int64, asc.uint8, asc.uint16, asc.uint32, asc.uint64]


def evaluate(expression):
    """The value of `expression()` inside a kernel, and the kinds of finding that it raises."""
    results = []
    report = run(lambda: results.append(expression()))
    return results[0], kinds(report)


@given(st.data(), st.sampled_from(INTEGERS), st.sampled_from([operator.add, operator.sub, operator.mul]))
def test_integers_wrap_like_numpy_and_only_signed_overflow_is_reported(data, dtype, operation):
    limits = np.iinfo(dtype.numpy)
    a, b = (data.draw(st.integers(int(limits.min), int(limits.max))) for _ in range(2))
    expected = int(operation(np.array([a], dtype.numpy), np.array([b], dtype.numpy))[0])
    overflows = dtype.is_signed() and expected != operation(a, b)
    value, found = evaluate(lambda: operation(asc.number(a, dtype), asc.number(b, dtype)))
    assert (int(value), value.dtype, found) == (expected, dtype, ["integer-overflow"] * overflows)


@given(st.integers(-1000, 1000), st.integers(-50, 50).filter(bool))
def test_division_truncates_and_the_remainder_follows_the_dividend(a, b):
    for left, right in (asc.number(a, asc.int32), b), (a, asc.number(b, asc.int32)):
        assert [int(left // right), int(left / right), int(left % right)] == [int(a / b), int(a / b), math.fmod(a, b)]


@given(
    st.sampled_from([asc.float16, asc.float32]),
    st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv]),
    st.floats(width=16),
    st.floats(-1e6, 1e6),
)
def test_floats_round_like_numpy(dtype, operation, a, b):
    with np.errstate(all="ignore"):
        expected = operation(dtype.numpy.type(a), dtype.numpy.type(b))
    np.testing.assert_equal(float(evaluate(lambda: operation(asc.number(a, dtype), b))[0]), float(expected))


def test_the_left_run_time_operand_gives_the_type():
    i, wide, x = asc.number(3, asc.int32), asc.number(4, asc.int64), asc.number(2.5, asc.float32)
    results = [i * 0.5, 0.5 * i, 1.0 / i, i + wide, wide + i, x * i, i * x, x // 2, np.int64(2) * i]
    expected = [(0, "int32")] * 3 + [
        (7, "int32"),
        (7, "int64"),
        (7.5, "float32"),
        (6, "int32"),
        (1.25, "float32"),
        (6, "int32"),
    ]
    assert [(result.raw, result.dtype.name) for result in results] == expected


def test_a_constant_is_converted_before_it_is_compared():
    assert asc.number(0.1, asc.float32) == 0.1
    assert not asc.number(2048, asc.float16) < 2049
    assert asc.number(-1, asc.uint32) == -1
    assert (asc.number(math.nan, asc.float32) != 1.0) is False


def test_masks_and_unsigned_hashes_are_no_overflow():
    def bits():
        one = asc.number(1, asc.int32)
        return [one << 31, (one - 2) & 0xFFFFFFFF, asc.number(7, asc.uint32) * 2654435761]

    values, found = evaluate(bits)
    assert ([int(value) for value in values], found) == ([-(2**31), -1, 7 * 2654435761 % 2**32], [])


def test_overflow_is_reported_at_its_expression():
    def body():
        row = asc.get_block_idx() + 70_000
        _ = 1 + row * 40_000

    (finding,) = run(body).findings
    span = finding.spans[0]
    assert span.source[span.column : span.end_column] == "row * 40_000"
    assert "2800000000" in finding.message


def test_range_is_typed_inside_kernels_only_and_never_counts_down():
    seen = []

    def body():
        seen.extend([[i / 2 for i in range(3, 6)], list(range(5, 0, -1)), list(asc.static_range(3, 0, -1))])
        seen.append(list(range(-2, 70_000, 35_000)))

    run(body)
    assert seen == [[1, 2, 2], [], [3, 2, 1], [-2, 34_998, 69_998]]
    assert list(range(2, 0, -1)) == [2, 1]


def test_arguments_and_results_of_jit_functions_are_typed_unless_constexpr():
    seen = []

    @asc.jit
    def halves(a: int, b: asc.ConstExpr[int]):
        seen.extend([a / 2, b / 2])
        return 7

    @asc.jit
    def kernel(n: int, wide: int, x: float):
        seen.extend([halves(-3, b=-3) / 2, n.dtype, wide.dtype, x.raw])

    kernel[1](1, np.int64(2**40), 0.1)
    assert seen == [-1, -1.5, 3, asc.int32, asc.int64, float(np.float32(0.1))]
    with pytest.raises(InputError, match=r"`n`.*np\.int64"):
        kernel[1](2**31, 0, 0.0)
