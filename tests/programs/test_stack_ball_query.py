import json
import linecache
import re
from pathlib import Path

import attrs
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from on_chips import on_chip

import npusim
from npusim import InputError
from npusim.chips import load_chip
from npusim.programs.stack_ball_query import faulty, reference, stack_ball_query, tiling
from npusim.tools.demos.stack_ball_query import lidar_scene
from support import SHARED, command, kinds, needs_shared

CHIPS = ["910b", "910a", "310p", "950"]


def scene(point_counts, centre_counts, dtype="float32", count_type="int32"):
    """Coordinates on a coarse grid, so that many distances equal the radius exactly."""
    rng = np.random.default_rng(sum(point_counts))
    xyz, centres = (rng.integers(-4, 5, shape) / 4 for shape in [(3, sum(point_counts)), (sum(centre_counts), 3)])
    counts = (np.array(counts, count_type) for counts in (point_counts, centre_counts))
    return xyz.astype(dtype), centres.astype(dtype), *counts


def check(chip, *inputs):
    np.testing.assert_array_equal(on_chip(chip, stack_ball_query, *inputs), reference(*inputs), strict=True)


def with_cores(chip, cores):
    return attrs.evolve(load_chip(chip), vector_cores=cores)


def report_of(inputs, moves=None, chip=None, **options):
    with npusim.Device(chip, on_error="collect", **options) as device:
        stack_ball_query(*inputs, moves=moves)
    return device.report


def places(report, kind):
    """The file and the source line of each finding of that kind."""
    return {
        (Path(finding.file).name, linecache.getline(finding.file, finding.line).strip())
        for finding in report.findings
        if finding.kind == kind
    }


@pytest.mark.parametrize("chip", CHIPS)
@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.integers(0, 40) | st.sampled_from([1023, 1024, 1025, 2100]), st.integers(0, 9)), max_size=4),
    st.sampled_from(["float16", "float32"]),
    st.sampled_from(["int32", "int64"]),
    st.sampled_from([0.1, 0.5, 1.25]),
    st.integers(1, 20),
)
@example([], "float32", "int32", 0.5, 3)
@example([(9, 0)], "float32", "int32", 0.5, 3)
@example([(0, 3)], "float16", "int64", 0.5, 3)
@example([(0, 2), (7, 0), (0, 0), (1025, 7)], "float16", "int64", 0.25, 5)
def test_any_shape(chip, batches, dtype, count_type, radius, sample_num):
    point_counts, centre_counts = ([batch[side] for batch in batches] for side in (0, 1))
    check(chip, *scene(point_counts, centre_counts, dtype, count_type), radius, sample_num)


@pytest.mark.parametrize("chip", ["910b", "910a"])
@pytest.mark.parametrize(
    ("point_counts", "centre_counts", "sample_num"),
    [
        ([5, 9], [1000, 1070], 1),
        ([1, 2, 0] * 350, [0, 1, 0] * 349 + [1, 1, 1], 2),
        ([1500], [3], 1100),
        ([9], [4], 512),
    ],
    ids=["centres", "batches", "samples", "whole segments of results"],
)
def test_more_than_a_segment(chip, point_counts, centre_counts, sample_num):
    check(with_cores(chip, 2), *scene(point_counts, centre_counts, count_type="int64"), 2.0, sample_num)


def test_a_lidar_sweep():
    check("910b", *lidar_scene(16_384, 1024, 2, "float32", 0), 1.5, 16)


def test_the_reference_against_a_worked_example():
    xyz = np.float32([[0, 1, 0.5, 0, 9, 0.25], [0] * 6, [0] * 6])
    centres = np.float32([[0, 0, 0], [5, 5, 5], [0, 0, 0]])
    idx = reference(xyz, centres, np.int32([4, 2]), np.int32([2, 1]), 1.0, 4)
    assert idx.tolist() == [[0, 2, 3, 0], [-1] * 4, [1] * 4]


@pytest.mark.parametrize(
    ("centres", "sample_num", "expected"), [(1000, 16, (48, 21)), (49, 32, (25, 2)), (0, 16, (0, 1)), (9, 1, (2, 8))]
)
def test_tiling(centres, sample_num, expected):
    assert tiling(centres, sample_num) == expected


XYZ, CENTRES, POINT_COUNTS, CENTRE_COUNTS = scene([6, 4], [1, 3])


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, XYZ.T, "transpose it"),
        (0, XYZ.astype("float64"), "float16 or float32"),
        (1, CENTRES.astype("float16"), "like xyz"),
        (1, CENTRES.T, r"\[M, 3\]"),
        (2, np.int32([6, 10]), "adds up to 16, but there are 10 points"),
        (2, np.int32([11, -1]), "negative count, at index 1"),
        (3, np.int32([4]), "has 2 batches"),
        (3, np.int32([1, 1]), "adds up to 2"),
        (3, np.int64([1, 3]), "like xyz_batch_cnt"),
        (4, 0.0, "max_radius"),
        (5, 0, "sample_num"),
        (5, 2.0, "sample_num"),
        (5, 2**29, "more results than int32"),
    ],
)
def test_bad_input_is_refused(position, value, message):
    inputs = [XYZ, CENTRES, POINT_COUNTS, CENTRE_COUNTS, 1.0, 5]
    inputs[position] = value
    with pytest.raises(InputError, match=message):
        stack_ball_query(*inputs)


