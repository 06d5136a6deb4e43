"""The Ascend C that real pyasc makes of our programs must behave as they do."""

import importlib.metadata
import inspect
import json
import os

import numpy as np
import pytest

import npusim
from npusim.asc.kernel import Kernel
from npusim.programs import add, embedding, gelu, rms_norm, softmax, top_k, total_sum, transpose
from npusim.programs.stack_ball_query import faulty, stack_ball_query
from support import ROOT, python

pytestmark = pytest.mark.skipif(not any(importlib.metadata.distributions(name="pyasc")), reason="needs pyasc")

X = np.random.default_rng(0).normal(size=(37, 203)).astype(np.float32)
HALVES = X.astype(np.float16)


def balls(x, count_type, **options):
    counts = np.array([[10], [3]], count_type)
    return stack_ball_query(x[:3, :10], x[3:6, :3], *counts, 2.0, 5, **options)


# The program, which of translate.py's variants of it, and a call that launches that variant.
CALLS = [
    ("add", 0, lambda: add.add(X, X[::-1])),
    ("gelu", 1, lambda: gelu.gelu(HALVES)),
    ("rms_norm", 1, lambda: rms_norm.rms_norm(HALVES, HALVES[0])),
    ("transpose", 0, lambda: transpose.transpose(X)),
    ("top_k", 0, lambda: top_k.top_k(X, 5)),
    ("total_sum", 0, lambda: total_sum.total_sum(X)),
    ("embedding", 0, lambda: embedding.embedding(X, np.array([3, 36, 0], np.int32))),
    ("softmax", 0, lambda: softmax.softmax(X)),
    ("stack_ball_query", 4, lambda: balls(HALVES, np.int64)),
    ("stack_ball_query", 2, lambda: balls(X, np.int32, moves=faulty)),
]


def test_emitted_cxx_gives_the_same_bytes_and_findings(tmp_path, monkeypatch):
    environment = os.environ | {"PYASC_CACHE_DIR": str(tmp_path)}
    sources = json.loads(python(ROOT / "tests/programs/translate.py", env=environment, cwd=tmp_path).stdout)
    launches, launcher, kinds = [], Kernel.__getitem__, set()

    def recording(kernel, blocks):
        def launch(*args, **options):
            parameters = inspect.signature(kernel).parameters.values()
            given = [
                arg for arg, each in zip(args, parameters, strict=False) if "ConstExpr" not in str(each.annotation)
            ]
            launches.append((blocks, given, [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in given]))
            launcher(kernel, blocks)(*args, **options)

        return launch

    monkeypatch.setattr(Kernel, "__getitem__", recording)
    for name, variant, call in CALLS:
        with npusim.Device(on_error="collect") as in_python:
            call()
        blocks, results, arguments = launches.pop()
        source = tmp_path / f"{name}{variant}.cpp"
        source.write_text(sources[name][variant])
        with npusim.Device(on_error="collect") as in_cxx:
            npusim.load(source, f"{name}_kernel")[blocks](*arguments, np.zeros(1, np.uint64))
        for ours, theirs in zip(results, arguments, strict=True):
            assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes(), name
        # pyasc unrolls some loops, and each copy of a line is a finding of its own.
        expected, found = (
            {(each.kind, each.rule.split(" with ")[0], each.severity) for each in device.report.findings}
            for device in (in_python, in_cxx)
        )
        assert found == expected, name
        kinds |= {kind for kind, *_ in found}
    assert "out-of-bounds" in kinds
