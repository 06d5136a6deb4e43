"""`python -m npusim.tools.bench_graph`: how the host time to compile and to run a graph grows with its size."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from npusim import Device
from npusim.runtime.graph import Elementwise, Graph, Plan, compile_graph
from npusim.tools.benchmark import best_times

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


def _run_time(plan: Plan) -> float:
    x, start = np.arange(LENGTH, dtype=np.float32), time.process_time()
    with Device():
        (result,) = plan.run(n0=x).outputs.values()
    np.testing.assert_array_equal(result, x)
    return time.process_time() - start


def main() -> None:
    print(f"{'CPU seconds':<18}{SMALL:>8,}{LARGE:>8,}{'ratio':>7}")
    for name, shape in {"chain": _chain, "fan": _fan, "random": _random}.items():
        compilers = [partial(compile_graph, _graph(shape, nodes)) for nodes in (SMALL, LARGE)]
        compiling = best_times(time.process_time, *compilers)
        running = [_run_time(compiler()) for compiler in compilers]
        for work, (small, large) in {"compile": compiling, "run": running}.items():
            print(f"{f'{name}, {work}':<18}{small:>8.3f}{large:>8.3f}{large / small:>7.1f}", flush=True)


if __name__ == "__main__":
    main()
