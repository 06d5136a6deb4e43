from __future__ import annotations

import argparse

from npusim.programs.softmax import reference, softmax
from npusim.tools.demos.arrays import add_sizes, close_verdict, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, rows=96, width=1000)


def run(options: argparse.Namespace) -> int:
    x = random_array(options, options.rows, options.width)
    return close_verdict(softmax(x), reference(x), "softmax")
