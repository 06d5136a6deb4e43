"""The chain of work and waits that ends last, and why each link waited.

It is walked backwards from the end. Every start time is the very number that some earlier row produced, so a row's
cause is the nearest earlier row that produced it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from npusim.machine import log
from npusim.machine.log import PIPE_NAMES, S
from npusim.report.profile import Cost
from npusim.timing.pipes import END, ISSUED, RELEASED, START
from npusim.timing.timed_log import TimedLog


def _links(timed: TimedLog) -> Iterator[tuple[int, str, float]]:
    """Rows on the path, last first, each with a reason and its cycles."""
    timing = timed.whole.chip.timing
    core = int(timed.timed.clocks.core_cycles.argmax())
    now = float(timed.timed.clocks.core_cycles[core])
    cores, kinds, pipes = timed.core.tolist(), timed.kind.tolist(), timed.pipe.tolist()
    on_scalar, channel = False, None
    # The wait whose cause is being sought. The next work on the path is what it waited for.
    waiter = ""
    for row in range(len(cores) - 1, -1, -1):
        kind, pipe = kinds[row], pipes[row]
        if kind == log.SWITCH or (cores[row] != core and channel is None):
            continue
        start, end, issued, released = timed.times[row, [START, END, ISSUED, RELEASED]].tolist()
        argument, op = int(timed.argument[row]), timed.record(row)
        if channel is not None:
            if kind != log.RELEASE or argument >> log.FLAG_BITS != channel or end + timing.cross_core != now:
                continue
            yield row, f"{op.name}: the signal travels between cores", timing.cross_core
            core, channel, now, waiter = cores[row], None, end, f"; the other cores wait for block {timed.block[row]}"
        elif on_scalar and pipe != S and not (kind == log.FENCE and op.peer == S and end + timing.flag == now):
            yield row, f"{op.name}: issued by the scalar unit", timed.issue[row]
            now = issued - timed.issue[row]
            continue
        elif (kind in (log.SET, log.FENCE) or (kind <= log.SCALAR and waiter)) and end + timing.flag == now != end:
            yield row, f"{op.name}: its flag travels", timing.flag
            now = end
        elif not on_scalar and (kind == log.SET or now not in (end, released)):
            continue
        if kind <= log.SCALAR and now > start:
            work = "holds" if now < end else "runs on"
            yield row, f"{op.name} {work} {op.pipe_name}{waiter}", now - start
            is_synced = timed.whole.inserted[row] and start > issued
            now, waiter = start, f"; auto-sync makes line {op.site.line} wait for it" if is_synced else ""
        elif kind == log.WAIT and end > start:
            event = log.event_name(argument & log.FLAG_MASK)
            waiter = f"; {op.pipe_name} waits for it at line {op.site.line} ({op.name}, {event})"
        elif kind == log.ACQUIRE and end > start:
            channel = argument >> log.FLAG_BITS
        elif kind in (log.BARRIER, log.DRAIN, log.FENCE) and end > start:
            scope = "ALL" if kind == log.DRAIN else PIPE_NAMES[pipe]
            waiter = f"; the {op.name} at line {op.site.line} drains PIPE_{scope}"
        on_scalar = now == issued and channel is None
        if on_scalar:
            yield row, f"{op.name}: issued by the scalar unit", timed.issue[row]
            now, waiter = issued - timed.issue[row], ""


def critical_path(timed: TimedLog) -> list[Cost]:
    """The path's cycles by line and reason, largest first. They add up to the launch's cycles."""
    cycles: dict[tuple[int, str], float] = {}
    calls: Counter[tuple[int, str]] = Counter()
    for row, reason, spent in _links(timed):
        if spent:
            key = int(timed.site[row]), reason
            cycles[key] = cycles.get(key, 0) + float(spent)
            calls[key] += 1
    costs = [
        Cost(timed.sites[site].locate(reason), round(spent), calls[site, reason])
        for (site, reason), spent in cycles.items()
    ]
    return sorted(costs, key=lambda cost: -cost.cycles)
