"""A progress bar that appears only once a launch has run for a while."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

DELAY_SECONDS = 1.0


class ProgressBar:
    def __init__(self) -> None:
        self._since: float | None = None
        self._bar: Progress | None = None

    def update(self, kernel: str, finished: int, blocks: int) -> None:
        if finished == blocks:
            self.close()
        elif self._since is None:
            self._since = time.monotonic()
        elif self._bar or time.monotonic() - self._since > DELAY_SECONDS:
            self._bar = self._bar or self._open(kernel, blocks)
            self._bar.update(self._bar.task_ids[0], completed=finished)

    @staticmethod
    def _open(kernel: str, blocks: int) -> Progress:
        from rich import progress
        from rich.console import Console

        columns = progress.SpinnerColumn(), kernel, progress.BarColumn(), progress.MofNCompleteColumn(), "blocks"
        bar = progress.Progress(
            *columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        bar.add_task(kernel, total=blocks)
        bar.start()
        return bar

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._since = self._bar = None
