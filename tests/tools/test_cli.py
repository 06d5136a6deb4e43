import json
import signal
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest

from npusim.tools import progress, session
from npusim.tools.demos import DEMOS
from npusim.tools.files import write_text
from support import ROOT, command, python, run_target

RACE = (ROOT / "tests/cases/faults/refill_during_copy_out.py").read_text()


def script(folder, text, name="k.py"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("name", DEMOS)
def test_each_listed_program_runs_clean(name, tmp_path):
    outcome, report = run_target(name.upper(), tmp_path)
    assert (outcome.status, report["findings"]) == (0, [])
    assert report["launches"]
    assert name in command("list").out


def test_python_dash_m_is_the_command_and_a_small_run_loads_no_compiler(tmp_path):
    result = python("-X", "importtime", "-m", "npusim", "run", "add", cwd=tmp_path)
    assert result.returncode == 0
    assert "matches" in result.stdout
    assert "numba" not in result.stderr


def test_the_json_report_has_the_public_fields(tmp_path):
    outcome, report = run_target(script(tmp_path, RACE), tmp_path, "--chip", "ascend910b3")
    (finding,), (launch,) = report["findings"], report["launches"]
    assert (outcome.status, report["schema"]) == (1, 1)
    assert [finding[key] for key in ("kind", "severity", "file", "line", "count")] == [
        "pipe-race",
        "error",
        str(tmp_path / "k.py"),
        33,
        1,
    ]
    assert [related["line"] for related in finding["related"]] == [28]
    assert [launch[key] for key in ("kernel", "chip", "blocks", "instructions")] == [
        "reset_tables",
        "Ascend910B3",
        1,
        8,
    ]
    assert launch["time_us"] > launch["cycles"] / 1800 > 0


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("    ", "\t").encode(),
        lambda text: text.replace("scratch", "缓冲").replace("# expect", "# 竞争").encode(),
        lambda text: ("# coding: gbk\n" + text.replace("\n\n", "\n", 1).replace("# expect", "# 竞争")).encode("gbk"),
    ],
)
def test_a_script_works_however_it_was_saved(saved, tmp_path):
    path = tmp_path / "我的 Kernel.PY"
    path.write_bytes(saved(RACE))
    (finding,) = run_target(path, tmp_path)[1]["findings"]
    span = finding["spans"][0]
    assert (finding["line"], span["source"][span["column"] : span["end_column"]]) in [(33, "scratch"), (33, "缓冲")]
    assert finding["fix"]["new"][0].strip().startswith("asc.set_flag")


@pytest.mark.parametrize("line", [28, 33])
def test_a_silenced_finding_is_counted_but_fails_nothing(line, tmp_path):
    lines = RACE.splitlines()
    lines[line - 1] += "  # npusim: ignore[leak]"
    assert run_target(script(tmp_path, "\n".join(lines), "other.py"), tmp_path)[0].status == 1
    lines[line - 1] = lines[line - 1].replace("[leak]", "[leak, pipe-race]")
    outcome, report = run_target(script(tmp_path, "\n".join(lines)), tmp_path)
    assert (outcome.status, report["findings"], len(report["silenced"])) == (0, [], 1)
    assert "1 silenced finding" in outcome.err


def test_a_failed_script_shows_its_own_frames_and_still_gets_its_report(tmp_path):
    text = RACE + "@asc.jit\ndef broken():\n    asc.add(1, 2)\nbroken[2]()\n"
    outcome, report = run_target(script(tmp_path, text), tmp_path)
    files = [line.split('"')[1] for line in outcome.err.splitlines() if line.startswith('  File "')]
    assert (outcome.status, set(files)) == (1, {str(tmp_path / "k.py")})
    assert "block aiv(0)" in outcome.err
    assert [finding["kind"] for finding in report["findings"]] == ["pipe-race"]


