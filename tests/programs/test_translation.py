import importlib.metadata
import json
import os
import pkgutil
from pathlib import Path

import pytest

from npusim import programs
from support import python

HELPERS = {"tiles", "tiling", "hashes", "elementwise_formula", "elementwise_tiling"}
NOT_FOR_PYASC = {"elementwise", "hash_map", "lessons"}
LANDMARKS = {
    "add": "Add",
    "embedding": "SetFlag",
    "gelu": "Exp",
    "rms_norm": "Sqrt",
    "softmax": "ReduceMax",
    "stack_ball_query": "Compare",
    "top_k": "MrgSort",
    "total_sum": "SyncAll",
    "transpose": "TransDataTo5HD",
}


def test_every_program_has_a_landmark():
    modules = {module.name for module in pkgutil.iter_modules(programs.__path__)}
    assert modules - HELPERS - NOT_FOR_PYASC == LANDMARKS.keys()


@pytest.mark.skipif(not any(importlib.metadata.distributions(name="pyasc")), reason="needs pyasc")
def test_real_pyasc_translates_every_program(tmp_path):
    environment = os.environ | {"PYASC_CACHE_DIR": str(tmp_path)}
    process = python(Path(__file__).with_name("translate.py"), env=environment, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    sources = json.loads(process.stdout)
    for name, landmark in LANDMARKS.items():
        assert len(set(sources[name])) == len(sources[name]) >= 2
        assert all(f"AscendC::{landmark}" in source for source in sources[name]), name
