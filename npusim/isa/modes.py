"""Calls that set the core's mode registers. None of them needs a sync."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from npusim.dtypes import DataType, float16, uint64
from npusim.isa.decoder import Decoder
from npusim.isa.enums import MaskMode
from npusim.isa.extent import WORD, mask_bits
from npusim.isa.instruction import declare
from npusim.isa.numbers import converter
from npusim.isa.step import Step
from npusim.machine.core import Core, running
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import REPEAT, Lanes
from npusim.machine.log import S
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label
from npusim.report.source import Site

__all__ = ["SaturationMode", "VdeqInfo"]

T = TypeVar("T")
_ATOMIC_TYPES = "int8 int16 int32 float16 bfloat16 float32"
# The modes that outlive a kernel and harm the next one, with the call that ends each.
_LINGERING = {"atomic": ("an atomic mode", "set_atomic_none"), "counter": ("counter mode", "set_mask_norm")}
# The field of the core's modes for each SaturationMode.
SATURATION_FIELDS = "saturates", "cast_saturates"
DEQ_TABLE_ENTRIES = 16


class SaturationMode(IntEnum):
    FLOAT = 0
    CAST = 1


class VdeqInfo(NamedTuple):
    """A scale, an offset and a sign mode for each of the 16 lanes of a block."""

    scale: Sequence[float]
    offset: Sequence[int]
    sign_mode: Sequence[bool]


class DeqEntry(NamedTuple):
    """One set of CastDeq's parameters, packed as the register holds them."""

    bits: int


class DeqTable(NamedTuple):
    place: Place


_DEQ_ARGUMENTS = {float: "scale", DeqEntry: "scale, offset, sign_mode", DeqTable: "vdeq, vdeq_info"}


def deq_register(decoder: Decoder, form: type[T]) -> T:
    """The dequantisation register, which each form of SetDeqScale fills in its own way."""
    held: object = decoder.modes.deq_scale
    if not isinstance(held, form):
        state = "has not been set" if held is None else f"was set by set_deq_scale({_DEQ_ARGUMENTS[type(held)]})"
        message = f"{decoder.instruction.name} needs the dequantisation scale for these types, but that {state}"
        advice = f"call `set_deq_scale({_DEQ_ARGUMENTS[form]})` first"
        decoder.reject("bad-parameter", None, message, "the scale is undefined here", advice)
    return held


def set_modes(decoder: Decoder, **changes: Any) -> Step:
    decoder.next_modes = decoder.modes._replace(**changes)
    lingering = next((field for field in _LINGERING if changes.get(field)), None)
    if lingering is None:
        return decoder.nothing()
    return decoder.step(lambda _: _watch(running.core, lingering, decoder.site), 1)


def _watch(core: Core, field: str, site: Site) -> None:
    if field not in core.registers:
        core.finalizers.append(partial(_check_ended, core, field))
    core.registers[field] = site


def _check_ended(core: Core, field: str) -> None:
    if getattr(core.modes, field):
        (what, cure), site = _LINGERING[field], core.registers[field]
        notes = ["the register keeps its value, and the core's next kernel may not reset it"]
        message, labels = f"the kernel ends with {what} still on", [Label(site, "turned on here")]
        core.fault(
            Fault("leak", field, message, labels, f"call `{site.prefix}{cure}()` at the end", notes, severity="warning")
        )


def _declare_switch(name: str, dsl_name: str, feature: str = "", **changes: Any) -> None:
    def form(decoder: Decoder) -> Step:
        decoder.require_feature(feature)
        return set_modes(decoder, **changes)

    declare(name, dsl_name, [form], pipe=S)


def _declare_atomic(name: str, dsl_name: str, operation: str | None) -> None:
    def form(decoder: Decoder, dtype: DataType) -> Step:
        decoder.require_types("dtype", dtype)
        return set_modes(decoder, atomic=operation or decoder.modes.atomic, atomic_type=dtype)

    declare(name, dsl_name, [form], _ATOMIC_TYPES, pipe=S)


