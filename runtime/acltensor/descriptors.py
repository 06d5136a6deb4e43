"""What an operation works on and computes. Descriptors are immutable, and are checked when they are made."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from operator import index
from typing import Any

import attrs
import numpy as np

from npusim import dtypes
from npusim.dtypes import DataType
from npusim.programs.elementwise_tiling import Shape, backward_reach
from npusim.runtime.acltensor.enums import ComputeType, Operator, invalid, not_supported


def element_type(dtype: Any) -> DataType:
    """From a NumPy type, an `asc` type or a name."""
    if isinstance(dtype, DataType):
        return dtype
    if dtype is None:
        raise invalid("a tensor needs an element type, not None")
    try:
        return dtypes.bfloat16 if isinstance(dtype, str) and dtype == "bfloat16" else DataType(np.dtype(dtype).name)
    except TypeError as error:
        raise not_supported(f"{dtype} cannot be a tensor's element type: {error}") from None


def _integers(values: Iterable[int]) -> Shape:
    try:
        return tuple(map(index, values))
    except TypeError:
        raise invalid(f"extents and strides are sequences of integers, not {values!r}") from None


def _packed_strides(extents: Shape) -> Shape:
    return tuple(math.prod(extents[axis + 1 :]) for axis in range(len(extents)))


@attrs.frozen(init=False)
class TensorDescriptor:
    """Strides are in elements, and packed row-major if omitted. The tensor's buffer starts at its lowest address."""

    extents: Shape
    dtype: DataType
    strides: Shape

    def __init__(self, extents: Iterable[int], dtype: Any = "float32", strides: Iterable[int] | None = None) -> None:
        extents = _integers(extents)
        strides = _packed_strides(extents) if strides is None else _integers(strides)
        if not extents:
            raise invalid("a tensor needs at least one mode; describe a single value with the extents (1,)")
        if min(extents) < 0:
            raise invalid(f"the extents {extents} include a negative one")
        if len(strides) != len(extents):
            raise invalid(f"the extents {extents} need {len(extents)} strides, not {strides}")
        self.__attrs_init__(extents, element_type(dtype), strides)

    @property
    def rank(self) -> int:
        return len(self.extents)

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def origin(self) -> int:
        """Where element (0, 0, ...) is in the buffer. Only negative strides move it from the start."""
        return backward_reach(self.extents, self.strides)

    @property
    def span(self) -> int:
        """The elements that its buffer must have."""
        reach = sum((extent - 1) * abs(stride) for extent, stride in zip(self.extents, self.strides, strict=True))
        return reach + 1 if self.size else 0

    @property
    def is_packed(self) -> bool:
        return self.has_strides(_packed_strides(self.extents))

    def has_strides(self, strides: Shape) -> bool:
        """Whether those strides put each element where its own do."""
        axes = zip(self.extents, self.strides, strides, strict=True)
        return not self.size or all(extent == 1 or own == other for extent, own, other in axes)

    @property
    def is_nested(self) -> bool:
        """Whether each stride clears all that the smaller ones reach, so that no two elements share an address."""
        reach = 0
        for stride, extent in sorted(zip(map(abs, self.strides), self.extents, strict=True)):
            if extent > 1 and stride <= reach:
                return not self.size
            reach += (extent - 1) * stride
        return True


def _modes(labels: Iterable[Hashable]) -> tuple[Hashable, ...]:
    if not isinstance(labels, Iterable):
        raise invalid(f"modes are a string or a sequence of labels, not {labels!r}")
    return tuple(labels)


def _operators(values: Any) -> tuple[Operator, ...]:
    return tuple(map(Operator.binary, one_or_several(values)))


def _unary(value: Any) -> Operator:
    return Operator.unary(value)


def _compute_type(value: Any) -> ComputeType:
    if (compute := ComputeType.of(value)) is ComputeType.NONE:
        raise invalid("an operation needs a compute type other than NONE")
    return compute


def one_or_several(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)


@attrs.frozen
class Operand:
    """A tensor with a label for each of its modes, and the operator that is applied to it first."""

    tensor: TensorDescriptor
    modes: tuple[Hashable, ...] = attrs.field(converter=_modes)
    unary: Operator = attrs.field(default=Operator.IDENTITY, converter=_unary)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.tensor, TensorDescriptor):
            raise invalid(f"an operand needs a TensorDescriptor, not {type(self.tensor).__name__}")
        if len(self.modes) != self.tensor.rank:
            raise invalid(f"the extents {self.tensor.extents} need {self.tensor.rank} modes, not {self.modes}")

    def strides_along(self, modes: Iterable[Hashable]) -> Shape:
        """A mode that it lacks is broadcast, and one that it repeats walks the diagonal."""
        own = list(zip(self.modes, self.tensor.strides, strict=True))
        return tuple(sum(stride for label, stride in own if label == mode) for mode in modes)


@attrs.frozen
class Operation:
    """`D = ops[0](alpha * A, gamma * C)`, or `D = ops[1](ops[0](alpha * A, beta * B), gamma * C)`."""

    inputs: tuple[Operand, ...] = attrs.field(converter=one_or_several)
    output: Operand
    ops: tuple[Operator, ...] = attrs.field(converter=_operators)
    compute: ComputeType = attrs.field(default=ComputeType.FLOAT32, converter=_compute_type)

    def __attrs_post_init__(self) -> None:
        if self.arity not in (2, 3):
            raise invalid(f"an operation takes two or three inputs, not {self.arity}")
        if len(self.ops) != self.arity - 1:
            raise invalid(f"{self.arity} inputs are joined by {self.arity - 1} of `ops`, not {len(self.ops)}")
        for name, operand in self.operands.items():
            if not isinstance(operand, Operand):
                raise invalid(f"{name} must be an Operand, not {type(operand).__name__}")
        self._check_output()
        self._check_modes()

    def _check_output(self) -> None:
        tensor, modes = self.output.tensor, self.output.modes
        if self.output.unary is not Operator.IDENTITY:
            raise invalid(f"D takes no unary operator, but has {self.output.unary.label}")
        if len(set(modes)) < len(modes):
            raise invalid(f"D's modes {modes} repeat a label")
        if not tensor.is_nested:
            raise invalid(f"with the extents {tensor.extents}, D's strides {tensor.strides} overlap or interleave")

    def _check_modes(self) -> None:
        seen: dict[Hashable, tuple[str, int]] = {}
        for name, operand in self.operands.items():
            for mode, extent in zip(operand.modes, operand.tensor.extents, strict=True):
                if mode not in self.output.modes:
                    raise invalid(f"{name} has the mode {mode!r}, which D lacks; an elementwise operation sums nothing")
                other, known = seen.setdefault(mode, (name, extent))
                if extent != known:
                    advice = "; to broadcast an operand, leave the mode out of it" * (1 in (extent, known))
                    raise invalid(f"the mode {mode!r} has the extent {known} in {other} but {extent} in {name}{advice}")

    @property
    def arity(self) -> int:
        return len(self.inputs)

    @property
    def operands(self) -> dict[str, Operand]:
        """By the vendor's names, with the output last."""
        return dict(zip("ACD" if self.arity == 2 else "ABCD", (*self.inputs, self.output), strict=True))
