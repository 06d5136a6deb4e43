"""Blocks that wait for other cores, and what to tell the user when a launch cannot finish."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from npusim.machine.frames import innermost_in_kernel
from npusim.machine.watchdog import IDLE_SHARE
from npusim.report.faults import Fault, Label
from npusim.report.source import Site

MOST_PLACES = 8


class Waiting(NamedTuple):
    """Why a block is not running."""

    site: Site
    is_over: Callable[[], bool]
    # What it waits for, in words, and the blocks that could provide it.
    reason: str
    providers: Callable[[], Iterable[int]] = tuple
    # A poll may be resumed before its wait is over. An endless one gets no further until it is.
    is_poll: bool = False
    is_endless: bool = True


def block_list(blocks: Iterable[int]) -> str:
    """`blocks 0-4, 7` for those numbers."""
    numbers = sorted(blocks)
    known = set(numbers)
    firsts = [number for number in numbers if number - 1 not in known]
    lasts = [number for number in numbers if number + 1 not in known]
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)]
    return f"block{'s' if len(numbers) > 1 else ''} {', '.join(ranges[:8])}{', ...' if len(ranges) > 8 else ''}"


class Snapshot(NamedTuple):
    """Where a launch's blocks are."""

    launch_site: Site
    blocks: int
    cores: int
    started: int
    instructions: int
    running: int | None
    waiting: dict[int, Waiting]

    def _places(self, exception: BaseException | None = None) -> list[Label]:
        """The running block, if `exception` stopped one, and then the waiting ones."""
        labels = []
        traceback = innermost_in_kernel(exception.__traceback__ if exception else None)
        if traceback and self.running is not None:
            labels.append(Label(Site(traceback.tb_frame, traceback.tb_lasti), f"block {self.running}: running"))
        groups: dict[tuple[Site, str], list[int]] = {}
        for block, waiting in sorted(self.waiting.items()):
            groups.setdefault((waiting.site, waiting.reason), []).append(block)
        labels += [Label(site, f"{block_list(blocks)}: waiting for {what}") for (site, what), blocks in groups.items()]
        return labels

    def _progress(self) -> str:
        finished = self.started - len(self.waiting) - (self.running is not None)
        return f"{finished} of {self.blocks} blocks had finished, after {self.instructions:,} instructions"

    def deadlock(self) -> Fault:
        needed = {block for waiting in self.waiting.values() for block in waiting.providers()}
        unstarted = {block for block in needed if block >= self.started}
        absent = {block for block in unstarted if block >= self.blocks}
        states = {
            "ended without getting there": needed - set(self.waiting) - unstarted,
            "stuck in a wait as well": needed & set(self.waiting),
            f"cannot start, because all {self.cores} cores hold waiting blocks": unstarted - absent,
            f"not part of this launch of {self.blocks}": absent,
        }
        return Fault(
            "deadlock",
            "cores",
            f"{block_list(self.waiting)} would wait forever for {self.waiting[min(self.waiting)].reason}",
            self._places()[:MOST_PLACES],
            notes=[f"waiting for {block_list(blocks)}: {state}" for state, blocks in states.items() if blocks],
            help=f"launch at most {self.cores} blocks, and loop over the work inside the kernel"
            if self.started < self.blocks
            else "every block that is waited for must reach its half of the sync, even one that has no work to do",
        )

    def runaway(self, overdue: BaseException, time_limit: float, was_idle: bool) -> Fault:
        idle = f"issued no instruction for {time_limit * IDLE_SHARE:.3g} s"
        busy = f"ran for {time_limit:g} s with no block finishing"
        return Fault(
            "deadlock",
            "runaway",
            f"runaway kernel: it {idle if was_idle else busy}, which is the limit, and was stopped",
            self._places(overdue)[:MOST_PLACES] or [Label(self.launch_site, "launched here")],
            notes=[self._progress()],
            help="check the loop's condition and step; if the kernel is only slow, raise the limit with "
            "`--time-limit SECONDS` or `Device(time_limit=...)`",
        )

    def interruption(self, interrupt: BaseException) -> str:
        places = [f"  {label.text} at {label.site.file}:{label.site.line}" for label in self._places(interrupt)]
        return "\n".join([self._progress(), *places])
