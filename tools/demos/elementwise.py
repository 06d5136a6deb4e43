from __future__ import annotations

import argparse

import numpy as np

from npusim.runtime.acltensor import elementwise
from npusim.tools.demos import check_size
from npusim.tools.demos.arrays import add_sizes, close_verdict, random_array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sizes(parser, batch=60, rows=70, width=101)


def run(options: argparse.Namespace) -> int:
    i, j, k = options.batch, options.rows, options.width
    check_size(i * j * k, "the result")
    a, b, c = random_array(options, i, j, k), random_array(options, k, i), np.abs(random_array(options, 2 * j))[::2]
    d = elementwise("ijk,ki,j->ijk", a, b, c, ops=["mul", "max"], unary=["exp", "identity", "sqrt"], scales=[1, 0.5, 2])
    a, b, c = (x.astype(np.float64) for x in (a, b, c))
    expected = np.maximum(np.exp(a) * 0.5 * b.T[:, None, :], 2 * np.sqrt(c)[:, None])
    return close_verdict(d, expected, "d[i,j,k] = max(exp(a[i,j,k]) * 0.5 b[k,i], 2 sqrt(c[j]))")
