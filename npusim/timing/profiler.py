"""Where a launch's time goes."""

from __future__ import annotations

import numpy as np

from npusim.machine import log
from npusim.machine.log import LANE_NAMES, PIPES, S
from npusim.report.findings import LaunchSummary
from npusim.report.profile import Cost, InstructionCost, Profile
from npusim.report.trace import LANES
from npusim.timing import memory
from npusim.timing.advice import Reorder, advise
from npusim.timing.critical_path import critical_path
from npusim.timing.pipes import END
from npusim.timing.timed_log import TimedLog
from npusim.timing.timeline import launch_us

# A resource that is busier than this is what bounds the launch.
BOUNDING_SHARE = 0.85


def _instruction_costs(timed: TimedLog) -> list[InstructionCost]:
    costs: dict[tuple[int, str, str, str, int], InstructionCost] = {}
    keys, groups = np.unique(timed.core * log.MOST_OPS + timed.op, return_inverse=True)
    sums = (np.bincount(groups, weights).tolist() for weights in (timed.calls, np.maximum(timed.work, timed.issue)))
    for key, calls, cycles in zip(keys.tolist(), *sums, strict=True):
        op = timed.records[key % log.MOST_OPS]
        if calls:
            identity = key // log.MOST_OPS, op.name, LANE_NAMES[op.pipe], op.site.file, op.site.line
            cost = costs.setdefault(identity, InstructionCost(*identity, 0, 0))
            cost.calls, cost.cycles = cost.calls + int(calls), cost.cycles + round(cycles)
    return list(costs.values())


def _hot_lines(timed: TimedLog) -> list[Cost]:
    weights = np.maximum(timed.work, timed.issue)
    cycles, calls = np.bincount(timed.site, weights), np.bincount(timed.site, timed.calls)
    lines: dict[tuple[str, int], Cost] = {}
    for site in timed.sites_by(weights, len(timed.sites)):
        place = timed.sites[site].locate()
        place.label = place.source.strip()
        cost = lines.setdefault((place.file, place.line), Cost(place, 0, 0))
        cost.cycles, cost.calls = cost.cycles + round(cycles[site]), cost.calls + int(calls[site])
    return sorted(lines.values(), key=lambda cost: -cost.cycles)


def _blocks(timed: TimedLog, count: int) -> list[dict[str, int]]:
    busy = np.bincount(timed.block * PIPES + timed.pipe, timed.work, count * PIPES).reshape(count, PIPES)
    busy[:, S] += np.bincount(timed.block, timed.issue, count)
    first, last, own = np.full(count, np.inf), np.zeros(count), timed.kind != log.SWITCH
    np.minimum.at(first, timed.block[own], timed.times[own, END])
    np.maximum.at(last, timed.block[own], timed.times[own, END])
    rows = np.column_stack([np.maximum(last - first, 0), busy]).round().astype(int).tolist()
    return [dict(zip(("cycles", *LANE_NAMES), row, strict=True)) for row in rows]


def profile_launch(timed: TimedLog, summary: LaunchSummary, reorder: Reorder) -> Profile:
    whole, clocks = timed.whole, timed.timed.clocks
    chip, core_us, overhead = whole.chip, summary.cycles / whole.chip.clock_mhz, launch_us(whole.chip, whole.cores)
    total = max(float(clocks.core_cycles.sum()), 1)
    utilisation = {lane: min(summary.busy_cycles[lane] / total, 1) for lane in LANES}
    hbm_bytes = int(clocks.memory.counters[[memory.MISSED, memory.WRITTEN_BACK]].sum()) * memory.SECTOR
    bandwidth = hbm_bytes / 1000 / core_us if core_us else 0.0
    busiest = max(utilisation, key=utilisation.__getitem__)
    bound = f"the {busiest} pipe"
    if overhead > core_us:
        bound = f"the launch itself; within the kernel, by the {busiest} pipe"
    elif bandwidth > BOUNDING_SHARE * chip.timing.hbm_gb_per_s:
        bound = f"HBM's bandwidth, through the {busiest} pipe"
    elif utilisation[busiest] < BOUNDING_SHARE:
        bound = f"the {busiest} pipe and by waits: no pipe is busy all the time"
    return Profile(
        kernel=summary.kernel,
        chip=chip.name,
        is_calibrated=chip.calibrated,
        clock_mhz=chip.clock_mhz,
        time_us=summary.time_us,
        launch_us=round(overhead, 3),
        utilisation=utilisation,
        bound=bound,
        gm_bytes=int(timed.column(log.LENGTH) @ timed.column(log.BURSTS)),
        hbm_gb_per_s=bandwidth,
        peak_gb_per_s=chip.timing.hbm_gb_per_s,
        hot_lines=_hot_lines(timed),
        critical_path=critical_path(timed),
        advice=advise(timed, reorder),
        instructions=_instruction_costs(timed),
        blocks=_blocks(timed, summary.blocks),
    )
