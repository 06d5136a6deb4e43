"""Continuous memory: tensors that must lie back to back, and the copies that make that possible."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import accumulate, pairwise
from typing import Literal

from attrs import evolve, frozen

from npusim.machine.lanes import BLOCK, round_up
from npusim.runtime.graph.model import Node, Port, Signature, TensorSpec
from npusim.runtime.graph.operators import Copy
from npusim.runtime.graph.validation import TypedGraph

ALIGNMENT = 512
# When outputs that are added to atomically get zeroed: all before the graph starts, or each before its node.
CleanPolicy = Literal["early", "per_node"]


def aligned_size(tensor: TensorSpec) -> int:
    """The bytes that GE sets aside for a tensor."""
    return tensor.nbytes and round_up(round_up(tensor.nbytes, BLOCK) + BLOCK, ALIGNMENT)


class Scenario(Enum):
    IN = "in"  # The inputs of nodes with continuous inputs.
    OUT = "out"  # The outputs of a node with continuous outputs.
    OUT_IN = "out-in"  # Both, joined by the tensors that they have in common.


@frozen
class ContinuousGroup:
    scenario: Scenario
    members: tuple[Port, ...]
    aligned_sizes: tuple[int, ...]
    # Whether the members are taken and given back together, and whether other tensors may use their memory at all.
    is_one_block: bool
    is_reusable: bool

    @property
    def total_size(self) -> int:
        return sum(self.aligned_sizes)

    @property
    def offsets(self) -> list[int]:
        return [0, *accumulate(self.aligned_sizes[:-1])]


class ContinuousMemory:
    """The groups, and queries by the output that owns a tensor's memory."""

    def __init__(self, groups: Iterable[ContinuousGroup]) -> None:
        self.groups = list(groups)
        self._by_member = {member: group for group in self.groups for member in group.members}

    def __contains__(self, port: Port) -> bool:
        return port in self._by_member

    def group_of(self, port: Port) -> ContinuousGroup | None:
        return self._by_member.get(port)

    def needs_allocation(self, port: Port) -> bool:
        """False for a tensor that lies in the block of its group's first member."""
        group = self.group_of(port)
        return group is None or not group.is_one_block or group.members[0] == port


class _Chains:
    """Tensors linked to the ones that lie right after them."""

    def __init__(self) -> None:
        self.following: dict[Port, Port] = {}
        self.preceding: dict[Port, Port] = {}
        self._far_ends: dict[Port, Port] = {}

    def can_link(self, left: Port, right: Port) -> bool:
        if left in self.following or right in self.preceding:
            return self.following.get(left) == right
        return self._far_ends.get(left, left) != right  # Or the chain would become a ring.

    def link(self, left: Port, right: Port) -> None:
        if left not in self.following:
            self.following[left], self.preceding[right] = right, left
            head, tail = self._far_ends.pop(left, left), self._far_ends.pop(right, right)
            self._far_ends[head], self._far_ends[tail] = tail, head

    def leads_astray(self, row: Sequence[Port]) -> list[bool]:
        """For each tensor of a row, whether what must already follow it departs from the rest of the row."""
        astray = [False]
        for right, left in pairwise(reversed(row)):
            astray.append(left in self.following and (astray[-1] or self.following[left] != right))
        return astray[::-1]

    def chain_from(self, head: Port) -> tuple[Port, ...]:
        chain = [head]
        while chain[-1] in self.following:
            chain.append(self.following[chain[-1]])
        return tuple(chain)


def _shared_inputs(graph: TypedGraph) -> set[Port]:
    """The tensors whose value has several users, so that none of those may overwrite it."""
    originals: dict[Port, Port] = {}
    uses = list(graph.outputs)
    for name, node in graph.nodes.items():
        if graph.signatures[name].aliasing == "view":
            sources = (originals.get(port, port) for port in node.inputs)
            originals.update(zip(graph.outputs_of(name), sources, strict=False))
        else:
            uses += node.inputs
    counts = Counter(originals.get(port, port) for port in uses)
    return {port for port in uses if counts[originals.get(port, port)] > 1}


class _Arranger:
    """Rebuilds a graph node by node, with a copy wherever a tensor cannot be what its user needs."""

    def __init__(self, source: TypedGraph) -> None:
        self.graph = TypedGraph(source.outputs)
        self._chains = _Chains()
        self._continuous_inputs: set[Port] = set()
        self._continuous_outputs: set[Port] = set()
        self._shared = _shared_inputs(source)
        for name, node in source.nodes.items():
            self._add(node, source.signatures[name])

    def _add(self, node: Node, signature: Signature) -> None:
        inputs, output_count = list(node.inputs), len(signature.outputs)
        if signature.aliasing == "in_place":
            for position in range(output_count):
                if inputs[position] in self._shared:
                    inputs[position] = self._copy(node, position)
        has_continuous_input = node.continuous_input and len(inputs) > 1
        has_continuous_output = node.continuous_output and output_count > 1
        if has_continuous_input:
            self._line_up(node, inputs, len(inputs))
            self._continuous_inputs.update(map(self.graph.owner, inputs))
        elif has_continuous_output and signature.aliasing:
            self._line_up(node, inputs, output_count)
        self.graph.append(node if tuple(inputs) == node.inputs else evolve(node, inputs=tuple(inputs)), signature)
        if has_continuous_output:
            owners = list(map(self.graph.owner, self.graph.outputs_of(node.name)))
            self._continuous_outputs.update(owners)
            for left, right in pairwise(owners):
                self._chains.link(left, right)

    def _line_up(self, node: Node, inputs: list[Port], count: int) -> None:
        """Chain the first `count` inputs, replacing those that must lie elsewhere by copies."""
        row = [self.graph.owner(port) for port in inputs[:count]]
        for position, is_astray in enumerate(self._chains.leads_astray(row)):
            if is_astray or (position and not self._chains.can_link(row[position - 1], row[position])):
                row[position] = inputs[position] = self._copy(node, position)
            if position:
                self._chains.link(row[position - 1], row[position])

    def _copy(self, user: Node, position: int) -> Port:
        source = user.inputs[position]
        # The colon keeps the name apart from any that a graph can have.
        copy = Node(f"{user.name}:copy{position}", Copy(), (source,), user.after, user.stream)
        self.graph.append(copy, Signature([self.graph.tensor(source)]))
        return Port(copy.name)

    def groups(self, policy: CleanPolicy) -> list[ContinuousGroup]:
        chains = self._chains
        return [
            self._group(chains.chain_from(head), policy) for head in chains.following if head not in chains.preceding
        ]

    def _group(self, members: tuple[Port, ...], policy: CleanPolicy) -> ContinuousGroup:
        scenario = Scenario.OUT_IN
        if self._continuous_outputs.isdisjoint(members):
            scenario = Scenario.IN
        elif self._continuous_inputs.isdisjoint(members):
            scenario = Scenario.OUT
        return ContinuousGroup(
            scenario,
            members,
            tuple(aligned_size(self.graph.tensor(member)) for member in members),
            is_one_block=(scenario, policy) != (Scenario.IN, "early"),
            is_reusable=(scenario, policy) != (Scenario.OUT_IN, "early"),
        )


def arrange(graph: TypedGraph, policy: CleanPolicy) -> tuple[TypedGraph, ContinuousMemory]:
    """The graph with the copies that it needs, and its continuous groups."""
    arranger = _Arranger(graph)
    return arranger.graph, ContinuousMemory(arranger.groups(policy))
