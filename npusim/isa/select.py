"""Select: a set bit takes the lane of src0, and a clear one that of src1 or a scalar."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.checks.undefined import BITS, DEFINED, load_marks, store_marks, whole_lanes
from npusim.dtypes import Array
from npusim.isa.compare import (
    REGISTER_SIZE,
    UNSET,
    Bits,
    check_overlap,
    get_register,
    load_bits,
    set_register,
)
from npusim.isa.decoder import Decoder
from npusim.isa.enums import SelMode
from npusim.isa.extent import Extent, Mask, count_extent, mask_extent, repeat_strides
from npusim.isa.instruction import declare
from npusim.isa.lanewise import Strides, destination, read_sources
from npusim.isa.numbers import converter
from npusim.isa.params import BinaryRepeatParams
from npusim.isa.reserved import claim_reserved_ub
from npusim.isa.step import Step
from npusim.machine.core import running
from npusim.machine.lanes import BLOCK, BYTE, Lanes
from npusim.machine.log import Access
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label

REUSED, SCALAR, CONTINUOUS = SelMode


class _Selection:
    """Decodes the data operands. Each form then says where the selecting bits and the scalar come from."""

    def __init__(self, decoder: Decoder, extent: Extent, strides: Strides, mode: SelMode, *names: str) -> None:
        self._decoder, self._dst = decoder, destination(decoder, extent, strides)
        sources = read_sources(decoder, extent, strides, *names)
        check_overlap(decoder, self._dst, sources, extent)
        self._out, *self._sources = (lanes.as_bits().window(decoder.data) for lanes in (self._dst, *sources.values()))
        self._positions = extent.positions() % extent.width if mode == REUSED else extent.positions()
        self._cycles = decoder.cycles(extent.repeats, self._dst.dtype.itemsize)
        self.size = int(self._positions.max()) // 8 + 1

    def _unpack(self, packed: Array) -> Array:
        picked: Array = np.unpackbits(packed, bitorder="little").view(bool).take(self._positions)
        return picked

    def step(self, selector: Callable[[], Bits], scalar: Callable[[], Bits], then: Callable[[Bits], None]) -> Step:
        (out, subscript), size = self._out, self._dst.dtype.itemsize

        def flow(first: Array, second: Any = DEFINED) -> Array:
            return np.where(self._unpack(selector().values)[..., None], first, second)

        def compute(_: object) -> None:
            bits, (other, other_marks) = selector(), scalar()
            first, *second = (window[index] for window, index in self._sources)
            chosen = self._unpack(bits.values)
            out[subscript] = np.where(chosen, first, second[0] if second else other[:size].view(out.dtype))
            if np.count_nonzero(bits.marks):
                self._add_doubt((bits.marks[self._positions // 8] | BITS) * self._unpack(bits.marks.astype(np.uint8)))
            if not second and np.count_nonzero(other_marks[:size]):
                self._add_doubt(whole_lanes(other_marks[None, :size]) * ~chosen)
            then(bits)

        return self._decoder.step(compute, self._cycles, flow, flow_is_pure=False)

    def _add_doubt(self, marks: Array) -> None:
        decoder = self._decoder
        if not decoder.has_errors:
            present = load_marks(decoder.cache, decoder.op, decoder.accesses[0], self._dst)
            store_marks(decoder.cache, self._dst, np.maximum(present, marks[..., None]))


def _check(decoder: Decoder, mode: SelMode, *names: str) -> None:
    decoder.require_types("src0", decoder.same_type("dst", *names))
    if ("src1" not in names) != (mode == SCALAR):
        message = f"Select's mode {mode.name} does not go with a {'tensor' if mode == SCALAR else 'scalar'} as src1"
        decoder.reject("bad-parameter", "sel_mode", message, mode.name, "use VSEL_TENSOR_SCALAR_MODE for a scalar only")
    if mode != REUSED:
        decoder.require_feature("Select modes 1 and 2", "sel_mode" if "sel_mode" in decoder.arguments else None)


def _from_tensor(decoder: Decoder, size: int) -> Callable[[], Bits]:
    lanes = Lanes.contiguous(decoder.arguments["sel_mask"].address, BYTE, size)
    access = decoder.touch("sel_mask", lanes.footprint, False)
    return lambda: load_bits(decoder, access, lanes)


def _from_address(decoder: Decoder, size: int) -> Callable[[], Bits]:
    """In mode 2 the register holds the UB address of the bits."""

    def load() -> Bits:
        values, marks = get_register()
        address = int(values[:4].view(np.uint32)[0])
        if marks[:4].any() or address % BLOCK or address + size > decoder.chip.ub_size:
            message = "Select's mode 2 needs the UB address of its bits in the compare register, which holds none"
            labels = [Label(decoder.site, f"the register holds {'no value' if marks[:4].any() else hex(address)}")]
            advice = "store the bits' address, a multiple of 32, in a tensor, and pass that to `set_cmp_mask`"
            running.core.fault(Fault("bad-parameter", "register", message, labels, advice, pipe=decoder.op.pipe_name))
            return Bits(np.zeros(size, np.uint8), np.zeros(size, np.uint16))
        lanes = Lanes.contiguous(address, BYTE, size)
        return load_bits(decoder, Access(None, None, lanes.footprint, False), lanes)

    return load


def _select(decoder: Decoder, extent: Extent, strides: Strides) -> Step:
    """The forms that name every operand. The library passes one of them through the compare register."""
    mode, src1 = decoder.arguments["sel_mode"], decoder.arguments["src1"]
    names = ["src0", "src1"] if isinstance(src1, Place) else ["src0"]
    _check(decoder, mode, *names)
    if extent.is_empty:
        return decoder.nothing()
    selection, scalar, claim = _Selection(decoder, extent, strides, mode, *names), UNSET, claim_reserved_ub(decoder)
    if mode == SCALAR:
        value = np.array([converter(decoder.arguments["dst"].dtype)(src1)]).view(np.uint8)
        scalar = Bits(value, np.zeros(len(value), np.uint16))

    def use_register(bits: Bits) -> None:
        if mode == REUSED:
            set_register(Bits(*(np.append(own, rest[len(own) :]) for own, rest in zip(bits, UNSET, strict=True))))
        else:
            claim()
            set_register(UNSET)

    return selection.step(_from_tensor(decoder, selection.size), lambda: scalar, use_register)


def _by_count(
    decoder: Decoder, dst: Place, sel_mask: Place, src0: Place, src1: Place | float, sel_mode: SelMode, count: int
) -> Step:
    return _select(decoder, count_extent(decoder, dst.dtype.size), {})


def _by_mask(
    decoder: Decoder,
    dst: Place,
    sel_mask: Place,
    src0: Place,
    src1: Place | float,
    sel_mode: SelMode,
    mask: Mask,
    repeat_times: int,
    repeat_params: BinaryRepeatParams,
    is_set_mask: bool = True,
) -> Step:
    extent = mask_extent(decoder, dst.dtype.size, True)
    if not is_set_mask and not decoder.next_modes.mask:
        message = "Select ignores is_set_mask=False, so it takes the placeholder 0 as its mask and does nothing"
        decoder.fault("bad-parameter", "mask", message, "no lane works", "pass the mask, or use a form without one")
    return _select(decoder, extent, repeat_strides(decoder, "dst", "src0", "src1"))


def _with_register(decoder: Decoder, mode: SelMode, *names: str) -> Step:
    """The forms that take the mask from SetVectorMask, and one operand from the compare register."""
    _check(decoder, mode, *names)
    extent = mask_extent(decoder, decoder.arguments["dst"].dtype.size, False)
    if extent.is_empty:
        return decoder.nothing()
    selection = _Selection(decoder, extent, repeat_strides(decoder, "dst", "src0", "src1"), mode, *names)
    if mode != REUSED:
        selector = (_from_tensor if mode == SCALAR else _from_address)(decoder, selection.size)
    elif selection.size <= REGISTER_SIZE:
        selector = get_register
    else:
        message = f"the compare register has {REGISTER_SIZE * 8} bits, too few for a repeat of 8-bit lanes"
        decoder.reject("unsupported", "src0", message, "8-bit lanes", "use the count form")
    return selection.step(selector, get_register, lambda _: None)


def _scalar_in_register(
    decoder: Decoder, dst: Place, sel_mask: Place, src0: Place, repeat_times: int, repeat_params: BinaryRepeatParams
) -> Step:
    return _with_register(decoder, SCALAR, "src0")


def _bits_in_register(
    decoder: Decoder,
    dst: Place,
    src0: Place,
    src1: Place,
    repeat_times: int,
    repeat_params: BinaryRepeatParams,
    sel_mode: SelMode,
) -> Step:
    return _with_register(decoder, sel_mode, "src0", "src1")


# No run-time scalar is declared, because the register forms have their repeats where the others have `src1`.
declare("Select", "select", [_by_count, _by_mask, _scalar_in_register, _bits_in_register], "float16 float32")
