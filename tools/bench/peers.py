# mypy: ignore-errors
"""The workloads in other kernel interpreters. Triton's checks nothing; Pallas's looks for races."""

import os
from functools import partial
from importlib.util import find_spec

import numpy as np

from npusim.tools.bench.workloads import BLOCKS, WORKLOADS, operands, workload_row

# They are slow, and Pallas's cost per tile grows with the number of tiles, so a short run flatters it.
TRITON_TILES, PALLAS_TILES = 256, 64


def _triton(name, inputs, out):
    os.environ["TRITON_INTERPRET"] = "1"
    global tl  # The interpreter looks for it among a kernel's globals.
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, y, z, tiles: tl.constexpr, width: tl.constexpr, is_softmax: tl.constexpr):
        for tile in range(tiles):
            lanes = (tl.program_id(0) * tiles + tile) * width + tl.arange(0, width)
            row = tl.load(x + lanes)
            if is_softmax:
                row = tl.exp(row - tl.max(row, axis=0))
                tl.store(z + lanes, row / tl.sum(row, axis=0))
            else:
                tl.store(z + lanes, row + tl.load(y + lanes))

    tensors = map(torch.from_numpy, (inputs[0], inputs[-1], out))
    return partial(kernel[(BLOCKS,)], *tensors, len(out) // BLOCKS, out.shape[1], name == "softmax")


def _pallas(name, inputs, out):
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    from jax.experimental import pallas
    from jax.experimental.pallas import tpu

    def kernel(*tiles):
        tiles[-1][...] = jax.nn.softmax(tiles[0][...]) if name == "softmax" else tiles[0][...] + tiles[1][...]

    tile = pallas.BlockSpec((1, out.shape[1]), lambda number: (number, 0))
    call = pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(out.shape, out.dtype),
        grid=(len(out),),
        in_specs=[tile] * len(inputs),
        out_specs=tile,
        interpret=tpu.InterpretParams(detect_races=True),
    )
    compiled = jax.jit(call)
    return lambda: np.copyto(out, compiled(*inputs))


def rows():
    peers = ("Triton", ["triton", "torch"], _triton, TRITON_TILES), ("Pallas", ["jax"], _pallas, PALLAS_TILES)
    for peer, packages, launcher, tiles in peers:
        if not all(map(find_spec, packages)):
            print(f"  {peer} skipped: it needs {' and '.join(packages)}")
            continue
        for name in "add-small", "add-large", "softmax":
            workload = WORKLOADS[name]
            inputs, got, expected = operands(workload._replace(tiles=tiles))
            workload.floor(*inputs, expected)
            yield workload_row(f"{name} / {peer}", workload)._replace(
                rival=launcher(name, inputs, got),
                rival_units=tiles,
                rounds=2,
                check=partial(np.testing.assert_allclose, got, expected, rtol=1e-4),
            )
