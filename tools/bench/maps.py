"""Both sides insert the same random keys, and then find them all."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from npusim import Device
from npusim.dtypes import Array
from npusim.runtime.dynamic_map import DynamicMap
from npusim.tools.bench import Row


def _use_map(keys: Array, values: Array, batches: int) -> None:
    with Device("950"):
        table = DynamicMap(40_000, keys.dtype, values.dtype)
        for some_keys, some_values in zip(np.array_split(keys, batches), np.array_split(values, batches), strict=True):
            table.insert(some_keys, some_values)
        np.testing.assert_array_equal(table.find(keys), values)


def _use_dict(keys: list[int], values: list[int]) -> None:
    """The quickest way that Python has. Making its integers is not counted."""
    table = dict(zip(keys, values, strict=True))
    list(map(table.get, keys))


def rows() -> Iterator[Row]:
    for size, batches in (1_000_000, 1), (1_000_000, 100), (10_000_000, 1):
        keys = np.random.default_rng(0).choice(1 << 31, size, replace=False).astype(np.uint32)
        values = np.arange(size, dtype=np.uint32)
        ours, theirs = partial(_use_map, keys, values, batches), partial(_use_dict, keys.tolist(), values.tolist())
        yield Row(f"{size:,} keys, {size // batches:,} at a time", ours, theirs, rounds=1)
