"""`operand-overlap`: how a vector instruction's destination may share bytes with a source."""

from __future__ import annotations

from enum import Enum

import numpy as np

from npusim.dtypes import Array
from npusim.machine.lanes import Lanes
from npusim.machine.log import Op
from npusim.report.faults import Fault, Label
from npusim.report.source import Param


class Overlap(Enum):
    SHIFTED = "within a repeat, the destination and a source must be the same elements or have no byte in common"
    FEEDBACK = "no repeat may read what an earlier repeat of the same instruction wrote"
    ANY = "this instruction's destination must have no byte in common with a source"


def classify(dst: Lanes, src: Lanes, per_repeat: int) -> Overlap | None:
    """Which rule two operands break, if any. Lanes in row-major order fill repeats of `per_repeat` (in `src`)."""
    if not (dst.footprint.lo < src.footprint.hi and src.footprint.lo < dst.footprint.hi):
        return None
    narrows = dst.address == src.address and (dst.dtype.itemsize < src.dtype.itemsize or dst.count < src.count)
    in_place = dst.address == src.address and dst.dtype.itemsize == src.dtype.itemsize
    # A widening source that ends no earlier than its destination is always read before it is overwritten.
    stays_ahead = dst.dtype.itemsize > src.dtype.itemsize and src.footprint.hi >= dst.footprint.hi
    if (in_place or narrows or stays_ahead) and dst.is_dense and src.is_dense:
        return None
    if in_place and _has_separate_rows(dst) and (dst.shape, dst.strides) == (src.shape, src.strides):
        return None
    written, read = _bytes_by_repeat(dst, per_repeat * dst.count / src.count), _bytes_by_repeat(src, per_repeat)
    if not narrows:
        shared = np.isin(read[1] << 32 | read[0], written[1] << 32 | written[0])
        if shared.any() and (len(read[0]) != len(written[0]) or (read[0] != written[0])[shared].any()):
            return Overlap.SHIFTED
    return _feedback(written, read)


def classify_reduction(dst: Lanes, dst_repeats: Array, src: Lanes, per_repeat: int) -> Overlap | None:
    """A reduction may write into the repeats that it has read. `dst_repeats` has the repeat of each row of `dst`."""
    if not dst.footprint.overlaps(src.footprint):
        return None
    addresses = dst.as_bytes().addresses().ravel()
    return _feedback(
        (addresses, dst_repeats.repeat(len(addresses) // len(dst_repeats))), _bytes_by_repeat(src, per_repeat)
    )


def _has_separate_rows(lanes: Lanes) -> bool:
    return len(lanes.strides) == 2 and lanes.strides[0] >= lanes.shape[1] * lanes.strides[1]


def _feedback(written: tuple[Array, Array], read: tuple[Array, Array]) -> Overlap | None:
    first_writer = np.full(max(written[0].max(), read[0].max()) + 1, np.iinfo(np.int32).max, np.int32)
    first_writer[written[0][::-1]] = written[1][::-1]
    return Overlap.FEEDBACK if (first_writer[read[0]] < read[1]).any() else None


def _bytes_by_repeat(lanes: Lanes, per_repeat: float) -> tuple[Array, Array]:
    addresses = lanes.as_bytes().addresses().ravel()
    return addresses, (np.arange(len(addresses)) // (per_repeat * lanes.dtype.itemsize)).astype(np.int64)


def overlap_fault(op: Op, rule: Overlap, dst: tuple[Param, Lanes], src: tuple[Param, Lanes]) -> Fault:
    def label(verb: str, param: Param, lanes: Lanes) -> Label:
        return Label(op.site, f"{verb} UB {lanes.footprint.lo:#06x}..{lanes.footprint.hi - 1:#06x}", param)

    widens = dst[1].dtype.itemsize > src[1].dtype.itemsize
    return Fault(
        "operand-overlap",
        src[0].name,
        f"{op.name} overwrites parts of its source `{op.site.name(src[0])}` that it may not have read yet",
        [label("writes", *dst), label("reads", *src)],
        f"write to another buffer, or put the source at or after UB {dst[1].footprint.hi:#06x}"
        if widens
        else "write to another buffer",
        [rule.value, *["each repeat writes more bytes than it reads, so it cannot work in place"] * widens],
        pipe=op.pipe_name,
    )
