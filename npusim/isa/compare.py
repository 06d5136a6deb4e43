"""Compare, which writes one bit per lane, and Select, which reads such bits. The least significant bit comes first."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.checks.overlap import classify
from npusim.checks.undefined import BITS, DEFINED, lane_by_lane
from npusim.dtypes import Array
from npusim.isa.decoder import Decoder
from npusim.isa.enums import CMPMODE, SelMode
from npusim.isa.extent import MOST_REPEATS, Extent, Mask, count_extent, mask_extent, repeat_strides
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Strides, destination
from npusim.isa.numbers import converter
from npusim.isa.params import BinaryRepeatParams, UnaryRepeatParams
from npusim.isa.reserved import claim_reserved_ub
from npusim.isa.step import Step
from npusim.machine.lanes import BYTE, REPEAT, Lanes, round_up
from npusim.machine.ub import Place
from npusim.report.source import Param

_COMPARISONS: dict[CMPMODE, Callable[[Array, Any], Array]] = {
    CMPMODE.LT: np.less,
    CMPMODE.GT: np.greater,
    CMPMODE.EQ: np.equal,
    CMPMODE.LE: np.less_equal,
    CMPMODE.GE: np.greater_equal,
    CMPMODE.NE: lambda a, b: (a < b) | (a > b),  # Unlike in IEEE 754, NE with a NaN is false too.
}
_COMPARED = "float16 float32 int32:EQ"


def _sources(decoder: Decoder, extent: Extent, strides: Strides, *names: str) -> dict[str, Lanes]:
    return {name: decoder.read(name, extent.lanes(decoder.arguments[name], *strides.get(name, ()))) for name in names}


def _check_overlap(decoder: Decoder, dst: Lanes, sources: dict[str, Lanes], extent: Extent) -> None:
    for name, lanes in sources.items():
        if rule := classify(dst, lanes, len(extent.active)):
            decoder.forbid_overlap(("dst", dst), (name, lanes), rule)


def _packed_marks(*sources: Array) -> Array:
    """A bit of the result is undefined only if its own lane is, so that padding lanes can be compared and ignored."""
    lanes = lane_by_lane(*sources).reshape(-1, 8)
    bits = np.packbits(lanes != 0, axis=1, bitorder="little")
    marks: Array = lanes.max(axis=1, keepdims=True) & ~BITS | bits
    return marks


def _compare(decoder: Decoder, repeats: int, strides: Strides, *names: str) -> Step:
    """Whole repeats are compared, whatever the mask."""
    dtype, mode = decoder.same_type(*names), decoder.arguments["cmp_mode"]
    decoder.require_types(names[0], dtype, variant=mode.name)
    if not repeats:
        return decoder.nothing()
    width = REPEAT // dtype.size
    extent = Extent(repeats, width, range(width))
    dst = decoder.write("dst", Lanes.contiguous(decoder.arguments["dst"].address, BYTE, repeats * width // 8))
    sources = _sources(decoder, extent, strides, *names)
    _check_overlap(decoder, dst, sources, extent)
    out, windows = dst.load(decoder.data), [lanes.window(decoder.data) for lanes in sources.values()]
    comparison, convert = _COMPARISONS[mode], converter(dtype)

    def compute(scalar: Any) -> None:
        left, *right = (window[subscript] for window, subscript in windows)
        out[:] = np.packbits(comparison(left, right[0] if right else convert(scalar)), bitorder="little")

    return decoder.step(compute, decoder.cycles(repeats, dtype.size), _packed_marks)


def _whole_repeats(decoder: Decoder, src: Place) -> int:
    extent = count_extent(decoder, src.dtype.size)
    repeats, rest = divmod(extent.total or 0, extent.width)
    if rest:
        message = (
            f"{decoder.instruction.name} silently leaves the last {rest} elements uncompared: it needs whole repeats"
        )
        label = f"count = {extent.total}, which is not a multiple of {extent.width} (256 bytes)"
        advice = f"round the count up to {round_up(extent.total or 0, extent.width)}, and ignore the extra bits"
        decoder.fault("misaligned", "count", message, label, advice)
    return repeats


def _compare_count(decoder: Decoder, dst: Place, src0: Place, src1: Place, cmp_mode: CMPMODE, count: int) -> Step:
    return _compare(decoder, _whole_repeats(decoder, src0), {}, "src0", "src1")


def _compare_repeats(
    decoder: Decoder,
    dst: Place,
    src0: Place,
    src1: Place,
    cmp_mode: CMPMODE,
    mask: Mask,
    repeat_times: int,
    repeat_params: BinaryRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    repeats = decoder.in_range("repeat_times", 0, MOST_REPEATS)
    return _compare(decoder, repeats, repeat_strides(decoder, "dst", "src0", "src1"), "src0", "src1")


def _compare_scalar_count(
    decoder: Decoder, dst: Place, src0: Place, src1_scalar: float, cmp_mode: CMPMODE, count: int
) -> Step:
    return _compare(decoder, _whole_repeats(decoder, src0), {}, "src0")


def _compare_scalar_repeats(
    decoder: Decoder,
    dst: Place,
    src0: Place,
    src1_scalar: float,
    cmp_mode: CMPMODE,
    mask: Mask,
    repeat_times: int,
    repeat_params: UnaryRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    repeats = decoder.in_range("repeat_times", 0, MOST_REPEATS)
    return _compare(decoder, repeats, repeat_strides(decoder, "dst", "src0"), "src0")


def _select(decoder: Decoder, extent: Extent, strides: Strides) -> Step:
    mode, is_scalar = decoder.arguments["sel_mode"], not isinstance(decoder.arguments["src1"], Place)
    names = ["src0"] if is_scalar else ["src0", "src1"]
    dtype = decoder.same_type("dst", *names)
    decoder.require_types("src0", dtype)
    if is_scalar != (mode == SelMode.VSEL_TENSOR_SCALAR_MODE):
        message = f"Select's mode {mode.name} does not go with a {'scalar' if is_scalar else 'tensor'} as src1"
        decoder.reject("bad-parameter", "sel_mode", message, mode.name, "use VSEL_TENSOR_SCALAR_MODE for a scalar only")
    if mode != SelMode.VSEL_CMPMASK_SPR:
        decoder.require_feature("Select modes 1 and 2", "sel_mode")
    if extent.is_empty:
        return decoder.nothing()
    position = extent.positions()
    if mode == SelMode.VSEL_CMPMASK_SPR:
        position = position % extent.width  # Every repeat uses the first repeat's bits.
    dst = destination(decoder, extent, strides)
    bits = decoder.read(
        "sel_mask", Lanes.contiguous(decoder.arguments["sel_mask"].address, BYTE, int(position.max()) // 8 + 1)
    )
    sources = _sources(decoder, extent, strides, *names)
    _check_overlap(decoder, dst, sources, extent)
    packed, (window, subscript) = bits.load(decoder.data), dst.window(decoder.data)
    windows, convert = [lanes.window(decoder.data) for lanes in sources.values()], converter(dtype)
    claim = claim_reserved_ub(decoder) if mode != SelMode.VSEL_CMPMASK_SPR else None

    def unpack(values: Array) -> Array:
        picked: Array = np.unpackbits(values, bitorder="little").view(bool).take(position)
        return picked

    def compute(scalar: Any) -> None:
        if claim:
            claim()
        first, *second = (source[index] for source, index in windows)
        window[subscript] = np.where(unpack(packed), first, second[0] if second else convert(scalar))

    def flow(selector: Array, first: Array, second: Any = DEFINED) -> Array:
        doubt = (selector[position // 8, 0] | BITS) * unpack(selector[:, 0].astype(np.uint8))
        marks: Array = np.maximum(np.where(unpack(packed)[..., None], first, second), doubt[..., None])
        return marks

    return decoder.step(compute, decoder.cycles(extent.repeats, dtype.size), flow, flow_is_pure=False)


def _select_count(
    decoder: Decoder, dst: Place, sel_mask: Place, src0: Place, src1: Place | float, sel_mode: SelMode, count: int
) -> Step:
    return _select(decoder, count_extent(decoder, dst.dtype.size), {})


def _select_mask(
    decoder: Decoder,
    dst: Place,
    sel_mask: Place,
    src0: Place,
    src1: Place | float,
    sel_mode: SelMode,
    mask: Mask,
    repeat_times: int,
    repeat_params: BinaryRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    extent = mask_extent(decoder, dst.dtype.size, is_set_mask)
    return _select(decoder, extent, repeat_strides(decoder, "dst", "src0", "src1"))


declare("Compare", "compare", [_compare_count, _compare_repeats], _COMPARED)
declare(
    "CompareScalar",
    "compare_scalar",
    [_compare_scalar_count, _compare_scalar_repeats],
    _COMPARED,
    scalar=Param(2, "src1_scalar"),
)
declare("Select", "select", [_select_count, _select_mask], "float16 float32", scalar=Param(3, "src1"))
