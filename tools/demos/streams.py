from __future__ import annotations

import argparse

import numpy as np

from npusim import InputError
from npusim.dtypes import Array
from npusim.programs.add import TILE, add_kernel, reference
from npusim.programs.tiling import ceil_div, split
from npusim.runtime import PinnedArray, Stream, empty, empty_pinned, memcpy_async, to_pinned
from npusim.tools.demos import size, verdict

MOST_CHUNKS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--length", type=size, default=1 << 20, help="elements (default: %(default)s)")
    parser.add_argument("--chunks", type=size, default=8, help="pieces of the pipeline (default: %(default)s)")
    parser.add_argument("--dtype", type=str.lower, choices=["float32", "float16"], default="float32")
    parser.add_argument("--race", action="store_true", help="leave out the kernel's wait for its upload")


def pipelined_add(
    x: PinnedArray, y: PinnedArray, chunks: int, streams: tuple[Stream, Stream, Stream], waits_for_upload: bool
) -> tuple[Array, float]:
    """The sum, and its simulated microseconds. Each chunk is uploaded, added and downloaded on those three streams."""
    upload, compute, download = streams
    x_device, y_device, z_device = (empty(x.shape, x.dtype) for _ in range(3))
    z = empty_pinned(x.shape, x.dtype)
    start, per_chunk = upload.record(), ceil_div(x.size, chunks)
    for first in range(0, x.size, per_chunk):
        part, count = slice(first, first + per_chunk), min(per_chunk, x.size - first)
        memcpy_async(x_device[part], x[part], upload)
        memcpy_async(y_device[part], y[part], upload)
        if waits_for_upload:
            compute.wait_event(upload.record())
        blocks, per_block = split(count, 8 * TILE)
        add_kernel[blocks, compute](x_device[part], y_device[part], z_device[part], count, per_block, 2)
        download.wait_event(compute.record())
        memcpy_async(z[part], z_device[part], download)
    end = download.record()
    end.synchronize()
    return np.asarray(z), start.elapsed_time(end) * 1000


def run(options: argparse.Namespace) -> int:
    if not (options.length and 1 <= options.chunks <= MOST_CHUNKS):
        raise InputError(f"the pipeline needs at least one element, and from 1 to {MOST_CHUNKS} chunks")
    ramp = np.arange(options.length, dtype=np.float32)
    x, y = np.sin(ramp).astype(options.dtype), np.cos(ramp).astype(options.dtype)
    pinned_x, pinned_y = to_pinned(x), to_pinned(y)
    upload, compute, download = Stream(), Stream(), Stream()
    status = 0
    for name, streams in ("one stream", (compute,) * 3), ("three streams", (upload, compute, download)):
        z, time_us = pipelined_add(pinned_x, pinned_y, options.chunks, streams, not options.race)
        what = f"{options.length:,} elements uploaded, added and downloaded on {name}, about {time_us:,.1f} us"
        status |= verdict(np.array_equal(z, reference(x, y)), what)
    return status
