"""The memory planner: an offset in one arena for every tensor, with reuse only where the signals make it safe."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from attrs import Factory, define

from npusim.runtime.graph.continuous import CleanPolicy, ContinuousMemory, aligned_size
from npusim.runtime.graph.free_space import FreeSpace
from npusim.runtime.graph.model import Input, Port, TensorSpec
from npusim.runtime.graph.streams import Schedule
from npusim.runtime.graph.validation import TypedGraph

BEFORE_START = -1


class Placement(NamedTuple):
    """Where a tensor lies, and while which nodes that memory is its own.

    `first` and `last` are positions in the plan's nodes: -1 is before all of them, and their number is after all.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    offset: int
    nbytes: int
    size: int  # With padding.
    first: int
    last: int
    alias_of: str | None


def workspace_name(node: str, position: int) -> str:
    return f"{node}:workspace{position}"


@define(eq=False)
class _Block:
    """Tensors that are taken and given back together, each with its name and its offset in the block."""

    size: int
    first: int
    last: int
    writers: list[str]
    users: list[str]
    tensors: list[tuple[str, TensorSpec, int, str | None]] = Factory(list)
    offset: int = 0

    def absorb(self, other: _Block) -> None:
        self.tensors += [(name, tensor, self.size + offset, owner) for name, tensor, offset, owner in other.tensors]
        self.size += other.size
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.writers += other.writers
        self.users += other.users

    def placements(self) -> Iterator[Placement]:
        for name, tensor, offset, owner in self.tensors:
            where = self.offset + offset, tensor.nbytes, aligned_size(tensor)
            yield Placement(name, tensor.shape, tensor.dtype, *where, self.first, self.last, owner)


def _new_block(name: str, tensor: TensorSpec, node: str, first: int, last: int) -> _Block:
    return _Block(aligned_size(tensor), first, last, [node], [node], [(name, tensor, 0, None)])


def _output_blocks(graph: TypedGraph, policy: CleanPolicy) -> dict[Port, _Block]:
    blocks: dict[Port, _Block] = {}
    for position, (name, node) in enumerate(graph.nodes.items()):
        for port in node.inputs:
            block = blocks[graph.owner(port)]
            block.users.append(name)
            block.last = position
        zeroed_early = set(graph.signatures[name].zeroed if policy == "early" else ())
        for port in graph.outputs_of(name):
            if (owner := graph.owner(port)) != port:
                blocks[owner].tensors.append((str(port), graph.tensor(port), 0, str(owner)))
            else:
                first = BEFORE_START if isinstance(node.operator, Input) or port.output in zeroed_early else position
                blocks[port] = _new_block(str(port), graph.tensor(port), name, first, position)
    for port in graph.outputs:
        blocks[graph.owner(port)].last = len(graph.nodes)
    return blocks


def _rows(graph: TypedGraph, continuous: ContinuousMemory, policy: CleanPolicy) -> Iterator[list[_Block]]:
    """The blocks, in lists of those that must lie back to back."""
    blocks = _output_blocks(graph, policy)
    for group in continuous.groups:
        row: list[_Block] = []
        for member in group.members:
            if continuous.needs_allocation(member):
                row.append(blocks.pop(member))
            else:
                row[-1].absorb(blocks.pop(member))
        if not group.is_reusable:
            row[0].first, row[0].last = BEFORE_START, len(graph.nodes)
        yield row
    yield from ([block] for block in blocks.values())
    for position, (name, signature) in enumerate(graph.signatures.items()):
        for number, tensor in enumerate(signature.workspaces):
            yield [_new_block(workspace_name(name, number), tensor, name, position, position)]


def plan_memory(
    graph: TypedGraph, continuous: ContinuousMemory, schedule: Schedule, policy: CleanPolicy
) -> tuple[dict[str, Placement], int]:
    """Every tensor's placement by name, and the size of the arena."""
    starting: dict[int, list[list[_Block]]] = defaultdict(list)
    ending: dict[int, list[_Block]] = defaultdict(list)
    for row in _rows(graph, continuous, policy):
        starting[min(block.first for block in row)].append(row)
        for block in row:
            ending[block.last].append(block)
    space = FreeSpace()
    placements: dict[str, Placement] = {}
    for position in range(BEFORE_START, len(graph.nodes)):
        for row in starting.get(position, ()):
            finished = schedule.finished_before(writer for block in row for writer in block.writers)
            offset = space.take(sum(block.size for block in row), finished)
            for block in row:
                block.offset, offset = offset, offset + block.size
                placements.update((placement.name, placement) for placement in block.placements())
        for block in ending.get(position, ()):
            space.give_back(block.offset, block.size, schedule.last_steps(block.users))
    return placements, space.arena_size
