"""An instruction-level, cycle-approximate simulator of Huawei's Ascend NPU."""

from npusim.device import Device, current_device
from npusim.errors import InputError, KernelFault, NotModelledError
from npusim.report.findings import Finding, LaunchSummary, Report

__all__ = [
    "Device",
    "Finding",
    "InputError",
    "KernelFault",
    "LaunchSummary",
    "NotModelledError",
    "Report",
    "current_device",
]
