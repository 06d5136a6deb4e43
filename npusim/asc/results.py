"""Reading the registers in which instructions leave results and modes."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from npusim.asc.scalars import number
from npusim.checks.undefined import undefined_use
from npusim.chips import Chip
from npusim.dtypes import DataType, uint32
from npusim.isa.decoder import chips_with
from npusim.isa.folds import EXTREME_REGISTER, SUM_REGISTER, extremes
from npusim.isa.modes import SATURATION_FIELDS, SaturationMode
from npusim.machine.core import running
from npusim.machine.log import EXECUTE
from npusim.report.faults import Fault, Label
from npusim.report.source import Site

__all__ = [
    "get_acc_val",
    "get_reduce_max_min_count",
    "get_reduce_repeat_max_min_spr",
    "get_reduce_repeat_sum_spr",
    "get_saturation_flag",
]


def _is_supported(name: str, feature: str, site: Site) -> bool:
    def has_it(chip: Chip) -> bool:
        return feature not in chip.lacks

    core = running.core
    if not has_it(core.chip):
        message, advice = f"the {core.chip.name} has no {name}", "do without it, or choose a chip with `--chip`"
        core.fault(Fault("unsupported", "call", message, [Label(site, chips_with(has_it))], advice))
    return has_it(core.chip)


def _read(name: str, feature: str, register: str, writers: str, dtype: DataType) -> list[Any] | None:
    """What a register holds after its type and mark, or None, with a finding, if that is no value of this type."""
    core, frame = running.core, sys._getframe(2)
    core.control(name, frame, EXECUTE)
    site = core.cache.site(frame)
    held, mark, *contents = core.registers.get(register, (None, 0))
    if not _is_supported(name, feature, site):
        return None
    if held is None:
        message, labels = f"{name} reads a register that nothing has written", [Label(site, "holds a leftover")]
        core.fault(Fault("uninitialized-read", "register", message, labels, f"call {writers} first"))
    elif held is not dtype:
        message, labels = f"{name} reads {dtype}, but the last reduction was of {held}", [Label(site, f"{dtype}")]
        core.fault(Fault("bad-parameter", "dtype", message, labels, f"ask for {held}"))
    else:
        if mark:
            op, message = core.cache.control_op(name, site, EXECUTE), f"{name} reads a result of undefined elements"
            core.fault(undefined_use(core.cache, op, Label(site, "it becomes a scalar here"), message, mark))
        return list(contents)
    return None


def get_acc_val(dtype: DataType) -> Any:
    """The result of the last ReduceSum in its count form."""
    contents = _read("GetAccVal", "accumulator", SUM_REGISTER, "`reduce_sum` with a count", dtype)
    return number(contents[0].item() if contents else 0, dtype)


def get_reduce_max_min_count(dtype: DataType) -> tuple[Any, Any]:
    """The extreme over all repeats of the last WholeReduceMax or WholeReduceMin, and its index as a uint32.

    ReduceMax and ReduceMin leave their value here too, but no usable index: it reads as 0.
    """
    name = "GetReduceMaxMinCount"
    contents = _read(name, name, EXTREME_REGISTER, "`whole_reduce_max` or `whole_reduce_min`", dtype)
    if contents is None:
        return number(0, dtype), number(0, uint32)
    fold, values, indices = contents
    (value,), (repeat,) = extremes(fold, np.array([values]))
    return number(value.item(), dtype), number(indices[repeat], uint32)


def get_saturation_flag(mode: SaturationMode) -> bool:
    _is_supported("GetSaturationFlag", "SetSaturationFlag", running.core.cache.site(sys._getframe(1)))
    return bool(getattr(running.core.modes, SATURATION_FIELDS[SaturationMode(mode)]))


get_reduce_repeat_sum_spr = get_acc_val
get_reduce_repeat_max_min_spr = get_reduce_max_min_count
