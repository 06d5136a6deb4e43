"""Serving `import asc`, on request only: the name belongs to pyasc."""

import sys

import npusim.asc


def serve_as_asc() -> None:
    """From now on `import asc` and its submodules give npusim's, whether pyasc is installed or not."""
    ours = {name: module for name, module in sys.modules.items() if f"{name}.".startswith(f"{npusim.asc.__name__}.")}
    sys.modules.update({name.removeprefix("npusim."): module for name, module in ours.items()})
