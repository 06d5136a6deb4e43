"""A pytest run with `--npusim`: one simulated device for all tests, and its findings in the summary."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import pytest

from npusim.asc.alias import serve_as_asc
from npusim.device import Device
from npusim.errors import InputError
from npusim.report.faults import plural
from npusim.report.findings import Report


def start(config: pytest.Config, chip: str | None, is_report_only: bool) -> None:
    try:
        device = Device(chip, on_error="collect" if is_report_only else "raise")
    except InputError as error:
        raise pytest.UsageError(f"--npusim-chip: {error}") from None
    cleanups = ExitStack()
    config.add_cleanup(cleanups.close)
    cleanups.enter_context(device.supervise())
    serve_as_asc()
    if find_spec("torch"):
        from npusim.tools.torch_device import npu_on_the_host

        cleanups.enter_context(npu_on_the_host())
    config.pluginmanager.register(Session(device), "npusim-session")


class Session:
    def __init__(self, device: Device) -> None:
        self._device, self._launches = device, 0
        # Per finding: its first diagnostic, and the tests that raised it.
        self._findings: dict[str, tuple[str, dict[str, None]]] = {}

    def pytest_report_header(self) -> str:
        outcome = "fails its test" if self._device.on_error == "raise" else "is only reported"
        return f"npusim: kernels run on a simulated {self._device.chip.name}; an error finding {outcome}"

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        """The findings travel in the test's report as plain data, so that they also arrive from xdist's workers."""
        test_report = yield
        found, self._device.report = self._device.report, Report()
        is_in_traceback = test_report.failed and self._device.on_error == "raise"
        shown = [finding for finding in found.findings if not (is_in_traceback and finding.severity == "error")]
        test_report.npusim = len(found.launches), [(repr(finding.identity()), str(finding)) for finding in shown]
        return test_report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        launches, findings = getattr(report, "npusim", (0, ()))
        self._launches += launches
        for identity, text in findings:
            self._findings.setdefault(identity, (text, {}))[1][report.nodeid] = None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("npusim")
        for text, tests in self._findings.values():
            first, *others = tests
            terminalreporter.line(f"{first} and {plural(len(others), 'other test')}" if others else first, bold=True)
            terminalreporter.line(f"{text}\n")
        launches = f"{self._launches} {'launch' if self._launches == 1 else 'launches'}"
        terminalreporter.line(f"{launches}, {plural(len(self._findings), 'finding')} listed here")
