"""Kernels that leave the plain path, each beside its floor. All add two tiles, in different ways."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from npusim import Device, asc
from npusim.dtypes import Array
from npusim.tools.bench import Row
from npusim.tools.bench.workloads import BLOCKS

TILES, WIDTH = 1024, 8192
REPEATS, MASK = WIDTH // 64, 40
EVERY_SECOND_BLOCK = asc.BinaryRepeatParams(2, 2, 2, 16, 16, 16)
Tensor = asc.LocalTensor


@asc.jit
def tiled(
    x: asc.GlobalAddress,
    y: asc.GlobalAddress,
    z: asc.GlobalAddress,
    compute: asc.ConstExpr[Any],
    longest: asc.ConstExpr[int],
    shrink: asc.ConstExpr[int],
) -> None:
    """Tile n has `longest - n * shrink` elements."""
    x_gm, y_gm, z_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    z_gm.set_global_buffer(z)
    a, b = (Tensor(x.dtype, asc.TPosition.VECCALC, part * WIDTH * 4, WIDTH) for part in (0, 1))
    no_padding = asc.DataCopyPadExtParams(x.dtype)
    for tile in range(asc.get_block_idx(), TILES, BLOCKS):
        start, count = tile * WIDTH, longest - tile * shrink
        exact = asc.DataCopyExtParams(1, count * x.dtype.sizeof())
        asc.data_copy_pad(a, x_gm[start:], exact, no_padding)
        asc.data_copy_pad(b, y_gm[start:], exact, no_padding)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        compute(a, b, count)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy_pad(z_gm[start:], a, exact)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)


def _plain(a: Tensor, b: Tensor, count: int) -> None:
    asc.add(a, a, b, count)


def _whole(a: Tensor, b: Tensor, count: int) -> None:
    asc.add(a, a, b, WIDTH)


def _masked(a: Tensor, b: Tensor, count: int) -> None:
    asc.add(a, a, b, MASK, REPEATS, asc.BinaryRepeatParams())


def _strided(a: Tensor, b: Tensor, count: int) -> None:
    asc.add(a, a, b, 64, REPEATS // 2, EVERY_SECOND_BLOCK)


def _misaligned(a: Tensor, b: Tensor, count: int) -> None:
    for _ in range(1000):
        asc.add(a[1:], a[1:], b, 8)


def _floor(arrays: Array, lanes: Callable[[Array], Array], longest: int, shrink: int, repeats: int = 1) -> None:
    x, y, z = arrays
    tiles = np.empty((2, WIDTH), x.dtype)
    for tile in range(TILES):
        count = longest - tile * shrink
        a, b = tiles[0, :count], tiles[1, :count]
        a[:] = x[tile, :count]
        b[:] = y[tile, :count]
        left, right = lanes(a), lanes(b)
        for _ in range(repeats):
            np.add(left, right, out=left)
        z[tile, :count] = a


def _launch(arrays: Array, *arguments: Any, chip: str = "910b", device: Device | None = None) -> None:
    """By default on a new device, which has decoded nothing yet."""
    with device or Device(chip, on_error="collect"):
        tiled[BLOCKS](*arrays, *arguments)


def _row(
    name: str,
    compute: Callable[[Tensor, Tensor, int], None],
    lanes: Callable[[Array], Array] = lambda tile: tile,
    dtype: Any = np.float32,
    longest: int = WIDTH,
    shrink: int = 0,
    **where: Any,
) -> Row:
    ours = np.random.default_rng(0).standard_normal((3, TILES, WIDTH), np.float32).astype(dtype)
    theirs = ours.copy()
    return Row(
        name,
        partial(_launch, ours, compute, longest, shrink, **where),
        partial(_floor, theirs, lanes, longest, shrink),
        TILES,
        check=partial(np.testing.assert_array_equal, ours.view(np.uint16), theirs.view(np.uint16)),
    )


def rows() -> Iterator[Row]:
    yield _row("masked", _masked, lambda tile: tile.reshape(-1, 64)[:, :MASK])
    yield _row("strided", _strided, lambda tile: tile.reshape(-1, 16)[:, :8])
    yield _row("float16", _plain, dtype=np.float16)
    yield _row("bfloat16, on the 950", _plain, dtype=asc.bfloat16.numpy, chip="950")
    yield _row("partly undefined", _whole, longest=WIDTH - 21)
    yield _row("every tile of another length", _plain, shrink=1)
    yield _row("the same, launched again", _plain, shrink=1, device=Device())
    arrays = np.zeros((3, TILES, WIDTH), np.float32)
    faulty = partial(_launch, arrays, _misaligned, WIDTH, 0)
    floor = partial(_floor, arrays, lambda tile: tile[:8], WIDTH, 0, 1000)
    yield Row("a million findings", faulty, floor, TILES * 1000, rounds=1)
