"""`--portable` against marked examples, and against real pyasc where that is installed."""

import importlib.machinery
import json
import os
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from npusim import asc, dtypes
from npusim.asc.kernel import Kernel
from npusim.asc.options import OPTIONS
from npusim.asc.parameters import move_to_device
from npusim.report.faults import Collector
from npusim.tools.portable import check_kernel
from support import ROOT, python

HERE = Path(__file__).parent
examples = runpy.run_path(str(HERE / "portable_examples.py"))
EXAMPLES = examples["EXAMPLES"]
needs_pyasc = pytest.mark.skipif(not importlib.machinery.PathFinder.find_spec("asc"), reason="needs pyasc")


class Checked(Exception):
    pass


@pytest.fixture
def check(monkeypatch):
    """Gives the faults of the first launch that a function makes, and runs nothing."""

    def launch(kernel, *args, **kwargs):
        arguments = kernel._signature.bind(*args, **{name: kwargs[name] for name in kwargs.keys() - OPTIONS}).arguments
        move_to_device(kernel.name, arguments, kernel._constants, None)
        raise Checked(check_kernel(kernel, arguments))

    def faults_of(function):
        with pytest.raises(Checked) as outcome:
            function()
        return outcome.value.args[0]

    monkeypatch.setattr(
        Kernel, "__getitem__", lambda kernel, _: lambda *args, **kwargs: launch(kernel, *args, **kwargs)
    )
    monkeypatch.setitem(sys.modules, "asc", asc)
    for name in "asc.language.core.struct", "asc.language.core.dtype":
        monkeypatch.setitem(sys.modules, name, importlib.import_module(f"npusim.{name}"))
    return faults_of


@pytest.mark.parametrize("name", EXAMPLES)
def test_names_the_marked_lines(name, check, tmp_path):
    path, text = tmp_path / "example.py", examples["source"](name)
    path.write_text(text, encoding="utf-8")
    faults = check(runpy.run_path(str(path))["launch"])
    marked = [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("#!")]
    assert [fault.labels[0].site.line for fault in faults] == marked, [fault.message for fault in faults]
    assert bool(marked) == (name in examples["REFUSED"])


@needs_pyasc
def test_pyasc_refuses_just_the_marked_examples(tmp_path):
    for number, name in enumerate(EXAMPLES):
        (tmp_path / f"{number}.py").write_text(examples["source"](name), encoding="utf-8")
    outcome = python(
        HERE / "pyasc_verdicts.py", tmp_path, env=os.environ | {"PYASC_CACHE_DIR": str(tmp_path / "cache")}
    )
    assert outcome.returncode == 0, outcome.stderr
    verdicts = json.loads(outcome.stdout)
    refusals = {name: verdicts[str(number)] for number, name in enumerate(EXAMPLES) if verdicts[str(number)]}
    assert refusals.keys() == examples["REFUSED"].keys(), refusals


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_programs_are_portable(dtype, check, monkeypatch):
    """These are the launches that tests/programs/test_translation.py has real pyasc translate."""
    for name in "asc", "asc.runtime":
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(compiler=None))
    for name, launch in runpy.run_path(str(ROOT / "tests/programs/translate.py"))["calls"](dtype):
        assert [fault.message for fault in check(launch)] == [], name


@needs_pyasc
def test_the_list_of_names_is_that_of_pyasc():
    assert python(HERE / "pyasc_names.py").stdout == (ROOT / "tools/portable_names.toml").read_text(encoding="utf-8")


@asc.jit
def sample(x, n):
    a = n**2
    return min(a, n)  # npusim: ignore[not-portable]


def test_faults_become_findings_that_can_be_silenced(check):
    collector = Collector()
    for fault in check(lambda: sample[1](np.ones(8, dtypes.bfloat16.numpy), 3)):
        collector.add(id(fault), lambda fault=fault: fault, None)
    shown = [
        (span.source[span.column : span.end_column]) for finding in collector.report.findings for span in finding.spans
    ]
    assert shown == ["x", "n**2"]
    assert "bfloat16" in str(collector.report)
    assert [finding.rule for finding in collector.report.silenced] == ["builtin"]


def test_a_kernel_with_no_source(check):
    scope = {}
    exec("def kernel(): pass", scope)
    assert [fault.rule for fault in check(lambda: asc.jit(scope["kernel"])[1]())] == ["source"]


@asc.jit
def two_arrays(x, y):
    pass


def test_one_refusal_is_named_once_for_a_line(check):
    arrays = [np.ones(8, dtypes.bfloat16.numpy) for _ in range(2)]
    assert [fault.message for fault in check(lambda: two_arrays[1](*arrays))] == ["pyasc refuses the type bfloat16"]
