from __future__ import annotations

import argparse

import numpy as np

from npusim import current_device
from npusim.chips import SIMT_CHIP
from npusim.runtime.dynamic_map import DynamicMap
from npusim.runtime.map_base import TYPES
from npusim.tools.demos import size, verdict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keys", type=size, default=100_000, help="keys to draw (default: %(default)s)")
    parser.add_argument("--batch", type=size, default=10_000, help="keys per insert (default: %(default)s)")
    parser.add_argument("--capacity", type=size, default=40_000, help="initial slots (default: %(default)s)")
    parser.add_argument("--dtype", type=str.lower, choices=TYPES, default="uint32", help="of the values")


def run(options: argparse.Namespace) -> int:
    current_device().prefer_chip(SIMT_CHIP)
    table = DynamicMap(options.capacity, np.uint32, options.dtype)
    # From a range so small that about one key in eight is a repeat. Repeats have the same value.
    keys = np.random.default_rng(0).integers(0, 4 * options.keys + 1, options.keys, np.uint32)
    values = (keys % 1000).astype(options.dtype)
    batch, shape = options.batch or max(options.keys, 1), None
    for start in range(0, options.keys, batch):
        end = min(start + batch, options.keys)
        table.insert_async(keys[start:end], values[start:end])
        if shape != (shape := (table.num_submaps, table.prebuilt_capacity)):
            prebuilt = f", and {shape[1]:,} more being prebuilt on a background stream" if shape[1] else ""
            print(f"after {end:,} keys: {table.capacity:,} slots{prebuilt}")
    print(f"erased the {table.erase(keys[keys % 3 == 0]):,} multiples of 3")
    for number, (capacity, count) in enumerate(table.submaps):
        print(f"submap {number}: {count:,} keys in {capacity:,} slots")
    is_kept = keys % 3 != 0
    is_right = np.array_equal(table.find(keys), np.where(is_kept, values, table.empty_value), equal_nan=True)
    return verdict(is_right and len(table) == len(np.unique(keys[is_kept])), f"{len(table):,} distinct keys")
