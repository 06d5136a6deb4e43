"""`npusim chips`: the bundled chips, their vendor's names, and what each lacks."""

from __future__ import annotations

import textwrap
from collections import defaultdict

from npusim.chips import DEFAULT_CHIP, Chip, bundled_chip, bundled_chips

WIDTH = 100
UNBROKEN_SPACE = "\N{NO-BREAK SPACE}"


def _listing(title: str, items: list[str]) -> str:
    """Lines break between items only."""
    joined = ", ".join(item.replace(" ", UNBROKEN_SPACE) for item in items)
    indent = f"  {title:<20}"
    text = textwrap.fill(
        joined, WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
    )
    return text.replace(UNBROKEN_SPACE, " ")


def _speed(chip: Chip) -> str:
    return f"{chip.vector_cores} cores, {chip.clock_mhz} MHz"


def _describe(chip: Chip) -> str:
    timing = "timing from measurements" if chip.calibrated else "timing uncalibrated"
    variants = defaultdict(list)
    for name in chip.variants:
        variants[_speed(bundled_chip(name))].append(name)
    return "\n".join(
        [
            f"{chip.name}{' (default)' * (chip.name == DEFAULT_CHIP)}: {chip.description}",
            f"  {_speed(chip)}, {chip.ub_size // 1024} KiB of UB, {chip.event_ids} event ids, {timing}",
            _listing("lacks", sorted(chip.lacks, key=str.lower)),
            *(_listing(speed, names) for speed, names in variants.items()),
        ]
    )


def describe_chips() -> str:
    chips = sorted(bundled_chips(), key=lambda chip: chip.name != DEFAULT_CHIP)
    advice = "Choose one with `--chip NAME`, or describe your own in a TOML file and pass `--chip FILE.toml`."
    return "\n\n".join([*map(_describe, chips), advice])
