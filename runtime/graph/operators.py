"""The general operators: your own kernel or code, elementwise plans, reshapes and copies."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

from attrs import frozen

from npusim.asc.kernel import Kernel
from npusim.device import MOST_BLOCKS
from npusim.errors import InputError
from npusim.runtime.copies import memcpy_async
from npusim.runtime.graph.checking import check_lists
from npusim.runtime.graph.context import NodeContext
from npusim.runtime.graph.model import Operator, Signature, TensorSpec


def check_arity(inputs: Sequence[TensorSpec], count: int) -> None:
    if len(inputs) != count:
        raise InputError(f"it takes {count} input{'s' * (count != 1)}, not {len(inputs)}")


@frozen(kw_only=True)
class _Declared(Operator):
    """An operator whose tensors are stated, since they cannot be worked out from its code."""

    # By default there is one, like the first input.
    outputs: Sequence[TensorSpec] | None = None
    workspaces: Sequence[TensorSpec] = ()
    # If given, the inputs must be these.
    expects: Sequence[TensorSpec] | None = None
    in_place: bool = False
    zeroed: Sequence[int] = ()

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        outputs = inputs[:1] if self.outputs is None else self.outputs
        check_lists(outputs=outputs, workspaces=self.workspaces, expects=self.expects or (), zeroed=self.zeroed)
        for tensor in (*outputs, *self.workspaces, *(self.expects or ())):
            if not isinstance(tensor, TensorSpec):
                raise InputError(f"a tensor is stated as TensorSpec(shape, dtype), not as {tensor!r}")
        if self.expects is not None:
            check_arity(inputs, len(self.expects))
            for position, (given, expected) in enumerate(zip(inputs, self.expects, strict=True)):
                if given != expected:
                    raise InputError(f"input {position} must be {expected}, not {given}")
        return Signature(outputs, self.workspaces, "in_place" if self.in_place else None, self.zeroed)


@frozen
class KernelLaunch(_Declared):
    """`function[blocks](*inputs, *outputs, *workspaces, *args)`."""

    function: Kernel
    blocks: int = 1
    args: Sequence[Any] = ()

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        if not isinstance(self.function, Kernel):
            raise InputError("its function must be a kernel, marked with `asc.jit`")
        if not (isinstance(self.blocks, Integral) and 1 <= self.blocks <= MOST_BLOCKS):
            raise InputError(f"a launch takes from 1 to {MOST_BLOCKS} blocks, not {self.blocks!r}")
        check_lists(args=self.args)
        signature = super().signature(inputs)
        tensors = *inputs, *signature.outputs, *signature.workspaces
        try:
            inspect.signature(self.function).bind(*tensors, *self.args)
        except TypeError as error:
            raise InputError(f"{self.title} gets {len(tensors)} tensors and {len(self.args)} args: {error}") from None
        return signature

    def launch(self, context: NodeContext) -> None:
        self.function[self.blocks, context.stream](*context.inputs, *context.outputs, *context.workspaces, *self.args)

    @property
    def title(self) -> str:
        return str(self.function.name)


@frozen
class Custom(_Declared):
    """`function(context, *args)`, which queues any work on the node's streams."""

    function: Callable[..., object]
    args: Sequence[Any] = ()

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        if isinstance(self.function, Kernel) or not callable(self.function):
            raise InputError("its function must be host code that takes the node's context, and not a kernel")
        check_lists(args=self.args)
        return super().signature(inputs)

    def launch(self, context: NodeContext) -> None:
        self.function(context, *self.args)

    @property
    def title(self) -> str:
        return getattr(self.function, "__name__", "Custom")


@frozen
class Reshape(Operator):
    """The memory of its input under another shape."""

    shape: Sequence[int]

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        check_arity(inputs, 1)
        result = TensorSpec(self.shape, inputs[0].dtype)
        if result.size != inputs[0].size:
            raise InputError(f"{inputs[0]} has {inputs[0].size:,} elements, but {result} has {result.size:,}")
        return Signature([result], aliasing="view")

    def launch(self, context: NodeContext) -> None:
        """A view takes no work."""


@frozen
class Copy(Operator):
    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        check_arity(inputs, 1)
        return Signature(inputs)

    def launch(self, context: NodeContext) -> None:
        memcpy_async(context.outputs[0], context.inputs[0], context.stream)
