from __future__ import annotations

import argparse

from npusim.programs.gelu import gelu, reference
from npusim.tools.demos.arrays import add_sizes, close_verdict, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, length=1_000_003)


def run(options: argparse.Namespace) -> int:
    x = random_array(options, options.length)
    return close_verdict(gelu(x), reference(x), "GELU")
