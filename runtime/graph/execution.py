"""Running a plan. Only its own signals order the streams, so the device's checks verify the plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from npusim.asc.arguments import host_array
from npusim.chips.user_file import unknown
from npusim.device import current_device
from npusim.dtypes import DataType
from npusim.errors import InputError
from npusim.report.findings import Report
from npusim.runtime import DeviceArray, Event, Notify, Stream, empty, memcpy, memset, memset_async
from npusim.runtime.graph.attached import UNASSIGNED
from npusim.runtime.graph.context import NodeContext
from npusim.runtime.graph.memory import workspace_name
from npusim.runtime.graph.model import Kind, Node, Port
from npusim.runtime.graph.streams import END, Step
from npusim.runtime.streams import caller

if TYPE_CHECKING:
    from npusim.runtime.graph.plan import Plan

TIMING_EVENTS = 2
T = TypeVar("T")


class Result(NamedTuple):
    # By name. They are device arrays if any input was one.
    outputs: dict[str, Any]
    # Simulated, from when the inputs are in place.
    time_us: float


def _checked_inputs(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    expected, arrays = plan.inputs, {}
    for name in given.keys() - expected.keys():
        raise InputError(unknown("input", name, expected))
    for name, tensor in expected.items():
        if name not in given:
            raise InputError(f"input `{name}` is missing")
        array = arrays[name] = given[name] if isinstance(given[name], DeviceArray) else host_array(given[name])
        if array is None:
            raise InputError(f"input `{name}` must be an array, not a {type(given[name]).__name__}")
        if (array.shape, array.dtype.name) != (tensor.shape, tensor.dtype):
            raise InputError(f"input `{name}` must be {tensor}, not {array.dtype.name}{list(array.shape)}")
    return arrays


class _Run:
    """One execution, with an arena, streams, events and notifies of its own."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._arena = empty(max(plan.arena_size, 1), np.uint8)
        self._streams = [Stream() for _ in range(plan.attached["stream"].next_id)]
        self._events = [Event() for _ in range(plan.attached["event"].next_id)]
        self._notifies = [Notify() for _ in range(plan.attached["notify"].next_id)]
        self._sent: dict[Step, list[Event | Notify]] = defaultdict(list)
        self._received: dict[Step, list[Event | Notify]] = defaultdict(list)
        carriers = self._events if plan.signal_kind == "event" else self._notifies
        for number, sender, receiver in plan.signals:
            self._sent[sender].append(carriers[number])
            self._received[receiver].append(carriers[number])

    def array(self, name: str | Port) -> DeviceArray:
        """A view of the arena that has the tensor's own bounds."""
        tensor = self._plan.tensors[str(name)]
        return (
            self._arena[tensor.offset : tensor.offset + tensor.nbytes]
            .view(DataType(tensor.dtype))
            .reshape(tensor.shape)
        )

    def prepare(self, inputs: Mapping[str, Any]) -> None:
        """The host does this at once, so every stream starts after it."""
        __tracebackhide__ = True
        for name, array in inputs.items():
            if isinstance(array, DeviceArray):
                array.device.dispatcher.wait_for_users(array.region.memory, caller())
            memcpy(self.array(name), array)
        if self._plan.clean_policy == "early":
            for name, signature in self._plan.graph.signatures.items():
                for output in signature.zeroed:
                    memset(self.array(Port(name, output)), 0)

    def play(self) -> float:
        """Queue every node, wait for the end, and give the microseconds that it took."""
        __tracebackhide__ = True
        last_stream = self._streams[END.stream]
        start = last_stream.record()
        for name, turn in groupby(self._plan.steps, attrgetter("node")):
            steps = list(turn)
            for step in steps:
                for signal in self._received.get(step, ()):
                    signal.wait(self._streams[step.stream])
            if name is not None:
                self._launch(self._plan.graph.nodes[name])
            for step in steps:
                for signal in self._sent.get(step, ()):
                    signal.record(self._streams[step.stream])
        end = last_stream.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000

    def _launch(self, node: Node) -> None:
        __tracebackhide__ = True
        context = self._context(node)
        try:
            self._clean(node, context)
            node.operator.launch(context)
        except InputError as error:
            raise InputError(f"node `{node.name}`: {error}") from error
        except Exception as error:
            error.add_note(f"in node `{node.name}` of the graph")
            raise

    def _clean(self, node: Node, context: NodeContext) -> None:
        """Zero the outputs that need it. Other new tensors become undefined, whatever lay there before."""
        signature = self._plan.graph.signatures[node.name]
        undefined = list(context.workspaces)
        for position, output in enumerate(context.outputs):
            if position in signature.zeroed:
                if self._plan.clean_policy == "per_node":
                    memset_async(output, 0, context.stream)
            elif not signature.aliasing:
                undefined.append(output)
        if undefined:
            context.stream.launch_host_func(_forget, undefined)
        # That has run by now, unless the main stream is held up; then an attached stream may write them first.
        if any(context.attached_streams):
            undefined.clear()

    def _context(self, node: Node) -> NodeContext:
        graph, name = self._plan.graph, node.name
        outputs, workspaces = graph.outputs_of(name), range(len(graph.signatures[name].workspaces))
        return NodeContext(
            name,
            self._streams[self._plan.main_streams[name]],
            list(map(self.array, node.inputs)),
            list(map(self.array, outputs)),
            [self.array(workspace_name(name, position)) for position in workspaces],
            self._span(node.inputs) if node.continuous_input else None,
            self._span(outputs) if node.continuous_output else None,
            self._attached("stream", name, self._streams),
            self._attached("event", name, self._events),
            self._attached("notify", name, self._notifies),
        )

    def _attached(self, kind: Kind, name: str, resources: list[T]) -> list[T | None]:
        return [None if number == UNASSIGNED else resources[number] for number in self._plan.attached[kind].ids(name)]

    def _span(self, ports: Sequence[Port]) -> DeviceArray:
        tensors = [tensor for port in ports if (tensor := self._plan.tensors[str(port)]).nbytes]
        return self._arena[tensors[0].offset : tensors[-1].offset + tensors[-1].nbytes] if tensors else self._arena[:0]


def _forget(arrays: list[DeviceArray]) -> None:
    for memory, offset, size in (array.region for array in arrays if array.size):
        memory.forget(offset, offset + size)


def execute(plan: Plan, given: Mapping[str, Any]) -> Result:
    __tracebackhide__ = True
    inputs = _checked_inputs(plan, given)
    current_device().publish(Report(plans=[plan.to_dict()]))
    run = _Run(plan)
    run.prepare(inputs)
    time_us = run.play()
    outputs = {str(port): run.array(port) for port in plan.graph.outputs}
    if any(isinstance(array, DeviceArray) for array in inputs.values()):
        return Result(outputs, time_us)
    return Result({name: array.copy_to_host() for name, array in outputs.items()}, time_us)
