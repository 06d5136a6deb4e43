"""The instructions, each declared once, in one file per family."""

import importlib
import pkgutil
from typing import Any


def dsl_names() -> dict[str, Any]:
    """What the families add to `asc`: their declared instructions, and whatever each lists in `__all__`."""
    from npusim.isa.instruction import DSL_FUNCTIONS

    families = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    listed = {name: getattr(family, name) for family in families for name in getattr(family, "__all__", ())}
    return listed | {name: call for name, call in DSL_FUNCTIONS.items() if not name.startswith("adv.")}
