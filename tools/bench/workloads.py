"""The benchmark's kernels, each beside its floor: a bare NumPy loop that does the same work with no checks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npusim import asc
from npusim.dtypes import Array
from npusim.tools.bench import Row

BLOCKS = 8


@asc.jit
def add_kernel(
    x: asc.GlobalAddress, y: asc.GlobalAddress, z: asc.GlobalAddress, tiles: int, width: asc.ConstExpr[int]
) -> None:
    first = asc.get_block_idx() * tiles * width
    x_gm, y_gm, z_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + first)
    y_gm.set_global_buffer(y + first)
    z_gm.set_global_buffer(z + first)
    pipe = asc.TPipe()
    x_que = asc.TQue(asc.TPosition.VECIN, 2)
    y_que = asc.TQue(asc.TPosition.VECIN, 2)
    z_que = asc.TQue(asc.TPosition.VECOUT, 2)
    pipe.init_buffer(x_que, 2, width * 4)
    pipe.init_buffer(y_que, 2, width * 4)
    pipe.init_buffer(z_que, 2, width * 4)
    for tile in range(tiles):
        start = tile * width
        a = x_que.alloc_tensor(asc.float32)
        b = y_que.alloc_tensor(asc.float32)
        asc.data_copy(a, x_gm[start:], width)
        asc.data_copy(b, y_gm[start:], width)
        x_que.enque(a)
        y_que.enque(b)
        a = x_que.deque(asc.float32)
        b = y_que.deque(asc.float32)
        c = z_que.alloc_tensor(asc.float32)
        asc.add(c, a, b, width)
        z_que.enque(c)
        x_que.free_tensor(a)
        y_que.free_tensor(b)
        c = z_que.deque(asc.float32)
        asc.data_copy(z_gm[start:], c, width)
        z_que.free_tensor(c)


@asc.jit
def softmax_kernel(x: asc.GlobalAddress, z: asc.GlobalAddress, tiles: int, width: asc.ConstExpr[int]) -> None:
    first = asc.get_block_idx() * tiles * width
    x_gm, z_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + first)
    z_gm.set_global_buffer(z + first)
    pipe = asc.TPipe()
    x_que = asc.TQue(asc.TPosition.VECIN, 2)
    z_que = asc.TQue(asc.TPosition.VECOUT, 2)
    result_buf, work_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(x_que, 2, width * 4)
    pipe.init_buffer(z_que, 2, width * 4)
    pipe.init_buffer(result_buf, 32)
    pipe.init_buffer(work_buf, width * 4)
    result, work = result_buf.get(asc.float32), work_buf.get(asc.float32)
    for tile in range(tiles):
        start = tile * width
        row = x_que.alloc_tensor(asc.float32)
        asc.data_copy(row, x_gm[start:], width)
        x_que.enque(row)
        row = x_que.deque(asc.float32)
        out = z_que.alloc_tensor(asc.float32)
        asc.reduce_max(result, row, work, width)
        asc.adds(out, row, 0.0 - result.get_value(0), width)
        x_que.free_tensor(row)
        asc.exp(out, out, width)
        asc.reduce_sum(result, out, work, width)
        asc.muls(out, out, 1.0 / result.get_value(0), width)
        z_que.enque(out)
        out = z_que.deque(asc.float32)
        asc.data_copy(z_gm[start:], out, width)
        z_que.free_tensor(out)


@asc.jit
def scan_kernel(x: asc.GlobalAddress, z: asc.GlobalAddress, tiles: int, width: asc.ConstExpr[int]) -> None:
    """Compact the negative values of each tile with scalar reads, as a ball query does."""
    first = asc.get_block_idx() * tiles * width
    x_gm, z_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x + first)
    z_gm.set_global_buffer(z + first)
    row = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 0, width)
    out = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, width * 4, width)
    for tile in range(tiles):
        asc.data_copy(row, x_gm[tile * width :], width)
        asc.duplicate(out, 0.0, width)
        kept = tile * 0
        for i in range(width):
            value = row.get_value(i)
            if value < -2.0:
                out.set_value(kept, value)
                kept += 1
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        asc.data_copy(z_gm[tile * width :], out, width)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)


def add_floor(x: Array, y: Array, z: Array) -> None:
    a, b, c = np.empty((3, x.shape[1]), x.dtype)
    for tile in range(len(x)):
        a[:] = x[tile]
        b[:] = y[tile]
        np.add(a, b, out=c)
        z[tile] = c


def softmax_floor(x: Array, z: Array) -> None:
    a, b = np.empty((2, x.shape[1]), x.dtype)
    for tile in range(len(x)):
        a[:] = x[tile]
        np.subtract(a, a.max(), out=b)
        np.exp(b, out=b)
        np.multiply(b, 1 / b.sum(), out=b)
        z[tile] = b


def scan_floor(x: Array, z: Array) -> None:
    row, out = np.empty((2, x.shape[1]), x.dtype)
    for tile in range(len(x)):
        row[:] = x[tile]
        out[:] = 0
        kept = 0
        for i in range(len(row)):
            value = row[i]
            if value < -2.0:
                out[kept] = value
                kept += 1
        z[tile] = out


class Workload(NamedTuple):
    kernel: Any
    floor: Callable[..., None]
    inputs: int
    tiles: int
    width: int


WORKLOADS = {
    "add-small": Workload(add_kernel, add_floor, 2, 4096, 256),
    "add-large": Workload(add_kernel, add_floor, 2, 2048, 8192),
    "softmax": Workload(softmax_kernel, softmax_floor, 1, 2048, 1024),
    "scan": Workload(scan_kernel, scan_floor, 1, 512, 1024),
}


def operands(workload: Workload) -> tuple[Array, Array, Array]:
    """The inputs, and an output for each side."""
    shape = workload.tiles, workload.width
    got, expected = np.zeros((2, *shape), np.float32)
    return np.random.default_rng(0).standard_normal((workload.inputs, *shape), np.float32), got, expected


def workload_row(name: str, workload: Workload) -> Row:
    inputs, got, expected = operands(workload)
    launch = partial(workload.kernel[BLOCKS], *inputs, got, workload.tiles // BLOCKS, workload.width)
    check = partial(np.testing.assert_allclose, got, expected, rtol=1e-4)
    return Row(name, launch, partial(workload.floor, *inputs, expected), workload.tiles, check=check)


def rows() -> Iterator[Row]:
    return (workload_row(name, workload) for name, workload in WORKLOADS.items())
