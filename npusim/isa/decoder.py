"""What an instruction's decoding function works with: operand rules, and the means to build its step."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, NoReturn

from npusim.checks import bounds, overlap
from npusim.checks.undefined import Flow, Stage, Tracker, all_to_all
from npusim.chips import Chip, bundled_chips
from npusim.dtypes import DataType
from npusim.isa.step import LocalStep, Step
from npusim.machine.decoded import DecodeCache
from npusim.machine.lanes import BLOCK, REPEAT, Footprint, Lanes
from npusim.machine.log import EXECUTE, Access, Op, V
from npusim.machine.ub import BACKING_SIZE, ZEROS, Place
from npusim.report.faults import Fault, Label
from npusim.report.findings import Kind
from npusim.report.source import Param, Site
from npusim.timing.banks import Banked, pattern


class Instruction(NamedTuple):
    name: str
    dsl_name: str
    overloads: tuple[Callable[..., Step], ...]
    types: tuple[str, ...]
    pipe: int
    cost: str
    is_exact: bool
    scalar: Param | None

    @property
    def is_composite(self) -> bool:
        """Whether its cost is an estimate for many instructions, or depends on addresses that come at run time."""
        return self.dsl_name.startswith("adv.") or self.cost in ("gather", "gather_blocks", "gather_mask", "sort")

    def types_on(self, chip: Chip) -> list[str]:
        return _types_on(self.name, self.types, chip)


@lru_cache(maxsize=1024)
def _types_on(name: str, usual: tuple[str, ...], chip: Chip) -> list[str]:
    missing = {*chip.missing_types.get(name, ()), *chip.missing_types.get("*", ())}
    types = [*usual, *chip.extra_types.get(name, ())]
    return [] if name in chip.lacks else [t for t in types if not missing & {t, *t.split(":")[0].split("->")}]


class Rejected(Exception):
    """The instruction cannot run. Its fault has been recorded."""


def chips_with(has: Callable[[Chip], bool]) -> str:
    names = [chip.name for chip in bundled_chips() if has(chip)]
    return (
        f"the {', '.join(names)} {'has' if len(names) == 1 else 'have'} it"
        if names
        else "no chip that npusim knows has it"
    )


class Decoder:
    """One call being decoded. Operands are named as in the overload's signature."""

    def __init__(
        self,
        cache: DecodeCache,
        instruction: Instruction,
        site: Site,
        mode: int,
        names: list[str],
        arguments: dict[str, Any],
    ) -> None:
        self.cache, self.chip, self.data = cache, cache.chip, cache.ub.data
        self.instruction, self.site, self.arguments, self._names = instruction, site, arguments, names
        self.modes = self.next_modes = cache.modes[mode]
        self.faults: list[Fault] = []
        self.begin()

    def begin(self) -> None:
        """Start an op. A call that expands into several instructions calls this before each further one."""
        self.accesses: list[Access] = []
        self.op = Op(self.instruction.name, self.site, EXECUTE, self.instruction.pipe, accesses=self.accesses)
        self.reads: list[tuple[Access, Lanes]] = []
        self.writes: list[Lanes] = []
        self._scratch: list[Footprint] = []
        self._repeats: dict[int, tuple[int, float, float, int]] = {}
        self._outside: list[tuple[int, int]] = []
        # Operands that are the same bytes share their faults, so those are judged once.
        self._judged: set[Hashable] = set()
        self._overruns = False

    def param(self, name: str) -> Param:
        return Param(self._names.index(name), name)

    @property
    def count(self) -> bounds.Count | None:
        return bounds.Count(self.param("count"), self.arguments["count"]) if "count" in self.arguments else None

    @property
    def has_errors(self) -> bool:
        return any(fault.severity == "error" for fault in self.faults)

    def fault(self, kind: Kind, name: str | None, message: str, label: str, advice: str, *notes: str) -> None:
        """Record an error at the argument `name`, or at the whole call."""
        where = Label(self.site, label, self.param(name) if name else None)
        self.faults.append(Fault(kind, name or "call", message, [where], advice, notes, pipe=self.op.pipe_name))

    def warn(self, kind: Kind, name: str, message: str, label: str, advice: str) -> None:
        labels = [Label(self.site, label, self.param(name))]
        self.faults.append(Fault(kind, name, message, labels, advice, severity="warning", pipe=self.op.pipe_name))

    def reject(self, kind: Kind, name: str | None, message: str, label: str, advice: str, *notes: str) -> NoReturn:
        self.fault(kind, name, message, label, advice, *notes)
        raise Rejected

    def has(self, feature: str) -> bool:
        return feature not in self.chip.lacks

    def require_instruction(self) -> None:
        self.require_feature(self.instruction.name)

    def require_feature(self, feature: str, name: str | None = None) -> None:
        """Reject an instruction, or a form of one, that the chip's file lists under `lacks`."""
        if not self.has(feature):
            others = chips_with(lambda chip: feature not in chip.lacks)
            message = f"the {self.chip.name} has no {feature}"
            self.reject("unsupported", name, message, others, "use other instructions, or choose a chip with `--chip`")

    def require_types(self, name: str, *dtypes: DataType | str, variant: str = "") -> None:
        """Check a type, or a source and a destination type, against the declaration. `name` is the operand to blame."""
        plain = "->".join(dict.fromkeys(map(str, dtypes)))
        wanted = {plain, f"{plain}:{variant}"}
        known = self.instruction.types_on(self.chip)
        if wanted.isdisjoint(known):
            others = chips_with(lambda chip: not wanted.isdisjoint(self.instruction.types_on(chip)))
            variants = [option.split(":")[1] for option in known if option.startswith(f"{plain}:")]
            what = plain.replace("->", " to ") + (f" with {variant}" if variants else "")
            options = variants or dict.fromkeys(option.split(":")[0].replace("->", " to ") for option in known)
            message = f"{self.instruction.name} does not take {what} on the {self.chip.name}"
            advice = f"use one of {', '.join(options)}" + ("" if variants else "; Cast converts between types")
            self.reject("unsupported", name, message, others, advice)

    def same_type(self, *names: str) -> DataType:
        dtype: DataType = self.arguments[names[0]].dtype
        for name in names[1:]:
            if (other := self.arguments[name].dtype) is not dtype:
                first, second = (self.site.name(self.param(one)) for one in (names[0], name))
                message = f"{self.instruction.name} needs one type, but `{first}` is {dtype} and `{second}` is {other}"
                self.reject(
                    "bad-parameter", name, message, f"{other}", "convert with `cast`, or use `reinterpret_cast`"
                )
        return dtype

    def in_range(self, name: str, lo: int, hi: int, field: str = "", advice: str = "") -> int:
        """The argument `name`, or one field of it, as the hardware's field of that range holds it."""
        value = getattr(self.arguments[name], field) if field else self.arguments[name]
        what = field or name
        if not isinstance(value, int):
            raise TypeError(f"{self.instruction.dsl_name}: {what} must be an integer, not {type(value).__name__}")
        if lo <= value <= hi:
            return value
        message = f"{self.instruction.name} takes a {what} from {lo} to {hi}, not {value}"
        if value < 0 <= lo:
            message = f"{self.instruction.name} cannot take a negative {what}, but gets {value}"
            advice = "check how it is computed: a difference such as `n - offset` goes below 0 once no work is left"
        advice = advice or f"keep {what} in that range; split the work into several calls if need be"
        if lo == 0 and hi & (hi + 1) == 0 and value > 0:
            note = f"the field has {hi.bit_length()} bits, so the device silently uses {value & hi}"
            self.fault("bad-parameter", name, message, f"{what} = {value}", advice, note)
            return value & hi
        self.reject("bad-parameter", name, message, f"{what} = {value}", advice)
        return None

    def read(self, name: str, lanes: Lanes, alignment: int = BLOCK, place: Place | None = None) -> Lanes:
        """Declare a source. `place` is for an argument that is not itself the tensor, such as a list of them."""
        self.reads.append((self.touch(name, lanes.footprint, False, alignment, place), lanes))
        return lanes

    def write(self, name: str, lanes: Lanes, alignment: int = BLOCK, place: Place | None = None) -> Lanes:
        self.touch(name, lanes.footprint, True, alignment, place)
        self.writes.append(lanes)
        return lanes

    def scratch(self, name: str, size: int) -> None:
        """Declare that the first `size` bytes of a work buffer are overwritten with values that nobody should use."""
        address = self.arguments[name].address
        self._scratch.append(self.touch(name, Footprint(address, address + size), True).footprint)

    def touch(
        self, name: str, footprint: Footprint, is_write: bool, alignment: int = BLOCK, place: Place | None = None
    ) -> Access:
        """Check and log an access that takes no part in the flow of definedness."""
        place, param = place or self.arguments[name], self.param(name)
        assert place
        buffer, inside = place.buffer, footprint
        if place.address % alignment and self._is_new(place, alignment):
            self.faults.append(bounds.misaligned_operand(self.op, param, place, alignment))
        if footprint.lo < buffer.address or footprint.hi > place.end:
            if self._is_new(place, footprint.lo, footprint.hi):
                self._add_overrun(bounds.ub_overrun(self.op, param, is_write, place, footprint, self.count))
            if min(footprint.lo, place.address) < 0 or footprint.hi > BACKING_SIZE:
                raise Rejected
            inside = footprint.clipped(buffer.address, buffer.end) or Footprint(buffer.end, buffer.end)
            if is_write:
                self._outside += [(footprint.lo, buffer.address), (buffer.end, footprint.hi)]
        access = Access(param, place, inside, is_write, None if inside is footprint else footprint)
        self.accesses.append(access)
        return access

    def _is_new(self, *key: Hashable) -> bool:
        is_new = key not in self._judged
        self._judged.add(key)
        return is_new

    def _add_overrun(self, fault: Fault) -> None:
        """An operand that leaves its buffer often reaches another, which is no second fault."""
        if fault.severity == "error":
            self._overruns = True
            self.faults[:] = [other for other in self.faults if other.kind != "operand-overlap"]
        self.faults.append(fault)

    def forbid_overlap(
        self, dst: tuple[str, Lanes], src: tuple[str, Lanes], rule: overlap.Overlap | None = None
    ) -> None:
        """Record that two operands break `rule`, or by default that they share any byte, if they do."""
        written, read = dst[1].footprint, src[1].footprint
        if (rule or written.overlaps(read)) and not self._overruns and self._is_new(dst[0], read.lo, read.hi):
            operands = [(self.param(name), lanes) for name, lanes in (dst, src)]
            self.faults.append(overlap.overlap_fault(self.op, rule or overlap.Overlap.ANY, *operands))

    def check_overlap(self, dst: tuple[str, Lanes], src: tuple[str, Lanes], per_repeat: int) -> None:
        """Record it if two operands overlap in a way that the rules for repeats of so many lanes forbid."""
        if rule := overlap.classify(dst[1], src[1], per_repeat):
            self.forbid_overlap(dst, src, rule)

    def cycles(self, repeats: float, element_size: int, cost: str | None = None) -> int:
        """The time of so many repeats, before bank conflicts."""
        row = self.chip.timing.vector[cost or self.instruction.cost]
        rate = row.narrow if element_size <= 2 else row.wide
        cycles = math.ceil(row.fixed + repeats * rate)
        self._repeats[cycles] = math.ceil(repeats), rate, row.conflicted, REPEAT // element_size
        return cycles

    def _bank_conflicts(self, cycles: int) -> int:
        """The further cycles of an op that is one run of repeats over its declared operands."""
        if cycles not in self._repeats or self.op.pipe != V or self.instruction.is_composite:
            return 0
        repeats, rate, conflicted, width = self._repeats[cycles]
        operands = [(lanes, False) for _, lanes in self.reads] + [(lanes, True) for lanes in self.writes]
        if repeats and operands:
            self.op.banked = Banked(
                repeats, rate, conflicted, tuple(pattern(*operand, repeats, width) for operand in operands)
            )
        return self.op.banked.extra_cycles(self.chip.timing.banks) if self.op.banked else 0

    def step(
        self,
        compute: Callable[[Any], object],
        cycles: int,
        flow: Flow | Sequence[Stage] = all_to_all,
        *,
        flow_is_pure: bool = True,
        then: Sequence[Op] = (),
    ) -> Step:
        """Finish an instruction that stays within the core. `compute` gets the scalar operand, if one is declared.

        `flow` maps the marks of what `read` declared to those of what `write` did. `then` are further ops to log.
        """
        self.op.cycles = cycles + self._bank_conflicts(cycles)
        ops = [self.cache.table.add(op) for op in (self.op, *then)]
        scalar = self.instruction.scalar
        step = LocalStep(ops, self.cache.mode_number(self.next_modes), self.faults, scalar and scalar.name)
        step.compute = self.within_buffers(compute)
        if self.has_errors:
            step.track = self.silencer()
        else:
            stages = [Stage(self.reads, self.writes, flow)] if callable(flow) else flow
            step.track = Tracker(self.cache, stages, self.op, flow_is_pure, self._scratch).run
        return step

    def nothing(self) -> Step:
        """The step of a call that does no work: its length is zero, or it was rejected."""
        pipe = self.op.pipe
        self.begin()
        self.op.pipe = pipe
        return self.step(lambda _: None, 1)

    def silencer(self) -> Callable[[], None]:
        """Marks a faulty instruction's whole destination as defined, so that one fault gives one finding."""
        plane = memoryview(self.cache.ub.undefined)
        places = [
            value for name, value in self.arguments.items() if name.startswith("dst") and isinstance(value, Place)
        ]
        ranges = [(max(place.address, place.buffer.address), place.buffer.end) for place in places]

        def silence() -> None:
            for lo, hi in ranges:
                plane[lo:hi] = ZEROS[lo:hi]

        return silence

    def within_buffers(self, compute: Callable[..., object]) -> Callable[..., object]:
        """`compute`, with what it writes outside its buffers undone."""
        outside = [slice(lo, hi) for lo, hi in self._outside if lo < hi]
        return partial(_restoring, self.data, outside, compute) if outside else compute


def _restoring(data: bytearray, ranges: list[slice], compute: Callable[..., object], *arguments: Any) -> None:
    saved = [data[part] for part in ranges]
    compute(*arguments)
    for part, contents in zip(ranges, saved, strict=True):
        data[part] = contents
