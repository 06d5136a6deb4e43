"""pyasc's `asc.runtime.config`. Both backends run on the simulator."""

from __future__ import annotations

from enum import Enum
from functools import cache
from types import SimpleNamespace
from typing import Any

from npusim.chips import bundled_chips
from npusim.device import current_device
from npusim.errors import InputError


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


selection = SimpleNamespace(backend=Backend.Model)


@cache
def _platforms() -> Any:
    names = {name.replace("-", "_"): name for chip in bundled_chips() for name in chip.variants}
    return Enum("Platform", names, module=__name__)


def __getattr__(name: str) -> Any:
    if name == "Platform":  # The vendor's names for the chips. Made on first use, as it reads every chip's file.
        return _platforms()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def check_device_id(device_id: int | None) -> None:
    if device_id not in (None, 0):
        raise InputError(f"there is one simulated device, number 0, and no device {device_id!r}")


def set_platform(
    backend: Backend | str, soc_version: Any = None, device_id: int | None = None, check: bool = True
) -> None:
    """Run on the Platform `soc_version`, unless `--chip` or `Device(chip)` has chosen the chip."""
    check_device_id(device_id)
    selection.backend = Backend(backend)
    if soc_version is not None:
        current_device().prefer_chip(_platforms()(soc_version).value)
