"""Stops kernels that run away, including those whose loop never calls the simulator."""

from __future__ import annotations

import os
import threading
import time
from typing import Protocol

TICK_SECONDS = 0.1
# A kernel that issues no instruction at all gets this share of the time limit.
IDLE_SHARE = 1 / 6


class Overdue(BaseException):
    """Raised inside a kernel that has used up its time."""


class Watched(Protocol):
    time_limit: float
    finished_blocks: int
    in_kernel: bool

    @property
    def rows(self) -> int: ...


class Watchdog:
    """Counts CPU time, so that a kernel which sits in a debugger is left alone."""

    def __init__(self) -> None:
        self._forget()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._launch: Watched | None = None
        self._target = 0
        self.has_fired = self.was_idle = False

    def watch(self, launch: Watched) -> None:
        with self._lock:
            self._launch, self._target, self.has_fired = launch, threading.get_ident(), False
            if self._thread is None:
                self._thread = threading.Thread(target=self._patrol, name="npusim watchdog", daemon=True)
                self._thread.start()

    def release(self) -> None:
        with self._lock:
            self._launch = None
            if self.has_fired:
                self._raise_in_target(None)

    def _patrol(self) -> None:
        seen, rows, busy, idle, before = None, 0, 0.0, 0.0, time.process_time()
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                launch, now = self._launch, time.process_time()
                elapsed, before = now - before, now
                if launch is None:
                    self._thread = None
                    return
                if seen != (launch, launch.finished_blocks):
                    seen, busy, idle = (launch, launch.finished_blocks), 0.0, 0.0
                elif launch.in_kernel:
                    busy += elapsed
                    idle = idle + elapsed if launch.rows == rows else 0.0
                    self.was_idle = idle > launch.time_limit * IDLE_SHARE
                    if self.was_idle or busy > launch.time_limit:
                        self.has_fired, busy, idle = True, 0.0, 0.0
                        self._raise_in_target(Overdue)
                rows = launch.rows

    def _raise_in_target(self, exception: type[BaseException] | None) -> None:
        """Raise in the launching thread; None withdraws an exception that has not arrived yet."""
        import ctypes

        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._target), exception and ctypes.py_object(exception)
        )


watchdog = Watchdog()
