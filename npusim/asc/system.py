"""What a kernel can ask about its launch and its chip, and the calls that concern the core as a whole."""

from __future__ import annotations

from sys import _getframe
from typing import Any, NamedTuple

from npusim.asc.scalars import Int32, number
from npusim.asc.tensors import GlobalAddress
from npusim.chips import Chip
from npusim.device import current_device
from npusim.dtypes import int64, uint8, uint32, uint64
from npusim.errors import NotModelledError
from npusim.machine.core import NO_CORE, running
from npusim.machine.decoded import FULL_MASK
from npusim.machine.lanes import BLOCK
from npusim.report.faults import Fault, Label

__all__ = [
    "ascend_is_aic",
    "ascend_is_aiv",
    "current_chip",
    "data_cache_preload",
    "get_arch_version",
    "get_block_idx",
    "get_block_num",
    "get_data_block_size_in_bytes",
    "get_icache_preload_status",
    "get_sub_block_idx",
    "get_sub_block_num",
    "get_sys_workspace",
    "get_system_cycle",
    "get_task_ratio",
    "get_user_workspace",
    "icache_preload",
    "init_soc_state",
    "metrics_prof_start",
    "metrics_prof_stop",
    "print_time_stamp",
    "set_sys_workspace",
    "static_assert",
    "trap",
]


class Architecture(NamedTuple):
    """What the Ascend C headers fix for each `__NPU_ARCH__`. Sizes are in bytes."""

    version: int
    system_workspace: int
    above_stack: int
    counter_mhz: int


_ARCHITECTURES = {
    1001: Architecture(0x100, 2 << 20, 0, 50),
    2002: Architecture(0x200, 2 << 20, 0, 50),
    2201: Architecture(0x220, 16 << 20, 64, 50),
    3510: Architecture(0x310, 16 << 20, 0, 1000),
}


def architecture(chip: Chip) -> Architecture:
    if chip.arch not in _ARCHITECTURES:
        known = ", ".join(map(str, _ARCHITECTURES))
        raise NotModelledError(f"this call is modelled for the architectures {known}, not for {chip.arch}")
    return _ARCHITECTURES[chip.arch]


def current_chip() -> Chip:
    """The chip that this kernel runs on, or on the host the one that a launch would. It is a compile-time value.

    `name` is the chip's or a variant's, `arch` is `__NPU_ARCH__`, and `"DataCopyPad" in chip.lacks` tests a feature.
    """
    return current_device().chip if running.core is NO_CORE else running.core.chip


def get_arch_version(core_version: Any = None) -> Any:
    """Such as 0x220. Ascend C puts it into the argument, which Python cannot do, so it is returned."""
    return number(architecture(running.core.chip).version, uint32)


def get_block_idx() -> Any:
    return Int32(running.core.block)


def get_block_num() -> Any:
    return Int32(running.core.launch.blocks)


def get_sub_block_idx() -> Any:
    """In a kernel for vector cores only, each block is one core."""
    return number(0, int64)


def get_sub_block_num() -> Any:
    return number(1, uint64)


def get_task_ratio() -> Any:
    return number(1, int64)


def get_system_cycle() -> Any:
    """The scalar unit's time since the launch, in ticks of the system counter: 50 MHz, or 1 GHz on the 950."""
    core = running.core
    core.launch.flush()
    return number(core.launch.clock(core.index) * architecture(core.chip).counter_mhz // core.chip.clock_mhz, int64)


def print_time_stamp(desc_id: Any) -> None:
    print(f"descId is {desc_id}, timeStamp is {get_system_cycle()}.")


def get_data_block_size_in_bytes() -> Any:
    return Int32(BLOCK)


def ascend_is_aiv() -> bool:
    return True


def ascend_is_aic() -> bool:
    return False


def init_soc_state() -> None:
    """End atomic and counter mode, and enable all lanes. A TPipe does this itself."""
    core = running.core
    if core.mode:
        core.mode = core.cache.mode_number(
            core.modes._replace(mask=FULL_MASK, counter=False, atomic=None, atomic_type=None)
        )


def _check_address(call: str, workspace: Any) -> GlobalAddress:
    if type(workspace) is not GlobalAddress:
        raise TypeError(f"{call} takes an array argument of the kernel, not {type(workspace).__name__}")
    return workspace


def set_sys_workspace(workspace: GlobalAddress) -> None:
    running.core.registers["workspace"] = _check_address("set_sys_workspace", workspace)


def get_sys_workspace() -> GlobalAddress:
    workspace = running.core.registers.get("workspace")
    if workspace is None:
        raise RuntimeError("this kernel has no system workspace: call `set_sys_workspace` first")
    return GlobalAddress(workspace.allocation, uint8, workspace.offset)


def get_user_workspace(workspace: GlobalAddress) -> GlobalAddress:
    """What follows the system's part of the workspace: its first 16 MiB, or 2 MiB on the 910a and 310p."""
    core = running.core
    base = core.registers.get("workspace") or workspace
    dtype = _check_address("get_user_workspace", workspace).dtype
    return GlobalAddress(base.allocation, dtype, base.offset + architecture(core.chip).system_workspace)


def data_cache_preload(src: Any, cache_offset: Any) -> None:
    """A hint changes no value, and the timing model charges every scalar access to GM alike."""


def icache_preload(pre_fetch_len: Any) -> None:
    """A hint changes no value, and the timing model has no instruction cache to apply it to."""


def get_icache_preload_status() -> Any:
    """0, for idle: a preload is over at once."""
    return number(0, int64)


def metrics_prof_start() -> None:
    """A mark for the vendor's profiler. npusim always times the whole launch."""


metrics_prof_stop = metrics_prof_start


def trap() -> None:
    """End the block with a device fault."""
    core = running.core
    labels = [Label(core.cache.site(_getframe(1)), "the core halts here")]
    advice = "the kernel refuses its input or its own state: see the condition that leads here"
    core.stop(Fault("bad-parameter", "trap", "the kernel calls Trap", labels, advice, pipe="PIPE_S"))


def static_assert(test: Any, message: str | None = None) -> None:
    if not test:
        raise AssertionError(message or "static assertion failed")
