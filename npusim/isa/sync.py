"""Flags and barriers within a core."""

from __future__ import annotations

import sys
from operator import index
from types import FrameType

from npusim.errors import NotModelledError
from npusim.isa.enums import HardEvent, MemDsbT, PipeID
from npusim.machine import log
from npusim.machine.core import Core, running
from npusim.machine.log import FIRST_RESERVED_ID, IDS_PER_EVENT, PIPE_NAMES, flag_number, flag_text
from npusim.report.faults import Fault, Label
from npusim.report.findings import Severity
from npusim.report.source import Param, Site

__all__ = ["data_sync_barrier", "pipe_barrier", "set_flag", "wait_flag"]

# Per event of a vector core: its source pipe, its target pipe, and the flag of its id 0.
_EVENTS = {
    HardEvent[f"{source_name}_{target_name}"]: (source, target, flag_number(source, target, 0))
    for source, source_name in enumerate(PIPE_NAMES)
    for target, target_name in enumerate(PIPE_NAMES)
    if source != target or source == log.V
}
_PIPES = {PipeID[f"PIPE_{name}"]: pipe for pipe, name in enumerate(PIPE_NAMES)}
_EVENT_ID = Param(1, "event_id")


def event_route(event: HardEvent) -> tuple[int, int, int]:
    if type(event) is not HardEvent:
        raise TypeError(f"the event must be a HardEvent, such as HardEvent.MTE2_V, not {event!r}")
    if event not in _EVENTS:
        raise NotModelledError(f"HardEvent.{event.name} belongs to the cube unit, which is not modelled")
    return _EVENTS[event]


def pipe_number(pipe: PipeID) -> int:
    if type(pipe) is not PipeID:
        raise TypeError(f"the pipe must be a PipeID, such as PipeID.PIPE_V, not {pipe!r}")
    if pipe not in _PIPES:
        raise NotModelledError(f"{pipe.name} belongs to the cube unit, which is not modelled")
    return _PIPES[pipe]


def _misuse(
    core: Core, rule: str, message: str, labels: list[Label], advice: str, severity: Severity = "error"
) -> None:
    core.fault(Fault("flag-misuse", rule, message, labels, advice, severity=severity))


def report_second_set(core: Core, flag: int, site: Site, first: Label) -> None:
    _misuse(
        core,
        "set twice",
        f"{flag_text(flag)} is set again before a wait has consumed it; a flag is one bit, so a set is lost",
        [Label(site, "second set"), first],
        "wait before setting again, or use another id; with a TPipe, take ids from `fetch_event_id`",
    )


def _hand_picked(core: Core, frame: FrameType, event: int, event_id: int) -> int:
    """The flag that a call names. An id out of range is reported, and gets a flag of its own so the run can go on."""
    if not 0 <= event_id < core.chip.event_ids:
        label = Label(core.cache.site(frame), f"event_id = {event_id}", _EVENT_ID)
        message = f"the {core.chip.name} has event ids 0 to {core.chip.event_ids - 1}, not {event_id}"
        _misuse(core, "id", message, [label], "use an id in that range, such as the number of the buffer in use")
    elif event + event_id not in core.user_flags and event + event_id not in core.fetched_flags:
        label = Label(core.cache.site(frame), f"event_id = {event_id}", _EVENT_ID)
        message = f"event id {event_id} is reserved: the compiler's own syncs may use it"
        _misuse(core, "reserved id", message, [label], f"pick ids below {FIRST_RESERVED_ID}", "warning")
    return event + event_id % IDS_PER_EVENT


def _is_held_by_queue(core: Core, event: int, flag: int) -> bool:
    pool = core.free_flags.get(event)
    return pool is not None and flag not in pool and flag not in core.user_flags and flag - event < core.chip.event_ids


def set_flag(event: HardEvent, event_id: int = 0) -> None:
    """Raise a flag once the source pipe has finished all its earlier work."""
    frame, core, event_id = sys._getframe(1), running.core, index(event_id)
    source, target, first = event_route(event)
    if source == target:
        core.control("SetFlag", frame, log.BARRIER, source)
        return
    usual = 0 <= event_id < FIRST_RESERVED_ID and event_id < core.chip.event_ids
    flag, site = first + event_id if usual else _hand_picked(core, frame, first, event_id), core.cache.site(frame)
    if flag in core.raised:
        report_second_set(core, flag, site, Label(core.raised[flag][0], "first set, with no wait since"))
    elif _is_held_by_queue(core, first, flag):
        pipe_site = core.registers["pipe"].site
        report_second_set(core, flag, site, Label(pipe_site, "a queue of this TPipe has that id set at this point"))
    elif core.stalls and not core.stalls.pipes[source] and (wait := core.stalls.pending_wait(flag)):
        report_second_set(core, flag, site, Label(wait.site, "the wait for the first set is stuck behind another wait"))
    if not (core.stalls and core.stalls.owes(flag)):
        core.raised.setdefault(flag, []).append(site)
    core.control("SetFlag", frame, log.SET, source, flag)


def wait_flag(event: HardEvent, event_id: int = 0) -> None:
    """Hold the target pipe until the flag is raised, and clear it."""
    frame, core, event_id = sys._getframe(1), running.core, index(event_id)
    source, target, first = event_route(event)
    if source == target:
        return
    flag = first + event_id % IDS_PER_EVENT
    sets = core.raised.pop(flag, None)
    if sets is None and _is_held_by_queue(core, first, flag):
        labels = [Label(core.cache.site(frame), "no SetFlag of yours is pending")]
        message = f"WaitFlag consumes {flag_text(flag)}, which a queue set, so the queue's own wait would hang"
        _misuse(
            core, "stolen", message, labels, "remove this wait, or pair it with a set on an id from `fetch_event_id`"
        )
    elif sets is None:
        core.stall(flag)
    elif len(sets) > 1:
        core.raised[flag] = sets[1:]
    core.control("WaitFlag", frame, log.WAIT, target, flag)


def pipe_barrier(pipe: PipeID) -> None:
    """Let one pipe, or with PIPE_ALL every pipe, finish its earlier work before anything later starts."""
    frame, core = sys._getframe(1), running.core
    if pipe is PipeID.PIPE_ALL:
        core.control("PipeBarrier", frame, log.DRAIN)
    elif pipe is PipeID.PIPE_S:
        labels = [Label(core.cache.site(frame), "the scalar unit is always in order")]
        message = "PipeBarrier does not take PIPE_S: the device faults"
        core.fault(Fault("bad-parameter", "pipe", message, labels, "remove the barrier, or use PIPE_ALL"))
    else:
        core.control("PipeBarrier", frame, log.BARRIER, pipe_number(pipe))


def data_sync_barrier(arg0: MemDsbT) -> None:
    """Hold later instructions until earlier scalar memory accesses are done. It does not flush the data cache."""
    core, site = running.core, running.core.cache.site(sys._getframe(1))
    for pipe in range(1, log.PIPES):
        core.emit(core.cache.control_op("DataSyncBarrier", site, log.FENCE, log.S, peer=pipe).row)
