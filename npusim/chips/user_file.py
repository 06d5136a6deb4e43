"""Reading a user's own chip file, and saying what is wrong with it."""

from __future__ import annotations

import difflib
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from npusim.chips import DEFAULT_CHIP, Chip, Table, build_chip, bundled_chip
from npusim.errors import InputError
from npusim.machine.lanes import BLOCK
from npusim.machine.log import IDS_PER_EVENT
from npusim.machine.ub import BACKING_SIZE

FORMAT = 1
# Half of the backing store, which leaves room for a kernel that overflows UB to run on.
LARGEST_UB = BACKING_SIZE // 2


def unknown(what: str, name: str, known: Collection[str]) -> str:
    by_lower_case = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.rpartition(".")[2].lower(), by_lower_case, 1)
    return f"unknown {what} `{name}`" + (f"; did you mean `{by_lower_case[close[0]]}`?" if close else "")


class Rule(Protocol):
    def problems(self, key: str, value: Any, must_be_whole: bool) -> Iterator[str]: ...


class Plain(NamedTuple):
    kind: type
    wording: str

    def problems(self, key: str, value: Any, must_be_whole: bool) -> Iterator[str]:
        is_right = type(value) is self.kind and value != ""
        if not is_right or (isinstance(value, list) and not all(isinstance(name, str) for name in value)):
            yield f"`{key}` must be {self.wording}, not {value!r}"


class Number(NamedTuple):
    """Whole, unless `lo` is a float."""

    lo: float
    hi: int
    step: int = 0

    def problems(self, key: str, value: Any, must_be_whole: bool) -> Iterator[str]:
        if type(value) not in (int, type(self.lo)) or not self.lo <= value <= self.hi:
            kind = "whole number" if isinstance(self.lo, int) else "number"
            yield f"`{key}` must be a {kind} from {self.lo:g} to {self.hi}, not {value!r}"
        elif self.step and value % self.step:
            yield f"`{key}` must be a multiple of {self.step}, not {value}"


class Section(NamedTuple):
    """A table. Stored files must go on opening, so a key that a later release adds goes under `optional`."""

    required: dict[str, Rule]
    optional: dict[str, Rule]
    # The rule for keys that the file is free to name.
    others: Rule | None = None

    def problems(self, key: str, value: Any, must_be_whole: bool) -> Iterator[str]:
        if not isinstance(value, dict):
            yield f"`{key}` must be a table, not {value!r}"
            return
        prefix, rules = key and f"{key}.", self.required | self.optional
        for name, item in value.items():
            if rule := rules.get(name, self.others):
                yield from rule.problems(prefix + name, item, must_be_whole)
            elif key and name in FILE.required | FILE.optional:
                yield f"`{name}` belongs above the first [table], not in [{key}]"
            else:
                yield unknown("key", prefix + name, rules)
        if must_be_whole and (missing := [f"`{prefix}{name}`" for name in self.required if name not in value]):
            yield f'missing {", ".join(missing)}; give every key, or take the rest from a chip with `base = "910b"`'


