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
    if (in_place or narrows) and dst.is_dense and src.is_dense:
        return None
    written, read = _bytes_by_repeat(dst, per_repeat * dst.count / src.count), _bytes_by_repeat(src, per_repeat)
    first_writer = np.full(max(dst.footprint.hi, src.footprint.hi), np.iinfo(np.int32).max, np.int32)
    first_writer[written[0][::-1]] = written[1][::-1]
    if not narrows:
        shared = np.isin(read[1] << 32 | read[0], written[1] << 32 | written[0])
        if shared.any() and (len(read[0]) != len(written[0]) or (read[0] != written[0])[shared].any()):
            return Overlap.SHIFTED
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
