"""GetValue and SetValue, on UB and GM, and the scalar unit's data cache."""

from __future__ import annotations

import sys
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from npusim.checks import bounds, polls
from npusim.checks.undefined import fresh_marks, load_marks, undefined_use
from npusim.dtypes import Array
from npusim.isa.decoder import chips_with
from npusim.isa.enums import CacheLine, DcciDst
from npusim.isa.numbers import converter
from npusim.isa.transfer import check_global
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core, running
from npusim.machine.gm import GlobalPointer
from npusim.machine.lanes import Footprint, Lanes
from npusim.machine.scalar_runs import Run, Streak
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label
from npusim.report.source import RECEIVER

__all__ = ["data_cache_clean_and_invalid"]

# How far ahead a run of reads is checked for undefined bytes in one go, in elements.
LOOK_AHEAD = 256


class _Items:
    def __init__(self, values: Array) -> None:
        self._item = values.item

    def __getitem__(self, at: int) -> Any:
        return self._item(at)


def _items(values: Array) -> Any:
    """Indexed, it gives Python numbers. A memoryview is twice as fast, but knows no 16-bit floats or odd addresses."""
    return values.data if values.flags.aligned and values.dtype.char in "bBhHiIlLqQfd" else _Items(values)


class Port(Run):
    """One site's scalar reads, or writes, of one tensor. While `Run` says so, the next element needs no check."""

    __slots__ = ("convert", "items", "lasti", "limit", "op", "place", "shadow", "shadow_items", "values")

    def __init__(self, core: Core, place: Place, frame: FrameType, is_write: bool) -> None:
        super().__init__()
        size, ub, buffer = place.dtype.size, core.ub, place.buffer
        access = log.Access(RECEIVER, place, Footprint(place.address, place.address + size), is_write)
        name, cycles = "SetValue" if is_write else "GetValue", round(core.chip.timing.scalar_ub)
        self.op = core.cache.table.add(
            log.Op(name, core.cache.site(frame), log.SCALAR, cycles=cycles, accesses=[access])
        )
        self.place, self.lasti, self.convert = place, frame.f_lasti, converter(place.dtype)
        self.limit = max(place.end - place.address, 0) // size if place.address >= buffer.address else 0
        self.values: Array = np.ndarray(self.limit, place.dtype.numpy, ub.data, place.address if self.limit else 0)
        self.shadow: Array = np.ndarray(self.limit, f"u{size}", ub.undefined, place.address if self.limit else 0)
        self.items, self.shadow_items = _items(self.values), _items(self.shadow)

    def advance(self, core: Core, at: int, stop: int) -> None:
        """Log element `at`, and let the run go on unchecked up to `stop`."""
        streak = core.launch.streak
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()
        if streak.end != len(core.log):
            streak.close()
            streak = core.launch.streak = Streak()
        if self.streak is not streak:
            streak.runs.append(self)
        if self.streak is not streak or at != self.next or self.next == self.first:
            self.settle()
            self.streak, self.log, self.position, self.first = streak, core.log, len(core.log), at
            core.log.append(self.op.row + (1 << log.RUN_BITS) + self.place.address + at * self.place.dtype.size)
            streak.end = len(core.log)
        self.next, self.stop = at + 1, stop


def port(core: Core, place: Place, frame: FrameType, is_write: bool) -> Port:
    key = place, id(frame.f_code), frame.f_lasti, is_write
    found: Port | None = core.cache.steps.get(key)
    if found is None:
        found = Port(core, place, frame, is_write)
        core.cache.remember(key, found, is_ready=False)
    return found


def _element(core: Core, port: Port, at: int) -> Lanes | None:
    """Element `at`, with what is wrong about it reported; None if it is outside its buffer."""
    place, op = port.place, port.op
    lanes = Lanes.contiguous(place.address + at * place.dtype.size, place.dtype.numpy, 1)
    footprint, is_write = lanes.footprint, op.accesses[0].is_write
    is_inside = place.buffer.address <= footprint.lo and footprint.hi <= place.buffer.end
    if not is_inside or footprint.hi > place.end:
        core.report(
            (op.site, is_inside, at < 0), partial(bounds.ub_overrun, op, RECEIVER, is_write, place, footprint, None)
        )
    if core.stalls and core.launch.auto_sync:
        accesses = (access for held in core.stalls.held() for access in held.op.accesses)
        if any((is_write or access.is_write) and access.footprint.overlaps(footprint) for access in accesses):
            core.hang(op.site)
    if is_inside:
        port.advance(core, at, 0)
    return lanes if is_inside else None


def read_local(core: Core, port: Port, at: int) -> Any:
    """The slow way of GetValue: the first of a run, or one with a fault."""
    place, size = port.place, port.place.dtype.size
    if 0 <= at < port.limit and not core.stalls and not port.shadow_items[at]:
        # Looking ahead pays only once two reads in a row suggest a loop.
        stop = min(at + LOOK_AHEAD, port.limit) if at == port.next != port.first else at + 1
        if stop > at + 1 and not core.ub.is_defined(place.address + at * size, place.address + stop * size):
            stop = at + 1
        port.advance(core, at, stop)
        return port.items[at]
    lanes = _element(core, port, at)
    if lanes is None:
        return port.convert(0).item()
    if mark := int(load_marks(core.cache, port.op, port.op.accesses[0], lanes).max()):
        _report_undefined(core, port.op, at, mark)
    return lanes.load(core.ub.data).item(0)


