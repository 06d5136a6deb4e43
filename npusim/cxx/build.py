"""Compiling Ascend C into a shared library, and keeping the results."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from npusim.chips import Chip
from npusim.errors import InputError

_HERE = Path(__file__).parent
INCLUDE = _HERE / "include"
MOST_ERRORS = 5
# `__CCE_AICORE__` and the compiler's own macros, by `__NPU_ARCH__`.
_CHIP_MACROS = {
    1001: "__CCE_AICORE__=100 __DAV_C100__",
    2002: "__CCE_AICORE__=200 __DAV_M200__",
    2201: "__CCE_AICORE__=220 __DAV_C220_VEC__ __DAV_VEC__",
    3510: "__CCE_AICORE__=310 __DAV_C310__ __DAV_VEC__",
}
_COMMON = ["-std=c++17", "-fPIC", "-fno-omit-frame-pointer", "-U_FORTIFY_SOURCE", "-w"]
# The instrumentation calls the hooks of bridge.cpp; no sanitizer's runtime is linked.
_USERS = [
    *("-O0", "-g1", "-gdwarf-4", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-threadsafe-statics"),
    *("-fsanitize=thread,signed-integer-overflow,integer-divide-by-zero", "-fsanitize-coverage=trace-pc"),
    *("-fsanitize=bounds,shift-exponent,float-cast-overflow", "-fstack-protector-strong"),
]
_GCC = ["-fpermissive", "-Wno-narrowing", "-fexcess-precision=16", "--param=tsan-instrument-func-entry-exit=0"]
_GCC += ["-fno-gnu-unique"]  # Or all libraries in the process would share their inline variables.
_CLANG = ["-Wno-everything", "-Xclang", "-ffloat16-excess-precision=none", "-fsanitize-coverage=bb,no-prune"]
_CLANG += ["-fno-sanitize=local-bounds"]  # It traps, and calls no hook.
_LAUNCH = re.compile(r'"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|<<<([^;]*?)>>>(\s*)\((\s*\))?')
_ERROR = re.compile(r"(?P<file>.+?):(?P<line>\d+):(?:\d+:)? +(?P<text>(?:fatal )?error: .*|required from here)")
_MISSING_VENDOR_HEADER = re.compile(
    r"fatal error: '?((?:lib|adv_api|basic_api|impl|utils/(?:std|debug))/[\w/]+\.h|kernel_(?:operator|struct)_\w+\.h)"
)
_UNDECLARED = re.compile(
    r"'([\w:]+)'(?: in namespace '\w+')? (?:is not a member of|was not declared|has not been declared|does not name a)"
    r"|(?:no member named|undeclared identifier|no arguments to|unknown type name|no template named) '(\w+)'"
)


class CompileError(InputError):
    """The source does not compile or link. The message gives the user's lines."""


class Options(NamedTuple):
    defines: Mapping[str, object] = {}
    include: Sequence[str | os.PathLike[str]] = ()


def find_compiler() -> str | None:
    chosen = os.environ.get("NPUSIM_CXX")
    return shutil.which(chosen) if chosen else shutil.which("g++") or shutil.which("clang++")


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npusim"
    return Path(os.environ.get("NPUSIM_CACHE") or default).absolute() / "cxx"


