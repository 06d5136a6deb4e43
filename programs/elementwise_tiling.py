"""Cuts a strided loop nest into tiles, and says how each operand's part of a tile moves between GM and UB.

A tile is a box of the nest. Each operand moves in its own memory order, in bursts as long as its strides allow. Vector
work follows the result's order in UB, and an input that arrives in another is rearranged by one Gather.
Sizes and strides are in elements, and the last operand is the result.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npusim import InputError
from npusim.dtypes import Array
from npusim.isa.copy import MOST_BURSTS
from npusim.machine.lanes import BLOCK, round_up
from npusim.programs.tiling import ceil_div

Shape = tuple[int, ...]

# Gather's repeat count has 8 bits.
MOST_LANES = 255 * 64
# Another core is not worth starting for less.
LEAST_SHARE = 4096
# Of a work buffer's lanes, and of Gather's offsets.
LANE_BYTES = 4
# What a tiling costs, in units of one lane of vector work. Only the order of magnitude matters.
TILE_COST, COPY_COST, LOAD_BURST_COST, STORE_BURST_COST = 20_000, 4_000, 30, 150
GATHER_LANE_COST, PADDED_ROW_COST = 3, 100


class Operand(NamedTuple):
    strides: Shape
    item_size: int
    # Where its element (0, 0, ...) is in its buffer.
    origin: int = 0
    # A burst may run over short gaps between its elements, which is safe if nothing can be writing there.
    reads_gaps: bool = False


class Nest(NamedTuple):
    extents: Shape
    operands: tuple[Operand, ...]


class Room(NamedTuple):
    cores: int
    ub_bytes: int
    # The formula's work buffers if no input is gathered, and at most if some are.
    work_buffers: tuple[int, int]


class Layout(NamedTuple):
    """An operand's part of a tile: for each point of `loops`, one copy of `bursts` rows of `length` elements."""

    length: int
    bursts: int
    gm_pitch: int
    ub_pitch: int
    # Pairs of an extent and a stride in GM, innermost first.
    loops: tuple[tuple[int, int], ...]
    # By axis of the tile. They have the signs of the strides in GM.
    ub_strides: Shape

    @property
    def copies(self) -> int:
        return math.prod(extent for extent, _ in self.loops)

    @property
    def size(self) -> int:
        return self.copies * self.bursts * self.ub_pitch

    @property
    def lanes(self) -> int:
        return self.size - self.ub_pitch + self.length


class Transfer(NamedTuple):
    layout: Layout
    # Each copy's start in UB, and in GM from the tile's lowest address.
    starts: tuple[tuple[int, int], ...]


class Region(NamedTuple):
    """Tiles `first` up to `end`, which have one shape. Ragged edges are regions of their own."""

    first: int
    end: int
    transfers: tuple[Transfer, ...]
    # By operand, the lowest address of the first tile.
    bases: Shape
    # By axis, the number of tiles and each operand's step between them. The first is the longest, and makes the rows.
    grid: tuple[tuple[int, Shape], ...]


class Buffers(NamedTuple):
    lanes: int
    slot_bytes: Shape
    gathered: Shape


class Tiling(NamedTuple):
    blocks: int
    per_block: int
    regions: tuple[Region, ...]
    buffers: Buffers
    # [region, gathered input, lane]: Gather's byte offsets.
    tables: Array


def backward_reach(extents: Shape, strides: Shape) -> int:
    """How far below element (0, 0, ...) the negative strides lead."""
    return sum((extent - 1) * -stride for extent, stride in zip(extents, strides, strict=True) if stride < 0)


def simplified(nest: Nest) -> Nest:
    """The same elements in the fewest axes: innermost first, in the order and direction of the result's memory."""
    origins = [operand.origin for operand in nest.operands]
    axes: list[tuple[int, Shape]] = []
    columns = zip(*(operand.strides for operand in nest.operands), strict=True)
    for extent, strides in sorted(zip(nest.extents, columns, strict=True), key=lambda axis: abs(axis[1][-1])):
        if strides[-1] < 0:
            origins = [origin + (extent - 1) * stride for origin, stride in zip(origins, strides, strict=True)]
            strides = tuple(-stride for stride in strides)
        if axes and strides == tuple(axes[-1][0] * stride for stride in axes[-1][1]):
            axes[-1] = axes[-1][0] * extent, axes[-1][1]
        elif extent > 1:
            axes.append((extent, strides))
    operands = (
        operand._replace(strides=tuple(strides[number] for _, strides in axes), origin=origins[number])
        for number, operand in enumerate(nest.operands)
    )
    return Nest(tuple(extent for extent, _ in axes), tuple(operands))