def write_local(core: Core, port: Port, at: int, value: Any) -> None:
    if 0 <= at < port.limit and not core.stalls:
        port.advance(core, at, port.limit)
        port.values[at], port.shadow[at] = port.convert(value), 0
    elif lanes := _element(core, port, at):
        lanes.store(core.ub.data, port.convert(value))
        lanes.as_bits().store(core.ub.undefined, 0)


def _report_undefined(core: Core, op: log.Op, at: int, mark: int) -> None:
    def describe() -> Fault:
        message = f"{op.name} reads element {at} of `{op.site.name(RECEIVER)}`, which holds no defined value"
        return undefined_use(core.cache, op, Label(op.site, "leftovers reach the scalar unit here"), message, mark)

    core.report(("undefined", op.site, mark >> 8), describe)


def _global_element(
    core: Core, pointer: GlobalPointer, at: int, frame: FrameType, name: str, use: int
) -> tuple[log.Op, int | None]:
    """Log a scalar access to GM. Gives its op and its byte offset, which is None if that is outside the allocation."""
    key = name, id(frame.f_code), frame.f_lasti, pointer.raw
    op: log.Op | None = core.cache.steps.get(key)
    if op is None:
        site = core.cache.site(frame)
        is_poll, is_cached = use == log.READS and polls.spin_loop(site) is not None, name.endswith("Value")
        param = RECEIVER if is_cached else RECEIVER._replace(position=0)
        gm = log.GlobalAccess(param, use, pointer.window.dtype.size, cached=is_cached, polls=is_poll)
        op = core.cache.table.add(log.Op(name, site, log.EXECUTE, cycles=core.chip.timing.scalar_gm, gm=gm))
        core.cache.remember(key, op, is_ready=False)
    start = pointer.offset + at * pointer.window.dtype.size
    is_inside = check_global(core, op, pointer, start)
    core.emit(op.row + pointer.window.allocation.logged_address(start))
    if len(core.log) >= CHUNK_ROWS:
        core.launch.flush()
    return op, start if is_inside else None


def read_global(pointer: GlobalPointer, at: int, frame: FrameType, name: str = "GetValue") -> Any:
    core, allocation, dtype = running.core, pointer.window.allocation, pointer.window.dtype
    op, start = _global_element(core, pointer, at, frame, name, log.READS)
    if start is None:
        return converter(dtype)(0).item()
    if allocation.marks is not None and (mark := int(allocation.marks[start : start + dtype.size].max())):
        _report_undefined(core, op, at, mark & 0xFFFF)
    elif allocation.fresh and allocation.has_fresh(start, start + dtype.size):
        marks = fresh_marks(core.cache, op, allocation, start, np.arange(start, start + dtype.size))
        _report_undefined(core, op, at, int(marks.max()))
    return np.frombuffer(allocation.view, dtype.numpy, 1, start).item()


def write_global(pointer: GlobalPointer, at: int, value: Any, frame: FrameType, name: str = "SetValue") -> None:
    """The store goes straight through; `stale-cache` is judged from the order of the accesses."""
    allocation, dtype = pointer.window.allocation, pointer.window.dtype
    element = converter(dtype)(value).tobytes()
    _, start = _global_element(running.core, pointer, at, frame, name, log.WRITES)
    if start is not None:
        allocation.view[start : start + dtype.size] = element
        if allocation.marks is not None:
            allocation.marks[start : start + dtype.size] = 0


def data_cache_clean_and_invalid(
    entire_type: CacheLine, dcci_dst: Any = DcciDst.CACHELINE_OUT, dst: Any = None
) -> None:
    """Write back and drop the cache line at the start of `dst`, or all lines. `dcci_dst` may be left out."""
    frame, core, name = sys._getframe(1), running.core, "DataCacheCleanAndInvalid"
    if dst is None:
        dcci_dst, dst = DcciDst.CACHELINE_OUT, dcci_dst
    if type(entire_type) is not CacheLine or not isinstance(dst, GlobalPointer):
        raise TypeError("data_cache_clean_and_invalid takes a CacheLine, optionally a DcciDst, and a GlobalTensor")
    if name in core.chip.lacks:
        labels = [Label(core.cache.site(frame), chips_with(lambda chip: name not in chip.lacks))]
        core.fault(Fault("unsupported", "chip", f"the {core.chip.name} has no {name}", labels, "store from UB instead"))
    if dcci_dst in (DcciDst.CACHELINE_ALL, DcciDst.CACHELINE_OUT):
        whole = entire_type is CacheLine.ENTIRE_DATA_CACHE
        core.control(name, frame, log.FLUSH, log.S, 0 if whole else dst.window.allocation.logged_address(dst.offset))
