"""SoftMax and RmsNorm, which scale each row by something computed from the whole row."""

from __future__ import annotations

import math
from sys import _getframe
from typing import TYPE_CHECKING, Any

import numpy as np

from npusim.asc.adv.routine import (
    Work,
    check_pitch,
    check_shape,
    checked_type,
    issue,
    matrix,
    one_step,
    routine,
    vector,
    wide,
)
from npusim.asc.adv.tiling import RmsNormTiling, SoftmaxTiling
from npusim.asc.tensors import LocalTensor
from npusim.checks.undefined import whole_lanes
from npusim.dtypes import Array, float16, float32
from npusim.errors import NotModelledError
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK
from npusim.machine.ub import BACKING_SIZE, Place
from npusim.report.source import Param

if TYPE_CHECKING:
    RawSoftmaxTiling = Any
    RawRmsNormTiling = Any
else:
    RawSoftmaxTiling, RawRmsNormTiling = SoftmaxTiling.Raw, RmsNormTiling.Raw


def _row_marks(marks: Array, length: int) -> tuple[Array, Array]:
    """The marks of each lane together with its row's first `length` lanes, and of those lanes alone."""
    lanes = whole_lanes(marks)[..., None]
    rows = lanes[:, :length].max(axis=1, keepdims=True)
    return np.maximum(lanes, rows), rows


def softmax(
    dst: LocalTensor,
    sum: LocalTensor | None,
    max: LocalTensor | None,
    src: LocalTensor,
    tiling: SoftmaxTiling,
    temp_buffer: LocalTensor | None = None,
    reuse_source: bool = False,
    basic_block: bool = False,
    data_format_nz: bool = False,
) -> None:
    """SoftMax over the last axis of the shape that `src.set_shape_info` gave. `sum` and `max` get a block per row."""
    if data_format_nz:
        raise NotModelledError("SoftMax on NZ data, the cube unit's format, is not modelled")
    if not isinstance(src, LocalTensor):
        raise TypeError(f"adv.softmax: src must be a LocalTensor, not {type(src).__name__}")
    info = src.get_shape_info()
    options = temp_buffer, reuse_source, basic_block, [*info.dims], [*info.original_dims]
    issue("softmax", _getframe(1), dst, sum, max, src, tiling, *options)


def _softmax_shape(decoder: Decoder, shape: tuple[int, ...], original: tuple[int, ...]) -> tuple[int, int, int]:
    """The rows to work on, their pitch, and how many elements of each count."""
    if not shape or not original:
        message = "SoftMax takes its rows and columns from its source's ShapeInfo, but that has none"
        advice = "call `set_shape_info` on the source, after DeQue if it came through a queue"
        decoder.reject("bad-parameter", "src", message, "has no shape", advice)
    check_shape(decoder, "src", shape)
    check_shape(decoder, "src", original)
    rows, pitch, original_rows, length = math.prod(shape[:-1]), shape[-1], math.prod(original[:-1]), original[-1]
    check_pitch(decoder, "src", pitch, decoder.arguments["src"].dtype)
    if original_rows > rows or length > pitch:
        message = f"SoftMax has an original shape of {original}, which is larger than the padded one, {shape}"
        decoder.reject("bad-parameter", "src", message, "carries both", "give ShapeInfo the padded shape first")
    if decoder.arguments["basic_block"] and (rows % 8 or pitch % 64 or pitch >= 2048):
        message = f"SoftMax with basic_block cannot take {rows} rows of {pitch}"
        advice = "it needs a multiple of 8 rows, of a multiple of 64 elements below 2048; or leave basic_block off"
        decoder.reject("bad-parameter", "basic_block", message, "set here", advice)
    tiling = decoder.arguments["tiling"]
    covered = tiling.range_m * tiling.split_m + tiling.tail_m
    if (tiling.src_m, tiling.src_k) == (rows, pitch) and not original_rows <= covered <= rows:
        message = f"SoftMax has {original_rows} rows, but its tiling covers {covered}"
        advice = "pass an empty SoftmaxTiling(), which the routine fills in itself"
        decoder.reject("bad-parameter", "tiling", message, "range_m * split_m + tail_m", advice)
    return original_rows, pitch, length


