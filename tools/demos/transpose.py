from __future__ import annotations

import argparse

import numpy as np

from npusim.programs.transpose import reference, transpose
from npusim.tools.demos import verdict
from npusim.tools.demos.arrays import add_sizes, describe, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, rows=700, width=1001)


def run(options: argparse.Namespace) -> int:
    x = random_array(options, options.rows, options.width)
    return verdict(np.array_equal(transpose(x), reference(x)), f"transpose of {describe(x)}")
