"""An instruction-level, cycle-approximate simulator of Huawei's Ascend NPU."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npusim.device import Device, current_device
    from npusim.errors import InputError, KernelFault, NotModelledError
    from npusim.report.findings import Finding, LaunchSummary, Report
    from npusim.tools.sweeps import SweepFailed, sweep

__all__ = [
    "Device",
    "Finding",
    "InputError",
    "KernelFault",
    "LaunchSummary",
    "NotModelledError",
    "Report",
    "SweepFailed",
    "current_device",
    "load",
    "sweep",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use: pytest imports this package, for its plugin, in every run."""
    if name == "load":
        return importlib.import_module(f"{__name__}.cxx.kernel").load
    if name in __all__:
        for module in "errors", "report.findings", "device", "tools.sweeps":
            if value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
                return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
