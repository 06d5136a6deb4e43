"""The pytest plugin. pytest loads it into every run, so it does nothing unless one of its options is given."""

from __future__ import annotations

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("npusim", "running a pyasc suite on the simulator")
    group.addoption("--npusim", action="store_true", help="serve `import asc` and the NPU backend with npusim")
    group.addoption("--npusim-chip", metavar="NAME", help="the chip, as for `npusim run --chip`; implies --npusim")
    group.addoption(
        "--npusim-report-only", action="store_true", help="list findings, but fail no test for them; implies --npusim"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """This early, because a suite's conftest.py imports `asc`."""
    options = early_config.known_args_namespace
    if options.npusim or options.npusim_report_only or options.npusim_chip is not None:
        from npusim.tools.pytest_session import start

        start(early_config, options.npusim_chip, options.npusim_report_only)
