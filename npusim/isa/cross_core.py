"""Syncs between cores. Each meeting has a channel: its sets release into it, and its waits acquire from it."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from operator import index
from types import FrameType
from typing import Any, NamedTuple

from npusim.checks import bounds
from npusim.errors import NotModelledError
from npusim.isa.decoder import chips_with
from npusim.isa.enums import PipeID
from npusim.isa.sync import pipe_number
from npusim.isa.transfer import check_global
from npusim.machine import log
from npusim.machine.core import CHUNK_ROWS, Core, running
from npusim.machine.gm import GlobalPointer
from npusim.machine.lanes import BLOCK, Footprint
from npusim.machine.launch import Launch
from npusim.machine.ub import Place
from npusim.machine.waiting import Waiting
from npusim.report.faults import Fault, Label, plural
from npusim.report.findings import Kind
from npusim.report.source import Param, Site

__all__ = ["cross_core_set_flag", "cross_core_wait_flag", "ib_set", "ib_wait", "sync_all"]

CROSS_CORE_IDS = 16
MOST_PENDING = 15
# The cross-core flag on which the vector cores meet in SyncAll.
SYNC_ALL_ID = 14
_GM_WORKSPACE, _UB_WORKSPACE = Param(0, "gm_workspace"), Param(1, "ub_workspace")


class _Meeting(NamedTuple):
    channel: int
    members: range
    arrived: set[int]

    def is_complete(self) -> bool:
        return len(self.arrived) == len(self.members)

    def missing(self) -> Iterable[int]:
        return (block for block in self.members if block not in self.arrived)


def _next_meeting(core: Core, key: tuple[Any, ...], members: range, role: str) -> tuple[_Meeting, int]:
    """The meeting that this block's next set, or next wait, under `key` belongs to, and its number."""
    turns: Counter[tuple[Any, ...]] = core.registers.setdefault("turns", Counter())
    number = turns[key, role]
    turns[key, role] += 1
    shared = core.launch.shared
    if (key, members, number) not in shared:
        shared[key, members, number] = _Meeting(core.launch.new_channel(), members, set())
    return shared[key, members, number], number


def _error(site: Site, kind: Kind, rule: str, message: str, label: str, advice: str) -> Fault:
    return Fault(kind, rule, message, [Label(site, label)], advice, pipe="PIPE_S")


def _require(core: Core, site: Site, feature: str) -> None:
    if feature in core.chip.lacks:
        label, advice = chips_with(lambda chip: feature not in chip.lacks), "use `sync_all(gm_workspace, ub_workspace)`"
        core.fault(_error(site, "unsupported", "chip", f"the {core.chip.name} has no {feature}", label, advice))


def wait_for(
    core: Core, name: str, frame: FrameType, channel: Callable[[], int], waiting: Waiting, flag: int = 0
) -> None:
    """A stalled pipe stays stalled meanwhile, which is fatal only if the block's own signal is held in it."""
    if core.stalls and core.block in waiting.providers():
        core.hang(waiting.site)
    core.launch.wait(waiting)
    op = core.cache.control_op(name, core.cache.site(frame), log.ACQUIRE)
    core.log.append(op.row + (channel() << log.FLAG_BITS | flag))
    if len(core.log) >= CHUNK_ROWS:
        core.launch.flush()


def check_workspaces(core: Core, name: str, site: Site, gm: GlobalPointer, ub: Any, offset: int, size: int) -> None:
    """Check the two work buffers of a software sync, which uses `size` bytes of each."""
    if not isinstance(gm, GlobalPointer) or not isinstance(getattr(ub, "raw", None), Place):
        raise TypeError(f"{name} takes a GlobalTensor and a LocalTensor as its work buffers")
    op = log.Op(name, site, log.EXECUTE, gm=log.GlobalAccess(_GM_WORKSPACE, log.WRITES, size))
    start, place = gm.offset + offset, ub.raw
    if place.address + size > place.buffer.end:
        footprint = Footprint(place.address, place.address + size)
        core.fault(bounds.ub_overrun(op, _UB_WORKSPACE, True, place, footprint, None))
    counters = gm.window.allocation.bytes[start : start + size]
    if check_global(core, op, gm, start) and counters.reshape(-1, BLOCK)[:, :4].any():
        message = f"{name} counts in `{site.name(_GM_WORKSPACE)}`, which must start as zeros but does not"
        advice = "zero it on the host before the launch"
        core.fault(_error(site, "bad-parameter", "workspace", message, "it would pass early or hang", advice))


