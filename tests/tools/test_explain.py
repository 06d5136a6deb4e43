import re
import textwrap

import pytest

from npusim.tools.explain import KINDS, page
from support import command, run_target

SCRIPT = """
import asc
import numpy as np

@asc.jit
def kernel(x_address, y_address):
    x, y = asc.GlobalTensor(), asc.GlobalTensor()
    x.set_global_buffer(x_address)
    y.set_global_buffer(y_address)
    a = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 1024, 64)
    b = asc.LocalTensor(asc.float32, asc.TPosition.VECCALC, 2048, 64)
{body}
kernel[{blocks}](np.ones(64, np.float32), np.zeros(64, np.float32))
"""


def kinds_of_example(kind, heading, folder):
    code = re.search(rf"## {heading}\n.*?```python\n(.*?)```", page(kind), re.DOTALL)[1]
    if "import " not in code:
        code = SCRIPT.format(body=textwrap.indent(code, "    "), blocks=2 if "# two blocks" in code else 1)
    (folder / f"{heading}.py").write_text(code)
    outcome, report = run_target(folder / f"{heading}.py", folder, *["--portable"] * (kind == "not-portable"))
    assert "Traceback" not in outcome.err
    return {finding["kind"] for finding in report["findings"]}


@pytest.mark.parametrize("kind", KINDS)
def test_the_wrong_example_has_the_fault_and_the_right_one_has_none(kind, tmp_path):
    assert kinds_of_example(kind, "Wrong", tmp_path) == {kind}
    assert kinds_of_example(kind, "Right", tmp_path) == set()


def test_explain_takes_any_letter_case_and_suggests_a_kind():
    assert command("explain", "Pipe_Race").out.startswith("# pipe-race")
    outcome = command("explain", "pipe-rice")
    assert outcome.status == 2
    assert "did you mean pipe-race" in outcome.err
    assert len(command("explain").out.splitlines()) == len(KINDS)
