"""Copies and memsets. The plain forms act at once and wait for no stream; the async forms are tasks of a stream."""

from __future__ import annotations

from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np

from npusim import dtypes
from npusim.asc.arguments import host_array
from npusim.asc.binding import ArrayHandle, check_device
from npusim.checks.received import check_received
from npusim.device import Device, current_device
from npusim.machine.codes import AclError, Code
from npusim.machine.gm import Allocation
from npusim.machine.log import READS, WRITES
from npusim.machine.streams import Task
from npusim.machine.tasks import Engine, Outcome, Use
from npusim.report.faults import Collector
from npusim.report.source import Site
from npusim.runtime.streams import Stream, caller, stream_on

# By whether the destination, and the source, is on the device.
_ENGINES: dict[tuple[bool, bool], Engine] = {
    (True, False): "to device",
    (False, True): "to host",
    (True, True): "within device",
}


def _operand(name: str, value: Any, count: int | None) -> Allocation:
    """The first `count` bytes of an array of any kind."""
    array = value if isinstance(value, ArrayHandle) else host_array(value)
    if array is None or array.dtype.hasobject:
        raise TypeError(f"`{name}` must be a device, pinned or NumPy array of numbers, not {type(value).__name__}")
    size = array.region.size if isinstance(array, ArrayHandle) else array.nbytes
    count = size if count is None else index(count)
    if not 0 <= count <= size:
        raise AclError(Code.INVALID_VALUE, f"{count:,} bytes do not fit `{name}`, which has {size:,}")
    element = dtypes.DataType(f"uint{8 * array.dtype.itemsize}" if array.dtype.itemsize in (2, 4, 8) else "uint8")
    if isinstance(array, ArrayHandle):
        return Allocation.of_region(name, 0, array.region._replace(size=count), element)
    if name == "dst" and not (array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative):
        raise AclError(Code.INVALID_VALUE, "`dst` must be contiguous, writable and in the machine's byte order")
    buffer = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    return Allocation(name, 0, buffer.reshape(-1).view(np.uint8)[:count], element)


def _is_on_device(allocation: Allocation) -> bool:
    return allocation.region is not None and not allocation.region.memory.is_host


def _device_of(**operands: Any) -> Device:
    handles = {name: value for name, value in operands.items() if isinstance(value, ArrayHandle)}
    device = next((handle.device for handle in handles.values()), None) or current_device()
    for name, handle in handles.items():
        check_device(device, handle, f"`{name}`")
    return device


def _outcome(device: Device, site: Site, dst: Allocation, src: Allocation | None) -> Outcome:
    uses = [Use(side, mode, site, 0, side.size) for side, mode in ((src, READS), (dst, WRITES)) if side]
    engine = _ENGINES.get((_is_on_device(dst), _is_on_device(src or dst)))
    if engine is None:
        return Outcome(uses=uses)
    limits = device.dispatcher.limits
    rate = device.chip.timing.hbm_gb_per_s / len(uses) if engine == "within device" else limits.host_link_gb_per_s
    return Outcome(time_us=limits.copy_us + dst.size / rate / 1000, cores=1, uses=uses, engine=engine)


def _define(dst: Allocation) -> None:
    dst.define(0, dst.size)
    if dst.region:
        for piece in dst.region.memory.marked_pieces(dst.offset, dst.region.end):
            piece[:] = 0


def _copy(device: Device, site: Site, dst: Allocation, src: Allocation) -> Outcome:
    outcome = _outcome(device, site, dst, src)
    dst.bytes[:] = src.bytes
    if dst.region is None:
        findings = Collector()
        check_received(src, site, findings)
        outcome.report = findings.report
        return outcome
    fresh = src.fresh.intervals(src.offset, src.offset + src.size).tolist() if src.fresh else []
    marked = None if src.marks is None else np.flatnonzero(src.marks)
    marks = None if src.marks is None else src.marks[marked]
    _define(dst)
    for lo, hi in fresh:
        dst.region.memory.forget(dst.offset + lo, dst.offset + hi)
    if marks is not None:
        dst.open_marks()[marked] = marks
    return outcome


def _copy_task(device: Device, dst: Any, src: Any, count: int | None) -> Task | None:
    if count == 0:
        return None
    source, site = _operand("src", src, count), caller()
    target = _operand("dst", dst, source.size)
    if not source.size or (source.region and source.region == target.region):
        return None
    return Task("memcpy", site, lambda: _copy(device, site, target, source), [target, source])


def _set_task(device: Device, dst: Any, value: int, count: int | None) -> Task | None:
    target, site, byte = _operand("dst", dst, count), caller(), index(value) & 0xFF

    def run() -> Outcome:
        target.bytes[:] = byte
        _define(target)
        return _outcome(device, site, target, None)

    return Task("memset", site, run, [target]) if target.size else None


def _now(device: Device, task: Task | None) -> None:
    __tracebackhide__ = True
    if task:
        device.dispatcher.on_host(task)


def _queue(stream: Stream, task: Task | None) -> None:
    __tracebackhide__ = True
    if task:
        is_pageable = any(allocation.region is None for allocation in task.allocations)
        dispatcher = stream.device.dispatcher
        send: Callable[..., object] = dispatcher.perform if is_pageable else dispatcher.submit
        send(stream.queue, task)


def memcpy(dst: Any, src: Any, count: int | None = None) -> None:
    """Copy `count` bytes, or all of `src`. The direction follows from the kinds of the arrays."""
    __tracebackhide__ = True
    device = _device_of(dst=dst, src=src)
    _now(device, _copy_task(device, dst, src, count))


def memcpy_async(dst: Any, src: Any, stream: Stream | None = None, count: int | None = None) -> None:
    """With device and pinned arrays it returns at once; with a NumPy array, only after the copy."""
    __tracebackhide__ = True
    device = _device_of(dst=dst, src=src)
    task = _copy_task(device, dst, src, count)
    if task and not any(map(_is_on_device, task.allocations)):
        raise AclError(Code.NOT_SUPPORTED, "an asynchronous copy needs a device array on one side; use `memcpy`")
    _queue(stream_on(device, stream), task)


def memset(dst: Any, value: int, count: int | None = None) -> None:
    """Write the low byte of `value` to `count` bytes, or to all."""
    __tracebackhide__ = True
    device = _device_of(dst=dst)
    _now(device, _set_task(device, dst, value, count))


def memset_async(dst: Any, value: int, stream: Stream | None = None, count: int | None = None) -> None:
    __tracebackhide__ = True
    device = _device_of(dst=dst)
    _queue(stream_on(device, stream), _set_task(device, dst, value, count))
