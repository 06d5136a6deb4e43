"""Running one published row on the simulator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import mean
from typing import Any, NamedTuple

import attrs
import numpy as np

from npusim import Device
from npusim.chips import load_chip
from npusim.programs.add import add_kernel
from npusim.report.findings import LaunchSummary
from npusim.tools.calibration import kernels

Row = dict[str, Any]
# A row with more instructions than about this many is run on fewer matrix rows, and its time scaled up.
MOST_STEPS = 200_000


class Result(NamedTuple):
    """`figure` is "total" for the launch's time, "vector" for its vector pipe's, or another name for neither."""

    row: str
    figure: str
    predicted_us: float
    measured_us: float
    findings: str = ""

    @property
    def error(self) -> float:
        return self.predicted_us / self.measured_us - 1


def _launch(row: Row, kernel: Any, blocks: int, *arguments: Any) -> tuple[LaunchSummary, float, str]:
    """Gives the launch, the microseconds in a cycle, and the kinds of its findings."""
    chip = load_chip("Ascend950PR_9589" if row["id"].startswith("950") else "910b")
    # The 950's examples place their buffers by hand, and use the reserved part of UB too.
    chip = attrs.evolve(
        chip, clock_mhz=row["clock_mhz"] or chip.clock_mhz, ub_size=max(chip.ub_size, chip.reserved_ub + 8192)
    )
    with Device(chip, on_error="collect") as device:
        kernel[blocks](*arguments)
    kinds = ", ".join(sorted({finding.kind for finding in device.report.findings}))
    return device.report.launches[0], 1 / chip.clock_mhz, kinds


def _matrix(row: Row, kernel: Any, operands: int, steps_per_row: float, row_multiple: int) -> Iterator[Result]:
    params, measured = row["params"], row["measured"]
    all_rows, width = params["shape"]
    # Only a run that does not depend on filling L2 may be cut short.
    rows = (
        all_rows
        if steps_per_row * all_rows <= MOST_STEPS
        else max(int(MOST_STEPS / steps_per_row) // row_multiple, 1) * row_multiple
    )
    arrays = np.zeros((operands, rows, width), params["dtype"])
    launch, cycle_us, kinds = _launch(row, kernel, params["cores"], *arrays, rows, params)
    scale = all_rows / rows
    yield Result(
        row["id"], "total", launch.time_us + (scale - 1) * launch.cycles * cycle_us, measured["task_us"], kinds
    )
    if launch.busy_cycles["VECTOR"] and "vec_us" in measured:
        yield Result(
            row["id"], "vector", scale * launch.busy_cycles["VECTOR"] / launch.blocks * cycle_us, measured["vec_us"]
        )


def _add(row: Row) -> Iterator[Result]:
    params = row["params"]
    width = params["shape"][1]
    steps = 3 * width if params["scalar_loop"] else 12 * width / params["tile"] * (params["cores"] == 1)
    return _matrix(row, kernels.add, 3, steps, 1)


def _copy(row: Row) -> Iterator[Result]:
    params = row["params"]
    height, width = params["tile"]
    return _matrix(row, kernels.copy_in, 1, params["shape"][1] / width / height, params["cores"] * height)


def _bank(row: Row) -> Iterator[Result]:
    launch, cycle_us, kinds = _launch(row, kernels.repeated_add, 1, row["params"])
    for figure, cycles in ("total", launch.cycles), ("vector", launch.busy_cycles["VECTOR"]):
        yield Result(row["id"], figure, cycles * cycle_us, row["measured"]["system_ticks_50mhz"] / 50, kinds)


def _reduction(row: Row) -> Iterator[Result]:
    name, params = row["id"].rpartition(".")[2], row["params"]
    steps = ["block"] * 3 if name == "block_x3" else name.split("_")
    launch, cycle_us, kinds = _launch(row, kernels.reduction_chain, 1, steps, params["n"], params["loops"])
    yield Result(row["id"], "loop", launch.cycles * cycle_us, row["measured"]["loop_total_us"], kinds)


def _tiny_add(row: Row) -> Iterator[Result]:
    params = row["params"]
    arrays = np.zeros((3, *params["shape"]), params["dtype"])
    launch, cycle_us, kinds = _launch(row, add_kernel, params["cores"], *arrays, arrays[0].size, params["tile"], 1)
    for figure, lane, key in ("vector", "VECTOR", "vec_us"), ("load", "MTE2", "mte2_us"), ("store", "MTE3", "mte3_us"):
        yield Result(
            row["id"], figure, launch.busy_cycles[lane] / launch.blocks * cycle_us, mean(row["measured"][key]), kinds
        )


def _sustained_copy(row: Row) -> Iterator[Result]:
    calls = 200
    for kib, rate in zip(row["params"]["size_kib"], row["measured"]["gib_per_s"], strict=True):
        launch, cycle_us, kinds = _launch(
            row, kernels.repeated_copy, 1, np.zeros(kib * 1024, np.int8), kib * 1024, calls
        )
        yield Result(row["id"], f"{kib} KiB", launch.cycles / calls * cycle_us, kib / 2**20 / rate * 1e6, kinds)


_FAMILIES = {"add": _add, "copy_ub": _copy, "bank": _bank, "reduce256": _reduction, "add_tiny": _tiny_add}


def runner(row: Row) -> Callable[[Row], Iterator[Result]] | None:
    """None for a row that needs the cube unit, register instructions or instructions without their API calls."""
    return _sustained_copy if ".gm_to_ub" in row["id"] else _FAMILIES.get(row["family"])
