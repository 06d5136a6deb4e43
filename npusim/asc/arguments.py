"""A launch's arguments as the kernel sees them: arrays become device memory, and numbers typed scalars."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

import numpy as np

from npusim import dtypes
from npusim.asc.scalars import Scalar, runtime_value
from npusim.asc.struct import Struct
from npusim.asc.tensor_lists import table_words
from npusim.asc.tensors import GlobalAddress
from npusim.dtypes import Array, DataType
from npusim.errors import InputError
from npusim.machine.gm import FIRST_ADDRESS, Allocation
from npusim.machine.log import ARG_MASK

_TYPES: dict[np.dtype[Any], DataType] = {np.dtype(bool): dtypes.bool_}


def host_array(value: Any) -> Array | None:
    """A NumPy array or CPU tensor as an array over the same memory; None for anything else."""
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return None
    if value.dtype is torch.bfloat16:
        return np.asarray(value.detach().view(torch.int16).numpy()).view(dtypes.bfloat16.numpy)
    return np.asarray(value.detach().numpy())


def _element_type(name: str, array: Array) -> DataType:
    if array.dtype not in _TYPES:
        try:
            _TYPES[array.dtype] = DataType(array.dtype.name)
        except TypeError as error:
            raise TypeError(f"argument `{name}`: {error}") from None
    return _TYPES[array.dtype]


class HostMemory:
    """Gives each array argument its own allocation, as pyasc does.

    An array serves as the buffer itself if it can. One that is strided, read-only or shares memory with another is
    copied, and what the kernel changed is copied back.
    """

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.allocations: list[Allocation] = []
        self.pointers: dict[str, GlobalAddress] = {}
        self._copies: list[tuple[str, Array, Array]] = []
        address = FIRST_ADDRESS
        for name, array in arrays.items():
            buffer, flags, dtype = array, array.flags, _element_type(name, array)
            is_shared = any(np.may_share_memory(array, other) for key, other in arrays.items() if key != name)
            if is_shared or not (flags.c_contiguous and flags.writeable and array.dtype.isnative):
                buffer = np.array(array, array.dtype.newbyteorder("="), order="C")
                self._copies.append((name, array, buffer))
            allocation = Allocation(name, address, buffer, dtype)
            self.allocations.append(allocation)
            self.pointers[name] = GlobalAddress(allocation, dtype)
            address = allocation.next_address
        if address > ARG_MASK:
            raise InputError("the arrays of one launch must be under 900 GiB in all")

    def copy_back(self) -> None:
        changes = []
        for name, array, buffer in self._copies:
            bits = f"u{buffer.itemsize}"
            changed = buffer.view(bits) != array.astype(buffer.dtype, copy=False).view(bits)
            if changed.any():
                if not array.flags.writeable:
                    raise InputError(f"the kernel wrote to `{name}`, but that array is read-only")
                changes.append((array, buffer, changed))
        for array, buffer, changed in changes:
            np.copyto(array, buffer, where=changed)


def _by_value(kernel: str, name: str, value: Any) -> Any:
    if not isinstance(value, int | float | np.generic | Scalar | Struct | None):
        raise TypeError(
            f"argument `{name}` of {kernel} is a {type(value).__name__}; a kernel takes NumPy arrays, CPU tensors, "
            "lists of them, numbers and Structs, and other values only in a parameter annotated `asc.ConstExpr`"
        )
    scalar = runtime_value(value)
    if type(value) is int and scalar.raw != value:
        raise InputError(f"argument `{name}` of {kernel} is {value}, but an int becomes int32: pass np.int64({value})")
    return scalar


def _list_members(name: str, value: Any) -> dict[str, Array]:
    """The arrays of an argument that is a list of them; nothing for any other."""
    items = value if isinstance(value, list | tuple) else ()
    members = {f"{name}[{n}]": array for n, item in enumerate(items) if (array := host_array(item)) is not None}
    return members if len(members) == len(items) else {}


def move_to_device(kernel: str, arguments: dict[str, Any], constants: Collection[str]) -> HostMemory:
    """Replace each argument with what the kernel gets for it. Gives the memory behind the pointers."""
    arrays: dict[str, Array] = {}
    tables: dict[str, dict[str, tuple[int, ...]]] = {}
    for name, value in arguments.items():
        if (array := host_array(value)) is not None:
            arrays[name] = array
        elif name in constants:
            continue
        elif members := _list_members(name, value):
            shapes = tables[name] = {member: array.shape for member, array in members.items()}
            arrays |= {name: np.array(table_words([*shapes.values()], [0] * len(shapes)), np.uint64), **members}
        else:
            arguments[name] = _by_value(kernel, name, value)
    memory = HostMemory(arrays)
    for name, shapes in tables.items():
        arrays[name][-len(shapes) :] = [memory.pointers[member].allocation.address for member in shapes]
    arguments.update({name: pointer for name, pointer in memory.pointers.items() if name in arguments})
    return memory


def private_copy(argument: Any) -> Any:
    """An argument as one block gets it. Only a Struct can be changed, so only it is copied."""
    return argument.create_local() if isinstance(argument, Struct) else argument
