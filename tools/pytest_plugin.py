"""The pytest plugin. pytest loads it into every run, so the simulator is imported only once it is asked for."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from npusim.errors import InputError, KernelFault

if TYPE_CHECKING:
    from npusim.device import Device

FIXTURE, MARKER = "npusim_device", "npusim_chips"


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


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(*names): run the test on each of these simulated chips, or on all")


@pytest.fixture
def npusim_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """A fresh simulated device, on which the test's kernels run. Its `report` has their findings and cycles."""
    from npusim.device import Device

    try:
        device = Device(getattr(request, "param", None))
    except InputError as error:
        raise pytest.fail.Exception(f"{MARKER}: {error}", pytrace=False) from None
    with device:
        yield device


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker(MARKER):
        from npusim.chips import bundled_chips

        if marker.kwargs:
            problem = f'{MARKER} takes only names, as in {MARKER}("910b", "310p")'
            pytest.fail(f"{metafunc.definition.name}: {problem}", pytrace=False)
        names = [name for each in marker.args for name in (each if isinstance(each, list | tuple) else [each])]
        _use_device(metafunc.fixturenames)
        chips = names if marker.args else [chip.name for chip in bundled_chips()]
        metafunc.parametrize(FIXTURE, chips, indirect=True, ids=lambda chip: str(getattr(chip, "name", chip)))


def _use_device(fixture_names: list[str]) -> None:
    if FIXTURE not in fixture_names:
        fixture_names.append(FIXTURE)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """After parametrizing, pytest drops the fixtures that a test does not name."""
    if isinstance(item, pytest.Function) and item.get_closest_marker(MARKER):
        if not hasattr(item, "callspec"):
            pytest.fail(f"{MARKER} needs a test that pytest can parametrize, so no unittest.TestCase", pytrace=False)
        _use_device(item.fixturenames)


@pytest.hookimpl(trylast=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    """Runs after the test, so that a fault on a stream that it never waited for fails it, and not its teardown."""
    __tracebackhide__ = True
    if device := (getattr(item, "funcargs", None) or {}).get(FIXTURE):
        device.dispatcher.finish()


@pytest.hookimpl(hookwrapper=True)  # The older form, since this module loads into any version of pytest.
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    sweeps = sys.modules.get("npusim.tools.sweeps")
    ours = (KernelFault, sweeps.SweepFailed) if sweeps else KernelFault
    if report.failed and call.excinfo and call.excinfo.errisinstance(ours) and not item.config.option.fulltrace:
        from npusim.tools.pytest_failures import describe

        report.longrepr = describe(call.excinfo.value, item.config.invocation_params.dir)
