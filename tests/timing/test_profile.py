import csv

import numpy as np
import pytest

from npusim import asc
from npusim.tools.demos import DEMOS
from support import barrier, command, local, run, run_target, sync


@pytest.mark.parametrize("name", DEMOS)
def test_the_critical_path_adds_up_to_the_launchs_cycles(name, tmp_path):
    outcome, report = run_target(name, tmp_path, "--profile")
    assert outcome.status == 0
    for launch in report["launches"]:
        if profile := launch["profile"]:
            path = profile["critical_path"]
            assert sum(cost["cycles"] for cost in path) == pytest.approx(launch["cycles"], abs=len(path))
            assert all(0 <= share <= 1 for share in profile["utilisation"].values())


def test_the_profile_names_the_bounding_pipe_the_hot_line_and_why_it_was_waited_for():
    def body(y):
        tile = local(0, 16384)
        asc.duplicate(tile, 1.0, 16384)
        for _ in range(20):
            asc.exp(tile, tile, 16384)
        sync("V_MTE3")
        asc.data_copy(y, tile, 8)

    profile = run(body, np.zeros(8, np.float32), profile=True).launches[0].profile
    hottest = profile.hot_lines[0]
    assert (profile.bound, hottest.place.label, hottest.calls) == ("the VECTOR pipe", "asc.exp(tile, tile, 16384)", 20)
    assert any(
        "PIPE_MTE3 waits for it" in cost.place.label and "V_MTE3" in cost.place.label for cost in profile.critical_path
    )


def test_a_line_with_two_calls_is_one_hot_line():
    def body():
        asc.duplicate(local(0, 64), 0.0, 64), asc.duplicate(local(256, 64), 0.0, 64)

    launch = run(body, profile=True).launches[0]
    assert [(cost.calls, cost.cycles) for cost in launch.profile.hot_lines] == [(2, launch.busy_cycles["VECTOR"])]


def test_the_critical_path_crosses_to_the_block_that_others_wait_for():
    def body():
        if asc.get_block_idx() == 2:
            asc.duplicate(local(0, 32768), 0.0, 32768)
        asc.sync_all()
        if asc.get_block_idx() == 0:
            asc.duplicate(local(0, 16384), 0.0, 16384)

    launch = run(body, blocks=4, profile=True).launches[0]
    assert [cost.cycles for cost in launch.profile.critical_path[:3]] == [550, 534, 278]


def test_an_uncalibrated_chip_says_so():
    for chip, is_calibrated in ("910a", False), ("310p", False), ("950", True):
        report = run(barrier, chip=chip, profile=True)
        assert (
            ("not calibrated" not in str(report))
            == ("not calibrated" not in str(report.launches[0].profile))
            == is_calibrated
        )


def test_the_csv_files_have_the_vendors_names(tmp_path):
    assert command("run", "softmax", "--csv", tmp_path / "my csv").status == 0

    def table(name):
        return list(csv.DictReader((tmp_path / "my csv" / name).read_text().splitlines()))

    blocks, lines, instructions = map(
        table, ["PipeUtilization.csv", "core0.veccore1_code_exe.csv", "core0.veccore1_instr_exe.csv"]
    )
    assert (len(blocks), blocks[1]["sub_block_id"], blocks[1]["aic_cube_ratio"]) == (48, "vector0", "NA")
    assert float(blocks[1]["aiv_vec_ratio"]) == pytest.approx(
        float(blocks[1]["aiv_vec_time(us)"]) / float(blocks[1]["aiv_time(us)"]), 1e-3
    )
    assert list(lines[0]) == ["code", "call_count", "cycles", "running_time(us)"]
    assert list(instructions[0]) == ["instr", "addr", "pipe", "call_count", "cycles", "running_time(us)", "detail"]
    assert sum(int(row["cycles"]) for row in lines) == sum(int(row["cycles"]) for row in instructions) > 0
    assert [row["call_count"] for row in instructions if row["instr"] == "Exp"] == ["2"]
