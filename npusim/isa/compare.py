"""Compare, which gives one bit per lane, least significant first, and the register that can hold such bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npusim.checks.undefined import BITS, lane_by_lane, load_marks, store_marks
from npusim.dtypes import Array
from npusim.isa.decoder import Decoder
from npusim.isa.enums import CMPMODE
from npusim.isa.extent import MOST_REPEATS, Extent, Mask, count_extent, mask_extent, repeat_strides
from npusim.isa.halves import widen
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Strides, read_sources
from npusim.isa.numbers import converter
from npusim.isa.params import BinaryRepeatParams, UnaryRepeatParams
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.lanes import BYTE, REPEAT, Lanes, round_up
from npusim.machine.log import Access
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


class Bits(NamedTuple):
    """Bytes on their way through the compare register, and the mark of each."""

    values: Array
    marks: Array


REGISTER_SIZE = 16
UNSET = Bits(np.zeros(REGISTER_SIZE, np.uint8), np.full(REGISTER_SIZE, BITS))


def get_register() -> Bits:
    bits: Bits = running.core.registers.get("compare", UNSET)
    return bits


def set_register(bits: Bits) -> None:
    running.core.registers["compare"] = bits


def _is_defined(decoder: Decoder, lanes: Lanes) -> bool:
    return decoder.cache.ub.is_defined(lanes.footprint.lo, lanes.footprint.hi)


def load_bits(decoder: Decoder, access: Access, lanes: Lanes) -> Bits:
    if _is_defined(decoder, lanes):
        return Bits(lanes.load(decoder.data).copy(), np.zeros(lanes.count, np.uint16))
    return Bits(lanes.load(decoder.data).copy(), load_marks(decoder.cache, decoder.op, access, lanes).ravel())


def check_overlap(decoder: Decoder, dst: Lanes, sources: dict[str, Lanes], extent: Extent) -> None:
    for name, lanes in sources.items():
        decoder.check_overlap(("dst", dst), (name, lanes), len(extent.active))


class _Comparison:
    """The bits of `size` bytes of results. Lanes that are masked off give 0."""

    def __init__(self, decoder: Decoder, extent: Extent, sources: dict[str, Lanes], size: int) -> None:
        self._windows = [lanes.window(decoder.data) for lanes in sources.values()]
        self._test = _COMPARISONS[decoder.arguments["cmp_mode"]]
        self._convert, self._lanes = converter(decoder.arguments["src0"].dtype), size * 8
        self._positions = None if sources["src0"].count == self._lanes else extent.positions()

    def _spread(self, lanes: Array) -> Array:
        if self._positions is None:
            return lanes
        dense = np.zeros(self._lanes, lanes.dtype)
        dense[self._positions] = lanes
        return dense

    def values(self, scalar: Any) -> Array:
        left, *right = (widen(window[subscript]) for window, subscript in self._windows)
        return np.packbits(self._spread(self._test(left, right[0] if right else self._convert(scalar))), None, "little")

    def marks(self, *sources: Array) -> Array:
        """A bit is undefined only if its own lane is, so that padding lanes can be compared and ignored."""
        lanes = self._spread(lane_by_lane(*sources)[..., 0]).reshape(-1, 8)
        marks: Array = lanes.max(axis=1, keepdims=True) & ~BITS | np.packbits(lanes != 0, 1, "little")
        return marks


def _check_types(decoder: Decoder, *names: str) -> None:
    decoder.require_types(names[0], decoder.same_type(*names), variant=decoder.arguments["cmp_mode"].name)


def _compare(decoder: Decoder, extent: Extent, strides: Strides, *names: str) -> Step:
    _check_types(decoder, *names)
    if extent.is_empty:
        return decoder.nothing()
    size = extent.repeats * extent.width // 8
    dst = decoder.write("dst", Lanes.contiguous(decoder.arguments["dst"].address, BYTE, size))
    sources = read_sources(decoder, extent, strides, *names)
    check_overlap(decoder, dst, sources, extent)
    out, comparison = dst.load(decoder.data), _Comparison(decoder, extent, sources, size)
    cycles = decoder.cycles(extent.repeats, sources["src0"].dtype.itemsize)
    return decoder.step(lambda scalar: np.copyto(out, comparison.values(scalar)), cycles, comparison.marks)


def _unmasked(repeats: int, src: Place) -> Extent:
    width = REPEAT // src.dtype.size
    return Extent(repeats, width, range(width))


def _compare_strided(decoder: Decoder, is_set_mask: bool, *names: str) -> Step:
    """Most chips compare whole repeats, whatever the mask."""
    src = decoder.arguments["src0"]
    if decoder.has("masked Compare"):
        extent = mask_extent(decoder, src.dtype.size, is_set_mask)
    else:
        extent = _unmasked(decoder.in_range("repeat_times", 0, MOST_REPEATS), src)
    return _compare(decoder, extent, repeat_strides(decoder, "dst", *names), *names)


def _whole_repeats(decoder: Decoder, src: Place) -> Extent:
    extent = count_extent(decoder, src.dtype.size)
    repeats, rest = divmod(extent.total or 0, extent.width)
    if rest:
        message = (
            f"{decoder.instruction.name} silently leaves the last {rest} elements uncompared: it needs whole repeats"
        )
        label = f"count = {extent.total}, which is not a multiple of {extent.width} (256 bytes)"
        advice = f"round the count up to {round_up(extent.total or 0, extent.width)}, and ignore the extra bits"
        decoder.fault("misaligned", "count", message, label, advice)
    return _unmasked(repeats, src)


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
    return _compare_strided(decoder, is_set_mask, "src0", "src1")


def _compare_to_register(
    decoder: Decoder,
    src0: Place,
    src1: Place,
    cmp_mode: CMPMODE,
    mask: Mask,
    repeat_params: BinaryRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    _check_types(decoder, "src0", "src1")
    if src0.dtype.size == 1:
        message = f"the compare register has {REGISTER_SIZE * 8} bits, too few for a repeat of {src0.dtype}"
        decoder.reject("unsupported", "src0", message, f"{src0.dtype}", "use the count form, with a destination")
    extent = mask_extent(decoder, src0.dtype.size, is_set_mask, None)
    if extent.is_empty:
        return decoder.nothing()
    if extent.repeats > 1:  # In counter mode too, there is one repeat.
        extent = _unmasked(1, src0)
    sources = read_sources(decoder, extent, repeat_strides(decoder, "dst", "src0", "src1"), "src0", "src1")
    comparison, reads, decoder.reads = _Comparison(decoder, extent, sources, REGISTER_SIZE), decoder.reads, []

    def compute(_: object) -> None:
        marks = np.zeros(REGISTER_SIZE, np.uint16)
        if not all(_is_defined(decoder, lanes) for lanes in sources.values()):
            marks = comparison.marks(*(load_marks(decoder.cache, decoder.op, *read) for read in reads)).ravel()
        set_register(Bits(comparison.values(None), marks))

    return decoder.step(compute, decoder.cycles(1, src0.dtype.size))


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
    return _compare_strided(decoder, is_set_mask, "src0")


def _get_cmp_mask(decoder: Decoder, dst: Place) -> Step:
    lanes = decoder.write("dst", Lanes.contiguous(dst.address, BYTE, REGISTER_SIZE), REGISTER_SIZE)

    def compute(_: object) -> None:
        values, marks = get_register()
        lanes.store(decoder.data, values)
        if marks.any() and not decoder.has_errors:
            store_marks(decoder.cache, lanes, marks[:, None])

    return decoder.step(compute, decoder.cycles(1, 2))


def _set_cmp_mask(decoder: Decoder, src: Place) -> Step:
    lanes = Lanes.contiguous(src.address, BYTE, REGISTER_SIZE)
    access = decoder.touch("src", lanes.footprint, False, REGISTER_SIZE)
    return decoder.step(lambda _: set_register(load_bits(decoder, access, lanes)), decoder.cycles(1, 2))


declare("Compare", "compare", [_compare_count, _compare_repeats, _compare_to_register], _COMPARED)
declare(
    "CompareScalar",
    "compare_scalar",
    [_compare_scalar_count, _compare_scalar_repeats],
    _COMPARED,
    scalar=Param(2, "src1_scalar"),
)
declare("GetCmpMask", "get_cmp_mask", [_get_cmp_mask])
declare("SetCmpMask", "set_cmp_mask", [_set_cmp_mask])
