"""What the library's routines share: each is a run of vector instructions that npusim computes in one step."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from npusim.asc.allocators import stack_end
from npusim.checks.overlap import Overlap, overlap_fault
from npusim.checks.undefined import Flow
from npusim.dtypes import Array, DataType
from npusim.isa import numbers
from npusim.isa.decoder import Decoder
from npusim.isa.extent import count_extent
from npusim.isa.instruction import declare, issue_from
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import BLOCK, REPEAT, Lanes, round_up
from npusim.machine.log import Op
from npusim.machine.ub import BACKING_SIZE, Place
from npusim.report.faults import Fault, Label

FLOATS = "float16 float32"
Operands = dict[str, Lanes]
# Later chips keep most intermediate values in vector registers, and so need little or no temp buffer.
_LAST_ARCH_WITHOUT_REGISTERS = 2201


def routine(
    name: str, dsl_name: str, form: Callable[..., Step], types: str = FLOATS, is_exact: bool = False, **how: Any
) -> None:
    """Declare `asc.adv.<dsl_name>`."""
    declare(name, f"adv.{dsl_name}", [form], types, is_exact=is_exact, **how)


def issue(dsl_name: str, frame: FrameType, *arguments: Any) -> None:
    """Call a routine on behalf of `frame`. For those that need more of a tensor than where it lies."""
    issue_from(frame, f"adv.{dsl_name}", *arguments)


def checked_type(decoder: Decoder, *names: str) -> DataType:
    dtype = decoder.same_type(*names)
    decoder.require_types(names[0], dtype)
    return dtype


def element_count(decoder: Decoder, source: Place) -> int:
    """The argument `count`. Without one, a routine works on the whole of its source."""
    if decoder.arguments.get("count") is None:
        decoder.arguments["count"] = (source.end - source.address) // source.dtype.size
    return count_extent(decoder, source.dtype.size).total or 0


def vector(place: Place, count: int) -> Lanes:
    return Lanes.contiguous(place.address, place.dtype.numpy, count)


def matrix(place: Place, rows: int, columns: int, pitch: int | None = None) -> Lanes:
    size = place.dtype.size
    return Lanes(place.address, place.dtype.numpy, (rows, columns), ((pitch or columns) * size, size))


def padded(columns: int, dtype: DataType) -> int:
    return round_up(columns, BLOCK // dtype.size)


def check_shape(decoder: Decoder, name: str, shape: Sequence[Any]) -> None:
    if not all(isinstance(extent, int) for extent in shape):
        raise TypeError(f"{decoder.instruction.dsl_name}: `{name}` must hold integers, not {tuple(shape)}")
    if min(shape) < 1 or math.prod(shape) > BACKING_SIZE:
        message = f"{decoder.instruction.name} cannot work on a shape of {' x '.join(map(str, shape))}"
        decoder.reject("bad-parameter", name, message, "gives this shape", "make every extent 1 or more, and fit UB")


def check_pitch(decoder: Decoder, name: str, columns: int, dtype: DataType) -> None:
    if columns != padded(columns, dtype):
        message = f"{decoder.instruction.name} needs rows of whole {BLOCK}-byte blocks, not of {columns} {dtype}"
        advice = f"pad each row to {padded(columns, dtype)} elements"
        decoder.reject("bad-parameter", name, message, f"{columns * dtype.size} bytes a row", advice)


class Work(NamedTuple):
    """What a routine does besides reading its sources and writing its results."""

    # About how many plain vector instructions pass over the data: the basis of the estimated cost.
    passes: int
    # The bytes of `temp_buffer` below which it cannot work, and the most that it overwrites.
    least_temp: int = 0
    most_temp: int = 0
    # Whether `dst` may start where this source does.
    in_place: Collection[str] = ()
    # The vendor forbids working in place, but its present code gives the right result.
    in_place_is_harmless: bool = False
    # The caller has let it use this source as scratch.
    spoils: str | None = None
    # The repeats of each pass, if they are not those of the longest operand as float32, to which most routines widen.
    repeats: int = 0


def one_step(
    decoder: Decoder, meaning: Callable[..., Any], flow: Flow, writes: Operands, reads: Operands, work: Work
) -> Step:
    """Finish a routine. `meaning` maps the values of `reads`, then any scalar operand, to those of `writes`."""
    decoder.next_modes = decoder.modes._replace(mask=FULL_MASK, counter=False)
    for name, lanes in writes.items():
        decoder.write(name, lanes)
    for name, lanes in reads.items():
        decoder.read(name, lanes)
    if not decoder.has_errors:  # An overrun often reaches another operand, and is one fault.
        _check_overlap(decoder, writes, reads, work)
    _use_temp(decoder, reads | writes, work)
    if work.spoils:
        footprint = reads[work.spoils].footprint
        decoder.scratch(work.spoils, footprint.hi - footprint.lo)
    sources, targets = ([lanes.load(decoder.data) for lanes in side.values()] for side in (reads, writes))
    types = [decoder.arguments[name].dtype for name in writes]
    saturated = [pair for pair in zip(targets, types, strict=True) if numbers.can_saturate(pair[1])]
    saturated *= decoder.modes.saturates and not decoder.instruction.is_exact
    takes_scalar = decoder.instruction.scalar is not None
    op, stack = decoder.op, _stack_needed(decoder, work)
    highest_top = stack_end(decoder.chip) - stack if stack else 0

    def compute(scalar: Any) -> None:
        # The pipe's top is no part of the decoding. One past the end of UB has been reported already.
        if stack and (pipe := running.core.registers.get("pipe")) and highest_top < pipe.top <= pipe.core.chip.ub_size:
            pipe.core.fault(_no_stack(op, stack, max(highest_top + stack - pipe.top, 0)))
        results = meaning(*sources, scalar) if takes_scalar else meaning(*sources)
        for target, values in zip(targets, results if type(results) is tuple else [results], strict=True):
            target[...] = values
        for target, dtype in saturated:
            numbers.saturate(target, dtype)

    repeats = work.repeats or math.ceil(max(lanes.count for lanes in (*writes.values(), *reads.values())) * 4 / REPEAT)
    return decoder.step(compute, work.passes * decoder.cycles(repeats, 4), flow)


def _check_overlap(decoder: Decoder, writes: Operands, reads: Operands, work: Work) -> None:
    others = dict(reads)
    for name, written in writes.items():
        for other, lanes in others.items():
            is_in_place = name == "dst" and written.address == lanes.address
            if other == name or (is_in_place and other in work.in_place):
                continue
            if is_in_place and work.in_place_is_harmless:
                operands = (decoder.param(name), written), (decoder.param(other), lanes)
                fault = overlap_fault(decoder.op, Overlap.ANY, *operands)
                fault.message = f"the vendor does not allow {decoder.instruction.name} to work in place"
                fault.severity, fault.notes = "warning", ["its present code gives the right result all the same"]
                decoder.faults.append(fault)
            else:
                decoder.forbid_overlap((name, written), (other, lanes))
        others[name] = written


def _stack_needed(decoder: Decoder, work: Work) -> int:
    """The bytes that the call must find above the TPipe's buffers."""
    pops_stack = decoder.arguments.get("temp_buffer") is None and decoder.chip.arch <= _LAST_ARCH_WITHOUT_REGISTERS
    return max(work.least_temp, BLOCK) if pops_stack and work.most_temp else 0


