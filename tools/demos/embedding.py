from __future__ import annotations

import argparse

import numpy as np

from npusim import InputError
from npusim.programs.embedding import embedding, reference
from npusim.tools.demos import check_size, verdict
from npusim.tools.demos.arrays import add_sizes, describe, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, rows=5000, width=300, lookups=2048)


def run(options: argparse.Namespace) -> int:
    if not options.rows:
        raise InputError("the table needs at least one row")
    check_size(options.lookups * options.width, "the result")
    table = random_array(options, options.rows, options.width)
    indices = np.random.default_rng(0).integers(options.rows, size=options.lookups)
    is_right = np.array_equal(embedding(table, indices), reference(table, indices))
    return verdict(is_right, f"{options.lookups:,} rows of {describe(table)}")
