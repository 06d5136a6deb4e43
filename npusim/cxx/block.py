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
from npusim.asc.tensors import GlobalAddress, LocalTensor
from npusim.cxx.addresses import AddressSpace
from npusim.cxx.crashes import Crashes, signed
from npusim.cxx.library import site_of
from npusim.cxx.source import CxxSite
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
# Far from the numbers that other variables hold, so that these are not taken for an object.
FIRST_HANDLE = 0x3A5C_0000
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def _stop_block(site: CxxSite, kind: Kind, rule: str, message: str, advice: str) -> NoReturn:
    running.core.stop(Fault(kind, rule, message, [Label(site, "the block stops here")], advice, pipe="PIPE_S"))


def _stop_at_unset(site: CxxSite, tensor: str, advice: str) -> NoReturn:
    _stop_block(site, "bad-parameter", "unset", f"this call uses a {tensor} that has no memory yet", advice)


def _stop_at_stray(site: CxxSite) -> NoReturn:
    message = "this call is given memory that holds no tensor, queue or buffer"
    advice = "check for an index just past the end of an array of them, or a reference to one that is gone"
    _stop_block(site, "out-of-bounds", "stray", message, advice)


class _Objects(dict[int, Any]):
    """GlobalTensors, queues, buffers and so on, by their handles."""

    def __missing__(self, handle: int) -> NoReturn:
        site = site_of(_getframe(1))
        if handle:
            _stop_at_stray(site)
        _stop_at_unset(site, "GlobalTensor", "call its SetGlobalBuffer first")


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
        # The last call that was given a tensor with no memory, which is no fault unless the call needs it.
        self.unset_at: CxxSite | None = None

    def _add(self, tensor: LocalTensor) -> int:
        key = tensor.raw, tensor.slot
        if key not in self._known:
            self._roots.append(self.copy(tensor))
            self._known[key] = len(self._roots)
        return self._known[key]

    def __missing__(self, key: tuple[Any, ...]) -> LocalTensor:
        (handle, offset), dtype = divmod(key[0], 1 << 32), key[1]
        if handle > len(self._roots):
            _stop_at_stray(site_of(_getframe(1)))
        if not handle:
            self.unset_at = site_of(_getframe(1))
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
        self.tensors, self.objects = Tensors(), _Objects()
        # The raw store that has been checked, and whose bytes are in the staging area once C++ has made it.
        self.stores: list[tuple[Allocation, int, int, int]] = []
        self._committed: tuple[Allocation, int, int, int] | None = None
        self._nowhere: dict[Allocation, int] = {}

    def keep(self, value: Any) -> int:
        handle = FIRST_HANDLE + len(self.objects)
        self.objects[handle] = value
        return handle

    def stray(self) -> NoReturn:
        _stop_at_stray(site_of(_getframe(1)))

    def blame_unset(self, site: CxxSite) -> None:
        """For a call that has failed."""
        if self.tensors.unset_at is site:
            _stop_at_unset(site, "LocalTensor", "take it from a queue or a TBuf first, or give it an address")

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
        site = site_of(frame)
        site.is_raw_write = is_write
        pointer = self.pointer(address, self._raw_type(site, address, width))
        allocation, start = pointer.allocation, pointer.offset
        lo, hi = max(start, 0), max(min(start + size, allocation.size), start, 0)
        # Findings count its elements from the start of the array.
        tensor = GlobalAddress(allocation, pointer.dtype, start % width).open(frame)
        elements = range(start // width, (start + size) // width)
        if is_write:
            old = bytes(allocation.view[lo:hi])
            for at in elements:
                write_global(tensor, at, 0, frame)
            if old:
                allocation.view[lo:hi] = old
        else:
            for at in elements:
                read_global(tensor, at, frame)
        staged = address - self.space.start + lo - start
        self.space.staging[staged : staged + hi - lo] = allocation.view[lo:hi]
        return allocation, lo, hi, staged

    def _raw_type(self, site: CxxSite, address: int, width: int) -> DataType:
        """The pointer's own element type if the source tells it, or else the array's."""
        allocation = self.allocations.get(self.space.find(address)[0])
        for known in site.raw_pointer, allocation:
            if known and known.dtype and known.dtype.size == width:
                return known.dtype
        return DataType(f"uint{8 * width}")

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
        _stop_block(site_of(_getframe(2)), kind, "crash", message, advice)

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
