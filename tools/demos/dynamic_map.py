from __future__ import annotations

import argparse

import numpy as np

from npusim import current_device
from npusim.chips import SIMT_CHIP
from npusim.runtime.dynamic_map import DynamicMap
from npusim.tools.demos import size, verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keys", type=size, default=100_000, help="keys to draw (default: %(default)s)")
    parser.add_argument("--batch", type=size, default=10_000, help="keys per insert (default: %(default)s)")
    parser.add_argument("--capacity", type=size, default=40_000, help="initial slots (default: %(default)s)")
    parser.add_argument("--dtype", type=str.lower, choices=["uint32", "uint64", "int32", "int64"], default="uint32")


def run(options: argparse.Namespace) -> int:
    current_device().prefer_chip(SIMT_CHIP)
    table = DynamicMap(options.capacity, options.dtype, options.dtype)
    # From a range so small that about one key in eight is a repeat. Repeats have the same value.
    keys = np.random.default_rng(0).integers(0, 4 * options.keys + 1, options.keys).astype(options.dtype)
    batch, shape = options.batch or max(options.keys, 1), None
    for start in range(0, options.keys, batch):
        some = keys[start : start + batch]
        table.insert_async(some, some // 2)
        if shape != (shape := (table.num_submaps, table.prebuilt_capacity)):
            prebuilt = f", and {shape[1]:,} more being prebuilt on a background stream" if shape[1] else ""
            print(f"after {start + len(some):,} keys: {table.capacity:,} slots{prebuilt}")
    print(f"erased the {table.erase(keys[keys % 3 == 0]):,} multiples of 3")
    for number, (capacity, count) in enumerate(table.submaps):
        print(f"submap {number}: {count:,} keys in {capacity:,} slots")
    is_kept = keys % 3 != 0
    is_right = np.array_equal(table.find(keys), np.where(is_kept, keys // 2, table.empty_value))
    return verdict(is_right and len(table) == len(np.unique(keys[is_kept])), f"{len(table):,} distinct keys")
