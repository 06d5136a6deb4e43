"""Polls: GM reads that a loop repeats until another core changes the value."""

from __future__ import annotations

from npusim.checks.spin_loops import spin_loop
from npusim.machine.core import Core
from npusim.machine.gm import Allocation
from npusim.machine.log import Op
from npusim.machine.waiting import Waiting

__all__ = ["poll", "spin_loop"]


def poll(core: Core, op: Op, allocation: Allocation, start: int) -> None:
    """Before a poll's read: if it would only see what it saw last time, let the other cores run."""
    assert op.gm
    loop = spin_loop(op.site)
    assert loop
    seen: dict[tuple[Allocation, int, int], bytes] = core.registers.setdefault(f"polled at {id(op.site)}", {})
    key = allocation, start, start + op.gm.length
    if seen.get(key) == allocation.view[start : key[2]].tobytes() and not core.stalls:

        def has_changed() -> bool:
            return any(memory.view[lo:hi].tobytes() != value for (memory, lo, hi), value in seen.items())

        reason = f"another core to change element {start // allocation.dtype.size} of `{allocation.name}`"
        core.launch.wait(Waiting(op.site, has_changed, reason, is_poll=True, is_endless=loop.is_endless))
        seen.clear()
    seen[key] = allocation.view[start : key[2]].tobytes()
