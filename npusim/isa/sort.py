"""Sorting and merging, by descending score. Equal scores keep their order, and NaN counts as the largest.

A record is 8 bytes, the score first and a uint32 index last. Chips without Sort32 sort region proposals instead: 8
elements, of which the fifth is the score.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.checks.overlap import Overlap
from npusim.checks.undefined import Stage, whole_lanes
from npusim.chips import Chip
from npusim.dtypes import Array, DataType, uint32
from npusim.isa import moves
from npusim.isa.decoder import Decoder
from npusim.isa.extent import MOST_REPEATS
from npusim.isa.instruction import declare
from npusim.isa.step import Step
from npusim.isa.varying import VaryingStep, report_undefined
from npusim.machine.core import Core
from npusim.machine.lanes import BLOCK, BYTE, Footprint, Lanes
from npusim.machine.ub import Place

__all__ = ["MrgSort4Info", "MrgSortSrcList"]

TYPES = "float16 float32"
MERGED_COUNTS = "MrgSort counts"
QUEUES = 4
RECORD_BYTES, RECORDS_PER_REPEAT = 8, 32
PROPOSAL_FIELDS, PROPOSALS_PER_REPEAT = 8, 16
Y1, SCORE, LABEL = 1, 4, 5
MOST_QUEUED = 4095


class MrgSortSrcList(NamedTuple):
    dtype: DataType
    src1: Any
    src2: Any
    src3: Any = None
    src4: Any = None

    @property
    def raw(self) -> MrgSortSrcList:
        return MrgSortSrcList(self.dtype, *(getattr(tensor, "raw", tensor) for tensor in self[1:]))


class MrgSort4Info(NamedTuple):
    """Lengths count records. `valid_bit` is 3, 7 or 15, for the first two, three or all four queues."""

    element_lengths: Sequence[int]
    if_exhausted_suspension: bool = False
    valid_bit: int = 15
    repeat_times: int = 1


def sorts_proposals(chip: Chip) -> bool:
    return "Sort32" in chip.lacks


def record_width(dtype: DataType, is_proposal: bool) -> int:
    """In elements."""
    return PROPOSAL_FIELDS if is_proposal else RECORD_BYTES // dtype.size


def _ranks(scores: Array) -> Array:
    """Keys whose ascending order is the order of the output."""
    keys = -scores.astype(np.float64)
    return keys if np.isfinite(keys).all() else np.nan_to_num(keys, nan=-np.inf)


def _order(scores: Array) -> Array:
    """For runs along the last axis, the flat position that each place of the output takes its record from."""
    order: Array = np.argsort(_ranks(scores), axis=-1, kind="stable")
    order += np.arange(0, scores.size, scores.shape[-1])[:, None]
    return order


def _reordered_marks(records: Array, scores: Array, order: Array) -> Array:
    """Marks go with their records, but an undefined score leaves the order of its whole run open."""
    doubt = whole_lanes(scores).max(axis=-1)
    marks: Array = np.maximum(records.reshape(-1, *records.shape[2:])[order], doubt[:, None, None, None])
    return marks


def _runs(place: Place, runs: int, length: int, width: int) -> Lanes:
    return moves.grid(place, (runs, length, width), (length * width, width, 1))


def _sort_records(decoder: Decoder, scores_name: str, indices_name: str, runs: int, length: int, cycles: int) -> Step:
    dst, src, index = (decoder.arguments[name] for name in ("dst", scores_name, indices_name))
    size, data = src.dtype.size, decoder.data
    target = decoder.write("dst", Lanes(dst.address, BYTE, (runs, length, 8), (length * 8, 8, 1)))
    for name, place in (scores_name, src), (indices_name, index):
        lanes = decoder.read(name, moves.grid(place, (runs, length), (length, 1)))
        # Writing outruns reading, so if any repeat reads what earlier ones wrote, the last one does.
        written_before = Footprint(dst.address, target.footprint.hi - RECORDS_PER_REPEAT * RECORD_BYTES)
        read_last = Footprint(lanes.footprint.hi - RECORDS_PER_REPEAT * place.dtype.size, lanes.footprint.hi)
        if read_last.overlaps(written_before):
            decoder.forbid_overlap(("dst", target), (name, lanes), Overlap.FEEDBACK)
    scores, indices = (lanes.load(data) for _, lanes in decoder.reads)
    out, bits = target.load(data).view(np.uint32), scores.view(f"u{size}")

    def compute(_: object) -> None:
        order = _order(scores)
        out[..., 0], out[..., 1] = bits.take(order), indices.take(order)

    def flow(score_marks: Array, index_marks: Array) -> Array:
        records = np.zeros((runs, length, RECORD_BYTES, 1), np.uint16)
        records[:, :, RECORD_BYTES - uint32.size :, 0] = index_marks
        return _reordered_marks(records, score_marks, _order(scores))

    return decoder.step(compute, cycles, flow, flow_is_pure=False)


def _sort_proposals(decoder: Decoder, name: str, runs: int, length: int, cycles: int, *first: Stage) -> Step:
    """`first` are moves that the library makes beforehand."""
    data = decoder.data
    target = decoder.write("dst", _runs(decoder.arguments["dst"], runs, length, PROPOSAL_FIELDS))
    source = decoder.read(name, _runs(decoder.arguments[name], runs, length, PROPOSAL_FIELDS))
    decoder.check_overlap(("dst", target), (name, source), PROPOSALS_PER_REPEAT * PROPOSAL_FIELDS)
    scores, out = source.load(data)[..., SCORE], target.as_bits().load(data)
    proposals = source.as_bits().load(data).reshape(-1, PROPOSAL_FIELDS)
    preparations = [moves.mover(data, stage.writes[0], stage.reads[0][1]) for stage in first]

    def compute(_: object) -> None:
        for prepare in preparations:
            prepare()
        out[...] = proposals[_order(scores)]

    def flow(marks: Array) -> Array:
        return _reordered_marks(marks, marks[:, :, SCORE], _order(scores))

    return decoder.step(compute, cycles, [*first, Stage(decoder.reads[-1:], [target], flow)], flow_is_pure=False)


def _repeats(decoder: Decoder, *sources: str) -> int:
    moves.moved_type(decoder, *sources)
    return decoder.in_range("repeat_time", 0, MOST_REPEATS)


def _sort32(decoder: Decoder, dst: Place, src0: Place, src1: Place, repeat_time: int) -> Step:
    moves.require_type(decoder, "src1", uint32)
    if not (repeats := _repeats(decoder, "src0")):
        return decoder.nothing()
    return _sort_records(decoder, "src0", "src1", repeats, RECORDS_PER_REPEAT, decoder.cycles(repeats, dst.dtype.size))


def _rp_sort16(decoder: Decoder, dst: Place, src: Place, repeat_time: int) -> Step:
    if not (repeats := _repeats(decoder, "src")):
        return decoder.nothing()
    return _sort_proposals(decoder, "src", repeats, PROPOSALS_PER_REPEAT, decoder.cycles(repeats, dst.dtype.size))


def _label_proposals(decoder: Decoder, concat: Place, index: Place, count: int) -> Stage:
    """Each index goes into its proposal's label; with float16, its low half goes into y1."""
    fields = np.array([LABEL] if concat.dtype.size == uint32.size else [Y1, LABEL])
    parts = Lanes(index.address, concat.dtype.numpy, (count, len(fields)), (uint32.size, concat.dtype.size))
    slots = Lanes.indexed(concat.address, concat.dtype.numpy, np.arange(count)[:, None] * PROPOSAL_FIELDS + fields)
    decoder.read("index", parts)
    return Stage(decoder.reads[-1:], [decoder.write("concat", slots)], moves.unchanged)


