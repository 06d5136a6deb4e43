"""A plan as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from npusim.runtime.graph.attached import UNASSIGNED
from npusim.runtime.graph.memory import Placement
from npusim.runtime.graph.streams import NO_STREAM, Step

if TYPE_CHECKING:
    from npusim.runtime.graph.plan import Plan


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Iterator[str]:
    """Whole numbers go to the right. A Chinese character takes two columns of a terminal."""
    from rich.cells import cell_len

    texts = [header, *([f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*texts, strict=True)]
    is_number = [any(isinstance(row[column], int) for row in rows) for column in range(len(header))]
    for line in texts:
        gaps = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        cells = (gap + text if right else text + gap for text, gap, right in zip(line, gaps, is_number, strict=True))
        yield "  ".join(cells).rstrip()


def _node_rows(plan: Plan) -> Iterator[list[object]]:
    waits: dict[str | None, list[str]] = defaultdict(list)
    sends: dict[str | None, list[str]] = defaultdict(list)

    def label(number: int, step: Step) -> str:
        is_main = step.node is None or step.stream == plan.main_streams[step.node]
        return f"{plan.signal_kind[0]}{number}" + ("" if is_main else f"@{step.stream}")

    for number, sender, receiver in plan.signals:
        sends[sender.node].append(label(number, sender))
        waits[receiver.node].append(label(number, receiver))
    for position, (name, node) in enumerate(plan.graph.nodes.items()):
        stream = plan.main_streams[name]
        attached = ", ".join(
            f"{kind} {' '.join('none' if number == UNASSIGNED else str(number) for number in numbers)}"
            for kind, assignment in plan.attached.items()
            if (numbers := assignment.ids(name))
        )
        signals = " ".join(waits[name]), " ".join(sends[name])
        yield [position, name, node.operator.title, "" if stream == NO_STREAM else stream, *signals, attached]
    yield ["", "(end)", "", 0, " ".join(waits[None]), "", ""]


def _tensor_row(plan: Plan, tensor: Placement) -> list[object]:
    first = "start" if tensor.first < 0 else tensor.first
    last = "end" if tensor.last == len(plan.graph.nodes) else tensor.last
    kind = f"{tensor.dtype}{list(tensor.shape)}"
    return [tensor.name, kind, tensor.offset, tensor.size, f"{first}..{last}", tensor.alias_of or ""]


def _summary(plan: Plan) -> Iterator[str]:
    counts = {kind: assignment.next_id for kind, assignment in plan.attached.items()}
    ordinary = {"stream": max([0, *plan.main_streams.values()]) + 1, plan.signal_kind: len(plan.signals)}
    yield "; ".join(
        f"{plural}: {ordinary.get(kind, 0):,} + {count - ordinary.get(kind, 0):,} attached"
        for plural, (kind, count) in zip(("streams", "events", "notifies"), counts.items(), strict=True)
    )
    separate = plan.size_without_reuse
    saved = separate - plan.arena_size
    yield f"arena: {plan.arena_size:,} bytes; reuse saved {saved:,} of {separate:,} ({saved / max(separate, 1):.0%})"


def describe(plan: Plan) -> Iterator[str]:
    yield from _table(["#", "node", "operator", "stream", "waits for", "sends", "attached"], list(_node_rows(plan)))
    yield ""
    tensors = [_tensor_row(plan, tensor) for tensor in plan.tensors.values()]
    yield from _table(["tensor", "type", "offset", "size", "live", "alias of"], tensors)
    yield ""
    for group in plan.continuous.groups:
        rules = "one block" if group.is_one_block else "a block each", "reusable" if group.is_reusable else "no reuse"
        yield f"continuous ({group.scenario.value}, {', '.join(rules)}): {' | '.join(map(str, group.members))}"
    yield from _summary(plan)
