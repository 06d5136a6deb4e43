"""The instruction trace as Perfetto JSON, with the core and lane names of the vendor's profiler."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from npusim.report.trace import DEFAULT_STREAM, LANES, LaunchTrace

Json = dict[str, Any]
# Beyond the process of any core.
STREAMS_PROCESS = 10_000


def perfetto_json(traces: Iterable[LaunchTrace]) -> Iterator[str]:
    """The file in pieces, so that a large trace is never in memory whole."""
    yield '{"displayTimeUnit": "ns", "profilingType": "op", "schemaVersion": 2, "traceEvents": ['
    for index, event in enumerate(_Drawing().draw(list(traces))):
        yield (",\n" if index else "\n") + json.dumps(event)
    yield "\n]}\n"


def _names(pid: int, tid: int, kind: str, name: str, position: int) -> Iterator[Json]:
    track = {"ph": "M", "pid": pid, "tid": tid}
    yield {**track, "name": f"{kind}_name", "args": {"name": name}}
    yield {**track, "name": f"{kind}_sort_index", "args": {"sort_index": position}}


class _Drawing:
    """Times are whole nanoseconds, which is all that Perfetto keeps."""

    def __init__(self) -> None:
        self._cores: set[int] = set()
        self._streams: dict[str, int] = {}
        self._lane_ends: dict[tuple[int, int], int] = {}
        self._flow_ids = count(1)

    def draw(self, traces: list[LaunchTrace]) -> Iterator[Json]:
        """Each device has its own clock, so they are drawn one after another."""
        has_streams = any(trace.placement.stream != DEFAULT_STREAM or not trace.placement.cores for trace in traces)
        if has_streams:
            yield from _names(STREAMS_PROCESS, 0, "process", "streams", -1)
        by_device: dict[int, list[LaunchTrace]] = {}
        for trace in traces:
            by_device.setdefault(trace.placement.device, []).append(trace)
        origin = 0
        for tasks in by_device.values():
            drawn: dict[int, Json] = {}
            for trace in sorted(tasks, key=lambda trace: trace.placement.start):
                if has_streams:
                    yield from self._task(trace, origin, drawn)
                yield from self._instructions(trace, origin + trace.placement.start)
            origin = max([origin + max(trace.placement.end for trace in tasks), *self._lane_ends.values()])

    def _slice(self, name: str, pid: int, tid: int, start: int, end: int, details: Json) -> Json:
        # Slices of one lane must not overlap, but queued copies do, so each is drawn from the end of the one before;
        # and an arrow needs a slice with some width.
        start = max(start, self._lane_ends.get((pid, tid), 0))
        end = self._lane_ends[pid, tid] = max(end, start + 1)
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        return {"ph": "X", "name": name, "pid": pid, "tid": tid, **times, "args": details}

    def _arrow(self, category: str, source: Json, target: Json) -> Iterator[Json]:
        flow = {"name": "flow", "cat": category, "id": next(self._flow_ids)}
        last_moment = (round((target["ts"] + target["dur"]) * 1000) - 1) / 1000
        yield {"ph": "s", **flow, "pid": source["pid"], "tid": source["tid"], "ts": source["ts"]}
        yield {"ph": "f", "bp": "e", **flow, "pid": target["pid"], "tid": target["tid"], "ts": last_moment}

    def _task(self, trace: LaunchTrace, origin: int, drawn: dict[int, Json]) -> Iterator[Json]:
        place = trace.placement
        if place.stream not in self._streams:
            lane = self._streams[place.stream] = len(self._streams) + 1
            yield from _names(STREAMS_PROCESS, lane, "thread", place.stream, lane)
        details = {"code": f"{place.file}:{place.line}"} | ({"cores": str(len(place.cores))} if place.cores else {})
        source = drawn.get(place.released_by or 0)
        end = max(origin + place.end, round(source["ts"] * 1000) + 1 if source else 0)
        lane = self._streams[place.stream]
        drawn[place.number] = self._slice(trace.kernel, STREAMS_PROCESS, lane, origin + place.start, end, details)
        yield drawn[place.number]
        if source:
            yield from self._arrow("event", source, drawn[place.number])

    def _instructions(self, trace: LaunchTrace, origin: int) -> Iterator[Json]:
        sets: dict[int, tuple[str, Json]] = {}
        for event in trace.events():
            core = trace.placement.cores[event.core]
            if core not in self._cores:
                self._cores.add(core)
                yield from _names(core + 1, 0, "process", f"core{core // 2}.veccore{core % 2}", core)
                for index, lane in enumerate(LANES, 1):
                    yield from _names(core + 1, index, "thread", lane, index)
            start, end = (origin + cycle * 1000 // trace.clock_mhz for cycle in (event.start, event.end))
            details = {"code": f"{event.file}:{event.line}", "detail": event.describe(), "kernel": trace.kernel}
            details |= {"block": str(event.block), "cycles": f"{event.start}..{event.end}"}
            drawn = self._slice(event.name, core + 1, LANES.index(event.lane) + 1, start, end, details)
            yield drawn
            if event.sets is not None:
                sets[event.sets] = event.lane, drawn
            if event.waits in sets:
                source_lane, source = sets[event.waits]
                yield from self._arrow(f"{source_lane}To{event.lane}", source, drawn)
