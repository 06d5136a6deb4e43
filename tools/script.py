"""Running a user's script as `__main__`, with `import asc` served by npusim."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType

from npusim.asc.alias import serve_as_asc
from npusim.errors import InputError, KernelFault
from npusim.machine.frames import is_users

MOST_SCRIPT_BYTES = 1 << 24
INTERRUPTED = 130
_TOOLS = os.path.dirname(__file__) + os.sep


def is_cxx(target: str) -> bool:
    return target.lower().endswith((".asc", ".cce", ".cpp", ".cc", ".cxx", ".h", ".hpp"))


def load_cxx(sources: list[str], arguments: list[str], defines: list[str], include: list[str]) -> Callable[[], int]:
    """Build an Ascend C program, and give the function that runs it."""
    from npusim.cxx.build import Options
    from npusim.cxx.program import load_program

    macros = {name: value if equals else "1" for name, equals, value in (each.partition("=") for each in defines)}
    return load_program([*map(Path, sources)], arguments, Options(macros, include))


def load_script(path: Path, arguments: list[str]) -> Callable[[], int]:
    """Check that the script can run, and give the function that runs it."""
    try:
        with path.open("rb") as file:
            source = file.read(MOST_SCRIPT_BYTES + 1)
        if len(source) > MOST_SCRIPT_BYTES:
            raise InputError(f"{path} is over {MOST_SCRIPT_BYTES >> 20} MiB, the limit for a script")
        compile(source, str(path), "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{path} is not valid Python:\n{''.join(traceback.format_exception_only(error)).rstrip()}"
        ) from None

    def run() -> int:
        serve_as_asc()
        sys.argv = [str(path), *arguments]
        sys.path.insert(0, str(path.resolve().parent))
        runpy.run_path(str(path.absolute()), run_name="__main__")
        return 0

    return run


def _shows(frame: FrameType) -> bool:
    return is_users(frame) and not frame.f_code.co_filename.startswith((_TOOLS, "<frozen "))


def _print_exception(error: BaseException) -> None:
    """Python's traceback, without npusim's frames."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    cause: BaseException | None = error
    while link and cause:
        frames = (frame for frame, _ in traceback.walk_tb(cause.__traceback__))
        link.stack[:] = [entry for entry, frame in zip(link.stack, frames, strict=False) if _shows(frame)]
        link, cause = link.__cause__ or link.__context__, cause.__cause__ or cause.__context__
    sys.stderr.writelines(summary.format())


def run_guarded(target: Callable[[], int], is_bundled: bool) -> int:
    """The exit status of a script or program: 0, 1 if it failed, or INTERRUPTED."""
    try:
        return target()
    except SystemExit as exit_request:
        if not isinstance(exit_request.code, int | None):
            print(exit_request.code, file=sys.stderr)
        return 0 if exit_request.code in (0, None) else 1
    except KeyboardInterrupt as interrupt:
        print("\n".join(["interrupted", *getattr(interrupt, "__notes__", [])]), file=sys.stderr)
        return INTERRUPTED
    except KernelFault:  # From a Device of the script's own. The report that follows has its findings.
        return 1
    except Exception as error:
        if is_bundled and isinstance(error, InputError):
            raise
        if is_bundled and isinstance(error, MemoryError):
            raise InputError(f"this computer has no room for the run. {error}".rstrip()) from None
        sys.stdout.flush()
        _print_exception(error)
        return 1
