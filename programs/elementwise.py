"""One kernel for every elementwise formula of two or three strided, permuted or broadcast operands."""

from collections.abc import Sequence
from typing import Any

from npusim import asc, current_device
from npusim.programs.elementwise_formula import Formula, Slot, Step, steps_for, uses_library, work_buffers
from npusim.programs.elementwise_tiling import LANE_BYTES, Nest, Region, Room, Tiling, Transfer, tiling_for
from npusim.programs.tiles import smaller

# The library's routines take their scratch from the UB that no buffer has.
LIBRARY_SCRATCH = 16 * 1024


class Port:
    """An operand's way between GM and UB. It is double buffered."""

    def __init__(self, address: asc.GlobalAddress, pipe: asc.TPipe, position: Any, slot_bytes: int) -> None:
        self.gm, self.queue, self.dtype = asc.GlobalTensor(), asc.TQue(position, 1), address.dtype
        self.gm.set_global_buffer(address)
        pipe.init_buffer(self.queue, 2, slot_bytes)

    def enter(self, transfer: Transfer, is_input: bool) -> None:
        """Get ready for the tiles of a region."""
        layout, size, self.starts = transfer.layout, self.dtype.sizeof(), transfer.starts
        gap = (layout.gm_pitch - layout.length) * size
        self.bursts = asc.DataCopyExtParams(layout.bursts, layout.length * size, *((gap, 0) if is_input else (0, gap)))
        self.padding = asc.DataCopyPadExtParams(self.dtype, True, 0, layout.ub_pitch - layout.length, 0)

    def load(self, offset: int) -> Any:
        tile, gm = self.queue.alloc_tensor(self.dtype), self.gm[offset:]
        asc.data_copy_pad(tile, gm, self.bursts, self.padding)
        for in_ub, in_gm in self.starts[1:]:
            asc.data_copy_pad(tile[in_ub:], gm[in_gm:], self.bursts, self.padding)
        self.queue.enque(tile)
        return self.queue.deque(self.dtype)

    def store(self, offset: int, tile: asc.LocalTensor) -> None:
        self.queue.enque(tile)
        tile, gm = self.queue.deque(self.dtype), self.gm[offset:]
        asc.data_copy_pad(gm, tile, self.bursts)
        for in_ub, in_gm in self.starts[1:]:
            asc.data_copy_pad(gm[in_gm:], tile[in_ub:], self.bursts)
        self.queue.free_tensor(tile)


@asc.jit
def run_tiles(
    start: int, stop: int, region: Region, ports: list[Port], steps: list[Step], tensors: dict[Slot, Any]
) -> None:
    *inputs, result = ports
    for port, transfer in zip(ports, region.transfers, strict=True):
        port.enter(transfer, port is not result)
    slots = [Slot("input", number, port.dtype) for number, port in enumerate(inputs)]
    result_slot, lanes, tensor_at = Slot("result", 0, result.dtype), region.transfers[-1].layout.lanes, tensors.get
    for tile in range(start - region.first, stop - region.first):
        offsets: Sequence[int] = region.bases
        for count, strides in region.grid:
            position, tile = tile % count, tile // count
            offsets = [position * stride + offset for stride, offset in zip(strides, offsets, strict=True)]
        for slot, port, offset in zip(slots, inputs, offsets, strict=False):
            tensors[slot] = port.load(offset)
        tensors[result_slot] = result.queue.alloc_tensor(result.dtype)
        for instruction, operands, constants in steps:
            instruction(*map(tensor_at, operands), *constants, lanes)
        for slot, port in zip(slots, inputs, strict=True):
            port.queue.free_tensor(tensors[slot])
        result.store(offsets[-1], tensors[result_slot])


@asc.jit
def work_tensors(pipe: asc.TPipe, steps: list[Step], lanes: asc.ConstExpr[int]) -> dict[Slot, Any]:
    buffers = [asc.TBuf(asc.TPosition.VECCALC) for _ in asc.static_range(work_buffers(steps))]
    for buffer in buffers:
        pipe.init_buffer(buffer, lanes * LANE_BYTES)
    targets = (step.slots[0] for step in steps)
    return {slot: buffers[slot.number].get(slot.dtype) for slot in targets if slot.role == "work"}


@asc.jit
def load_tables(address: asc.GlobalAddress, queue: asc.TQue, count: asc.ConstExpr[int]) -> Any:
    tables_gm, tables = asc.GlobalTensor(), queue.alloc_tensor(asc.uint32)
    tables_gm.set_global_buffer(address, count)
    asc.data_copy(tables, tables_gm, count)
    queue.enque(tables)
    return queue.deque(asc.uint32)


@asc.jit
def elementwise_kernel(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress | None,
    c: asc.GlobalAddress,
    d: asc.GlobalAddress,
    gather_offsets: Any,
    tiling: asc.ConstExpr[Tiling],
    steps: asc.ConstExpr[list[Step]],
) -> None:
    pipe, (lanes, slot_bytes, gathered) = asc.TPipe(), tiling.buffers
    inputs = [a, c] if b is None else [a, b, c]
    ports = [Port(x, pipe, asc.TPosition.VECIN, size) for x, size in zip(inputs, slot_bytes, strict=False)]
    ports.append(Port(d, pipe, asc.TPosition.VECOUT, slot_bytes[-1]))
    tensors, table_size = work_tensors(pipe, steps, lanes), len(gathered) * lanes
    if gathered:
        table_queue = asc.TQue(asc.TPosition.VECIN, 1)
        pipe.init_buffer(table_queue, 1, table_size * LANE_BYTES)

    first = asc.get_block_idx() * tiling.per_block
    for number, region in enumerate(tiling.regions):
        start, stop = first if first > region.first else region.first, smaller(first + tiling.per_block, region.end)
        if start >= stop:
            continue
        if gathered:
            tables = load_tables(gather_offsets + number * table_size, table_queue, table_size)
            tensors |= {Slot("table", x, asc.uint32): tables[row * lanes :] for row, x in enumerate(gathered)}
        run_tiles(start, stop, region, ports, steps, tensors)
        if gathered:
            table_queue.free_tensor(tables)


def prepare(formula: Formula, nest: Nest) -> tuple[Tiling, list[Step]]:
    """The kernel's last two arguments, for the current device. `gather_offsets` is the tiling's `tables`."""
    chip = current_device().chip
    plain, gathering = (work_buffers(steps_for(formula, inputs)) for inputs in ((), range(len(formula.unary))))
    ub_bytes = chip.reserved_ub - LIBRARY_SCRATCH * uses_library(formula)
    tiling = tiling_for(nest, Room(chip.vector_cores, ub_bytes, (plain, gathering)))
    return tiling, steps_for(formula, tiling.buffers.gathered)
