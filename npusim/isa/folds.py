"""What reductions share. The hardware sums in a balanced tree of adjacent pairs, rounded at every node."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from npusim.dtypes import Array, DataType
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.extent import Extent
from npusim.isa.halves import widen
from npusim.machine.lanes import Lanes

TYPES = "float16 float32"


class Fold(NamedTuple):
    """`identity` stands in for masked lanes. A sum has no `locate`."""

    identity: float
    locate: Callable[..., Any] | None = None
    zero_sign: Callable[..., Any] = np.all


SUM, MAX, MIN = Fold(0.0), Fold(-np.inf, np.ndarray.argmax, np.all), Fold(np.inf, np.ndarray.argmin, np.any)


# The registers that keep a reduction's result for the scalar unit. Each holds the type and the mark, and then the sum,
# or the fold with each repeat's extreme and index.
SUM_REGISTER, EXTREME_REGISTER = "accumulator", "extreme"


@lru_cache(maxsize=64)
def _tree_levels(dtype: np.dtype[Any], count: int, length: int) -> tuple[Array, list[tuple[Array, Array, Array]]]:
    """An array for the first level of sums, and the operands of each further level."""
    levels = [np.empty(count >> level, dtype) for level in range(1, max(length.bit_length(), 2))]
    return levels[0], [(below[::2], below[1::2], level) for below, level in pairwise(levels)]


def tree_sum(values: Array, length: int, saturating: DataType | None) -> Callable[[], Array]:
    """A function that sums each run of `length`, a power of two, of what `values` then holds."""
    if length == 1:
        return lambda: values
    first, rest = _tree_levels(values.dtype, values.size, length)
    levels, add = [(values[..., ::2], values[..., 1::2], first.reshape(*values.shape[:-1], -1)), *rest], np.add
    sums = levels[-1][2].reshape(-1)

    def run() -> Array:
        for even, odd, out in levels:
            add(even, odd, out)
            if saturating:
                numbers.saturate(out, saturating)
        return sums

    return run


def extremes(fold: Fold, groups: Array) -> tuple[Array, Array]:
    """Each row's extreme and the index of its first occurrence. A NaN wins, and 0.0 is above -0.0."""
    assert fold.locate
    index = fold.locate(widen(groups), axis=1)
    values = groups[np.arange(len(groups)), index]
    if not values.all():
        negative = fold.zero_sign(np.signbit(groups), axis=1, where=groups == 0)
        values = np.where(values == 0, np.where(negative, -0.0, 0.0).astype(values.dtype), values)
    return values, index


@lru_cache(maxsize=64)
def _dense(dtype: np.dtype[Any], count: int) -> Array:
    return np.empty(count, dtype)


class Source:
    """A reduction's source. After `load`, `dense` holds its whole repeats, with the identity in the masked lanes."""

    def __init__(
        self, decoder: Decoder, fold: Fold, extent: Extent, block_stride: int, repeat_stride: int | None
    ) -> None:
        self.dtype: DataType = decoder.arguments["dst"].dtype
        self.lanes = decoder.read("src", extent.lanes(decoder.arguments["src"], block_stride, repeat_stride))
        self.saturating = self.dtype if decoder.modes.saturates and numbers.can_saturate(self.dtype) else None
        self._window, self._subscript = self.lanes.window(decoder.data)
        self._size, self._extent = extent.repeats * extent.width, extent
        self._identity = fold.identity
        if self.dtype.is_int() and fold.identity:
            self._identity = numbers.integer_range(self.dtype)[fold.identity > 0]
        self._positions = slice(extent.total) if extent.total is not None else extent.positions()
        self.is_live = self.lanes.count == self._size and self.lanes.is_dense and self.lanes.dtype == self.dtype.numpy
        self.dense = self._window.reshape(-1) if self.is_live else _dense(self.dtype.numpy, self._size)

    def load(self) -> None:
        if not self.is_live:
            self.dense.fill(self._identity)
            self.dense[self._positions] = self._window[self._subscript]

    def spread(self, values: Any, dtype: type) -> Array:
        """One value per working lane as an array of whole repeats, with zeros in the other lanes."""
        dense: Array = np.zeros(self._size, dtype)
        dense[self._positions] = values
        return dense


def mark_reader(decoder: Decoder, dst: Lanes) -> Callable[[], int]:
    """Gives the mark of a result that was just written, for the register that gets a copy of it."""
    ub, addresses = decoder.cache.ub, dst.addresses().ravel()
    undefined, origin, first = ub.undefined, ub.origin, int(addresses[0])
    if dst.count <= 2 and dst.index is None:
        return lambda: undefined[first] and origin[first] << 8 | 0xFF
    plane = np.frombuffer(undefined, np.uint8)

    def read() -> int:
        worst = int(addresses[plane.take(addresses).argmax()])
        return undefined[worst] and origin[worst] << 8 | 0xFF

    return read