def _layout(operand: Operand, tile: Shape) -> Layout:
    block, length, ub_strides = BLOCK // operand.item_size, 1, [0] * len(tile)
    # Axes outside the burst, in chains that each step through GM as one axis would.
    chains: list[tuple[int, int, list[int]]] = []
    for stride, axis in sorted((abs(stride), axis) for axis, stride in enumerate(operand.strides)):
        if not stride or tile[axis] == 1:
            continue
        if not chains and stride <= (round_up(length, block) if operand.reads_gaps else length):
            ub_strides[axis], length = stride, length + (tile[axis] - 1) * stride
        elif chains and stride == chains[-1][0] * chains[-1][1]:
            chains[-1] = chains[-1][0] * tile[axis], chains[-1][1], [*chains[-1][2], axis]
        else:
            chains.append((tile[axis], stride, [axis]))
    chains.sort(key=lambda chain: -chain[0])
    step = ub_pitch = round_up(length, block)
    for _, _, members in chains:
        for axis in members:
            ub_strides[axis], step = step, step * tile[axis]
    (bursts, gm_pitch), *loops = [chain[:2] for chain in chains] or [(1, length)]
    signed = tuple(-step if stride < 0 else step for step, stride in zip(ub_strides, operand.strides, strict=True))
    return Layout(length, bursts, gm_pitch, ub_pitch, tuple(loops), signed)


def _layouts(nest: Nest, tile: Shape) -> list[Layout]:
    return [_layout(operand, tile) for operand in nest.operands]


