"""How the host time to compile and to run a graph grows with its size."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from npusim import Device
from npusim.runtime.graph import Elementwise, Graph, Plan, compile_graph
from npusim.tools.bench import Row

SMALL, LARGE = 1_000, 10_000
LENGTH = 64
# For each node, the two earlier ones that it reads. Node 0 is the input.
Edges = Iterator[tuple[int, int]]


def _chain(nodes: int) -> Edges:
    return ((node, node) for node in range(nodes))


def _fan(nodes: int) -> Edges:
    """Half of the nodes read the input, and the rest join those in pairs."""
    yield from [(0, 0)] * (nodes // 2)
    yield from ((2 * pair + 1, min(2 * pair + 2, nodes // 2 + pair)) for pair in range(nodes - nodes // 2))


def _random(nodes: int) -> Edges:
    choose = random.Random(0).randint
    return ((choose(0, node), choose(0, node)) for node in range(nodes))


def _graph(shape: Callable[[int], Edges], nodes: int) -> Graph:
    graph, larger = Graph(), Elementwise("i,i->i", ["max"])
    graph.input("n0", [LENGTH])
    for node, (left, right) in enumerate(shape(nodes), 1):
        graph.add(f"n{node}", larger, f"n{left}", f"n{right}")
    graph.output(f"n{nodes}")
    return graph


def _run(plan: Plan) -> None:
    x = np.arange(LENGTH, dtype=np.float32)
    with Device():
        (result,) = plan.run(n0=x).outputs.values()
    np.testing.assert_array_equal(result, x)


def rows() -> Iterator[Row]:
    for name, shape in {"chain": _chain, "fan": _fan, "random": _random}.items():
        large, small = (partial(compile_graph, _graph(shape, nodes)) for nodes in (LARGE, SMALL))
        yield Row(f"compile, {name}", large, small, rounds=3)
    yield Row("run, random", partial(_run, large()), partial(_run, small()), rounds=1)
