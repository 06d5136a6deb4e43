"""`elementwise` against NumPy. No run may leave a finding of any kind, even without auto-sync."""

import ml_dtypes
import numpy as np
import pytest

import npusim
from npusim.runtime import elementwise, to_device
from npusim.runtime.acltensor import Operator, Plan, TensorDescriptor, operation_for

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(np.float16), BFLOAT16, np.dtype(np.float32)]
TYPES = [*FLOATS, np.dtype(np.int32)]
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "div": np.divide,
    "pow": np.power,
}
INTEGER_UNARY = {
    "identity": np.positive,
    "conj": np.conj,
    "neg": np.negative,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "ceil": lambda x: -(-x // 1),
    "floor": lambda x: x // 1,
}
UNARY = {
    **INTEGER_UNARY,
    **{name: getattr(np, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "rcp": np.reciprocal,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}


@pytest.fixture(params=["910b", "950"])
def device(request):
    with npusim.Device(request.param, auto_sync=False) as device:
        yield device
    assert not device.report.findings


def values(rng, shape, dtype):
    if dtype == np.int32:
        return rng.integers(-(2**31), 2**31, shape, np.int32)
    return rng.uniform(-2, 2, shape).astype(dtype)


def scattered(rng, shape, dtype):
    """A view with its axes in any order in memory, and with steps, reversals and margins."""
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 1, -1, 2, -3, 11 if len(shape) < 3 else 1], len(shape))
    margins = rng.choice([0, 0, 0, 1, 5 if len(shape) < 5 else 0], len(shape))
    lengths = np.array(shape, int) * abs(steps)
    whole = values(rng, (lengths + margins)[order], dtype).transpose(np.argsort(order))
    return whole[(*map(slice, lengths), ...)][(*(slice(None, None, step) for step in steps), ...)]


def aligned(x, term, modes):
    """With the output's axes, in a type that is wide enough for the reference."""
    x = np.einsum(f"{term}->{''.join(mode for mode in modes if mode in term)}", x.astype(f"{'fi'[x.dtype == 'i4']}4"))
    return np.expand_dims(x, [axis for axis, mode in enumerate(modes) if mode not in term])


def random_shape(rng, rank, size):
    shares = rng.dirichlet(np.ones(rank))
    return [max(1, round(size**share)) for share in shares]


def check_random_case(seed, size):
    rng = np.random.default_rng(seed)
    rank, arity, dtype = seed % 6 + 1, rng.integers(2, 4), TYPES[rng.integers(4)]
    modes, shape = "ijklmn"[:rank], random_shape(rng, rank, size)
    if rng.random() < 0.05:
        shape[rng.integers(rank)] = 0
    terms = ["".join(mode for mode in rng.permutation(list(modes)) if rng.random() < 0.8) for _ in range(arity)]
    inputs = [scattered(rng, [shape[modes.index(mode)] for mode in term], dtype) for term in terms]
    ops = rng.choice(["add", "sub", "mul", "max", "min"], arity - 1).tolist()
    unary = rng.choice(["identity", "identity", "neg", "abs", "relu", "floor"], arity).tolist()
    scales = rng.choice([1, 1, -3, 2], arity).tolist()
    out = scattered(rng, shape, dtype) if rng.random() < 0.3 or set(modes) - set("".join(terms)) else None
    before = None if out is None else out.base.copy()

    result = elementwise(f"{','.join(terms)}->{modes}", *inputs, ops=ops, unary=unary, scales=scales, out=out)

    with np.errstate(over="ignore"):
        parts = [aligned(x, term, modes) for x, term in zip(inputs, terms, strict=True)]
        parts = [
            UNARY[name](x).astype(x.dtype) * x.dtype.type(k) for x, name, k in zip(parts, unary, scales, strict=True)
        ]
        expected = parts[0]
        for op, part in zip(ops, parts[1:], strict=True):
            expected = BINARY[op](expected, part)
    assert (result.shape, result.dtype) == (tuple(shape), dtype)
    assert (result == expected.astype(dtype)).all()
    if out is not None:
        assert np.count_nonzero(out.base != before) <= out.size


@pytest.mark.parametrize("seed", range(60))
def test_random_layouts_give_numpys_bits(device, seed):
    check_random_case(seed + 60 * (device.chip.name == "950"), [40, 900, 20_000][seed // 6 % 3])


@pytest.mark.parametrize("seed", range(18))
def test_random_strides_on_device_arrays(device, seed):
    rng = np.random.default_rng([seed, device.chip.arch])
    modes, dtype = "ijklmn"[: seed % 6 + 1], TYPES[rng.integers(4)]
    shape, term = random_shape(rng, len(modes), 9000), "".join(rng.permutation(list(modes)))
    views = [scattered(rng, [shape[modes.index(mode)] for mode in each], dtype) for each in (modes, term, modes)]
    a, b, d = (TensorDescriptor(x.shape, dtype, np.array(x.strides) // x.itemsize) for x in views)
    plan = Plan(operation_for(f"{modes},{term}->{modes}", a, b, ops="max", output=d))
    # Each view starts at the lowest address of the array that it was cut from, or a little above it.
    starts = [
        (x.ctypes.data - x.base.ctypes.data) // x.itemsize - t.origin for x, t in zip(views, (a, b, d), strict=True)
    ]
    *inputs, out = (to_device(x.base.ravel()[start:]) for x, start in zip(views, starts, strict=True))
    plan.execute(*inputs, out=out)
    views[2][...] = np.maximum(aligned(views[0], modes, modes), aligned(views[1], term, modes))
    assert (out.copy_to_host() == views[2].base.ravel()[starts[2] :]).all()


def assert_close(result, expected):
    precision = ml_dtypes.finfo(result.dtype)
    rounded = expected.astype(result.dtype).astype(np.float64)
    np.testing.assert_allclose(result.astype(np.float64), rounded, rtol=2 * float(precision.eps), atol=1e-7)


def test_the_references_cover_every_operator():
    assert {operator.label for operator in Operator} == {*UNARY, *BINARY}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_operator_on_floats(device, dtype):
    a, b = values(np.random.default_rng(0), (2, 7, 19), dtype)
    wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(all="ignore"):
        for name, function in UNARY.items():
            assert_close(
                elementwise("ij,ij->ji", a, b, ops="mul", unary=[name, "abs"]).T, function(wide_a) * abs(wide_b)
            )
        for name, function in BINARY.items():
            assert_close(elementwise("ij,ij->ij", a, b, ops=name), function(wide_a, wide_b))


def test_every_integer_operator_is_exact(device):
    a, b = values(np.random.default_rng(0), (2, 99), np.int32)
    a[:2], b = (-(2**31), 2**31 - 1), b % 40
    for name, function in INTEGER_UNARY.items():
        result = elementwise("i,i->i", a, b, ops="add", unary=[name, "identity"], scales=[2**24 + 1, 1])
        assert (result == function(a) * np.int32(2**24 + 1) + b).all(), name
    for name in sorted(BINARY.keys() - {"div"}):
        assert (elementwise("i,i->i", a, b, ops=name) == BINARY[name](a, b)).all(), name


def test_a_trinary_formula_with_scales_on_many_cores(device):
    rng = np.random.default_rng(1)
    a, b, c = (rng.random(shape, np.float32) for shape in ((37, 50, 61), (61, 37), 50))
    d = elementwise("ijk,ki,j->ijk", a, b, c, ops=["mul", "max"], unary=["exp", "identity", "sqrt"], scales=[1, 0.5, 2])
    np.testing.assert_allclose(d, np.maximum(np.exp(a) * (0.5 * b.T[:, None]), 2 * np.sqrt(c)[:, None]), rtol=1e-6)
    assert device.report.launches[0].blocks > 16


def test_intermediate_values_have_the_range_of_float32(device):
    x = np.full(5, 300, np.float16)
    assert (elementwise("i,i,i->i", x, x, x, ops=["mul", "div"]) == 300).all()


def test_floats_of_different_types_give_float32(device):
    rng = np.random.default_rng(2)
    a, b, c = (values(rng, (9, 9), dtype) for dtype in FLOATS)
    result = elementwise("ij,ji,ij->ij", a, b, c, ops=["add", "mul"])
    assert result.dtype == np.float32
    assert (result == (a.astype(np.float32) + b.T.astype(np.float32)) * c).all()


def test_diagonals_windows_scalars_and_other_byte_orders(device):
    x = np.arange(10_000, dtype=np.float32)
    square, windows = x.reshape(100, 100), np.lib.stride_tricks.sliding_window_view(x, 3)
    assert (elementwise("ii,i->i", square, x[:100], ops="sub") == np.diag(square) - x[:100]).all()
    assert (elementwise("ij, -> ji", windows, np.float32(2), ops="MUL") == windows.T * 2).all()
    assert (
        elementwise("i,i->i", np.broadcast_to(x[5], x.shape), x.astype(">f4")[::-1], ops="add") == 5 + x[::-1]
    ).all()
    scalar = elementwise(",->", np.float32(2), np.array(3, np.float32), ops="pow")
    assert (scalar.shape, scalar) == ((), 8)


def test_a_host_output_may_overlap_its_inputs(device):
    x = np.arange(200 * 200, dtype=np.int32).reshape(200, 200)
    expected = x - x.T
    assert elementwise("ij,ji->ij", x, x, ops="sub", out=x) is x
    assert (x == expected).all()
