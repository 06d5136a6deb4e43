from __future__ import annotations

import argparse

import numpy as np

from npusim.programs.softmax import reference, softmax
from npusim.tools.demos import check_size, size, verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=size, default=96, help="(default: %(default)s)")
    parser.add_argument("--width", type=size, default=1000, help="(default: %(default)s)")
    parser.add_argument("--dtype", type=str.lower, choices=["float32", "float16"], default="float32")


def run(options: argparse.Namespace) -> int:
    check_size(options.rows * options.width, "the matrix")
    x = np.random.default_rng(0).standard_normal((options.rows, options.width), np.float32).astype(options.dtype)
    precision = np.finfo(x.dtype)
    is_right = np.allclose(
        softmax(x), reference(x), rtol=max(1e-5, 2 * precision.eps), atol=precision.smallest_subnormal
    )
    return verdict(is_right, f"softmax of {options.rows} x {options.width} {options.dtype}")