def _no_stack(op: Op, needed: int, free: int) -> Fault:
    return Fault(
        "out-of-memory",
        "stack",
        f"{op.name} has no temp_buffer and needs at least {needed} bytes of free UB, but the TPipe leaves {free}",
        [Label(op.site, "takes its scratch from above the last buffer")],
        "pass a `temp_buffer`, or leave room above the buffers of `init_buffer`",
        pipe=op.pipe_name,
    )


def _use_temp(decoder: Decoder, operands: Operands, work: Work) -> None:
    """With no `temp_buffer` the vendor takes the UB that no buffer has, which nothing else can see."""
    temp = decoder.arguments.get("temp_buffer")
    if temp is None or not work.most_temp:
        return
    size, name = temp.end - temp.address, decoder.instruction.name
    if size < work.least_temp and decoder.chip.arch <= _LAST_ARCH_WITHOUT_REGISTERS:
        message = f"{name} needs at least {work.least_temp} bytes of temp_buffer here, but has {size}"
        advice = "make it larger, or leave it out so that the routine takes free UB"
        decoder.reject("bad-parameter", "temp_buffer", message, f"{size} bytes", advice)
    used = Lanes.contiguous(temp.address, np.dtype(np.uint8), min(size, work.most_temp))
    decoder.scratch("temp_buffer", used.count)
    for other, lanes in operands.items():
        decoder.forbid_overlap(("temp_buffer", used), (other, lanes))


def wide(values: Array) -> Array:
    return values.astype(np.float64)
