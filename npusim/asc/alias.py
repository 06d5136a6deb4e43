"""Serving `import asc`, on request only: the name belongs to pyasc."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import npusim.asc


class _Submodules:
    """Makes `asc.x` the very module `npusim.asc.x`. Python's own finder would load a second copy of it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("asc.") or sys.modules.get("asc") is not npusim.asc:
            return None
        try:
            importlib.import_module(f"npusim.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"npusim.{name}":
                raise
            raise ModuleNotFoundError(f"npusim serves `asc`, and has no module {name}", name=name) from None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = sys.modules[f"npusim.{module.__name__}"]


_FINDER = _Submodules()


def serve_as_asc() -> None:
    """From now on `import asc` and its submodules give npusim's, whether pyasc is installed or not."""
    for name in [name for name in sys.modules if name.startswith("asc.")]:
        del sys.modules[name]
    sys.modules["asc"] = npusim.asc
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
