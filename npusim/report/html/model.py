"""The form of a saved run, beyond the report itself. `load_run` holds a file to these types."""

from __future__ import annotations

from typing import TypedDict

from npusim.report.findings import Finding, LaunchSummary
from npusim.report.trace import Action

# An instruction is a row of these integers, followed by the start of each operand. `position` counts the
# instructions of its core; `set` is the index of the row that ended its wait, or -1.
COLUMNS = "shape", "core", "block", "position", "issued", "start", "end", "set"


class AreaData(TypedDict):
    memory: str
    name: str
    start: int
    end: int
    slot: int


class OperandData(TypedDict):
    name: str
    area: int
    is_write: bool
    length: int
    pieces: int
    dtype: str
    runs: list[list[int]]
    padding: list[list[int]]
    limit: int | None


class Shape(TypedDict):
    """What many instructions have in common."""

    name: str
    lane: str
    action: Action
    file: str
    line: int
    detail: str
    flag: str
    slot: int
    bank_conflict_cycles: int
    operands: list[OperandData]


class PatchData(TypedDict):
    """The bytes are in Base64. With neither `data` nor `undefined`, all `length` bytes are undefined."""

    memory: str
    start: int
    length: int
    data: str
    undefined: str


class Values(TypedDict):
    row: int
    patches: list[PatchData]


class Activity(TypedDict):
    """How busy a pipe was, in percent, in equal slices of the cycles up to `end`."""

    core: int
    lane: str
    end: int
    busy: list[int]


class Instructions(TypedDict):
    areas: list[AreaData]
    shapes: list[Shape]
    rows: list[list[int]]
    values: list[Values]
    # Only for the cores whose rows are not all here.
    activity: list[Activity]


class TaskData(TypedDict):
    """Times are nanoseconds, with one device after another. `released_by` is the index of a task, or -1."""

    name: str
    stream: str
    start: int
    end: int
    file: str
    line: int
    clock_mhz: int
    cores: list[int]
    released_by: int
    instructions: Instructions | None


class Anchor(TypedDict):
    """The instruction that shows a finding best and, for a race, the other one."""

    finding: int
    task: int
    rows: list[int]


class Timeline(TypedDict):
    tasks: list[TaskData]
    anchors: list[Anchor]
    sources: dict[str, list[str]]
    # What was summarised or left out.
    notes: list[str]


class PlannedNode(TypedDict):
    name: str
    operator: str


class PlannedTensor(TypedDict):
    name: str
    offset: int
    nbytes: int
    size: int
    first: int
    last: int
    alias_of: str | None


class MemoryPlan(TypedDict):
    nodes: list[PlannedNode]
    tensors: list[PlannedTensor]
    arena_size: int


class _Report(TypedDict):
    schema: int
    findings: list[Finding]
    launches: list[LaunchSummary]


class SavedRun(_Report, total=False):
    silenced: list[Finding]
    plans: list[MemoryPlan]
    timeline: Timeline
