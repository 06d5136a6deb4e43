"""From a run's traces to a timeline of bounded size: the first instructions one by one, and the rest as activity."""

from __future__ import annotations

import linecache
from array import array
from base64 import b64encode
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from npusim.report.findings import Report
from npusim.report.html.anchors import Anchors, Numbered
from npusim.report.html.model import (
    Activity,
    Anchor,
    AreaData,
    Instructions,
    OperandData,
    PatchData,
    Shape,
    TaskData,
    Timeline,
)
from npusim.report.trace import MOST_VALUE_BYTES, Area, Event, LaunchTrace, Operand, Patch

MOST_ROWS = 100_000
MOST_TASKS = 5000
# Launches past this many get rows only near findings.
MOST_LAUNCHES = 200
# Rows kept on each side of a finding's instruction, wherever it is.
CONTEXT = 40
FEWEST_SLICES, MOST_SLICES = 8, 1000


def _fair_share(sizes: list[int], total: int) -> int:
    """The largest cap on each size that keeps their sum within `total`."""
    for index, size in enumerate(sorted(sizes)):
        if size > (share := total // (len(sizes) - index)):
            return share
        total -= size
    return total + sum(sizes)


def _busy_percent(spans: array[int], end: int, slices: int) -> list[int]:
    """`spans` alternates starts and ends. Queued copies overlap, and that time counts once."""
    edges = np.maximum.accumulate(np.array(spans))
    worked = np.cumsum(np.diff(edges, prepend=edges[0]) * (np.arange(len(edges)) % 2))
    busy = np.diff(np.interp(np.linspace(0, end, slices + 1), edges, worked)) * slices / max(end, 1)
    return cast(list[int], np.ceil(busy * 100 - 1e-6).astype(int).tolist())


def _patch_data(patch: Patch) -> PatchData:
    data, undefined = patch.data, patch.undefined if patch.data else b""
    return PatchData(
        memory=patch.memory,
        start=patch.start,
        length=max(len(patch.data), len(patch.undefined)),
        data=b64encode(data).decode(),
        undefined=b64encode(undefined).decode(),
    )


class _Launch:
    """One launch's events, sifted. Each core keeps its first rows, those with values, and those near a finding."""

    def __init__(self, trace: LaunchTrace, task: int, share: int, anchors: Anchors) -> None:
        cores = len(trace.placement.cores)
        self.kept: dict[int, Numbered] = {}
        self.counts = [0] * cores
        self._quota = share if share >= trace.size else share // cores
        self._work: dict[tuple[int, str], array[int]] = defaultdict(lambda: array("q"))
        self._areas: dict[Area, int] = {}
        anchors.start_task()
        keep_until = [self._quota] * cores
        skipped: list[deque[Numbered]] = [deque(maxlen=CONTEXT) for _ in range(cores)]
        for number, event in enumerate(trace.events()):
            core = event.core
            current = Numbered(number, self.counts[core], event)
            self.counts[core] += 1
            if event.action in ("work", "scalar"):
                self._work[core, event.lane].extend((event.start, event.end))
            if (event.file, event.line) in anchors.lines and (chosen := anchors.see(task, current)):
                self.kept.update((each.number, each) for each in (*chosen, *skipped[core]))
                keep_until[core] = max(keep_until[core], self.counts[core] + CONTEXT)
            if current.position < keep_until[core] or event.patches is not None:
                self.kept[number] = current
            else:
                skipped[core].append(current)
        self.row_of = {number: row for row, number in enumerate(sorted(self.kept))}

    def instructions(self) -> Instructions:
        shapes: dict[Any, tuple[int, Shape]] = {}
        sets: dict[int | None, int] = {}
        data = Instructions(areas=[], shapes=[], rows=[], values=[], activity=self._activity())
        for number, row in self.row_of.items():
            _, position, event = self.kept[number]
            operands = tuple(o._replace(start=0, end=o.end - o.start) if o.area else o for o in event.operands)
            call = event.lane, event.name, event.file, event.line
            key = call, event.detail, event.slot, event.bank_conflict_cycles, operands
            shape, _ = shapes.get(key) or shapes.setdefault(key, (len(shapes), self._shape(event)))
            if event.sets is not None:
                sets[event.sets] = row
            times = event.issued or event.start, event.start, event.end
            starts = [operand.start for operand in event.operands]
            data["rows"].append([shape, event.core, event.block, position, *times, sets.get(event.waits, -1), *starts])
            if event.patches is not None:
                data["values"].append({"row": row, "patches": [*map(_patch_data, event.patches)]})
        data["shapes"] = [shape for _, shape in shapes.values()]
        data["areas"] = [cast(AreaData, area._asdict()) for area in self._areas]
        return data

    def _shape(self, event: Event) -> Shape:
        fields = {name: getattr(event, name) for name in Shape.__annotations__}
        return cast(Shape, fields | {"operands": [*map(self._operand, event.operands)]})

    def _operand(self, operand: Operand) -> OperandData:
        # Without an area, all that is known of its memory is what it touches.
        area = operand.area or Area(operand.memory, operand.name, operand.start, operand.end)
        return OperandData(
            name=operand.name,
            area=self._areas.setdefault(area, len(self._areas)),
            is_write=operand.is_write,
            length=operand.end - operand.start,
            pieces=operand.pieces,
            dtype=operand.dtype,
            runs=[*map(list, operand.runs)],
            padding=[*map(list, operand.padding)],
            limit=operand.limit,
        )

    def _activity(self) -> list[Activity]:
        missing = list(self.counts)
        for each in self.kept.values():
            missing[each.event.core] -= 1
        slices = min(max(self._quota // 4, FEWEST_SLICES), MOST_SLICES)
        return [
            Activity(core=core, lane=lane, end=(end := max(spans)), busy=_busy_percent(spans, end, slices))
            for (core, lane), spans in self._work.items()
            if missing[core]
        ]


def _tasks(traces: list[LaunchTrace]) -> list[TaskData]:
    """Each device has its own clock, so they come one after another."""
    ends: dict[int, int] = defaultdict(int)
    for place in (trace.placement for trace in traces):
        ends[place.device] = max(ends[place.device], place.end)
    origins = dict(zip(ends, np.cumsum([0, *ends.values()]).tolist(), strict=False))
    indices = {(trace.placement.device, trace.placement.number): index for index, trace in enumerate(traces)}
    return [
        TaskData(
            name=trace.kernel,
            stream=(place := trace.placement).stream,
            start=origins[place.device] + place.start,
            end=origins[place.device] + place.end,
            file=place.file,
            line=place.line,
            clock_mhz=trace.clock_mhz,
            cores=list(place.cores),
            released_by=-1 if place.released_by is None else indices.get((place.device, place.released_by), -1),
            instructions=None,
        )
        for trace in traces
    ]


def _sources(report: Report, tasks: Iterable[TaskData]) -> dict[str, list[str]]:
    files = [place.file for finding in report.findings for place in (*finding.spans, *finding.related)]
    for task in tasks:
        files += [task["file"], *(shape["file"] for shape in (task["instructions"] or {"shapes": []})["shapes"])]
    texts = {file: [line.rstrip() for line in linecache.getlines(file)] for file in dict.fromkeys(files)}
    return {file: lines for file, lines in texts.items() if lines}


def _value_notes(launches: Iterable[_Launch], block: int | None) -> list[str]:
    events = [each.event for launch in launches for each in launch.kept.values()]
    recorded = [event for event in events if event.patches is not None]
    if not recorded:
        return [] if block is None else [f"No values were recorded: block {block} ran no instruction."]
    if any(event.block == recorded[0].block and event.patches is None for event in events):
        budget = f"their budget of {MOST_VALUE_BYTES >> 20} MiB"
        return [f"Values stop after {len(recorded):,} instructions of block {recorded[0].block}, at {budget}."]
    return []


def build_timeline(report: Report, most_rows: int = MOST_ROWS, values_of_block: int | None = None) -> Timeline:
    traces, anchors = report.traces[:MOST_TASKS], Anchors(report.findings)
    tasks = _tasks(traces)
    kernels = [index for index, trace in enumerate(traces) if trace.size and trace.placement.cores]
    share = _fair_share([traces[index].size for index in kernels[:MOST_LAUNCHES]], most_rows)
    launches = {
        index: _Launch(traces[index], index, share if order < MOST_LAUNCHES else 0, anchors)
        for order, index in enumerate(kernels)
    }
    for order, (index, launch) in enumerate(launches.items()):
        if order < MOST_LAUNCHES or launch.kept:
            tasks[index]["instructions"] = launch.instructions()
    notes = []
    kept, seen = sum(len(each.kept) for each in launches.values()), sum(sum(each.counts) for each in launches.values())
    if kept < seen:
        notes.append(
            f"Summarised: {kept:,} of {seen:,} traced instructions are drawn one by one (each core's first, and those "
            "near a finding). Grey bars show how busy each pipe was for the rest."
        )
    if len(kernels) > MOST_LAUNCHES:
        notes.append(
            f"Launches after the first {MOST_LAUNCHES} are only on their stream's lane, unless they have a finding."
        )
    if dropped := sum(trace.dropped for trace in traces):
        notes.append(
            f"The trace was full, so the timeline lacks the last {dropped:,} instructions; findings and totals cover "
            "them. `--html` traces up to 2,000,000, and `--json` alone only a few thousand."
        )
    if len(traces) < len(report.traces):
        notes.append(f"The timeline has the first {len(traces):,} of {len(report.traces):,} stream tasks.")
    located = [
        Anchor(finding=finding, task=match.task, rows=[launches[match.task].row_of[e.number] for e in match.events])
        for finding, match in anchors.best.items()
    ]
    notes += _value_notes(launches.values(), values_of_block)
    return Timeline(tasks=tasks, anchors=located, sources=_sources(report, tasks), notes=notes)
