"""Checking a graph, and putting its nodes in order with the type and shape of every tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from npusim.chips.user_file import unknown
from npusim.errors import InputError
from npusim.runtime.graph.checking import blaming
from npusim.runtime.graph.model import Graph, Node, Port, Signature, TensorSpec

MOST_NAMED_IN_CYCLE = 12


class TypedGraph:
    """Nodes in topological order, with their signatures."""

    def __init__(self, outputs: list[Port]) -> None:
        self.nodes: dict[str, Node] = {}
        self.signatures: dict[str, Signature] = {}
        self.outputs = outputs
        self._owners: dict[Port, Port] = {}

    def append(self, node: Node, signature: Signature) -> None:
        self.nodes[node.name], self.signatures[node.name] = node, signature
        if signature.aliasing:
            self._owners.update(zip(self.outputs_of(node.name), map(self.owner, node.inputs), strict=False))

    def outputs_of(self, name: str) -> list[Port]:
        return [Port(name, output) for output in range(len(self.signatures[name].outputs))]

    def owner(self, port: Port) -> Port:
        """The output whose memory this one is, through any number of ref nodes."""
        return self._owners.get(port, port)

    def tensor(self, port: Port) -> TensorSpec:
        outputs = self.signatures[port.node].outputs
        if port.output >= len(outputs):
            raise InputError(f"there is no `{port.node}:{port.output}`: that node has {len(outputs)} output(s)")
        return outputs[port.output]


def _check_edges(graph: Graph) -> None:
    users = [(f"node `{node.name}`", node.predecessors) for node in graph.nodes.values()]
    for user, names in [*users, ("the graph's outputs", [port.node for port in graph.outputs])]:
        for name in names:
            if name not in graph.nodes:
                raise InputError(f"{user}: {unknown('node', str(name), graph.nodes)}")


def _describe_cycle(edges: Any) -> str:
    import networkx

    loop = next(networkx.selfloop_edges(edges), None)
    knot = loop or next(part for part in networkx.strongly_connected_components(edges) if len(part) > 1)
    start = next(name for name in edges if name in knot)
    last = next(name for name in edges.predecessors(start) if name in knot)
    names = [f"`{name}`" for name in networkx.shortest_path(edges, start, last)]
    shown = names[:MOST_NAMED_IN_CYCLE] + ["..."] * (len(names) > MOST_NAMED_IN_CYCLE)
    return f"node {names[0]} depends on itself, through the cycle {' -> '.join([*shown, names[0]])}"


def _in_order(nodes: Mapping[str, Node]) -> list[Node]:
    """Topological, and otherwise as the nodes were added."""
    import networkx

    edges: Any = networkx.DiGraph()
    edges.add_nodes_from(nodes)
    edges.add_edges_from((source, name) for name, node in nodes.items() for source in node.predecessors)
    positions = {name: position for position, name in enumerate(nodes)}
    try:
        return [nodes[name] for name in networkx.lexicographical_topological_sort(edges, positions.__getitem__)]
    except networkx.NetworkXUnfeasible:
        raise InputError(_describe_cycle(edges)) from None


def _signature(node: Node, inputs: list[TensorSpec]) -> Signature:
    signature = node.operator.signature(inputs)
    outputs = signature.outputs
    if signature.aliasing and [out.nbytes for out in outputs] != [each.nbytes for each in inputs[: len(outputs)]]:
        raise InputError(
            f"each output is the memory of the input at its position, so they must be of one size, but the inputs are "
            f"{', '.join(map(str, inputs)) or 'none'} and the outputs {', '.join(map(str, outputs))}"
        )
    if signature.aliasing and signature.zeroed:
        raise InputError("an output cannot be both in place and zeroed")
    if strays := [output for output in signature.zeroed if output not in range(len(outputs))]:
        raise InputError(f"`zeroed` lists output {strays[0]}, but there are {len(outputs)}, counted from 0")
    return signature


def validate(graph: Graph) -> TypedGraph:
    """Raises InputError, naming the node, for a dangling edge, a cycle or inputs that do not suit an operator."""
    _check_edges(graph)
    typed = TypedGraph(list(dict.fromkeys(graph.outputs)))
    for node in _in_order(graph.nodes):
        with blaming(f"node `{node.name}`"):
            signature = _signature(node, [typed.tensor(port) for port in node.inputs])
        if signature.is_continuous:
            node = evolve(node, continuous_input=True, continuous_output=True)
        typed.append(node, signature)
    with blaming("the graph's outputs"):
        for port in typed.outputs:
            typed.tensor(port)
    return typed
