import numpy as np
import pytest
from vector_support import assert_same, run_clean

from npusim import asc
from npusim.isa import halves

EVERY_HALF = np.arange(65536, dtype=np.uint16).view(np.float16)


@pytest.fixture(autouse=True, params=["NumPy", "compiled"])
def converter(request, monkeypatch):
    converter = halves._Converter()
    converter.lanes = halves._PATIENCE if request.param == "compiled" else -(1 << 40)
    monkeypatch.setattr(halves, "_converter", converter)
    with np.errstate(all="ignore"):
        yield
    assert (converter.loops is None) == (request.param == "NumPy")


def test_conversions_at_every_value_and_tie():
    wide = EVERY_HALF.astype(np.float32)
    assert_same(halves.widen(EVERY_HALF), wide)
    ties = (wide[:-1] + wide[1:]) / 2
    values = np.concatenate([wide, ties, np.nextafter(ties, 0 * ties), np.nextafter(ties, 2 * ties), wide * 1e4])
    out = np.empty(len(values), np.float16)
    halves.narrow(values, out)
    assert_same(out, values.astype(np.float16))


@pytest.mark.parametrize("operation", [np.add, np.subtract, np.multiply, np.divide])
def test_arithmetic_rounds_once(operation):
    other, out = np.random.default_rng(0).permutation(EVERY_HALF), EVERY_HALF.copy()
    halves.apply(operation, out, other, out=out)
    assert_same(out, operation(EVERY_HALF, other, dtype=np.float64).astype(np.float16))


def test_long_instructions_in_place_and_with_gaps():
    def body(x, y):
        asc.mul(x, x, y, 4096)
        asc.adds(x, x, 0.1, 100, 32, asc.UnaryRepeatParams())
        asc.cast(y.reinterpret_cast(asc.float32), y[2048:], asc.RoundMode.CAST_NONE, 2048)

    x, y = np.random.default_rng(1).standard_normal((2, 4096)).astype(np.float16)
    product, widened = x * y, y[2048:].astype(np.float32)
    product.reshape(32, 128)[:, :100] += np.float16(0.1)
    run_clean(body, x, y)
    assert_same(x, product)
    assert_same(y.view(np.float32), widened)
