"""One vector core while it runs one block."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import attrs

from npusim.machine.decoded import Modes
from npusim.machine.frames import callers_of
from npusim.machine.log import ACQUIRE, ARG_MASK, DRAIN, IDS_PER_EVENT, PIPES, Op, S, event_name, flag_pipes, flag_text
from npusim.machine.log import PIPE_NAMES as NAMES
from npusim.machine.stalls import Stalls
from npusim.machine.ub import Buffer
from npusim.report.faults import Fault, Label
from npusim.report.source import Site

if TYPE_CHECKING:
    from npusim.machine.launch import Launch

# The log is analysed and emptied at this many rows.
CHUNK_ROWS = 16384


class BlockStopped(BaseException):
    """Unwinds a block that cannot go on. Its fault has been recorded."""


class Detour(NamedTuple):
    """Stands in for the log where rows need a look first."""

    append: Callable[[int], None]


def _with_callers(fault: Fault) -> Fault:
    """For a fault in a function that the kernel calls, say from where."""
    site = fault.labels[0].site
    return fault if site.callers() else attrs.evolve(fault, notes=[*fault.notes, *callers_of(site.code)])


class Core:
    """The attributes `ready` and `sink` are the fast path. Both are swapped out while a pipe is stalled."""

    def __init__(self, launch: Launch, index: int, block: int) -> None:
        self.launch, self.index, self.block = launch, index, block
        self.cache = launch.cache
        self.chip = launch.cache.chip
        self.ub = launch.cache.ub
        self.log = launch.log
        self.ready = launch.cache.ready
        self.sink: list[int] | Detour = launch.log
        self.mode = 0
        self.stalls: Stalls | None = None
        # Flags that SetFlag raised and no wait has consumed, with the site of each set.
        self.raised: dict[int, list[Site]] = {}
        # Per event, a heap of the flags that queues and AllocEventID can take.
        self.free_flags: dict[int, list[int]] = {}
        self.user_flags: set[int] = set()
        self.fetched_flags: set[int] = set()
        # A buffer of the kernel's that reaches into the reserved UB.
        self.reserved_by: Buffer | None = None
        # Values that one instruction leaves for another, and the front end's per-block objects.
        self.registers: dict[str, Any] = {}
        # Called in reverse when the kernel function returns.
        self.finalizers: list[Callable[[], None]] = []

    @property
    def modes(self) -> Modes:
        return self.cache.modes[self.mode]

    def flag_pool(self, event: int) -> list[int]:
        """The free flags of the event whose id 0 is the flag `event`."""
        return self.free_flags.setdefault(event, list(range(event, event + self.chip.event_ids)))

    def report(self, key: Hashable, describe: Callable[[], Fault]) -> None:
        self.launch.findings.add(key, lambda: _with_callers(describe()), self.block)

    def fault(self, fault: Fault) -> None:
        self.report((fault.kind, fault.rule, fault.severity, fault.labels[0].site), lambda: fault)

    def stop(self, fault: Fault) -> NoReturn:
        self.fault(fault)
        raise BlockStopped

    def emit(self, row: int) -> None:
        """Log a row. The hottest callers append to `sink` themselves."""
        self.sink.append(row)

    def control(self, name: str, frame: FrameType, kind: int, pipe: int = S, argument: int = 0) -> None:
        """Issue a call that touches no memory."""
        key = id(frame.f_code) + frame.f_lasti, name, kind, pipe
        row = self.cache.steps.get(key)
        if row is None:
            row = self.cache.control_op(name, self.cache.site(frame), kind, pipe).row
            self.cache.remember(key, row, is_ready=False)
        self.sink.append(row + argument)
        if len(self.log) >= CHUNK_ROWS:
            self.launch.flush()

    def finish(self) -> None:
        """Judge the state that the kernel function left behind."""
        if self.stalls:
            self.hang(None)
        for finalize in reversed(self.finalizers):
            finalize()
        for flag, sites in self.raised.items():
            event, event_id, prefix = event_name(flag), flag % IDS_PER_EVENT, sites[-1].prefix
            self.fault(
                Fault(
                    "flag-misuse",
                    "left set",
                    f"{event} id {event_id} is still set when the kernel ends",
                    [Label(sites[-1], "no wait consumes this set")],
                    notes=[
                        "no barrier clears a flag: it lives on into the core's next kernel, whose wait passes early"
                    ],
                    help=f"end the kernel with `{prefix}wait_flag({prefix}HardEvent.{event}, {event_id})`",
                )
            )

    def stall(self, flag: int) -> None:
        """Let the next wait for `flag` hold its pipe until a later set."""
        if self.stalls is None:
            self.stalls, self.ready, self.sink = Stalls(), {}, Detour(self._emit_stalled)
        self.stalls.expect_set(flag)

    def _emit_stalled(self, row: int) -> None:
        self.submit(self.cache.table.op_of(row), lambda: self.log.append(row), row & ARG_MASK)

    def submit(self, op: Op, run: Callable[[], None], argument: int = 0) -> None:
        """Run an instruction when its pipe allows. `run` may emit rows."""
        stalls = self.stalls
        if stalls is None:
            run()
            return
        if op.kind in (DRAIN, ACQUIRE):
            self.hang(op.site)
        self.sink = self.log
        stalls.submit(op, argument, run)
        if stalls.pipes[S]:
            self.hang(None)
        if stalls.waits():
            self.sink = Detour(self._emit_stalled)
        else:
            self.stalls, self.ready = None, self.cache.ready

    def hang(self, blocked_at: Site | None) -> NoReturn:
        """End the block: the scalar unit can go no further, so the stalled pipes never get their flags."""
        assert self.stalls
        stalls = self.stalls
        waits = sorted(stalls.waits(), key=lambda held: not stalls.owes(held.flag))
        labels = []
        for held in waits:
            setter = "no set has been issued" if stalls.owes(held.flag) else "its set is queued behind another wait"
            labels.append(Label(held.op.site, f"{held.op.pipe_name} waits for {flag_text(held.flag)}; {setter}"))
        if blocked_at:
            labels.append(Label(blocked_at, "PIPE_S waits here for the stalled pipe, so it reaches no later set"))
        first = waits[0]
        labels += [
            Label(sites[0], f"this sets {flag_text(flag)}, which is another flag")
            for flag, sites in list(self.raised.items())[:PIPES]
        ]
        self.stop(
            Fault(
                "deadlock",
                "wait without set",
                f"{first.op.pipe_name} waits forever for PIPE_{NAMES[flag_pipes(first.flag)[0]]} to set "
                f"{flag_text(first.flag)}",
                labels,
                help="give every wait a set with the same event and id; a loop that waits first needs one before it",
                pipe=first.op.pipe_name,
            )
        )


class _NoKernel:
    def __getattr__(self, name: str) -> NoReturn:
        raise RuntimeError("this call works only inside a kernel: launch one with `kernel[blocks](...)`")


NO_CORE = cast(Core, _NoKernel())


class _Running:
    __slots__ = ("core",)
    core: Core


# The core that is executing. A lock lets one launch run at a time in the process.
running = _Running()
running.core = NO_CORE
