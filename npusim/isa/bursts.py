"""From a copy's bursts to its step, for every form of DataCopy and DataCopyPad."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npusim.checks.overlap import Overlap
from npusim.dtypes import DataType
from npusim.isa import moves
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.isa.transfer import Bursts, Load, Store
from npusim.machine import log
from npusim.machine.gm import GlobalPlace
from npusim.machine.lanes import BYTE, REPEAT, Lanes


def copied_type(decoder: Decoder) -> DataType:
    """Check a copy's two tensors and put it on its pipe."""
    is_global = [isinstance(decoder.arguments[name], GlobalPlace) for name in ("dst", "src")]
    if all(is_global):
        raise TypeError(
            f"{decoder.instruction.dsl_name} cannot go from GM to GM: copy into a LocalTensor and out again"
        )
    decoder.op.pipe = log.MTE3 if is_global[0] else log.MTE2 if is_global[1] else log.V
    return moves.moved_type(decoder, "src")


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
    return moves.move_step(decoder, target, source, decoder.cycles(count * -(-length // REPEAT), 4))


def _padder(decoder: Decoder, rows: Lanes, left: int, length: int, value: bytes | None) -> Callable[[], None]:
    """Fills each row outside its data with `value`; if there is none, with undefined copies of its first element."""
    ub = decoder.cache.ub
    parts = [part for part in (slice(0, left), slice(left + length, rows.shape[1])) if part.start < part.stop]
    data, undefined, origin = (rows.as_bits().load(plane) for plane in (ub.data, ub.undefined, ub.origin))
    filler = data[:, left : left + 1] if value is None else np.frombuffer(value, data.dtype)
    bits = (1 << 8 * data.itemsize) - 1 if value is None else 0
    views = [(data[:, part], undefined[:, part], origin[:, part]) for part in parts]

    def pad() -> None:
        for values, shadow, origins in views:
            values[:] = filler
            shadow.fill(bits)
            origins.fill(0)

    return pad


def padded_load(decoder: Decoder, bursts: Bursts, left: int, width: int, value: bytes | None) -> Step:
    """Load each burst `left` bytes into a row of `width` bytes, and fill the rest of the row."""
    dst = decoder.arguments["dst"]
    size, start = dst.dtype.size, dst.address + bursts.ub_shift - left
    rows = Lanes(start, dst.dtype.numpy, (bursts.count, width // size), (bursts.ub_pitch, size))
    step = Load(decoder, bursts, rows.footprint)
    if width > bursts.length:
        step.pad = _padder(decoder, rows, left // size, bursts.length // size, value)
    return step
