"""The host's side of the device: memory, streams, events and the hash maps."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from npusim.machine.codes import AclError, Code, StreamFault
from npusim.runtime.arrays import DeviceArray, PinnedArray, empty, empty_pinned, memory_info, to_device, to_pinned
from npusim.runtime.copies import memcpy, memcpy_async, memset, memset_async
from npusim.runtime.streams import (
    Event,
    EventFlag,
    EventKind,
    Notify,
    Stream,
    default_stream,
    stop_on_failure,
    synchronize,
)

__all__ = [
    "AclError",
    "Code",
    "DeviceArray",
    "DynamicMap",
    "Event",
    "EventFlag",
    "EventKind",
    "Notify",
    "PinnedArray",
    "StaticMap",
    "Stream",
    "StreamFault",
    "default_stream",
    "elementwise",
    "empty",
    "empty_pinned",
    "memcpy",
    "memcpy_async",
    "memory_info",
    "memset",
    "memset_async",
    "stop_on_failure",
    "synchronize",
    "to_device",
    "to_pinned",
]

# Imported on first use, so that a program with streams alone does not pay for them.
_LATE = {"StaticMap": "static_map", "DynamicMap": "dynamic_map", "elementwise": "acltensor"}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LATE[name]}"), name)
