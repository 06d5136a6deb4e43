"""The advanced library against references that work one lane at a time, in Python's own arithmetic."""

import itertools
import math
import statistics

import numpy as np
import pytest

from npusim import asc
from npusim.errors import NotModelledError
from npusim.isa.instruction import INSTRUCTIONS
from support import kinds, local, run_in_ub

adv = asc.adv
FLOATS = pytest.mark.parametrize("dtype", [np.float16, np.float32])


def uniform(lo, hi, shape, dtype):
    return np.random.default_rng(7).uniform(lo, hi, shape).astype(dtype)


def clean(body, *arrays, **options):
    assert kinds(run_in_ub(body, *arrays, **options)) == []


def assert_close(actual, expected, steps=1):
    expected = np.array(expected, np.float64).astype(actual.dtype)
    np.testing.assert_array_max_ulp(actual, expected.reshape(actual.shape), steps)


def digamma(x):
    return (
        -0.5772156649015329 + math.fsum(1 / n - 1 / (n + x - 1) for n in range(1, 3000)) + math.log1p((x - 1) / 2999.5)
    )


UNARY = {
    **{name: (getattr(math, name), -1, 1) for name in ("acos", "asin", "atanh")},
    **{name: (getattr(math, name), 1, 900) for name in ("acosh", "log", "log2", "log10")},
    **{name: (getattr(math, name), -6, 6) for name in ("asinh", "atan", "cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: (getattr(math, name), -3, 3) for name in ("erf", "erfc", "lgamma", "ceil", "floor", "trunc")},
    "digamma": (digamma, -5, 9),
    "frac": (lambda x: math.modf(x)[0], -9, 9),
    "gelu": (lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))), -3, 3),
    "round": (round, -2000, 2000),
    "sigmoid": (lambda x: (1 + math.tanh(x / 2)) / 2, -9, 9),
    "sign": (lambda x: math.copysign(1, x), -1, 1),
    "silu": (lambda x: x * (1 + math.tanh(x / 2)) / 2, -9, 9),
}


@FLOATS
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype):
    reference, lo, hi = UNARY[name]
    x, y = uniform(lo, hi, 48, dtype), np.full(48, 77, dtype)
    clean(lambda y, x: getattr(adv, name)(y, x, 41), y, x)
    assert_close(y[:41], [reference(value) for value in x[:41].tolist()], int(not INSTRUCTIONS[f"adv.{name}"].is_exact))
    assert (y[41:] == 77).all()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("lgamma", [0, -2, np.inf, -np.inf, np.nan], [np.inf, np.inf, np.inf, np.inf, np.nan]),
        ("digamma", [0, -2, np.inf, np.nan], [-np.inf, np.nan, np.inf, np.nan]),
        ("log", [0, -1], [-np.inf, np.nan]),
        ("sign", [0, np.nan, -np.inf], [0, 0, -1]),
        ("round", [0.5, 1.5, -2.5], [0, 2, -2]),
        ("sigmoid", [-3e38, 3e38], [0, 1]),
    ],
)
def test_special_values(name, values, expected):
    x, y = np.float32(values), np.zeros(len(values), np.float32)
    clean(lambda y, x: getattr(adv, name)(y, x), y, x)
    np.testing.assert_array_equal(y, np.float32(expected))


