"""Putting the page together. All that comes from the run is JSON, which the scripts show only as text."""

from __future__ import annotations

import html
import json
from importlib.resources import files
from string import Template

from npusim.report.findings import Report
from npusim.report.html.model import SavedRun
from npusim.report.html.saved import save_run

# They share one scope, and each may use those before it.
SCRIPTS = (
    "dom", "model", "values", "state", "findings", "source", "lanes", "stalls", "timeline", "stepper", "memory",
    "plan", "main",
)  # fmt: skip
# A notebook stores its outputs, so its pages are kept smaller.
NOTEBOOK_ROWS = 20_000


def _asset(name: str) -> str:
    return (files("npusim.report.html") / "page" / name).read_text(encoding="utf-8")


def render_page(run: SavedRun) -> str:
    return Template(_asset("index.html")).substitute(
        style=_asset("style.css"),
        script="\n".join(_asset(f"{name}.js") for name in SCRIPTS),
        # Without any "<", nothing in the data can end its element.
        data=json.dumps(run, separators=(",", ":")).replace("<", "\\u003c"),
    )


def notebook_frame(report: Report) -> str:
    """The page in a frame, which keeps its scripts and styles apart from the notebook's."""
    page = html.escape(render_page(save_run(report, most_rows=NOTEBOOK_ROWS)))
    size = f"width: 100%; height: {900 if report.traces else 480}px; border: 0; resize: vertical"
    return f'<iframe title="npusim report" sandbox="allow-scripts" style="{size}" srcdoc="{page}"></iframe>'
