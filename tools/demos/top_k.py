from __future__ import annotations

import argparse

import numpy as np

from npusim.programs.top_k import reference, top_k
from npusim.tools.demos import verdict
from npusim.tools.demos.arrays import add_sizes, describe, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, rows=48, width=5000, k=50)


def run(options: argparse.Namespace) -> int:
    x = random_array(options, options.rows, options.width)
    is_right = all(map(np.array_equal, top_k(x, options.k), reference(x, options.k)))
    return verdict(is_right, f"top {options.k} in each row of {describe(x)}")
