"""The simulated device: a chip, its settings, and the report of all that has run on it."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, ClassVar, Literal, Self

from npusim.analysis import Analysis
from npusim.chips import DEFAULT_CHIP, Chip, load_chip
from npusim.dispatch import Dispatcher
from npusim.dtypes import Array
from npusim.errors import InputError, KernelFault
from npusim.machine.decoded import DecodeCache
from npusim.machine.gm import Allocation
from npusim.machine.launch import Launch
from npusim.machine.tasks import Outcome
from npusim.report.findings import Report
from npusim.report.source import Site
from npusim.report.trace import MOST_VALUE_BYTES, LaunchTrace, Placement
from npusim.timing.recorder import Recorder

DEFAULT_TIME_LIMIT = 30.0
MOST_BLOCKS = 65535
MOST_TRACED_ROWS = 2_000_000
MOST_PROFILES = 100

_entered: ContextVar[tuple[Device, ...]] = ContextVar("npusim devices", default=())


class Device:
    """An NPU. Kernels launched inside `with Device(...)` run on it; others run on a default 910b.

    Under `npusim run`, what is not given here comes from the command, which reports on every device.

    on_error: "raise" (the default) raises KernelFault for an error finding once the host has waited for its task,
        at the latest at the end of the `with` block; "collect" only adds it to `report`.
    auto_sync: False turns the compiler's auto-sync off for every kernel.
    trace: keep each launch's instructions in `traces`; a number says how many at most.
    values_of_block: trace, and also record what this block's instructions read and write, for the HTML report.
    profile: give the first launches' summaries a `profile`, with advice.
    time_limit: CPU seconds for which a launch may run with no block finishing.
    """

    _default: ClassVar[Device | None] = None
    _supervisor: ClassVar[Device | None] = None
    chip: Chip
    on_error: Literal["raise", "collect"]
    time_limit: float
    _is_chip_chosen: bool

    def __init__(
        self,
        chip: str | Chip | None = None,
        *,
        on_error: Literal["raise", "collect"] | None = None,
        auto_sync: bool = True,
        trace: bool | int = False,
        values_of_block: int | None = None,
        profile: bool = False,
        time_limit: float | None = None,
    ) -> None:
        outer = Device._supervisor
        on_error = on_error or (outer.on_error if outer else "raise")
        if time_limit is None:
            time_limit = outer.time_limit if outer else DEFAULT_TIME_LIMIT
        if chip is None and outer and outer._is_chip_chosen:
            chip = outer.chip
        if on_error not in ("raise", "collect"):
            raise InputError(f'on_error must be "raise" or "collect", not {on_error!r}')
        if not time_limit > 0:
            raise InputError(f"the time limit must be a positive number of seconds, not {time_limit!r}")
        if trace < 0:
            raise InputError(f"trace must be True, False or a number of instructions, not {trace!r}")
        if values_of_block is not None and (type(values_of_block) is not int or values_of_block < 0):
            raise InputError(f"values are recorded for one block: give its number, such as 0, not {values_of_block!r}")
        self.chip = chip if isinstance(chip, Chip) else load_chip(str(chip or DEFAULT_CHIP))
        self._is_chip_chosen = chip is not None
        self.on_error, self.auto_sync, self.time_limit = on_error, auto_sync, time_limit
        self.profile = profile
        self.report = Report()
        self.traces = self.report.traces
        # Called now and then during a launch with the kernel's name, the finished blocks and all blocks.
        self.on_progress: Callable[[str, int, int], None] | None = outer.on_progress if outer else None
        # Each is shown every launch's kernel and arguments.
        self.inspectors: list[Callable[..., Any]] = list(outer.inspectors) if outer else []
        self.dispatcher = Dispatcher(self)
        trace = trace or values_of_block is not None
        self._trace_room = MOST_TRACED_ROWS if trace is True else trace or None
        self._values_of_block, self._value_room = values_of_block, MOST_VALUE_BYTES
        self._cache: DecodeCache | None = None

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *exception: object) -> None:
        __tracebackhide__ = True
        _entered.set(_entered.get()[:-1])
        if self in _entered.get():
            return
        if exception_type is None:
            self.dispatcher.finish()
        else:  # The records that its streams wait for were cut off, which is no deadlock.
            self.dispatcher.abandon_all()

    @contextmanager
    def supervise(self) -> Iterator[None]:
        """Be the default device of every thread, and get the reports and traces of all other devices too."""
        before, Device._default, Device._supervisor = (Device._default, Device._supervisor), self, self
        earlier = set(Dispatcher.unfinished)
        try:
            yield
        finally:
            for dispatcher in [each for each in Dispatcher.unfinished if each not in earlier]:
                with suppress(KernelFault):  # This device's report has the findings.
                    dispatcher.finish()
            Device._default, Device._supervisor = before

    def prefer_chip(self, name: str) -> None:
        """Become that chip, unless this device was created as a particular one."""
        if not self._is_chip_chosen and name != self.chip.name:
            self.chip, self._cache = load_chip(name), None

    def run_blocks(
        self, kernel: str, site: Site, blocks: int, body: Callable[[], None], memory: list[Allocation], auto_sync: bool
    ) -> Outcome:
        """The task of a vector kernel: run `body` once per block."""
        check_blocks(blocks)
        # A launch that is cut short at an arbitrary point may leave the cache half updated, so it is put back last.
        cache, self._cache = self._cache or DecodeCache(self.chip), None
        self.dispatcher.heap.use_cache(cache)
        auto_sync = auto_sync and all(device.auto_sync for device in self._audience)
        launch = Launch(cache, site, blocks, memory, auto_sync, self.time_limit)
        room = self.trace_room
        recorder = None if room is None else Recorder(cache, memory, room)
        profiles = any(each.profile and len(each.report.launches) < MOST_PROFILES for each in self._audience)
        analysis, outcome = Analysis(launch, recorder, profiles), Outcome(launch.findings.report, cores=launch.cores)

        def consume(rows: Array) -> None:
            analysis.feed(rows)
            if self.on_progress:
                self.on_progress(kernel, launch.finished_blocks, blocks)

        try:
            with self._recording_values(launch, recorder):
                launch.run(body, consume)
        except Exception as error:
            outcome.error = error
        launch.flush()
        if self.on_progress:
            self.on_progress(kernel, blocks, blocks)
        summary = analysis.finish(kernel)
        outcome.report.launches.append(summary)
        outcome.time_us, outcome.uses = summary.time_us, analysis.uses
        if recorder:
            recorder.findings = outcome.report.findings
            outcome.events, outcome.traced, outcome.dropped = recorder.events, recorder.kept, recorder.dropped
        if not (outcome.error or launch.ran_away or cache.is_crowded):
            self._cache = cache
        return outcome

    @contextmanager
    def _recording_values(self, launch: Launch, recorder: Recorder | None) -> Iterator[None]:
        asker = next((each for each in self._audience if each._values_of_block is not None), None)
        if not (asker and recorder) or asker._values_of_block is None or asker._value_room <= 0:
            yield
            return
        from npusim.machine.values import ValueRecorder

        with ValueRecorder(launch, asker._values_of_block, asker._value_room) as values:
            recorder.patches = values.patches
            yield
        asker._value_room = values.room

    @property
    def _audience(self) -> list[Device]:
        return [self] if Device._supervisor in (None, self) else [self, Device._supervisor]

    @property
    def raises(self) -> bool:
        return self.on_error == "raise"

    @property
    def trace_room(self) -> int | None:
        """How many more instructions the trace takes, or None if nobody wants one."""
        return max((device._trace_room for device in self._audience if device._trace_room is not None), default=None)

    def publish(self, report: Report) -> None:
        for device in self._audience:
            device.report.merge(report)

    def add_trace(self, name: str, outcome: Outcome, placement: Placement) -> None:
        trace = LaunchTrace(
            name, self.chip.clock_mhz, outcome.time_us, outcome.events, outcome.dropped, placement, outcome.traced
        )
        for device in self._audience:
            if device._trace_room is not None:
                device._trace_room = max(device._trace_room - outcome.traced, 0)
                device.traces.append(trace)


def check_blocks(blocks: int) -> None:
    if not 1 <= blocks <= MOST_BLOCKS:
        raise InputError(f"a launch takes from 1 to {MOST_BLOCKS} blocks, not {blocks}")


@atexit.register
def _tell_of_lost_faults() -> None:
    for dispatcher in list(Dispatcher.unfinished):
        try:
            dispatcher.finish()
        except KernelFault as fault:
            print(f"npusim: the program ended without waiting for work that has faults:{fault}", file=sys.stderr)


def entered_device() -> Device | None:
    """The device of the innermost `with` block."""
    return entered[-1] if (entered := _entered.get()) else None


def current_device() -> Device:
    """The device on which a launch from here would run."""
    if entered := entered_device():
        return entered
    if Device._default is None:
        Device._default = Device()
    return Device._default
