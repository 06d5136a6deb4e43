"""`npusim calibrate`: published hardware measurements, rebuilt as kernels and run under default settings."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

from npusim.errors import InputError
from npusim.tools.calibration.plot import plot
from npusim.tools.calibration.rows import Result, runner
from npusim.tools.files import check_writable, write_text

BUNDLED = Path(__file__).parent / "measurements.json"
# The rows whose kernels and figures are both published in full. The others are shown, but not summed up.
SCORED = {"910b": ("a2.add.", "a2.copy_ub.", "a2.bank."), "950": ("950.add.", "950.copy_ub.")}


def results(path: Path = BUNDLED, prefixes: Sequence[str] = ()) -> Iterator[Result]:
    wanted = tuple(prefix.lower() for prefix in prefixes) or ("",)
    try:
        rows = [row for row in json.loads(path.read_bytes())["rows"] if row["id"].lower().startswith(wanted)]
        runs = [(run, row) for row in rows if (run := runner(row))]
        if not runs:
            raise InputError(f"{path.name} has no such row that npusim can rebuild")
        for run, row in runs:
            yield from run(row)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError) as error:
        raise InputError(f"{path} does not describe rows as {BUNDLED.name} does: {error!r}") from None


def errors(found: Sequence[Result], chip: str, figure: str) -> list[float]:
    return [abs(result.error) for result in found if result.figure == figure and result.row.startswith(SCORED[chip])]


def calibrate(path: Path | None, prefixes: Sequence[str], picture: Path | None) -> None:
    if picture:
        check_writable(picture)
    found: list[Result] = []
    for result in results(path or BUNDLED, prefixes):
        if not found:
            print(f"{'row':<30}{'figure':<9}{'predicted us':>15}{'measured us':>15}{'error':>8}  findings")
        found.append(result)
        times = f"{result.predicted_us:>15,.3f}{result.measured_us:>15,.3f}{result.error:>+8.1%}"
        print(f"{result.row:<30}{result.figure:<9}{times}  {result.findings}".rstrip(), flush=True)
    print()
    for chip in SCORED:
        for figure in "total", "vector":
            if sizes := errors(found, chip, figure):
                print(f"{chip}, {figure} time, {len(sizes)} rows: mean error {mean(sizes):.1%}, worst {max(sizes):.1%}")
    if picture:
        write_text(picture, plot(found))