def read_source(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _contents(files: Iterable[str]) -> dict[str, str]:
    return {file: hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files}


@contextmanager
def _workshop() -> Iterator[Path]:
    """A folder from which finished files are moved into the cache, so that other processes never see half of one."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(dir=cache_folder())
    except OSError as error:
        raise InputError(f"cannot build in {cache_folder()}: {error.strerror}; set NPUSIM_CACHE to a folder") from None
    with folder:
        yield Path(folder.name)


def _run(*command: str | Path) -> None:
    environment = os.environ | {"LC_ALL": "C"}
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", env=environment)
    if result.returncode:
        raise CompileError(_explain(result.stderr))


def _explain(output: str) -> str:
    """The first errors, each with its source line."""
    entries, caller = dict[tuple[str, str], str](), None
    for found in filter(None, map(_ERROR.match, output.splitlines())):
        is_users = bool(users_path(found["file"]))
        if found["text"] == "required from here":
            caller = found if is_users else caller
            continue
        place = found if is_users or caller is None else caller
        entry = f"{users_path(place['file']) or place['file']}:{place['line']}: {found['text']}"
        with suppress(InputError, IndexError):
            entry += f"\n    {read_source(Path(place['file'])).split(chr(10))[int(place['line']) - 1].strip()}"
        if place["file"] == "<entry>":
            entry += "\n    check the entry's name, with its namespace, and `template`, as given to npusim.load"
        elif name := _UNDECLARED.search(found["text"]):
            entry += f"\n    {_advice(name[1] or name[2])}"
        elif "No such file" in entry or "file not found" in entry:
            entry += "\n    give its folder with -I; of the vendor's headers, npusim has the vector API and aclrt"
        elif "no matching function" in entry:
            entry += "\n    check the arguments' types; if Ascend C has this overload, it is not modelled by npusim"
        entries.setdefault((place["file"], place["line"]), entry)
    lines = list(entries.values())[:MOST_ERRORS] or output.strip().splitlines()[-2 * MOST_ERRORS :]
    return "\n".join(["the C++ source does not build:", *lines])


def _advice(name: str) -> str:
    if name.startswith(("DTYPE_", "ORIG_DTYPE_")):
        return f"the vendor's build defines `{name}` for each variant: give it with -D, or in `defines`"
    if name == "NpusimTilingData":
        return "GET_TILING_DATA needs the struct: give `tiling_header`, or name it with REGISTER_TILING_DEFAULT"
    macro = "if your build defines it, give it with -D, or in `defines`; " if name.isupper() else ""
    return (
        f"{macro}if `{name}` is part of Ascend C or AscendCL, it is not modelled by npusim; docs/cxx.md lists what is"
    )


@cache
def _toolkit(compiler: str, root: Path) -> Path:
    """The folder with the generated headers and the compiled bridge."""
    package = _HERE.parent
    files = [Path(compiler), *INCLUDE.rglob("*.h"), _HERE / "bridge.cpp", _HERE / "header.py", Path(__file__)]
    files += [*(package / "isa").glob("*.py"), *(package / "asc").rglob("*.py")]
    folder = root / digest([(str(file), (stat := file.stat()).st_mtime_ns, stat.st_size) for file in sorted(files)])
    if not folder.is_dir():
        from npusim.cxx.header import generated_headers

        with _workshop() as workshop:
            for name, text in generated_headers().items():
                (workshop / "kit" / name).parent.mkdir(parents=True, exist_ok=True)
                (workshop / "kit" / name).write_text(text, encoding="utf-8")
            _run(
                compiler,
                *_COMMON,
                "-O2",
                "-fno-semantic-interposition",
                "-fno-optimize-sibling-calls",
                "-c",
                _HERE / "bridge.cpp",
                "-o",
                workshop / "kit" / "bridge.o",
            )
            with suppress(OSError):  # Another process was first.
                (workshop / "kit").rename(folder)
    return folder


def _kernel_start(text: str, end: int) -> int:
    """Where the name, with its template arguments, begins that ends at `end`."""
    depth, parentheses, at = 0, 0, len(text[:end].rstrip())
    while at and (depth or text[at - 1] in ">:_" or text[at - 1].isalnum()):
        at -= 1
        parentheses += (text[at] == ")") - (text[at] == "(")
        if not parentheses:
            depth += (text[at] == ">") - (text[at] == "<")
    return at


def rewrite_launches(text: str) -> str:
    """Turn each `kernel<<<...>>>(...)` into plain C++, on the same lines."""
    pieces, done = [], 0
    for found in _LAUNCH.finditer(text) if "<<<" in text else ():
        if found[1] is not None:
            start = _kernel_start(text, found.start())
            kernel = text[start : found.start()]
            name, closing = kernel.split("<")[0].strip(), found[3] or ", "
            body = f"[=](auto... npusim_arguments) {{ {kernel}(npusim_arguments...); }}"
            pieces += [text[done:start], f'::npusim::Launch("{name}", {found[1]}){found[2]}({body}{closing}']
            done = found.end()
    return "".join([*pieces, text[done:]])


def _flags(compiler: str, toolkit: Path, chip: Chip, options: Options) -> list[str]:
    macros = [f"__NPU_ARCH__={chip.arch}", *_CHIP_MACROS.get(chip.arch, "").split()]
    macros += [f"NPUSIM_UB_SIZE={chip.ub_size}", f"NPUSIM_USABLE_UB_SIZE={chip.reserved_ub}", "__NPUSIM__"]
    macros += [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in options.defines.items()]
    for folder in options.include:
        if not os.path.isdir(folder):
            raise InputError(f"the include folder {os.fspath(folder)} does not exist")
    folders = [INCLUDE, *map(os.path.abspath, options.include), toolkit]
    own = _CLANG if "clang" in Path(compiler).resolve().name else _GCC
    return [*_COMMON, *_USERS, *own, *(f"-D{macro}" for macro in macros), *(f"-I{folder}" for folder in folders)]


def build(units: Sequence[str], chip: Chip, options: Options, rewrite: Callable[[str], str] = str) -> Path:
    """The library made of these texts, each of which includes the user's files.

    `rewrite` changes a text once it is preprocessed. What it depends on must be in the text, which is the cache's key.
    """
    compiler = find_compiler()
    if compiler is None:
        wanted = os.environ.get("NPUSIM_CXX") or "g++ or clang++"
        raise InputError(f"Ascend C needs a C++ compiler, and {wanted} is not on PATH: install g++ 12 or later")
    toolkit = _toolkit(compiler, cache_folder())
    flags = _flags(compiler, toolkit, chip, options)
    key = digest(units, flags)
    manifest = toolkit / f"{key}.json"
    with suppress(OSError, ValueError):
        library = toolkit / f"{digest(key, _contents(json.loads(manifest.read_bytes())))}.so"
        if library.is_file():
            return library
    with _workshop() as workshop:
        files = sorted(
            {
                file
                for n, unit in enumerate(units)
                for file in _compile(compiler, flags, unit, workshop / str(n), rewrite)
            }
        )
        library = toolkit / f"{digest(key, _contents(files))}.so"
        objects = [*sorted(workshop.glob("*.o")), toolkit / "bridge.o"]
        _run(compiler, "-shared", *objects, "-Wl,-z,defs,-Bsymbolic,--wrap=exit", "-o", workshop / "library")
        (workshop / "manifest").write_text(json.dumps(files), encoding="utf-8")
        (workshop / "library").replace(library)
        (workshop / "manifest").replace(manifest)
    return library


def _compile(compiler: str, flags: list[str], unit: str, stem: Path, rewrite: Callable[[str], str]) -> set[str]:
    """Gives the user's files that went into the object."""
    source, expanded = stem.with_suffix(".cpp"), stem.with_suffix(".ii")
    source.write_bytes(os.fsencode(unit))
    _preprocess(compiler, flags, source, expanded)
    text = os.fsdecode(expanded.read_bytes())
    expanded.write_bytes(os.fsencode(rewrite_launches(rewrite(text))))
    _run(compiler, *flags, "-c", expanded, "-o", stem.with_suffix(".o"))
    files = map(users_path, set(re.findall(r'^# \d+ "(.+)" 1$', text, re.MULTILINE)))
    return {file for file in files if file and os.path.isfile(file)}


def _preprocess(compiler: str, flags: list[str], source: Path, expanded: Path) -> None:
    """Kernels include parts of the vendor's library by many paths. Each such header gives all that there is."""
    stand_ins = source.parent / "include"
    while True:
        try:
            return _run(compiler, *flags, f"-I{stand_ins}", "-E", source, "-o", expanded)
        except CompileError as error:
            missing = _MISSING_VENDOR_HEADER.search(str(error))
            if missing is None or (stand_ins / missing[1]).exists():
                raise
            (stand_ins / missing[1]).parent.mkdir(parents=True, exist_ok=True)
            (stand_ins / missing[1]).write_text('#include "kernel_operator.h"\n', encoding="utf-8")


def users_path(file: str) -> str | None:
    """Where a file that the compiler names really is, or None if it is npusim's or the system's."""
    cache = str(cache_folder().resolve())
    file = os.path.realpath(file) if file.startswith(str(cache_folder())) else os.path.normpath(file)
    is_others = file.endswith(">") or file.startswith((str(INCLUDE), cache, "/usr/include/", "/usr/lib/"))
    return None if is_others else file


def including(path: Path) -> str:
    read_source(path)
    return f'#include "{path.absolute()}"\n'
