"""pyasc's `asc.runtime.config`. Both backends run on the simulator."""

from __future__ import annotations

from enum import Enum

from npusim.chips import load_chip
from npusim.device import current_device


class Backend(Enum):
    Model = "Model"
    NPU = "NPU"


class KernelType(Enum):
    AIV_ONLY = 0
    AIC_ONLY = 1
    MIX_AIV_HARD_SYNC = 2
    MIX_AIC_HARD_SYNC = 3
    MIX_AIV_1_0 = 4
    MIX_AIC_1_0 = 5
    MIX_AIC_1_1 = 6
    MIX_AIC_1_2 = 7


Platform = Enum("Platform", {name.replace("-", "_"): name for name in load_chip("910b").variants})  # type: ignore[misc]


def set_platform(
    backend: Backend | str, soc_version: Platform | str | None = None, device_id: int | None = None, check: bool = True
) -> None:
    """Run on `soc_version`, unless `--chip` or `Device(chip)` has chosen the chip."""
    Backend(backend)
    if soc_version is not None:
        current_device().prefer_chip(Platform(soc_version).value)
