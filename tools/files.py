"""Reading users' inputs and writing their reports."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from npusim.dtypes import Array
from npusim.errors import InputError


def check_writable(path: Path) -> None:
    """Refuse a report's path before the run, not after it."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file so that it is either whole or as it was."""
    is_stream = path.exists() and not path.is_file()  # Such as /dev/stdout.
    target = path if is_stream else path.resolve()
    draft = target if is_stream else target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            yield file
        if not is_stream:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if not is_stream:
            draft.unlink(missing_ok=True)


def write_text(path: Path, pieces: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)


def load_array(path: Path) -> Array:
    try:
        # Mapping first refuses a header that promises more than the file holds, before any memory is taken.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, SyntaxError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers, as numpy.save writes: {error}") from None


def save_array(path: Path, array: Array) -> None:
    with replacing(path) as file:
        np.save(file, array)
