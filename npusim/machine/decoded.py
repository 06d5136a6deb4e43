"""What a device remembers between instructions, blocks and launches, so that each is decoded once."""

from __future__ import annotations

from collections.abc import Hashable
from types import FrameType
from typing import Any, NamedTuple

from npusim.chips import Chip
from npusim.dtypes import DataType
from npusim.machine.log import Access, Op, OpTable, S
from npusim.machine.ub import Buffer, UnifiedBuffer
from npusim.report.source import Param, Site

FULL_MASK = (1 << 128) - 1
MOST_STEPS = 1 << 16
UNKNOWN_ORIGIN = 255


class Modes(NamedTuple):
    """The core's registers that change what an instruction does. Decoding may depend on any of them."""

    mask: int = FULL_MASK
    counter: bool = False
    atomic: str | None = None
    atomic_type: DataType | None = None
    pad_value: bytes | float | None = None
    saturates: bool = False
    cast_saturates: bool = True
    deq_scale: Hashable = None


class Origin(NamedTuple):
    """The instruction that first consumed some never-written bytes, and which elements of its operand they were."""

    op: Op
    param: Param | None
    buffer: Buffer
    first: int
    last: int
    # The instruction that had used them as scratch, and its operand, if that is why.
    scratch: tuple[Op, Access] | None = None


class DecodeCache:
    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.ub = UnifiedBuffer()
        self.table = OpTable()
        # `ready` holds the steps that can run with no further look; `steps` also those with faults.
        self.ready: dict[Hashable, Any] = {}
        self.steps: dict[Hashable, Any] = {}
        # Numbered, because an integer hashes faster than the tuple. A block starts with number 0.
        self.modes = [Modes(saturates=chip.saturates)]
        self.origins: list[Origin] = []
        self._mode_numbers = {self.modes[0]: 0}
        self._origin_codes: dict[Hashable, int] = {}
        self._sites: dict[tuple[int, int], Site] = {}
        self._ops: dict[Hashable, Op] = {}
        self._buffers: dict[Hashable, Buffer] = {}

    @property
    def is_crowded(self) -> bool:
        return len(self.table.records) > MOST_STEPS or len(self.origins) > UNKNOWN_ORIGIN // 2

    def remember(self, key: Hashable, step: Any, is_ready: bool) -> None:
        if len(self.steps) >= MOST_STEPS:
            self.steps.clear()
            self.ready.clear()
        self.steps[key] = step
        if is_ready:
            self.ready[key] = step

    def site(self, frame: FrameType) -> Site:
        key = id(frame.f_code), frame.f_lasti
        return self._sites.get(key) or self._sites.setdefault(key, Site(frame))

    def control_op(self, name: str, site: Site, kind: int, pipe: int = S, peer: int = S, slot_effect: int = 0) -> Op:
        """The op of a call that touches no memory."""
        key = name, site, kind, pipe, peer
        op = self._ops.get(key)
        if op is None:
            op = self._ops[key] = self.table.add(Op(name, site, kind, pipe, peer, slot_effect=slot_effect))
        return op

    def buffer(self, address: int, size: int, site: Site, param: Param | None, slot: int) -> Buffer:
        key = address, size, site, slot
        buffer = self._buffers.get(key)
        if buffer is None:
            buffer = self._buffers[key] = Buffer(address, address + size, site, slot, param)
            self.ub.extent = max(self.ub.extent, buffer.end)
        buffer.scratch = None
        return buffer

    def mode_number(self, modes: Modes) -> int:
        number = self._mode_numbers.setdefault(modes, len(self.modes))
        if number == len(self.modes):
            self.modes.append(modes)
        return number

    def origin_code(self, origin: Origin) -> int:
        """The number, from 1, that marks undefined bytes as coming from this origin's site and operand."""
        key = origin.op.site, origin.param, origin.scratch and origin.scratch[0].site
        if key not in self._origin_codes and len(self.origins) + 1 < UNKNOWN_ORIGIN:
            self.origins.append(origin)
            self._origin_codes[key] = len(self.origins)
        return self._origin_codes.get(key, UNKNOWN_ORIGIN)
