"""Transpose and TransDataTo5HD."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from npusim.checks.overlap import classify
from npusim.checks.undefined import Stage
from npusim.dtypes import Array, DataType, uint8, uint64, void
from npusim.isa import moves
from npusim.isa.decoder import Decoder, Rejected
from npusim.isa.extent import MOST_REPEATS
from npusim.isa.instruction import declare
from npusim.isa.moves import MOST_STRIDE
from npusim.isa.step import Step
from npusim.isa.varying import report_undefined
from npusim.machine.core import Core
from npusim.machine.lanes import BLOCK, REPEAT, Footprint, Lanes
from npusim.machine.ub import NO_SLOT, Place

__all__ = ["TransDataTo5HDParams", "TransposeParamsExt", "TransposeType"]

SIDE = 16
MOST_EXTENT = 4095
# The register that maps each address which GetPhyAddr gave in this block to its tensor.
ADDRESSED = "addressed"
_LISTS = "dst_or_list", "src_or_list"


class TransposeType(IntEnum):
    TRANSPOSE_TYPE_NONE = 0
    TRANSPOSE_NZ2ND_0213 = 1
    TRANSPOSE_NZ2NZ_0213 = 2
    TRANSPOSE_NZ2NZ_012_WITH_N = 3
    TRANSPOSE_NZ2ND_012_WITH_N = 4
    TRANSPOSE_NZ2ND_012_WITHOUT_N = 5
    TRANSPOSE_NZ2NZ_012_WITHOUT_N = 6
    TRANSPOSE_ND2ND_ONLY = 7
    TRANSPOSE_ND_UB_GM = 8
    TRANSPOSE_GRAD_ND_UB_GM = 9
    TRANSPOSE_ND2ND_B16 = 10
    TRANSPOSE_NCHW2NHWC = 11
    TRANSPOSE_NHWC2NCHW = 12


class TransposeParamsExt(NamedTuple):
    n_size: int = 0
    c_size: int = 0
    h_size: int = 0
    w_size: int = 0
    transpose_type: TransposeType = TransposeType.TRANSPOSE_ND2ND_B16


class TransDataTo5HDParams(NamedTuple):
    """The halves matter for 8-bit types. Strides are pitches in blocks; a single repeat starts one stride on."""

    dst_high_half: bool = False
    src_high_half: bool = False
    repeat_times: int = 1
    dst_rep_stride: int = 0
    src_rep_stride: int = 0


def _transposed(decoder: Decoder, batches: int, rows: int, columns: int, works_in_place: bool) -> Step:
    dst, src, area = decoder.arguments["dst"], decoder.arguments["src"], rows * columns
    target = decoder.write("dst", moves.grid(dst, (batches, columns, rows), (area, rows, 1)))
    whole = Footprint(src.address, src.address + target.count * src.dtype.size)
    strides = tuple(stride * src.dtype.size for stride in (area, 1, columns))
    source = decoder.read("src", Lanes(src.address, src.dtype.numpy, target.shape, strides, None, whole))
    if not (works_in_place and dst.address == src.address):
        decoder.forbid_overlap(("dst", target), ("src", source))
    return moves.move_step(decoder, target, source, decoder.cycles((whole.hi - whole.lo) / REPEAT, src.dtype.size))


def _square(decoder: Decoder, dst: Place, src: Place) -> Step:
    moves.moved_type(decoder, "src", variant="ND2ND_B16")
    return _transposed(decoder, 1, SIDE, SIDE, True)


def _change_layout(decoder: Decoder, params: TransposeParamsExt) -> Step:
    to_last = params.transpose_type == TransposeType.TRANSPOSE_NCHW2NHWC
    size = moves.moved_type(decoder, "src", variant="NCHW2NHWC" if to_last else "NHWC2NCHW").size
    batches = decoder.in_range("params", 0, 65535, "n_size")
    channels, height, width = (decoder.in_range("params", 0, MOST_EXTENT, field) for field in params._fields[1:4])
    area = height * width
    if area > MOST_EXTENT or area * size % BLOCK:
        message = f"Transpose needs h_size * w_size to be a multiple of {BLOCK // size} below 4096, not {area}"
        decoder.reject("bad-parameter", "params", message, f"{height} x {width}", "pad or split the planes")
    if not batches * channels * area:
        return decoder.nothing()
    if channels > 1 and decoder.chip.arch != moves.ARCH_310P:  # The 310p needs no work buffer.
        tile = BLOCK * (2 * SIDE if size == 1 else SIDE)
        decoder.scratch("shared_tmp_buffer", tile * (channels + 2 if to_last else 2 * channels + 1))
        _keep_scratch_apart(decoder, batches * channels * area)
    return _transposed(decoder, batches, *((channels, area) if to_last else (area, channels)), False)


def _keep_scratch_apart(decoder: Decoder, count: int) -> None:
    used = decoder.accesses[-1].footprint
    scratch = Lanes.contiguous(used.lo, uint8.numpy, used.hi - used.lo)
    for name in "dst", "src":
        decoder.forbid_overlap(
            ("shared_tmp_buffer", scratch), (name, moves.grid(decoder.arguments[name], (count,), (1,)))
        )


def _extended(decoder: Decoder, dst: Place, src: Place, shared_tmp_buffer: Place, params: TransposeParamsExt) -> Step:
    moves.require_type(decoder, "shared_tmp_buffer", uint8)
    kind = TransposeType(params.transpose_type)
    if kind in (TransposeType.TRANSPOSE_NCHW2NHWC, TransposeType.TRANSPOSE_NHWC2NCHW):
        return _change_layout(decoder, params)
    if kind is TransposeType.TRANSPOSE_TYPE_NONE:
        return decoder.nothing()
    if kind is not TransposeType.TRANSPOSE_ND2ND_B16 or (params.h_size, params.w_size) != (SIDE, SIDE):
        message = f"Transpose silently does nothing for {kind.name} of {params.h_size} x {params.w_size}"
        advice = "use TRANSPOSE_ND2ND_B16 on 16 x 16, or TRANSPOSE_NCHW2NHWC or TRANSPOSE_NHWC2NCHW"
        decoder.reject("bad-parameter", "params", message, kind.name, advice)
    return _square(decoder, dst, src)


def _block_lanes(decoder: Decoder, side: str, places: Sequence[Place], dtype: DataType, repeats: int) -> Lanes:
    """Check and log one side of TransDataTo5HD. Its lanes have the shape (repeats, 16 blocks, lanes)."""
    name, per_block = f"{side}_or_list", BLOCK // dtype.size
    stride = decoder.in_range("params", 0, MOST_STRIDE, f"{side}_rep_stride") * per_block
    lane = np.arange(min(per_block, SIDE))
    if dtype.size == 1 and getattr(decoder.arguments["params"], f"{side}_high_half"):
        lane += SIDE
    within = (np.arange(repeats) + (repeats == 1))[:, None, None] * stride + lane
    index = within + np.array([place.address // dtype.size for place in places])[:, None]
    for buffer, end in dict.fromkeys((place.buffer, place.end) for place in places):
        members = [n for n, place in enumerate(places) if place.buffer is buffer and place.end == end]
        blamed = min((places[n] for n in members), key=lambda place: (place.address % BLOCK == 0, place.address))
        footprint = Footprint.of_pieces(index[:, members, 0] * dtype.size, len(lane) * dtype.size)
        decoder.touch(name, footprint, side == "dst", place=blamed)
        if side == "dst":
            decoder.arguments[f"dst at {blamed.address}"] = blamed  # So that a fault silences this tensor.
    return Lanes.indexed(0, dtype.numpy, index)


def _rearrange(decoder: Decoder, targets: Sequence[Place], sources: Sequence[Place], dtype: DataType) -> Step:
    """Lane j of source i goes to place i of row j, where a row is a destination block, or two for 32-bit types."""
    decoder.require_types("src_or_list", dtype)
    repeats = decoder.in_range("params", 0, MOST_REPEATS, "repeat_times")
    if not repeats:
        return decoder.nothing()
    target = _block_lanes(decoder, "dst", targets, dtype, repeats)
    blocks = _block_lanes(decoder, "src", sources, dtype, repeats)
    assert blocks.index is not None
    if target.footprint.overlaps(blocks.footprint):
        written, read = (Lanes.indexed(0, dtype.numpy, _by_repeat(lanes)) for lanes in (target, blocks))
        if rule := classify(written, read, read.shape[1]):
            decoder.forbid_overlap(("dst_or_list", target), ("src_or_list", blocks), rule)
    source = Lanes(
        0, dtype.numpy, target.shape, (), blocks.index.swapaxes(1, 2).reshape(target.shape), blocks.footprint
    )
    stage = Stage([(decoder.accesses[-1]._replace(footprint=source.footprint), source)], [target], moves.unchanged)
    return decoder.step(moves.mover(decoder.data, target, source), decoder.cycles(2 * repeats, dtype.size), [stage])


def _by_repeat(lanes: Lanes) -> Array:
    return np.sort(lanes.addresses().reshape(lanes.shape[0], -1) // lanes.dtype.itemsize)


class _ByAddress(Step):
    """Finds the tensors behind 32 addresses at run time, and then is TransDataTo5HD on those tensors."""

    def __init__(self, decoder: Decoder, addresses: Sequence[int], dtype: DataType) -> None:
        """With no `addresses`, the decoder's two sources hold them."""
        decoder.op.cycles = 1
        super().__init__(
            [decoder.cache.table.add(decoder.op)], decoder.cache.mode_number(decoder.modes), decoder.faults, None
        )
        self.decoder, self.addresses, self.dtype, self.tables = decoder, addresses, dtype, decoder.reads

    def issue(self, core: Core, operand: Any) -> None:
        addresses = self.addresses or self._load_addresses(core)
        if not addresses:
            return
        known: dict[int, Place] = core.registers.get(ADDRESSED, {})
        places = tuple(known.get(address) or self._place_at(core, known, address) for address in addresses)
        step = core.cache.steps.get((self, places))
        if step is None:
            step = self._decode(places)
            core.cache.remember((self, places), step, is_ready=False)
        for fault in step.faults:
            core.fault(fault)
        step.issue(core, operand)

    def _load_addresses(self, core: Core) -> list[int]:
        core.emit(self.op.row)
        if any(report_undefined(core, self.op, table, "addresses") is not None for table in self.tables):
            return []
        return [address for _, lanes in self.tables for address in lanes.load(core.ub.data).tolist()]

    def _place_at(self, core: Core, known: dict[int, Place], address: int) -> Place:
        """For a computed address: the tensor that it was computed from, or all of UB if it may be a plain number."""
        size = core.chip.ub_size
        below = [place for start, place in known.items() if start <= address]
        bases = [place for place in below if address < place.end] or (below if self.dtype is void else [])
        if bases:
            base = max(bases, key=lambda place: place.address)
            return base.buffer.place(min(address, size), base.end, base.dtype)
        core.ub.extent = max(core.ub.extent, size)
        buffer = core.cache.buffer(0, size, self.op.site, None, NO_SLOT)
        return buffer.place(min(address, size), size, self.dtype)

    def _decode(self, places: tuple[Place, ...]) -> Step:
        dtypes = [self.dtype, *(place.dtype for place in places)]
        dtype = next((dtype for dtype in dtypes if dtype is not void), None)
        if dtype is None:
            raise TypeError(
                "trans_data_to_5hd cannot tell the element type: take the addresses from `get_phy_addr`, or pass dtype="
            )
        decoder = self.decoder
        decoder.begin()
        decoder.faults = []
        decoder.arguments = {"params": decoder.arguments["params"]}
        typed = [place.buffer.place(place.address, place.end, dtype) for place in places]
        try:
            return _rearrange(decoder, typed[:SIDE], typed[SIDE:], dtype)
        except Rejected:
            return decoder.nothing()