def _buffers(nest: Nest, shapes: Sequence[Sequence[Layout]]) -> Buffers:
    """What serves tiles of all these shapes."""
    numbers = range(len(nest.operands))
    return Buffers(
        round_up(max(layouts[-1].lanes for layouts in shapes), BLOCK // LANE_BYTES),
        tuple(max(layouts[n].size for layouts in shapes) * nest.operands[n].item_size for n in numbers),
        tuple(n for n in numbers if any(layouts[n].ub_strides != layouts[-1].ub_strides for layouts in shapes)),
    )


def _fits(nest: Nest, shapes: Sequence[Sequence[Layout]], room: Room) -> bool:
    lanes, slot_bytes, gathered = _buffers(nest, shapes)
    used = 2 * sum(slot_bytes) + (len(gathered) + room.work_buffers[bool(gathered)]) * lanes * LANE_BYTES
    bursts = max(layout.bursts for layouts in shapes for layout in layouts)
    return used <= room.ub_bytes and lanes <= MOST_LANES and bursts <= MOST_BURSTS


def _cost(nest: Nest, tile: Shape, room: Room) -> float:
    """Of covering the nest with such tiles; infinite if one is too large for UB or for a core's share."""
    *inputs, result = layouts = _layouts(nest, tile)
    share = max(LEAST_SHARE, ceil_div(math.prod(nest.extents), room.cores))
    if math.prod(tile) > share or not _fits(nest, [layouts], room):
        return math.inf
    cost = TILE_COST + result.copies * (COPY_COST + result.bursts * STORE_BURST_COST) + result.size
    for layout in inputs:
        cost += layout.copies * (COPY_COST + layout.bursts * LOAD_BURST_COST) + layout.size
        if layout.ub_strides != result.ub_strides:
            padded_rows = layout.copies * layout.bursts * (layout.length < layout.ub_pitch)
            cost += result.size * GATHER_LANE_COST + padded_rows * PADDED_ROW_COST
    return cost * math.prod(map(ceil_div, nest.extents, tile))


def _grown(nest: Nest, tile: Shape, room: Room) -> Iterator[tuple[float, Shape]]:
    """Along each axis, the longest next step that fits, and its cost."""
    for axis, (side, extent) in enumerate(zip(tile, nest.extents, strict=True)):
        # Sides that fill whole blocks leave no padding between rows.
        multiple = 16 if side >= 32 else 1
        longer = [extent] * (extent <= 4 * side) + [side + round_up(ceil_div(side, n), multiple) for n in (1, 2, 4, 8)]
        for new_side in dict.fromkeys(length for length in longer if side < length <= extent):
            larger = (*tile[:axis], new_side, *tile[axis + 1 :])
            if (cost := _cost(nest, larger, room)) < math.inf:
                yield cost, larger
                break


def _traded(nest: Nest, tile: Shape, room: Room) -> Iterator[tuple[float, Shape]]:
    """The tiles that give up half or three quarters of one side for as much more of another."""
    for (shorter, longer), factor in itertools.product(itertools.permutations(range(len(tile)), 2), (2, 4)):
        if tile[shorter] > 1 and tile[longer] < nest.extents[longer]:
            sides = [*tile]
            sides[shorter] = ceil_div(tile[shorter], factor)
            sides[longer] = min(tile[longer] * factor, nest.extents[longer])
            yield _cost(nest, tuple(sides), room), tuple(sides)


def _candidates(nest: Nest, room: Room) -> Iterator[Shape]:
    """Tiles from the cheapest on. One element grows along the axis where that saves most, and then sides are traded."""
    if _cost(nest, nest.extents, room) < math.inf:
        yield nest.extents
    tile = (1,) * len(nest.extents)
    chain = [(_cost(nest, tile, room), tile)]
    while options := list(_grown(nest, chain[-1][1], room)):
        cost, size = chain[-1][0], math.prod(chain[-1][1])
        chain.append(max(options, key=lambda option: math.log(cost / option[0], math.prod(option[1]) / size)))
    best = min(chain)
    while (option := min([best, *_traded(nest, best[1], room), *_grown(nest, best[1], room)]))[0] < best[0]:
        chain.append(best := option)
    yield from (tile for _, tile in sorted(chain))


def _parts(extents: Shape, tile: Shape) -> Iterator[tuple[Shape, ...]]:
    """For each region: its corner, the shape of its tiles, and their numbers."""
    choices = []
    for extent, side in zip(extents, tile, strict=True):
        whole, rest = divmod(extent, side)
        choices.append([(0, side, whole)] + [(whole * side, rest, 1)] * bool(rest))
    for part in itertools.product(*choices):
        yield tuple(tuple(axis[field] for axis in part) for field in range(3))


def _points(extents: Sequence[int], strides: Sequence[int]) -> Array:
    """The offset of every point of a box, with the first axis running fastest."""
    offsets = np.zeros(1, np.int64)
    for extent, stride in zip(extents, strides, strict=True):
        offsets = (np.arange(extent)[:, None] * stride + offsets).ravel()
    return offsets


def _transfer(layout: Layout) -> Transfer:
    in_gm = _points([extent for extent, _ in layout.loops], [stride for _, stride in layout.loops])
    return Transfer(layout, tuple(zip(itertools.count(0, layout.bursts * layout.ub_pitch), in_gm.tolist())))


def _region(nest: Nest, first: int, corner: Shape, tile: Shape, counts: Shape) -> Region:
    bases = tuple(
        origin + sum(map(math.prod, zip(corner, strides, strict=True))) - backward_reach(tile, strides)
        for strides, _, origin, _ in nest.operands
    )
    axes = [
        (count, tuple(operand.strides[axis] * tile[axis] for operand in nest.operands))
        for axis, count in enumerate(counts)
        if count > 1
    ]
    grid = tuple(sorted(axes, key=lambda axis: -axis[0])) or ((1, (0,) * len(bases)),)
    return Region(first, first + math.prod(counts), tuple(map(_transfer, _layouts(nest, tile))), bases, grid)


def _tables(nest: Nest, tile: Shape, buffers: Buffers) -> Array:
    """The lanes that pad the result's rows take the input's first element."""
    tables, layouts = np.zeros((len(buffers.gathered), buffers.lanes), np.uint32), _layouts(nest, tile)
    for table, number in zip(tables, buffers.gathered, strict=True):
        strides = layouts[number].ub_strides
        sources = _points(tile, strides) + backward_reach(tile, strides)
        table[_points(tile, layouts[-1].ub_strides)] = sources * nest.operands[number].item_size
    return tables


@functools.lru_cache(maxsize=64)
def tiling_for(nest: Nest, room: Room) -> Tiling:
    """The nest must have elements, and no two of the result's may share an address."""
    nest = simplified(nest)
    for tile in _candidates(nest, room):
        parts = list(_parts(nest.extents, tile))
        shapes = [_layouts(nest, shape) for _, shape, _ in parts]
        if _fits(nest, shapes, room):
            break
    else:
        raise InputError(f"the chip's UB leaves {room.ub_bytes} bytes, which is too small for an elementwise tile")
    regions: list[Region] = []
    for part in parts:
        regions.append(_region(nest, regions[-1].end if regions else 0, *part))
    buffers, per_block = _buffers(nest, shapes), ceil_div(regions[-1].end, room.cores)
    tables = np.stack([_tables(nest, shape, buffers) for _, shape, _ in parts])
    return Tiling(ceil_div(regions[-1].end, per_block), per_block, tuple(regions), buffers, tables)
