"""Decoded instructions, ready to run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from npusim.machine.core import CHUNK_ROWS, Core
from npusim.machine.log import Op
from npusim.report.faults import Fault


class Step:
    """`operand` is the position of the one argument that it needs at run time: a scalar or a GM tensor."""

    __slots__ = ("faults", "next_mode", "op", "operand", "operand_name", "rows")

    def __init__(self, ops: Sequence[Op], next_mode: int, faults: Sequence[Fault], operand_name: str | None) -> None:
        self.op, self.rows = ops[0], [op.row for op in ops]
        self.next_mode, self.faults = next_mode, faults
        self.operand, self.operand_name = 0, operand_name

    def issue(self, core: Core, operand: Any) -> None:
        raise NotImplementedError


class LocalStep(Step):
    """An instruction that touches only UB and the core's registers."""

    __slots__ = ("compute", "track")
    compute: Callable[[Any], object]
    track: Callable[[], None]

    def issue(self, core: Core, operand: Any) -> None:
        self.track()
        self.compute(operand)
        core.mode = self.next_mode
        for row in self.rows:
            core.sink.append(row)
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()


class Steps(Step):
    """A call that the vendor's library expands into several instructions of one pipe."""

    __slots__ = ("parts",)

    def __init__(self, parts: Sequence[Step], faults: Sequence[Fault]) -> None:
        super().__init__([part.op for part in parts], parts[-1].next_mode, faults, parts[0].operand_name)
        self.parts = parts

    def issue(self, core: Core, operand: Any) -> None:
        for part in self.parts:
            part.issue(core, operand)
