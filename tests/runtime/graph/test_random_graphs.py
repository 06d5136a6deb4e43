"""Random graphs, judged by NumPy, by networkx and by the device's own checks."""

import random
from itertools import combinations, pairwise

import attrs
import networkx
import numpy as np
import pytest

import npusim
from npusim.runtime import elementwise, memcpy_async
from npusim.runtime.graph import Copy, Custom, Elementwise, Graph, Request, Reshape, compile_graph, free_space
from npusim.runtime.graph.model import TensorSpec

LENGTHS = 24, 200, 700
FORKING = [Request("stream", "side", required=True), Request("event", required=True)]


def double_each(context):
    for source, target in zip(context.inputs, context.outputs, strict=True):
        elementwise("i,i->i", source, source, ops=["add"], out=target, stream=context.stream)


def copy_on_the_side(context):
    with context.fork() as side:
        memcpy_async(context.workspaces[0], context.inputs[0], side)
        memcpy_async(context.outputs[0], context.workspaces[0], side)


def random_graph(seed, size):
    """The graph, its inputs, and the value of every tensor."""
    rng, graph = random.Random(seed), Graph()
    values = {graph.input(f"x{n}", [n]): np.arange(n, dtype=np.float32) - rng.randrange(n) for n in LENGTHS}
    inputs = dict(values)
    for number in range(size):
        name, recent = f"n{number}", list(values)[-rng.choice([2, 5, 1000]) :]
        a, kind = rng.choice(recent), rng.random()
        options = {
            "stream": rng.choice(["", "", "", "", "", "own"]),
            "after": [rng.choice(recent).split(":")[0]] * (kind < 0.1),
        }
        if kind < 0.4:
            b = rng.choice([other for other in values if values[other].shape == values[a].shape])
            graph.add(name, Elementwise("i,i->i", ["add"], scales=[1, -2]), a, b, **options)
            values[name] = values[a] - 2 * values[b]
        elif kind < 0.6:
            values[graph.add(name, rng.choice([Copy(), Reshape(values[a].shape)]), a, **options)] = values[a]
        elif kind < 0.7:
            side = attrs.evolve(FORKING[0], force_reuse=rng.random() < 0.5, depends_on=[0] * rng.randrange(2))
            operator = Custom(copy_on_the_side, workspaces=[TensorSpec(values[a].shape)])
            values[graph.add(name, operator, a, attached=[side, FORKING[1]], **options)] = values[a]
        else:
            sources = recent[-3:] if rng.random() < 0.3 else rng.choices(recent, k=rng.randint(1, 3))
            outputs = [TensorSpec(values[source].shape) for source in sources]
            options |= {key: rng.random() < 0.6 for key in ("continuous_input", "continuous_output")}
            graph.add(name, Custom(double_each, outputs=outputs, in_place=rng.random() < 0.4), *sources, **options)
            values |= {f"{name}:{n}".removesuffix(":0"): 2 * values[source] for n, source in enumerate(sources)}
    graph.output(*rng.sample(list(values), 3), list(values)[-1])
    return graph, inputs, values


def random_plan(seed, graph):
    policy = ["early", "per_node"][seed % 2]
    return compile_graph(graph, streams=[1, 3, 8][seed % 3], clean_policy=policy, use_notifies=seed % 5 == 0)


def order_of(plan):
    """From the plan's streams and signals alone."""
    order = networkx.DiGraph((signal.sender, signal.receiver) for signal in plan.signals)
    for stream in {step.stream for step in plan.steps}:
        networkx.add_path(order, [step for step in plan.steps if step.stream == stream])
    return order


def users_of(plan):
    """By each tensor that owns memory: the steps that may touch it."""
    users = {name: set() for name, tensor in plan.tensors.items() if not tensor.alias_of}
    for step in plan.steps:
        if step.node is None:
            touched = map(str, plan.graph.outputs)
        else:
            made = [
                name
                for name in plan.tensors
                if step.node in (name, name.rpartition(":")[0]) and name not in plan.graph.nodes.keys() - {step.node}
            ]
            touched = [*map(str, plan.graph.nodes[step.node].inputs), *made]
        for name in touched:
            users[plan.tensors[name].alias_of or name].add(step)
    return users


@pytest.mark.parametrize("seed", range(60))
def test_plans_keep_their_promises(seed, monkeypatch):
    if seed % 4 == 0:
        monkeypatch.setattr(free_space, "MOST_RANGES", 4)
    plan = random_plan(seed, random_graph(seed, 50)[0])
    order = order_of(plan)
    later = {step: networkx.descendants(order, step) for step in order}
    for name, node in plan.graph.nodes.items():
        for source in set(node.predecessors) - plan.inputs.keys():
            assert (name, plan.main_streams[name]) in later[source, plan.main_streams[source]]
        for row in [node.inputs] * node.continuous_input + [plan.graph.outputs_of(name)] * node.continuous_output:
            for left, right in pairwise(plan.tensors[str(port)] for port in row):
                assert right.offset == left.offset + left.size
    for signal in plan.signals:
        assert not any(signal.receiver in later[step] for step in order.successors(signal.sender))
    users = users_of(plan)
    for one, other in combinations(sorted(map(plan.tensors.get, users), key=lambda tensor: tensor.first), 2):
        if one.offset < other.offset + other.size and other.offset < one.offset + one.size:
            assert one.last < other.first
            writers = [
                step for step in users[other.name] if step.node == min(users[other.name], key=plan.steps.index).node
            ]
            assert all(writer in later[user] for user in users[one.name] for writer in writers)
    assert max(tensor.offset + tensor.size for tensor in plan.tensors.values()) == plan.arena_size
    assert plan.arena_size < plan.size_without_reuse


@pytest.mark.parametrize("seed", range(15))
def test_results_are_numpys_and_nothing_is_found(seed):
    graph, inputs, values = random_graph(100 + seed, 30)
    with npusim.Device() as device:
        result = random_plan(seed, graph).run(inputs)
    assert device.report.findings == []
    assert result.outputs.keys() == set(map(str, graph.outputs))
    for name, array in result.outputs.items():
        np.testing.assert_array_equal(array, values[name])


@pytest.mark.parametrize("seed", range(3))
def test_dropping_any_signal_that_carries_data_is_a_stream_race(seed):
    rng, graph = random.Random(seed), Graph()
    names = [graph.input("x", [24])]
    for number in range(10):
        names.append(graph.add(f"n{number}", Elementwise("i,i->i", ["add"]), *rng.choices(names[-4:], k=2)))
    plan = compile_graph(graph)
    needed = [signal for signal in plan.signals if signal.receiver.node]
    assert needed
    for dropped in needed:
        with npusim.Device(on_error="collect") as device:
            broken = attrs.evolve(plan, signals=[signal for signal in plan.signals if signal != dropped])
            broken.run(x=np.ones(24, np.float32))
        assert {finding.kind for finding in device.report.findings} == {"stream-race"}
