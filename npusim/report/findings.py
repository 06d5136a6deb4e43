"""What a run found and measured. The attributes are the fields of the JSON report."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal

import attrs

if TYPE_CHECKING:
    from npusim.report.profile import Profile
    from npusim.report.trace import LaunchTrace

SCHEMA = 1

Kind = Literal[
    "misaligned",
    "out-of-bounds",
    "uninitialized-read",
    "pipe-race",
    "core-race",
    "stream-race",
    "thread-race",
    "deadlock",
    "flag-misuse",
    "queue-misuse",
    "out-of-memory",
    "use-after-free",
    "leak",
    "bad-parameter",
    "unsupported",
    "operand-overlap",
    "stale-cache",
    "integer-overflow",
    "not-portable",
]
Severity = Literal["error", "warning"]


@attrs.define
class Location:
    """A labelled stretch of one source line. Columns count characters from 0."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    source: str = ""
    label: str = ""


@attrs.define
class Edit:
    """A suggested change: `old`, which starts at `line` and may be empty, becomes `new`."""

    file: str
    line: int
    old: list[str]
    new: list[str]


@attrs.define
class Finding:
    kind: Kind
    severity: Severity
    message: str
    file: str
    line: int
    count: int = 1
    related: list[Location] = attrs.Factory(list)
    column: int = 0
    # Which of its kind's rules was broken. Repeats of one rule at the same lines fold into one finding.
    rule: str = ""
    function: str = ""
    block: int | None = None
    pipe: str | None = None
    spans: list[Location] = attrs.Factory(list)
    picture: list[str] = attrs.Factory(list)
    notes: list[str] = attrs.Factory(list)
    help: str = ""
    fix: Edit | None = None

    def identity(self) -> Hashable:
        return self.kind, self.rule, self.severity, self.file, self.line, self.column

    def __str__(self) -> str:
        from npusim.report.text import render_finding

        return render_finding(self)


@attrs.define
class LaunchSummary:
    kernel: str
    chip: str
    blocks: int
    instructions: int
    cycles: int
    time_us: float
    # Cycles for which each pipe worked, summed over the cores.
    busy_cycles: dict[str, int] = attrs.Factory(dict)
    # Whether the chip's timing constants come from measurements of it.
    calibrated: bool = True
    profile: Profile | None = None


@attrs.define
class Report:
    findings: list[Finding] = attrs.Factory(list)
    launches: list[LaunchSummary] = attrs.Factory(list)
    # Findings that an `# npusim: ignore[kind]` comment keeps out of `findings`.
    silenced: list[Finding] = attrs.Factory(list)
    # The plans of the graphs that ran, each as `Plan.to_dict` gives it.
    plans: list[dict[str, Any]] = attrs.Factory(list)
    # Its device's traces, from which a page draws the timeline. They are no part of `to_dict`.
    traces: list[LaunchTrace] = attrs.field(factory=list, eq=False, repr=False)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def merge(self, other: Report) -> None:
        """Add another report, folding the findings that this one already has."""
        self.launches += other.launches
        for plan in other.plans:
            if plan not in self.plans:
                self.plans.append(plan)
        for ours, theirs in (self.findings, other.findings), (self.silenced, other.silenced):
            known = {finding.identity(): finding for finding in ours} if theirs else {}
            for finding in theirs:
                if finding.identity() in known:
                    known[finding.identity()].count += finding.count
                else:
                    ours.append(attrs.evolve(finding))

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **attrs.asdict(self, filter=lambda field, _: field.name != "traces")}

    def to_html(self) -> str:
        """One self-contained page. It has a timeline if the report is that of a device with `trace=True`."""
        from npusim.report.html import render_page, save_run

        return render_page(save_run(self))

    def _repr_html_(self) -> str:
        from npusim.report.html import notebook_frame

        return notebook_frame(self)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def __str__(self) -> str:
        from npusim.report.text import render_report

        return render_report(self)
