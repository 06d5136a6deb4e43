"""pyasc's `asc.lib.runtime`. A launch with host arrays is complete when it returns, so there is one stream."""

from npusim.device import current_device


def current_stream() -> None:
    """The default stream, whose handle is null."""


def current_platform() -> str:
    chip = current_device().chip
    return chip.name if chip.name in chip.variants else next(iter(chip.variants), chip.name)


def is_available() -> bool:
    return True


def synchronize(timeout: int = 0) -> None:
    """Every launch has finished already."""
