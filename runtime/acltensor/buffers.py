"""Arrays as the memory behind tensor descriptors. Nothing here moves an element."""

from __future__ import annotations

from typing import Any

import numpy as np

from npusim.asc.arguments import host_array
from npusim.device import Device, current_device
from npusim.dtypes import Array
from npusim.runtime.acltensor.descriptors import Operand, TensorDescriptor, element_type
from npusim.runtime.acltensor.enums import invalid, not_supported
from npusim.runtime.arrays import DeviceArray, empty
from npusim.runtime.streams import Stream

Buffer = Array | DeviceArray


def as_array(name: str, value: Any) -> Buffer:
    array = value if isinstance(value, DeviceArray) else host_array(value)
    if array is None:
        raise invalid(f"{name} must be a NumPy array, a CPU tensor or a DeviceArray, not {type(value).__name__}")
    return array


def describe(name: str, array: Buffer) -> TensorDescriptor:
    """The array as it lies in memory. One with no axes gets one of extent 1."""
    if isinstance(array, DeviceArray) or array.flags.c_contiguous:
        return TensorDescriptor(array.shape or (1,), array.dtype)
    if any(stride % array.itemsize for stride in array.strides):
        raise not_supported(f"{name}'s strides, {array.strides} bytes, are not whole elements; pass a copy of it")
    return TensorDescriptor(array.shape, array.dtype, [stride // array.itemsize for stride in array.strides])


def buffer_of(name: str, array: Buffer, tensor: TensorDescriptor) -> Buffer:
    """The flat memory that the tensor spans: the start of a contiguous array, or all that lies under a strided one."""
    if element_type(array.dtype) is not tensor.dtype:
        raise invalid(f"{name} is described as {tensor.dtype}, but the array holds {array.dtype}")
    if isinstance(array, DeviceArray) or array.flags.c_contiguous:
        if array.size < tensor.span:
            raise invalid(f"{name} spans {tensor.span} elements, but the array has only {array.size}")
        return array.reshape(-1)[: tensor.span]
    actual = describe(name, array)
    if actual.extents != tensor.extents or not actual.has_strides(tensor.strides):
        raise invalid(
            f"{name} is described with the extents {tensor.extents} and strides {tensor.strides}, but the array has "
            f"{actual.extents} and {actual.strides}; only a contiguous array can serve as a plain buffer"
        )
    ascending = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    return np.lib.stride_tricks.as_strided(ascending, (tensor.span,), (array.itemsize,))


def new_array(shape: tuple[int, ...], dtype: np.dtype[Any], is_on_device: bool) -> Buffer:
    if not is_on_device:
        return np.empty(shape, dtype)
    # The device refuses to allocate no bytes.
    return empty(1, dtype)[:0].reshape(shape) if 0 in shape else empty(shape, dtype)


def device_of(*values: Any) -> Device:
    return next((value.device for value in values if isinstance(value, DeviceArray | Stream)), None) or current_device()


def check_in_place(name: str, source: Buffer, operand: Operand, target: Buffer, output: Operand) -> None:
    """Tiles run in any order, so an input may share device memory with D only element for element."""
    if not (isinstance(source, DeviceArray) and isinstance(target, DeviceArray) and source.device is target.device):
        return
    if max(source.address, target.address) >= min(source.address + source.nbytes, target.address + target.nbytes):
        return
    is_same_place = source.address == target.address and source.dtype.itemsize == target.dtype.itemsize
    if not (is_same_place and output.tensor.has_strides(operand.strides_along(output.modes))):
        raise invalid(f"{name} overlaps D, but not element for element; give D memory of its own")