def _sort(
    decoder: Decoder, dst: Place, concat: Place, index: Place, tmp: Place, repeat_time: int, is_full_sort: bool = False
) -> Step:
    moves.require_type(decoder, "index", uint32)
    if not (repeats := _repeats(decoder, "concat", "tmp")):
        return decoder.nothing()
    is_proposal, size = sorts_proposals(decoder.chip), dst.dtype.size
    count = repeats * (PROPOSALS_PER_REPEAT if is_proposal else RECORDS_PER_REPEAT)
    runs, cycles = 1 if is_full_sort else repeats, decoder.cycles(repeats, size)
    if is_full_sort:
        # The library merges four runs at a time, from `tmp` to `dst`. Its inputs have been read by then.
        width = record_width(dst.dtype, is_proposal)
        decoder.scratch("tmp", count * width * size)
        decoder.forbid_overlap(("dst", _runs(dst, 1, count, width)), ("tmp", _runs(tmp, 1, count, width)))
        cycles *= 1 + -(-(repeats - 1).bit_length() // 2)
    if is_proposal:
        labels = _label_proposals(decoder, concat, index, count)
        return _sort_proposals(decoder, "concat", runs, count // runs, cycles, labels)
    return _sort_records(decoder, "concat", "index", runs, count // runs, cycles)


class _Merge(VaryingStep):
    """Takes the best head of the queues again and again, so queues that are not sorted give what the device would."""

    def __init__(self, decoder: Decoder, lengths: list[int], stops: bool, is_proposal: bool, cycles: int) -> None:
        alignment = PROPOSAL_FIELDS * decoder.arguments["dst"].dtype.size if is_proposal else BLOCK
        super().__init__(decoder, "dst", True, cycles, alignment)
        self.lengths, self.stops, self.score = lengths, stops, SCORE if is_proposal else 0
        self.queues = decoder.reads

    def _order(self, data: bytearray) -> Array:
        """Per repeat, the positions that the output takes, in its queues laid end to end."""
        keys = [np.maximum.accumulate(_ranks(lanes.load(data)[..., self.score]), axis=1) for _, lanes in self.queues]
        order: Array = np.argsort(np.concatenate(keys, axis=1), axis=1, kind="stable")
        if self.stops:
            lasts = np.flatnonzero(np.isin(order[0], np.cumsum(self.lengths) - 1))
            return order[:, : lasts[0] + 1 if all(self.lengths) else 0]
        return order

    def run(self, core: Core) -> Footprint | None:
        data = core.ub.data
        order = self._order(data)
        if self.stops:
            for access, lanes in self.queues:
                address = lanes.address + self.score * lanes.dtype.itemsize
                scores = Lanes(address, lanes.dtype, lanes.shape[:-1], lanes.strides[:-1])
                report_undefined(core, self.op, (access, scores), "the point at which it stops")
        owners = np.searchsorted(np.cumsum(self.lengths), order[0], side="right")
        core.registers[MERGED_COUNTS] = np.bincount(owners, minlength=QUEUES).tolist()
        width = self.queues[0][1].shape[-1]
        target = self.packed(core, order.size, width)
        if target is None:
            return None
        for queue in self.queues:
            self.check_apart(core, (self.access, target), queue)
        order += np.arange(len(order))[:, None] * sum(self.lengths)

        def compute() -> None:
            records = np.concatenate([lanes.as_bits().load(data) for _, lanes in self.queues], axis=1)
            target.as_bits().store(data, records.reshape(-1, width)[order.ravel()[: target.shape[0]]])

        def flow(*queues: Array) -> Array:
            records = np.concatenate(queues, axis=1)
            marks = _reordered_marks(records, records[:, :, self.score], order)
            return marks.reshape(-1, *marks.shape[2:])[: target.shape[0]]

        self.bound(compute, self.queues, target, flow)()
        return target.footprint


def _checked_info(decoder: Decoder, name: str, info: MrgSort4Info) -> list[int]:
    """The lengths of the queues that take part."""
    lengths, call = info.element_lengths, decoder.instruction
    if not isinstance(lengths, tuple) or len(lengths) != QUEUES or not all(isinstance(n, int) for n in lengths):
        raise TypeError(f"{call.dsl_name} takes the queues' lengths as a list of four integers")
    if info.valid_bit not in (3, 7, 15):
        message = f"{call.name} takes a valid_bit of 3, 7 or 15, not {info.valid_bit}"
        advice = "set one low bit per queue: 3 for two queues, 7 for three, 15 for four"
        decoder.reject("bad-parameter", name, message, f"valid_bit = {info.valid_bit}", advice)
    used = list(lengths[: info.valid_bit.bit_length()])
    if not 0 <= min(used) <= max(used) <= MOST_QUEUED:
        message = f"{call.name} takes queues of 0 to {MOST_QUEUED} records"
        decoder.reject("bad-parameter", name, message, f"the lengths are {used}", "merge longer queues in pieces")
    return used


def _merge(decoder: Decoder, name: str, info_name: str, info: MrgSort4Info, repeats: int, is_proposal: bool) -> Step:
    dtype, lengths = moves.moved_type(decoder, name), _checked_info(decoder, info_name, info)
    places, width = decoder.arguments[name][1 : 1 + len(lengths)], record_width(dtype, is_proposal)
    if not all(isinstance(place, Place) and place.dtype is dtype for place in places):
        raise TypeError(f"{decoder.instruction.dsl_name}: valid_bit asks for {len(lengths)} LocalTensors of {dtype}")
    gaps = {*np.diff([place.address for place in places]).tolist(), *(n * width * dtype.size for n in lengths)}
    if repeats > 1 and (len(lengths) < QUEUES or len(gaps) > 1 or info.if_exhausted_suspension):
        message = f"{decoder.instruction.name} repeats only over four adjacent queues of one length, with no suspension"
        decoder.reject("bad-parameter", info_name, message, f"{repeats} repeats", "merge each group with its own call")
    if not repeats or not any(lengths):
        return decoder.nothing()
    for place, length in zip(places, lengths, strict=True):
        if length:
            lanes = moves.grid(place, (repeats, length, width), (sum(lengths) * width, width, 1))
            decoder.read(name, lanes, width * dtype.size, place)
    cycles = decoder.cycles(repeats * sum(lengths) / RECORDS_PER_REPEAT, dtype.size)
    return _Merge(decoder, lengths, bool(info.if_exhausted_suspension), is_proposal, cycles)


def _merge_by_info(decoder: Decoder, dst: Place, sort_list: MrgSortSrcList, params: MrgSort4Info) -> Step:
    repeats = decoder.in_range("params", 0, MOST_REPEATS, "repeat_times")
    return _merge(decoder, "sort_list", "params", params, repeats, False)


def _merge_by_lists(
    decoder: Decoder,
    dst: Place,
    sort_list: MrgSortSrcList,
    element_count_list: tuple[int, ...],
    sorted_num: tuple[int, ...],
    valid_bit: int,
    repeat_time: int,
    is_exhausted_suspension: bool = False,
) -> Step:
    info = MrgSort4Info(element_count_list, is_exhausted_suspension, valid_bit)
    repeats = decoder.in_range("repeat_time", 0, MOST_REPEATS)
    return _merge(decoder, "sort_list", "element_count_list", info, repeats, False)


def _merge_proposals(decoder: Decoder, dst: Place, src: MrgSortSrcList, params: MrgSort4Info) -> Step:
    return _merge(decoder, "src", "params", params, decoder.in_range("params", 1, MOST_REPEATS, "repeat_times"), True)


def _move_field(decoder: Decoder, proposals: str) -> Step:
    """Between contiguous elements and one field of the proposals in the operand `proposals`."""
    repeats, field = _repeats(decoder, "src"), decoder.in_range("mode_number", 0, LABEL)
    if not repeats:
        return decoder.nothing()

    def lanes(name: str) -> Lanes:
        place, count = decoder.arguments[name], repeats * PROPOSALS_PER_REPEAT
        start, stride = (place.tail(field), PROPOSAL_FIELDS) if name == proposals else (place, 1)
        return moves.grid(start, (count,), (stride,))

    target, source = decoder.write("dst", lanes("dst")), decoder.read("src", lanes("src"))
    decoder.check_overlap(("dst", target), ("src", source), PROPOSALS_PER_REPEAT)
    return moves.move_step(decoder, target, source, decoder.cycles(repeats, source.dtype.itemsize))


def _proposal_concat(decoder: Decoder, dst: Place, src: Place, repeat_time: int, mode_number: int) -> Step:
    return _move_field(decoder, "dst")


def _proposal_extract(decoder: Decoder, dst: Place, src: Place, repeat_time: int, mode_number: int) -> Step:
    return _move_field(decoder, "src")


declare("Sort32", "sort32", [_sort32], TYPES, cost="sort")
declare("Sort", "sort", [_sort], TYPES, cost="sort")
declare("MrgSort", "mrg_sort", [_merge_by_info, _merge_by_lists], TYPES, cost="sort")
declare("MrgSort4", "mrg_sort4", [_merge_proposals], TYPES, cost="sort")
declare("RpSort16", "rp_sort16", [_rp_sort16], TYPES, cost="sort")
declare("ProposalConcat", "proposal_concat", [_proposal_concat], TYPES)
declare("ProposalExtract", "proposal_extract", [_proposal_extract], TYPES)
