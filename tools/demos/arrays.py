"""What the demos on random arrays share."""

from __future__ import annotations

import argparse
import math

import numpy as np

from npusim.dtypes import Array
from npusim.tools.demos import check_size, size, verdict


def add_sizes(parser: argparse.ArgumentParser, **defaults: int) -> None:
    """An option for each size, and `--dtype`."""
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=size, default=default, help="(default: %(default)s)")
    parser.add_argument("--dtype", type=str.lower, choices=["float32", "float16"], default="float32")


def random_array(options: argparse.Namespace, *shape: int) -> Array:
    check_size(math.prod(shape), "the input")
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32).astype(options.dtype)


def describe(x: Array) -> str:
    return f"{' x '.join(f'{length:,}' for length in x.shape)} {x.dtype}"


def close_verdict(result: Array, expected: Array, name: str) -> int:
    """For a result that is rounded from float32 work."""
    precision = np.finfo(result.dtype)
    is_right = np.allclose(
        result, expected, rtol=max(1e-5, 2 * precision.eps), atol=precision.smallest_subnormal + 1e-12
    )
    return verdict(is_right, f"{name} of {describe(result)}")
