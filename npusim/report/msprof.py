"""A profile as the CSV files of the vendor's profiler, under its file and column names."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from npusim.report.profile import Profile

_CUBE_PIPES = "cube", "mte1", "mte2", "mte3", "fixpipe", "scalar"
_VECTOR_PIPES = {"vec": "VECTOR", "mte2": "MTE2", "mte3": "MTE3", "scalar": "SCALAR"}


def _text(cell: object) -> object:
    """Keeps a spreadsheet from taking a file name for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _csv(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_text, row) for row in [header, *rows])
    return text.getvalue()


def _columns(core: str, pipes: Iterable[str]) -> list[str]:
    per_pipe = [f"{core}_{pipe}_{figure}" for pipe in pipes for figure in ("time(us)", "ratio")]
    return [f"{core}_time(us)", f"{core}_total_cycles", *per_pipe]


def csv_files(profile: Profile) -> Iterator[tuple[str, str]]:
    """Each file's name and text."""

    def us(cycles: int) -> str:
        return f"{cycles / profile.clock_mhz:.6f}"

    cube, rows = _columns("aic", _CUBE_PIPES), []
    for number, block in enumerate(profile.blocks):
        pipes = [(us(block[lane]), f"{block[lane] / max(block['cycles'], 1):.6f}") for lane in _VECTOR_PIPES.values()]
        cells = [cell for pair in pipes for cell in pair]
        rows.append([number, "vector0", *["NA"] * len(cube), us(block["cycles"]), block["cycles"], *cells])
    yield "PipeUtilization.csv", _csv(["block_id", "sub_block_id", *cube, *_columns("aiv", _VECTOR_PIPES)], rows)

    figures = "call_count", "cycles", "running_time(us)"
    for core, group in groupby(profile.instructions, key=lambda cost: cost.core):
        costs, name = sorted(group, key=lambda cost: -cost.cycles), f"core{core // 2}.veccore{core % 2}"
        lines: dict[str, tuple[int, int]] = defaultdict(lambda: (0, 0))
        for cost in costs:
            calls, cycles = lines[code := f"{cost.file}:{cost.line}"]
            lines[code] = calls + cost.calls, cycles + cost.cycles
        by_line = [(code, calls, cycles, us(cycles)) for code, (calls, cycles) in lines.items()]
        yield f"{name}_code_exe.csv", _csv(["code", *figures], by_line)
        # A Python kernel's instructions have no addresses.
        by_name = [(c.name, "NA", c.lane, c.calls, c.cycles, us(c.cycles), f"{c.file}:{c.line}") for c in costs]
        yield f"{name}_instr_exe.csv", _csv(["instr", "addr", "pipe", *figures, "detail"], by_name)
