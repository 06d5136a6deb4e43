"""One block of a C++ kernel: the Python objects behind its handles, and what its compiled code does on its own."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from sys import _getframe
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from npusim import dtypes
from npusim.asc.pipe import TBuf, TBufPool
from npusim.asc.queues import TQueBind
from npusim.asc.shapes import ShapeInfo
from npusim.asc.tensor_lists import ListTensorDesc
from npusim.asc.tensors import GlobalAddress, GlobalTensor, LocalTensor
from npusim.cxx.addresses import AddressSpace
from npusim.cxx.crashes import Crashes, signed
from npusim.cxx.library import site_of
from npusim.dtypes import DataType
from npusim.errors import InputError, NotModelledError
from npusim.isa.group_barrier import GroupBarrier
from npusim.isa.scalar_access import read_global, write_global
from npusim.isa.transpose import ADDRESSED
from npusim.machine.core import running
from npusim.machine.gm import Allocation
from npusim.report.faults import Fault, Label
from npusim.report.findings import Kind
from npusim.report.source import RECEIVER

MOST_SHORT_CUTS = 1024
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class _Handles(dict[LocalTensor, int]):
    """A short cut for the tensor objects that queues hand out again and again."""

    def __init__(self, add: Callable[[LocalTensor], int]) -> None:
        self._add = add

    def __missing__(self, tensor: LocalTensor) -> int:
        handle = self._add(tensor)
        if tensor.slot and len(self) < MOST_SHORT_CUTS:
            self[tensor] = handle
        return handle


class Tensors(dict[tuple[Any, ...], LocalTensor]):
    """LocalTensors, by C++'s word for them (a handle above a byte offset) and their element type."""

    def __init__(self) -> None:
        self._roots: list[LocalTensor] = []
        self._known: dict[Hashable, int] = {}
        self.handles = _Handles(self._add)

    def _add(self, tensor: LocalTensor) -> int:
        key = tensor.raw, tensor.slot
        if key not in self._known:
            self._roots.append(self.copy(tensor))
            self._known[key] = len(self._roots)
        return self._known[key]

    def __missing__(self, key: tuple[Any, ...]) -> LocalTensor:
        (handle, offset), dtype = divmod(key[0], 1 << 32), key[1]
        if not 0 < handle <= len(self._roots):
            return LocalTensor(dtype)
        root = self._roots[handle - 1]
        place = root.raw.buffer.place(root.raw.address + signed(offset, 32), root.raw.end, dtype)
        self[key] = LocalTensor.at(place, root.position, root.slot)
        return self[key]

    def copy(self, tensor: LocalTensor, shape: ShapeInfo | None = None) -> LocalTensor:  # type: ignore[override]
        return LocalTensor.at(tensor.raw, tensor.position, tensor.slot, shape) if tensor.raw else tensor

    def resized(self, tensor: LocalTensor, size: int) -> int:
        tensor = self.copy(tensor)
        tensor.set_buffer_len(size)
        return self._add(tensor)


