"""Reductions and running sums over one axis of a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.asc.adv.routine import (
    FLOATS,
    Work,
    check_pitch,
    check_shape,
    checked_type,
    matrix,
    one_step,
    padded,
    routine,
    vector,
    wide,
)
from npusim.asc.adv.tiling import CumSumInfo, ReducePattern, SumParams
from npusim.checks.undefined import whole_lanes
from npusim.dtypes import Array, float16
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine.lanes import REPEAT, Lanes, round_up
from npusim.machine.ub import BACKING_SIZE, Place

Fold = Callable[..., Any]


def _reduce(decoder: Decoder, fold: Fold, source: Lanes, axis: int, work: Work) -> Step:
    def flow(marks: Array) -> Any:
        return whole_lanes(marks).max(axis)[:, None]

    writes = {"dst": vector(decoder.arguments["dst"], source.shape[1 - axis])}
    return one_step(decoder, lambda x: fold(wide(x), axis), flow, writes, {"src": source}, work)


def _of_rows(name: str, fold: Fold) -> None:
    def form(decoder: Decoder, dst: Place, src: Place, params: SumParams, temp_buffer: Place | None = None) -> Step:
        dtype = checked_type(decoder, "src", "dst")
        check_shape(decoder, "params", params[:2])
        check_pitch(decoder, "params", params.inner, dtype)
        length = decoder.in_range("params", 1, params.inner, "n")
        # A row of several repeats leaves one partial sum for each in the temp buffer.
        repeats = -(-length * dtype.size // REPEAT)
        temp = repeats * dtype.size if repeats > 1 else 0
        source = matrix(src, params.outter, length, params.inner)
        return _reduce(decoder, fold, source, 1, Work(1, temp, round_up(temp)))

    routine(name, name.lower(), form, cost="whole_reduce")


def _by_pattern(name: str, fold: Fold, types: str, is_exact: bool = False) -> None:
    def form(
        decoder: Decoder,
        dst: Place,
        src: Place,
        src_shape: tuple[int, ...],
        pattern: ReducePattern,
        temp_buffer: Place | None = None,
        src_inner_pad: bool = True,
        is_reuse_source: bool = False,
    ) -> Step:
        dtype = checked_type(decoder, "src", "dst")
        if len(src_shape) != 2:
            decoder.reject(
                "bad-parameter", "src_shape", f"Reduce{name} takes a matrix", f"{src_shape}", "give two axes"
            )
        check_shape(decoder, "src_shape", src_shape)
        rows, length = src_shape
        if not src_inner_pad:
            check_pitch(decoder, "src_shape", length, dtype)
        pitch = padded(length, dtype)
        work = Work(3, spoils="src") if is_reuse_source else Work(3, 0, rows * pitch * dtype.size)
        return _reduce(decoder, fold, matrix(src, rows, length, pitch), int(pattern is ReducePattern.AR), work)

    routine(f"Reduce{name}<Pattern>", f"reduce_{name.lower()}", form, types, is_exact)


def _cumsum(
    decoder: Decoder,
    dst: Place,
    last_row: Place | None,
    src: Place,
    info: CumSumInfo,
    temp_buffer: Place | None = None,
    last_axis: bool = True,
    reuse_source: bool = False,
    output_last_row: bool = True,
) -> Step:
    outputs = ["dst", "last_row"] if last_row and output_last_row else ["dst"]
    dtype = checked_type(decoder, "src", *outputs)
    check_shape(decoder, "info", info)
    check_pitch(decoder, "info", info.inner, dtype)
    axis = int(bool(last_axis))

    def with_last_row(values: Array) -> tuple[Array, ...]:
        return (values, values[-1:])[: len(outputs)]

    def flow(marks: Array) -> tuple[Array, ...]:
        return with_last_row(np.maximum.accumulate(whole_lanes(marks), axis)[..., None])

    heights = {"dst": info.outter, "last_row": 1}
    writes = {name: matrix(decoder.arguments[name], heights[name], info.inner) for name in outputs}
    if last_axis:  # It transposes 16 rows at a time, there and back.
        work = Work(4, 16 * info.inner * (6 if dtype is float16 else 8), BACKING_SIZE, ["src"])
    else:
        widened = 4 * info.outter * info.inner if dtype is float16 else 0
        work = Work(2, widened, widened, ["src"])
    reads = {"src": matrix(src, *info)}
    return one_step(decoder, lambda x: with_last_row(wide(x).cumsum(axis)), flow, writes, reads, work)


_of_rows("Sum", np.sum)
_of_rows("Mean", np.mean)
_by_pattern("Sum", np.sum, "float32")
_by_pattern("Mean", np.mean, "float32")
_by_pattern("Prod", np.prod, "float32")
_by_pattern("Max", np.max, FLOATS, is_exact=True)
_by_pattern("Min", np.min, FLOATS, is_exact=True)
# Their lanes must be 0 or 1, for which these are the same as `any` and `all`.
_by_pattern("Any", np.max, "uint8 float32", is_exact=True)
_by_pattern("All", np.min, "uint8 float32", is_exact=True)
routine("CumSum", "cumsum", _cumsum)
