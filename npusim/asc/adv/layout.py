"""Routines that fill or rearrange a tensor: Broadcast, Arange, and the two that go around a sort."""

from __future__ import annotations

from sys import _getframe
from typing import Any

import numpy as np

from npusim.asc.adv.routine import (
    FLOATS,
    Work,
    check_pitch,
    check_shape,
    checked_type,
    element_count,
    issue,
    matrix,
    one_step,
    padded,
    routine,
    vector,
)
from npusim.asc.tensors import LocalTensor
from npusim.checks.undefined import DEFINED
from npusim.dtypes import uint32
from npusim.errors import NotModelledError
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK, REPEAT, Lanes
from npusim.machine.ub import BACKING_SIZE, Place
from npusim.report.source import Param

# A sort works on 8-byte records, a score and then an index, 32 to a repeat.
RECORD, RECORDS_PER_REPEAT = 8, 32
_FIRST_ARCH_WITH_RECORDS = 2201


def _same(*operands: Any) -> Any:
    return operands


def _broadcast(
    decoder: Decoder,
    dst: Place,
    src: Place,
    dst_shape: tuple[int, ...],
    src_shape: tuple[int, ...],
    temp_buffer: Place | None = None,
    is_reuse_source: bool = False,
) -> Step:
    dtype = checked_type(decoder, "src", "dst")
    fits = all(small in (1, large) for small, large in zip(src_shape, dst_shape, strict=False))
    if not (fits and 1 <= len(src_shape) == len(dst_shape) <= 2):
        message = f"Broadcast cannot stretch {src_shape} to {dst_shape}"
        advice = "give both one axis or both two; each extent of the source is 1 or that of the destination"
        decoder.reject("bad-parameter", "src_shape", message, f"{src_shape}", advice)
    check_shape(decoder, "dst_shape", dst_shape)
    (rows, columns), (src_rows, src_columns) = ((1, *shape)[-2:] for shape in (dst_shape, src_shape))
    if src_rows < rows and src_columns > 1:
        check_pitch(decoder, "src_shape", src_columns, dtype)
    # Only stretching each of several rows goes through the temp buffer, as does widening 8-bit lanes.
    uses_temp = (src_rows > 1 and src_columns < columns) or dtype.size == 1
    work = Work(2, 0, BACKING_SIZE) if uses_temp else Work(1)
    reads = {"src": matrix(src, src_rows, src_columns)}
    return one_step(decoder, _same, _same, {"dst": matrix(dst, rows, columns)}, reads, work)


def _arange(decoder: Decoder, dst: Place, first_value: float, diff_value: float, count: int) -> Step:
    dtype = checked_type(decoder, "dst")
    count = element_count(decoder, dst)
    if not count:
        return decoder.nothing()
    if count * dtype.size > BLOCK:  # Past the first block, it writes whole blocks.
        count = padded(count, dtype)
    convert = numbers.converter(dtype)
    steps = np.arange(count) * convert(diff_value).item()
    writes = {"dst": vector(dst, count)}
    # Each repeat is made from the one before, by an instruction of its own.
    work = Work(7 + count * dtype.size // REPEAT, repeats=1)
    return one_step(decoder, lambda first: steps + convert(first).item(), lambda: DEFINED, writes, {}, work)


def _require_records(decoder: Decoder) -> None:
    if decoder.chip.arch < _FIRST_ARCH_WITH_RECORDS:
        name = decoder.instruction.name
        raise NotModelledError(f"{name} works on region proposals on the {decoder.chip.name}, which is not modelled")


def concat(dst: LocalTensor, src: LocalTensor, tmp: LocalTensor, repeat_time: Any) -> None:
    """Prepare scores for a sort. The sort takes them as they are, so no data moves: `dst` comes to name `src`."""
    if not isinstance(dst, LocalTensor) or not isinstance(src, LocalTensor):
        raise TypeError("adv.concat: dst and src must be LocalTensors")
    dst.move_to(src.place, src.slot)
    issue("concat", _getframe(1), dst, src, tmp, repeat_time)


def _concat(decoder: Decoder, dst: Place, src: Place, tmp: Place | None, repeat_time: int) -> Step:
    _require_records(decoder)
    checked_type(decoder, "src")
    return decoder.nothing()


def _extract(decoder: Decoder, dst_value: Place, dst_index: Place, src: Place, repeat_time: int) -> Step:
    _require_records(decoder)
    dtype = checked_type(decoder, "src", "dst_value")
    if dst_index.dtype is not uint32:
        message = f"Extract gives uint32 indices, not {dst_index.dtype}"
        decoder.reject("bad-parameter", "dst_index", message, f"{dst_index.dtype}", "use `reinterpret_cast`")
    count = decoder.in_range("repeat_time", 0, 255) * RECORDS_PER_REPEAT
    if not count:
        return decoder.nothing()
    records = Lanes(src.address, np.dtype(np.uint8), (count, RECORD), (RECORD, 1))
    sizes = {"dst_value": dtype.size, "dst_index": 4}
    writes = {
        name: Lanes(decoder.arguments[name].address, records.dtype, (count, size), (size, 1))
        for name, size in sizes.items()
    }

    def split(records: Any) -> Any:
        return records[:, : dtype.size], records[:, 4:]

    return one_step(decoder, split, split, writes, {"src": records}, Work(2, repeats=count // RECORDS_PER_REPEAT))


_MOVED = f"int8 uint8 {FLOATS} bfloat16 int16 uint16 int32 uint32"
routine("Broadcast", "broadcast", _broadcast, _MOVED, is_exact=True)
routine("Arange", "arange", _arange, f"{FLOATS} int16 int32", scalar=Param(1, "first_value"))
routine("Extract", "extract", _extract, is_exact=True, cost="gather_mask")
routine("Concat", "concat", _concat, is_exact=True)
