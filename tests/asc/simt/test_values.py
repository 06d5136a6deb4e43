import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npusim
from npusim import asc
from npusim.asc import simt
from npusim.runtime import memcpy, to_device

TYPES = ["int8", "uint16", "int32", "uint32", "int64", "uint64"]


def wrapped(number, dtype):
    limits = np.iinfo(dtype)
    return (number - limits.min) % (1 << limits.bits) + limits.min


def quotient(left, right):
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


IN_CXX = {operator.floordiv: quotient, operator.mod: lambda left, right: left - quotient(left, right) * right}
OPERATORS = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, *IN_CXX]


def evaluate(function, *arrays):
    """The value of `function` with one element of each array in each thread."""
    results = []

    @simt.jit
    def kernel(x, y):
        results.append(function(x[simt.global_idx()], y[simt.global_idx()]).data)

    with npusim.Device("950"):
        kernel[1, len(arrays[0])](arrays[0], arrays[-1].copy())
    return results[0]


@st.composite
def arrays(draw):
    dtype = draw(st.sampled_from(TYPES))
    numbers = st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max).filter(bool)
    return np.array(draw(st.lists(numbers, min_size=4, max_size=4)), dtype)


@given(arrays(), arrays())
def test_integers_compute_as_in_cxx_and_compare_by_value(x, y):
    common = TYPES[max(2, TYPES.index(x.dtype.name), TYPES.index(y.dtype.name))]
    pairs = list(zip(x.tolist(), y.tolist(), strict=True))
    for function in OPERATORS:
        result, exact = evaluate(function, x, y), IN_CXX.get(function, function)
        assert result.dtype == common
        assert result.tolist() == [wrapped(exact(wrapped(a, common), wrapped(b, common)), common) for a, b in pairs]
    assert evaluate(operator.lt, x, y).tolist() == [a < b for a, b in pairs]


@pytest.mark.parametrize(
    ("function", "given_type", "expected"),
    [
        (lambda x, _: x * 0.1, "float16", np.float16(3) * np.float16(0.1)),
        (lambda x, _: 0.5 * x, "int32", np.float32(1.5)),
        (lambda x, _: x * 0x9E3779B1, "int32", np.uint32(3 * 0x9E3779B1 % 2**32)),
        (lambda x, _: x << 8, "uint8", np.int32(768)),
        (lambda x, _: -x >> 1, "int32", np.int32(-2)),
        (lambda x, _: 10 - x, "uint64", np.uint64(7)),
        (lambda x, _: ~(x > 1), "int32", np.False_),
        (lambda x, _: x.view(asc.uint32), "float32", np.uint32(0x40400000)),
        (lambda x, _: (x * -0.9).cast(asc.int32), "float32", np.int32(-2)),
        (lambda x, _: simt.sqrt(x + 1), "int32", np.float32(2)),
    ],
)
def test_types_of_results(function, given_type, expected):
    (result,) = evaluate(function, np.array([3], given_type))
    assert (result, result.dtype) == (expected, expected.dtype)


def test_division_truncates_whether_or_not_the_threads_agree():
    @simt.jit
    def kernel(out, others):
        i = simt.global_idx()
        n = -7 if i < 2 else others
        out[2 * i], out[2 * i + 1] = n // 2, n % 2

    for threads in 2, 3:
        out = np.zeros(6, np.int32)
        with npusim.Device("950"):
            kernel[1, threads](out, 9)
        assert out[:4].tolist() == [-3, -1, -3, -1]


@pytest.mark.parametrize("target", TYPES)
@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
def test_a_float_becomes_the_nearest_integer_in_range_and_nan_becomes_zero(source, target):
    limits = np.iinfo(target)
    with np.errstate(over="ignore"):
        x = np.array([np.nan, np.inf, -np.inf, 1.9, -1.9, 300, 3e9, -3e9, 2.0**31, 2.0**63, 2.0**64]).astype(source)
    expected = [0] + [int(min(max(number, limits.min), limits.max)) for number in x[1:].tolist()]
    assert evaluate(lambda x, _: x.cast(target), x).tolist() == expected
    assert evaluate(lambda *_: simt.cast(1e30, target), x) == limits.max


@pytest.mark.parametrize("place", [np.array, to_device])
def test_an_array_of_bool_holds_truth_values(place):
    @simt.jit
    def kernel(flags, x, negated):
        i = simt.global_idx()
        flags[i] = x[i]
        negated[i] = ~flags[i]

    negated = np.zeros(4, np.int32)
    with npusim.Device("950"):
        flags, raw = place(np.zeros(4, bool)), np.zeros(4, np.uint8)
        kernel[1, 4](flags, np.array([0, 0.5, 2, 256], np.float32), negated)
        memcpy(raw, flags)
    assert (raw.tolist(), negated.tolist()) == ([0, 1, 1, 1], [1, 0, 0, 0])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_range_ends_at_the_edge_of_int32(sign):
    @simt.jit
    def count(start, stop):
        passes = simt.cast(0, asc.int32)
        for i in range(start, stop, 4 * sign):
            passes += 1
            assert i.dtype == asc.int32
            assert passes < 9
        return passes

    starts, stop = sign * np.arange(2**31 - 10, 2**31 - 2), sign * (2**31 - 1)
    passes = evaluate(count, starts.astype(np.int32), np.full(8, stop, np.int32))
    assert passes.tolist() == [len(range(start, stop, 4 * sign)) for start in starts]


def test_in_is_decided_for_each_thread():
    def member(x, y):
        return (x in (1, 3)) + 2 * (2 not in (x, y)) + 4 * (x is not None)

    x, y = np.arange(4), np.array([2, 0, 0, 0])
    assert evaluate(simt.jit(member), x, y).tolist() == list(map(member, x.tolist(), y.tolist()))


def test_is_refuses_run_time_numbers():
    @simt.jit
    def is_large(x, _):
        return (x > 2) is True

    with pytest.raises(TypeError, match="write `==`"):
        evaluate(is_large, np.arange(4))


def test_a_numpy_table_is_refused_with_advice():
    with pytest.raises(TypeError, match="as an array argument"):
        evaluate(lambda x, _: np.arange(4)[x], np.arange(4))
