"""Elementwise plans as operators."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen

from npusim.errors import InputError
from npusim.runtime import acltensor
from npusim.runtime.graph.context import NodeContext
from npusim.runtime.graph.model import Operator, Signature, TensorSpec


@frozen
class Elementwise(Operator):
    """Its arguments are those of `npusim.runtime.elementwise`."""

    equation: str
    ops: Sequence[str]
    unary: Sequence[str] | None = None
    scales: Sequence[float] | None = None

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        operands = (acltensor.TensorDescriptor(tensor.shape or (1,), tensor.dtype) for tensor in inputs)
        operation = acltensor.operation_for(self.equation, *operands, ops=self.ops, unary=self.unary)
        acltensor.Plan(operation).checked_scales(self.scales)  # Also refuses an operation that has no solution.
        terms = "".join(self.equation.split()).replace("->", ",").split(",")
        for position, (tensor, modes) in enumerate(zip(inputs, terms, strict=False)):
            if len(tensor.shape) != len(modes):
                raise InputError(f"input {position} is {tensor}, but the equation gives it the modes {modes!r}")
        result = operation.output.tensor
        return Signature([TensorSpec(result.extents if terms[-1] else (), result.dtype)])

    def launch(self, context: NodeContext) -> None:
        acltensor.elementwise(
            self.equation,
            *context.inputs,
            ops=self.ops,
            unary=self.unary,
            scales=self.scales,
            out=context.outputs[0],
            stream=context.stream,
        )
