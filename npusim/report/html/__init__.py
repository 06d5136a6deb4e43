"""The HTML report: a run as plain data, which `--json` saves, and the page that shows it."""

from npusim.report.html.render import notebook_frame, render_page
from npusim.report.html.saved import load_run, render_json, save_run

__all__ = ["load_run", "notebook_frame", "render_json", "render_page", "save_run"]
