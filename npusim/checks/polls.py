"""Polls: GM reads that a loop repeats until another core changes the value."""

from __future__ import annotations

from npusim.checks.spin_loops import spin_loop
from npusim.machine.core import Core
from npusim.machine.gm import Allocation
from npusim.machine.log import Op
from npusim.machine.waiting import Waiting
from npusim.report.faults import Fault, Label

__all__ = ["is_unflushed", "poll", "spin_loop", "unflushed_poll"]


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


def is_unflushed(op: Op) -> bool:
    loop = spin_loop(op.site)
    return bool(op.gm and op.gm.cached and loop and not loop.may_flush)


def unflushed_poll(op: Op) -> Fault:
    assert op.gm
    tensor, asc = op.site.name(op.gm.param), op.site.prefix
    return Fault(
        "stale-cache",
        "poll",
        f"the loop polls `{tensor}` without flushing the scalar cache, so it may never see the other core's store",
        [Label(op.site, "after the first read, this is served from the core's private cache")],
        f"call `{asc}data_cache_clean_and_invalid({asc}CacheLine.ENTIRE_DATA_CACHE, {tensor})` in the loop",
        pipe=op.pipe_name,
    )
