"""The host time of `elementwise`, by the layout of its operands."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from npusim.dtypes import Array
from npusim.runtime.acltensor import elementwise
from npusim.tools.bench import Row, Run
from npusim.tools.bench.workloads import BLOCKS, WORKLOADS

SIDE = 2048


def _random(*shape: int, dtype: str = "float32") -> Array:
    return np.random.default_rng(0).random(shape, np.float32).astype(dtype)


def _add(equation: str, a: Array, b: Array, **options: Any) -> Run:
    """Into an array that exists, as the add-large workload does."""
    run = partial(elementwise, equation, a, b, ops="add", **options)
    return partial(run, out=run())


def _against_add_large() -> tuple[Run, Run]:
    kernel, _, _, tiles, width = WORKLOADS["add-large"]
    a, b, c = (_random(tiles * width) for _ in range(3))
    return _add("i,i->i", a, b), partial(kernel[BLOCKS], a, b, c, tiles // BLOCKS, width)


def _shapes(a: Array, b: Array) -> Iterator[tuple[str, Run]]:
    """Each has about as many elements as `a`."""
    half_a, half_b, rank_6 = a.astype(np.float16), b.astype(np.float16), (16, 8, 16, 16, 8, 16)
    yield "transposing", _add("ij,ji->ij", a, b)
    yield "transposing, 2039 x 2053", _add("ij,ji->ij", _random(2039, 2053), _random(2053, 2039))
    yield "float16", _add("ij,ij->ij", half_a, half_b)
    yield "float16, transposing", _add("ij,ji->ij", half_a, half_b)
    yield "float16, scaled", _add("ij,ij->ij", half_a, half_b, scales=[2, 3])
    yield "broadcast row", _add("ij,j->ij", a, b[0])
    yield "broadcast column", _add("ij,i->ij", a, b[0])
    yield "outer sum", _add("i,j->ij", a[0], b[0])
    yield "n x 3, broadcast row", _add("ij,j->ij", _random(a.size // 3, 3), b[0, :3])
    yield "n x 3, transposing", _add("ij,ji->ij", _random(a.size // 3, 3), _random(3, a.size // 3))
    yield "3 x n, transposing", _add("ij,ji->ij", _random(3, a.size // 3), _random(a.size // 3, 3))
    yield "n x 2 x 2, transposing", _add("nij,nji->nij", a.reshape(-1, 2, 2), b.reshape(-1, 2, 2))
    yield "every second element", _add("ij,ij->ij", a, _random(SIDE, 2 * SIDE)[:, ::2])
    yield "reversed", _add("ij,ij->ij", a, b[::-1, ::-1])
    yield "rank 6, modes reversed", _add("ijklmn,nmlkji->ijklmn", a.reshape(rank_6), b.reshape(rank_6))
    yield "rank 6, shuffled", _add("ijklmn,kmnijl->ijklmn", a.reshape(rank_6), b.reshape(rank_6))
    yield "rank 6 of 13, both permuted", _add("lnjmik,kimjnl->ijklmn", _random(*[13] * 6), _random(*[13] * 6))


def rows() -> Iterator[Row]:
    yield Row("contiguous, 2^24 elements / add-large", *_against_add_large())
    a, b = _random(SIDE, SIDE), _random(SIDE, SIDE)
    contiguous = _add("ij,ij->ij", a, b)
    for name, run in _shapes(a, b):
        yield Row(name, run, contiguous, rounds=3)
