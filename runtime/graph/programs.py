"""The bundled programs as operators."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from numbers import Real

from attrs import frozen

from npusim.errors import InputError
from npusim.programs import gelu, rms_norm, softmax, transpose
from npusim.programs.tiling import FLOAT_TYPES, MOVED_TYPES, ceil_div, check_countable, split
from npusim.runtime import DeviceArray, Stream
from npusim.runtime.graph.context import NodeContext
from npusim.runtime.graph.continuous import aligned_size
from npusim.runtime.graph.model import Operator, Signature, TensorSpec
from npusim.runtime.graph.operators import check_arity


def _check_type(tensor: TensorSpec, types: Sequence[str]) -> None:
    if tensor.dtype not in types:
        raise InputError(f"its input must be {' or '.join(types)}, not {tensor.dtype}")


def _launch_gelu(stream: Stream, x: DeviceArray, y: DeviceArray) -> None:
    blocks, per_block = split(x.size, 2 * gelu.TILE)
    gelu.gelu_kernel[blocks, stream](x, y, x.size, per_block)


class _RowWise(Operator):
    """Rows do not depend on each other, so they are shared out between the main stream and any attached ones."""

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        check_arity(inputs, 1)
        _check_type(inputs[0], FLOAT_TYPES)
        if not inputs[0].shape:
            raise InputError("its input must have at least one dimension")
        return Signature(inputs)

    def launch(self, context: NodeContext) -> None:
        x, *others = context.inputs
        if not x.size:
            return
        x, y = (array.reshape(-1, x.shape[-1]) for array in (x, context.outputs[0]))
        with ExitStack() as forks:
            sides = [forks.enter_context(context.fork(n)) for n, side in enumerate(context.attached_streams) if side]
            share = ceil_div(len(x), 1 + len(sides))
            for stream, start in zip([context.stream, *sides], range(0, len(x), share), strict=False):
                self._launch_rows(stream, x[start : start + share], y[start : start + share], others)

    @abstractmethod
    def _launch_rows(self, stream: Stream, x: DeviceArray, y: DeviceArray, others: list[DeviceArray]) -> None: ...


@frozen
class Gelu(_RowWise):
    def _launch_rows(self, stream: Stream, x: DeviceArray, y: DeviceArray, others: list[DeviceArray]) -> None:
        _launch_gelu(stream, x, y)


@frozen
class Softmax(_RowWise):
    def _launch_rows(self, stream: Stream, x: DeviceArray, y: DeviceArray, others: list[DeviceArray]) -> None:
        rows, width = x.shape
        blocks, per_block = split(rows)
        softmax.softmax_kernel[blocks, stream](x, y, rows, width, per_block, width > softmax.TILE)


@frozen
class RmsNorm(_RowWise):
    """Its inputs are the rows and their gains."""

    epsilon: float = 1e-6

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        check_arity(inputs, 2)
        x, gamma = inputs
        signature = super().signature([x])
        if gamma != (gains := TensorSpec(x.shape[-1:], x.dtype)):
            raise InputError(f"the gains for {x} must be {gains}, not {gamma}")
        if not (isinstance(self.epsilon, Real) and 0 <= self.epsilon < math.inf):
            raise InputError(f"epsilon must be a finite number that is not negative, not {self.epsilon!r}")
        return signature

    def _launch_rows(self, stream: Stream, x: DeviceArray, y: DeviceArray, others: list[DeviceArray]) -> None:
        rows, width = x.shape
        blocks, per_block = split(rows)
        rms_norm.rms_norm_kernel[blocks, stream](x, *others, y, rows, width, per_block, 1 / width, float(self.epsilon))


@frozen
class Transpose(Operator):
    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        check_arity(inputs, 1)
        _check_type(inputs[0], MOVED_TYPES)
        if len(inputs[0].shape) != 2:
            raise InputError(f"its input must be a matrix, not {inputs[0]}")
        return Signature([TensorSpec(inputs[0].shape[::-1], inputs[0].dtype)])

    def launch(self, context: NodeContext) -> None:
        (x,), (y,) = context.inputs, context.outputs
        if tiles := math.prod(ceil_div(extent, transpose.SIDE) for extent in x.shape):
            blocks, per_block = split(tiles)
            transpose.transpose_kernel[blocks, context.stream](x, y, *x.shape, tiles, per_block)


@frozen
class FusedGelu(Operator):
    """The GELU of several tensors in one launch, which continuous inputs and outputs make possible."""

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        if len(inputs) < 2:
            raise InputError(f"it takes 2 or more inputs, not {len(inputs)}")
        _check_type(inputs[0], FLOAT_TYPES)
        for tensor in inputs:
            _check_type(tensor, [inputs[0].dtype])
        check_countable(
            "the inputs, with their padding,", sum(map(aligned_size, inputs)) // inputs[0].numpy_type.itemsize
        )
        return Signature(inputs, is_continuous=True)

    def launch(self, context: NodeContext) -> None:
        assert context.input_span is not None and context.output_span is not None
        if context.input_span.size:
            dtype = context.inputs[0].dtype
            _launch_gelu(context.stream, context.input_span.view(dtype), context.output_span.view(dtype))
