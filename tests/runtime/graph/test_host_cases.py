"""GE's own cases for attached resources and continuous memory."""

import json

import pytest

from npusim import InputError
from npusim.runtime.graph import Custom, Graph, Port, Request, RequestV1, TensorSpec, compile_graph
from npusim.runtime.graph.attached import assign_attached
from npusim.runtime.graph.continuous import ContinuousMemory, Scenario
from npusim.runtime.graph.model import Node
from support import SHARED, needs_shared

pytestmark = needs_shared


def cases(kind):
    stored = json.loads((SHARED / "spec" / "host-cases.json").read_text("utf-8"))["cases"] if SHARED.is_dir() else []
    return pytest.mark.parametrize(
        "case", [case for case in stored if case["kind"] == kind], ids=lambda case: case["id"]
    )


def requests(kind, node):
    if v1 := node.get("v1"):
        yield RequestV1(kind, v1["key"], node["group"], notify_type=v1.get("type", 0), policy=v1["policy"])
    yield from (RequestV1(entry["type"], entry["key"]) for entry in node.get("v1_list", []))
    yield from (Request(kind, **entry) for entry in node.get("v2", []))


@cases("attached_resource")
def test_attached_resources(case):
    kind, listed, expect = case["input"]["resource"], case["input"]["nodes"], case["expect"]
    nodes = [Node(node["name"], Custom(print), attached=tuple(requests(kind, node))) for node in listed]
    arguments = kind, nodes, {node["name"]: node.get("stream", 0) for node in listed}, case["input"]["first_id"], 100
    if expect.get("error"):
        with pytest.raises(InputError, match="0 in node `relu3` and 1 in node `relu4`"):
            assign_attached(*arguments)
        return
    assignment = assign_attached(*arguments)
    assert assignment.next_id == expect["count"]
    for name, ids in (expect.get("ids", {}) | case.get("derived", {}).get("ids", {})).items():
        assert assignment.ids(name) == ids
    for key, distinct in ("same", 1), ("different", 2):
        for pair in expect.get(key, []):
            assert len({assignment.ids(name)[position] for name, position in map(Port.parse, pair)}) == distinct


def graph_of(given):
    graph = Graph()
    edges = [[Port.parse(end) for end in edge.split(">")] for edge in given["edges"]]
    controls = [edge.split(">") for edge in given.get("control_edges", [])]
    for node in given["nodes"]:
        name = node["name"]
        inputs = [str(source) for source, target in sorted(edges, key=lambda edge: edge[1]) if target.node == name]
        outputs = [TensorSpec([(node["out_bytes"] - 32) // 4]) for _ in range(node["outputs"])]
        graph.add(
            name,
            Custom(print, outputs=outputs, in_place=node.get("ref", False)),
            *inputs,
            after=[source for source, target in controls if target == name],
            continuous_input=node.get("continuous_input", False),
            continuous_output=node.get("continuous_output", False),
        )
    return graph


@cases("continuous_mem")
def test_continuous_memory(case):
    policy = {"0": "early", "1": "per_node"}[case["input"]["atomic_clean_policy"]]
    plan, expect = compile_graph(graph_of(case["input"]), clean_policy=policy), case["expect"] | case["derived"]
    assert len(plan.graph.nodes) == len(case["input"]["nodes"])
    # GE manages this scenario alone, and leaves the other two to its block assigner.
    managed = ContinuousMemory(group for group in plan.continuous.groups if group.scenario is Scenario.OUT_IN)
    assert len(managed.groups) == expect.get("groups", 1)
    for port in map(Port.parse, expect.get("unmanaged", [])):
        assert port not in managed and managed.group_of(port) is None and managed.needs_allocation(port)
    for group in managed.groups:
        tensors = [plan.tensors[str(member)] for member in group.members]
        assert list(group.members) == list(map(Port.parse, expect["order"]))
        assert (list(group.aligned_sizes), group.total_size) == (expect["aligned_sizes"], expect["total_size"])
        assert group.offsets == [tensor.offset - tensors[0].offset for tensor in tensors] == expect["offsets"]
        assert (group.is_one_block, group.is_reusable) == (expect["one_block"], expect["reuse"])
        allocating = list(filter(managed.needs_allocation, group.members))
        assert allocating == list(map(Port.parse, expect["needs_allocation"]))
    for pair in expect.get("must_not_overlap", []):
        low, high = sorted((plan.tensors[str(Port.parse(name))] for name in pair), key=lambda tensor: tensor.offset)
        assert low.offset + low.size <= high.offset
