"""The shape of every instruction that computes each lane from the same lane of its sources.

A meaning is called like a NumPy ufunc: the sources, then the scalar if there is one, then `out=`. One that reads its
destination gets that as its first source.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npusim.checks.overlap import Overlap, classify
from npusim.checks.undefined import BITS, Flow, Stage, lane_by_lane
from npusim.dtypes import Array, float16, int16
from npusim.isa import halves, moves, numbers
from npusim.isa.decoder import Decoder
from npusim.isa.extent import Extent, Mask, count_extent, mask_extent, register_extent, repeat_strides
from npusim.isa.params import BinaryRepeatParams, UnaryRepeatParams
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK, Lanes
from npusim.machine.ub import Place

Meaning = Callable[..., object]
Strides = dict[str, tuple[int, int]]


class Lanewise(NamedTuple):
    meaning: Meaning
    flow: Flow = lane_by_lane
    reads_dst: bool = False
    # Repeats may read what earlier ones wrote through src1, which sums a column in one call.
    accumulates: bool = False
    # The result is computed, not just moved, so saturation mode applies to it.
    saturates: bool = True
    # Further rules on the operands; it may give the meaning for them.
    prepare: Callable[[Decoder], Meaning | None] | None = None
    # The meaning is one floating-point operation, so float16 lanes can take the faster way through float32.
    rounds_once: bool = False
    # From an integer operand's bytes and their undefined bits, the bits of the result that it decides by itself.
    decides: Callable[[Array, Array], Array] | None = None


def widest(decoder: Decoder, *names: str) -> int:
    return max(int(decoder.arguments[name].dtype.size) for name in names)


def destination(decoder: Decoder, extent: Extent, strides: Strides) -> Lanes:
    place, (block_stride, _) = decoder.arguments["dst"], strides.get("dst", (1, 0))
    if block_stride == 0 and max(extent.active[-1:]) * place.dtype.size >= BLOCK:
        message = f"{decoder.instruction.name} has a destination block stride of 0, whose result is undefined"
        decoder.fault(
            "bad-parameter", None, message, "all blocks of a repeat would go to one", "use a stride of 1 or more"
        )
    lanes = extent.lanes(place, *strides.get("dst", ()))
    if lanes.index is None and len(lanes.shape) == 2 and lanes.strides[0] < lanes.shape[1] * lanes.strides[1]:
        # Repeats overwrite one another, and only an indexed store promises that the last one wins.
        lanes = moves.picked(lanes)
    return decoder.write("dst", lanes)


def read_sources(decoder: Decoder, extent: Extent, strides: Strides, *names: str) -> dict[str, Lanes]:
    return {name: decoder.read(name, extent.lanes(decoder.arguments[name], *strides.get(name, ()))) for name in names}


def _with_float(ufunc: np.ufunc, source: Array, out: Array) -> Callable[[Any], None]:
    """A ufunc takes an array with no axes in half the time that it takes a NumPy scalar."""
    cell = np.empty((), source.dtype)

    def compute(scalar: Any) -> None:
        cell[()] = float(getattr(scalar, "raw", scalar))
        ufunc(source, cell, out)

    return compute


def bind(
    data: bytearray, meaning: Meaning, dst: Lanes, sources: Sequence[Lanes], convert: Any
) -> Callable[[Any], object]:
    """A function of the scalar operand that applies the meaning to these lanes."""
    if dst.index is None and all(source.index is None for source in sources):
        out, views = dst.load(data), [source.load(data) for source in sources]
        if convert and isinstance(meaning, np.ufunc) and out.dtype.kind == "f":
            return _with_float(meaning, views[0], out)
        if convert:
            return lambda scalar: meaning(*views, convert(scalar), out=out)
        if isinstance(meaning, np.ufunc) and len(views) == 2:
            first, second = views
            return lambda _: meaning(first, second, out=out)
        if len(views) == 1:
            (only,) = views
            return lambda _: meaning(only, out=out)
        return lambda _: meaning(*views, out=out)
    (window, subscript), windows = dst.window(data), [source.window(data) for source in sources]

    def gather_and_scatter(scalar: Any) -> None:
        out = np.empty(dst.shape, dst.dtype)
        meaning(*[source[index] for source, index in windows], *([convert(scalar)] if convert else []), out=out)
        window[subscript] = out

    return gather_and_scatter


def lanewise_step(decoder: Decoder, how: Lanewise, names: Sequence[str], extent: Extent, strides: Strides) -> Step:
    """Decode the operands `dst` and `names` over an extent."""
    dst_type = decoder.arguments["dst"].dtype
    src_type = decoder.same_type(*names) if names else dst_type
    meaning = _checked_meaning(decoder, how, names)
    if extent.is_empty:
        return decoder.nothing()
    dst = destination(decoder, extent, strides)
    sources = {"dst": decoder.read("dst", dst)} if how.reads_dst else {}
    sources |= read_sources(decoder, extent, strides, *names)
    # Approximate functions always go through float32, so that a lane's result does not depend on the count.
    is_worth_widening = dst.count >= halves.FEWEST_LANES or not decoder.instruction.is_exact
    if how.rounds_once and dst_type is float16 and is_worth_widening:
        meaning = partial(halves.apply, meaning)
    if how.saturates and decoder.modes.saturates and numbers.can_saturate(dst_type):
        meaning = _saturating(meaning, dst_type)
    convert = numbers.converter(src_type) if decoder.instruction.scalar else None
    cycles = decoder.cycles(extent.repeats, max(dst_type.size, src_type.size))
    if _feeds_back(decoder, how, dst, sources, extent, strides):
        return _repeat_by_repeat(decoder, how, meaning, extent, convert, cycles)
    compute = bind(decoder.data, meaning, dst, list(sources.values()), convert)
    if not how.decides or not dst_type.is_int():
        return decoder.step(compute, cycles, how.flow)
    if convert:
        return decoder.step(_defining_at_zero(decoder, compute, convert, dst), cycles, how.flow)
    return decoder.step(compute, cycles, partial(_flow_with_values, decoder.data, how, sources), flow_is_pure=False)


def _defining_at_zero(decoder: Decoder, compute: Meaning, convert: Any, dst: Lanes) -> Callable[[Any], None]:
    """A scalar of 0 decides the whole result, whatever the lanes held."""
    undefined, subscript = dst.as_bits().window(decoder.cache.ub.undefined)

    def compute_and_define(scalar: Any) -> None:
        compute(scalar)
        if not convert(scalar):
            undefined[subscript] = 0

    return compute_and_define


def _flow_with_values(data: bytearray, how: Lanewise, sources: dict[str, Lanes], *marks: Array) -> Array:
    assert how.decides
    result: Array = how.flow(*marks)
    for lanes, own in zip(sources.values(), marks, strict=True):
        result = result & ~(how.decides(lanes.as_bytes().load(data), own & BITS) & BITS)
    return np.where(result & BITS, result, 0)


def _repeat_by_repeat(
    decoder: Decoder, how: Lanewise, meaning: Meaning, extent: Extent, convert: Any, cycles: int
) -> Step:
    dst = decoder.writes[0]

    def repeat(lanes: Lanes, number: int) -> Lanes:
        return lanes.row(number) if extent.total is None else lanes.part(number * extent.width, extent.width)

    stages = [
        Stage([(access, repeat(lanes, number)) for access, lanes in decoder.reads], [repeat(dst, number)], how.flow)
        for number in range(extent.repeats)
    ]
    parts = [
        bind(decoder.data, meaning, stage.writes[0], [lanes for _, lanes in stage.reads], convert) for stage in stages
    ]
    return decoder.step(lambda scalar: [part(scalar) for part in parts], cycles, stages)


def _checked_meaning(decoder: Decoder, how: Lanewise, names: Sequence[str]) -> Meaning:
    if how.prepare:
        return how.prepare(decoder) or how.meaning
    check_types(decoder, *names)
    return how.meaning


def check_types(decoder: Decoder, *names: str) -> None:
    """The destination may differ from the sources only if the declaration has such a pair."""
    if not any("->" in types for types in decoder.instruction.types):
        decoder.same_type("dst", *names)
    decoder.require_types(names[0] if names else "dst", *(decoder.arguments[name].dtype for name in (*names, "dst")))


def _saturating(meaning: Meaning, dtype: Any) -> Meaning:
    def saturating(*operands: Any, out: Any) -> None:
        meaning(*operands, out=out)
        numbers.saturate(out, dtype)

    return saturating


def _feeds_back(
    decoder: Decoder, how: Lanewise, dst: Lanes, sources: dict[str, Lanes], extent: Extent, strides: Strides
) -> bool:
    """Check the overlap rules, and say whether repeats read what earlier ones wrote and so must run one by one."""
    feeds_back = False
    accumulates = how.accumulates and decoder.arguments["dst"].dtype is not int16
    for name, lanes in sources.items():
        if how.reads_dst and lanes.dtype != dst.dtype:
            decoder.forbid_overlap(("dst", dst), (name, lanes))
            continue
        rule = classify(dst, lanes, len(extent.active))
        if rule is Overlap.FEEDBACK:
            feeds_back = True
            stays = any(strides.get(operand, (1, 8))[1] == 0 for operand in ("dst", name))
            if name == "dst" or (accumulates and name == "src1" and stays):
                continue
        if rule:
            decoder.forbid_overlap(("dst", dst), (name, lanes), rule)
    return feeds_back


def count_step(decoder: Decoder, how: Lanewise, *names: str) -> Step:
    return lanewise_step(decoder, how, names, count_extent(decoder, widest(decoder, "dst", *names)), {})


def mask_step(decoder: Decoder, how: Lanewise, is_set_mask: bool, *names: str) -> Step:
    extent = mask_extent(decoder, widest(decoder, "dst", *names), is_set_mask)
    return lanewise_step(decoder, how, names, extent, repeat_strides(decoder, "dst", *names))


def unary_forms(how: Lanewise) -> list[Callable[..., Step]]:
    def by_count(decoder: Decoder, dst: Place, src: Place, count: int) -> Step:
        return count_step(decoder, how, "src")

    def by_mask(
        decoder: Decoder,
        dst: Place,
        src: Place,
        mask: Mask,
        repeat_times: int,
        repeat_params: UnaryRepeatParams,
        is_set_mask: bool = True,
    ) -> Step:
        return mask_step(decoder, how, is_set_mask, "src")

    return [by_count, by_mask]


def scalar_forms(how: Lanewise) -> list[Callable[..., Step]]:
    def by_count(decoder: Decoder, dst: Place, src: Place, scalar: float, count: int, is_set_mask: bool = True) -> Step:
        if is_set_mask:
            return count_step(decoder, how, "src")
        return lanewise_step(decoder, how, ["src"], register_extent(decoder, dst.dtype.size, 1), {})

    def by_mask(
        decoder: Decoder,
        dst: Place,
        src: Place,
        scalar: float,
        mask: Mask,
        repeat_times: int,
        repeat_params: UnaryRepeatParams,
        is_set_mask: bool = True,
    ) -> Step:
        return mask_step(decoder, how, is_set_mask, "src")

    return [by_count, by_mask]


def binary_forms(how: Lanewise) -> list[Callable[..., Step]]:
    def by_count(decoder: Decoder, dst: Place, src0: Place, src1: Place, count: int, is_set_mask: bool = True) -> Step:
        return count_step(decoder, how, "src0", "src1")  # pyasc drops `is_set_mask` in this form.

    def by_mask(
        decoder: Decoder,
        dst: Place,
        src0: Place,
        src1: Place,
        mask: Mask,
        repeat_times: int,
        repeat_params: BinaryRepeatParams,
        is_set_mask: bool = True,
    ) -> Step:
        return mask_step(decoder, how, is_set_mask, "src0", "src1")

    return [by_count, by_mask]
