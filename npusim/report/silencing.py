"""Mistakes in the comments that silence findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import get_args

from npusim.report.findings import Kind
from npusim.report.source import Site


def unknown_kinds(sites: Iterable[Site]) -> Iterator[str]:
    """A note for each word in an `npusim: ignore[...]` on these sites' lines that is no kind of finding."""
    for word in sorted({word for site in sites for word in site.ignored_kinds()} - {*get_args(Kind)}):
        from difflib import get_close_matches

        close = get_close_matches(word, get_args(Kind), 1)
        hint = f"did you mean `{close[0]}`?" if close else "`npusim explain` lists the kinds"
        yield f"`ignore[{word}]` silences nothing, because there is no such kind; {hint}"
