"""A gather of rows: out[i] = table[indices[i]]."""

from typing import Any

import numpy as np

from npusim import InputError, asc
from npusim.dtypes import Array
from npusim.programs.tiles import smaller
from npusim.programs.tiling import MOVED_TYPES, ceil_div, check_countable, checked_array, split

TILE_BYTES = 32 * 1024
SEGMENT = 1024


@asc.jit
def gather_tile(
    out_gm: asc.GlobalTensor,
    table_gm: asc.GlobalTensor,
    picks: asc.LocalTensor,
    tiles: asc.LocalTensor,
    slot: int,
    first: int,
    rows: int,
    columns: int,
    width: int,
) -> None:
    """One load for each row, and one store for them all. The vector pipe takes no part."""
    size = table_gm.dtype.sizeof()
    pitch = (columns * size + 31) // 32 * 32 // size
    one_row = asc.DataCopyExtParams(1, columns * size, 0, 0)
    no_padding = asc.DataCopyPadExtParams(table_gm.dtype, False, 0, 0, 0)
    tile = tiles[slot * (TILE_BYTES // size) :]
    asc.wait_flag(asc.HardEvent.MTE3_MTE2, slot)
    for row in range(rows):
        pick = picks.get_value(first + row).cast(asc.int32)
        asc.data_copy_pad(tile[row * pitch :], table_gm[pick * width :], one_row, no_padding)
    asc.set_flag(asc.HardEvent.MTE2_MTE3, slot)
    asc.wait_flag(asc.HardEvent.MTE2_MTE3, slot)
    asc.data_copy_pad(out_gm, tile, asc.DataCopyExtParams(rows, columns * size, 0, (width - columns) * size))
    asc.set_flag(asc.HardEvent.MTE3_MTE2, slot)


@asc.jit
def embedding_kernel(
    table: asc.GlobalAddress,
    indices: asc.GlobalAddress,
    out: asc.GlobalAddress,
    total: int,
    width: int,
    per_block: int,
    tile_rows: int,
    tile_columns: int,
) -> None:
    first = asc.get_block_idx() * per_block
    mine = smaller(per_block, total - first)
    table_gm, indices_gm, out_gm = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    table_gm.set_global_buffer(table)
    indices_gm.set_global_buffer(indices + first, mine)
    out_gm.set_global_buffer(out + first * width, mine * width)
    pipe = asc.TPipe()
    tiles_buf, picks_buf = asc.TBuf(asc.TPosition.VECCALC), asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(tiles_buf, 2 * TILE_BYTES)
    pipe.init_buffer(picks_buf, SEGMENT * indices.dtype.sizeof())
    tiles, picks = tiles_buf.get(table.dtype), picks_buf.get(indices.dtype)
    # Two slots with flags of their own, since pyasc cannot give memory to a TQueBind. Both start free.
    asc.set_flag(asc.HardEvent.MTE3_MTE2, 0)
    asc.set_flag(asc.HardEvent.MTE3_MTE2, 1)
    slot = asc.number(0, asc.int32)

    for done in range(0, mine, SEGMENT):
        loaded = smaller(SEGMENT, mine - done)
        exact = asc.DataCopyExtParams(1, loaded * indices.dtype.sizeof(), 0, 0)
        asc.data_copy_pad(picks, indices_gm[done:], exact, asc.DataCopyPadExtParams(indices.dtype, False, 0, 0, 0))
        for row in range(0, loaded, tile_rows):
            for column in range(0, width, tile_columns):
                rows, columns = smaller(tile_rows, loaded - row), smaller(tile_columns, width - column)
                target = out_gm[(done + row) * width + column :]
                gather_tile(target, table_gm[column:], picks, tiles, slot, row, rows, columns, width)
                slot = 1 - slot
    asc.wait_flag(asc.HardEvent.MTE3_MTE2, 0)
    asc.wait_flag(asc.HardEvent.MTE3_MTE2, 1)


def embedding(table: Any, indices: Any) -> Array:
    """table is [rows, width] and indices has any shape; the result has that shape and then width."""
    table = checked_array("table", table, MOVED_TYPES, 2)
    indices = checked_array("indices", indices, ("int32", "int64"))
    rows, width = table.shape
    if (outside := indices[(indices < 0) | (indices >= rows)]).size:
        raise InputError(f"indices has {outside[0]}, but the table has {rows} rows, counted from 0")
    check_countable("the result", indices.size * width)
    out = np.empty((*indices.shape, width), table.dtype.name)
    if out.size:
        tile_columns = min(width, TILE_BYTES // table.itemsize)
        tile_rows = TILE_BYTES // 32 // ceil_div(tile_columns * table.itemsize, 32)
        blocks, per_block = split(indices.size)
        embedding_kernel[blocks](table, indices, out, indices.size, width, per_block, tile_rows, tile_columns)
    return out


def reference(table: Array, indices: Array) -> Array:
    return np.take(table, indices, axis=0)
