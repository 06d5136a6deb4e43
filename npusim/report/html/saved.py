"""A run as one JSON file: the report, and under `timeline` all else that its page shows."""

from __future__ import annotations

import json
import math
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, cast, get_args, get_origin, get_type_hints

import attrs

from npusim.errors import InputError
from npusim.report.findings import SCHEMA, Report
from npusim.report.html.model import COLUMNS, Instructions, SavedRun, Timeline
from npusim.report.html.timeline import MOST_ROWS, build_timeline
from npusim.report.profile import Profile

_NOUNS = {int: "a whole number", float: "a number", str: "a string", bool: "true or false", list: "a list"}


def save_run(report: Report, values_of_block: int | None = None, most_rows: int = MOST_ROWS) -> SavedRun:
    """`values_of_block` is the block whose values were asked for, so that the page can say if there are none."""
    return cast(SavedRun, report.to_dict() | {"timeline": build_timeline(report, most_rows, values_of_block)})


def render_json(run: SavedRun) -> str:
    """The report is laid out for people. The timeline, which is not for them, is one last line."""
    report = json.dumps({key: value for key, value in run.items() if key != "timeline"}, indent=2, ensure_ascii=False)
    timeline = json.dumps(run["timeline"], separators=(",", ":"), ensure_ascii=False)
    return report.removesuffix("\n}") + f',\n  "timeline": {timeline}\n}}\n'


class _Malformed(Exception):
    pass


def _require(condition: object, where: str, problem: str) -> None:
    if not condition:
        raise _Malformed(f"`{where.lstrip('.')}` {problem}")


@cache
def _fields(record: Any) -> tuple[dict[str, Any], frozenset[str]]:
    """The types of a record's fields, and the names of those that it must have."""
    hints = get_type_hints(record, localns={"Profile": Profile})
    if attrs.has(record):
        return hints, frozenset(field.name for field in attrs.fields(record) if field.default is attrs.NOTHING)
    return hints, record.__required_keys__


def _check(value: Any, kind: Any, where: str) -> None:
    """Unknown fields pass, since a schema may gain fields, and so do unknown words, such as a new kind of finding."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is UnionType:
        if value is not None:
            _check(value, next(option for option in arguments if option is not NoneType), where)
    elif origin is Literal:
        _check(value, str, where)
    elif origin is float:
        _require(type(value) is int or (type(value) is float and math.isfinite(value)), where, "should be a number")
    elif origin in _NOUNS:
        _require(type(value) is origin, where, f"should be {_NOUNS[origin]}")
        if origin is list and not {*map(type, value)} <= {arguments[0]}:
            for index, item in enumerate(value):
                _check(item, arguments[0], f"{where}[{index}]")
    else:
        _require(type(value) is dict, where, "should be an object")
        hints, required = (dict.fromkeys(value, arguments[1]), frozenset()) if origin is dict else _fields(kind)
        for name, hint in hints.items():
            _require(name in value or name not in required, f"{where}.{name}", "is missing")
            if name in value:
                _check(value[name], hint, f"{where}.{name}")


def _check_rows(data: Instructions, cores: int, where: str) -> None:
    shapes, rows = data["shapes"], data["rows"]
    for index, row in enumerate(rows):
        is_whole = len(row) >= len(COLUMNS) and 0 <= row[0] < len(shapes)
        is_whole = is_whole and len(row) == len(COLUMNS) + len(shapes[row[0]]["operands"])
        _require(is_whole and 0 <= row[1] < cores, f"{where}.rows[{index}]", "is not an instruction of this launch")
    areas = [operand["area"] for shape in shapes for operand in shape["operands"]]
    _require(all(0 <= area < len(data["areas"]) for area in areas), f"{where}.shapes", "names a missing area")
    _require(all(0 <= each["row"] < len(rows) for each in data["values"]), f"{where}.values", "names a missing row")


def _check_references(timeline: Timeline) -> None:
    sizes = {}
    for index, task in enumerate(timeline["tasks"]):
        _require(task["clock_mhz"] > 0, f"timeline.tasks[{index}].clock_mhz", "should be positive")
        if data := task["instructions"]:
            _check_rows(data, len(task["cores"]), f"timeline.tasks[{index}].instructions")
            sizes[index] = len(data["rows"])
    for index, anchor in enumerate(timeline["anchors"]):
        is_known = anchor["rows"] and all(0 <= row < sizes.get(anchor["task"], 0) for row in anchor["rows"])
        _require(is_known, f"timeline.anchors[{index}]", "names a missing row")


def load_run(path: Path) -> SavedRun:
    try:
        run = json.loads(path.read_bytes(), parse_constant=str)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole JSON file, as `npusim run --json` writes: {error}") from None
    schema = run.get("schema") if isinstance(run, dict) else None
    if type(schema) is not int or schema < 1:
        raise InputError(f"{path} is not a report from `npusim run --json`: it has no `schema` number")
    if schema > SCHEMA:
        raise InputError(f"{path} has schema {schema}, and this npusim reads schema {SCHEMA}: upgrade npusim")
    try:
        _check(run, SavedRun, "")
        if "timeline" in run:
            _check_references(run["timeline"])
    except _Malformed as error:
        raise InputError(f"{path} is a damaged report: {error}") from None
    return cast(SavedRun, run)
