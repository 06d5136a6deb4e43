"""Which lanes a vector instruction works on: counts, masks, repeats and strides, written once for all of them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npusim.dtypes import Array
from npusim.isa.decoder import Decoder, Rejected
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import BLOCK, REPEAT, Lanes
from npusim.machine.ub import BACKING_SIZE, Place

# A continuous mask, or a bitwise one as [low, high].
Mask = int | tuple[int, ...]
WORD = (1 << 64) - 1
MOST_REPEATS = 255


class Extent(NamedTuple):
    """`repeats` repeats of `width` lanes. Either the `active` lanes of each work, or the first `total` of them all."""

    repeats: int
    width: int
    active: range | Array
    total: int | None = None

    @property
    def is_empty(self) -> bool:
        return not self.repeats or not len(self.active)

    def lanes(self, place: Place, block_stride: int = 1, repeat_stride: int | None = None) -> Lanes:
        """One operand's lanes: of shape (total,), or else (repeats, active lanes). Strides are pitches in blocks."""
        dtype, size = place.dtype.numpy, place.dtype.size
        per_block = BLOCK // size
        pitch = self.width * size if repeat_stride is None else repeat_stride * BLOCK
        if self.total is not None and block_stride == 1 and (pitch == self.width * size or self.repeats == 1):
            return Lanes.contiguous(place.address, dtype, self.total)
        if (
            self.total is None
            and isinstance(self.active, range)
            and (block_stride == 1 or len(self.active) <= per_block)
        ):
            return Lanes(place.address, dtype, (self.repeats, len(self.active)), (pitch, size))
        lane = np.asarray(self.active)
        index = np.arange(self.repeats)[:, None] * (pitch // size) + lane // per_block * block_stride * per_block
        index += lane % per_block
        return Lanes.indexed(place.address, dtype, index if self.total is None else index.ravel()[: self.total])

    def positions(self) -> Array:
        """Each working lane's place in a dense array of whole repeats, shaped like `lanes`."""
        if self.total is not None:
            return np.arange(self.total)
        positions: Array = np.arange(self.repeats)[:, None] * self.width + np.asarray(self.active)
        return positions


def _counted(total: int, width: int) -> Extent:
    return Extent(-(-total // width), width, range(width), total)


def _at_most_ub(decoder: Decoder, name: str) -> int:
    return decoder.in_range(name, 0, BACKING_SIZE, advice="check how it is computed: no tensor in UB is that long")


def count_extent(decoder: Decoder, element_size: int, name: str = "count") -> Extent:
    """The count form. It leaves the core in normal mode with a full mask, whatever the caller had set."""
    decoder.next_modes = decoder.modes._replace(mask=FULL_MASK, counter=False)
    return _counted(_at_most_ub(decoder, name), REPEAT // element_size)


def mask_bits(decoder: Decoder, name: str, mask: Any, width: int) -> int:
    """What a mask argument puts into the mask register."""
    if isinstance(mask, int):
        if decoder.modes.counter:
            return _at_most_ub(decoder, name)
        # Larger values are documented to act as the maximum, but the vendor's own checks reject them.
        if mask > width:
            message = f"{decoder.instruction.name} has {width} lanes per repeat for this type, but its mask is {mask}"
            advice = f"use a mask of at most {width} and more repeats, or the count form"
            decoder.fault("bad-parameter", name, message, f"mask = {mask}", advice, f"only {width} lanes will work")
            return (1 << width) - 1
        return (1 << decoder.in_range(name, 0, width)) - 1
    if len(mask) != 2 or not all(isinstance(word, int) for word in mask):
        raise TypeError(f"{decoder.instruction.dsl_name}: a bitwise mask is two integers, [low, high]")
    bits: int = mask[0] & WORD | (mask[1] & WORD) << 64
    if decoder.modes.counter:
        return bits & WORD
    if bits >> width and bits != FULL_MASK:
        message = (
            f"{decoder.instruction.name} has {width} lanes per repeat for this type, but its mask sets higher bits"
        )
        decoder.fault("bad-parameter", name, message, f"[{bits & WORD:#x}, {bits >> 64:#x}]", "make the high word 0")
    return bits


def register_extent(decoder: Decoder, element_size: int, repeats: int) -> Extent:
    """The lanes that the mask register enables, once this call has set it."""
    bits, width = decoder.next_modes.mask, REPEAT // element_size
    if decoder.modes.counter:
        if bits & WORD > BACKING_SIZE:
            message = f"{decoder.instruction.name} runs in counter mode, but the mask holds no element count"
            advice = "call `set_vector_mask` with the count, or `set_mask_norm` first"
            decoder.fault("bad-parameter", None, message, f"the mask register holds {bits & WORD:#x}", advice)
            raise Rejected
        return _counted(bits & WORD, width)
    bits &= (1 << width) - 1
    is_prefix = bits & (bits + 1) == 0
    active = range(bits.bit_length()) if is_prefix else np.array([lane for lane in range(width) if bits >> lane & 1])
    return Extent(repeats, width, active)


def mask_extent(
    decoder: Decoder,
    element_size: int,
    is_set_mask: bool,
    repeats_name: str | None = "repeat_times",
    most: int = MOST_REPEATS,
) -> Extent:
    """The forms with a `mask` argument, in normal or counter mode. `element_size` is that of the widest operand."""
    if is_set_mask:
        bits = mask_bits(decoder, "mask", decoder.arguments["mask"], REPEAT // element_size)
        decoder.next_modes = decoder.modes._replace(mask=bits)
    advice = f"split the work into calls of at most {most} repeats, or use the count form"
    repeats = 1 if decoder.modes.counter or not repeats_name else decoder.in_range(repeats_name, 0, most, advice=advice)
    extent = register_extent(decoder, element_size, repeats)
    if not len(extent.active) or extent.total == 0:
        decoder.require_feature("zero mask", "mask")
    return extent


def repeat_strides(decoder: Decoder, *operands: str) -> dict[str, tuple[int, int]]:
    """Each operand's block and repeat stride, from the argument `repeat_params`."""
    params = decoder.arguments["repeat_params"]
    count = len(params) // 2
    block_limit = 65535 if count == 2 else 255
    strides = [decoder.in_range("repeat_params", 0, block_limit, field) for field in params._fields[:count]]
    strides += [decoder.in_range("repeat_params", 0, 255, field) for field in params._fields[count:]]
    return {operand: (strides[n], strides[count + n]) for n, operand in enumerate(operands)}
