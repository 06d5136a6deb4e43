"""Elementwise operations on tensors, after the vendor's acltensor: describe, plan, execute."""

from npusim.runtime.acltensor.descriptors import Operand, Operation, TensorDescriptor
from npusim.runtime.acltensor.enums import Algorithm, ComputeType, Operator, Status, TensorError
from npusim.runtime.acltensor.equations import elementwise, operation_for
from npusim.runtime.acltensor.plans import Plan, Preference, registry, solution
from npusim.runtime.acltensor.solutions import ANY_RANK, Arguments, Registry, Solution, SolutionKey
from npusim.runtime.acltensor.tiled import run_tiled

__all__ = [
    "ANY_RANK",
    "Algorithm",
    "Arguments",
    "ComputeType",
    "Operand",
    "Operation",
    "Operator",
    "Plan",
    "Preference",
    "Registry",
    "Solution",
    "SolutionKey",
    "Status",
    "TensorDescriptor",
    "TensorError",
    "elementwise",
    "operation_for",
    "registry",
    "run_tiled",
    "solution",
]
