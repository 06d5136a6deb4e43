"""`uninitialized-read` where the host gets bytes of memory that outlives launches."""

from __future__ import annotations

from functools import partial

import numpy as np

from npusim.checks.undefined import undefined_use
from npusim.machine.gm import Allocation
from npusim.machine.memory import SCAN_BYTES
from npusim.report.faults import Collector, Fault, Label, plural
from npusim.report.source import Site


def check_received(allocation: Allocation, site: Site, findings: Collector) -> None:
    if allocation.fresh:
        findings.add("fresh", partial(_never_written, allocation, site), None)
    if allocation.marks is None:
        return
    firsts: dict[int, int] = {}
    for start in range(0, allocation.size, SCAN_BYTES):
        piece = allocation.marks[start : start + SCAN_BYTES]
        offsets = np.flatnonzero(piece)
        keys, indices = np.unique(piece[offsets] >> 8, return_index=True)
        firsts = dict(zip(keys.tolist(), (start + offsets[indices]).tolist(), strict=True)) | firsts
    for key, offset in firsts.items():
        findings.add(key, partial(_stored_undefined, allocation, site, offset), None)


def _never_written(allocation: Allocation, site: Site) -> Fault:
    assert allocation.fresh and allocation.region
    memory, size = allocation.region.memory, allocation.dtype.size
    starts, ends = allocation.fresh.intervals(allocation.offset, allocation.region.end).T
    firsts, lasts = starts // size, (ends - 1) // size
    count = int((lasts - firsts + 1).sum() - np.count_nonzero(firsts[1:] == lasts[:-1]))
    return Fault(
        "uninitialized-read",
        "fresh memory",
        f"the host receives {plural(count, 'element')} of {memory.name} that nothing has given a value",
        [Label(site, f"the first is element {firsts[0]}"), Label(memory.site, "allocated here")],
        "write these elements first (with `memset`, say), or copy only the slice that was written",
        ["new memory is not cleared, and such bytes stay undefined through copies and atomic updates"],
    )


def _stored_undefined(allocation: Allocation, site: Site, offset: int) -> Fault:
    assert allocation.marks is not None and allocation.region
    memory, mark = allocation.region.memory, int(allocation.marks[offset])
    op = allocation.stores[mark >> 16].op
    text = f"the first is element {offset // allocation.dtype.size} of what the host gets"
    message = f"{op.name} leaves undefined elements in {memory.name}, which the host receives"
    assert memory.heap.cache
    fault = undefined_use(memory.heap.cache, op, Label(op.site, text, op.gm.param if op.gm else None), message, mark)
    fault.labels = [*fault.labels, Label(site, "the host gets them here")]
    return fault
