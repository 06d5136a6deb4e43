"""DataCopy and DataCopyPad. A stride here is a gap: from the end of one burst to the start of the next."""

from __future__ import annotations

from npusim.checks import bounds
from npusim.dtypes import DataType
from npusim.isa import layouts
from npusim.isa.bursts import copied_type, move, padded_load
from npusim.isa.cube import DataCopyCO12DstParams, DataCopyEnhancedParams, not_modelled
from npusim.isa.decoder import Decoder
from npusim.isa.enums import TPosition
from npusim.isa.instruction import declare
from npusim.isa.modes import set_modes
from npusim.isa.numbers import converter
from npusim.isa.params import DataCopyExtParams, DataCopyPadExtParams, DataCopyPadParams, DataCopyParams
from npusim.isa.step import Step
from npusim.isa.transfer import Bursts
from npusim.machine import log
from npusim.machine.gm import GlobalPlace
from npusim.machine.lanes import BLOCK, round_up
from npusim.machine.ub import BACKING_SIZE, Place

TYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
MOST_BURSTS = 4095
Either = Place | GlobalPlace


def _by_count(decoder: Decoder, dst: Either, src: Either, count: int) -> Step:
    dtype = copied_type(decoder)
    advice = "check how it is computed: a copy is no longer than its tensor in UB"
    size = decoder.in_range("count", 0, BACKING_SIZE * 2, advice=advice) * dtype.size
    if size % BLOCK and decoder.count:
        pipe, can_pad = decoder.op.pipe, "DataCopyPad" not in decoder.chip.lacks
        decoder.faults.append(
            bounds.ragged_copy(decoder.op, dtype, decoder.count, pipe != log.V, pipe == log.MTE3, can_pad)
        )
    whole = size // BLOCK * BLOCK
    return move(decoder, 1, whole, whole, whole)


def _by_blocks(decoder: Decoder, dst: Either, src: Either, repeat_params: DataCopyParams) -> Step:
    copied_type(decoder)
    count = decoder.in_range("repeat_params", 0, MOST_BURSTS, "block_count")
    length, src_gap, dst_gap = (
        BLOCK * decoder.in_range("repeat_params", 0, 65535, field) for field in repeat_params._fields[1:]
    )
    return move(decoder, count, length, length + src_gap, length + dst_gap)


def _enhanced(
    decoder: Decoder, dst: Either, src: Either, repeat_params: DataCopyParams, enhanced_params: DataCopyEnhancedParams
) -> Step:
    return _by_blocks(decoder, dst, src, repeat_params)


def _from_l0c(decoder: Decoder, dst: Either, src: Place, intri_params: DataCopyCO12DstParams) -> Step:
    not_modelled("DataCopy with DataCopyCO12DstParams reads L0C")


def _exact_bursts(decoder: Decoder, dtype: DataType) -> tuple[int, int, int, int]:
    """DataCopyPad's count, length in bytes, source gap and destination gap."""
    name = "data_copy_params"
    is_wide = isinstance(decoder.arguments[name], DataCopyExtParams)
    count = decoder.in_range(name, 0, MOST_BURSTS, "block_count")
    length = decoder.in_range(name, 0, (1 << 21) - 1 if is_wide else 65535, "block_len")
    src_gap, dst_gap = (
        decoder.in_range(name, 0, (1 << 32) - 1 if is_wide else 65535, f) for f in ("src_stride", "dst_stride")
    )
    if length % dtype.size:
        message = f"DataCopyPad's block_len is in bytes, and {length} is not a whole number of {dtype} elements"
        decoder.reject(
            "bad-parameter", name, message, f"block_len = {length}", f"multiply the element count by {dtype.size}"
        )
    return count, length, src_gap, dst_gap


def _pad_value(decoder: Decoder, dtype: DataType, pad: DataCopyPadExtParams | DataCopyPadParams) -> bytes | None:
    """The element in the pad register once this call has set it, which is None if nothing has."""
    if pad.is_pad:
        if dtype.size == 8 and pad.padding_value:
            message = "DataCopyPad can pad 64-bit types only with 0"
            decoder.fault("bad-parameter", "pad_params", message, f"padding_value = {pad.padding_value}", "pad with 0")
        as_type = dtype if isinstance(pad, DataCopyPadExtParams) else DataType(f"uint{dtype.bitwidth}")
        decoder.next_modes = decoder.modes._replace(pad_value=converter(as_type)(pad.padding_value).tobytes())
    value: bytes | float | None = decoder.next_modes.pad_value
    if isinstance(value, bytes):
        return (value * dtype.size)[: dtype.size]
    return None if value is None else converter(dtype)(value).tobytes()


def _padded_load(
    decoder: Decoder,
    dst: Place,
    src: GlobalPlace,
    data_copy_params: DataCopyExtParams | DataCopyParams,
    pad_params: DataCopyPadExtParams | DataCopyPadParams,
) -> Step:
    dtype = copied_type(decoder)
    if isinstance(pad_params, DataCopyPadExtParams):
        decoder.same_type("dst", "pad_params")
    count, length, gm_gap, ub_gap = _exact_bursts(decoder, dtype)
    advice = "pad by at most 32 bytes on each side; fill larger areas with `duplicate` first"
    left, right = (
        decoder.in_range("pad_params", 0, BLOCK // dtype.size, f, advice) for f in ("left_padding", "right_padding")
    )
    value = _pad_value(decoder, dtype, pad_params)
    if not count or not length:
        return decoder.nothing()
    width = round_up(length + (left + right) * dtype.size)
    bursts = Bursts(count, length, width + ub_gap * BLOCK, length + gm_gap, left * dtype.size)
    # With no padding asked for, the hardware completes the block with the first element, not with the value.
    return padded_load(decoder, bursts, bursts.ub_shift, width, value if left or right else None)


def _exact_store(
    decoder: Decoder, dst: GlobalPlace, src: Place, data_copy_params: DataCopyExtParams | DataCopyParams
) -> Step:
    count, length, ub_gap, gm_gap = _exact_bursts(decoder, copied_type(decoder))
    return move(decoder, count, length, round_up(length) + ub_gap * BLOCK, length + gm_gap)


def _to_l1(
    decoder: Decoder,
    dst: Place,
    src: Place,
    data_copy_params: DataCopyExtParams | DataCopyParams,
    nd2nz_params: layouts.Nd2NzParams,
) -> Step:
    not_modelled("DataCopyPad with Nd2NzParams writes to L1")


def _set_pad_value(decoder: Decoder, padding_value: float, pos: TPosition | None = TPosition.MAX) -> Step:
    """The register keeps the number, and a copy converts it to its own type."""
    if pos not in (None, TPosition.MAX, TPosition.VECIN, TPosition.VECOUT):
        raise ValueError("set_pad_value takes the position VECIN, VECOUT or MAX")
    return set_modes(decoder, pad_value=padding_value)


_FORMS = _by_count, _by_blocks, _enhanced, layouts.by_slices, layouts.to_nz, layouts.from_nz, _from_l0c
declare("DataCopy", "data_copy", _FORMS, TYPES, pipe=log.MTE2)
declare("DataCopyPad", "data_copy_pad", [_padded_load, _exact_store, _to_l1], TYPES, pipe=log.MTE2)
declare("SetPadValue", "set_pad_value", [_set_pad_value], pipe=log.S)
