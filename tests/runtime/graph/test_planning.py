"""Validation, streams, attached resources and continuous memory, each on a small graph."""

import json

import pytest

from npusim import InputError
from npusim.runtime.graph import (
    Copy,
    Custom,
    Elementwise,
    Graph,
    Port,
    Request,
    RequestV1,
    Reshape,
    RmsNorm,
    TensorSpec,
    compile_graph,
)

VECTOR = TensorSpec([100])


def work(outputs=1, **options):
    return Custom(print, outputs=[VECTOR] * outputs, **options)


def build(*nodes, outputs=()):
    """Each node is (name, operator, inputs) and perhaps its options. There is also an input, x."""
    graph = Graph()
    graph.input("x", [100])
    for name, operator, inputs, *options in nodes:
        graph.add(name, operator, *inputs.split(), **dict(*options))
    graph.output(*outputs)
    return graph


def attaching(*requests_by_node, **options):
    nodes = [(f"n{n}", work(), "x", {"attached": requests} | options) for n, requests in enumerate(requests_by_node)]
    return compile_graph(build(*nodes))


def members(plan):
    return sorted(" ".join(map(str, group.members)) for group in plan.continuous.groups)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("a", Copy(), "c"), ("b", Copy(), "a"), ("c", Copy(), "b")], "cycle `a` -> `b` -> `c` -> `a`"),
        ([("a", Copy(), "x", {"after": ["a"]})], "node `a` depends on itself"),
        ([("gate", Copy(), "x"), ("b", Copy(), "gat")], "node `b`: unknown node `gat`; did you mean `gate`"),
        ([("a", Copy(), "x:1")], "node `a`: there is no `x:1`"),
        ([("a", Copy(), "x x")], "node `a`: it takes 1 input, not 2"),
        ([("a", Reshape([3, 33]), "x")], "node `a`: .* 100 elements, but .* 99"),
        ([("a", Reshape([10, 10]), "x"), ("b", RmsNorm(), "a x")], r"node `b`: the gains .* must be float32\[10\]"),
        ([("a", Reshape([10, 10]), "x"), ("b", Elementwise("ij,j->ij", ["add"]), "a x")], "node `b`: .* extent 10"),
        ([("a", work(expects=[TensorSpec([100], "int32")]), "x")], r"node `a`: input 0 must be int32\[100\]"),
        ([("a", work(2, in_place=True), "x")], "node `a`: each output is the memory of the input"),
        ([("a", work(zeroed=[1]), "x")], "node `a`: `zeroed` lists output 1"),
        ([("x", Copy(), "x")], "two nodes are named `x`"),
        ([("a", work(), "x", {"attached": [Request("stream")]})], r"node `a`: attached\[0\]: a stream needs a name"),
        ([("a", work(), "x", {"attached": [Request("stream", "s", depends_on=[1])]})], "lists input 1"),
        ([("a", work(), "x", {"attached": [RequestV1("notify", "k")]})], "needs a group"),
        ([("a", work(), "x", {"attached": [RequestV1("stream", "k", "g", policy="all")]})], "the only policy"),
        (
            [("a", work(), "x", {"attached": [RequestV1("notify", key, "g", 1024) for key in "abcdefghi"]})],
            "node `a`: no notify is left",
        ),
    ],
)
def test_errors_name_the_node(nodes, message):
    with pytest.raises(InputError, match=message):
        compile_graph(build(*nodes))


DIAMOND = ("a", work(), "x"), ("b", work(), "a"), ("c", work(), "a"), ("d", work(), "a c"), ("e", work(), "b c d")


def test_branches_get_streams_and_implied_signals_are_pruned():
    plan = compile_graph(build(*DIAMOND))
    assert plan.main_streams == {"x": -1, "a": 0, "b": 0, "c": 1, "d": 1, "e": 0}
    assert [(signal.id, signal.sender.node, signal.receiver.node) for signal in plan.signals] == [
        (0, "a", "c"),
        (1, "d", "e"),
    ]
    assert json.loads(json.dumps(plan.to_dict()))["signals"][1]["sender"] == {"node": "d", "stream": 1}


def test_labels_and_limits_on_streams():
    graph = build(*[(f"n{n}", work(), "x", {"stream": "own" * (n in (1, 4))}) for n in range(6)])
    assert list(compile_graph(graph, streams=2).main_streams.values()) == [-1, 0, 1, 2, 0, 1, 2]
    single = compile_graph(graph, single_stream=True)
    assert (set(single.main_streams.values()), single.signals) == ({-1, 0}, [])