def _softmax(
    decoder: Decoder,
    dst: Place,
    sum: Place | None,
    max: Place | None,
    src: Place,
    tiling: RawSoftmaxTiling,
    temp_buffer: Place | None,
    reuse_source: bool,
    basic_block: bool,
    shape: tuple[int, ...],
    original_shape: tuple[int, ...],
) -> Step:
    dtype = checked_type(decoder, "src", "dst")
    rows, pitch, length = _softmax_shape(decoder, shape, original_shape)
    writes = {"dst": matrix(dst, rows, pitch)}
    if sum and max:
        if decoder.same_type("sum", "max") is not float32:
            decoder.same_type("src", "sum")
        per_row = BLOCK // sum.dtype.size
        writes |= {"sum": matrix(sum, rows, per_row), "max": matrix(max, rows, per_row)}
    elif sum or max:
        raise TypeError("adv.softmax takes both sum and max, or None for both")

    def meaning(values: Array) -> tuple[Array, ...]:
        x = wide(values)
        largest = x[:, :length].max(axis=1, keepdims=True)
        powers = np.exp(x - largest)
        total = powers[:, :length].sum(axis=1, keepdims=True)
        return (powers / total, total, largest)[: len(writes)]

    def flow(marks: Array) -> tuple[Array, ...]:
        lanes, whole_rows = _row_marks(marks, length)
        return (lanes, whole_rows, whole_rows)[: len(writes)]

    # For each row: a repeat of float32 for the reductions, and a widened copy of float16 data.
    per_row = 4 * (64 + (pitch if dtype is float16 else 0))
    work = Work(9, per_row, min(rows * (per_row + 2 * BLOCK), BACKING_SIZE), in_place=["src"])
    return one_step(decoder, meaning, flow, writes, {"src": matrix(src, rows, pitch)}, work)


def _rmsnorm_rows(decoder: Decoder, tiling: Any) -> int:
    """The vendor's code follows the tiling blindly, so its fields must agree."""
    rows, pitch, main_rows = tiling.b_length * tiling.s_length, tiling.h_length, tiling.main_bs_length
    check_shape(decoder, "tiling", (tiling.b_length, tiling.s_length, pitch))
    check_pitch(decoder, "tiling", pitch, decoder.arguments["src"].dtype)
    has_tail = tiling.tail_bs_length != 0
    rules = {
        "1 <= original_h_length <= h_length": 1 <= tiling.original_h_length <= pitch,
        "loop_round * main_bs_length + tail_bs_length == b_length * s_length": (
            tiling.loop_round * main_rows + tiling.tail_bs_length == rows
        ),
        "main_bsh_length == main_bs_length * h_length": tiling.main_bsh_length == main_rows * pitch,
        "0 <= tail_bs_length <= main_bs_length <= main_bs_length_align": (
            0 <= tiling.tail_bs_length <= main_rows <= tiling.main_bs_length_align
        ),
        "main_bs_length_align % 8 == 0": tiling.main_bs_length_align % 8 == 0,
        "tail_bsh_length == tail_bs_length * h_length": (
            not has_tail or tiling.tail_bsh_length == tiling.tail_bs_length * pitch
        ),
        "input_tail_pos == loop_round * main_bsh_length": (
            not has_tail or tiling.input_tail_pos == tiling.loop_round * tiling.main_bsh_length
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            message = "the fields of RmsNorm's tiling do not agree"
            decoder.reject("bad-parameter", "tiling", message, f"breaks {rule}", f"make {rule}")
    return int(rows)


def _rmsnorm(
    decoder: Decoder,
    dst: Place,
    src: Place,
    gamma: Place,
    epsilon: float,
    tiling: RawRmsNormTiling,
    temp_buffer: Place | None = None,
    basic_block: bool = False,
) -> Step:
    dtype = checked_type(decoder, "src", "dst", "gamma")
    rows, pitch, length = _rmsnorm_rows(decoder, tiling), tiling.h_length, tiling.original_h_length
    convert = numbers.converter(dtype)

    def meaning(values: Array, weights: Array, epsilon: Any) -> Any:
        x = wide(values)
        mean_square = np.square(x[:, :length]).sum(axis=1, keepdims=True) * tiling.reciprocal_of_h_length
        return x / np.sqrt(mean_square + float(convert(epsilon))) * weights

    def flow(marks: Array, weights: Array) -> Any:
        return np.maximum(_row_marks(marks, length)[0], whole_lanes(weights)[..., None])

    temp = 4 * (tiling.main_bs_length_align + tiling.main_bsh_length * (2 if dtype is float16 else 1))
    reads = {"src": matrix(src, rows, pitch), "gamma": vector(gamma, pitch)}
    return one_step(decoder, meaning, flow, {"dst": matrix(dst, rows, pitch)}, reads, Work(7, temp, temp, ["src"]))


routine("SoftMax", "softmax", _softmax)
routine("RmsNorm", "rmsnorm", _rmsnorm, scalar=Param(3, "epsilon"))
