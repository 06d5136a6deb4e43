"""The cases of a sweep: which to try, and which are smaller than a given one."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name bfloat16, in each worker too.
import numpy as np

from npusim import dtypes
from npusim.chips import Chip, load_chip
from npusim.errors import InputError

BLOCK_BYTES, REPEAT_BYTES = 32, 256
EDGE_SHARE = 0.8
# Shrinking tries each of a size's first values, so that it finds the least with any remainder modulo 32 bytes.
FIRST_VALUES = 34

# A case, as the position of its value on each axis.
Point = tuple[int, ...]


def _type_name(dtype: Any) -> str:
    try:
        return (dtype.numpy if isinstance(dtype, dtypes.DataType) else np.dtype(dtype)).name
    except TypeError:
        raise InputError(f"dtype: {dtype!r} is no NumPy type") from None


def _axis(name: str, given: Any) -> Sequence[Any]:
    """A range for a size, and a list for anything else."""
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if isinstance(values, int | np.integer) and not isinstance(values, bool):
        values = range(int(values), int(values) + 1)
    values = values if isinstance(values, range | list | tuple) else [values]
    if not values:
        raise InputError(f"{name} has no values: {given!r}")
    if name == "cores" and not all(isinstance(count, int | np.integer) and count > 0 for count in values):
        raise InputError(f"cores must be positive integers, not {given!r}")
    if isinstance(values, range) and name != "chip":
        return values if values.step > 0 else values[::-1]
    return [_type_name(value) for value in values] if name == "dtype" else list(values)


def _edges(given: Any) -> list[int]:
    edges = np.ravel(given).tolist()
    if not all(isinstance(edge, int) and edge > 0 for edge in edges):
        raise InputError(f"edges must be positive integers, not {given!r}")
    return list(edges)


class Space:
    def __init__(self, axes: dict[str, Any], edges: Sequence[int], default_chip: Chip) -> None:
        self.axes = {name: _axis(name, given) for name, given in axes.items()}
        self.sizes = [name for name, values in self.axes.items() if isinstance(values, range) and name != "cores"]
        self._edges = _edges(edges)
        chips = self.axes.get("chip", [default_chip])
        self._chips = [chip if isinstance(chip, Chip) else load_chip(str(chip)) for chip in chips]

    def chip(self, point: Point) -> Chip:
        return self._chips[dict(zip(self.axes, point, strict=True)).get("chip", 0)]

    def case(self, point: Point) -> dict[str, Any]:
        case = {name: values[at] for (name, values), at in zip(self.axes.items(), point, strict=True)}
        if "cores" in case:
            case["cores"] = min(case["cores"], self.chip(point).vector_cores)
        return case

    def _edge_families(self, point: Point, values: range) -> list[list[int]]:
        """For each kind of boundary, the positions at and next to it."""
        case = self.case(point)
        element = np.dtype(case.get("dtype", "float32")).itemsize
        block, repeat = max(BLOCK_BYTES // element, 1), REPEAT_BYTES // element
        cores = case.get("cores", self.chip(point).vector_cores)
        tiles = self._edges or [1 << power for power in range(7, values[-1].bit_length())]
        families = [
            [values[0], block, 2 * block, repeat],
            [cores, 2 * cores, cores * block],
            [*tiles, *(2 * tile for tile in tiles), *(cores * tile for tile in tiles)],
        ]
        positions = (
            {(edge - values.start) // values.step + offset for edge in family for offset in (-1, 0, 1)}
            for family in families
        )
        inside = (sorted(at for at in family if 0 <= at < len(values)) for family in positions)
        return [family for family in inside if family]

    def _draws(self, rng: random.Random) -> Iterator[Point]:
        def dealt(count: int) -> Iterator[int]:
            """Every choice comes once before any comes twice."""
            while True:
                yield from rng.sample(range(count), count)

        def size(point: Point, values: range) -> int:
            if rng.random() < EDGE_SHARE:
                return rng.choice(rng.choice(self._edge_families(point, values)))
            return rng.randrange(len(values))

        decks = [itertools.repeat(0) if name in self.sizes else dealt(len(each)) for name, each in self.axes.items()]
        for point in zip(*decks, strict=True):
            yield tuple(
                size(point, values) if name in self.sizes and isinstance(values, range) else at
                for (name, values), at in zip(self.axes.items(), point, strict=True)
            )

    def sample(self, count: int, seed: int) -> list[Point]:
        """All cases if there are no more than `count`; or else the least, the greatest, and a draw."""
        lengths = [len(values) for values in self.axes.values()]
        if math.prod(lengths) <= count:
            return list(itertools.product(*map(range, lengths)))
        ends = [(0,) * len(lengths), tuple(length - 1 for length in lengths)]
        points: dict[Point, None] = {}
        draws = itertools.chain(ends, self._draws(random.Random(seed)))
        while len(points) < count:
            points[next(draws)] = None
        return list(points)

    def smaller(self, point: Point, axis: int) -> Iterator[Point]:
        """Cases that are less on one axis, least first. Halving the way back finds a threshold in a few rounds."""
        at, values = point[axis], list(self.axes.values())[axis]
        positions = {*range(FIRST_VALUES), *(at - (at >> shift) for shift in range(at.bit_length()))}
        if isinstance(values, range):
            positions.update(*self._edge_families(point, values), [at - BLOCK_BYTES])
        for position in sorted(each for each in positions if 0 <= each < at):
            yield (*point[:axis], position, *point[axis + 1 :])
