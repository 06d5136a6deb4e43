"""Each program against its reference. A finding raises or fails, so every run here is also a clean one."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from on_chips import on_chip

import npusim
from npusim import InputError
from npusim.programs import add, embedding, gelu, rms_norm, softmax, top_k, total_sum, transpose
from npusim.tools.demos import DEMOS
from support import command, kinds

quick = settings(max_examples=12)
chips = st.sampled_from(["910b", "950", "two cores"])
floats = st.sampled_from(["float16", "float32"])
moved = st.sampled_from(["float16", "float32", "int16", "uint32"])
# Around a block, a repeat and the programs' tiles.
widths = st.one_of(st.integers(0, 200), st.sampled_from([2047, 2048, 2049, 4095, 4096, 4097, 8200]))
lengths = st.one_of(widths, st.integers(0, 70_000))
leading = st.sampled_from([(), (0,), (1,), (5,), (2, 3)])


def random(shape, dtype, scale=3):
    return np.asarray(scale * np.random.default_rng(np.sum(shape, dtype=int)).standard_normal(shape), dtype)


def assert_close(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(result, expected, rtol=max(2e-5, np.finfo(result.dtype).eps), atol=1e-7)


def assert_same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


@quick
@given(chips, lengths, st.sampled_from(["float16", "float32", "int16", "int32"]), st.sampled_from([1, 2]))
def test_add(chip, length, dtype, buffers):
    x, y = random((2, length), dtype)
    assert_same(on_chip(chip, add.add, x, y, buffers), add.reference(x, y))


@quick
@given(chips, leading, widths, floats)
@example("two cores", (5,), 8200, "float16")
def test_softmax(chip, rows, width, dtype):
    x = random((*rows, width), dtype)
    assert_close(on_chip(chip, softmax.softmax, x), softmax.reference(x))


@quick
@given(chips, leading, widths, floats, st.sampled_from([1e-6, 0.5]))
@example("two cores", (5,), 8200, "float16", 1e-6)
@example("950", (5,), 4096, "float32", 0)
def test_rms_norm(chip, rows, width, dtype, epsilon):
    x, gamma = random((*rows, width), dtype, 200), random(width, dtype)  # The squares overflow float16.
    assert_close(on_chip(chip, rms_norm.rms_norm, x, gamma, epsilon), rms_norm.reference(x, gamma, epsilon))


@quick
@given(chips, lengths, floats)
@example("two cores", 40_001, "float32")
def test_gelu(chip, length, dtype):
    x = random(length, dtype)
    assert_close(on_chip(chip, gelu.gelu, x), gelu.reference(x))


def test_gelu_of_known_and_extreme_values():
    x = np.float32([[0, 1, -1], [1e30, -1e30, np.inf]])
    assert_close(gelu.gelu(x), np.float32([[0, 0.841192, -0.158808], [1e30, 0, np.inf]]))


@quick
@given(chips, lengths, floats)
@example("910b", 48 * 8192 + 1, "float16")
@example("950", 72 * 8192, "float32")
def test_total_sum(chip, length, dtype):
    x = np.rint(random(length, dtype))  # Whole numbers add up exactly in any order.
    assert_same(on_chip(chip, total_sum.total_sum, x), total_sum.reference(x))


@quick
@given(chips, st.integers(0, 200), st.integers(0, 200), moved)
@example("two cores", 129, 191, "float32")
@example("950", 191, 129, "float16")
@example("910b", 1, 1, "int16")
def test_transpose(chip, height, width, dtype):
    x = np.arange(height * width).reshape(height, width).astype(dtype)
    assert_same(on_chip(chip, transpose.transpose, x), transpose.reference(x))


@quick
@given(chips, leading, widths, floats, st.floats(0, 1))
@example("two cores", (3,), 8200, "float32", 1)
@example("950", (2,), 4097, "float16", 0.01)
def test_top_k(chip, rows, width, dtype, share):
    x = random((*rows, width), dtype, 30).round() + 0.5  # Many ties.
    k = round(share * min(width, top_k.TILE))
    for result, expected in zip(on_chip(chip, top_k.top_k, x, k), top_k.reference(x, k), strict=True):
        assert_same(result, expected)


def test_top_k_tells_minus_infinity_from_padding():
    values, indices = top_k.top_k(np.float32([-np.inf, 2, -np.inf, np.inf]), 4)
    assert (values.tolist(), indices.tolist()) == ([np.inf, 2, -np.inf, -np.inf], [3, 1, 0, 2])


@quick
@given(chips, leading, widths, moved, st.sampled_from(["int32", "int64"]))
@example("two cores", (2100,), 3, "float16", "int64")
@example("two cores", (5, 9), 1000, "float32", "int32")
@example("950", (3,), 17_000, "float32", "int32")
def test_embedding(chip, shape, width, dtype, index_type):
    table = np.arange(7 * width).reshape(7, width).astype(dtype)
    indices = np.random.default_rng(0).integers(7, size=shape, dtype=index_type)
    assert_same(on_chip(chip, embedding.embedding, table, indices), embedding.reference(table, indices))


X = np.ones((2, 5), np.float32)


@pytest.mark.parametrize(
    ("program", "arguments", "message"),
    [
        (add.add, (X, X[0]), "one shape"),
        (add.add, (X, X.astype("float16")), "y must be float32"),
        (add.add, (X, X, 3), "buffers must be 1 or 2"),
        (softmax.softmax, (X[0, 0],), "at least one dimension"),
        (gelu.gelu, (X.astype("float64"),), "float16 or float32, not float64"),
        (total_sum.total_sum, (np.broadcast_to(X[0, 0], 2**31),), "too many"),
        (rms_norm.rms_norm, (X, X[0, :4]), "each of the 5 columns"),
        (rms_norm.rms_norm, (X, X[0].astype("float16")), "gamma, like x, must be float32"),
        (rms_norm.rms_norm, (X, X[0], -1), "epsilon"),
        (rms_norm.rms_norm, (X, X[0], np.nan), "epsilon"),
        (transpose.transpose, (X[0],), "2 dimensions"),
        (top_k.top_k, (X, 6), "from 0 to 5, the length of a row"),
        (top_k.top_k, (X, 1.5), "integer"),
        (top_k.top_k, (np.ones(3000, "float32"), 2049), "from 0 to 2048"),
        (top_k.top_k, (X * np.nan, 1), "NaN"),
        (embedding.embedding, (X, [0, 2]), "has 2, but the table has 2 rows"),
        (embedding.embedding, (X, -1), "has -1"),
        (embedding.embedding, (X, [0.5]), "int32 or int64"),
        (embedding.embedding, (np.ones((1, 2**16), "float16"), np.zeros(2**15, "int32")), "the result has"),
    ],
)
def test_bad_input_is_refused(program, arguments, message):
    with pytest.raises(InputError, match=message):
        program(*arguments)


@pytest.mark.parametrize("chip", ["910a", "310p"])
@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        (add.add, (X, X)),
        (softmax.softmax, (X,)),
        (rms_norm.rms_norm, (X, X[0])),
        (gelu.gelu, (X,)),
        (total_sum.total_sum, (X,)),
        (transpose.transpose, (X,)),
        (top_k.top_k, (X, 2)),
        (embedding.embedding, (X, [1])),
    ],
)
def test_a_chip_without_what_a_program_needs_says_only_that(chip, program, arguments):
    with npusim.Device(chip, on_error="collect") as device:
        program(*arguments)
    assert kinds(device.report) == ["unsupported"]


@pytest.mark.parametrize("demo", DEMOS)
@pytest.mark.parametrize("options", [(), ("--chip", "950", "--", "--dtype", "float16")])
def test_demo(demo, options):
    outcome = command("run", demo, *options[: 2 if demo == "graph" else None])  # Its types are in its file.
    assert outcome.status == 0
    assert "matches the NumPy reference" in outcome.out
    assert "no findings" in outcome.err
