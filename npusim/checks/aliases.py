"""Arguments of one launch that are views of the same memory, as the race checks must see them."""

from __future__ import annotations

from itertools import pairwise

from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.gm import Allocation
from npusim.machine.launch import Launch
from npusim.machine.memory import Memory, Region


def _share_a_line(memory: Memory, views: list[Allocation], line: int) -> bool:
    extents = sorted((memory.address + view.offset, view.size) for view in views)
    return any((start + size - 1) // line >= following // line for (start, size), (following, _) in pairwise(extents))


def merge_aliases(launch: Launch, shared: Array) -> tuple[Array, list[Allocation]]:
    """Views have log addresses apart, for their bounds. The rows of those that meet move to one more allocation."""
    by_memory: dict[Memory, list[Allocation]] = {}
    for allocation in launch.allocations:
        if allocation.region and allocation.size:
            by_memory.setdefault(allocation.region.memory, []).append(allocation)
    line = launch.cache.chip.cache_line
    groups = {memory: views for memory, views in by_memory.items() if _share_a_line(memory, views, line)}
    if not groups:
        return shared, launch.allocations
    shared, allocations = shared.copy(), list(launch.allocations)
    addresses, ops = shared["argument"], launch.cache.table.ops.array[shared["op"]]
    ends = addresses + ops[:, log.PITCH] * (ops[:, log.BURSTS] - 1) + ops[:, log.LENGTH]
    has_address = (ops[:, log.GM_USE] != log.NO_GM) | (ops[:, log.KIND] == log.FLUSH)
    for memory, views in groups.items():
        name = memory.site.assigned_name() or "/".join(view.name for view in views)
        whole = Allocation.of_region(name, allocations[-1].next_address, Region(memory, 0, memory.size), views[0].dtype)
        allocations.append(whole)
        for view in views:
            # An access that leaves its view has been reported for that, and stays where it is.
            inside = has_address & (addresses >= view.address) & (addresses < view.address + view.size)
            addresses[inside & (ends <= view.address + view.size)] += whole.address + view.offset - view.address
    return shared, allocations