class _TensorList(ListTensorDesc):
    """Its table holds the addresses that C++ has."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self._block = block

    def _word(self, frame: FrameType, at: int) -> int:
        word = super()._word(frame, at)
        pointer = self._block.pointer(word, dtypes.uint8)
        return pointer.allocation.address + pointer.offset if pointer.allocation.address else word


class Block(Crashes):
    subject = "the kernel"

    def __init__(self, space: AddressSpace, allocations: Mapping[Hashable, Allocation]) -> None:
        self.space, self.allocations = space, allocations
        # Handle 0 is a GlobalTensor that points nowhere yet.
        self.tensors, self.objects = Tensors(), list[Any]([GlobalTensor()])
        # The raw store that has been checked, and whose bytes are in the staging area once C++ has made it.
        self.stores: list[tuple[Allocation, int, int, int]] = []
        self._committed: tuple[Allocation, int, int, int] | None = None
        self._nowhere: dict[Allocation, int] = {}

    def keep(self, value: Any) -> int:
        self.objects.append(value)
        return len(self.objects) - 1

    def tensor_list(self) -> ListTensorDesc:
        return _TensorList(self)

    def group_barrier(self, workspace: GlobalAddress, arrivers: int, waiters: int) -> GroupBarrier:
        return GroupBarrier(workspace.allocation, workspace.offset, arrivers, waiters)

    def leave_pipe(self) -> None:
        """In C++ a new TPipe just takes over from the one before it."""
        running.core.registers["pipe"] = None

    def place_buffer(self, pool: TBufPool, target: TBuf | TQueBind, number: int, address: int, size: int) -> None:
        """For a pool class of the kernel's own, which chooses each buffer's address."""
        top, pool.top = pool.top, address
        buffers = pool.lay_out(site_of(_getframe(1)), RECEIVER, 1, size, isinstance(target, TQueBind))
        pool.top = top
        if isinstance(target, TBuf):
            (target.buffer,) = buffers
            return
        target.attach([*(slot.buffer for slot in target.slots[:number]), *buffers])
        if target not in pool.queues:
            pool.queues.append(target)

    def pointer(self, address: int, dtype: DataType) -> GlobalAddress:
        """Kernels may form a pointer to no device memory, such as an absent input; any access to it is reported."""
        key, offset = self.space.find(address)
        if key in self.allocations:
            allocation = self.allocations[key]
            if allocation.dtype is dtypes.uint8 and not allocation.size % dtype.size:
                allocation.dtype = dtype  # aclrtMalloc gives bytes, but findings should count the kernel's elements.
            return GlobalAddress(allocation, dtype, offset)
        name = f"{address:#x}, which is no device memory" if address else "nullptr"
        nowhere = Allocation(name, 0, np.empty(0, np.uint8), dtype)
        self._nowhere[nowhere] = address
        return GlobalAddress(nowhere, dtype)

    def address(self, pointer: GlobalAddress) -> int:
        starts = (self.space.addresses[key] for key, each in self.allocations.items() if each is pointer.allocation)
        return next(starts, self._nowhere.get(pointer.allocation, 0)) + pointer.offset

    def _stage(self, address: int, size: int, frame: FrameType, is_write: bool) -> tuple[Allocation, int, int, int]:
        """Check and log a raw access as the scalar unit's, and put the bytes that are there where C++ points."""
        width = min(size & -size, 8)
        pointer = self.pointer(address, DataType(f"uint{8 * width}"))
        allocation, start = pointer.allocation, pointer.offset
        # Findings count its elements from the start of the array.
        tensor = GlobalAddress(allocation, pointer.dtype, start % width).open(frame)
        for at in range(start // width, (start + size) // width):
            if is_write:
                old = allocation.view[max(tensor.offset + at * width, 0) :][:width]
                write_global(tensor, at, int.from_bytes(old, "little"), frame)
            else:
                read_global(tensor, at, frame)
        lo, hi = max(start, 0), max(min(start + size, allocation.size), start, 0)
        staged = address - self.space.start + lo - start
        self.space.staging[staged : staged + hi - lo] = allocation.view[lo:hi]
        return allocation, lo, hi, staged

    def load(self, address: int, size: int) -> None:
        frame = _getframe(1)
        # For `*to = *from` of a struct, the compiler announces the store and then the load before it does either.
        if self._committed and self._committed[2] - self._committed[1] == size > 8:
            self.stores.append(self._committed)
        self._committed = None
        self._stage(address, size, frame, False)

    def store(self, address: int, size: int) -> None:
        self.stores.append(self._stage(address, size, _getframe(1), True))

    def commit(self, is_before_load: bool = False) -> None:
        allocation, lo, hi, staged = store = self.stores.pop()
        self._committed = store if is_before_load else None
        if lo < hi:
            allocation.view[lo:hi] = self.space.staging[staged : staged + hi - lo]

    def read_tiling(self, address: int, target: int, size: int) -> int:
        """Copy the bytes. Gives -1, where a launch from Python may give the position of a dict instead."""
        pointer = self.pointer(address, dtypes.uint8)
        data = pointer.allocation.view[pointer.offset :][:size].tobytes()
        if pointer.offset < 0 or len(data) < size:
            raise InputError(f"the tiling struct has {size} bytes, but `{pointer.allocation.name}` has {len(data)}")
        ctypes.memmove(target, data, size)
        return -1

    def tiling_key(self) -> int:
        raise NotModelledError("a launch with <<<...>>> has no tiling key: launch this kernel with npusim.load")

    def overflow(self, operation: int, bits: int, left: int, right: int) -> None:
        left, right, sign = signed(left, bits), signed(right, bits), chr(operation)
        exact = _OPERATIONS[sign](left, right)
        message = f"{left} {sign} {right} overflows int{bits}: it is {exact}, but the device gets {signed(exact, bits)}"
        cure = "compute it in 64 bits: cast an operand to int64_t" if bits < 64 else "keep the values smaller"
        self._undefined("signed overflow", message, f"{cure}; if wrapping is meant, use an unsigned type")

    def bad_shift(self, bits: int, count: int) -> None:
        message = f"a {bits}-bit integer is shifted by {signed(count, 64)}, but the count must be from 0 to {bits - 1}"
        cure = "shift a 64-bit value, such as `1ULL`" if bits <= count < 64 else "handle this count on its own"
        self._undefined("such a shift", message, cure)

    def bad_cast(self, float_bits: int, word: int, bits: int, is_signed: int) -> None:
        value = np.uint64(word).astype(f"uint{float_bits}").view(f"float{float_bits}")
        message = f"{value:g} is converted to {'' if is_signed else 'u'}int{bits}, which cannot hold it"
        self._undefined("such a conversion", message, "clamp the value first, or convert it to a type that holds it")

    def _undefined(self, what: str, message: str, advice: str) -> None:
        site = site_of(_getframe(2))
        labels = [Label(site, f"{what} is undefined in C++")]
        running.core.report((what, site), partial(Fault, "integer-overflow", "scalar", message, labels, advice))

    def _stop(self, kind: Kind, message: str, advice: str) -> NoReturn:
        labels = [Label(site_of(_getframe(2)), "the block stops here")]
        running.core.stop(Fault(kind, "crash", message, labels, advice, pipe="PIPE_S"))

    def low_access(self, address: int) -> NoReturn:
        if running.core.registers.get(ADDRESSED):
            raise NotModelledError(
                "reading or writing UB through a raw pointer is not modelled: use GetValue or SetValue"
            )
        self._stop("out-of-bounds", f"the kernel uses a null pointer (address {address:#x})", "check where it is set")

    def exit(self, status: int) -> NoReturn:
        self._stop("bad-parameter", "the kernel calls exit, which the device does not have", "return from the kernel")

    def tick(self) -> None:
        """A long stretch of C++ comes by here, which lets Python deliver an interrupt or the time limit."""
