"""Which instruction a finding is about. A finding names a line and a block, and a line may run many times."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from npusim.report.findings import Finding
from npusim.report.trace import Event, Operand

ALIGNMENT = 32
# A race's other side is sought among this many of the latest runs of its line, for this many runs of the finding's.
MOST_PARTNERS, MOST_TRIES = 64, 2000
# How well an instruction fits: it is on the line; its launch has the finding; it shows the fault; beyond doubt.
ON_LINE, IN_LAUNCH, LIKELY, CERTAIN = range(1, 5)


class Numbered(NamedTuple):
    """An event, with its place in its launch and in its core."""

    number: int
    position: int
    event: Event


class Match(NamedTuple):
    fit: int
    task: int
    events: list[Numbered]


def _conflict(one: Operand, other: Operand) -> bool:
    is_shared = one.memory == other.memory and (one.memory == "UB" or one.area == other.area)
    return is_shared and (one.is_write or other.is_write) and one.start < other.end and other.start < one.end


class Anchors:
    """Shown every event in order, it keeps the first that fits each finding best."""

    def __init__(self, findings: list[Finding]) -> None:
        self._findings = findings
        self.best: dict[int, Match] = {}
        self._by_line: dict[tuple[str, int], list[int]] = defaultdict(list)
        self._recent: dict[tuple[str, int], deque[Numbered]] = {}
        self._tries = [0] * len(findings)
        for index, finding in enumerate(findings):
            self._by_line[finding.file, finding.line].append(index)
            if finding.kind.endswith("-race"):
                self._recent.update({line: deque(maxlen=MOST_PARTNERS) for line in self._lines(finding)})
        self.lines = {*self._by_line, *self._recent}

    @staticmethod
    def _lines(finding: Finding) -> list[tuple[str, int]]:
        return [(place.file, place.line) for place in finding.related] or [(finding.file, finding.line)]

    def start_task(self) -> None:
        for recent in self._recent.values():
            recent.clear()

    def see(self, task: int, current: Numbered) -> list[Numbered]:
        """Gives the events that have just become anchors."""
        line, chosen = (current.event.file, current.event.line), []
        for index in self._by_line.get(line, ()):
            known = self.best[index].fit if index in self.best else 0
            if known < CERTAIN and self._findings[index].block in (None, current.event.block):
                fit, events = self._judge(index, current)
                if fit > known:
                    self.best[index] = Match(fit, task, events)
                    chosen += events
        if line in self._recent and current.event.operands:
            self._recent[line].append(current)
        return chosen

    def _judge(self, index: int, current: Numbered) -> tuple[int, list[Numbered]]:
        finding, event = self._findings[index], current.event
        if finding.kind not in event.faults:
            return ON_LINE, [current]
        if finding.kind == "out-of-bounds" and any(operand.is_outside for operand in event.operands):
            return CERTAIN, [current]
        if finding.kind == "misaligned" and any(o.memory == "UB" and o.start % ALIGNMENT for o in event.operands):
            return CERTAIN, [current]
        if finding.kind.endswith("-race") and self._tries[index] < MOST_TRIES:
            self._tries[index] += 1
            if partners := list(self._partners(finding, event)):
                partner = max(partners, key=lambda other: other.event.end)
                return CERTAIN if partner.event.end > event.start else LIKELY, [current, partner]
        return LIKELY if event.operands and not finding.kind.endswith("-race") else IN_LAUNCH, [current]

    def _partners(self, finding: Finding, event: Event) -> Iterator[Numbered]:
        across_cores = finding.kind == "core-race"
        for other in (other for line in self._lines(finding) for other in self._recent[line]):
            operands = [each for each in other.event.operands if each.memory == "GM" or not across_cores]
            if (other.event.block != event.block) == across_cores and any(
                _conflict(mine, theirs) for mine in event.operands for theirs in operands
            ):
                yield other
