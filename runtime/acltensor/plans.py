"""A plan binds an operation to a solution, and executes it any number of times."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import copy_context
from numbers import Real
from operator import index
from typing import Any, TypeVar

import attrs
import numpy as np

from npusim.device import Device
from npusim.dtypes import DataType
from npusim.runtime.acltensor.buffers import Buffer, as_array, buffer_of, check_in_place, device_of, new_array
from npusim.runtime.acltensor.descriptors import Operation, one_or_several
from npusim.runtime.acltensor.enums import Algorithm, Status, TensorError, invalid, not_supported
from npusim.runtime.acltensor.solutions import ANY_RANK, Arguments, Registry, Solution, SolutionKey
from npusim.runtime.acltensor.tiled import tiled_solutions
from npusim.runtime.arrays import DeviceArray
from npusim.runtime.streams import Stream

F = TypeVar("F", bound=Callable[[Arguments], object])
T = TypeVar("T")
LARGEST_SCALE = float(np.finfo(np.float32).max)

registry = Registry(tiled_solutions())


def solution(op: Any, dtype: Any, rank: int = ANY_RANK, arity: int = 2, **hooks: Any) -> Callable[[F], F]:
    """Register the decorated function. `hooks` are a Solution's `check` and `workspace_size`."""
    key = SolutionKey(op, dtype, rank, arity)

    def register(function: F) -> F:
        registry.register(Solution(key, function, **hooks))
        return function

    return register


def _algorithm(value: Any) -> Algorithm:
    return Algorithm.of(value)


@attrs.frozen
class Preference:
    """How a plan chooses. It keeps nothing of the choice, so plans may share it."""

    algorithm: Algorithm = attrs.field(default=Algorithm.DEFAULT, converter=_algorithm)
    registry: Registry = registry

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.registry, Registry):
            raise invalid(f"`registry` must be a Registry, not {type(self.registry).__name__}")


def _run_on(device: Device, work: Callable[[], T]) -> T:
    """The device is entered in a context that is then dropped: leaving a `with` block would wait for all streams."""
    __tracebackhide__ = True
    context = copy_context()
    context.run(device.__enter__)
    return context.run(work)


def _scale(value: Any, dtype: DataType) -> float:
    if value is None:
        return 1
    if isinstance(value, int | float) and dtype.is_float() and LARGEST_SCALE < abs(value) < math.inf:
        raise invalid(f"the scale {value} does not fit float32, in which the operation is computed")
    number = np.asarray(float(value) if isinstance(value, Real) else value)
    if number.ndim or not np.can_cast(number.dtype, np.float64):
        raise invalid(f"a scale is a real number, not {value!r}")
    if dtype.is_float():
        return float(number)
    limits = np.iinfo(dtype.numpy)
    if not (float(number).is_integer() and limits.min <= int(number) <= limits.max):
        raise invalid(f"the scales of {dtype} operands must be {dtype} values, and {value} is not")
    return int(number)


class Plan:
    """It keeps the solution that the registry gives now, whatever is registered later."""

    def __init__(self, operation: Operation, preference: Preference | None = None) -> None:
        if not isinstance(operation, Operation):
            raise invalid(f"a plan is made from an Operation, not {type(operation).__name__}")
        if not isinstance(preference, Preference | None):
            raise invalid(f"`preference` must be a Preference, not {type(preference).__name__}")
        key = SolutionKey.of(operation)
        found = (preference or Preference()).registry.find(key)
        if found is None:
            raise not_supported(
                f"no solution is registered for {key.op.label} of {key.arity} inputs into {key.dtype}; the bundled "
                "ones take float16, bfloat16, float32 and, except for div, int32"
            )
        found.check(operation)
        self.operation, self.solution = operation, found
        self.workspace_size = index(found.workspace_size(operation))
        self._memo: dict[Any, Any] = {}

    def execute(
        self,
        *inputs: Any,
        out: Any = None,
        scales: Sequence[float | None] | None = None,
        stream: Stream | None = None,
        workspace: Any = None,
    ) -> Any:
        """Compute into `out` and return it; by default into a new array, which is on the device if any input is.

        With device arrays only, the work is queued on `stream` and the call returns at once.
        """
        __tracebackhide__ = True
        operation = self.operation
        if len(inputs) != operation.arity:
            raise invalid(f"the plan takes {operation.arity} inputs, not {len(inputs)}; pass the output as `out=`")
        if not isinstance(stream, Stream | None):
            raise invalid(f"`stream` must be a Stream of npusim.runtime, not {type(stream).__name__}")
        factors = self.checked_scales(scales)

        def launch() -> Any:
            __tracebackhide__ = True
            result = self._new_output(inputs) if out is None else out
            *sources, target = self._buffers([*inputs, result])
            scratch = self._workspace(workspace, isinstance(target, DeviceArray))
            if target.size:
                arguments = Arguments(operation, tuple(sources), target, factors, stream, scratch, self._memo)
                self.solution.execute(arguments)
            return result

        return _run_on(device_of(*inputs, out, stream), launch)

    def checked_scales(self, scales: Any) -> tuple[float, ...]:
        arity = self.operation.arity
        values = (1,) * arity if scales is None else one_or_several(scales)
        if len(values) != arity:
            raise invalid(f"{arity} inputs take {arity} scales, not {len(values)}")
        return tuple(_scale(value, self.operation.output.tensor.dtype) for value in values)

    def _new_output(self, inputs: Sequence[Any]) -> Buffer:
        tensor = self.operation.output.tensor
        if not tensor.is_packed:
            raise invalid(f"D has the strides {tensor.strides}, which are not packed, so give its memory as `out`")
        return new_array(tensor.extents, tensor.dtype.numpy, any(isinstance(each, DeviceArray) for each in inputs))

    def _buffers(self, values: Sequence[Any]) -> list[Buffer]:
        operands = self.operation.operands
        *sources, target = buffers = [
            buffer_of(name, as_array(name, value), operand.tensor)
            for (name, operand), value in zip(operands.items(), values, strict=True)
        ]
        if not (isinstance(target, DeviceArray) or target.flags.writeable):
            raise invalid("the array for D is read-only")
        for (name, operand), source in zip(operands.items(), sources, strict=False):
            check_in_place(name, source, operand, target, self.operation.output)
        return buffers

    def _workspace(self, given: Any, is_on_device: bool) -> Buffer | None:
        size = self.workspace_size
        if given is None:
            return new_array((size,), np.dtype(np.uint8), is_on_device) if size else None
        workspace = as_array("the workspace", given)
        if workspace.nbytes < size:
            message = f"the plan needs a workspace of {size} bytes, not {workspace.nbytes}"
            raise TensorError(Status.INSUFFICIENT_WORKSPACE, message)
        return workspace
