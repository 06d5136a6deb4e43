"""One kernel for every elementwise formula of two or three strided, permuted or broadcast operands."""

from collections.abc import Sequence
from typing import Any

from npusim import asc, current_device
from npusim.programs.elementwise_formula import Formula, Slot, Step, steps_for, uses_library, work_buffers
from npusim.programs.elementwise_tiling import LANE_BYTES, Nest, Region, Room, Tiling, Transfer, tiling_for
from npusim.programs.tiles import smaller

# The library's routines take their scratch from the UB that no buffer has.
LIBRARY_SCRATCH = 16 * 1024


@asc.jit
def larger(a: int, b: int) -> int:
    return a if a > b else b


class Port:
    """An operand's way between GM and UB. Each move takes it on to the row's next tile."""

    def __init__(self, address: asc.GlobalAddress, role: str, number: int, bytes_before: int) -> None:
        """The inputs share a queue, in whose tensors each has its own part."""
        self.dtype, self.slot, self.is_input = address.dtype, Slot(role, number, address.dtype), role == "input"
        self.bytes_before = bytes_before
        self.whole = self.gm = asc.GlobalTensor()
        self.whole.set_global_buffer(address)

    def enter(self, transfer: Transfer, stride: int) -> None:
        """Get ready for the tiles of a region."""
        layout, size = transfer.layout, self.dtype.sizeof()
        self.more_copies, self.stride, gap = transfer.starts[1:], stride, (layout.gm_pitch - layout.length) * size
        gaps = (gap, 0) if self.is_input else (0, gap)
        self.bursts = asc.DataCopyExtParams(layout.bursts, layout.length * size, *gaps)
        self.padding = asc.DataCopyPadExtParams(self.dtype, True, 0, layout.ub_pitch - layout.length, 0)

    def load(self, shared: asc.LocalTensor) -> asc.LocalTensor:
        gm, tile = self.gm, shared if shared.dtype is self.dtype else shared.reinterpret_cast(self.dtype)
        if self.bytes_before:
            tile = tile[self.bytes_before // self.dtype.size :]
        asc.data_copy_pad(tile, gm, self.bursts, self.padding)
        for in_ub, in_gm in self.more_copies:
            asc.data_copy_pad(tile[in_ub:], gm[in_gm:], self.bursts, self.padding)
        self.gm = gm[self.stride :]
        return tile

    def store(self, tile: asc.LocalTensor) -> None:
        gm = self.gm
        asc.data_copy_pad(gm, tile, self.bursts)
        for in_ub, in_gm in self.more_copies:
            asc.data_copy_pad(gm[in_gm:], tile[in_ub:], self.bursts)
        self.gm = gm[self.stride :]


@asc.jit
def seek(ports: list[Port], region: Region, tile: int) -> None:
    offsets: Sequence[int] = region.bases
    for count, strides in region.grid:
        position, tile = tile % count, tile // count
        offsets = [position * stride + offset for stride, offset in zip(strides, offsets, strict=True)]
    for port, offset in zip(ports, offsets, strict=True):
        port.gm = port.whole[offset:]


@asc.jit
def run_tiles(
    start: int,
    stop: int,
    region: Region,
    ports: list[Port],
    queues: tuple[asc.TQue, asc.TQue],
    steps: list[Step],
    tensors: dict[Slot, Any],
) -> None:
    """Tiles `start` up to `stop` of the region, a row at a time."""
    (*inputs, output), (in_queue, out_queue), (row_length, strides) = ports, queues, region.grid[0]
    lanes, tensor_at, in_type = region.transfers[-1].layout.lanes, tensors.get, inputs[0].dtype
    for port, transfer, stride in zip(ports, region.transfers, strides, strict=True):
        port.enter(transfer, stride)
    for row in range(start - start % row_length, stop, row_length):
        first = larger(row, start)
        seek(ports, region, first)
        for _ in range(first, smaller(row + row_length, stop)):
            sources = in_queue.alloc_tensor(in_type)
            for port in inputs:
                tensors[port.slot] = port.load(sources)
            in_queue.enque(sources)

            sources = in_queue.deque(in_type)
            tensors[output.slot] = result = out_queue.alloc_tensor(output.dtype)
            for instruction, slots, constants in steps:
                instruction(*map(tensor_at, slots), *constants, lanes)
                if len(steps) > 1:  # They pass values through work buffers, and auto-sync may be off.
                    asc.pipe_barrier(asc.PipeID.PIPE_V)
            out_queue.enque(result)
            in_queue.free_tensor(sources)

            result = out_queue.deque(output.dtype)
            output.store(result)
            out_queue.free_tensor(result)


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
    ports = [Port(x, "input", number, sum(slot_bytes[:number])) for number, x in enumerate(inputs)]
    ports.append(Port(d, "result", 0, 0))
    queues = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(queues[0], 2, sum(slot_bytes[:-1]))
    pipe.init_buffer(queues[1], 2, slot_bytes[-1])
    tensors, table_size = work_tensors(pipe, steps, lanes), len(gathered) * lanes
    if gathered:
        table_queue = asc.TQue(asc.TPosition.VECIN, 1)
        pipe.init_buffer(table_queue, 1, table_size * LANE_BYTES)

    first = asc.get_block_idx() * tiling.per_block
    end = first + tiling.per_block
    for number, region in enumerate(tiling.regions):
        if end <= region.first or first >= region.end:
            continue
        if gathered:
            tables = load_tables(gather_offsets + number * table_size, table_queue, table_size)
            tensors |= {Slot("table", x, asc.uint32): tables[row * lanes :] for row, x in enumerate(gathered)}
        start, stop = larger(first, region.first) - region.first, smaller(end, region.end) - region.first
        run_tiles(start, stop, region, ports, queues, steps, tensors)
        if gathered:
            table_queue.free_tensor(tables)


def prepare(formula: Formula, nest: Nest) -> tuple[Tiling, list[Step]]:
    """The kernel's last two arguments, for the current device. `gather_offsets` is the tiling's `tables`."""
    chip = current_device().chip
    plain, gathering = (work_buffers(steps_for(formula, inputs)) for inputs in ((), range(len(formula.unary))))
    ub_bytes = chip.reserved_ub - LIBRARY_SCRATCH * uses_library(formula)
    tiling = tiling_for(nest, Room(chip.vector_cores, ub_bytes, (plain, gathering)))
    return tiling, steps_for(formula, tiling.buffers.gathered)