def test_the_command_reports_on_a_scripts_own_device(tmp_path):
    text = RACE.replace("reset_tables[1]", "import npusim\nwith npusim.Device('Ascend910B4'): reset_tables[1]")
    outcome, report = run_target(script(tmp_path, text), tmp_path)
    assert (outcome.status, len(report["findings"]), report["launches"][0]["chip"]) == (1, 1, "Ascend910B4")


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit()", 0), ("sys.exit(3)", 1), ("assert sys.argv[1:] == ['-v', 'a b']", 0)]
)
def test_a_scripts_arguments_and_exit_status(ending, status, tmp_path):
    assert command("run", script(tmp_path, f"import sys\n{ending}"), "--", "-v", "a b").status == status


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ad"], "did you mean add"),
        (["."], "cannot read"),
        (["broken.py"], "not valid Python"),
        (["binary.py"], "not valid Python"),
        (["k.py", "--chip", "911"], "no chip"),
        (["k.py", "--size", "3"], "after `--`"),
        (["k.py", "--json", "k.py"], "overwrite"),
        (["k.py", "--chip", "my.toml", "--json", "my.toml"], "overwrite"),
        (["stack_ball_query", "--source", "k.py", "--output", "k.py"], "overwrite"),
        (["my.toml"], "--chip"),
        (["graph.JSON"], "npusim graph"),
        (["k.py", "--json", "missing/report.json"], "no folder"),
        (["k.py", "--pipe", "cube"], "no pipe"),
        (["k.py", "--time-limit", "0"], "positive"),
        (["add", "--length", "-1"], "whole number"),
        (["stack_ball_query", "--xyz", "broken.py", "--center-xyz", "broken.py"], ".npy"),
        (["stack_ball_query", "--xyz", "cut.npy", "--center-xyz", "cut.npy"], ".npy"),
        (["stack_ball_query", "--xyz", "rows.npy", "--center-xyz", "rows.npy"], "transpose"),
        (["stack_ball_query", "--sample-num", "200000000"], "limit"),
    ],
)
def test_bad_usage_exits_2_with_the_cause(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script(tmp_path, RACE)
    script(tmp_path, "def f(:", "broken.py")
    script(tmp_path, 'format = 1\nbase = "910b"', "my.toml")
    script(tmp_path, '{"format": 1}', "graph.JSON")
    (tmp_path / "binary.py").write_bytes(bytes(range(256)))
    np.save("rows.npy", np.zeros((50, 3), np.float32))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "rows.npy").read_bytes()[:-9])
    outcome = command("run", *arguments)
    assert (outcome.status, "Traceback" in outcome.err) == (2, False)
    assert words in outcome.err


@pytest.mark.parametrize("outputs", [["y=g.json"], ["y=x.npy"], ["y=y.npy", "x=y.npy"]])
def test_a_graphs_output_replaces_neither_an_input_nor_another_output(outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = {"name": "x", "op": "input", "shape": [8], "dtype": "float32"}, {"name": "y", "op": "gelu", "inputs": ["x"]}
    script(tmp_path, json.dumps({"format": 1, "nodes": [x, y], "outputs": ["x", "y"]}), "g.json")
    np.save("x.npy", np.ones(8, np.float32))
    outcome = command("graph", "g.json", "--input=x=x.npy", *(f"--output={each}" for each in outputs))
    assert (outcome.status, "overwrite" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "header", ["{'descr': ((", "{[]: 1}", str({"descr": "<f4", "fortran_order": False, "shape": (3, 1 << 70)})]
)
def test_a_damaged_npy_header_is_bad_input(header, tmp_path):
    path = tmp_path / "x.npy"
    path.write_bytes(b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode())
    outcome = command("run", "stack_ball_query", "--xyz", path, "--center-xyz", path)
    assert (outcome.status, "x.npy is not a whole .npy file" in outcome.err) == (2, True)


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("step", "words"),
    [("numpy.lib.format.open_memmap", "x.npy"), ("npusim.tools.demos.stack_ball_query.load_array", "run")],
)
def test_a_bundled_program_says_when_memory_runs_out(step, words, monkeypatch):
    monkeypatch.setattr(step, raising(MemoryError))
    outcome = command("run", "stack_ball_query", "--xyz", "x.npy", "--center-xyz", "x.npy")
    assert (outcome.status, "no room" in outcome.err, words in outcome.err) == (2, True, True)


@pytest.mark.parametrize(("block", "is_absent"), [(0, False), (1, True)])
def test_values_of_a_block_that_never_ran_are_remarked_on(block, is_absent, tmp_path):
    outcome, _ = run_target(script(tmp_path, RACE), tmp_path, "--values", block)
    assert ("--values recorded nothing" in outcome.err) == is_absent


