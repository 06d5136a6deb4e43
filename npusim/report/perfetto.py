"""The instruction trace as Perfetto JSON, with the core and lane names of the vendor's profiler."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from npusim.report.trace import LANES, LaunchTrace


def perfetto_json(traces: Iterable[LaunchTrace]) -> Iterator[str]:
    """The file in pieces, so that a large trace is never in memory whole."""
    yield '{"displayTimeUnit": "ns", "profilingType": "op", "schemaVersion": 2, "traceEvents": ['
    for index, event in enumerate(_trace_events(traces)):
        yield (",\n" if index else "\n") + json.dumps(event)
    yield "\n]}\n"


def _names(core: int) -> Iterator[dict[str, Any]]:
    process = {"ph": "M", "pid": core + 1, "tid": 0}
    yield {**process, "name": "process_name", "args": {"name": f"core{core // 2}.veccore{core % 2}"}}
    yield {**process, "name": "process_sort_index", "args": {"sort_index": core}}
    for index, lane in enumerate(LANES, 1):
        yield {**process, "tid": index, "name": "thread_name", "args": {"name": lane}}
        yield {**process, "tid": index, "name": "thread_sort_index", "args": {"sort_index": index}}


def _trace_events(traces: Iterable[LaunchTrace]) -> Iterator[dict[str, Any]]:
    named: set[int] = set()
    flow_ids = count(1)
    launch_start = 0
    for trace in traces:
        lane_ends: dict[tuple[int, str], int] = {}
        sets: dict[int, tuple[str, dict[str, Any]]] = {}
        for event in trace.events():
            if event.core not in named:
                named.add(event.core)
                yield from _names(event.core)
            # Whole nanoseconds, which is all that Perfetto keeps. Slices of one lane must not overlap, but queued
            # copies do, so each is drawn from the end of the one before; and an arrow needs a slice with some width.
            start, end = (launch_start + cycle * 1000 // trace.clock_mhz for cycle in (event.start, event.end))
            start = max(start, lane_ends.get((event.core, event.lane), 0))
            end = lane_ends[event.core, event.lane] = max(end, start + 1)
            track = {"pid": event.core + 1, "tid": LANES.index(event.lane) + 1, "ts": start / 1000}
            details = {"code": f"{event.file}:{event.line}", "detail": event.describe(), "kernel": trace.kernel}
            details |= {"block": str(event.block), "cycles": f"{event.start}..{event.end}"}
            yield {"ph": "X", "name": event.name, **track, "dur": (end - start) / 1000, "args": details}
            if event.sets is not None:
                sets[event.sets] = event.lane, track
            if event.waits in sets:
                source_lane, source = sets[event.waits]
                flow = {"name": "flow", "cat": f"{source_lane}To{event.lane}", "id": next(flow_ids)}
                yield {"ph": "s", **flow, **source}
                yield {"ph": "f", "bp": "e", **flow, **track, "ts": max(end - 1, start) / 1000}
        launch_start = max([launch_start + round(trace.time_us * 1000), *lane_ends.values()])
