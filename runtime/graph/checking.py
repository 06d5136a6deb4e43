"""Refusing what a user gave, with its place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from npusim.errors import InputError


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Start the message of any InputError with where it arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit}: {error}") from None


def check_lists(**options: Any) -> None:
    for name, value in options.items():
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise InputError(f"`{name}` must be a list, not {value!r}")
