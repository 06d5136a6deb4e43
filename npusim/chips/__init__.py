"""Chip descriptions: one TOML file per chip holds its sizes, what it lacks and every timing constant."""

from __future__ import annotations

import tomllib
from functools import cache
from pathlib import Path

import attrs
import cattrs

from npusim.errors import InputError

DEFAULT_CHIP = "910b"


@attrs.frozen
class VectorCost:
    fixed: float
    narrow: float
    wide: float


@attrs.frozen
class Timing:
    issue: int
    scalar_ub: int
    scalar_gm: int
    flag: int
    cross_core: int
    copy_spacing: int
    load_latency: int
    load_bytes_per_cycle: float
    store_latency: int
    store_bytes_per_cycle: float
    hbm_gb_per_s: float
    launch_us_one_core: float
    launch_us_all_cores: float
    vector: dict[str, VectorCost]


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
    lacks: frozenset[str] = frozenset()
    # An instruction's declaration lists its types on the 910b; these two give a chip's differences from that.
    extra_types: dict[str, list[str]] = attrs.Factory(dict)
    missing_types: dict[str, list[str]] = attrs.Factory(dict)
    variants: dict[str, dict[str, int]] = attrs.Factory(dict)


def _bundled_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


@cache
def _read_bundled(path: Path) -> Chip:
    return cattrs.structure(tomllib.loads(path.read_text(encoding="utf-8-sig")), Chip)


def bundled_chips() -> list[Chip]:
    return [_read_bundled(path) for path in _bundled_files().values()]


def load_chip(name: str) -> Chip:
    """The chip with our name (`910b`) or one of the vendor's (`Ascend910B3`), in any letter case."""
    files, wanted = _bundled_files(), name.lower()
    if wanted in files:
        return _read_bundled(files[wanted])
    for chip in bundled_chips():
        for variant, changes in chip.variants.items():
            if variant.lower() == wanted:
                return attrs.evolve(chip, name=variant, **changes)  # type: ignore[arg-type]
    raise InputError(f"there is no chip {name!r}; choose {', '.join(files)} or a vendor's name such as Ascend910B3")
