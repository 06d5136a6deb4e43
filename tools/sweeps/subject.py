"""Running one case of a sweep, and naming what went wrong in it."""

from __future__ import annotations

import difflib
import inspect
import traceback
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from npusim import dispatch
from npusim.asc.kernel import Kernel
from npusim.chips import Chip
from npusim.device import Device
from npusim.dtypes import Array
from npusim.errors import InputError, KernelFault
from npusim.machine.frames import user_traceback
from npusim.report.findings import Finding
from npusim.tools.outputs import TOLERANCES, blank_like, mismatch

DEVICE_AXES = "dtype", "cores", "chip"


class Symptom(NamedTuple):
    kind: str
    text: str
    finding: Finding | None = None


# Symptoms with the same key are the same failure.
Symptoms = dict[Hashable, Symptom]


def parameters(function: Any) -> dict[str, bool]:
    """The names that it takes, and whether each is required."""
    if isinstance(function, np.ufunc):
        return {f"x{number}": True for number in range(1, function.nin + 1)}
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # Some of NumPy's functions have no signature.
        return {"x": True}
    named = (each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return {each.name: each.default is each.empty for each in named}


def _unfilled(function: Any, values: dict[str, Any]) -> list[str]:
    return [name for name, is_required in parameters(function).items() if is_required and name not in values]


def _call(function: Any, arguments: list[Any], values: dict[str, Any], through: Any = None) -> Any:
    """Parameters that are named in `values` get those, and the others get `arguments` in order."""
    rest, positional, named = list(arguments), [], {}
    for name in parameters(function):
        if name in values and rest:
            positional.append(values[name])
        elif name in values:
            named[name] = values[name]
        elif rest:
            positional.append(rest.pop(0))
    return (through or function)(*positional, *rest, **named)


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple) else [value]


def _copies(arguments: list[Any]) -> list[Any]:
    return [each.copy(order="K") if isinstance(each, np.ndarray) else each for each in arguments]


def _random_array(rng: np.random.Generator, shape: list[int], dtype: str) -> Array:
    if dtype in TOLERANCES:
        return rng.uniform(-2, 2, shape).astype(dtype)
    return rng.integers(-50 if np.dtype(dtype).kind == "i" else 0, 50, shape).astype(dtype)


def _finding_symptoms(findings: list[Finding]) -> Symptoms:
    return {each.identity(): Symptom(each.kind, str(each), each) for each in findings}


def _exception_symptoms(error: BaseException) -> Symptoms:
    frames = traceback.extract_tb(user_traceback(error.__traceback__))
    frames[:] = [frame for frame in frames if Path(frame.filename).parent != Path(__file__).parent]
    text = "".join([*frames.format(), *traceback.format_exception_only(error)]).rstrip()
    place = [(frame.filename, frame.lineno) for frame in frames[-1:]]
    return {(type(error).__name__, *place): Symptom("exception", text)}


@attrs.frozen
class Subject:
    program: Any
    reference: Callable[..., Any]
    inputs: Callable[..., Any] | None
    sizes: list[str]
    rtol: float | None
    atol: float | None
    auto_sync: bool
    time_limit: float

    def check_axes(self, axes: dict[str, Sequence[Any]], options: list[str]) -> None:
        taken = {*DEVICE_AXES, *parameters(self.program), *parameters(self.reference)}
        taken.update(parameters(self.inputs) if self.inputs else ())
        dimensions = [] if self.inputs else self._dimensions
        for name in (name for name in axes if name not in taken):
            # A misspelt `jobs=1` or `cases=10` would pass for one more dimension of the arrays.
            meant = difflib.get_close_matches(name, [*options, *DEVICE_AXES], n=1, cutoff=0.8)
            if meant or name not in dimensions:
                guess = f"; did you mean {meant[0]}?" if meant else ""
                raise InputError(f"neither the program, the reference nor `inputs` has a parameter named {name}{guess}")
        if self.inputs and (missing := _unfilled(self.inputs, dict.fromkeys(["rng", "dtype", *axes]))):
            raise InputError(f"`inputs` takes {missing[0]}, which is no axis of the sweep")
        if not (self.inputs or dimensions):
            raise InputError(
                "give the arrays a size, such as `n=range(1, 1000)`, or make them with `inputs`: "
                "a list is no size, and nor is an axis that the reference takes"
            )
        if negative := [name for name in dimensions if axes[name][0] < 0]:
            raise InputError(f"{negative[0]} is a size of the arrays, so it cannot be {axes[negative[0]][0]}")

    @property
    def _dimensions(self) -> list[str]:
        return [name for name in self.sizes if name not in parameters(self.reference)]

    def _arguments(self, values: dict[str, Any], seed: int) -> list[Any] | None:
        rng = np.random.default_rng(seed)
        values = {"dtype": "float32"} | values
        if self.inputs:
            made = _call(self.inputs, [], values | {"rng": rng})
            return None if made is None else _several(made)
        shape = [values[name] for name in self._dimensions]
        return [_random_array(rng, shape, values["dtype"]) for _ in _unfilled(self.reference, values)]

    def _outputs(self, arguments: list[Any], expected: list[Array], values: dict[str, Any]) -> list[Any]:
        if not isinstance(self.program, Kernel):
            return _several(_call(self.program, arguments, values))
        is_in_place = len(_unfilled(self.program, values)) == len(arguments)
        outputs = [] if is_in_place else [blank_like(each) for each in expected]
        _call(self.program, arguments + outputs, values, through=self.program[values.get("cores", 1)])
        return outputs or arguments[: len(expected)]

    def _value_symptoms(self, outputs: list[Any], expected: list[Array]) -> Symptoms:
        if len(outputs) != len(expected):
            text = f"there are {len(outputs)} outputs, but the reference gives {len(expected)}"
            return {"outputs": Symptom("wrong-value", text)}
        return {
            number: Symptom("wrong-value", f"output {number}: {difference}")
            for number, pair in enumerate(zip(outputs, expected, strict=True))
            if (difference := mismatch(pair[0], pair[1], self.rtol, self.atol))
        }

    def run(self, case: dict[str, Any], chip: Chip, seed: int) -> Symptoms | None:
        """None if `inputs` declines the case. An exception there or in the reference ends the sweep."""
        try:
            if (arguments := self._arguments(case, seed)) is None:
                return None
            expected = [np.asarray(each) for each in _several(_call(self.reference, _copies(arguments), case))]
            if not expected or any(each.dtype == object for each in expected):
                raise InputError("the reference must return an array of numbers, or a tuple of them")
        except Exception as error:
            error.add_note(f"raised while making the inputs or the reference of {case}")
            raise
        if "cores" in case:
            chip = attrs.evolve(chip, vector_cores=case["cores"])
        device = Device(chip, on_error="collect", auto_sync=self.auto_sync, time_limit=self.time_limit)
        symptoms: Symptoms = {}
        # As the supervisor it hears of the program's own devices, and keeps the case out of an outer report.
        with dispatch.lock, device.supervise():
            try:
                with device:
                    symptoms = self._value_symptoms(self._outputs(_copies(arguments), expected, case), expected)
            except KernelFault as fault:
                symptoms = _finding_symptoms(fault.report.findings)
            except Exception as error:
                symptoms = _exception_symptoms(error)
        return _finding_symptoms(device.report.findings) | symptoms
