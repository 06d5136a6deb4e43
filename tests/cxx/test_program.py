from pathlib import Path

import pytest

from support import command, run_target

PROGRAM = Path(__file__).with_name("program.asc")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    (folder / "headers").mkdir()
    (folder / "headers" / "width.h").write_text("constexpr int WIDTH = 8;")
    (folder / "More.CPP").write_text('#include "width.h"\nint Expected(int n) { return n / WIDTH * 3; }')
    options = "-DSTEP=3", folder / "More.CPP", "-I", folder / "headers"
    return lambda *arguments: run_target(PROGRAM, folder, *options, *arguments)


def line_of(mark):
    return [line.endswith(f"// {mark}") for line in PROGRAM.read_text().splitlines()].index(True) + 1


def test_a_program_of_two_files_runs_clean(run, tmp_path):
    outcome, report = run("--trace", tmp_path / "trace.json", "--profile")
    assert (outcome.status, report["findings"]) == (0, [])
    assert [(each["kernel"], each["blocks"]) for each in report["launches"]] == [("ops::count", 4)]
    assert "program.asc" in (tmp_path / "trace.json").read_text()


def test_a_captured_launch_runs_once_per_replay(run):
    outcome, report = run("--", "graph")
    assert (outcome.status, len(report["launches"])) == (0, 3)


def test_its_own_status_fails_the_command(run):
    outcome, report = run("--", "<<<1>>>(")
    assert (outcome.status, report["findings"]) == (1, [])


@pytest.mark.parametrize(
    ("mistake", "kind", "mark"),
    [
        ("blocks", "out-of-bounds", "kernel"),
        ("race", "stream-race", "copy"),
        ("copy", "bad-parameter", "copy"),
        ("device", "out-of-bounds", "device"),
        ("null", "out-of-bounds", "null"),
        ("assert", "bad-parameter", "assert"),
        ("hang", "deadlock", "hang"),
    ],
)
def test_a_mistake_is_reported_at_its_line_and_the_report_survives(run, mistake, kind, mark):
    outcome, report = run("--time-limit", 0.3 if mistake == "hang" else 30, "--", mistake)
    assert [(each["kind"], each["line"]) for each in report["findings"]] == [(kind, line_of(mark))]
    assert (outcome.status, len(report["launches"])) == (1, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("int main() {\n  int x = ;\n}", "bad.asc:2: error"), ("void f() {}", "has no `main`")],
)
def test_unusable_source_is_bad_input(tmp_path, text, message):
    (tmp_path / "bad.asc").write_text(text)
    outcome = command("run", tmp_path / "bad.asc")
    assert outcome.status == 2
    assert message in outcome.err
