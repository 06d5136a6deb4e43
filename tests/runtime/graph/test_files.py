"""Graph files, the command that runs them, the demo and the manual."""

import argparse
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from npusim import InputError
from npusim.programs import gelu, rms_norm, softmax
from npusim.runtime.graph import file_format
from npusim.tools import graph_command
from support import ROOT, command, run_target

STORED = (Path(__file__).parent / "format_1.json").read_text(encoding="utf-8")
KERNELS = """
import asc
from npusim.programs.add import add_kernel
from npusim.runtime import elementwise

def scale(context, factor):
    (x,), (y,) = context.inputs, context.outputs
    elementwise("i,i->i", x, x, ops=["add"], scales=[factor, 0], out=y, stream=context.stream)
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "我的 graphs"
    folder.mkdir()
    (folder / "my kernels.py").write_text(KERNELS, encoding="utf-8-sig")
    yield folder
    command("list")  # Takes `asc` out of the imported modules again.


def graph(*arguments):
    parser = argparse.ArgumentParser()
    graph_command.add_arguments(parser)
    return graph_command.run(parser.parse_args(map(str, arguments)))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_stored_file_gives_its_result(folder, encoding, newline, capsys):
    (folder / "图 1.JSON").write_text(STORED, encoding=encoding, newline=newline)
    x, gains = np.linspace(-2, 2, 64, dtype=np.float32).reshape(2, 32), np.linspace(1, 2, 32, dtype=np.float32)
    np.save(folder / "x.npy", x), np.save(folder / "g.npy", gains)
    files = f"--input=输入 x={folder / 'x.npy'}", f"--input=gains={folder / 'g.npy'}", f"--output=y={folder / 'y.npy'}"
    assert graph(folder / "图 1.JSON", *files) == 0
    left = gelu.reference(softmax.reference(rms_norm.reference(x, gains, 0.5)))
    expected = 6 * (0.5 * gelu.reference(gelu.reference(x)) - 2 * left)
    np.testing.assert_allclose(np.load(folder / "y.npy"), expected.ravel(), atol=1e-5)
    printed = capsys.readouterr().out
    assert re.search(r"soft +Softmax +\d.* stream \d, event \d, notify 0 1\n", printed)
    assert re.search(r"\narena: [\d,]+ bytes; reuse saved .*\noutput y: float32\[64\].*\ntime: [\d.]+ us\n$", printed)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2.*upgrade npusim"),
        ('"format": 1,', "", "missing `format`"),
        ('"format": 1', '"format": "1"', "`format` must be a whole number"),
        ('"epsilon"', '"epsilom"', "node `normed`: unknown key `epsilom`; did you mean `epsilon`"),
        ('"after"', '"aftr"', "node `soft`: unknown key `aftr`; did you mean `after`"),
        ('"op": "gelu"', '"op": "gleu"', "node `smooth`: unknown op `gleu`; did you mean `gelu`"),
        ('"name": "gains", ', "", r"nodes\[1\]: missing `name`"),
        ('["smooth"]', '"smooth"', "node `turned`: `inputs` must be a list"),
        ('["smooth"]', '["turned"]', "node `turned` depends on itself"),
        ('["smooth"]', '["gone"]', "node `turned`: unknown node `gone`"),
        ('["y:0"]', '["y:1"]', "outputs: there is no `y:1`"),
        ("[2, 32]", "[2, 33]", "node `normed`: the gains"),
        ("[2, 32]", "[2, -32]", "node `输入 x`: the extents"),
        ("[2, 32]", "[2, true]", r"node `输入 x`: `shape\[1\]` must be a whole number, not true"),
        ("[2, 32]", "[1e9, 1e9]", "node `输入 x`: .* too many"),
        ('"float32", "desc', '"real", "desc', "node `输入 x`: the device has no real type"),
        ('"kind": "event"', '"kind": "flag"', r"node `soft`: `attached_v1\[0\]`: `kind` must be one of"),
        ('"blocks": 2', '"blocks": 2, "blocks": 3', "the key `blocks` appears twice in `sum`"),
        ("[64, 32, 1]", "[64]", "node `sum`: add_kernel gets 3 tensors and 1 args: missing"),
        ("my kernels.py:scale", "other.py:scale", "node `y`: there is no file"),
        ("my kernels.py:scale", "my kernels.py:scales", "node `y`: .* did you mean `scale`"),
        ('"ops": ["add"]', '"ops": ["plus"]', "node `mixed`: .*plus"),
        ('["y:0"]', '["y:0"', "not valid JSON: .* line"),
        pytest.param("[2, 32]", str([1] * 200_000), "node `输入 x`: `shape` has 200,000 items", id="long"),
        pytest.param('["y:0"]', "[" * 100_000, "not valid JSON", id="deep"),
        pytest.param('["y:0"]', " " * file_format.MOST_FILE_BYTES, "over 16 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_the_place(folder, old, new, message):
    assert old in STORED
    (folder / "bad.json").write_text(STORED.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=f"graph file .*bad.json: .*{message}"):
        graph(folder / "bad.json", "--plan-only")


def test_the_demo_uses_branches_an_attached_stream_and_a_continuous_group(tmp_path):
    outcome, report = run_target("graph", tmp_path)
    assert (outcome.status, report["findings"]) == (0, [])
    assert "matches the NumPy reference" in outcome.out and "streams: 3 + 1 attached" in outcome.out
    assert "continuous (in, a block each, reusable): gated | columns" in outcome.out
    # Nine kernel nodes, one of which launches on its attached stream too.
    assert len(report["launches"]) == 10


def test_the_manuals_examples_run(tmp_path, capsys):
    page = (ROOT / "docs" / "graphs.md").read_text(encoding="utf-8")
    (script,), (file,), (shown,) = (
        re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "json", "text")
    )
    (tmp_path / "example.py").write_text(script)
    outcome = command("run", tmp_path / "example.py")
    assert outcome.status == 0, outcome.err
    (tmp_path / "example.json").write_text(file)
    assert graph(tmp_path / "example.json") == 0
    assert capsys.readouterr().out.startswith(shown)


def one_node_file(folder, dtype="float32", **node):
    nodes = [{"name": "x", "op": "input", "shape": [64], "dtype": dtype}, {"name": "y", "inputs": ["x"], **node}]
    (path := folder / "图 2.json").write_text(json.dumps({"format": 1, "nodes": nodes, "outputs": ["y"]}))
    return path


@pytest.mark.parametrize(
    ("count", "options", "status", "text"),
    [
        (64, [], 0, "output y: float32[64]"),
        (65, [], 1, "error[out-of-bounds]"),
        (64, ["--plan-only", "--output", "y=y.npy"], 2, "--plan-only runs nothing"),
    ],
)
def test_the_commands_exit_status(folder, count, options, status, text):
    kernel = {"op": "kernel", "function": "my kernels.py:add_kernel", "inputs": ["x", "x"], "args": [count, count, 2]}
    outcome = command("graph", one_node_file(folder, **kernel), *options)
    assert outcome.status == status and text in outcome.out + outcome.err


def test_the_command_overlaps_elementwise_branches(folder):
    add = {"op": "elementwise", "inputs": ["x", "x"], "equation": "i,i->i", "ops": ["add"]}
    nodes = [{"name": "x", "op": "input", "shape": [64]}, *({"name": name, **add} for name in "abc")]
    (folder / "wide.json").write_text(json.dumps({"format": 1, "nodes": nodes, "outputs": list("abc")}))
    parallel, serial = (
        float(re.search(r"time: ([\d.]+)", command("graph", folder / "wide.json", "--streams", count).out)[1])
        for count in (3, 1)
    )
    assert serial == pytest.approx(3 * parallel, rel=0.01) and parallel > 0


def test_a_saved_bfloat16_output_serves_as_an_input(folder):
    path, first, second = one_node_file(folder, "bfloat16", op="copy"), folder / "1.npy", folder / "2.npy"
    assert command("graph", path, f"--output=y={first}").status == 0
    assert command("graph", path, f"--input=x={first}", f"--output=y={second}").status == 0
    assert first.read_bytes() == second.read_bytes()


def test_a_functions_file_imports_its_neighbours(folder):
    (folder / "neighbour_of_graph.py").write_text(KERNELS)
    (folder / "nodes.py").write_text("from neighbour_of_graph import scale")
    before = sys.path[:]
    loaded = file_format.load_graph(one_node_file(folder, op="custom", function="nodes.py:scale", args=[2]))
    assert loaded.nodes["y"].operator.function is sys.modules.pop("neighbour_of_graph").scale
    assert sys.path == before
