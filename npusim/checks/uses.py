"""What a vector kernel did to memory that outlives it, from the GM rows of its log."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from npusim.checks.sweep import expand
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.gm import GUARD
from npusim.machine.launch import Launch
from npusim.machine.tasks import Ranges, Use
from npusim.report.source import Site


def launch_uses(launch: Launch, shared: Array) -> Iterator[Use]:
    lasting = [allocation for allocation in launch.allocations if allocation.region]
    if not lasting:
        return
    table, addresses = launch.cache.table, shared["argument"]
    numbers, op_of_row = np.unique(shared["op"], return_inverse=True)
    lines: dict[tuple[Site, int], int] = {}
    ops = [table.records[number] for number in numbers.tolist()]
    line_of_op = [lines.setdefault((op.site, op.gm.use), len(lines)) if op.gm else -1 for op in ops]
    line_of_row, keys = np.array(line_of_op)[op_of_row], list(lines)
    shapes = table.ops.array[numbers, log.LENGTH : log.BURSTS + 1]
    spans = shapes[:, 1] * (shapes[:, 2] - 1) + shapes[:, 0]
    for allocation in lasting:
        offsets = addresses - allocation.address
        near = np.flatnonzero((line_of_row >= 0) & (offsets >= -GUARD // 2) & (offsets < allocation.size))
        for line in np.flatnonzero(np.bincount(line_of_row[near])).tolist():
            rows = near[line_of_row[near] == line]
            starts, which = offsets[rows], op_of_row[rows]
            lo, hi = int(starts.min()), int((starts + spans[which]).max())
            site, mode = keys[line]
            yield Use(allocation, mode, site, lo, hi, partial(_bursts, starts, which, shapes))


def _bursts(starts: Array, which: Array, shapes: Array) -> Ranges:
    length, pitch, bursts = shapes[which].T
    rows, ordinals = expand(bursts)
    first = starts[rows] + ordinals * pitch[rows]
    return first, first + length[rows]
