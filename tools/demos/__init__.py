"""The bundled programs on the command line. Each module has `add_arguments(parser)` and `run(options)`."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Callable

from npusim import InputError

DEMOS = {
    "stack_ball_query": "the first points within a radius of each centre, on a lidar-like scene or your .npy files",
    "add": "elementwise addition of any length, single and double buffered",
    "softmax": "softmax along the rows of a matrix",
    "rms_norm": "root-mean-square normalisation of the rows of a matrix",
    "gelu": "the GELU activation, of any length",
    "transpose": "the transpose of a matrix of any shape",
    "top_k": "the largest values in each row of a matrix, and their indices",
    "dynamic_map": "a hash map that grows, in SIMT kernels on the 950",
    "embedding": "a gather of rows from a table",
    "total_sum": "the sum of a whole array, joined across cores with SyncAll",
    "elementwise": "one formula over permuted, broadcast and strided operands, in one launch",
    "graph": "a graph of kernels on several streams, with its plan of events and memory",
    "streams": "uploads, kernels and downloads that overlap on three streams, ordered by events",
}
MOST_ELEMENTS = 1 << 28


def size(text: str) -> int:
    """An argparse type for a number of elements."""
    if not text.isdecimal() or int(text) > MOST_ELEMENTS:
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 to {MOST_ELEMENTS}, not {text!r}")
    return int(text)


def check_size(elements: int, what: str) -> None:
    if elements > MOST_ELEMENTS:
        raise InputError(
            f"{what} would take {elements:,} elements, and the limit for a bundled program is {MOST_ELEMENTS:,}"
        )


def verdict(is_right: bool, what: str) -> int:
    print(f"{what}: {'matches' if is_right else 'DIFFERS FROM'} the NumPy reference")
    return 0 if is_right else 1


def load_demo(name: str, arguments: list[str]) -> Callable[[], int]:
    module = importlib.import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(prog=f"npusim run {name} --", description=DEMOS[name])
    module.add_arguments(parser)
    options = parser.parse_args(arguments)
    return lambda: module.run(options)
