"""Main streams for the nodes, and the fewest signals between streams that keep every edge."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from npusim.runtime.graph.attached import UNASSIGNED, Assignment
from npusim.runtime.graph.model import Input, Node, Request

NO_STREAM = -1
# For each stream, the index of a step on it. That stands for the step and all before it on the stream.
Clock = dict[int, int]


def assign_streams(nodes: Iterable[Node], most_streams: int, is_single: bool) -> dict[str, int]:
    """A node continues the stream that one of its predecessors has just been put on, or else opens one.

    Once `most_streams` are open they are taken in turn. Each label has a further stream, which no other node joins.
    """
    streams: dict[str, int] = {}
    labelled: dict[str, int] = {}
    # The last node on each unlabelled stream, with the stream that has waited longest for a node first.
    tails: dict[int, str] = {}
    for node in nodes:
        opened = len(labelled) + len(tails)
        if isinstance(node.operator, Input):
            stream = NO_STREAM
        elif node.stream and not is_single:
            stream = labelled.setdefault(node.stream, opened)
        else:
            spare = opened if len(tails) < (1 if is_single else most_streams) else next(iter(tails))
            stream = next((streams[name] for name in node.predecessors if tails.get(streams[name]) == name), spare)
            tails.pop(stream, None)
            tails[stream] = node.name
        streams[node.name] = stream
    return streams


class Step(NamedTuple):
    """A node's turn on one of its streams. The last step, with no node, is the end of the graph."""

    node: str | None
    stream: int


class Signal(NamedTuple):
    """An event or notify that is sent after one step and received before another."""

    id: int
    sender: Step
    receiver: Step


END = Step(None, 0)


def merge_into(clock: Clock, other: Mapping[int, int]) -> None:
    clock.update({stream: index for stream, index in other.items() if index > clock.get(stream, -1)})


class Schedule:
    """The steps of all nodes, the signals between them, and what those guarantee."""

    def __init__(self, nodes: Iterable[Node], main_streams: Mapping[str, int], attached: Assignment) -> None:
        self.steps: list[Step] = []
        self.signals: list[Signal] = []
        # Indices into `steps`, with that of the main stream first. An input has none.
        self.steps_of: dict[str, list[int]] = {}
        # For each step, what it comes after on other streams. Steps share one clock until a signal changes it.
        self._clocks: list[Clock] = []
        self._tails: Clock = {}
        for node in nodes:
            needs = self._needs(node, main_streams[node.name], attached)
            self.steps_of[node.name] = [self._append(Step(node.name, stream), needs[stream]) for stream in needs]
        self._append(END, self._tails.values())

    def _needs(self, node: Node, main_stream: int, attached: Assignment) -> dict[int, list[int]]:
        """For each of the node's streams, the steps that it must wait for."""
        if main_stream == NO_STREAM:
            return {}
        needs = {main_stream: [step for name in node.predecessors for step in self.steps_of[name][:1]]}
        for request, stream in attached.grants.get(node.name, ()):
            if stream != UNASSIGNED:
                positions = request.depends_on if isinstance(request, Request) else ()
                # The value may have been written on any of its producer's streams.
                producers = (self.steps_of[node.inputs[position].node] for position in positions)
                needs.setdefault(stream, []).extend(step for steps in producers for step in steps)
        return needs

    def _append(self, step: Step, needs: Iterable[int]) -> int:
        inherited = clock = self._clocks[self._tails[step.stream]] if step.stream in self._tails else {}
        # Latest first, because waiting for a step is also waiting for all that it waited for.
        for need in sorted(needs, reverse=True):
            sender = self.steps[need]
            if sender.stream != step.stream and need > clock.get(sender.stream, -1):
                self.signals.append(Signal(len(self.signals), sender, step))
                clock = dict(clock) if clock is inherited else clock
                merge_into(clock, self._clocks[need])
                clock[sender.stream] = need
        self._tails[step.stream] = len(self.steps)
        self.steps.append(step)
        self._clocks.append(clock)
        return len(self.steps) - 1

    def finished_before(self, nodes: Iterable[str]) -> Clock:
        """The steps that are sure to have finished before any of these nodes starts, on any of its streams."""
        clocks = (
            self._clocks[step] | {self.steps[step].stream: step - 1} for node in nodes for step in self.steps_of[node]
        )
        common = next(clocks, {})
        for clock in clocks:
            common = {stream: min(index, clock[stream]) for stream, index in common.items() if stream in clock}
        return common

    def last_steps(self, nodes: Iterable[str]) -> Clock:
        """What must have finished for all these nodes to be done."""
        steps = sorted(step for node in nodes for step in self.steps_of[node])
        return {self.steps[step].stream: step for step in steps}
