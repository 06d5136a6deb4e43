"""`npusim view`: the page of a saved run."""

from __future__ import annotations

from pathlib import Path

from npusim.errors import InputError
from npusim.report.html import load_run, render_page
from npusim.tools.files import check_writable, write_text


def view(report: Path, page: Path | None) -> Path:
    """Write the page, and say where it is."""
    run = load_run(report)
    page = page or report.with_suffix(".html")
    check_writable(page)
    if page.exists() and page.samefile(report):
        raise InputError(f"the page would overwrite {report}; name another file with --html")
    write_text(page, [render_page(run)])
    return page
