"""The short way in: an operation from an equation such as "ijk,ki,j->ijk"."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from npusim.dtypes import float32
from npusim.runtime.acltensor.buffers import Buffer, as_array, describe
from npusim.runtime.acltensor.descriptors import Operand, Operation, TensorDescriptor, one_or_several
from npusim.runtime.acltensor.enums import Operator, invalid
from npusim.runtime.acltensor.plans import Plan
from npusim.runtime.streams import Stream

_MODES = r"[^\W\d_]*"
_EQUATION = re.compile(rf"({_MODES}(?:,{_MODES})*)->({_MODES})")
# A tensor has at least one mode, so this stands in where the equation gives the output none.
_ONLY_MODE = "_"


def _parse(equation: str, count: int) -> tuple[list[str], str]:
    match = _EQUATION.fullmatch("".join(equation.split())) if isinstance(equation, str) else None
    if not match:
        raise invalid(f'{equation!r} is no equation; give each mode a letter, as in "ij,j->ij"')
    terms = match[1].split(",")
    if len(terms) != count:
        raise invalid(f"{equation!r} has {len(terms)} inputs, but the call has {count}")
    return terms, match[2]


def _output_tensor(terms: list[str], inputs: Sequence[TensorDescriptor], modes: str) -> TensorDescriptor:
    extents = {
        mode: extent
        for term, tensor in zip(terms, inputs, strict=True)
        for mode, extent in zip(term, tensor.extents, strict=False)
    }
    if unknown := [mode for mode in modes if mode not in extents]:
        raise invalid(f"no input has the mode {unknown[0]!r}, so its extent is unknown; give the output as `out`")
    types = {tensor.dtype for tensor in inputs}
    return TensorDescriptor([extents[mode] for mode in modes] or [1], types.pop() if len(types) == 1 else float32)


def operation_for(
    equation: str, *inputs: TensorDescriptor, ops: Any, unary: Any = None, output: TensorDescriptor | None = None
) -> Operation:
    """By default the output is packed, and has the inputs' type, or float32 if theirs differ."""
    terms, modes = _parse(equation, len(inputs))
    unary = [Operator.IDENTITY] * len(inputs) if unary is None else one_or_several(unary)
    if len(unary) != len(inputs):
        raise invalid(f"{len(inputs)} inputs take {len(inputs)} unary operators, not {len(unary)}")
    result = Operand(output or _output_tensor(terms, inputs, modes), modes or _ONLY_MODE)
    everywhere = result.tensor.extents, [0] * result.tensor.rank
    operands = [
        Operand(TensorDescriptor(everywhere[0], tensor.dtype, everywhere[1]), result.modes, operator)
        if not term and tensor.size == 1
        else Operand(tensor, term, operator)
        for term, tensor, operator in zip(terms, inputs, unary, strict=True)
    ]
    return Operation(operands, result, ops)


def _described(name: str, array: Buffer, modes: str) -> TensorDescriptor:
    if array.ndim != len(modes):
        raise invalid(f"{name} has the shape {array.shape}, but the equation gives it the modes {modes!r}")
    return describe(name, array)


def elementwise(
    equation: str,
    *operands: Any,
    ops: Any,
    unary: Any = None,
    scales: Sequence[float | None] | None = None,
    out: Any = None,
    stream: Stream | None = None,
) -> Any:
    """`ops[1](ops[0](scales[0] * unary[0](a), scales[1] * unary[1](b)), scales[2] * unary[2](c))`, on the device.

    Two operands take one op. Host arrays give a host array; if any operand is on the device, the result stays there.
    """
    __tracebackhide__ = True
    terms, modes = _parse(equation, len(operands))
    names = [f"operand {number}" for number in range(len(operands))]
    values = (np.asarray(value) if isinstance(value, np.generic) else value for value in operands)
    arrays = list(map(as_array, names, values))
    output = None if out is None else _described("`out`", as_array("`out`", out), modes)
    operation = operation_for(equation, *map(_described, names, arrays, terms), ops=ops, unary=unary, output=output)
    result = Plan(operation).execute(*arrays, out=out, scales=scales, stream=stream)
    return result if modes or out is not None else result.reshape(())
