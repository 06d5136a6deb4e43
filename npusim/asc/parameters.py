"""A launch's arguments as the kernel sees them: arrays become device memory, and numbers typed scalars."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from npusim.asc.arguments import host_array
from npusim.asc.binding import ArrayHandle, Binding
from npusim.asc.scalars import Scalar, runtime_value
from npusim.asc.struct import Struct
from npusim.asc.tensor_lists import table_words
from npusim.dtypes import Array
from npusim.errors import InputError


def _by_value(kernel: str, name: str, value: Any) -> Any:
    if not isinstance(value, int | float | np.generic | Scalar | Struct | None):
        raise TypeError(
            f"argument `{name}` of {kernel} is a {type(value).__name__}; a kernel takes device or NumPy arrays, "
            "CPU tensors, lists of them, numbers and Structs, and other values only in a parameter annotated "
            "`asc.ConstExpr`"
        )
    scalar = runtime_value(value)
    if type(value) is int and scalar.raw != value:
        raise InputError(f"argument `{name}` of {kernel} is {value}, but an int becomes int32: pass np.int64({value})")
    return private_copy(scalar)  # The launch may run after the host has changed its own.


def _as_array(value: Any) -> Array | ArrayHandle | None:
    return value if isinstance(value, ArrayHandle) else host_array(value)


def list_members(name: str, value: Any) -> dict[str, Array | ArrayHandle]:
    """The arrays of an argument that is a list of them; nothing for any other."""
    items = value if isinstance(value, list | tuple) else ()
    members = {f"{name}[{n}]": array for n, item in enumerate(items) if (array := _as_array(item)) is not None}
    return members if len(members) == len(items) else {}


def move_to_device(kernel: str, arguments: dict[str, Any], constants: Collection[str], stream: Any) -> Binding:
    """Replace each argument with what the kernel gets for it. Gives the memory behind the pointers."""
    arrays: dict[str, Array | ArrayHandle] = {}
    tables: dict[str, tuple[Array, list[str]]] = {}
    for name, value in arguments.items():
        if (array := _as_array(value)) is not None:
            arrays[name] = array
        elif name in constants:
            continue
        elif members := list_members(name, value):
            words = np.array(table_words([array.shape for array in members.values()], [0] * len(members)), np.uint64)
            tables[name] = words, list(members)
            arrays |= {name: words, **members}
        else:
            arguments[name] = _by_value(kernel, name, value)
    binding = Binding(arrays, stream, unseen=tables)
    for words, names in tables.values():
        words[-len(names) :] = [binding.pointers[member].allocation.address for member in names]
    arguments.update({name: pointer for name, pointer in binding.pointers.items() if name in arguments})
    return binding


def private_copy(argument: Any) -> Any:
    """An argument as one block gets it. Only a Struct can be changed, so only it is copied."""
    return argument.create_local() if isinstance(argument, Struct) else argument
