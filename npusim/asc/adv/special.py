"""Functions of float64 arrays that NumPy lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.dtypes import Array


def _lanewise(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.tolist()), np.float64, len(x))


erf, erfc = _lanewise(math.erf), _lanewise(math.erfc)
lgamma = _lanewise(lambda x: math.inf if x <= 0 and x % 1 == 0 else math.lgamma(x))


def digamma(x: Array) -> Any:
    """By reflection to positive arguments, ten steps of the recurrence, and then the asymptotic series."""
    mirrored = np.where(x < 0, 1 - x, x)
    far = mirrored + 10
    series = np.polyval([1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0], far**-2)
    value = np.log(far) - 0.5 / far - series - sum(1 / (mirrored + step) for step in range(10))
    fraction = x - np.rint(x)
    return np.where(x < 0, np.where(fraction == 0, np.nan, value - np.pi / np.tan(np.pi * fraction)), value)


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def gelu(x: Array) -> Any:
    """The tanh approximation, which is how the vendor defines it."""
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def taylor_exp(x: Array, terms: int) -> Any:
    """exp of the whole part, times `terms` terms of the series for the fraction."""
    whole = np.floor(x)
    fraction = np.where(np.isfinite(x), x - whole, 0)
    return np.exp(whole) * np.polyval([1 / math.factorial(n) for n in reversed(range(terms))], fraction)


def integer_power(base: Array, exponent: Array) -> Any:
    """Wraps on overflow. A negative exponent gives the reciprocal truncated toward zero."""
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)
