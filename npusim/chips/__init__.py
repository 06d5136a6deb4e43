"""Chip descriptions: one TOML file per chip holds its sizes, what it lacks and every timing constant."""

from __future__ import annotations

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

import attrs

from npusim.errors import InputError

DEFAULT_CHIP = "910b"
SIMT_CHIP = "950"
# What a chip's file may list under `lacks` and `has`, besides the Ascend C names of instructions.
FEATURES = {
    "32-bit And and Or": "their count form accepts 32-bit tensors, though it counts 16-bit lanes",
    "accumulator": "ReduceSum's count form adds its repeats in order, not as a tree",
    "counter mode": "a mask that counts elements (SetMaskCount)",
    "cross-core flags": "CrossCoreSetFlag and CrossCoreWaitFlag",
    "DataCacheCleanAndInvalid": "flushing the scalar unit's cache",
    "GatherMask pattern 7": "the built-in pattern that takes every element",
    "GetReduceMaxMinCount": "reading the last WholeReduce's value and index from a register",
    "hardware SyncAll": "SyncAll without a workspace",
    "masked Compare": "Compare honours its mask",
    "masked-group results": "a reduction writes a result for a block or pair with no lane enabled",
    "ND/NZ DataCopy": "DataCopy that converts between the two layouts",
    "ordered vector pipe": "vector instructions need no barrier between them",
    "reduction work buffer": "ReduceSum, ReduceMax and ReduceMin write to their work buffer",
    "rounding ShiftRight": "ShiftRight with roundEn",
    "Select modes 1 and 2": "Select with a bit for every element",
    "SIMT": "thread-level kernels",
    "slice DataCopy": "DataCopy with SliceInfo",
    "zero mask": "a mask with no lane does nothing, and is no error",
}

# A chip's file as TOML gives it.
Table = dict[str, Any]


@attrs.frozen
class VectorCost:
    fixed: float
    narrow: float
    wide: float
    # The least cycles per repeat when reads conflict.
    conflicted: float = 0


@attrs.frozen(cache_hash=True)
class Banks:
    groups: int
    per_group: int
    interleave: int
    reads_per_group: int
    read_meets_write: float


@attrs.frozen
class Timing:
    issue: int
    scalar_ub: float
    scalar_gm: int
    flag: int
    cross_core: int
    copy_spacing: float
    load_latency: int
    l2_latency: int
    loaded_latency: int
    load_bytes_per_cycle: float
    store_latency: int
    store_bytes_per_cycle: float
    hbm_gb_per_s: float
    hbm_write_gb_per_s: float
    l2_gb_per_s: float
    l2_size: int
    line_bytes: int
    burst_bytes: float
    bypass_burst_bytes: float
    same_line: float
    launch_us_one_core: float
    launch_us_all_cores: float
    vector: dict[str, VectorCost]
    banks: Banks


@attrs.frozen
class Simt:
    most_threads: int
    warp_size: int
    schedulers: int
    instruction_cycles: int


@attrs.frozen
class Runtime:
    memory_size: int
    allocation_alignment: int
    allocation_padding: int
    streams: int
    events: int
    notifies: int
    queue_depth: int
    host_link_gb_per_s: float
    copy_us: float


@attrs.frozen(eq=False)
class Chip:
    name: str
    description: str
    arch: int
    vector_cores: int
    clock_mhz: int
    ub_size: int
    reserved_ub: int
    event_ids: int
    cache_line: int
    saturates: bool
    timing: Timing
    runtime: Runtime
    # None if it lacks SIMT.
    simt: Simt | None = None
    # Whether the timing constants come from measurements of this chip.
    calibrated: bool = False
    lacks: frozenset[str] = frozenset()
    # What it has that its base lacks.
    has: frozenset[str] = frozenset()
    # An instruction's declaration lists its types on the 910b; these two give a chip's differences from that.
    extra_types: dict[str, list[str]] = attrs.Factory(dict)
    missing_types: dict[str, list[str]] = attrs.Factory(dict)
    variants: dict[str, Table] = attrs.Factory(dict)
    # The user's file, for a chip that is not bundled.
    file: Path | None = None

    @property
    def soc_name(self) -> str:
        """As the vendor's runtime calls it. A bundled chip is the first of its variants."""
        return self.name if self.name in self.variants else next(iter(self.variants), self.name)


def _bundled_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def _merged(base: Table, changes: Table) -> Table:
    return base | {
        key: _merged(base.get(key) or {}, value) if isinstance(value, dict) else value for key, value in changes.items()
    }


def _build_simt(keys: Table) -> Simt:
    if keys.keys() == attrs.fields_dict(Simt).keys():
        return Simt(**keys)
    first = bundled_chip(SIMT_CHIP).simt
    assert first
    return attrs.evolve(first, **keys)


def build_chip(table: Table, base: Chip | None) -> Chip:
    """The chip that a valid file describes. What the file does not say is as on `base`."""
    inherited: Table = attrs.asdict(base) | {"calibrated": False, "variants": {}} if base else {}
    keys = _merged(inherited, {key: table[key] for key in table.keys() & attrs.fields_dict(Chip)})
    keys["has"] = frozenset(table.get("has", ()))
    keys["lacks"] = frozenset([*inherited.get("lacks", ()), *table.get("lacks", ())]) - keys["has"]
    costs = {name: VectorCost(**row) for name, row in keys["timing"]["vector"].items()}
    keys["timing"] = Timing(**keys["timing"] | {"vector": costs, "banks": Banks(**keys["timing"]["banks"])})
    keys["simt"] = None if "SIMT" in keys["lacks"] else _build_simt(keys.get("simt") or {})
    keys["runtime"] = Runtime(**keys["runtime"])
    return Chip(**keys)


@cache
def _read_bundled(path: Path) -> Chip:
    table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return build_chip(table, bundled_chip(table["base"]) if "base" in table else None)


def bundled_chips() -> list[Chip]:
    return [_read_bundled(path) for path in _bundled_files().values()]


def bundled_chip(name: str) -> Chip:
    """The chip with our name (`910b`) or one of the vendor's (`Ascend910B3`), in any letter case."""
    files, wanted = _bundled_files(), name.lower()
    if wanted in files:
        return _read_bundled(files[wanted])
    for chip in bundled_chips():
        for variant, changes in chip.variants.items():
            if variant.lower() == wanted:
                keys: Table = changes | {"runtime": attrs.evolve(chip.runtime, **changes.get("runtime", {}))}
                return attrs.evolve(chip, name=variant, **keys)
    choices = f"{', '.join(files)}, or a vendor's name such as Ascend910B3"
    raise InputError(f"there is no chip {name!r}; choose {choices} (`npusim chips` lists them)")


def load_chip(name: str) -> Chip:
    """A bundled chip by its name, or a user's own by the path of its TOML file."""
    path = Path(name)
    if path.suffix.lower() != ".toml":
        return bundled_chip(name)
    from npusim.chips.user_file import read_chip

    return read_chip(path)
