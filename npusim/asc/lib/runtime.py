"""pyasc's `asc.lib.runtime`. There is one device, and a launch with host arrays is complete when it returns."""

from __future__ import annotations

import sys
from enum import Enum
from typing import Any

from npusim import device
from npusim.asc.binding import StreamHandle
from npusim.asc.runtime import config
from npusim.asc.unmodelled import placeholders
from npusim.errors import InputError, NotModelledError
from npusim.machine.tasks import host_site


class DeviceModuleType(Enum):
    RT_MODULE_TYPE_AICORE = 4
    RT_MODULE_TYPE_VECTOR_CORE = 7


class DeviceInfoType(Enum):
    INFO_TYPE_CORE_NUM = 3


def is_available() -> bool:
    return True


is_initialized = is_available


def is_model() -> bool:
    """Whether the last backend chosen was `Backend.Model`. Both run on the simulator."""
    return config.selection.backend is config.Backend.Model


def use_model(custom_lib_prefix: str | None = None) -> None:
    config.set_platform(config.Backend.Model)


def use_npu(custom_lib_prefix: str | None = None) -> None:
    config.set_platform(config.Backend.NPU)


def current_platform() -> str:
    return device.current_device().chip.soc_name


def get_soc_version() -> Any:
    return config.Platform(current_platform())


def set_soc_version(soc_verison: Any) -> None:
    config.set_platform(config.selection.backend, soc_verison)


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


default_device = current_device


def set_device(device_id: int | None) -> None:
    config.check_device_id(device_id)


def reset_device(device_id: int | None = None) -> None:
    """Nothing of pyasc's stays on the device between launches."""
    config.check_device_id(device_id)


def device_info(module_type: DeviceModuleType, info_type: DeviceInfoType, device_id: int | None = None) -> int:
    """The number of vector cores."""
    config.check_device_id(device_id)
    if info_type is not DeviceInfoType.INFO_TYPE_CORE_NUM:
        raise InputError(f"device_info gives INFO_TYPE_CORE_NUM only, not {info_type!r}")
    if module_type is not DeviceModuleType.RT_MODULE_TYPE_VECTOR_CORE:
        raise NotModelledError("the cube cores are not modelled: ask for RT_MODULE_TYPE_VECTOR_CORE")
    return device.current_device().chip.vector_cores


def current_stream(device_id: int | None = None) -> None:
    """The default stream, whose handle is null."""
    config.check_device_id(device_id)


def synchronize(stream_handle: Any = None, timeout: int = 0) -> None:
    """Wait for a Stream of npusim.runtime, or else for the default stream."""
    if isinstance(stream_handle, StreamHandle):
        dispatcher, queue = stream_handle.device.dispatcher, stream_handle.queue
    else:
        dispatcher = device.current_device().dispatcher
        queue = dispatcher.default
    dispatcher.wait([queue.last], host_site(sys._getframe()))


def synchronize_device() -> None:
    device.current_device().dispatcher.wait_for_all(host_site(sys._getframe()))


_DRIVER_CALLS = """
    create_stream destroy_stream malloc free free_mem memcpy copy_data_to_device copy_data_from_device launch_kernel
    register_device_binary_kernel unregister_device_binary_kernel register_function current_tick"""
globals().update(placeholders("asc.lib.runtime", "is not modelled: launch with `kernel[blocks](...)`", _DRIVER_CALLS))
