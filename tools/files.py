"""Reading users' inputs and writing their reports."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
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


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or that would replace an input or another output."""
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        check_writable(path)
        if (real := os.path.realpath(path)) in taken:
            raise InputError(f"{path} is named twice, so one file would overwrite the other")
        taken.add(real)


@contextmanager
def _temporary(draft: Path) -> Iterator[None]:
    """Remove `draft` afterwards, even on the SIGTERM of `kill` or `timeout`, which runs no `finally`."""

    def terminate(*_: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_ours := is_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file so that it is either whole or as it was."""
    try:
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.part")
        with _temporary(draft):
            with draft.open("wb") as file:
                yield file
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def write_text(path: Path, pieces: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)


def load_array(path: Path) -> Array:
    try:
        # Mapping first refuses a header that promises more than the file holds, before any memory is taken.
        return np.array(np.lib.format.open_memmap(path, "r"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"cannot read {path}: this computer has no room for it") from None
    except (ValueError, EOFError, SyntaxError, TokenError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a whole .npy file of numbers, as numpy.save writes: {error}") from None


def save_array(path: Path, array: Array) -> None:
    with replacing(path) as file:
        np.save(file, array)