@pytest.mark.parametrize("kind", ["event", "notify"])
def test_attached_resources_are_numbered_after_the_ordinary_ones(kind):
    wanted = [Request("stream", "side", required=True), Request(kind, required=True)]
    plan = compile_graph(build(*DIAMOND, ("f", work(), "e", {"attached": wanted})), use_notifies=kind == "notify")
    assert plan.attached["stream"].ids("f") == [2]
    assert plan.signals[-1].sender == ("f", 2) and plan.signals[-1].receiver.node is None
    assert plan.attached[kind].ids("f") == [len(plan.signals)]


def test_keys_do_not_run_together():
    plan = attaching([Request("event", "a", "bc", True)], [Request("event", "ab", "c", True)])
    assert plan.attached["event"].ids("n0") != plan.attached["event"].ids("n1")


@pytest.mark.parametrize(("force_reuse", "ids"), [(False, [[2], [3]]), (True, [[2], [2]])])
def test_only_force_reuse_shares_a_stream_between_main_streams(force_reuse, ids):
    plan = attaching(*[[Request("stream", "side", required=True, force_reuse=force_reuse)]] * 2)
    assert [plan.attached["stream"].ids(name) for name in ("n0", "n1")] == ids


def test_every_request_of_a_node_keeps_its_own_id():
    requests = [
        *(RequestV1("stream", key) for key in "ba"),
        Request("stream", "c", required=True),
        Request("event", "k", "same", True),
        Request("event", "k", "same"),
        Request("event", "unwanted"),
        Request("notify", "k", "same", True),
        RequestV1("notify", "k", "g", count=2, notify_type=7),
    ]
    for plan in attaching(requests), attaching(requests):
        ids = {kind: assignment.ids("n0") for kind, assignment in plan.attached.items()}
        assert ids == {"stream": [2, 1, 3], "event": [3, 3, -1], "notify": [2, 0, 1]}
        assert plan.attached["notify"].notify_types == {0: 7, 1: 7, 2: 0}
    assert attaching(requests, disable_attached=True).attached["stream"].ids("n0") == [-1, -1, -1]


CI, CO = {"continuous_input": True}, {"continuous_output": True}


def test_three_collectives_in_a_row_are_all_managed():
    plan = compile_graph(
        build(("a", work(2), "x", CO), ("b", work(2), "a a:1", CI | CO), ("c", work(2), "b b:1", CI | CO))
    )
    assert members(plan) == ["a a:1", "b b:1", "c c:1"]


def test_a_node_may_head_two_chains():
    nodes = ("a", work(2), "x"), ("p", work(2), "x", CO), ("q", work(2), "x", CO)
    plan = compile_graph(build(*nodes, ("u", work(), "a p", CI), ("v", work(), "a:1 q", CI)))
    assert members(plan) == ["a p p:1", "a:1 q q:1"]


@pytest.mark.parametrize(
    ("rows", "groups"),
    [
        (["a b", "a b"], ["a b"]),
        (["a b", "a c"], ["a b", "u1:copy0 c"]),
        (["a b", "c b"], ["a b", "c u1:copy1"]),
        (["a b", "b a"], ["a b u1:copy1"]),
        (["a a"], ["a u0:copy1"]),
    ],
)
def test_copies_are_inserted_only_for_conflicts(rows, groups):
    users = [(f"u{n}", work(), row, CI) for n, row in enumerate(rows)]
    assert members(compile_graph(build(*[(name, work(), "x") for name in "abc"], *users))) == groups


@pytest.mark.parametrize(
    ("producer", "user", "policy", "rules"),
    [
        (CO, CI, "early", ("out-in", True, False)),
        (CO, CI, "per_node", ("out-in", True, True)),
        ({}, CI, "early", ("in", False, True)),
        ({}, CI, "per_node", ("in", True, True)),
        (CO, {}, "early", ("out", True, True)),
        (CO, {}, "per_node", ("out", True, True)),
    ],
)
def test_the_rules_of_each_scenario_decide_the_lifetimes(producer, user, policy, rules):
    nodes = ("a", work(2), "x", producer), ("b", work(), "a a:1", user), ("c", work(), "b a:1"), ("d", work(), "c")
    plan = compile_graph(build(*nodes), clean_policy=policy)
    (group,) = plan.continuous.groups
    assert (group.scenario.value, group.is_one_block, group.is_reusable) == rules
    assert plan.continuous.needs_allocation(Port("a", 1)) != group.is_one_block
    first = plan.tensors["a"]
    assert (first.first, first.last) == ((1, 3 if group.is_one_block else 2) if group.is_reusable else (-1, 5))


@pytest.mark.parametrize(("policy", "size"), [("early", 3 * 512), ("per_node", 2 * 512)])
def test_a_chain_needs_two_tensors_unless_one_is_zeroed_early(policy, size):
    chain = [(f"n{n}", work(zeroed=[0] * (n == 9)), f"n{n - 1}" if n else "x") for n in range(10)]
    assert compile_graph(build(*chain, outputs=["n9"]), clean_policy=policy).arena_size == size
