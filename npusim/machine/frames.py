"""Telling the user's stack frames from npusim's."""

from __future__ import annotations

import os
from types import FrameType, TracebackType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PROGRAMS = _PACKAGE + "programs" + os.sep


def is_users(frame: FrameType) -> bool:
    """The bundled programs count as the user's: they are kernels like any other."""
    file = frame.f_code.co_filename
    return not file.startswith((_PACKAGE, "<attrs")) or file.startswith(_PROGRAMS)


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
