"""The lessons of `npusim learn`, and the trials that grade them.

A lesson's module is its solution. The starter lacks the lines that end in `# solution`, and has those that begin with
`# starter:`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import NamedTuple

import attrs
import numpy as np

from npusim.dtypes import Array

_STARTER_LINE = re.compile(r"^( *)# starter: (.*\n)", re.MULTILINE)
_SOLUTION_LINE = re.compile(r"^(.*)  # solution\n", re.MULTILINE)


class Trial(NamedTuple):
    """The launch `kernel[blocks](*inputs, output, *sizes)`, and what the output should be."""

    inputs: list[Array]
    expected: Array
    sizes: tuple[int, ...] = ()
    blocks: int = 1


Trials = Callable[[np.random.Generator], Iterator[Trial]]


@attrs.frozen
class Lesson:
    name: str
    idea: str
    trials: Trials
    hint: str
    # The most cycles that any trial may take on the 910b.
    budget: int | None = None

    @property
    def number(self) -> int:
        return LESSONS.index(self) + 1

    @property
    def file_name(self) -> str:
        return f"{self.number:02}_{self.name}.py"

    @property
    def starter(self) -> str:
        return _STARTER_LINE.sub(r"\1\2", _SOLUTION_LINE.sub("", self._source))

    @property
    def solution(self) -> str:
        return _SOLUTION_LINE.sub(r"\1\n", _STARTER_LINE.sub("", self._source))

    @property
    def _source(self) -> str:
        return files(__name__).joinpath(f"{self.name}.py").read_text(encoding="utf-8")


def _floats(rng: np.random.Generator, *shape: int) -> Array:
    return rng.uniform(-1, 1, shape).astype(np.float32)


def _one_length(function: Callable[[Array], Array], length: int, rng: np.random.Generator) -> Iterator[Trial]:
    x = _floats(rng, length)
    yield Trial([x], function(x))


def _any_length(
    function: Callable[[Array], Array], lengths: list[int], rng: np.random.Generator, blocks: int = 1
) -> Iterator[Trial]:
    for length in lengths:
        x = _floats(rng, length)
        yield Trial([x], function(x), (length,), blocks)


def _doubled(x: Array) -> Array:
    return 2 * x


def _power_series(x: Array) -> Array:
    total = x
    for _ in range(32):
        total = total * x + x
    return total


def _ball_queries(rng: np.random.Generator) -> Iterator[Trial]:
    for points, blocks in (10, 3), (1, 1), (256, 8), (77, 5):
        xyz, centres = _floats(rng, 3, points), _floats(rng, blocks, 3)
        idx = np.full((blocks, 5), -1, np.int32)
        for row, centre in zip(idx, centres, strict=True):
            hits = np.flatnonzero(np.square(xyz - centre[:, None]).sum(axis=0) < 1)[:5]
            row[: len(hits)] = hits
        yield Trial([xyz, centres], idx, (points,), blocks)


LESSONS = (
    Lesson(
        "first_copy",
        "data goes from GM to UB, and back",
        partial(_one_length, np.copy, 256),
        "Nothing writes y. After the barrier, call data_copy again, with y_gm as the destination.",
    ),
    Lesson(
        "repeats",
        "the vector unit works 256 bytes at a time",
        partial(_one_length, lambda x: x + 1, 256),
        "A repeat holds 64 float32, so the mask is full already. How many repeats make 256 elements?",
    ),
    Lesson(
        "alignment",
        "operands in UB start on 32 bytes",
        partial(_one_length, np.diff, 65),
        "tile[1:] starts 4 bytes into a block. Shift in GM instead: load x_gm[1:] too, to an aligned place in UB.",
    ),
    Lesson(
        "tails",
        "the last tile is not whole blocks",
        partial(_any_length, _doubled, [1003, 1, 7, 256, 257, 520]),
        "data_copy_pad takes bytes, as DataCopyExtParams(1, count * 4). A load also needs a DataCopyPadExtParams.",
    ),
    Lesson(
        "many_cores",
        "each block takes its own share",
        partial(_any_length, _doubled, [16 * 1024, 1024, 11 * 1024], blocks=8),
        "asc.get_block_idx() is this block, of asc.get_block_num(). Let block b take tiles b, b + 8, b + 16 and so on.",
        budget=4000,
    ),
    Lesson(
        "flags",
        "pipes run side by side until told to wait",
        partial(_any_length, _doubled, [3 * 1024, 1024]),
        "The store must wait for Muls (V_MTE3). And the next load reuses the tile, so it must wait for the store.",
    ),
    Lesson(
        "queues",
        "a queue hands a tile from pipe to pipe",
        partial(_any_length, _doubled, [3 * 1024, 1024]),
        "Treat dst as src is treated: enque it after Muls, deque it before the store, and free it afterwards.",
    ),
    Lesson(
        "double_buffering",
        "two slots keep every pipe busy",
        partial(_any_length, np.abs, [32 * 8192, 3 * 8192]),
        "The second argument of init_buffer is the number of slots. With two, a tile loads while the last is in use.",
        budget=20_000,
    ),
    Lesson(
        "bank_conflicts",
        "where a tensor is decides how fast it is read",
        partial(_one_length, _power_series, 8192),
        "Give each tensor its own 64 KiB. Both instructions read x_local, so move that one on by 8 blocks (256 bytes).",
        budget=12_500,
    ),
    Lesson(
        "ball_query",
        "all of it, in a real operator",
        _ball_queries,
        "Three faults: a rounded load (lesson 4), a load into a plane still in use (6), and a store of 8 for 5 (4, 5).",
    ),
)
