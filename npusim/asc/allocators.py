"""The ways to get UB besides a TPipe's own queues and TBufs."""

from __future__ import annotations

import ast
import math
from collections.abc import Hashable, Iterable
from functools import lru_cache
from operator import index
from sys import _getframe
from types import FrameType
from typing import Any

from npusim.asc.insert_sync import OrderedCore
from npusim.asc.pipe import Arena, get_tpipe_ptr
from npusim.asc.scalars import number
from npusim.asc.shapes import ShapeInfo
from npusim.asc.system import architecture
from npusim.asc.tensors import LocalTensor, check_dtype, check_position, set_aside
from npusim.chips import Chip
from npusim.dtypes import DataType, uint32
from npusim.errors import NotModelledError
from npusim.isa.enums import Hardware, TPosition
from npusim.machine.core import Core, running
from npusim.machine.frames import is_users
from npusim.machine.ub import NO_SLOT
from npusim.report.faults import Fault, Label
from npusim.report.source import Site


class LocalMemAllocator:
    """A bump pointer from UB address 0, for kernels without a TPipe. It does not round sizes up to 32 bytes."""

    def __init__(self, hard: Hardware = Hardware.UB) -> None:
        if Hardware(hard) is not Hardware.UB:
            raise NotModelledError(f"LocalMemAllocator is modelled for UB only, not for {Hardware(hard).name}")
        self._top = 0

    def get_cur_addr(self) -> Any:
        return number(self._top, uint32)

    def alloc(self, pos: TPosition, data_type: DataType, tile_size: Any) -> LocalTensor:
        """The next `tile_size` elements."""
        core, size = running.core, index(tile_size) * check_dtype(data_type).size
        buffer = set_aside(core, self._top, size, core.cache.site(_getframe(1)))
        self._top = buffer.end
        return LocalTensor.at(buffer.place(buffer.address, buffer.end, data_type), check_position(pos))


def stack_end(chip: Chip) -> int:
    return chip.ub_size - architecture(chip).above_stack


def pop_stack_buffer(dtype: DataType, position: TPosition = TPosition.VECCALC) -> LocalTensor:
    """All the UB above the TPipe's buffers. It is not set aside: the next call gives the same bytes."""
    core, start = running.core, get_tpipe_ptr().top
    site, end = core.cache.site(_getframe(1)), stack_end(core.chip)
    if start >= end:
        message, advice = "PopStackBuffer finds no free UB", "leave room above the buffers of `init_buffer`"
        core.stop(Fault("out-of-memory", "stack", message, [Label(site, f"{start} bytes are in use")], advice))
    buffer = core.cache.buffer(start, end - start, site, None, NO_SLOT)
    return LocalTensor.at(buffer.place(start, end, check_dtype(dtype)), check_position(position))


@lru_cache(maxsize=256)
def _unrolled_variables(site: Site) -> list[str]:
    """The variables of the `static_range` loops around a site."""
    loops = (node for node in site.ancestors() if isinstance(node, ast.For))
    return [ast.unparse(loop.target) for loop in loops if "static_range(" in ast.unparse(loop.iter)]


def _compiled_site(core: Core, frame: FrameType | None) -> Hashable:
    """Where a call is once the compiler has inlined every function and unrolled every `static_range`."""
    path = []
    while frame:
        if is_users(frame):
            site = core.cache.site(frame)
            path.append((site, *(frame.f_locals.get(name) for name in _unrolled_variables(site))))
        frame = frame.f_back
    return tuple(path)


class LocalTensorAuto(LocalTensor):
    """A tensor that the compiler places: one buffer per call in the code, undefined again on each pass of a loop.

    Unless the kernel says `insert_sync=False`, the compiler also writes all its syncs.
    """

    __slots__ = ()

    def __init__(self, dtype: DataType, shape: Any) -> None:
        super().__init__(dtype, None)
        core, frame = running.core, _getframe(1)
        if core.registers.get("insert_sync") is not False:
            OrderedCore.convert(core)
        self.shape_info = ShapeInfo(shape if isinstance(shape, Iterable) else [shape])
        arena = core.registers.get("pipe") or core.registers.setdefault("arena", Arena(core, 0))
        size = math.prod(self.shape_info.dims) * dtype.size
        key = _compiled_site(core, frame), size
        if key not in arena.automatic:
            (arena.automatic[key],) = arena.lay_out(core.cache.site(frame), None, 1, size, False)
        buffer = arena.automatic[key]
        core.ub.forget(buffer.address, buffer.end)
        buffer.scratch = None
        self.raw = buffer.place(buffer.address, buffer.end, dtype)
