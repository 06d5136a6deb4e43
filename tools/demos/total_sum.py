from __future__ import annotations

import argparse

import numpy as np

from npusim.programs.total_sum import reference, total_sum
from npusim.tools.demos import verdict
from npusim.tools.demos.arrays import add_sizes, describe, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, length=1_000_003)


def run(options: argparse.Namespace) -> int:
    x = random_array(options, options.length)
    total = total_sum(x)
    is_right = abs(total - reference(x)) <= 1e-6 * np.abs(x).sum(dtype=np.float64)
    return verdict(bool(is_right), f"sum of {describe(x)}, {total:.6g}")