def sync_all(*args: Any, **kwargs: Any) -> None:
    """Every pipe finishes its work, and the block waits until all blocks are here.

    `sync_all(is_aiv_only=True)`, or in software `sync_all(gm_workspace, ub_workspace, used_cores=0, is_aiv_only=True)`.
    """
    is_software = len(args) > 1 or "gm_workspace" in kwargs or "ub_workspace" in kwargs
    (_software_sync if is_software else _hardware_sync)(running.core, sys._getframe(1), *args, **kwargs)


def _hardware_sync(core: Core, frame: FrameType, is_aiv_only: bool = True) -> None:
    site = core.cache.site(frame)
    _require(core, site, "hardware SyncAll")
    if "signals" in core.registers and (signals := _pending(core, SYNC_ALL_ID)):
        message = f"SyncAll uses cross-core flag {SYNC_ALL_ID}, which is set already, so it may pass early"
        labels = [Label(site, "consumes that set"), Label(signals[0].site, "set here")]
        core.fault(Fault("flag-misuse", "SyncAll's id", message, labels, "keep to ids 0 to 10", pipe="PIPE_S"))
    _rendezvous(core, frame, ("SyncAll",), core.launch.blocks, is_aiv_only)


def _software_sync(
    core: Core,
    frame: FrameType,
    gm_workspace: GlobalPointer,
    ub_workspace: Any,
    used_cores: int = 0,
    is_aiv_only: bool = True,
) -> None:
    site, used = core.cache.site(frame), index(used_cores) or core.launch.blocks
    check_workspaces(core, "SyncAll", site, gm_workspace, ub_workspace, 0, max(used, 1) * BLOCK)
    if not core.block < used:
        message = f"block {core.block} calls a SyncAll that is for {plural(used, 'block')}"
        core.stop(_error(site, "bad-parameter", "used", message, f"used_cores = {used}", "call it from those only"))
    key = "SyncAll", gm_workspace.window.allocation, gm_workspace.offset
    _rendezvous(core, frame, key, used, True)


def _rendezvous(core: Core, frame: FrameType, key: tuple[Any, ...], blocks: int, is_aiv_only: bool) -> None:
    site = core.cache.site(frame)
    if not is_aiv_only:
        message = "SyncAll with is_aiv_only=False waits for the cube cores, which a vector kernel does not start"
        core.stop(_error(site, "deadlock", "cube", message, "never returns", "pass is_aiv_only=True"))
    meeting, _ = _next_meeting(core, key, range(blocks), "both")
    core.control("SyncAll", frame, log.DRAIN)
    core.control("SyncAll", frame, log.RELEASE, log.S, meeting.channel << log.FLAG_BITS)
    meeting.arrived.add(core.block)
    waiting = Waiting(site, meeting.is_complete, "the other blocks at SyncAll", meeting.missing)
    wait_for(core, "SyncAll", frame, lambda: meeting.channel, waiting)


class _Signal(NamedTuple):
    """A block's cross-core set that it has not yet waited for."""

    meeting: _Meeting
    flag: int
    site: Site


def _pending(core: Core, flag_id: int) -> deque[_Signal]:
    if "signals" not in core.registers:
        core.registers["signals"] = defaultdict(deque)
        core.launch.finalizers.append(partial(_check_consumed, core))
    signals: deque[_Signal] = core.registers["signals"][flag_id % CROSS_CORE_IDS]
    return signals


def _check_consumed(core: Core) -> None:
    for flag_id, signals in core.registers["signals"].items():
        if signals:
            message = f"cross-core flag {flag_id} is still set when the kernel ends, and lives on into the next one"
            advice = "every block that sets a cross-core flag must also wait for it, as often"
            core.fault(_error(signals[0].site, "flag-misuse", "left set", message, "no wait consumes this", advice))


