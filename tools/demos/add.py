from __future__ import annotations

import argparse

import numpy as np

from npusim import current_device
from npusim.programs.add import add, reference
from npusim.tools.demos import size, verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--length", type=size, default=100_003, help="elements (default: %(default)s)")
    parser.add_argument("--dtype", type=str.lower, choices=["float32", "float16"], default="float32")
    parser.add_argument("--buffers", type=int, choices=[1, 2], help="run only this one of single and double buffering")


def run(options: argparse.Namespace) -> int:
    ramp = np.arange(options.length)
    x, y = np.sin(ramp).astype(options.dtype), np.cos(ramp).astype(options.dtype)
    status = 0
    for buffers in [options.buffers] if options.buffers else [1, 2]:
        is_right = np.array_equal(add(x, y, buffers), reference(x, y))
        cycles = sum(launch.cycles for launch in current_device().report.launches[-1:])
        status |= verdict(
            is_right, f"{options.length:,} elements, {['single', 'double'][buffers - 1]} buffered, {cycles:,} cycles"
        )
    return status
