"""The calls that hand the kernel a value which a vector instruction leaves in a register."""

from __future__ import annotations

from operator import index
from sys import _getframe
from types import FrameType
from typing import Any

from npusim import dtypes
from npusim.asc.scalars import number
from npusim.isa.gather_mask import KEPT_COUNT
from npusim.isa.instruction import INSTRUCTIONS, issue_from, signature
from npusim.isa.sort import MERGED_COUNTS, QUEUES, record_width, sorts_proposals
from npusim.machine.core import running
from npusim.machine.log import V
from npusim.report.faults import Fault, Label

__all__ = [
    "gather_mask",
    "get_gather_mask_remain_count",
    "get_mrg_sort_result",
    "get_sort_len",
    "get_sort_offset",
    "mrg_sort",
]


def _read(register: str, frame: FrameType, writer: str, default: Any) -> Any:
    core = running.core
    if core.stalls and core.stalls.pipes[V]:
        core.hang(core.cache.site(frame))
    if register not in core.registers:
        labels = [Label(core.cache.site(frame), "the register holds what an earlier kernel left")]
        message = f"this reads the result of {writer}, but the block has issued none"
        core.fault(Fault("uninitialized-read", "register", message, labels, f"call it after {writer}"))
    return core.registers.get(register, default)


def gather_mask(*args: Any, **kwargs: Any) -> Any:
    """GatherMask. Gives the number of elements kept."""
    frame = _getframe(1)
    running.core.registers[KEPT_COUNT] = 0
    issue_from(frame, "gather_mask", *args, **kwargs)
    return number(_read(KEPT_COUNT, frame, "GatherMask", 0), dtypes.uint64)


def get_gather_mask_remain_count() -> Any:
    return number(_read(KEPT_COUNT, _getframe(1), "GatherMask", 0), dtypes.uint64)


def mrg_sort(*args: Any, **kwargs: Any) -> None:
    """MrgSort. With `is_exhausted_suspension`, `sorted_num` gets the number of records taken from each queue."""
    frame = _getframe(1)
    running.core.registers[MERGED_COUNTS] = [0] * QUEUES
    issue_from(frame, "mrg_sort", *args, **kwargs)
    given = dict(zip(signature(INSTRUCTIONS["mrg_sort"].overloads[1]).names, args, strict=False))
    given |= kwargs
    if given.get("is_exhausted_suspension"):
        for queue, count in enumerate(_read(MERGED_COUNTS, frame, "MrgSort", ())):
            given["sorted_num"][queue] = number(count, dtypes.uint32)


def get_mrg_sort_result() -> tuple[Any, ...]:
    """The number of records that the last merge took from each of its four queues."""
    return tuple(number(count, dtypes.uint16) for count in _read(MERGED_COUNTS, _getframe(1), "MrgSort", [0] * QUEUES))


def get_sort_len(elem_count: Any, dtype: dtypes.DataType = dtypes.float32) -> Any:
    """How many elements of `dtype` hold that many sorted records."""
    return number(index(elem_count) * record_width(dtype, sorts_proposals(running.core.chip)), dtypes.uint32)


def get_sort_offset(elem_offset: Any, dtype: dtypes.DataType = dtypes.float32) -> Any:
    return get_sort_len(elem_offset, dtype)
