"""`out-of-bounds` and `misaligned`: an access placed against its tensor, in elements first and bytes second."""

from __future__ import annotations

import ast
from itertools import pairwise
from typing import NamedTuple

from npusim.checks.races import elements
from npusim.checks.rounding import exact_length
from npusim.chips import Chip
from npusim.dtypes import DataType
from npusim.machine.gm import Window
from npusim.machine.lanes import BLOCK, Footprint, round_up
from npusim.machine.log import Op
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label, plural
from npusim.report.findings import Edit, Severity
from npusim.report.source import Param, Site

PICTURE_WIDTH = 50
DST, SRC = Param(0, "dst"), Param(1, "src")


class Count(NamedTuple):
    """The argument that gave an instruction its length."""

    param: Param
    value: int


class Reach(NamedTuple):
    """An access and the valid range that it leaves, in bytes from the tensor's first element."""

    start: int
    end: int
    lo: int
    hi: int
    has_gaps: bool = False


def _amount(size: int, dtype: DataType) -> str:
    return f"{plural(-(-size // dtype.size), 'element')} ({plural(size, 'byte')})"


def _picture(name: str, reach: Reach, dtype: DataType) -> list[str]:
    edges = sorted({reach.start, reach.end, *(edge for edge in (reach.lo, reach.hi) if reach.start < edge < reach.end)})
    title = name[:24]
    margin = max(len(title), len("element")) + 2
    rows = [text.ljust(margin) for text in ("element", title, "byte")]
    for start, end in pairwise(edges):
        width = max(PICTURE_WIDTH * (end - start) // (reach.end - reach.start), len(str(start)) + 2, 8)
        inside = reach.lo <= start and end <= reach.hi
        caption = f" {(end - start) / BLOCK:g} block{'s' * (end - start != BLOCK)} of 32 B "
        rows[0] += str(start // dtype.size).ljust(width)
        rows[1] += "|" + (caption if len(caption) + 4 < width else "").center(width - 1, "=" if inside else "x")
        rows[2] += str(start).ljust(width)
    return [rows[0] + str(-(-reach.end // dtype.size)), rows[1] + "|     = inside, x outside", rows[2] + str(reach.end)]


def _how_to_fit(op: Op, param: Param, reach: Reach, size: int) -> str:
    room, span = (reach.hi - reach.start) // size, plural(-(-(reach.end - reach.start) // size), "element")
    if room <= 0:
        return "check the offset: the access starts beyond the end"
    fits = f"only {plural(room, 'element')} fit from this offset"
    if op.name == "DataCopyPad" and not (op.gm and param == op.gm.param):
        return (
            f"in UB each burst is padded to whole 32-byte blocks and strides count such blocks, so the copy spans "
            f"{span}, but {fits}: copy less, or make the tensor larger"
        )
    if reach.has_gaps:
        unit = " (DataCopyParams counts lengths and gaps in 32-byte blocks)" * (op.name == "DataCopy")
        return (
            f"with its gaps the access spans {span}, but {fits}: check the strides or offsets{unit}, "
            "or make the tensor larger"
        )
    if op.name == "DataCopy" and room * size % BLOCK:
        fits += f", and DataCopy moves multiples of {BLOCK // size}"
    return f"{fits}: shorten the access, or make the tensor larger"


def _overrun(
    op: Op, param: Param, is_write: bool, dtype: DataType, reach: Reach, count: Count | None, severity: Severity
) -> Fault:
    """The part of the finding that UB and GM have in common."""
    name, verb, size = op.site.name(param), "writes" if is_write else "reads", dtype.size
    if reach.start < reach.lo:
        rule, where = "before", f"{_amount(min(reach.end, reach.lo) - reach.start, dtype)} before the start of"
        valid = f"the first valid one is {reach.lo // size}"
        advice = "check the offset: it must not be negative"
    else:
        rule, where = "past", f"{_amount(reach.end - max(reach.hi, reach.start), dtype)} past the end of"
        valid = f"the last valid one is {reach.hi // size - 1}" if reach.hi > reach.lo else "it is empty"
        advice = _how_to_fit(op, param, reach, size)
    labels = [Label(op.site, f"{verb} {elements(reach.start // size, (reach.end - 1) // size)}; {valid}", param)]
    if count:
        labels.append(Label(op.site, f"{count.param.name} = {count.value} ({count.value * size} bytes)", count.param))
    return Fault(
        "out-of-bounds",
        f"{param.name} {rule}",
        f"{op.name} {verb} {where} `{name}`",
        labels,
        advice,
        picture=_picture(name, reach, dtype),
        pipe=op.pipe_name,
        severity=severity,
    )


def ub_overrun(op: Op, param: Param, is_write: bool, place: Place, footprint: Footprint, count: Count | None) -> Fault:
    """An error if the access leaves the buffer; a warning if only the shorter tensor that was taken from it."""
    buffer = place.buffer
    leaves_buffer = footprint.lo < buffer.address or footprint.hi > buffer.end
    end = buffer.end if leaves_buffer else place.end
    start, stop = footprint.lo - buffer.address, footprint.hi - buffer.address
    reach = Reach(start, stop, 0, end - buffer.address, footprint.runs is not None)
    fault = _overrun(op, param, is_write, place.dtype, reach, count, "error" if leaves_buffer else "warning")
    size = buffer.end - buffer.address
    text = f"`{buffer.name}` has {size} bytes ({size // place.dtype.size} {place.dtype}) at UB {buffer.address:#06x}"
    fault.labels = [*fault.labels, Label(buffer.site, text)]
    fault.notes = [
        "on the device the access lands in whatever lies next to the buffer in UB"
        if leaves_buffer
        else "the access stays inside the buffer, so it does no harm; the tensor's size was given as less"
    ]
    return fault


def gm_overrun(op: Op, window: Window, start: int, count: Count | None, chip: Chip) -> Fault:
    """An error if the access leaves the allocation; a warning if only the size given to SetGlobalBuffer."""
    assert op.gm
    allocation, dtype, is_write, end = window.allocation, window.dtype, op.gm.is_write, start + op.gm.span
    leaves_allocation = start < 0 or end > allocation.size
    limit = allocation.size if leaves_allocation else window.end
    base = window.start
    reach = Reach(start - base, end - base, -base, limit - base, op.gm.bursts > 1)
    fault = _overrun(op, op.gm.param, is_write, dtype, reach, count, "error" if leaves_allocation else "warning")
    offset = f" from element {window.start // dtype.size}" if window.start else ""
    text = f"`{op.site.name(op.gm.param)}` views `{allocation.name}`{offset}, "
    text += f"an array of {allocation.size // dtype.size} {dtype} ({allocation.size} bytes)"
    fault.labels = [*fault.labels, Label(window.site, text)]
    remaining = limit - start
    if not leaves_allocation:
        fault.notes = [f"it stays inside `{allocation.name}`, and the device does not enforce a declared size"]
        fault.help = "give `set_global_buffer` the size that is really used, or none"
    elif count and start >= 0 and remaining > 0 and round_up(remaining) == op.gm.span:
        left, dropped = remaining // dtype.size, remaining % BLOCK // dtype.size
        fault.notes = [
            f"there is room for {plural(left, 'element')} ({remaining} bytes, {remaining / BLOCK:g} blocks) "
            "and DataCopy moves whole 32-byte blocks, so this looks like a tail that was rounded up",
            f"count = {left} is no fix: DataCopy would round down to {left - dropped} and drop {dropped}",
        ]
        fault.help, fault.fix = _tail_advice(op.site, count, left, dtype, is_write, chip)
    return fault


def _tail_advice(
    site: Site, count: Count, left: int, dtype: DataType, is_store: bool, chip: Chip
) -> tuple[str, Edit | None]:
    """The room that is left holds for this block and iteration alone, so it never goes into an edit."""
    if "DataCopyPad" in chip.lacks:
        lanes = BLOCK // dtype.size
        return (
            f"the {chip.name} copies only whole blocks: allocate the array with room for a multiple of {lanes} "
            "elements from this offset, or start the last copy earlier so that it ends where the array does"
        ), None
    advice = f"DataCopyPad takes the exact length, in bytes ({left * dtype.size} here)"
    if exact := exact_length(site, site.argument(count.param), left):
        return advice, _use_pad(site, is_store, _times(exact, dtype.size))
    return f"if the offset is right, copy only what is left, worked out for each block and iteration: {advice}", None


def _times(count: ast.expr, size: int) -> str:
    return ast.unparse(ast.BinOp(count, ast.Mult(), ast.Constant(size)))


def _use_pad(site: Site, is_store: bool, length: str) -> Edit | None:
    dst, src, asc = site.argument(DST), site.argument(SRC), site.prefix
    if dst is None or src is None:
        return None
    arguments = [ast.unparse(dst), ast.unparse(src), f"{asc}DataCopyExtParams(block_len={length})"]
    arguments += [] if is_store else [f"{asc}DataCopyPadExtParams({site.name(DST)}.dtype)"]
    return site.replace_with(f"{asc}data_copy_pad({', '.join(arguments)})")


def ragged_copy(op: Op, dtype: DataType, count: Count, has_gm_side: bool, is_store: bool, can_pad: bool) -> Fault:
    size, lanes = count.value * dtype.size, BLOCK // dtype.size
    moved = size // BLOCK * BLOCK
    expression = op.site.argument(count.param)
    can_pad = can_pad and has_gm_side
    return Fault(
        "misaligned",
        "length",
        f"DataCopy silently drops the last {_amount(size - moved, dtype)} of `{op.site.name(SRC)}`: "
        f"{size} bytes are not a multiple of 32",
        [Label(op.site, f"count = {count.value} ({size} bytes, {size / BLOCK:g} blocks)", count.param)],
        f"DataCopyPad takes the exact length, in bytes ({size} here)"
        if can_pad
        else f"make the count a multiple of {lanes}, if both tensors have room for that",
        [f"DataCopy moves whole 32-byte blocks and rounds down, here to {plural(moved // dtype.size, 'element')}"],
        [
            row.replace("inside, x outside", "moved, x dropped")
            for row in _picture("copy", Reach(0, size, 0, moved), dtype)
        ],
        _use_pad(op.site, is_store, _times(expression, dtype.size)) if can_pad and expression else None,
        op.pipe_name,
    )


def misaligned_operand(op: Op, param: Param, place: Place, alignment: int) -> Fault:
    name, size, past = op.site.name(param), place.dtype.size, place.address % alignment
    element = (place.address - place.buffer.address) // size
    below, width = place.address - past, max(alignment, 16)
    lead = max(past * width // alignment, 1)
    advice = f"use an offset that is a multiple of {plural(alignment // size, 'element')}, such as "
    advice += f"{element - past // size} or {element + (alignment - past) // size}; pad rows to that length"
    if place.buffer.address % alignment:
        advice = f"place `{place.buffer.name}` at an address that is a multiple of {alignment}"
    return Fault(
        "misaligned",
        f"{param.name} address",
        f"{op.name} needs `{name}` on a {alignment}-byte boundary, but it starts {plural(past, 'byte')} past one",
        [
            Label(op.site, f"element {element} of `{place.buffer.name}`, at UB {place.address:#06x}", param),
            Label(place.buffer.site, f"`{place.buffer.name}` starts at UB {place.buffer.address:#06x}"),
        ],
        advice,
        ["the device faults on such an address; only GM addresses may be unaligned"],
        [
            f"UB  {below:<#{width}x}{below + alignment:#x}",
            f"    |{'.' * (lead - 1)}^{'=' * (width - lead - 1)}|====     ^ its start",
        ],
        pipe=op.pipe_name,
    )
