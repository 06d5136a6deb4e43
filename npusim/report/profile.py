"""A launch's profile as data, and as text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

import attrs

from npusim.report.findings import Location
from npusim.report.text import WIDTH, short_path

MOST_LINES = 8


@attrs.define
class Cost:
    """Cycles spent at one line. `place.label` says on what."""

    place: Location
    cycles: int
    calls: int


@attrs.define
class Advice:
    """`place.label` says what to change. The gain is that of the launch replayed with the change made."""

    kind: str
    place: Location
    gain_us: float


@attrs.define
class InstructionCost:
    core: int
    name: str
    lane: str
    file: str
    line: int
    calls: int
    cycles: int


@attrs.define
class Profile:
    kernel: str
    chip: str
    is_calibrated: bool
    clock_mhz: int
    time_us: float
    launch_us: float
    # Each pipe's busy cycles over its core's cycles, from 0 to 1, and what limits the launch.
    utilisation: dict[str, float]
    bound: str
    gm_bytes: int
    hbm_gb_per_s: float
    peak_gb_per_s: float
    hot_lines: list[Cost]
    critical_path: list[Cost]
    advice: list[Advice]
    instructions: list[InstructionCost]
    # Per block: its cycles, and then each lane's busy cycles.
    blocks: list[dict[str, int]]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        remark = "" if self.is_calibrated else f"; the {self.chip}'s timing is not calibrated"
        yield f"profile of {self.kernel}: {self.time_us:,.1f} us, of which {self.launch_us:.1f} us launch{remark}"
        yield f"  bound by {self.bound}"
        for lane, share in self.utilisation.items():
            yield f"  {lane:<7}{'#' * round(30 * share):.<30} {share:4.0%}"
        share = self.hbm_gb_per_s / self.peak_gb_per_s
        yield f"  GM     {self.gm_bytes:,} bytes; HBM at {self.hbm_gb_per_s:,.0f} GB/s, {share:.0%} of what it sustains"
        yield from _table("hot lines, by busy cycles over all cores", self.hot_lines)
        yield from _table("critical path, by cycles", self.critical_path)
        yield ""
        for advice in self.advice:
            place, share = advice.place, advice.gain_us / self.time_us
            yield f"advice[{advice.kind}]: saves about {advice.gain_us:,.1f} us ({share:.0%})"
            yield f"  --> {_where(place)}: {place.source.strip()}"
            yield textwrap.fill(place.label, WIDTH, initial_indent="  ", subsequent_indent="  ")
        if not self.advice:
            yield "no advice: none of the changes that npusim knows would save 2%"


def _where(place: Location) -> str:
    return f"{short_path(place.file)}:{place.line}"


def _table(title: str, costs: list[Cost]) -> Iterator[str]:
    total = sum(cost.cycles for cost in costs) or 1
    shown = [cost for cost in costs[:MOST_LINES] if cost.cycles]
    width = max((len(_where(cost.place)) for cost in shown), default=0)
    yield f"\n{title}"
    for cost in shown:
        figures = f"{cost.cycles:>12,} {cost.cycles / total:4.0%} {cost.calls:>8,}x"
        yield f"  {figures}  {_where(cost.place):<{width}}  {cost.place.label}"
