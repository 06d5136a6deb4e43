"""InitOutput and InitGlobalMemory, which fill GM with one value.

The library stages the value in whatever UB is still free. That use of UB is not modelled, but the syncs around it are.
"""

from __future__ import annotations

import numpy as np

from npusim.dtypes import Array
from npusim.errors import NotModelledError
from npusim.isa.decoder import Decoder
from npusim.isa.instruction import declare
from npusim.isa.numbers import converter
from npusim.isa.step import Step
from npusim.isa.transfer import check_global
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core
from npusim.machine.gm import GlobalPlace, GlobalPointer

TYPES = "int16 uint16 int32 uint32 float16 float32"
MOST_ELEMENTS = (1 << 32) - 1


class _Fill(Step):
    def __init__(self, decoder: Decoder, count: int, element: Array, ends_with_barrier: bool) -> None:
        op, table = decoder.op, decoder.cache.table
        op.gm = log.GlobalAccess(decoder.param("gm_workspace_addr"), log.WRITES, count * element.itemsize)
        ops = [op, log.Op(op.name, op.site, log.FENCE, log.V, log.MTE3)]
        ops += [log.Op(op.name, op.site, log.BARRIER, log.MTE3)] * ends_with_barrier
        mode = decoder.cache.mode_number(decoder.modes)
        super().__init__([table.add(one) for one in ops], mode, decoder.faults, "gm_workspace_addr")
        self.count, self.element = count, element

    def issue(self, core: Core, operand: GlobalPointer) -> None:
        allocation, start, size = operand.window.allocation, operand.offset, self.element.itemsize
        check_global(core, self.op, operand, start)
        lo = max(start, start % size)
        inside = max(min(start + self.count * size, allocation.size) - lo, 0) // size * size
        allocation.bytes[lo : lo + inside].view(self.element.dtype)[:] = self.element
        if allocation.marks is not None:
            allocation.marks[lo : lo + inside] = 0
        store, fence, *barrier = self.rows
        for row in fence, store + allocation.logged_address(start), *barrier:
            core.emit(row)
        if len(core.log) >= CHUNK_ROWS:
            core.launch.flush()


def _declare(name: str, dsl_name: str, ends_with_barrier: bool) -> None:
    def form(decoder: Decoder, gm_workspace_addr: GlobalPlace, size: int, value: float = 0) -> Step:
        dtype = gm_workspace_addr.dtype
        decoder.require_types("gm_workspace_addr", dtype)
        if not ends_with_barrier:
            decoder.require_feature("DataCopyPad")  # Without it, the library's InitOutput has an empty body.
        if decoder.modes.atomic:
            raise NotModelledError(f"{name} in an atomic mode is not modelled: call `set_atomic_none()` first")
        count = decoder.in_range("size", 0, MOST_ELEMENTS)
        element = np.array([converter(dtype)(value)]).view(f"u{dtype.size}")
        return _Fill(decoder, count, element, ends_with_barrier) if count else decoder.nothing()

    declare(name, dsl_name, [form], TYPES + " bfloat16" * (not ends_with_barrier), pipe=log.MTE3)


_declare("InitOutput", "init_output", ends_with_barrier=False)
_declare("InitGlobalMemory", "init_global_memory", ends_with_barrier=True)
_declare("Fill", "fill", ends_with_barrier=True)
