"""The simulated device: a chip, its settings, and the report of all that has run on it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import ClassVar, Literal, Self

from npusim.analysis import Analysis
from npusim.chips import DEFAULT_CHIP, Chip, load_chip
from npusim.dtypes import Array
from npusim.errors import InputError, KernelFault
from npusim.machine.core import NO_CORE, running
from npusim.machine.decoded import DecodeCache
from npusim.machine.gm import Allocation
from npusim.machine.launch import Launch
from npusim.report.findings import Report
from npusim.report.trace import LaunchTrace
from npusim.timing.recorder import Recorder

DEFAULT_TIME_LIMIT = 30.0
MOST_BLOCKS = 65535
MOST_TRACED_ROWS = 2_000_000

_one_launch_at_a_time = threading.RLock()
_entered: ContextVar[tuple[Device, ...]] = ContextVar("npusim devices", default=())


class Device:
    """An NPU. Kernels launched inside `with Device(...)` run on it; others run on a default 910b.

    Under `npusim run`, what is not given here comes from the command, which reports on every device.

    on_error: "raise" (the default) ends a launch that has an error finding with KernelFault;
        "collect" only adds it to `report`.
    auto_sync: False turns the compiler's auto-sync off for every kernel.
    trace: keep each launch's instructions in `traces`.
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
        trace: bool = False,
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
        self.chip = chip if isinstance(chip, Chip) else load_chip(str(chip or DEFAULT_CHIP))
        self._is_chip_chosen = chip is not None
        self.on_error, self.auto_sync, self.time_limit = on_error, auto_sync, time_limit
        self.report = Report()
        self.traces: list[LaunchTrace] = []
        # Called now and then during a launch with the kernel's name, the finished blocks and all blocks.
        self.on_progress: Callable[[str, int, int], None] | None = outer.on_progress if outer else None
        self._trace_room = MOST_TRACED_ROWS if trace else None
        self._cache: DecodeCache | None = None

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    @contextmanager
    def supervise(self) -> Iterator[None]:
        """Be the default device of every thread, and get the reports and traces of all other devices too."""
        before, Device._default, Device._supervisor = (Device._default, Device._supervisor), self, self
        try:
            yield
        finally:
            Device._default, Device._supervisor = before

    def prefer_chip(self, name: str) -> None:
        """Become that chip, unless this device was created as a particular one."""
        if not self._is_chip_chosen and name != self.chip.name:
            self.chip, self._cache = load_chip(name), None

    def launch(
        self,
        kernel: str,
        caller: FrameType,
        blocks: int,
        body: Callable[[], None],
        memory: list[Allocation],
        auto_sync: bool,
    ) -> Report:
        """Run `body` once per block and give this launch's own report, which is also added to the device's."""
        if not 1 <= blocks <= MOST_BLOCKS:
            raise InputError(f"a launch takes from 1 to {MOST_BLOCKS} blocks, not {blocks}")
        with _one_launch_at_a_time:
            if running.core is not NO_CORE:
                raise RuntimeError("a kernel cannot launch a kernel: call it without `[blocks]`")
            # A launch that is cut short at an arbitrary point may leave the cache half updated, so it is put back last.
            cache, self._cache = self._cache or DecodeCache(self.chip), None
            auto_sync = auto_sync and all(device.auto_sync for device in self._audience)
            launch = Launch(cache, cache.site(caller), blocks, memory, auto_sync, self.time_limit)
            rooms = [device._trace_room for device in self._audience if device._trace_room is not None]
            recorder = Recorder(cache.table, memory, max(rooms)) if rooms else None
            analysis = Analysis(launch, recorder)

            def consume(rows: Array) -> None:
                analysis.feed(rows)
                if self.on_progress:
                    self.on_progress(kernel, launch.finished_blocks, blocks)

            try:
                launch.run(body, consume)
            except Exception:
                self._conclude(kernel, launch, analysis, recorder)
                raise
            self._conclude(kernel, launch, analysis, recorder)
            if not (launch.ran_away or cache.is_crowded):
                self._cache = cache
        return launch.findings.report

    def _conclude(self, kernel: str, launch: Launch, analysis: Analysis, recorder: Recorder | None) -> None:
        launch.flush()
        if self.on_progress:
            self.on_progress(kernel, launch.blocks, launch.blocks)
        summary, report = analysis.finish(kernel), launch.findings.report
        report.launches.append(summary)
        for device in self._audience:
            device.report.merge(report)
            if recorder and device._trace_room is not None:
                device._trace_room, recorder.findings = min(recorder.room, device._trace_room), report.findings
                trace = LaunchTrace(kernel, self.chip.clock_mhz, summary.time_us, recorder.events, recorder.dropped)
                device.traces.append(trace)

    @property
    def _audience(self) -> list[Device]:
        return [self] if Device._supervisor in (None, self) else [self, Device._supervisor]

    def raise_errors(self, report: Report) -> None:
        __tracebackhide__ = True
        if self.on_error == "raise" and report.errors:
            raise KernelFault(report)


def current_device() -> Device:
    """The device on which a launch from here would run."""
    if entered := _entered.get():
        return entered[-1]
    if Device._default is None:
        Device._default = Device()
    return Device._default