def host_case(kind):
    cases = json.loads((SHARED / "spec" / "host-cases.json").read_text(encoding="utf-8"))["cases"]
    (case,) = (case for case in cases if case["kind"] == kind)
    return case["input"], case["expect"]


@needs_shared
def test_the_vendors_tiling():
    given, expected = host_case("ball_query_tiling")
    with npusim.Device(with_cores("910b", given["vector_cores"])):
        found = tiling(given["center_shape"][0], given["sample_num"])
    assert found == (expected["tiling"]["coreNum"], expected["tiling"]["centerXyzPerCore"])


@needs_shared
def test_the_vendors_validation():
    given, expected = host_case("ball_query_validation")
    for variant, outcome in zip(given["variants"], expected, strict=True):
        case = given["base"] | variant
        arrays = [
            np.zeros(case[f"{name}_shape"], case[f"{name}_dtype"])
            for name in ("xyz", "center", "xyz_cnt", "center_cnt")
        ]
        arrays[2][0], arrays[3][0] = 20, 10
        inputs = *arrays, case["max_radius"], case["sample_num"]
        if outcome == "error":
            with pytest.raises(InputError):
                stack_ball_query(*inputs)
        else:
            check("910b", *inputs)


@needs_shared
@pytest.mark.parametrize("chip", CHIPS)
def test_mmcvs_example(chip):
    given, expected = host_case("ball_query")
    for dtype in given["dtypes"]:
        coordinates = (np.array(given[name], dtype) for name in ("xyz", "center_xyz"))
        rest = (given[name] for name in ("xyz_batch_cnt", "center_xyz_batch_cnt", "max_radius", "sample_num"))
        assert on_chip(chip, stack_ball_query, *coordinates, *rest).tolist() == expected["idx"]


ROUNDED_UP = "(count + lanes - 1) // lanes * lanes)"
WINDOW_READ = "faulty.py", "asc.data_copy(window, idx_gm[start + count - 8 :], 8)"
WINDOW_WRITE = "faulty.py", "asc.data_copy(idx_gm[start + count - 8 :], window, 8)"


def test_the_faulty_variant_leaves_every_tensor():
    report = report_of((*scene([10], [1]), 1.0, 5), faulty)
    loads = "plane, xyz_gm", "centres, centres_gm", "counts, counts_gm"
    expected = {("faulty.py", f"asc.data_copy({operands}, {ROUNDED_UP}") for operands in loads}
    assert places(report, "out-of-bounds") == expected | {WINDOW_READ, WINDOW_WRITE}
    assert kinds(report) == ["out-of-bounds"]


def test_the_faulty_variant_rewrites_another_blocks_results():
    report = report_of((*scene([8] * 8, [3] + [0] * 7), 1.0, 5), faulty)
    assert WINDOW_WRITE in places(report, "core-race") <= {WINDOW_READ, WINDOW_WRITE}


def test_the_faulty_variant_is_clean_on_whole_blocks():
    assert not report_of((*scene([8] * 8, [2] * 8), 1.0, 1), faulty).findings


@pytest.mark.parametrize(
    ("centres", "sample_num", "shares_lines"), [(2, 1, False), (10, 5, True), (3, 4, True)], ids=str
)
def test_the_910as_hazards_are_the_faulty_variants_only(centres, sample_num, shares_lines):
    inputs = *scene([10], [centres]), 1.0, sample_num
    report = report_of(inputs, faulty, "910a")
    assert kinds(report) == ["flag-misuse", *["stale-cache"] * shares_lines]
    assert ("kernel.py", "queue.free_tensor(plane)") in places(report, "flag-misuse")
    store = "faulty_unpadded.py", "idx_gm.set_value(start + i, results.get_value(i))"
    assert places(report, "stale-cache") == ({store} if shares_lines else set())
    assert kinds(report_of(inputs, faulty, "310p")) == ["stale-cache"] * shares_lines
    check("910a", *inputs)


@pytest.mark.parametrize(("chip", "kind"), [("910b", "out-of-bounds"), ("910a", "stale-cache")])
def test_the_faulty_demo(chip, kind):
    outcome = command("run", "stack_ball_query", "--chip", chip, "--", "--faulty")
    assert outcome.status == 1
    assert f"error[{kind}]" in outcome.err


def test_it_relies_on_auto_sync_for_three_pairs_of_pipes():
    report = report_of((*scene([1500, 30], [60, 40]), 0.5, 5), auto_sync=False)
    assert kinds(report) == ["pipe-race"]
    pairs = {(re.search(r"PIPE_\w+", [*race.spans, *race.related][-1].label)[0], race.pipe) for race in report.findings}
    assert pairs == {("PIPE_MTE2", "PIPE_S"), ("PIPE_V", "PIPE_V"), ("PIPE_V", "PIPE_S")}
