"""`uninitialized-read`: undefined bits flow silently, and are reported where they reach a scalar or the host.

Instructions describe the flow on *marks*: one uint16 per byte, 0 if the byte is defined, and otherwise the code of its
origin above its undefined bits. The marks of some lanes have the lanes' shape and a last axis over each lane's bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npusim.checks.races import elements
from npusim.dtypes import Array
from npusim.machine.decoded import UNKNOWN_ORIGIN, DecodeCache, Origin
from npusim.machine.gm import Allocation
from npusim.machine.lanes import Footprint, Lanes
from npusim.machine.log import Access, Op
from npusim.machine.memory import SCAN_BYTES
from npusim.machine.ub import NO_SLOT, ZEROS, Buffer
from npusim.report.faults import Fault, Label, plural

if TYPE_CHECKING:
    from npusim.machine.launch import Launch

# From the marks of each source to those of the destination, or a tuple of them if there are several.
Flow = Callable[..., Any]
BITS, DEFINED = np.uint16(0xFF), np.uint16(0)


def whole_lanes(marks: Array) -> Array:
    """One mark per lane, with every bit undefined if any is."""
    worst: Array = reduce(np.maximum, np.moveaxis(marks, -1, 0))
    smeared: Array = worst | (worst != 0) * BITS
    return smeared


def lane_by_lane(*sources: Array) -> Array:
    return reduce(np.maximum, map(whole_lanes, sources))[..., None]


def bit_by_bit(*sources: Array) -> Array:
    merged: Array = reduce(np.maximum, sources) | (reduce(np.bitwise_or, sources) & BITS)
    return merged


def all_to_all(*sources: Array) -> Array:
    return whole_lanes(np.array([[marks.max() for marks in sources]]))


def load_marks(cache: DecodeCache, op: Op, access: Access, lanes: Lanes) -> Array:
    """The marks of a source. Never-written bytes get this instruction as their origin."""
    as_bytes = lanes.as_bytes()
    bits, origins = as_bytes.load(cache.ub.undefined), as_bytes.load(cache.ub.origin)
    fresh = (bits != 0) & (origins == 0)
    if access.place and fresh.any():
        place, addresses = access.place, as_bytes.addresses()[fresh]
        first, last = (
            int(address - place.address) // place.dtype.size for address in (addresses.min(), addresses.max())
        )
        scratch = place.buffer.scratch
        if scratch and not scratch[1].footprint.lo <= addresses.min() < scratch[1].footprint.hi:
            scratch = None
        code = cache.origin_code(Origin(op, access.param, place.buffer, first, last, scratch))
        origins = np.where(fresh, np.uint8(code), origins)
    marks: Array = (origins.astype(np.uint16) << 8 | bits) * (bits != 0)
    return marks


def fresh_marks(cache: DecodeCache, op: Op, allocation: Allocation, start: int, offsets: Array) -> Array:
    """The marks of bytes that `op` reads from `start` on. Those never written get it as their origin."""
    assert op.gm and allocation.fresh
    fresh = allocation.fresh.at(allocation.offset + offsets)
    code = 0
    if fresh.any():
        first, last = ((int(offset) - start) // allocation.dtype.size for offset in offsets[fresh][[0, -1]])
        code = cache.origin_code(Origin(op, op.gm.param, Buffer(0, 0, op.site, NO_SLOT, None), first, last))
    marks: Array = fresh * np.uint16(code << 8 | 0xFF)
    return marks


def store_marks(cache: DecodeCache, lanes: Lanes, marks: Array) -> None:
    as_bytes = lanes.as_bytes()
    as_bytes.store(cache.ub.undefined, marks & BITS)
    as_bytes.store(cache.ub.origin, marks >> 8)
    cache.ub.has_origins = True


class Stage(NamedTuple):
    reads: Sequence[tuple[Access, Lanes]]
    writes: Sequence[Lanes]
    flow: Flow


class Tracker:
    """Carries definedness through one decoded instruction. It looks at lanes only if a source has undefined bytes."""

    __slots__ = (
        "_cache",
        "_is_pure",
        "_last",
        "_op",
        "_scratch",
        "_sources",
        "_stages",
        "_targets",
        "_ub",
        "_work_buffers",
    )

    def __init__(
        self, cache: DecodeCache, stages: Sequence[Stage], op: Op, is_pure: bool, scratch: Sequence[Footprint]
    ) -> None:
        """`is_pure` says that the flow depends on marks alone, never on values. `scratch` ends up undefined."""
        self._cache, self._op, self._stages, self._is_pure = cache, op, stages, is_pure
        self._scratch = scratch
        self._work_buffers = [
            (access.place.buffer, (op, access))
            for access in op.accesses
            if access.footprint in scratch and access.place
        ]
        self._ub, plane = cache.ub, cache.ub.undefined
        hulls = {(access.footprint.lo, access.footprint.hi) for stage in stages for access, _ in stage.reads}
        self._sources = [*hulls]
        self._targets = [_eraser(plane, lanes) for stage in stages for lanes in stage.writes]
        self._last: tuple[list[bytearray], list[tuple[Array, Any, Array]]] | None = None

    def run(self) -> None:
        for lo, hi in self._sources:
            if not self._ub.is_defined(lo, hi):
                self._follow_lanes()
                return
        if self._scratch:
            self._spoil_scratch()
        for window, subscript, zeros in self._targets:
            window[subscript] = zeros

    def _spoil_scratch(self) -> None:
        for footprint in self._scratch:
            self._cache.ub.forget(footprint.lo, footprint.hi)
        for buffer, use in self._work_buffers:
            buffer.scratch = use

    def _follow_lanes(self) -> None:
        cache, planes = self._cache, (self._ub.undefined, self._ub.origin)
        # A loop meets the same undefined padding on every pass, so the last answer usually still holds.
        seen = [plane[lo:hi] for lo, hi in self._sources for plane in planes]
        if self._last and self._last[0] == seen:
            self._spoil_scratch()
            for window, subscript, values in self._last[1]:
                window[subscript] = values
            cache.ub.has_origins = True
            return
        for stage in self._stages:
            results = stage.flow(*(load_marks(cache, self._op, access, lanes) for access, lanes in stage.reads))
            self._spoil_scratch()
            for lanes, marks in zip(stage.writes, results if isinstance(results, tuple) else [results], strict=True):
                store_marks(cache, lanes, marks)
        if self._is_pure:
            written = [lanes for stage in self._stages for lanes in stage.writes]
            windows = [lanes.as_bits().window(plane) for lanes in written for plane in planes]
            self._last = seen, [(window, subscript, window[subscript].copy()) for window, subscript in windows]


def _eraser(plane: bytearray, lanes: Lanes) -> tuple[Any, Any, Any]:
    """`window, subscript, value` such that the assignment marks the lanes as defined."""
    footprint = lanes.footprint
    if footprint.runs is None:
        return memoryview(plane)[footprint.lo : footprint.hi], slice(None), ZEROS[: footprint.hi - footprint.lo]
    return *lanes.as_bits().window(plane), 0


def undefined_use(cache: DecodeCache, op: Op, sink: Label, message: str, mark: int) -> Fault:
    """Undefined bits have reached `sink`, and `mark` says where they came from."""
    code, labels = mark >> 8 & 0xFF, [sink]
    advice = "write these elements first, or leave them out with an exact count or mask"
    note = (
        "UB is never cleared: a new buffer, a tensor from AllocTensor, and the bytes with which DataCopyPad "
        "completes a block when no padding value applies all hold leftovers"
    )
    if 0 < code < UNKNOWN_ORIGIN:
        origin = cache.origins[code - 1]
        text = f"{elements(origin.first, origin.last)} of this operand held no defined value"
        labels.append(Label(origin.op.site, text if origin.op.site is op.site else f"origin: {text}", origin.param))
        if origin.op.gm and origin.param == origin.op.gm.param:
            advice = "write that device memory first (with `memset`, say), or leave those elements out"
            note = "new device memory is not cleared, and such bytes stay undefined through copies and atomic updates"
        elif origin.scratch:
            user, access = origin.scratch
            labels.append(Label(user.site, f"{user.name} overwrote it as scratch here", access.param))
            note = f"{user.name} leaves intermediate values in its work buffer, whatever that held before"
            advice = f"give the {user.name} of line {user.site.line} a work buffer that holds nothing needed later, "
            advice += "or write those elements again after it"
        else:
            labels.append(Label(origin.buffer.site, f"`{origin.buffer.name}` is set aside here"))
            advice = f"fill those elements (with Duplicate, say) before line {origin.op.site.line}, "
            advice += "or leave them out with an exact count or mask"
    rule = f"origin {labels[1].site.line if len(labels) > 1 else '?'}"
    return Fault("uninitialized-read", rule, message, labels, advice, [note], pipe=op.pipe_name)


def check_outputs(launch: Launch) -> None:
    """Report undefined bytes that the host is about to get, at the instructions that stored them."""
    for allocation in launch.allocations:
        if allocation.marks is None or allocation.region:
            continue
        found: dict[int, list[int]] = {}
        for start in range(0, allocation.size, SCAN_BYTES):
            piece = allocation.marks[start : start + SCAN_BYTES]
            offsets = np.flatnonzero(piece)
            offsets = offsets[np.diff(offsets // allocation.dtype.size, prepend=-1) != 0]
            keys, firsts, counts = np.unique(piece[offsets] >> 8, return_index=True, return_counts=True)
            for key, first, count in zip(keys.tolist(), offsets[firsts].tolist(), counts.tolist(), strict=True):
                found.setdefault(key, [start + first, 0])[1] += count
        for key, (offset, count) in found.items():
            op, block, stores = allocation.stores[key >> 8]
            describe = partial(_undefined_output, launch.cache, op, allocation, offset, count, key << 8)
            launch.findings.add(("output", op.site, key & 0xFF), describe, block, stores)


def _undefined_output(cache: DecodeCache, op: Op, allocation: Allocation, offset: int, count: int, mark: int) -> Fault:
    assert op.gm
    sink = Label(op.site, f"the first is element {offset // allocation.dtype.size} of `{allocation.name}`", op.gm.param)
    message = f"{op.name} leaves {plural(count, 'undefined element')} in `{allocation.name}`, which the host receives"
    return undefined_use(cache, op, sink, message, mark)
