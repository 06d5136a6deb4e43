"""pyasc's `asc.runtime`."""

from npusim.asc.runtime import config

__all__ = ["config"]
