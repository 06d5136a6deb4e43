import re
import runpy

import pytest

from support import ROOT


@pytest.mark.parametrize("name", ["simt.md", "maps.md"])
def test_the_example_runs_and_its_assertions_hold(name, tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(encoding="utf-8"), re.DOTALL)
    assert "assert" in example
    (tmp_path / "example.py").write_text(example, encoding="utf-8")
    runpy.run_path(str(tmp_path / "example.py"))
