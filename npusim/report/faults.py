"""From a check's description of a fault to a folded finding."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import attrs

from npusim.report.findings import Edit, Finding, Kind, Report, Severity
from npusim.report.silencing import unknown_kinds
from npusim.report.source import Param, Site


class Label(NamedTuple):
    """Words to show under an argument, or under a whole call."""

    site: Site
    text: str
    param: Param | None = None


@attrs.define
class Fault:
    """A check's account of one occurrence. The first label is where it happened."""

    kind: Kind
    rule: str
    message: str
    labels: Sequence[Label]
    help: str
    notes: Sequence[str] = ()
    picture: Sequence[str] = ()
    fix: Edit | None = None
    pipe: str | None = None
    severity: Severity = "error"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class Collector:
    """The findings of one launch. Only the first occurrence of each is described; the rest are counted."""

    def __init__(self) -> None:
        self.report = Report()
        self._by_key: dict[Hashable, Finding] = {}
        self._by_identity: dict[Hashable, Finding] = {}

    def add(self, key: Hashable, describe: Callable[[], Fault], block: int | None, count: int = 1) -> None:
        """Count a fault. Equal keys promise the same finding, which saves describing it again."""
        finding = self._by_key.get(key)
        if finding is None:
            finding = self._by_key[key] = self._fold(describe(), block)
        finding.count += count

    def _fold(self, fault: Fault, block: int | None) -> Finding:
        site = fault.labels[0].site
        spans = [label.site.locate(label.text, label.param) for label in fault.labels]
        finding = Finding(
            fault.kind,
            fault.severity,
            fault.message,
            site.file,
            site.line,
            count=0,
            related=[span for span, label in zip(spans, fault.labels, strict=True) if label.site is not site],
            column=site.locate().column,
            rule=fault.rule,
            function=site.code.co_name,
            block=block,
            pipe=fault.pipe,
            spans=[span for span, label in zip(spans, fault.labels, strict=True) if label.site is site],
            picture=list(fault.picture),
            notes=[
                *map(site.respell, fault.notes),
                *site.callers(),
                *unknown_kinds(label.site for label in fault.labels),
            ],
            help=site.respell(fault.help),
            fix=fault.fix,
        )
        first = self._by_identity.setdefault(finding.identity(), finding)
        if first is finding:
            silenced = any(label.site.ignores(fault.kind) for label in fault.labels)
            (self.report.silenced if silenced else self.report.findings).append(finding)
        return first
