"""Compiling a graph into a plan, which is plain data about streams, signals and memory."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, get_args

from attrs import frozen

from npusim.device import current_device
from npusim.errors import InputError
from npusim.machine.garbage import rarely_collected
from npusim.runtime.graph.attached import Assignment, assign_attached, check_requests
from npusim.runtime.graph.continuous import CleanPolicy, ContinuousMemory, arrange
from npusim.runtime.graph.execution import TIMING_EVENTS, Result, execute
from npusim.runtime.graph.listing import describe
from npusim.runtime.graph.memory import Placement, plan_memory
from npusim.runtime.graph.model import Graph, Input, Kind, TensorSpec
from npusim.runtime.graph.streams import Schedule, Signal, Step, assign_streams
from npusim.runtime.graph.validation import TypedGraph, validate

DEFAULT_STREAMS = 8
# GE's limit for a graph that signals with notifies.
MOST_NOTIFY_SIGNALS = 1024


@frozen(eq=False, repr=False)
class Plan:
    graph: TypedGraph  # With the copies that were inserted.
    main_streams: Mapping[str, int]
    steps: list[Step]
    signals: list[Signal]
    signal_kind: Kind
    attached: Mapping[Kind, Assignment]
    continuous: ContinuousMemory
    clean_policy: CleanPolicy
    tensors: Mapping[str, Placement]
    arena_size: int

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        nodes = self.graph.nodes.values()
        return {node.name: node.operator.tensor for node in nodes if isinstance(node.operator, Input)}

    @property
    def size_without_reuse(self) -> int:
        return sum(tensor.size for tensor in self.tensors.values() if tensor.alias_of is None)

    def run(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> Result:
        """Execute on the current device, and wait for the end."""
        __tracebackhide__ = True
        if not isinstance(inputs, Mapping | None):
            raise InputError("inputs are given by name, as in `run(x=array)`, or in a dictionary")
        return execute(self, {**(inputs or {}), **named})

    def to_dict(self) -> dict[str, Any]:
        """For JSON. A tensor's `first` and `last` are positions in `nodes`."""
        return {
            "nodes": [
                {
                    "name": name,
                    "operator": node.operator.title,
                    "inputs": list(map(str, node.inputs)),
                    "stream": self.main_streams[name],
                    "attached": {kind: assignment.ids(name) for kind, assignment in self.attached.items()},
                }
                for name, node in self.graph.nodes.items()
            ],
            "signals": [
                {"kind": self.signal_kind, "id": number, "sender": sender._asdict(), "receiver": receiver._asdict()}
                for number, sender, receiver in self.signals
            ],
            "tensors": [tensor._asdict() for tensor in self.tensors.values()],
            "continuous": [list(map(str, group.members)) for group in self.continuous.groups],
            "arena_size": self.arena_size,
        }

    def __str__(self) -> str:
        return "\n".join(describe(self))


def _check_supply(needed: int, supply: int, what: str, advice: str) -> None:
    if needed > supply:
        raise InputError(f"the graph needs {needed:,} {what}, and only {supply:,} can be had; {advice}")


@rarely_collected()
def compile_graph(
    graph: Graph,
    *,
    streams: int = DEFAULT_STREAMS,
    single_stream: bool = False,
    use_notifies: bool = False,
    clean_policy: CleanPolicy = "early",
) -> Plan:
    """Check a graph and plan it, within the limits of the current device.

    streams: the most main streams, not counting those with a label.
    single_stream: one main stream for all nodes, labelled or not.
    use_notifies: signal between streams with notifies instead of events.
    """
    if not isinstance(graph, Graph):
        raise InputError(f"a plan is compiled from a Graph, not a {type(graph).__name__}; `load_graph` reads a file")
    if not (isinstance(streams, Integral) and streams >= 1):
        raise InputError(f"a graph needs at least 1 stream, not {streams!r}")
    if clean_policy not in get_args(CleanPolicy):
        raise InputError(f"the clean policy is {' or '.join(get_args(CleanPolicy))}, not {clean_policy!r}")
    for node in graph.nodes.values():
        check_requests(node)
    typed, continuous = arrange(validate(graph), clean_policy)
    nodes, limits = typed.nodes.values(), current_device().dispatcher.limits
    main_streams = assign_streams(nodes, streams, single_stream)
    # The graph ends on stream 0 even if no node has work. The device's default stream is not used.
    main_count, most_streams = max([0, *main_streams.values()]) + 1, limits.streams - 1
    _check_supply(main_count, most_streams, "main streams", "use fewer streams or stream labels")
    attached: dict[Kind, Assignment] = {
        "stream": assign_attached("stream", nodes, main_streams, main_count, most_streams)
    }

    schedule = Schedule(nodes, main_streams, attached["stream"])
    signal_kind: Kind = "notify" if use_notifies else "event"
    supplies: dict[Kind, int] = {"event": limits.events - TIMING_EVENTS, "notify": limits.notifies}
    most_signals = min(MOST_NOTIFY_SIGNALS, limits.notifies) if use_notifies else supplies["event"]
    _check_supply(len(schedule.signals), most_signals, f"{signal_kind} signals", "use fewer streams")
    for kind, supply in supplies.items():
        first_id = len(schedule.signals) if kind == signal_kind else 0
        attached[kind] = assign_attached(kind, nodes, main_streams, first_id, supply)

    tensors, size = plan_memory(typed, continuous, schedule, clean_policy)
    _check_supply(size, limits.memory_size, "bytes of device memory", "make its tensors smaller")
    steps, signals = schedule.steps, schedule.signals
    return Plan(typed, main_streams, steps, signals, signal_kind, attached, continuous, clean_policy, tensors, size)