def test_the_ball_query_takes_the_users_files(tmp_path):
    np.save(tmp_path / "my points.npy", np.float32([[0, 5, 0.5], [0, 0, 0], [0, 0, 0]]))
    np.save(tmp_path / "centres.npy", np.float32([[0, 0, 0], [9, 9, 9]]))
    files = [
        "--xyz",
        tmp_path / "my points.npy",
        "--center-xyz",
        tmp_path / "centres.npy",
        "--output",
        tmp_path / "idx.npy",
    ]
    assert command("run", "stack_ball_query", "--", *files, "--radius", "1", "--sample-num", "3").status == 0
    assert np.load(tmp_path / "idx.npy").tolist() == [[0, 2, 0], [-1, -1, -1]]


def test_the_trace_has_named_lanes_apart_slices_and_an_arrow_from_each_set_to_its_wait(tmp_path):
    assert command("run", "--trace", tmp_path / "trace.json", "add").status == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["args"]["name"] for event in events if event["name"] in ("process_name", "thread_name")}
    assert {"core0.veccore0", "core0.veccore1", "SCALAR", "MTE2", "VECTOR", "MTE3"} <= names
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            lanes[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000), event["name"]))
    assert all(first[1] <= second[0] for lane in lanes.values() for first, second in pairwise(lane))

    def slice_under(event):
        return next(
            name for start, end, name in lanes[event["pid"], event["tid"]] if start <= round(event["ts"] * 1000) < end
        )

    starts, ends = ({event["id"]: event for event in events if event["ph"] == phase} for phase in "sf")
    assert len(starts) == len(ends) == sum(event["name"] == "WAIT_FLAG" for event in events)
    assert {(slice_under(starts[flow]), slice_under(ends[flow])) for flow in starts} == {("SET_FLAG", "WAIT_FLAG")}
    assert all(starts[flow]["ts"] <= ends[flow]["ts"] for flow in starts)
    assert "MTE2ToVECTOR" in {event["cat"] for event in starts.values()}


def test_the_listing_is_filtered_by_core_and_pipe():
    case = ROOT / "tests/cases/faults/last_core_loads_full_tile.py"
    rows = [
        row.split()
        for row in command("run", case, "--listing", "--core", "3", "--pipe", "pipe_mte2").out.splitlines()[2:]
    ]
    assert {(row[2], row[4]) for row in rows} == {("3", "MTE2")}
    (copy,) = (" ".join(row[5:]) for row in rows if row[5] == "DataCopy")
    assert copy.startswith(
        f"DataCopy {case.name}:31 W src UB[0x0:0x400] @512, R x_gm GM[0xc00:0x1000] @512 OUT OF BOUNDS"
    )


def test_an_interrupted_write_leaves_the_old_report(tmp_path):
    def pieces():
        yield "half"
        raise KeyboardInterrupt

    path = script(tmp_path, "old", "report.json")
    with pytest.raises(KeyboardInterrupt):
        write_text(path, pieces())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.json", "old")]


def test_an_interrupt_while_reporting_is_not_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "write_text", raising(KeyboardInterrupt))
    outcome = command("run", script(tmp_path, ""), "--json", tmp_path / "report.json")
    assert (outcome.status, outcome.err) == (130, "interrupted\n")


def test_a_terminated_write_leaves_the_old_report_and_no_draft(tmp_path):
    script(tmp_path, "old", "report.json")
    text = (
        "import pathlib, signal\n"
        "from npusim.tools.files import replacing\n"
        "with replacing(pathlib.Path('report.json')): signal.raise_signal(signal.SIGTERM)"
    )
    assert python("-c", text, cwd=tmp_path).returncode == -signal.SIGTERM
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.json", "old")]


def test_the_progress_bar_shows_only_on_a_long_launch(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for delay, is_shown in (3600, False), (-1, True):
        monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
        bar = progress.ProgressBar()
        for finished in range(4):
            bar.update("slow_kernel", finished, 3)
        assert ("slow_kernel" in capsys.readouterr().err) == is_shown
