"""The bundled solutions. All of them run the tiled kernel of `programs.elementwise`."""

from __future__ import annotations

from npusim.device import current_device
from npusim.dtypes import bfloat16, float16, float32, int32
from npusim.programs import elementwise_tiling
from npusim.programs.elementwise import elementwise_kernel, prepare
from npusim.programs.elementwise_formula import Formula, operators
from npusim.runtime.acltensor.buffers import Buffer
from npusim.runtime.acltensor.descriptors import Operation
from npusim.runtime.acltensor.enums import ComputeType, Operator, Status, TensorError, not_supported
from npusim.runtime.acltensor.solutions import ANY_RANK, Arguments, Solution, SolutionKey
from npusim.runtime.arrays import DeviceArray, to_device

TYPES = float16, bfloat16, float32, int32
# Offsets are int32 elements, and DataCopyPad's gaps are uint32 bytes.
MOST_SPAN = 1 << 30
_INSTRUCTIONS = "DataCopyPad", "Gather"


def _check(operation: Operation) -> None:
    result = operation.output.tensor.dtype
    if operation.compute not in (ComputeType.FLOAT16, ComputeType.BFLOAT16, ComputeType.FLOAT32):
        raise not_supported(f"the vector unit cannot compute in {operation.compute.label}")
    for name, operand in operation.operands.items():
        dtype, span = operand.tensor.dtype, operand.tensor.span
        if dtype not in TYPES or (dtype is int32) != (result is int32):
            raise not_supported(f"{name} is {dtype} and D {result}; all must be int32, or float16, bfloat16 or float32")
        if span > MOST_SPAN:
            raise not_supported(f"{name} spans {span:,} elements, and the limit is {MOST_SPAN:,}")
    for operator in (*operation.ops, *(operand.unary for operand in operation.inputs)):
        if operator.label not in operators(result):
            raise not_supported(f"{operator.label} has no exact result in {result}; convert the operands to floats")


def _nest(operation: Operation, buffers: list[Buffer]) -> elementwise_tiling.Nest:
    output = operation.output
    operands = (
        elementwise_tiling.Operand(
            operand.strides_along(output.modes),
            operand.tensor.dtype.size,
            operand.tensor.origin,
            # A launch has a host input to itself, but another core or stream may be writing to a device array.
            reads_gaps=name != "D" and not isinstance(buffer, DeviceArray),
        )
        for (name, operand), buffer in zip(operation.operands.items(), buffers, strict=True)
    )
    return elementwise_tiling.Nest(output.tensor.extents, tuple(operands))


def _gather_offsets(tiling: elementwise_tiling.Tiling, buffers: list[Buffer], arguments: Arguments) -> Buffer | None:
    """A host array would make the launch synchronous, so beside device arrays they are uploaded, once for a plan."""
    if not tiling.tables.size:
        return None
    if not all(isinstance(buffer, DeviceArray) for buffer in buffers):
        return tiling.tables
    key, memo = (run_tiled, current_device()), arguments.memo
    uploaded: tuple[object, DeviceArray] | None = memo.get(key)
    if uploaded is None or uploaded[0] is not tiling:
        uploaded = memo[key] = tiling, to_device(tiling.tables)
    return uploaded[1]


def run_tiled(arguments: Arguments) -> None:
    """The bundled solution. A solution of your own can leave to it the cases that it does not cover."""
    __tracebackhide__ = True
    operation, chip, buffers = arguments.operation, current_device().chip, [*arguments.inputs, arguments.output]
    _check(operation)
    if lacking := chip.lacks.intersection(_INSTRUCTIONS):
        message = f"the elementwise kernel needs {' and '.join(sorted(lacking))}, which the {chip.name} lacks"
        raise TensorError(Status.ARCH_MISMATCH, f"{message}; use the 910b or the 950")
    formula = Formula(
        tuple(op.label for op in operation.ops),
        tuple(operand.unary.label for operand in operation.inputs),
        arguments.scales,
        tuple(operand.tensor.dtype for operand in operation.operands.values()),
    )
    tiling, steps = prepare(formula, _nest(operation, buffers))
    a, *b, c, d = buffers
    offsets = _gather_offsets(tiling, buffers, arguments)
    elementwise_kernel[tiling.blocks, arguments.stream](a, b[0] if b else None, c, d, offsets, tiling, steps)


def tiled_solutions() -> list[Solution]:
    return [
        Solution(SolutionKey(op, dtype, ANY_RANK, arity), run_tiled, check=_check)
        for dtype in TYPES
        for op in Operator
        for arity in (2, 3)
        if op.is_binary and op.label in operators(dtype)
    ]
