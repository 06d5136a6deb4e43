from __future__ import annotations

import argparse

from npusim.programs.rms_norm import reference, rms_norm
from npusim.tools.demos.arrays import add_sizes, close_verdict, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, rows=96, width=4096)


def run(options: argparse.Namespace) -> int:
    x, gamma = random_array(options, options.rows, options.width), random_array(options, options.width)
    return close_verdict(rms_norm(x, gamma), reference(x, gamma), "RMS norm")
