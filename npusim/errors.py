"""The exceptions that npusim raises on purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npusim.report.findings import Report


class InputError(ValueError):
    """A file, option or argument that npusim cannot use. The message names the cause."""


class NotModelledError(NotImplementedError):
    """The kernel needs something that the hardware has but npusim does not simulate."""


class KernelFault(Exception):
    """A launch ended with at least one error finding. `report` holds that launch alone."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"\n{self.report}"