def test_exp_is_only_as_good_as_its_series():
    x = uniform(-5, 5, 16, np.float32)
    plain, long, short = (np.zeros_like(x) for _ in range(3))

    def body(x, *results):
        for result, level in zip(results, (0, 15, 2), strict=True):
            adv.exp(result, x, 16, level)

    clean(body, x, plain, long, short)
    assert_close(plain, [math.exp(value) for value in x.tolist()])
    assert_close(long, plain)
    assert_close(short, [math.exp(v // 1) * (1 + v % 1 + (v % 1) ** 2 / 2) for v in x.tolist()])


@FLOATS
@pytest.mark.parametrize(
    ("call", "reference"),
    [
        (lambda z, x, y: adv.power(z, x, y), math.pow),
        (lambda z, x, y: adv.power(z, x, 2.5), lambda x, y: x**2.5),
        (lambda z, x, y: adv.power(z, 3, y), lambda x, y: 3**y),
        (lambda z, x, y: adv.fmod(z, y, x), lambda x, y: math.fmod(y, x)),
        (lambda z, x, y: adv.clamp_max(z, x, 2), lambda x, y: min(x, 2)),
        (lambda z, x, y: adv.clamp_min(z, x, scalar=2), lambda x, y: max(x, 2)),
        (lambda z, x, y: adv.swish(z, y, 1.5), lambda x, y: y / (1 + math.exp(-1.5 * y))),
        (lambda z, x, y: adv.axpy(z, x, 0.25), lambda x, y: 1 + x / 4),
    ],
)
def test_two_operands(call, reference, dtype):
    x, y, z = uniform(0.1, 4, 32, dtype), uniform(-4, 4, 32, dtype)[::-1].copy(), np.ones(32, dtype)
    clean(call, z, x, y)
    assert_close(z, list(map(reference, x.tolist(), y.tolist())))


def test_integer_power_and_xor():
    x, y, z = np.int32([2, -3, 7, 1, -1, 5, 0, 3]), np.int32([10, 3, 0, -4, -3, -1, 2, 21]), np.zeros(8, np.int32)
    clean(lambda z, x, y: adv.power(z, x, y), z, x, y)
    assert z.tolist() == [1024, -27, 1, 1, -1, 0, 0, 3**21 % 2**32]
    x, y, z = x.view(np.uint16), y.view(np.uint16), z.view(np.uint16)
    clean(lambda z, x, y: adv.xor(z, x, y), z, x, y)
    assert z.tolist() == [a ^ b for a, b in zip(x.tolist(), y.tolist(), strict=True)]


def test_a_scalar_may_change_between_passes_of_a_loop():
    def body(y):
        for row in range(3):
            adv.arange(y, row * 100, row, 8)
            asc.adds(y[8 + 8 * row :], y, 0, 8)

    y = np.zeros(32, np.int32)
    clean(body, y)
    assert y[8:].tolist() == [100 * row + row * lane for row in range(3) for lane in range(8)]


@pytest.mark.parametrize(("dtype", "stats"), [("f2", "f2"), ("f2", "f4"), ("f4", "f4")])
@pytest.mark.parametrize("length", [48, 37])
def test_softmax(dtype, stats, length):
    x = uniform(-20, 20, (2, 3, 48), dtype)
    total, largest = np.zeros((2, 6, 32 // np.dtype(stats).itemsize), stats)
    rows = x.reshape(6, 48)[:, :length].tolist()

    def body(x, total, largest):
        x.set_shape_info(asc.ShapeInfo([2, 3, 48], [2, 3, length]))
        adv.softmax(x, total, largest, x, adv.SoftmaxTiling())

    clean(body, x, total, largest)
    for n, row in enumerate(rows):
        powers = [math.exp(value - max(row)) for value in row]
        assert_close(x.reshape(6, 48)[n, :length], [power / math.fsum(powers) for power in powers])
        assert_close(total[n], [math.fsum(powers)] * total.shape[1])
        assert set(largest[n].tolist()) == {max(row)}


def rmsnorm_tiling(**changes):
    fields = {"b_length": 1, "s_length": 5, "h_length": 32, "original_h_length": 27, "reciprocal_of_h_length": 1 / 27}
    fields |= {"main_bsh_length": 64, "main_bs_length": 2, "main_bs_length_align": 8, "loop_round": 2}
    return adv.RmsNormTiling(**fields | {"input_tail_pos": 128, "tail_bsh_length": 32, "tail_bs_length": 1} | changes)


@FLOATS
def test_rmsnorm(dtype):
    x, gamma, y = uniform(-3, 3, (5, 32), dtype), uniform(1, 2, 32, dtype), np.zeros((5, 32), dtype)
    clean(lambda y, x, gamma: adv.rmsnorm(y, x, gamma, 0.5, rmsnorm_tiling()), y, x, gamma)
    for row, result in zip(x[:, :27].tolist(), y, strict=True):
        root = math.sqrt(statistics.fmean(value**2 for value in row) + 0.5)
        assert_close(result[:27], [value / root * weight for value, weight in zip(row, gamma.tolist(), strict=False)])


@pytest.mark.parametrize("field", ["s_length", "loop_round", "input_tail_pos", "main_bsh_length", "original_h_length"])
def test_rmsnorm_with_a_tiling_field_left_out(field):
    def body(y, x, gamma):
        adv.rmsnorm(y, x, gamma, 0.5, rmsnorm_tiling(**{field: 0}))

    assert kinds(run_in_ub(body, *np.ones((3, 160), np.float32))) == ["bad-parameter"]


@FLOATS
def test_quant_rounds_each_step_to_float16_and_saturates(dtype):
    x, y = uniform(-90, 90, 2048, dtype), np.zeros(2048, np.int8)
    clean(lambda y, x: adv.quant(y, x, 1.7, 0.9), y, x)

    def half(value):
        return float(np.float16(value))

    assert y.tolist() == [min(max(round(half(half(half(v) * half(1.7)) + half(0.9))), -128), 127) for v in x.tolist()]


def test_quant_config_replaces_the_count():
    y = np.zeros(64, np.int8)
    clean(lambda y, x: adv.quant(y, x, 2.0, 1.0, 64, config=adv.QuantConfig(32, 0, 0, 512)), y, np.ones(64, "f2"))
    assert y.tolist() == [3] * 32 + [0] * 32


FOLDS = {"sum": math.fsum, "mean": statistics.fmean, "prod": math.prod, "max": max, "min": min, "any": any, "all": all}


@pytest.mark.parametrize("name", FOLDS)
@pytest.mark.parametrize("pattern", list(adv.ReducePattern))
def test_reduce_by_pattern(name, pattern):
    x, y = uniform(-2, 2, (3, 8), np.float32), np.full(8, 77, np.float32)
    if name in ("any", "all"):
        x = np.float32([[1, 1, 1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 0, 1, 1, 1]])
    clean(lambda y, x: getattr(adv, f"reduce_{name}")(y, x, [3, 5], pattern), y, x)
    lines = (x[:, :5] if pattern is adv.ReducePattern.AR else x[:, :5].T).tolist()
    assert_close(y, [*map(FOLDS[name], lines)] + [77] * (8 - len(lines)))


@FLOATS
def test_sum_and_mean(dtype):
    x, total, mean = uniform(0, 2, (3, 208), dtype), np.zeros(3, dtype), np.zeros(3, dtype)

    def body(x, total, mean):
        adv.sum(total, x, adv.SumParams(3, 208, 201))
        adv.mean(mean, x, adv.MeanParams(3, 208, 201))

    clean(body, x, total, mean)
    assert_close(total, [*map(math.fsum, x[:, :201].tolist())])
    assert_close(mean, [*map(statistics.fmean, x[:, :201].tolist())])


@pytest.mark.parametrize("last_axis", [True, False])
def test_cumsum(last_axis):
    x, y, last = uniform(0, 2, (3, 8), np.float32), np.zeros((3, 8), np.float32), np.zeros(8, np.float32)
    clean(lambda y, last, x: adv.cumsum(y, last, x, adv.CumSumInfo(3, 8), last_axis=last_axis), y, last, x)
    turn = np.array if last_axis else np.transpose
    assert_close(y, turn([list(itertools.accumulate(line)) for line in turn(x).tolist()]))
    assert (last == y[-1]).all()


@pytest.mark.parametrize(("small", "large"), [((1,), (9,)), ((3, 1), (3, 5)), ((1, 8), (3, 8)), ((2, 3), (2, 3))])
def test_broadcast(small, large):
    x, y = uniform(0, 9, small, np.float32), np.zeros(large, np.float32)
    clean(lambda y, x: adv.broadcast(y, x, large, small), y, x)
    for at in np.ndindex(large):
        assert y[at] == x[tuple(index % extent for index, extent in zip(at, small, strict=True))]


@pytest.mark.parametrize(("count", "written"), [(5, 5), (9, 16), (70, 72)])
def test_arange_writes_whole_blocks_after_the_first(count, written):
    y = np.full(80, -1, np.float32)
    clean(lambda y: adv.arange(y, 3.0, 0.5, count), y)
    assert y.tolist() == [3 + lane / 2 for lane in range(written)] + [-1] * (80 - written)


@FLOATS
def test_extract_splits_records(dtype):
    records = np.zeros(64, np.dtype({"names": ["score", "index"], "formats": [dtype, "u4"], "offsets": [0, 4]}))
    records["score"], records["index"] = uniform(0, 9, 64, dtype), np.arange(64)[::-1]
    scores, indices = np.zeros(64, dtype), np.zeros(64, np.uint32)
    clean(lambda *tensors: adv.extract(*tensors, 2), scores, indices, records.view(dtype))
    assert (scores == records["score"]).all()
    assert (indices == records["index"]).all()


def test_concat_makes_its_destination_name_its_source():
    def body(y, x):
        scores = local(4096, 16)
        adv.concat(scores, x, local(8192, 16), 1)
        asc.adds(y, scores, 0, 16)

    x, y = uniform(0, 9, 16, np.float32), np.zeros(16, np.float32)
    clean(body, y, x)
    assert (x == y).all()


@pytest.mark.parametrize("name", ["Matmul", "TCubeTiling", "MatmulType", "register_matmul", "get_mm_config"])
def test_cube_names_fail_on_use(name):
    with pytest.raises(NotModelledError, match=f"{name} is for the cube unit"):
        getattr(adv, name)(1, a=2)


def test_routines_stay_out_of_asc():
    assert "adv.sin" in INSTRUCTIONS
    assert not [name for name in vars(asc) if "." in name or name == "sin"]
