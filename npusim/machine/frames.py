"""Telling the user's stack frames from npusim's."""

from __future__ import annotations

import os
import sys
from importlib.util import find_spec
from traceback import walk_stack
from types import CodeType, FrameType, TracebackType


def _folder(package: str) -> str:
    """Asked for by name, because in a checkout some subpackages lie beside the package's folder."""
    spec = find_spec(package)
    assert spec and spec.origin
    return os.path.dirname(spec.origin) + os.sep


_OURS = _folder("npusim"), _folder("npusim.runtime"), "<attrs"
_PROGRAMS = _folder("npusim.programs")
MOST_CALLERS = 4
_LIBRARIES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite", "ml_dtypes"}


def is_users(frame: FrameType) -> bool:
    """The bundled programs count as the user's: they are kernels like any other."""
    file = frame.f_code.co_filename
    return not file.startswith(_OURS) or file.startswith(_PROGRAMS)


def user_frame(frame: FrameType) -> FrameType:
    while not is_users(frame) and frame.f_back:
        frame = frame.f_back
    return frame


def user_traceback(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        if is_users(entry.tb_frame):
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def innermost_in_kernel(traceback: TracebackType | None) -> TracebackType | None:
    """Where the user's code was when it was interrupted, which may have been deep inside a library."""
    found = None
    while traceback:
        frame = traceback.tb_frame
        if is_users(frame) and frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            found = traceback
        traceback = traceback.tb_next
    return found


def callers_of(code: CodeType) -> list[str]:
    """The user's calls that led to `code`, if it is running. A block's stack ends at its kernel."""
    frames = [frame for frame, _ in walk_stack(sys._getframe()) if is_users(frame)]
    callers = frames[1 : 1 + MOST_CALLERS] if frames and frames[0].f_code is code else []
    return [
        f"called from {frame.f_code.co_name} at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        for frame in callers
    ]
