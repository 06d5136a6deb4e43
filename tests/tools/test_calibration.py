import json
from itertools import combinations
from statistics import mean
from xml.etree import ElementTree

import pytest

from npusim.tools import calibration
from support import SHARED, command, needs_shared


@pytest.mark.parametrize(("chip", "rows", "most_mean", "most"), [("910b", 17, 0.04, 0.12), ("950", 12, 0.08, 0.12)])
def test_the_model_predicts_and_ranks_the_published_rows(chip, rows, most_mean, most):
    found = list(calibration.results(prefixes=calibration.SCORED[chip]))
    total = calibration.errors(found, chip, "total")
    assert (len(total), mean(total) <= most_mean, max(total) <= most) == (rows, True, True)
    assert max(calibration.errors(found, chip, "vector")) <= 0.03
    for a, b in combinations(
        sorted((one for one in found if one.figure == "total"), key=lambda one: one.measured_us), 2
    ):
        if a.row.rpartition(".")[0] == b.row.rpartition(".")[0] and b.measured_us > 1.05 * a.measured_us:
            assert a.predicted_us < b.predicted_us, (a, b)
    assert {one.findings for one in found if "copy_ub" not in one.row} == {""}


@needs_shared
def test_the_bundled_rows_are_the_published_ones():
    published = {row["id"]: row for row in json.loads((SHARED / "timing/measurements.json").read_bytes())["rows"]}
    for row in json.loads(calibration.BUNDLED.read_bytes())["rows"]:
        assert (row["params"], row["measured"]) == (published[row["id"]]["params"], published[row["id"]]["measured"])


def test_the_command_prints_and_plots_and_refuses_bad_files(tmp_path):
    outcome = command("calibrate", "A2.bank", "--plot", tmp_path / "plot.svg")
    assert (outcome.status, outcome.out.count("a2.bank")) == (0, 8)
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}circle")) == 8
    for text in "{", "[]", '{"rows": [{"id": "a2.bank.9", "family": "bank"}]}':
        (tmp_path / "rows.json").write_text(text)
        assert command("calibrate", "--measurements", tmp_path / "rows.json").status == 2
    assert command("calibrate", "a3").status == 2
