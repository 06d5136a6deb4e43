"""Grading a learner's file. The grader makes the inputs and launches the kernel itself."""

from __future__ import annotations

import linecache
import runpy
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from npusim.asc.alias import serve_as_asc
from npusim.asc.kernel import Kernel
from npusim.device import Device
from npusim.errors import InputError
from npusim.machine.watchdog import Overdue, Watchdog
from npusim.programs.lessons import Lesson, Trial
from npusim.report.findings import LaunchSummary, Report
from npusim.tools.outputs import blank_like, mismatch
from npusim.tools.script import load_script

CHIP = "910b"

# Not the one that launches use: the file may launch kernels of its own while it loads.
_watchdog = Watchdog()


class Grade(NamedTuple):
    has_passed: bool
    summary: str
    details: str = ""


class _Failed(Exception):
    def __init__(self, summary: str, details: object = "") -> None:
        self.grade = Grade(False, summary, str(details))


class _Loading:
    """What the watchdog sees of a file that is loading: always busy, and never finished."""

    finished_blocks, in_kernel = 0, True

    def __init__(self, time_limit: float) -> None:
        self.time_limit = time_limit

    @property
    def rows(self) -> int:
        return time.monotonic_ns()


def _own_traceback(error: BaseException, path: Path) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    message = [] if isinstance(error, Overdue) else traceback.format_exception_only(error)
    return "".join([*traceback.format_list(frames), *message]).rstrip()


def _load_kernel(path: Path, time_limit: float) -> Kernel:
    try:
        load_script(path, [])
    except InputError as error:
        raise _Failed("the file does not load", error) from None
    linecache.checkcache(str(path))
    serve_as_asc()
    with Device(CHIP, on_error="collect", time_limit=time_limit):
        try:
            _watchdog.watch(_Loading(time_limit))
            kernel = runpy.run_path(str(path), run_name="lesson").get("kernel")
        finally:
            _watchdog.release()
    if not isinstance(kernel, Kernel):
        raise _Failed("the file needs a function named `kernel`, marked @asc.jit")
    return kernel


def _judge_findings(report: Report, launch: str) -> None:
    if findings := report.findings + report.silenced:
        kinds = ", ".join(dict.fromkeys(finding.kind for finding in findings))
        note = "; a silenced finding counts too" if report.silenced else ""
        raise _Failed(f"{kinds} in {launch}{note}", Report(findings, report.launches))


def _advice(summary: LaunchSummary) -> str:
    """The profile, without the advice to use more cores: the lesson decides how many there are."""
    if not summary.profile:
        return ""
    advice = [each for each in summary.profile.advice if each.kind != "idle-cores"]
    return str(attrs.evolve(summary.profile, advice=advice))


def _run_trial(kernel: Kernel, trial: Trial, budget: int | None, time_limit: float) -> int:
    """The cycles that it took."""
    inputs, output = [array.copy() for array in trial.inputs], blank_like(trial.expected)
    arguments = [*(f"{array.dtype}{list(array.shape)}" for array in (*inputs, output)), *map(str, trial.sizes)]
    launch = f"kernel[{trial.blocks}]({', '.join(arguments)})"
    with Device(CHIP, on_error="collect", profile=budget is not None, time_limit=time_limit) as device:
        kernel[trial.blocks](*inputs, output, *trial.sizes)
    _judge_findings(device.report, launch)
    if difference := mismatch(output, trial.expected):
        raise _Failed(f"wrong values from {launch}", f"{difference}\nA float that the kernel never stores is nan.")
    if not all(map(np.array_equal, inputs, trial.inputs)):
        raise _Failed(f"{launch} changed its input")
    (summary,) = device.report.launches
    if not summary.busy_cycles.get("MTE3"):
        raise _Failed("the result must be stored from UB, by data_copy or data_copy_pad")
    if budget is not None and summary.cycles > budget:
        raise _Failed(f"right, but too slow: {summary.cycles:,} cycles, and the budget is {budget:,}", _advice(summary))
    return summary.cycles


def grade(lesson: Lesson, path: Path, time_limit: float) -> Grade:
    path = path.absolute()
    trials = list(lesson.trials(np.random.default_rng(lesson.number)))
    try:
        kernel = _load_kernel(path, time_limit)
        cycles = max(_run_trial(kernel, trial, lesson.budget, time_limit) for trial in trials)
    except _Failed as failure:
        return failure.grade
    except Overdue as error:
        summary = f"the file was still loading after {time_limit:g} s: is there an endless loop outside the kernel?"
        return Grade(False, summary, _own_traceback(error, path))
    except (Exception, SystemExit) as error:
        return Grade(False, f"it raised {type(error).__name__}", _own_traceback(error, path))
    return Grade(True, f"{cycles:,} cycles" + (f", within the budget of {lesson.budget:,}" if lesson.budget else ""))
