"""The forms of DataCopy that the vendor's library expands into several plain copies: slices, and ND to and from NZ."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from npusim.dtypes import Array, DataType
from npusim.errors import NotModelledError
from npusim.isa.bursts import copied_type, move, padded_load
from npusim.isa.cube import not_modelled
from npusim.isa.decoder import Decoder
from npusim.isa.moves import ARCH_950
from npusim.isa.step import Step, Steps
from npusim.isa.transfer import Bursts
from npusim.machine.gm import GlobalPlace
from npusim.machine.lanes import BLOCK
from npusim.machine.ub import BACKING_SIZE, Place

__all__ = ["Nd2NzParams", "Nz2NdParamsFull", "SliceInfo"]

MOST_DIMENSIONS = 8
MOST_SLICE_ROWS = 1536
FRACTAL_SIDE = 16


class SliceInfo(NamedTuple):
    """One dimension, innermost first. `end_index` is inclusive, `stride` a gap, and `burst_len` counts blocks."""

    start_index: int = 0
    end_index: int = 31
    stride: int = 0
    burst_len: int = 32
    shape_value: int = 0


class Nd2NzParams(NamedTuple):
    """Pitches, in elements; but `dst_nz_c0_stride` and `dst_nz_n_stride` count 32-byte blocks."""

    nd_num: int
    n_value: int
    d_value: int
    src_nd_matrix_stride: int
    src_d_value: int
    dst_nz_c0_stride: int
    dst_nz_n_stride: int
    dst_nz_matrix_stride: int


class Nz2NdParamsFull(NamedTuple):
    """Pitches, in elements; but `src_nd_matrix_stride` counts 256 of them and `src_n_stride` 16."""

    nd_num: int
    n_value: int
    d_value: int
    src_nd_matrix_stride: int
    src_n_stride: int
    dst_d_stride: int
    dst_nd_matrix_stride: int


def _expanded(decoder: Decoder, copies: Iterable[Callable[[], Step]]) -> Step:
    parts = []
    for copy in copies:
        parts.append(copy())
        decoder.begin()
        if len(parts) * BLOCK > BACKING_SIZE:
            message = "this DataCopy expands into more copies than UB has blocks"
            decoder.reject("bad-parameter", None, message, "its pieces overwrite one another", "check the counts")
    if not parts:
        return decoder.nothing()
    # One mistake shows in many pieces, and the last of them reaches furthest.
    return Steps(parts, list({(fault.kind, fault.rule, fault.severity): fault for fault in decoder.faults}.values()))


def _require_blocks(decoder: Decoder, name: str, what: str, offsets: Iterable[int]) -> None:
    if ragged := next((offset for offset in offsets if offset % BLOCK), 0):
        message = f"DataCopy needs {what} in UB on a 32-byte boundary, but one is at byte {ragged} of its tensor"
        decoder.reject("misaligned", name, message, f"{ragged % BLOCK} bytes past one", "pad the rows in UB")


def _layout_type(decoder: Decoder, feature: str, smallest: int = 1) -> DataType:
    decoder.require_feature(feature)
    dtype = copied_type(decoder)
    if decoder.chip.arch < ARCH_950 and not smallest <= dtype.size <= 4:  # The 950 takes every size.
        message = f"the {decoder.chip.name} has no {feature} of {dtype} in this direction"
        advice = "use `reinterpret_cast` to copy the bytes as a 16-bit or 32-bit type"
        decoder.reject("unsupported", "src", message, "the 950 has it", advice)
    return dtype


class _Slices(NamedTuple):
    """One side of a slice copy, in bytes: where each row starts, and the bursts of a row."""

    starts: Array
    bursts: int
    length: int
    pitch: int


def _slices(decoder: Decoder, name: str, dimensions: int, size: int) -> _Slices:
    infos: Sequence[SliceInfo] = decoder.arguments[name][:dimensions]
    if len(infos) < dimensions or not all(isinstance(info, SliceInfo) for info in infos):
        raise TypeError(f"data_copy needs {dimensions} SliceInfo in {name}, one per dimension")
    if dimensions > 1 and not infos[0].shape_value:
        raise NotModelledError("a slice copy that takes its shape from the tensor is not modelled: set shape_value")
    starts, scale, counts = np.zeros(1, np.int64), size, []
    for axis, info in enumerate(infos):
        run = info.burst_len * BLOCK // size if axis == 0 else 1
        counts.append(_pieces(decoder, name, axis, info, run))
        if axis and len(starts) * counts[-1] > MOST_SLICE_ROWS:
            message = f"a slice copy has at most {MOST_SLICE_ROWS} rows"
            decoder.reject("bad-parameter", name, message, f"{len(starts) * counts[-1]} rows", "split the copy")
        steps = info.start_index + np.arange(counts[-1] if axis else 1) * (1 + info.stride)
        starts, scale = (steps[:, None] * scale + starts).ravel(), scale * info.shape_value
    length = infos[0].burst_len * BLOCK
    return _Slices(starts, counts[0], length, length + infos[0].stride * size)


def _pieces(decoder: Decoder, name: str, axis: int, info: SliceInfo, run: int) -> int:
    """How many runs of `run` elements one dimension selects."""
    span, problem = info.end_index - info.start_index + 1, ""
    if min(info) < 0 or span < 1 or 0 < info.shape_value <= info.end_index:
        problem = "keep 0 <= start_index <= end_index < shape_value"
    elif not info.burst_len or (axis and info.burst_len != 1):
        problem = "burst_len is at least 1 in the first dimension, and 1 in the others"
    elif axis == 0 and (span + info.stride) % (run + info.stride):
        problem = f"end_index must be the last element of a burst; a burst has {run} elements"
    if problem:
        message = f"dimension {axis} of this slice copy does not describe whole bursts inside its shape"
        decoder.reject("bad-parameter", name, message, f"SliceInfo{tuple(info)}", problem)
    return (span + info.stride) // (run + info.stride)


def by_slices(
    decoder: Decoder,
    dst: Place | GlobalPlace,
    src: Place | GlobalPlace,
    slice_list1: tuple[SliceInfo, ...],
    slice_list2: tuple[SliceInfo, ...],
    dim_value: int = 1,
) -> Step:
    """The first list describes the destination."""
    if isinstance(dst, Place) and isinstance(src, Place):
        raise TypeError("a slice copy goes between GM and UB, not within UB")
    size, dimensions = _layout_type(decoder, "slice DataCopy").size, decoder.in_range("dim_value", 1, MOST_DIMENSIONS)
    target, source = (_slices(decoder, name, dimensions, size) for name in ("slice_list1", "slice_list2"))
    shapes = [f"{len(side.starts)} rows of {side.bursts} bursts of {side.length} bytes" for side in (source, target)]
    if shapes[0] != shapes[1]:
        message = f"DataCopy's source slice has {shapes[0]}, but its destination has {shapes[1]}"
        decoder.reject(
            "bad-parameter", "slice_list1", message, "the destination", "select the same shape on both sides"
        )
    name, local = ("slice_list1", target) if isinstance(dst, Place) else ("slice_list2", source)
    _require_blocks(decoder, name, "each burst", [*local.starts.tolist(), local.pitch * (local.bursts > 1)])
    row = partial(move, decoder, source.bursts, source.length, source.pitch, target.pitch)
    starts = zip(source.starts.tolist(), target.starts.tolist(), strict=True)
    return _expanded(decoder, (partial(row, shifts) for shifts in starts))


def _fields(decoder: Decoder, *ranges: tuple[int, int]) -> list[int]:
    fields = decoder.arguments["intri_params"]._fields
    return [decoder.in_range("intri_params", *limits, field) for field, limits in zip(fields, ranges, strict=True)]


def to_nz(decoder: Decoder, dst: Place, src: Place | GlobalPlace, intri_params: Nd2NzParams) -> Step:
    """Each column of blocks is one copy. The last is completed with zeros."""
    if isinstance(src, Place):
        not_modelled("ND to NZ from a LocalTensor writes to L1")
    size = _layout_type(decoder, "ND/NZ DataCopy").size
    matrices, rows, columns, gm_matrix, gm_row, ub_column, ub_row, ub_matrix = _fields(
        decoder, (0, 4095), (0, 16384), (0, 65535), (0, 65535), (1, 65535), (1, 16384), (1, 16384), (0, 65535)
    )
    _require_blocks(decoder, "intri_params", "each matrix", [ub_matrix * size * (matrices > 1)])

    def column(matrix: int, start: int) -> Step:
        length = min(columns * size - start, BLOCK)
        shifts = matrix * ub_matrix * size + start * ub_column, matrix * gm_matrix * size + start
        return padded_load(decoder, Bursts(rows, length, ub_row * BLOCK, gm_row * size, *shifts), 0, BLOCK, bytes(size))

    starts = range(0, columns * size if rows else 0, BLOCK)
    return _expanded(decoder, (partial(column, matrix, start) for matrix in range(matrices) for start in starts))


def from_nz(decoder: Decoder, dst: GlobalPlace, src: Place, intri_params: Nz2NdParamsFull) -> Step:
    """Each column of 16 elements is one copy."""
    size = _layout_type(decoder, "ND/NZ DataCopy", 2).size
    least = int(intri_params.nd_num > 1)  # The pitches between matrices matter only if there are several.
    matrices, rows, columns, ub_matrix, ub_column, gm_row, gm_matrix = _fields(
        decoder, (0, 4095), (1, 8192), (1, 8192), (least, 512), (0, 4096), (1, 65535), (least, 65535)
    )
    if columns % FRACTAL_SIDE:
        message = f"NZ to ND takes a d_value that is a multiple of {FRACTAL_SIDE}, not {columns}"
        decoder.reject("bad-parameter", "intri_params", message, f"d_value = {columns}", "pad the rows")
    length = FRACTAL_SIDE * size

    def column(matrix: int, number: int) -> Step:
        shifts = (
            (matrix * ub_matrix * FRACTAL_SIDE + number * ub_column) * length,
            matrix * gm_matrix * size + number * length,
        )
        return move(decoder, rows, length, max(length, BLOCK), gm_row * size, shifts)

    numbers = range(columns // FRACTAL_SIDE)
    return _expanded(decoder, (partial(column, matrix, number) for matrix in range(matrices) for number in numbers))
