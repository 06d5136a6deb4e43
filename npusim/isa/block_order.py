"""Blocks that take turns in the order of their indices, which makes a float sum over the blocks repeatable.

The library drains all pipes in each call.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from types import FrameType
from typing import Any

from npusim.isa.cross_core import check_workspaces, wait_for
from npusim.isa.scalar_access import write_global
from npusim.machine import log
from npusim.machine.core import running
from npusim.machine.gm import GlobalPointer
from npusim.machine.lanes import BLOCK
from npusim.machine.waiting import Waiting

__all__ = ["init_determine_compute_workspace", "notify_next_block", "wait_pre_block"]


def _enter(name: str, frame: FrameType, gm: GlobalPointer, ub: Any) -> dict[int, list[int]]:
    """Per block, the channels of the turns that it has ended."""
    core = running.core
    check_workspaces(core, name, core.cache.site(frame), gm, ub, 0, core.launch.blocks * BLOCK)
    core.control(name, frame, log.DRAIN)
    ended: dict[int, list[int]] = core.launch.shared.setdefault(
        ("block order", gm.window.allocation, gm.offset), defaultdict(list)
    )
    return ended


def init_determine_compute_workspace(gm_workspace: GlobalPointer, ub_workspace: Any) -> None:
    """Block 0 zeroes the workspace, 32 bytes per block."""
    frame, core, name = sys._getframe(1), running.core, "InitDetermineComputeWorkspace"
    core.control(name, frame, log.DRAIN)
    if core.block == 0:
        for at in range(core.launch.blocks * BLOCK // gm_workspace.window.dtype.size):
            write_global(gm_workspace, at, 0, frame, name)


def wait_pre_block(gm_workspace: GlobalPointer, ub_workspace: Any) -> None:
    """Wait for this block's turn. Block 0 goes first, and in each later round it follows the last block."""
    frame, core, name = sys._getframe(1), running.core, "WaitPreBlock"
    ended, before = _enter(name, frame, gm_workspace, ub_workspace), (core.block - 1) % core.launch.blocks
    turn = len(ended[core.block]) - (core.block == 0)
    if turn >= 0:
        reason = f"block {before} to call NotifyNextBlock"
        waiting = Waiting(core.cache.site(frame), lambda: len(ended[before]) > turn, reason, lambda: [before])
        wait_for(core, name, frame, lambda: ended[before][turn], waiting)


def notify_next_block(gm_workspace: GlobalPointer, ub_workspace: Any) -> None:
    """End this block's turn."""
    frame, core, name = sys._getframe(1), running.core, "NotifyNextBlock"
    channel = core.launch.new_channel()
    _enter(name, frame, gm_workspace, ub_workspace)[core.block].append(channel)
    core.control(name, frame, log.RELEASE, log.S, channel << log.FLAG_BITS)
