"""`npusim explain`: one page per kind of finding, with the hardware's rule and a wrong and a right example."""

from __future__ import annotations

from difflib import get_close_matches
from pathlib import Path
from typing import get_args

from npusim.errors import InputError
from npusim.report.findings import Kind

KINDS: tuple[str, ...] = get_args(Kind)
SETTING = "The examples are kernel bodies. x and y are GlobalTensors, and a and b LocalTensors, of 64 float32 each."


def page(kind: str) -> str:
    return (Path(__file__).parent / "explanations" / f"{kind}.md").read_text(encoding="utf-8")


def explain(kind: str | None) -> str:
    if kind is None:
        return "\n".join(page(name).splitlines()[0].removeprefix("# ") for name in KINDS)
    name = kind.lower().replace("_", "-")
    if name not in KINDS:
        hint = "".join(f"did you mean {match}? " for match in get_close_matches(name, KINDS, 1))
        raise InputError(f"there is no kind {kind!r}; {hint}`npusim explain` lists them")
    text = page(name).rstrip()
    return text if "import " in text or "@asc.jit" in text else f"{text}\n\n{SETTING}"
