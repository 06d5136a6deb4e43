"""pyasc's `asc.language`. Every module under it shows the one namespace of `asc`, or that of `asc.adv`."""

import importlib
import sys
from types import ModuleType
from typing import Any

_PACKAGES = {
    "core": "aipp_types array constexpr dtype enums memory_allocator ops properties range struct tensor types",
    "fwk": "tpipe",
    "basic": """
        block_sync cache common data_copy determine_compute_sync dump_tensor fixpipe list_tensor mm proposal scalar
        set_atomic sys_var vec_binary vec_binary_scalar vec_brcb vec_cmpsel vec_duplicate vec_gather vec_gather_mask
        vec_reduce vec_scatter vec_ternary_scalar vec_transpose vec_unary vec_vconv""",
    "adv": "activation math matmul normalization quantization sort tiling types",
}
__path__: list[str] = []


def __getattr__(name: str) -> Any:
    return getattr(importlib.import_module("npusim.asc"), name)


class _View(ModuleType):
    def __init__(self, path: str, shown: str) -> None:
        super().__init__(f"{__name__}.{path}")
        vars(self).update(__path__=[], _shown=shown)
        sys.modules[self.__name__] = self

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") or name == "__all__":
            shown = importlib.import_module(self._shown)
            return getattr(shown, name, None) or sys.modules.get(f"{self.__name__}.{name}") or getattr(shown, name)
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module `core.array` must not hide the function `core.array`."""


for _package, _modules in _PACKAGES.items():
    _shown = "npusim.asc.adv" if _package == "adv" else "npusim.asc"
    globals()[_package] = _View(_package, _shown)
    for _module in _modules.split():
        _View(f"{_package}.{_module}", _shown)
