import os

import pytest

from npusim.cxx.build import find_compiler


@pytest.fixture(autouse=True)
def shared_builds(tmp_path_factory, monkeypatch):
    if find_compiler() is None:
        pytest.skip("needs g++ or clang++")
    base = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("NPUSIM_CACHE", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
