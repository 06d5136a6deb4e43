"""A test that fails for a kernel's fault shows the diagnostic, and then only the user's own frames."""

from __future__ import annotations

import traceback
from pathlib import Path

from npusim.machine.frames import is_users

_RUNNERS = {"_pytest", "pluggy", "contextlib", "unittest"}


def describe(error: BaseException, folder: Path) -> str:
    lines = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").split(".")[0]
        if is_users(frame) and package not in _RUNNERS and not frame.f_locals.get("__tracebackhide__"):
            file = Path(frame.f_code.co_filename)
            shown = file.relative_to(folder) if file.is_relative_to(folder) else file
            lines.append(f"{shown}:{line}: in {frame.f_code.co_name}")
    return "\n".join([str(error).strip(), *getattr(error, "__notes__", []), "", *lines]).rstrip()
