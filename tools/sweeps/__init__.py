"""`npusim.sweep`: a kernel against a reference over many cases, with each failure shrunk to its smallest."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import joblib

from npusim.device import current_device
from npusim.errors import InputError
from npusim.report.source import Site
from npusim.tools.sweeps.parcel import Parcel
from npusim.tools.sweeps.results import CallWriter, Failure, SweepFailed, SweepResult
from npusim.tools.sweeps.space import Point, Space
from npusim.tools.sweeps.subject import Subject, Symptom, Symptoms, parameters

__all__ = ["Failure", "SweepFailed", "SweepResult", "sweep"]

Work = Parcel[tuple[Subject, Space]]


class _Sighting(NamedTuple):
    point: Point
    seed: int
    symptom: Symptom


Sightings = dict[Hashable, _Sighting]


def _run(work: Work, point: Point, seed: int) -> Symptoms | None:
    subject, space = work.content
    return subject.run(space.case(point), space.chip(point), seed)


def _keep_least(sightings: Sightings, point: Point, seed: int, symptoms: Symptoms | None) -> None:
    for key, symptom in (symptoms or {}).items():
        if key not in sightings or sum(point) < sum(sightings[key].point):
            sightings[key] = _Sighting(point, seed, symptom)


def _shrink(work: Work, key: Hashable, least: _Sighting) -> tuple[_Sighting, Sightings]:
    """Lower one axis at a time, until none can go lower. Also gives all that showed on the way."""
    space, seed = work.content[1], least.seed
    seen: Sightings = {}

    @cache
    def symptoms_at(point: Point) -> Symptoms:
        symptoms = _run(work, point, seed) or {}
        _keep_least(seen, point, seed, symptoms)
        return symptoms

    before = None
    while least.point != before:
        before = least.point
        for axis in range(len(before)):
            if point := next((each for each in space.smaller(least.point, axis) if key in symptoms_at(each)), None):
                least = _Sighting(point, seed, symptoms_at(point)[key])
    return least, seen


def _shrink_all(parallel: Any, work: Work, pending: Sightings) -> Sightings:
    shrunk: Sightings = {}
    while pending:
        results = parallel(joblib.delayed(_shrink)(work, key, sighting) for key, sighting in pending.items())
        shrunk |= {key: least for key, (least, _) in zip(pending, results, strict=True)}
        pending = {key: sighting for _, seen in results for key, sighting in seen.items() if key not in shrunk}
    return shrunk


def _check_options(functions: dict[str, Any], axes: dict[str, Any], cases: int, seed: int, on_error: str) -> None:
    for name, function in functions.items():
        if not (callable(function) or (name == "inputs" and function is None)):
            raise InputError(f"{name} must be a function, not {type(function).__name__}")
    if not axes:
        raise InputError("give something to sweep over, such as `n=range(1, 1000)`")
    for name, value, least in ("cases", cases, 1), ("seed", seed, 0):
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} must be an integer of at least {least}, not {value!r}")
    if on_error not in ("raise", "collect"):
        raise InputError(f'on_error must be "raise" or "collect", not {on_error!r}')


def _check_tolerances(tolerances: dict[str, Any]) -> None:
    for name, value in tolerances.items():
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise InputError(f"{name} must be a number of at least 0, not {value!r}")


def sweep(
    program: Callable[..., Any],
    reference: Callable[..., Any],
    inputs: Callable[..., Any] | None = None,
    *,
    cases: int = 100,
    seed: int = 0,
    edges: Sequence[int] = (),
    rtol: float | None = None,
    atol: float | None = None,
    jobs: int = -1,
    on_error: Literal["raise", "collect"] = "raise",
    **axes: Any,
) -> SweepResult:
    """Run a kernel, or a function that launches kernels, against `reference`. Raises SweepFailed if any case fails.

    axes: a range is a size, and a list holds choices, simplest first. `dtype`, `cores` and `chip` have their usual
        meanings. Each of the three functions gets the axes that it has parameters for.
    inputs: makes the other arguments, from `rng` and the axes; None from it skips a case. By default they are random
        arrays, with a dimension for each size that the reference does not take.
    edges: the lengths of the kernel's tiles, if they are not powers of two.
    jobs: joblib's `n_jobs`.
    """
    __tracebackhide__ = True
    functions, device = {"program": program, "reference": reference, "inputs": inputs}, current_device()
    _check_options(functions, axes, cases, seed, on_error)
    tolerances = {"rtol": rtol, "atol": atol}
    _check_tolerances(tolerances)
    space = Space(axes, edges, device.chip)
    subject = Subject(program, reference, inputs, space.sizes, rtol, atol, device.auto_sync, device.time_limit)
    subject.check_axes(space.axes, list(parameters(sweep)))
    work, points = Parcel((subject, space)), space.sample(cases, seed)
    jobs = jobs if len(points) > 1 else 1  # A single case stays in this process, where a debugger can reach it.
    if joblib.effective_n_jobs(jobs) > 1:
        work.pack()

    sightings: Sightings = {}
    with joblib.Parallel(jobs) as parallel:
        outcomes = parallel(joblib.delayed(_run)(work, point, own) for own, point in enumerate(points, seed))
        for own, (point, symptoms) in enumerate(zip(points, outcomes, strict=True), seed):
            _keep_least(sightings, point, own, symptoms)
        shrunk = _shrink_all(parallel, work, sightings)
    ran = [space.case(point) for point, symptoms in zip(points, outcomes, strict=True) if symptoms is not None]
    if not ran:
        raise InputError("`inputs` returned None for every case, so nothing was tested")

    writer, failures = CallWriter(Site(sys._getframe(1)), functions, tolerances), []
    for key, (point, own, symptom) in shrunk.items():
        case, count = space.case(point), sum(key in symptoms for symptoms in outcomes if symptoms)
        line = writer.line(case, point, axes, space.sizes, own)
        failures.append(Failure(symptom.kind, case, symptom.text, line, count, symptom.finding))
    result = SweepResult(ran, sum(map(bool, outcomes)), failures)
    if failures and on_error == "raise":
        raise SweepFailed(result)
    return result
