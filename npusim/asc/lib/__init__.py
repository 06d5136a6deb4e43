"""pyasc's `asc.lib`."""

from npusim.asc.lib import runtime

__all__ = ["runtime"]
