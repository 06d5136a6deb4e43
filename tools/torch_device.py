"""torch's device "npu", and the module torch_npu, without an NPU. Such tensors live in host memory."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from npusim.asc.lib import runtime
from npusim.asc.runtime.config import check_device_id

torch: Any = importlib.import_module("torch")


class _NpuDevice(str):
    """What `torch.device("npu")` gives: torch accepts a string wherever it takes a device."""

    type = "npu"


def _names_npu(device: Any) -> bool:
    return isinstance(device, str) and device.partition(":")[0] == "npu"


class _Redirect(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Turns "npu" into "cpu". `is_npu` follows the tensors, so that a move between the two copies as it should."""

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function is torch.device and args and _names_npu(args[0]):
            return _NpuDevice(":".join(map(str, args)))
        is_move = function is torch.Tensor.to
        target = args[1] if is_move and len(args) > 1 and isinstance(args[1], str) else kwargs.get("device")
        was_npu = any(isinstance(argument, torch.Tensor) and argument.is_npu for argument in args)
        if function is torch.Tensor.cpu and was_npu:
            return args[0].clone()
        is_npu = was_npu if target is None else _names_npu(target)
        if _names_npu(target):
            if "device" in kwargs:
                kwargs["device"] = "cpu"
            else:
                args = args[0], "cpu", *args[2:]
        result = function(*args, **kwargs)
        if isinstance(target, str) and args and result is args[0] and is_npu != was_npu:
            result = result.clone()
        if is_npu and isinstance(result, torch.Tensor) and not (args and result is args[0]):
            result.is_npu = True
        return result


def _module(name: str, **members: Any) -> ModuleType:
    module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(members)
    return module


def _set_device(device: int | str) -> None:
    check_device_id(int(device.partition(":")[2] or 0) if isinstance(device, str) else device)


@contextmanager
def npu_on_the_host() -> Iterator[None]:
    npu = _module(
        "torch_npu.npu",
        is_available=runtime.is_available,
        device_count=runtime.device_count,
        current_device=runtime.current_device,
        current_stream=lambda device=None: runtime.current_stream(),
        synchronize=runtime.synchronize,
        set_device=_set_device,
        get_device_name=lambda device=None: runtime.current_platform(),
        manual_seed=torch.manual_seed,
        manual_seed_all=torch.manual_seed,
    )
    sys.modules.update({"torch_npu": _module("torch_npu", npu=npu), "torch_npu.npu": npu})
    torch.npu, torch.Tensor.is_npu = npu, False
    torch.Tensor.npu = lambda self, *_, **__: self.to("npu")
    try:
        with _Redirect():
            yield
    finally:
        del torch.npu, torch.Tensor.is_npu, torch.Tensor.npu, sys.modules["torch_npu"], sys.modules["torch_npu.npu"]