def cross_core_set_flag(flag_id: int, mode_id: int, pipe: PipeID) -> None:
    """Signal once `pipe` has finished its earlier work: to all blocks (mode 0) or the pair on one AI core (mode 1)."""
    frame, core, flag_id, mode = sys._getframe(1), running.core, index(flag_id), index(mode_id)
    site = core.cache.site(frame)
    _require(core, site, "cross-core flags")
    if mode in (2, 4):
        raise NotModelledError(f"cross-core mode {mode} joins vector cores with the cube unit, which is not modelled")
    if mode not in (0, 1) or pipe in (PipeID.PIPE_S, PipeID.PIPE_ALL):
        message = "CrossCoreSetFlag takes mode 0 or 1, and neither PIPE_S nor PIPE_ALL"
        advice = "name the pipe whose work the others wait for, usually PIPE_MTE3"
        core.stop(_error(site, "bad-parameter", "mode", message, f"mode {mode} on {PipeID(pipe).name}", advice))
    if not 0 <= flag_id < CROSS_CORE_IDS:
        message = f"cross-core flag ids run from 0 to {CROSS_CORE_IDS - 1}; the device cuts {flag_id} to its low bits"
        core.fault(_error(site, "flag-misuse", "id", message, f"flag_id = {flag_id}", "keep to ids 0 to 10"))
    flag_id %= CROSS_CORE_IDS
    pair = core.block - core.block % 2
    members = range(core.launch.blocks) if mode == 0 else range(pair, pair + 2)
    meeting, number = _next_meeting(core, ("flag", flag_id, mode), members, "set")
    signals = _pending(core, flag_id)
    signals.append(_Signal(meeting, log.FIRST_CROSS_CORE_FLAG + flag_id * 16 + number % 16, site))
    if len(signals) > MOST_PENDING:
        message = f"cross-core flag {flag_id} counts to {MOST_PENDING}, and is set more often than that with no wait"
        core.fault(_error(site, "flag-misuse", "overflow", message, "the counter overflows", "wait in between"))
    op = core.cache.control_op("CrossCoreSetFlag", site, log.RELEASE, pipe_number(pipe))
    row = op.row + (meeting.channel << log.FLAG_BITS | signals[-1].flag)

    def signal() -> None:
        core.emit(row)
        meeting.arrived.add(core.block)

    core.submit(op, signal)


def cross_core_wait_flag(flag_id: int, mode_id: int = 0, pipe: PipeID = PipeID.PIPE_S) -> None:
    """Hold all later instructions until every block of the group, this one included, has signalled."""
    frame, core, flag_id = sys._getframe(1), running.core, index(flag_id)
    site, signals = core.cache.site(frame), _pending(core, flag_id)
    _require(core, site, "cross-core flags")
    if not signals:
        message = f"block {core.block} waits forever for cross-core flag {flag_id}, which it has not set itself"
        advice = "the flag rises only when every block of the group has set it: call `cross_core_set_flag` first"
        core.stop(_error(site, "deadlock", "own set", message, "never returns", advice))
    meeting, flag, _ = signals.popleft()
    waiting = Waiting(site, meeting.is_complete, f"the other blocks to set cross-core flag {flag_id}", meeting.missing)
    wait_for(core, "CrossCoreWaitFlag", frame, lambda: meeting.channel, waiting, flag)


class _Mailbox:
    """One 32-byte slot of an IBSet workspace. It holds one signal at a time."""

    def __init__(self) -> None:
        self.is_set = False
        self.channel = 0
        self.setter: tuple[Core, Site] | None = None

    def check_empty(self) -> None:
        if self.is_set and self.setter:
            core, site = self.setter
            message = "no IBWait consumes this IBSet, so the workspace is not zero for the next launch"
            core.fault(_error(site, "flag-misuse", "left set", message, "still set at the end", "add the wait"))


def _mailbox(launch: Launch, gm: GlobalPointer, offset: int) -> _Mailbox:
    key = "mailbox", gm.window.allocation, gm.offset + offset
    if key not in launch.shared:
        launch.shared[key] = _Mailbox()
        launch.finalizers.append(launch.shared[key].check_empty)
    mailbox: _Mailbox = launch.shared[key]
    return mailbox


def pass_signal(name: str, frame: FrameType, gm: GlobalPointer, ub: Any, slot: int, sender: int, sets: bool) -> None:
    """Put a signal into, or take one from, a slot of a GM workspace. The library drains all pipes around either."""
    core = running.core
    site = core.cache.site(frame)
    check_workspaces(core, name, site, gm, ub, slot * BLOCK, BLOCK)
    mailbox = _mailbox(core.launch, gm, slot * BLOCK)
    core.control(name, frame, log.DRAIN)
    reason = "its last signal to be consumed" if sets else f"the signal of block {sender}"
    providers = [sender] if not sets and 0 <= sender < core.launch.blocks else []
    wait_for(
        core,
        name,
        frame,
        lambda: mailbox.channel,
        Waiting(site, lambda: mailbox.is_set != sets, reason, lambda: providers),
    )
    mailbox.is_set, mailbox.channel, mailbox.setter = sets, core.launch.new_channel(), (core, site)
    core.control(name, frame, log.RELEASE, log.S, mailbox.channel << log.FLAG_BITS)


def _inter_block(name: str, sets: bool) -> Callable[..., None]:
    def call(
        gm_workspace: GlobalPointer, ub_workspace: Any, block_idx: int, event_id: int, is_aiv_only: bool = True
    ) -> None:
        slot = running.core.launch.blocks * (1 if is_aiv_only else 2) * index(event_id) + index(block_idx)
        pass_signal(name, sys._getframe(1), gm_workspace, ub_workspace, slot, index(block_idx), sets)

    return call


ib_set, ib_wait = _inter_block("IBSet", True), _inter_block("IBWait", False)
