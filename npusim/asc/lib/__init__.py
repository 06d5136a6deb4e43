"""pyasc's `asc.lib`."""

from npusim.asc.lib import host, runtime

__all__ = ["host", "runtime"]