def _mask_from_length(decoder: Decoder, length: int, dtype: DataType, mode: MaskMode = MaskMode.NORMAL) -> Step:
    counter = decoder.modes.counter
    decoder.modes = decoder.modes._replace(counter=mode == MaskMode.COUNTER)  # `mode` says only how to read `length`.
    return set_modes(decoder, mask=mask_bits(decoder, "length", length, REPEAT // max(dtype.size, 2)), counter=counter)


def _mask_from_words(
    decoder: Decoder, mask_high: int, mask_low: int, dtype: DataType, mode: MaskMode = MaskMode.NORMAL
) -> Step:
    return set_modes(decoder, mask=(mask_high & WORD) << 64 | mask_low & WORD)


def _deq_scale(decoder: Decoder, scale: float) -> Step:
    return set_modes(decoder, deq_scale=float(converter(float16)(scale)))


def _packed(decoder: Decoder, name: str, scale: float, offset: int, sign_mode: bool) -> int:
    if not -256 <= offset <= 255:
        message = f"SetDeqScale takes an offset from -256 to 255, not {offset}"
        decoder.fault("bad-parameter", name, message, "only its low 9 bits are kept", "keep the offset in that range")
    return int(np.float32(scale).view(np.uint32)) | (offset & 0x1FF) << 37 | bool(sign_mode) << 46


def _deq_entry(decoder: Decoder, scale: float, offset: int, sign_mode: bool) -> Step:
    return set_modes(decoder, deq_scale=DeqEntry(_packed(decoder, "offset", scale, offset, sign_mode)))


def _deq_table(decoder: Decoder, vdeq: Place, vdeq_info: VdeqInfo) -> Step:
    """The scalar unit stores the entries in `vdeq`, and the register points at them."""
    if {len(column) for column in vdeq_info} != {DEQ_TABLE_ENTRIES}:
        raise ValueError(f"VdeqInfo takes {DEQ_TABLE_ENTRIES} scales, offsets and sign modes")
    if vdeq.dtype is not uint64:
        message = f"SetDeqScale stores its table as uint64, not {vdeq.dtype}"
        decoder.reject("bad-parameter", "vdeq", message, f"{vdeq.dtype}", "use a uint64 tensor of 16 elements")
    entries = [_packed(decoder, "vdeq_info", *entry) for entry in zip(*vdeq_info, strict=True)]
    lanes, data = decoder.write("vdeq", Lanes.contiguous(vdeq.address, uint64.numpy, len(entries))), decoder.data
    table: Any = DeqTable(vdeq)
    decoder.next_modes = decoder.modes._replace(deq_scale=table)
    return decoder.step(lambda _: lanes.store(data, entries), round(len(entries) * decoder.chip.timing.scalar_ub))


def _saturation_flag(decoder: Decoder, mode: SaturationMode, enable_sat: bool) -> Step:
    return set_modes(decoder, **{SATURATION_FIELDS[mode]: bool(enable_sat)})


_declare_switch("SetMaskCount", "set_mask_count", "counter mode", counter=True)
_declare_switch("SetMaskNorm", "set_mask_norm", counter=False)
_declare_switch("ResetMask", "reset_mask", mask=FULL_MASK)
declare("SetVectorMask", "set_vector_mask", [_mask_from_length, _mask_from_words], pipe=S)
_declare_atomic("SetAtomicAdd", "set_atomic_add", "add")
_declare_atomic("SetAtomicMax", "set_atomic_max", "max")
_declare_atomic("SetAtomicMin", "set_atomic_min", "min")
_declare_atomic("SetAtomicType", "set_atomic_type", None)
_declare_switch("SetAtomicNone", "set_atomic_none", atomic=None, atomic_type=None)
declare("SetDeqScale", "set_deq_scale", [_deq_scale, _deq_entry, _deq_table], pipe=S)
declare("SetSaturationFlag", "set_saturation_flag", [_saturation_flag], pipe=S)
