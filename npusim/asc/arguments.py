"""Host arrays as device memory, for the length of one launch."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from npusim import dtypes
from npusim.asc.tensors import GlobalAddress
from npusim.dtypes import Array, DataType
from npusim.errors import InputError
from npusim.machine.gm import FIRST_ADDRESS, Allocation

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


def element_type(name: str, dtype: np.dtype[Any]) -> DataType:
    if dtype not in _TYPES:
        try:
            _TYPES[dtype] = DataType(dtype.name)
        except TypeError as error:
            raise TypeError(f"argument `{name}`: {error}") from None
    return _TYPES[dtype]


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
            buffer, flags, dtype = array, array.flags, element_type(name, array.dtype)
            is_shared = any(np.may_share_memory(array, other) for key, other in arrays.items() if key != name)
            if is_shared or not (flags.c_contiguous and flags.writeable and array.dtype.isnative):
                buffer = np.array(array, array.dtype.newbyteorder("="), order="C")
                self._copies.append((name, array, buffer))
            allocation = Allocation(name, address, buffer, dtype)
            self.allocations.append(allocation)
            self.pointers[name] = GlobalAddress(allocation, dtype)
            address = allocation.next_address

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
