"""Findings as text, laid out like a compiler's diagnostics."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from rich.cells import cell_len

from npusim.report.faults import plural
from npusim.report.findings import Finding, LaunchSummary, Location, Report

WIDTH = 110
MOST_FINDINGS = 50
MOST_LAUNCHES = 10


def short_path(file: str) -> str:
    path, here = Path(file), Path.cwd()
    return str(path.relative_to(here)) if path.is_relative_to(here) else file


def render_finding(finding: Finding) -> str:
    spans = [*finding.spans, *finding.related]
    gutter = max(2, *(len(str(span.line + 1)) for span in spans))
    margin = " " * gutter
    where = [f"{short_path(finding.file)}:{finding.line}:{finding.column + 1} in {finding.function}"]
    where += [f"block aiv({finding.block})"] if finding.block is not None else []
    where += [finding.pipe] if finding.pipe else []
    lines = [f"{finding.severity}[{finding.kind}]: {finding.message}", f"{margin}--> {', '.join(where)}", f"{margin} |"]
    lines += _excerpt(finding, spans, gutter)
    if finding.picture:
        lines += ["", *(f"{margin}   {row}" for row in finding.picture), ""]
    repeats = [f"seen {finding.count} times; this is the first"] if finding.count > 1 else []
    for note in [*finding.notes, *repeats]:
        lines += _wrap(f"{margin} = note: ", note)
    lines += _wrap("help: ", finding.help)
    if fix := finding.fix:
        lines.append(f"{margin} |")
        lines += [f"{fix.line + n:>{gutter}} - {text}" for n, text in enumerate(fix.old)]
        lines += [f"{fix.line if fix.old else '':>{gutter}} + {text}" for text in fix.new]
        if not fix.old:
            lines += [f"{fix.line:>{gutter}} | {span.source}" for span in finding.spans[:1] if span.line == fix.line]
    return "\n".join(line.rstrip().expandtabs(4) for line in lines)


def _wrap(prefix: str, text: str) -> list[str]:
    indent = " " * len(prefix)
    return textwrap.wrap(text, WIDTH, initial_indent=prefix, subsequent_indent=indent, break_on_hyphens=False)


def _excerpt(finding: Finding, spans: list[Location], gutter: int) -> Iterator[str]:
    margin, file, previous = " " * gutter, finding.file, 0
    ordered = sorted(spans, key=lambda span: (span.file != finding.file, span.file, span.line))
    for (span_file, line), group in groupby(ordered, key=lambda span: (span.file, span.line)):
        on_line = list(group)
        if span_file != file:
            yield f"{margin}::: {short_path(span_file)}:{line}"
        elif previous and line > previous + 1:
            yield "..."
        file, previous = span_file, line
        yield f"{line:>{gutter}} | {on_line[0].source.expandtabs(4)}"
        for span in on_line:
            start, end = (cell_len(span.source[:column].expandtabs(4)) for column in (span.column, span.end_column))
            mark = "^" if span is spans[0] else "-"
            yield f"{margin} | {' ' * start}{mark * max(end - start, 1)} {span.label}"


def render_launch(launch: LaunchSummary) -> str:
    return (
        f"{launch.kernel}: {plural(launch.blocks, 'block')} on {launch.chip}, {launch.instructions:,} instructions, "
        f"{launch.cycles:,} cycles, about {launch.time_us:,.1f} us{'' if launch.calibrated else ' (not calibrated)'}"
    )


def _tally(report: Report, has_failed: bool) -> str:
    errors = len(report.errors)
    counts = {"error": errors, "warning": len(report.findings) - errors, "silenced finding": len(report.silenced)}
    parts = [plural(count, noun) for noun, count in counts.items() if count]
    if has_failed and not report.errors:
        return f"the script failed; from its kernels up to there: {', '.join(parts) or 'nothing to report'}"
    if not report.findings:
        return ", ".join(["no findings", *parts])
    return f"{', '.join(parts)}; for the background, run `npusim explain {(report.errors or report.findings)[0].kind}`"


def render_report(report: Report, has_failed: bool = False) -> str:
    """`has_failed` says that the script which made the launches ended with an exception or a bad status."""
    findings = sorted(report.findings, key=lambda finding: finding.severity != "error")
    parts = [render_finding(finding) for finding in findings[:MOST_FINDINGS]]
    if len(findings) > MOST_FINDINGS:
        parts.append(f"... and {len(findings) - MOST_FINDINGS} more findings, all in the JSON report")
    summary = [render_launch(launch) for launch in report.launches[:MOST_LAUNCHES]] or ["no kernel was launched"]
    if len(report.launches) > MOST_LAUNCHES:
        total = sum(launch.time_us for launch in report.launches)
        summary.append(f"... {len(report.launches):,} launches in all, about {total:,.1f} us")
    return "\n\n".join([*parts, "\n".join([*summary, _tally(report, has_failed)])])
