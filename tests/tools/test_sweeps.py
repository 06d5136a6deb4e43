import re
import threading
from functools import partial

import joblib
import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.asc import pipe_barrier, simt
from npusim.programs import add, stack_ball_query
from npusim.programs.stack_ball_query import exact, faulty
from support import ROOT, python

TILE = 300


@asc.jit
def load(tile, x_gm, count):
    asc.data_copy(tile, x_gm, (count + 7) // 8 * 8)  # npusim: ignore[out-of-bounds]
    pipe_barrier(asc.PipeID.PIPE_ALL)


@asc.jit
def double_one_tile(x, y, n):
    x_gm, y_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    y_gm.set_global_buffer(y)
    tile, count = asc.LocalTensor(x.dtype, asc.TPosition.VECCALC, 0, 512), n if n < TILE else TILE
    load(tile, x_gm, count)
    asc.add(tile, tile, tile, count)
    asc.pipe_barrier(asc.PipeID.PIPE_ALL)
    asc.data_copy_pad(y_gm, tile, asc.DataCopyExtParams(1, count * x.dtype.sizeof()))


@asc.jit
def double_in_place(x, n):
    double_one_tile(x, x, n)


def doubled(x):
    return x + x


def scene(rng, points, centres, batches, dtype):
    def counts(total):
        return rng.multinomial(total, [1 / batches] * batches).astype(np.int32)

    xyz, center_xyz = rng.random((3, points)).astype(dtype), rng.random((centres, 3)).astype(dtype)
    return xyz, center_xyz, counts(points), counts(centres), 0.6


def sweep_ball_query(moves, jobs):
    return npusim.sweep(
        stack_ball_query.stack_ball_query,
        stack_ball_query.reference,
        scene,
        points=range(1, 300),
        centres=range(1, 20),
        batches=range(1, 4),
        sample_num=range(1, 12),
        dtype=["float32", "float16"],
        cores=[1, 2, 8],
        moves=moves,
        cases=20,
        jobs=jobs,
        on_error="collect",
    )


@pytest.fixture(scope="module")
def faults():
    return sweep_ball_query(faulty, jobs=1)


def reproduced(failure, **names):
    with pytest.raises(npusim.SweepFailed) as raised:
        eval(failure.reproduce, globals() | names)
    assert raised.value.result.cases == [failure.case]
    return [each.text for each in raised.value.result.failures]


def test_the_faulty_ball_query_is_caught_and_shrunk(faults):
    found = {(each.kind, each.finding.function) for each in faults.failures if each.finding}
    loads = {("out-of-bounds", name) for name in ("load_points", "load_centres", "load_counts")}
    assert found >= loads | {("out-of-bounds", "store_results"), ("core-race", "store_results")}
    for failure in faults.failures:
        assert failure.case["points"] <= 5 and failure.case["centres"] <= 9
        assert failure.text in reproduced(failure, moves=faulty)
    assert sweep_ball_query(exact, jobs=1).failures == []


def test_a_dask_cluster_gives_the_same_result(faults):
    distributed = pytest.importorskip("distributed")
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # Its health routes listen all the same.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": no_dashboard}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert sweep_ball_query(faulty, jobs=-1) == faults
        (failure,) = npusim.sweep(double_one_tile, doubled, n=range(299, 303), on_error="collect").failures
        assert (failure.kind, failure.case) == ("wrong-value", {"n": 301})
        assert list(client.run(lambda: "npusim.device" in __import__("sys").modules).values()) == [True, True]


def test_a_test_modules_kernel_reaches_the_workers_and_shrinks_to_its_threshold():
    results = []
    for jobs in 1, 2:
        with pytest.raises(npusim.SweepFailed, match="wrong-value at n=301, dtype=float32") as raised:
            npusim.sweep(double_one_tile, lambda x: 2 * x, n=range(1, 5000), dtype=[np.float32, "int32"], jobs=jobs)
        results.append(raised.value.result)
    assert results[0] == results[1]
    (failure,) = results[0].failures
    assert "1 of 301 elements are wrong; the first, at [300], is nan" in failure.text
    assert reproduced(failure) == [failure.text]


def test_a_kernels_source_travels_with_it(tmp_path):
    """As for a notebook's cell, or a worker on another machine, there is no file to read."""
    source = (ROOT / "tests/tools/test_sweeps.py").read_text().split("def scene")[0].replace("from support", "#")
    script = (
        f"import linecache\nsource = {source!r}\n"
        "linecache.cache['cell'] = 0, None, source.splitlines(True), 'cell'\nexec(compile(source, 'cell', 'exec'))\n"
        "print(npusim.sweep(double_one_tile, doubled, n=range(1, 9), jobs=2))"
    )
    process = python("-c", script, cwd=tmp_path)
    assert process.stdout == "8 cases passed\n", process.stderr


class Step(asc.Struct):
    size = asc.Field(asc.int32, 1)


class Tiling(asc.Struct, pack=1):
    step = asc.StructField(Step)
    length = asc.Field(asc.int32)

    def covered(self):
        return self.length * self.step.size


@asc.jit
def double_by_tiling(x, y, tiling):
    double_one_tile(x, y, tiling.covered())


@simt.jit
def double_by_threads(x, y, n):
    for i in simt.grid_range(n):
        y[i] = x[i] + x[i]


def test_structs_and_thread_kernels_reach_the_workers():
    def program(x):
        y, z = np.empty_like(x), np.empty_like(x)
        double_by_tiling[1](x, y, Tiling(length=len(x)))
        double_by_threads[1, 32](x, z, len(x))
        return y, z

    assert len(npusim.sweep(program, lambda x: (x + x, x + x), n=range(7, 10), chip="950", jobs=2).cases) == 3


def test_bfloat16_and_empty_arrays():
    result = npusim.sweep(
        np.abs, np.positive, n=range(50), dtype=["bfloat16", asc.bfloat16], jobs=1, on_error="collect"
    )
    assert [each.case for each in result.failures] == [{"n": 1, "dtype": "bfloat16"}]


def test_a_kernel_may_work_in_place():
    assert npusim.sweep(double_in_place, doubled, n=range(1, 10), jobs=1).failed == 0
    assert npusim.sweep(double_in_place, np.negative, n=range(1, 10), jobs=1, on_error="collect").failed == 9


def test_each_exception_is_a_failure_of_its_own_even_one_met_while_shrinking():
    def program(x):
        if len(x) > 777:
            raise ValueError("too long")
        return x[[21]] if len(x) == 21 else x

    result = npusim.sweep(program, np.positive, n=range(1, 10_000), cases=2, jobs=1, on_error="collect")
    assert [(each.kind, each.case, each.count) for each in result.failures] == [
        ("exception", {"n": 778}, 1),
        ("exception", {"n": 21}, 0),
    ]
    assert all(each.text in reproduced(each, program=program) for each in result.failures)


def test_chips_and_cores_reach_the_device_and_an_outer_report_stays_clean():
    seen = set()

    def program(x, y):
        chip = npusim.current_device().chip
        seen.add((chip.name, chip.vector_cores))
        return add.add(x, y)

    outer = npusim.Device()
    with outer.supervise():
        result = npusim.sweep(program, np.add, n=9, chip=["910b", "310P"], cores=[1, 40], jobs=1, on_error="collect")
    assert seen == {("910b", 1), ("910b", 40), ("310p", 1), ("310p", 8)}
    assert result.failed == 2 and "unsupported" in {each.kind for each in result.failures}
    assert all(each.case == {"n": 9, "chip": "310P", "cores": 1} for each in result.failures)
    assert outer.report == npusim.Report()


def test_the_edges_are_favoured_and_the_seed_decides():
    def lengths(seed):
        result = npusim.sweep(doubled, doubled, n=range(1, 20_000), dtype="float16", edges=[TILE], seed=seed, jobs=1)
        return [case["n"] for case in result.cases]

    assert {1, 15, 16, 17, 47, 48, 49, 299, 300, 301, 19_999} <= set(lengths(0))
    assert lengths(0) == lengths(0) != lengths(1)


def test_the_line_names_choices_that_are_no_literals():
    def program(x, first, second):
        return second(first(x))

    seconds = [np.positive, np.abs]
    first, second = [
        npusim.sweep(program, np.positive, n=9, first=[np.positive, np.abs], second=np.positive, on_error="collect"),
        npusim.sweep(program, np.positive, n=9, first=np.positive, second=seconds, on_error="collect"),
    ]
    assert "first=[np.abs], second=[np.positive]" in first.failures[0].reproduce
    assert reproduced(second.failures[0], program=program, seconds=seconds) == [second.failures[0].text]


def test_tolerances():
    def off(x):
        return x + np.float32(0.01)

    (failure,) = npusim.sweep(off, np.positive, n=4, atol=0.005, on_error="collect").failures
    assert "atol=0.005" in failure.reproduce
    assert npusim.sweep(off, np.positive, n=4, atol=0.02).failures == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "something to sweep"),
        ({"n": range(0)}, "n has no values"),
        ({"dtype": "float32"}, "give the arrays a size"),
        ({"n": 1, "dtypes": ["float16"]}, "a parameter named dtypes"),
        ({"n": 1, "dtype": "flaot"}, "no NumPy type"),
        ({"n": 1, "chip": "z80"}, "no chip 'z80'"),
        ({"n": 1, "cores": [0]}, "cores must be positive"),
        ({"n": 1, "cores": 0}, "positive integers, not 0"),
        ({"n": 1, "n_jobs": 1}, "did you mean jobs"),
        ({"n": 1, "case": 10}, "did you mean cases"),
        ({"n": 1, "core": 2}, "did you mean cores"),
        ({"x": [1, 8]}, "a list is no size"),
        ({"n": range(-1, 3)}, "cannot be -1"),
        ({"n": 1, "rtol": "1e-3"}, "rtol must be a number"),
        ({"n": 1, "atol": -1}, "atol must be a number"),
        ({"n": 1, "edges": [0]}, "edges must be positive"),
        ({"n": 1, "inputs": lambda rng, n, m: None}, "takes m, which is no axis"),
        ({"n": 1, "cases": 0}, "cases must be"),
        ({"n": 1, "inputs": lambda n: None}, "nothing was tested"),
        ({"n": range(3), "jobs": 2, "inputs": partial(lambda lock, n: n, threading.Lock())}, "pass jobs=1"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(npusim.InputError, match=words):
        npusim.sweep(doubled, doubled, **options)


def test_a_reference_that_returns_nothing_is_not_the_kernels_failure():
    with pytest.raises(npusim.InputError, match="the reference must return an array"):
        npusim.sweep(double_one_tile, lambda x: None, n=5)


def test_one_edge_needs_no_list():
    bare, listed = (npusim.sweep(doubled, doubled, n=range(999), edges=edges, jobs=1) for edges in (TILE, [TILE]))
    assert bare == listed


def test_the_manuals_example_gives_the_output_shown(tmp_path):
    page = (ROOT / "docs/sweeps.md").read_text(encoding="utf-8")
    code, shown = (re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1] for language in ("python", "text"))
    (tmp_path / "check.py").write_text(code)
    process = python("check.py", cwd=tmp_path)
    assert process.returncode == 1
    assert all(line in process.stderr for line in shown.splitlines() if line != "..."), process.stderr
