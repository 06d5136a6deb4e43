"""Instructions of which one operand's bytes depend on data: Gather's source, say, or GatherMask's destination.

The log knows accesses only through ops, and a new op per call would grow without bound. So each step writes its
footprints into a small ring of ops. Races are judged exactly against the last RING_SIZE distinct footprints of a step.
Older ones are forgotten, which hides a race only if nothing has synchronised with any of those later calls and
none of them touches the same bytes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import attrs
import numpy as np

from npusim.checks import bounds
from npusim.checks.overlap import Overlap, overlap_fault
from npusim.checks.undefined import Flow, Stage, Tracker, load_marks, undefined_use
from npusim.dtypes import Array
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core
from npusim.machine.lanes import BLOCK, Footprint, Lanes
from npusim.machine.log import Access, Op
from npusim.machine.ub import Place
from npusim.report.faults import Label

RING_SIZE = 32

Source = tuple[Access, Lanes]


def report_undefined(core: Core, op: Op, source: Source, what: str, used_bits: Array | None = None) -> Array | None:
    """Report undefined lanes of an operand that steers the instruction, and say which they are, if any."""
    access, lanes = source
    assert access.param
    if not lanes.as_bits().load(core.ub.undefined).any():
        return None
    marks = load_marks(core.cache, op, access, lanes)
    if used_bits is not None:
        marks = marks * ((marks & used_bits[..., None]) != 0)
    if not marks.any():
        return None
    mark = int(marks.max())
    message = f"{op.name} takes {what} from elements of `{op.site.name(access.param)}` that hold no defined value"
    sink = Label(op.site, "leftovers decide which bytes are touched", access.param)
    core.report(("undefined", op.site, mark >> 8), partial(undefined_use, core.cache, op, sink, message, mark))
    undefined: Array = marks.max(axis=-1) != 0
    return undefined


class _Ring:
    """Ops that differ only in the runs of one access. One block at a time uses them."""

    def __init__(self, step: VaryingStep) -> None:
        self._step = step
        # By position: an op, and how many runs it has room for.
        self._slots: dict[int, tuple[Op, int]] = {}
        self._position, self._row = -1, 0
        self._footprint: Footprint | None = None

    def row_for(self, core: Core, footprint: Footprint) -> int:
        last = self._footprint
        if footprint is not last and not (last and np.array_equal(last.as_runs(), footprint.as_runs())):
            self._row = self._rewrite_next(core, footprint.as_runs()).row
        self._footprint = footprint
        return self._row

    def _new_op(self, core: Core, room: int) -> Op:
        """The hull is that of the whole tensor, so that it stays true whatever runs come later."""
        step = self._step
        footprint = Footprint(step.place.address, step.place.buffer.end, np.zeros((room, 2), np.int64))
        accesses = [step.access._replace(footprint=footprint), *step.op.accesses]
        return core.cache.table.add(attrs.evolve(step.op, accesses=accesses))

    def _rewrite_next(self, core: Core, runs: Array) -> Op:
        table, self._position = core.cache.table, (self._position + 1) % RING_SIZE
        if self._position == 0 and self._slots:
            core.launch.flush()  # No row that is still to be analysed may see its op change.
        if self._position not in self._slots or self._slots[self._position][1] < len(runs):
            room = 1 << len(runs).bit_length()
            self._slots[self._position] = self._new_op(core, room), room
        op = self._slots[self._position][0]
        columns, op.accesses[0].footprint.runs = table.accesses.array[op.first_access], runs
        columns[log.END_RUN] = columns[log.FIRST_RUN] + len(runs)
        table.runs.array[columns[log.FIRST_RUN] : columns[log.END_RUN]] = runs
        return op


class VaryingStep(Step):
    """Declare the fixed operands on the decoder first. A subclass's `run` does the work and gives the bytes touched."""

    def __init__(self, decoder: Decoder, name: str, is_write: bool, cycles: int, alignment: int = BLOCK) -> None:
        """`name` is the operand that varies."""
        self.decoder = decoder
        self.place: Place = decoder.arguments[name]
        self.access = decoder.touch(name, Footprint(self.place.address, self.place.address), is_write, alignment)
        decoder.accesses.pop()
        decoder.op.cycles = cycles
        cache = decoder.cache
        super().__init__([cache.table.add(decoder.op)], cache.mode_number(decoder.next_modes), decoder.faults, None)
        self.silence = decoder.silencer()
        self._idle_rings: list[_Ring] = []

    def run(self, core: Core) -> Footprint | None:
        raise NotImplementedError

    def issue(self, core: Core, operand: object) -> None:
        footprint = self.run(core)
        core.emit(self._ring(core).row_for(core, footprint) if footprint else self.op.row)
        core.mode = self.next_mode
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()

    def _ring(self, core: Core) -> _Ring:
        rings: dict[Step, _Ring] = core.registers.setdefault("rings", {})
        if self not in rings:
            rings[self] = self._idle_rings.pop() if self._idle_rings else _Ring(self)
            core.finalizers.append(partial(self._idle_rings.append, rings[self]))
        return rings[self]

    def bound(
        self,
        compute: Callable[[], object],
        reads: Sequence[Source],
        target: Lanes,
        flow: Flow,
        scratch: Sequence[Footprint] = (),
    ) -> Callable[[], None]:
        """A function that carries definedness from `reads` to `target`, and then computes."""
        decoder = self.decoder
        hulls = [(access._replace(footprint=lanes.footprint), lanes) for access, lanes in reads]
        tracker = Tracker(decoder.cache, [Stage(hulls, [target], flow)], self.op, False, scratch)
        track, guarded = self.silence if decoder.has_errors else tracker.run, decoder.within_buffers(compute)

        def work() -> None:
            track()
            guarded()

        return work

    def check_reach(self, core: Core, footprint: Footprint, *labels: Label) -> bool:
        """Report it if the varying operand leaves its tensor, and say whether it stays inside."""
        if footprint.hi <= self.place.end:
            return True
        assert self.access.param
        fault = bounds.ub_overrun(self.op, self.access.param, self.access.is_write, self.place, footprint, None)
        fault.labels = [*fault.labels, *labels]
        core.fault(fault)
        return False

    def check_apart(self, core: Core, dst: Source, src: Source, rule: Overlap | None = None) -> bool:
        """Report that two operands break `rule`, or by default that they share any byte; say whether all is well."""
        fewer, more = sorted((dst[1].footprint, src[1].footprint), key=lambda footprint: len(footprint.as_runs()))
        if self.decoder.has_errors or not (rule or more.overlaps(fewer)):
            return True
        assert dst[0].param and src[0].param
        core.fault(overlap_fault(self.op, rule or Overlap.ANY, (dst[0].param, dst[1]), (src[0].param, src[1])))
        return False

    def packed(self, core: Core, count: int, width: int = 1) -> Lanes | None:
        """As many of `count` rows of `width` elements, from the start of the varying operand, as fit its buffer."""
        place, row = self.place, width * self.place.dtype.size
        self.check_reach(core, Footprint(place.address, place.address + count * row))
        count = min(count, (place.buffer.end - place.address) // row)
        if count <= 0 or place.address < place.buffer.address:
            return None
        return Lanes(place.address, place.dtype.numpy, (count, width), (row, place.dtype.size))
