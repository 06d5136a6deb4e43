"""Times DynamicMap against a dict: `python -m npusim.tools.bench_maps [KEYS ...]`.

Both insert the same random keys and then find them all. Times are CPU seconds, and every check is on.
"""

from __future__ import annotations

import argparse
import resource
import sys
import time

import numpy as np

import npusim
from npusim.dtypes import Array
from npusim.runtime.dynamic_map import DynamicMap


def time_map(keys: Array, values: Array, batches: int) -> float:
    start = time.process_time()
    with npusim.Device("950"):
        table = DynamicMap(40_000, keys.dtype, values.dtype)
        for some_keys, some_values in zip(np.array_split(keys, batches), np.array_split(values, batches), strict=True):
            table.insert(some_keys, some_values)
        found = table.find(keys)
    seconds = time.process_time() - start
    if not np.array_equal(found, values):
        sys.exit("the map gave wrong values")
    return seconds


def time_dict(keys: list[int], values: list[int]) -> float:
    """The quickest way that Python has. Making its integers is not counted."""
    start = time.process_time()
    table = dict(zip(keys, values, strict=True))
    list(map(table.get, keys))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1_000_000, 10_000_000], metavar="KEYS")
    parser.add_argument("--dtype", choices=["uint32", "uint64"], default="uint32")
    parser.add_argument("--batches", type=int, default=1, help="insert in this many calls")
    options = parser.parse_args()
    for size in sorted(options.sizes):
        keys = np.random.default_rng(0).choice(1 << 31, size, replace=False).astype(options.dtype)
        values = np.arange(size, dtype=options.dtype)
        ours = time_map(keys, values, options.batches)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (30 if sys.platform == "darwin" else 20))
        theirs = time_dict(keys.tolist(), values.tolist())
        print(f"{size:,} keys: {ours:.2f} s, dict {theirs:.2f} s, {ours / theirs:.1f} times; peak {peak:.2f} GiB")


if __name__ == "__main__":
    main()
