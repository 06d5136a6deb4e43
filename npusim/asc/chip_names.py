"""Whether the instructions and types that a chip's file names exist. Only here are all the declarations known."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from npusim.chips import FEATURES, Chip
from npusim.dtypes import DataType
from npusim.errors import InputError
from npusim.isa.enums import CMPMODE
from npusim.isa.instruction import INSTRUCTIONS


def _is_type(entry: str, variants: set[str]) -> bool:
    types, _, variant = entry.partition(":")
    try:
        dtypes = [DataType(name) for name in types.split("->")]
    except TypeError:
        return False
    return len(dtypes) <= 2 and variant in variants


def name_problems(chip: Chip) -> Iterator[str]:
    from npusim.chips.user_file import unknown

    instructions = {instruction.name for instruction in INSTRUCTIONS.values()}
    known = instructions | FEATURES.keys()
    variants = {entry.partition(":")[2] for instruction in INSTRUCTIONS.values() for entry in instruction.types}
    variants |= CMPMODE.__members__.keys()
    for name in sorted((chip.lacks | chip.has) - known):
        yield unknown("instruction or feature", name, known)
    for key, table, wildcard in ("extra_types", chip.extra_types, ()), ("missing_types", chip.missing_types, ["*"]):
        for name in sorted(table.keys() - instructions.union(wildcard)):
            yield f"in `{key}`, {unknown('instruction', name, instructions)}"
        for name, entries in table.items():
            for entry in entries:
                if not _is_type(entry, variants):
                    yield f'in `{key}.{name}`, `{entry}` is not a type such as "int8" or "int8->float16:CAST_NONE"'


@lru_cache(maxsize=8)
def check_names(chip: Chip) -> None:
    """Refuse a user's chip with a misspelt name, which would otherwise change nothing and say nothing."""
    if chip.file and (problems := list(name_problems(chip))):
        raise InputError(f"chip file {chip.file}: " + "\n  ".join(problems))
