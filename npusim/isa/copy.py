"""DataCopy and DataCopyPad. A stride here is a gap: from the end of one burst to the start of the next."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npusim.checks import bounds
from npusim.checks.overlap import Overlap
from npusim.checks.undefined import bit_by_bit
from npusim.dtypes import DataType
from npusim.isa.decoder import Decoder
from npusim.isa.instruction import declare
from npusim.isa.numbers import converter
from npusim.isa.params import DataCopyExtParams, DataCopyPadExtParams, DataCopyPadParams, DataCopyParams
from npusim.isa.step import Step
from npusim.isa.transfer import Bursts, Load, Store
from npusim.machine import log
from npusim.machine.gm import GlobalPlace
from npusim.machine.lanes import BLOCK, BYTE, REPEAT, Lanes, round_up
from npusim.machine.ub import BACKING_SIZE, Place

TYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
MOST_BURSTS = 4095
Either = Place | GlobalPlace


def copied_type(decoder: Decoder) -> DataType:
    """Check a copy's two tensors and put it on its pipe."""
    is_global = [isinstance(decoder.arguments[name], GlobalPlace) for name in ("dst", "src")]
    if all(is_global):
        raise TypeError(
            f"{decoder.instruction.dsl_name} cannot go from GM to GM: copy into a LocalTensor and out again"
        )
    decoder.op.pipe = log.MTE3 if is_global[0] else log.MTE2 if is_global[1] else log.V
    dtype = decoder.same_type("dst", "src")
    decoder.require_types("src", dtype)
    return dtype


def move(
    decoder: Decoder, count: int, length: int, src_pitch: int, dst_pitch: int, shifts: tuple[int, int] = (0, 0)
) -> Step:
    """The step that copies bursts from `src` to `dst`, whichever memories those are in. All sizes are in bytes."""
    dst, src, (src_shift, dst_shift) = decoder.arguments["dst"], decoder.arguments["src"], shifts
    if not count or not length:
        return decoder.nothing()
    if isinstance(src, GlobalPlace):
        return Load(decoder, Bursts(count, length, dst_pitch, src_pitch, dst_shift, src_shift))
    if isinstance(dst, GlobalPlace):
        return Store(decoder, Bursts(count, length, src_pitch, dst_pitch, src_shift, dst_shift))
    target = decoder.write("dst", Lanes(dst.address + dst_shift, BYTE, (count, length), (dst_pitch, 1)))
    source = decoder.read("src", Lanes(src.address + src_shift, BYTE, (count, length), (src_pitch, 1)))
    # Copying towards lower addresses never overtakes its own reads.
    if (target.address > source.address or (count > 1 and dst_pitch > src_pitch)) and target.footprint.overlaps(
        source.footprint
    ):
        decoder.forbid_overlap(("dst", target), ("src", source), Overlap.FEEDBACK)
    out, values = target.load(decoder.data), source.load(decoder.data)
    return decoder.step(lambda _: np.copyto(out, values), decoder.cycles(count * -(-length // REPEAT), 4), bit_by_bit)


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


def by_blocks(decoder: Decoder, name: str) -> Step:
    """The copy that the DataCopyParams argument `name` describes."""
    copied_type(decoder)
    count = decoder.in_range(name, 0, MOST_BURSTS, "block_count")
    length, src_gap, dst_gap = (BLOCK * decoder.in_range(name, 0, 65535, field) for field in DataCopyParams._fields[1:])
    return move(decoder, count, length, length + src_gap, length + dst_gap)


def _by_blocks(decoder: Decoder, dst: Either, src: Either, repeat_params: DataCopyParams) -> Step:
    return by_blocks(decoder, "repeat_params")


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
    value = decoder.next_modes.pad_value
    return value and (value * dtype.size)[: dtype.size]


def _padder(decoder: Decoder, rows: Lanes, left: int, length: int, value: bytes | None) -> Callable[[], None]:
    """Fills each row outside its data with `value`; if there is none, with undefined copies of its first element."""
    ub = decoder.cache.ub
    parts = [part for part in (slice(0, left), slice(left + length, rows.shape[1])) if part.start < part.stop]
    data, undefined, origin = (rows.as_bits().load(plane) for plane in (ub.data, ub.undefined, ub.origin))
    filler = data[:, left : left + 1] if value is None else np.frombuffer(value, data.dtype)
    bits = np.iinfo(data.dtype).max if value is None else 0
    views = [(data[:, part], undefined[:, part], origin[:, part]) for part in parts]

    def pad() -> None:
        for values, shadow, origins in views:
            values[:] = filler
            shadow.fill(bits)
            origins.fill(0)

    return pad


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
    rows = Lanes(dst.address, dtype.numpy, (count, width // dtype.size), (bursts.ub_pitch, dtype.size))
    step = Load(decoder, bursts, rows.footprint)
    if width > length:
        # With no padding asked for, the hardware completes the block with the first element, not with the value.
        step.pad = _padder(decoder, rows, left, length // dtype.size, value if left or right else None)
    return step


def _exact_store(
    decoder: Decoder, dst: GlobalPlace, src: Place, data_copy_params: DataCopyExtParams | DataCopyParams
) -> Step:
    count, length, ub_gap, gm_gap = _exact_bursts(decoder, copied_type(decoder))
    return move(decoder, count, length, round_up(length) + ub_gap * BLOCK, length + gm_gap)


declare("DataCopy", "data_copy", [_by_count, _by_blocks], TYPES, pipe=log.MTE2)
declare("DataCopyPad", "data_copy_pad", [_padded_load, _exact_store], TYPES, pipe=log.MTE2)
