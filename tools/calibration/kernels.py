"""The kernels behind the published measurements, rebuilt in the DSL from their descriptions."""

from typing import Any

from npusim import asc


def _global(address: asc.GlobalAddress, bypasses_l2: bool = False) -> asc.GlobalTensor:
    tensor = asc.GlobalTensor()
    tensor.set_global_buffer(address)
    if bypasses_l2:
        tensor.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)
    return tensor


def _local(dtype: asc.DataType, address: int, count: int) -> asc.LocalTensor:
    return asc.LocalTensor(dtype, asc.TPosition.VECCALC, address, count)


def _sync(event: asc.HardEvent, event_id: int = 0) -> None:
    asc.set_flag(event, event_id)
    asc.wait_flag(event, event_id)


@asc.jit
def add(x: asc.GlobalAddress, y: asc.GlobalAddress, z: asc.GlobalAddress, rows: int, row: asc.ConstExpr[Any]) -> None:
    """Whole rows are dealt out in runs, and each core walks its run in tiles, with flags by hand."""
    width, tile, slots, block = row["shape"][1], row["tile"], range(row["buffers"]), asc.get_block_idx()
    share, rest = rows // row["cores"], rows % row["cores"]
    first, length = (block * share + min(block, rest)) * width, (share + (block < rest)) * width
    x_gm, y_gm = (_global(address + first, row["l2_bypass_inputs"]) for address in (x, y))
    z_gm = _global(z + first)
    buffers = [[_local(x.dtype, row["ub"][name][slot], tile) for name in "xyz"] for slot in slots]
    for slot in slots:
        asc.set_flag(asc.HardEvent.V_MTE2, slot)
        asc.set_flag(asc.HardEvent.MTE3_V, slot)
    for start in range(0, length, tile):
        slot, count = start // tile % len(slots), min(length - start, tile)
        a, b, c = buffers[slot]
        asc.wait_flag(asc.HardEvent.V_MTE2, slot)
        asc.data_copy(a, x_gm[start:], count)
        asc.data_copy(b, y_gm[start:], count)
        _sync(asc.HardEvent.MTE2_V, slot)
        asc.wait_flag(asc.HardEvent.MTE3_V, slot)
        if row["scalar_loop"]:
            for i in range(count):
                c.set_value(i, a.get_value(i).cast(asc.float32) + b.get_value(i))
        else:
            asc.add(c, a, b, count)
        asc.set_flag(asc.HardEvent.V_MTE2, slot)
        _sync(asc.HardEvent.V_MTE3, slot)
        asc.data_copy(z_gm[start:], c, count)
        asc.set_flag(asc.HardEvent.MTE3_V, slot)
    for slot in slots:
        asc.wait_flag(asc.HardEvent.V_MTE2, slot)
        asc.wait_flag(asc.HardEvent.MTE3_V, slot)


@asc.jit
def copy_in(x: asc.GlobalAddress, rows: int, row: asc.ConstExpr[Any]) -> None:
    """Tiles of a matrix, all to one place in UB and with no sync, so they race by design."""
    width, (tile_rows, tile_width), cores, size = row["shape"][1], row["tile"], row["cores"], x.dtype.sizeof()
    x_gm, tile = _global(x, row["l2_bypass"]), _local(x.dtype, 0, tile_rows * tile_width)
    block, band, no_padding = asc.get_block_idx(), rows // cores, asc.DataCopyPadExtParams(x.dtype)
    bands = {"same": range(cores), "rotated": [(block + step) % cores for step in range(cores)]}
    for number in bands.get(row["pattern"], [block]):
        for top in range(number * band, (number + 1) * band, tile_rows):
            height = int(min(tile_rows, (number + 1) * band - top))
            for left in asc.static_range(0, width, tile_width):
                length = min(tile_width, width - left)
                shape = asc.DataCopyExtParams(height, length * size, (width - length) * size, 0)
                asc.data_copy_pad(tile, x_gm[top * width + left :], shape, no_padding)


@asc.jit
def repeated_copy(x: asc.GlobalAddress, count: int, calls: int) -> None:
    x_gm, tile = _global(x), _local(x.dtype, 0, count)
    for _ in range(calls):
        asc.data_copy(tile, x_gm, count)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def repeated_add(row: asc.ConstExpr[Any]) -> None:
    dtype, (block_stride, repeat_stride) = asc.DataType(row["dtype"]), row["src0_strides"]
    dst, src0, src1 = (_local(dtype, row[name], 0) for name in ("dst", "src0", "src1"))
    strides = asc.BinaryRepeatParams(1, block_stride, 1, 8, repeat_stride, 8)
    for _ in range(row["calls"]):
        asc.add(dst, src0, src1, 256 // dtype.sizeof(), row["repeats"], strides)


@asc.jit
def reduction_chain(steps: asc.ConstExpr[list[str]], count: asc.ConstExpr[int], loops: int) -> None:
    values = _local(asc.float32, 0, count)
    for _ in range(loops):
        asc.set_mask_count()
        left = count
        for step in steps:
            asc.set_vector_mask(left, dtype=asc.float32, mode=asc.MaskMode.COUNTER)
            if step == "block":
                asc.block_reduce_sum(values, values, 1, left, 1, 1, 8)
            else:
                asc.whole_reduce_sum(values, values, left, 1, 1, 1, 8)
            asc.pipe_barrier(asc.PipeID.PIPE_V)
            left = -(-left // (8 if step == "block" else 64))
        asc.set_mask_norm()