def _from_lists(
    decoder: Decoder,
    dst_or_list: tuple[Any, ...],
    src_or_list: tuple[Any, ...],
    params: TransDataTo5HDParams,
    dtype: DataType = void,
) -> Step:
    entries = dst_or_list + src_or_list
    if len(dst_or_list) != SIDE or len(src_or_list) != SIDE:
        message = f"TransDataTo5HD takes two lists of {SIDE}, not of {len(dst_or_list)} and {len(src_or_list)}"
        decoder.reject("bad-parameter", None, message, "one entry per block", "repeat an entry to fill a list")
    if all(isinstance(entry, int) for entry in entries):
        return _ByAddress(decoder, entries, dtype)
    if not all(isinstance(entry, Place) and entry.dtype is entries[0].dtype for entry in entries):
        raise TypeError("trans_data_to_5hd takes lists that are all addresses, or all LocalTensors of one type")
    return _rearrange(decoder, dst_or_list, src_or_list, entries[0].dtype)


def _from_tensors(
    decoder: Decoder, dst_or_list: Place, src_or_list: Place, params: TransDataTo5HDParams, dtype: DataType = void
) -> Step:
    for name in _LISTS:
        moves.require_type(decoder, name, uint64)
        decoder.read(name, moves.grid(decoder.arguments[name], (SIDE,), (1,)))
    if decoder.has_errors:
        raise Rejected
    return _ByAddress(decoder, (), dtype)


_LAYOUT_TYPES = " ".join(
    f"{dtype}:{change}"
    for dtype in ("int8", "uint8", "int32", "uint32", "float32")
    for change in ("NCHW2NHWC", "NHWC2NCHW")
)
declare("Transpose", "transpose", [_square, _extended], f"int16 uint16 float16 {_LAYOUT_TYPES}")
declare(
    "TransDataTo5HD",
    "trans_data_to_5hd",
    [_from_lists, _from_tensors],
    "int8 uint8 int16 uint16 int32 uint32 float16 float32",
)
