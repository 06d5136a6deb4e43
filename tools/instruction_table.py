"""Writes docs/instructions.md from the declarations: `python -m npusim.tools.instruction_table [FILE]`."""

from __future__ import annotations

import argparse
import re
import textwrap
from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path
from types import ModuleType

from npusim import asc
from npusim.asc import adv
from npusim.asc.adv.cube import CUBE_NAMES
from npusim.asc.unmodelled import UNMODELLED
from npusim.chips import DEFAULT_CHIP, Chip, bundled_chips
from npusim.dtypes import DataType
from npusim.isa.decoder import Instruction
from npusim.isa.instruction import INSTRUCTIONS
from npusim.machine.log import PIPE_NAMES, V

INTRODUCTION = """\
# Instructions

`python -m npusim.tools.instruction_table` writes this page from the declarations.

- The first chip's column lists its types. The others list what they add (+) and lack (-); *same* is no difference,
  and *no* means that the chip lacks the instruction, which is then an `unsupported` finding.
- `f16→f32` is a source and a destination type. `i32:EQ` is a type that only one mode takes.
- An *exact* result has the bits that the vendor's documents define. Where the device's algorithm is unpublished, the
  result is *approximate*: it may differ from the device's in its last places.
- A copy's pipe follows its direction: MTE2 from GM, MTE3 to GM, and V within UB."""
ADVANCED = """\
## Advanced library

Each of these is computed in one step, at an estimated cost. Its reads and writes, scratch included, are checked."""
CONVERSIONS = """\
## Cast's round modes

*five* stands for RINT, FLOOR, CEIL, ROUND and TRUNC."""
_FIVE = ["RINT", "FLOOR", "CEIL", "ROUND", "TRUNC"]


def _short(types: str) -> str:
    return re.sub(r"(b?f|u|i)(?:loat|int|nt)", r"\1", types).replace("->", "→")


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])


def _difference(usual: list[str], own: list[str]) -> str:
    changes = {"+": [name for name in own if name not in usual], "-": [name for name in usual if name not in own]}
    return "; ".join(f"{sign} {_short(' '.join(names))}" for sign, names in changes.items() if names) or "same"


def _type_cells(instruction: Instruction, chips: list[Chip]) -> list[str]:
    usual = instruction.types_on(chips[0])
    cells = []
    for chip in chips:
        own = instruction.types_on(chip)
        if instruction.name in chip.lacks or (instruction.types and not own):
            cells.append("no")
        elif instruction.dsl_name == "cast":
            cells.append("[below](#casts-round-modes)")
        elif chip is chips[0] or not usual:
            cells.append(_short(" ".join(own)) or "yes")
        else:
            cells.append(_difference(usual, own))
    return cells


def _instruction_table(instructions: Iterable[Instruction], chips: list[Chip], names: dict[str, object]) -> str:
    def row(instruction: Instruction) -> list[str]:
        call = names.get(instruction.dsl_name)
        spellings = dict.fromkeys([instruction.dsl_name, *(name for name, value in names.items() if value is call)])
        result = "exact" if instruction.is_exact else "approximate"
        dsl = ", ".join(f"`{name}`" for name in spellings)
        name = instruction.name.replace("<", "&lt;")
        return [name, dsl, PIPE_NAMES[instruction.pipe], *_type_cells(instruction, chips), result]

    return _table(["Ascend C", "`asc.`", "Pipe", *(chip.name for chip in chips), "Result"], map(row, instructions))


def _conversion_table(chips: list[Chip]) -> str:
    modes: dict[str, list[list[str]]] = {}
    for column, chip in enumerate(chips):
        for conversion in INSTRUCTIONS["cast"].types_on(chip):
            pair, mode = conversion.split(":CAST_")
            modes.setdefault(pair if "->" in pair else f"{pair}->{pair}", [[] for _ in chips])[column].append(mode)
    pairs: dict[tuple[str, ...], list[str]] = {}
    for pair, columns in modes.items():
        cells = tuple(" ".join(column).replace(" ".join(_FIVE), "five") or "no" for column in columns)
        pairs.setdefault(cells, []).append(_short(pair))
    rows = ([" ".join(names), *cells] for cells, names in pairs.items())
    return _table(["Conversion", *(chip.name for chip in chips)], rows)


def _public_names(module: ModuleType, prefix: str = "") -> dict[str, object]:
    """A module's functions, classes and types, without what it merely imports from outside the DSL."""

    def is_public(name: str, value: object) -> bool:
        is_ours = getattr(value, "__module__", "").startswith(("npusim.asc", "npusim.isa", "npusim.dtypes"))
        is_internal = name.startswith("_") or name in ("dsl_names", "Int32")
        return is_ours and not is_internal and (callable(value) or isinstance(value, DataType))

    return {prefix + name: value for name, value in sorted(vars(module).items()) if is_public(name, value)}


def _group(value: object) -> str:
    if isinstance(value, DataType):
        return "Element types"
    if not isinstance(value, type):
        return "Functions"
    if issubclass(value, Enum):
        return "Enumerations"
    return "Parameter structs" if issubclass(value, tuple) else "Classes"


def _other_names(names: dict[str, object]) -> str:
    listed = [names.get(name) for name in INSTRUCTIONS]
    unmodelled = [asc.__dict__["int4"], *CUBE_NAMES.values(), *UNMODELLED.values()]
    groups: dict[str, list[str]] = {}
    for name, value in names.items():
        if not any(value is call for call in listed):
            group = "Not modelled" if any(value is other for other in unmodelled) else _group(value)
            groups.setdefault(group, []).append(f"`{name}`")
    lines = (f"- **{group}:** {', '.join(members)}" for group, members in sorted(groups.items()))
    return "\n".join(textwrap.fill(line, 120, subsequent_indent="  ") for line in lines)


def render() -> str:
    chips = sorted(bundled_chips(), key=lambda chip: (chip.name != DEFAULT_CHIP, chip.arch))
    names = _public_names(asc) | _public_names(adv, "adv.")
    instructions = sorted(
        INSTRUCTIONS.values(), key=lambda instruction: (instruction.name.lower(), instruction.dsl_name)
    )
    advanced = [instruction for instruction in instructions if instruction.dsl_name.startswith("adv.")]
    basic = [instruction for instruction in instructions if instruction not in advanced]
    sections = [
        INTRODUCTION,
        "## Vector instructions",
        _instruction_table((instruction for instruction in basic if instruction.pipe == V), chips, names),
        CONVERSIONS,
        _conversion_table(chips),
        "## Copies and modes",
        _instruction_table((instruction for instruction in basic if instruction.pipe != V), chips, names),
        ADVANCED,
        _instruction_table(advanced, chips, names),
        "## Other names in `asc`",
        _other_names(names),
    ]
    return "\n\n".join(sections) + "\n"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Write the table of instructions.")
    parser.add_argument("file", nargs="?", type=Path, default=Path("docs/instructions.md"), help="default: %(default)s")
    path = parser.parse_args(arguments).file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(render(), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
