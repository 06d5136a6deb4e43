"""Keeps Python's cycle collector from walking, again and again, objects that are all still in use."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARE_THRESHOLD = 200_000


@contextmanager
def rarely_collected() -> Iterator[None]:
    """For work that builds many lasting objects. Cycles that it drops are still collected, only later."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < RARE_THRESHOLD:
        yield
        return
    gc.set_threshold(RARE_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