TEXT, SWITCH, NAMES = Plain(str, "a text in quotes"), Plain(bool, "true or false"), Plain(list, "a list of names")
CYCLES, FRACTIONAL_CYCLES, RATE = Number(1, 100_000), Number(0.0, 100_000), Number(0.01, 1_000_000)
SIZES: dict[str, Rule] = {"vector_cores": Number(1, 1024), "clock_mhz": Number(1, 100_000)}
VECTOR_COST = Section(
    {"fixed": CYCLES, "narrow": FRACTIONAL_CYCLES, "wide": FRACTIONAL_CYCLES}, {"conflicted": FRACTIONAL_CYCLES}
)
BANKS = Section(
    {},
    dict.fromkeys(["groups", "per_group"], Number(1, 256))
    | {"interleave": Number(BLOCK, LARGEST_UB, BLOCK), "reads_per_group": Number(1, 2)}
    | {"read_meets_write": FRACTIONAL_CYCLES},
)
TIMING = Section(
    dict.fromkeys(["issue", "scalar_gm", "flag", "cross_core", "load_latency", "store_latency"], CYCLES)
    | dict.fromkeys(["scalar_ub", "copy_spacing"], Number(1.0, 100_000))
    | dict.fromkeys(["load_bytes_per_cycle", "store_bytes_per_cycle", "hbm_gb_per_s"], RATE)
    | dict.fromkeys(["launch_us_one_core", "launch_us_all_cores"], Number(0.0, 100_000)),
    {
        **dict.fromkeys(["l2_latency", "loaded_latency"], Number(0, 100_000)),
        **dict.fromkeys(["hbm_write_gb_per_s", "l2_gb_per_s"], RATE),
        **dict.fromkeys(["burst_bytes", "bypass_burst_bytes"], FRACTIONAL_CYCLES),
        "l2_size": Number(0, 1 << 40),
        "line_bytes": Number(128, 512, 128),
        "same_line": Number(1.0, 100),
        "vector": Section({}, dict.fromkeys(bundled_chip(DEFAULT_CHIP).timing.vector, VECTOR_COST)),
        "banks": BANKS,
    },
)
SIMT = Section(
    {},
    {"most_threads": Number(1, 2048), "instruction_cycles": CYCLES}
    | dict.fromkeys(["warp_size", "schedulers"], Number(1, 1024)),
)
RUNTIME = Section(
    {},
    dict.fromkeys(["streams", "events", "notifies", "queue_depth"], Number(1, 1_000_000))
    | {"allocation_alignment": Number(BLOCK, 1 << 21, BLOCK), "allocation_padding": Number(0, 1 << 21)}
    | {"memory_size": Number(1024, 1 << 48), "host_link_gb_per_s": RATE, "copy_us": Number(0.0, 100_000)},
)
FILE = Section(
    {
        "arch": Number(1, 99_999),
        **SIZES,
        "ub_size": Number(1024, LARGEST_UB, BLOCK),
        "reserved_ub": Number(0, LARGEST_UB, BLOCK),
        "event_ids": Number(1, IDS_PER_EVENT // 2),  # The rest are for a kernel that runs out of ids to run on.
        "cache_line": Number(BLOCK, 512, BLOCK),
        "saturates": SWITCH,
        "timing": TIMING,
    },
    {
        "format": Number(1, FORMAT),
        **dict.fromkeys(["base", "name", "description"], TEXT),
        "calibrated": SWITCH,
        **dict.fromkeys(["lacks", "has"], NAMES),
        **dict.fromkeys(["extra_types", "missing_types"], Section({}, {}, NAMES)),
        "simt": SIMT,
        "variants": Section({}, {}, Section({}, SIZES | {"runtime": RUNTIME})),
        "runtime": RUNTIME,
    },
)


def _read_table(path: Path) -> Table:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid TOML: {error}") from None


def _check_keys(table: Table) -> None:
    version = table.get("format")
    if version is None:
        raise InputError(f"missing `format`; start the file with `format = {FORMAT}`")
    if type(version) is int and version > FORMAT:
        raise InputError(f"it has format {version}, and this npusim reads up to format {FORMAT}; upgrade npusim")
    if problems := list(FILE.problems("", table, "base" not in table)):
        raise InputError("\n  ".join([f"{len(problems)} problems"] * (len(problems) > 1) + problems))
    if both := sorted({*table.get("lacks", ())} & {*table.get("has", ())}):
        raise InputError(f"`{both[0]}` is under both `lacks` and `has`")


def _build(table: Table, path: Path) -> Chip:
    base = bundled_chip(table.get("base", DEFAULT_CHIP))
    # The reserved part stays at the end of a UB whose size changes.
    reserved_ub = max(table.get("ub_size", base.ub_size) - (base.ub_size - base.reserved_ub), 0)
    defaults = {"name": path.stem, "description": f"described by {path.name}", "reserved_ub": reserved_ub}
    chip = build_chip(defaults | table | {"file": path}, base)
    if chip.reserved_ub > chip.ub_size:
        raise InputError(f"`reserved_ub` is an address in UB, so at most {chip.ub_size}, not {chip.reserved_ub}")
    if chip.cache_line.bit_count() != 1:
        raise InputError(f"`cache_line` must be a power of two, not {chip.cache_line}")
    return chip


def read_chip(path: Path) -> Chip:
    try:
        table = _read_table(path)
        _check_keys(table)
        return _build(table, path)
    except InputError as error:
        raise InputError(f"chip file {path}: {error}") from None
