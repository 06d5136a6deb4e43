"""Call sites in C++. A site is a stack of return addresses; lines and names are looked up when they are needed."""

from __future__ import annotations

import ast
import os
import re
import shutil
import subprocess
import sys
import weakref
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

from npusim.cxx.build import read_source, users_path
from npusim.cxx.pointers import RawPointer, pointer_in
from npusim.cxx.spelling import respell_code, respell_text
from npusim.errors import InputError
from npusim.report.findings import Edit, Location
from npusim.report.source import Param, Site

MOST_CALLERS = 6
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_CALL = re.compile(r"(\w+)\s*(?:<[^;(){}]*>\s*)?\(")
_RECEIVER = re.compile(r"((?:\w+(?:\[[^\]]*\]|\(\))*(?:\.|->|::))*\w+(?:\[[^\]]*\]|\(\))*)(?:\.|->)(?:template\s+)?$")
_COUNTS = re.compile(r"\+\+|--|[-+*/]=|<<=|>>=|\b(\w+)\s*=\s*\1\s*[-+*/]|\bSyncAll\b")
_PAIRS = {"(": ")", "[": "]", "{": "}"}


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    # The API function that it calls, if it calls one directly.
    callee: str = ""


class Symbols:
    """A library's line table."""

    def __init__(self, library: Path) -> None:
        self._library, self._known = library, dict[int, Frame]()

    @cached_property
    def _process(self) -> subprocess.Popen[bytes]:
        tool = shutil.which("addr2line") or shutil.which("llvm-addr2line")
        if tool is None:
            raise InputError("Ascend C needs addr2line for its source lines, and it is not on PATH: install binutils")
        pipe = subprocess.PIPE
        process = subprocess.Popen([tool, "-Cfe", self._library], stdin=pipe, stdout=pipe, start_new_session=True)
        weakref.finalize(self, process.communicate)
        return process

    def frame(self, address: int) -> Frame:
        if address not in self._known:
            questions, answers = self._process.stdin, self._process.stdout
            assert questions and answers
            questions.write(b"%x\n" % address)
            questions.flush()
            function, place = (os.fsdecode(answers.readline()).rstrip("\n") for _ in range(2))
            file, _, line = place.split(" (discriminator")[0].rpartition(":")
            self._known[address] = Frame(file, int(line) if line.isdecimal() else 0, _bare(function))
        return self._known[address]

    def users_frames(self, addresses: list[int]) -> list[Frame]:
        frames, callee = [], ""
        for frame in map(self.frame, addresses):
            if frame.line and (file := users_path(frame.file)):
                frames.append(frame._replace(file=file, callee=callee))
            callee = frame.function
        return frames or [Frame("<Ascend C>", 1, "kernel")]


def _bare(function: str) -> str:
    """`Process` for `void Kernel<float>::Process(int)`."""
    count = 1
    while count:
        function, count = re.subn(r"<[^<>]*>|\([^()]*\)|\[[^\[\]]*\]| const$", "", function)
    return re.sub(r"^operator$", "a lambda", re.split(r"::| ", function.strip())[-1])


def closing(code: str, at: int) -> tuple[int, list[int]]:
    """Where the bracket at `at` closes, and where the commas directly inside it are."""
    depth, commas = 0, list[int]()
    for found in re.compile(r"(?<=\w)<[\w\s:,*]*>|[][(){},]").finditer(code, at):
        depth += (found[0] in _PAIRS) - (found[0] in _PAIRS.values())
        if not depth:
            return found.start(), commas
        if depth == 1 and found[0] == ",":
            commas.append(found.start())
    return len(code), commas


def without_comments(text: str) -> str:
    """Comments and strings become spaces, so that all else keeps its place."""
    return _COMMENT_OR_STRING.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)


class _File:
    def __init__(self, path: str) -> None:
        text = read_source(Path(path)) if os.path.isfile(path) else ""
        self.lines, self.code = text.split("\n"), without_comments(text)
        self.starts = [0, *(found.end() for found in re.finditer("\n", text)), len(text) + 1]
        self.words = set(re.findall(r"\w+", self.code))
        self.prefix = "" if re.search(r"using\s+namespace\s+AscendC", self.code) else "AscendC::"

    def line(self, number: int) -> str:
        return "".join(self.lines[number - 1 : number]).rstrip()

    def line_of(self, at: int) -> int:
        return self.code.count("\n", 0, at) + 1


@cache
def _file(symbols: Symbols, path: str) -> _File:
    return _File(path)


class _Call(NamedTuple):
    """Offsets into the file."""

    start: int
    end: int
    receiver: tuple[int, int] | None
    arguments: list[tuple[int, int]]


@cache
def _code(file: str, function: str) -> CodeType:
    return compile("frame()", file, "eval").replace(co_name=function)


class CxxSite(Site):
    """It has no Python syntax tree, so the checks that need one fall back on what they can say without it."""

    _IGNORE = re.compile(r"(?://|/\*)\s*npusim:\s*ignore\s*\[([^\]]*)\]", re.IGNORECASE)
    _symbols: Symbols
    _addresses: list[int]
    # Set if the site is no call but an access through a raw pointer.
    is_raw_write: bool | None = None

    def __init__(self, frame: FrameType, lasti: int | None = None) -> None:
        """`Site(frame)` gives the one that the frame's request was made with, which needs nothing more."""

    @classmethod
    def at(cls, symbols: Symbols, addresses: list[int]) -> CxxSite:
        site = object.__new__(cls)
        site._symbols, site._addresses, site.lasti = symbols, addresses, 0
        return site

    @cached_property
    def frames(self) -> list[Frame]:
        return self._symbols.users_frames(self._addresses)

    @property
    def code(self) -> CodeType:  # type: ignore[override]
        return _code(self.file, self.frames[0].function)

    @property
    def file(self) -> str:
        return self.frames[0].file

    @property
    def _source(self) -> _File:
        return _file(self._symbols, self.file)

    @cached_property
    def _call(self) -> _Call | None:
        source, (_, line, _, callee) = self._source, self.frames[0]
        if line >= len(source.starts):
            return None
        code, begin, end = source.code, source.starts[line - 1], source.starts[line]
        statement = max(code.rfind(mark, 0, begin) for mark in ";{}") + 1
        calls = [found for found in _CALL.finditer(code, statement, end) if found[1] == callee]
        found = next((found for found in calls if found.end() > begin), calls[-1] if calls else None)
        if found is None:
            return None
        close, commas = closing(code, found.end() - 1)
        edges = [found.end() - 1, *commas, close]
        arguments = [_trimmed(code, left + 1, right) for left, right in pairwise(edges)]
        receiver = _RECEIVER.search(code, max(code.rfind("\n", 0, found.start()), 0), found.start())
        start = receiver.start() if receiver else found.start() - 9 * code.endswith("AscendC::", 0, found.start())
        return _Call(start, close + 1, receiver.span(1) if receiver else None, arguments)

    @cached_property
    def raw_pointer(self) -> RawPointer | None:
        source, line = self._source, self.frames[0].line
        if self.is_raw_write is None or line >= len(source.starts):
            return None
        return pointer_in(source.code, source.starts[line - 1], source.starts[line], self.is_raw_write)

    @property
    def position(self) -> tuple[int | None, ...]:
        if not (call := self._call):
            return self.frames[0].line, self.frames[0].line, None, None
        source = self._source
        first, last = source.line_of(call.start), source.line_of(call.end)
        return first, last, call.start - source.starts[first - 1], call.end - source.starts[last - 1]

    def text(self, line: int) -> str:
        return self._source.line(line)

    @property
    def node(self) -> ast.expr | ast.stmt | None:
        return None

    def ancestors(self) -> list[ast.AST]:
        return []

    def _span(self, param: Param | None) -> tuple[int, int] | None:
        if param and self.is_raw_write is not None:
            return self.raw_pointer.span if self.raw_pointer else None
        if param is None or (call := self._call) is None:
            return None
        if param.position < 0:
            return call.receiver
        return call.arguments[param.position] if param.position < len(call.arguments) else None

    def name(self, param: Param) -> str:
        span = self._span(param)
        if span is None:
            return param.name if self.is_raw_write is None else "the pointer"
        text = " ".join(self._source.code[slice(*span)].split())
        return re.sub(r"^this->|\[[^\[\]]*(?:\[[^\[\]]*\][^\[\]]*)*\]$", "", text)

    def assigned_name(self) -> str | None:
        """Also the variable that an aclrt call fills in, or that a constructor makes."""
        text, call = self.text(self.line), self._call
        if call and self.frames[0].callee.startswith("acl"):
            words = re.findall(r"[\w.]+(?:\[\w+\])?", self._source.code[slice(*call.arguments[0])])
            return words[-1] if words else None
        found = re.search(r"([\w.]+)\s*=[^=]|Tensor<[^;]*?>\s+(\w+)\s*[({]", text)
        return (found[1] or found[2]) if found else None

    @property
    def prefix(self) -> str:
        return ""

    def locate(self, label: str = "", param: Param | None = None) -> Location:
        span, source = self._span(param) or (self._call and self._call[:2]), self._source
        line = source.line_of(span[0]) if span else self.line
        text = self.text(line)
        start, end = (
            (at - source.starts[line - 1] for at in span) if span else (len(text) - len(text.lstrip()), len(text))
        )
        return Location(self.file, line, start, min(end, len(text)), text, self.respell(label))

    def respell(self, text: str) -> str:
        return respell_text(text, self._source.prefix, self._source.words)

    def callers(self) -> list[str]:
        notes = []
        for frame in list(dict.fromkeys(each._replace(callee="") for each in self.frames[1:]))[:MOST_CALLERS]:
            verb = (
                "launched" if re.search("<<<|>>>\\s*\\(", _file(self._symbols, frame.file).line(frame.line)) else None
            )
            notes.append(f"{verb or f'called from {frame.function}'} at {os.path.basename(frame.file)}:{frame.line}")
        return notes

    def insert_before(self, *statements: str) -> Edit | None:
        """Only flags and barriers, and only where a statement begins the line inside braces."""
        source, line = self._source, self.line
        before = re.sub(r"(?m)^\s*#.*", "", source.code[: source.starts[min(line, len(source.starts)) - 1]]).rstrip()
        text = self.text(line)
        if not before.endswith((";", "{", "}")) or re.match(r"\s*(\}|else\b|while\b|for\b|case\b)", text):
            return None
        if not all(re.match(r"(set_flag|wait_flag|pipe_barrier)\(", statement) for statement in statements):
            return None
        indent = text[: len(text) - len(text.lstrip())]
        return Edit(
            self.file, line, [], [f"{indent}{respell_code(each, source.prefix, set())};" for each in statements]
        )

    @cached_property
    def is_in_spin_loop(self) -> bool:
        """Whether a loop around this call, or around its caller, has no counter to end it."""
        for frame in self.frames[:2]:
            source = _file(self._symbols, frame.file)
            if frame.line < len(source.starts):
                loops = _loops_around(source.code, source.starts[frame.line - 1], source.starts[frame.line])
                if any(map(_has_no_counter, loops)):
                    return True
        return False

    def traceback(self, traceback: TracebackType | None) -> TracebackType | None:
        """Python's form of the C++ stack. Of `traceback`, it keeps the C++ frames of a kernel that this call ran."""
        while traceback and "__cxx_frame__" not in traceback.tb_frame.f_globals:
            traceback = traceback.tb_next
        for frame in self.frames:
            scope: dict[str, Any] = {"frame": sys._getframe, "__site__": self, "__cxx_frame__": True}
            code = _code(frame.file, frame.function).replace(co_firstlineno=frame.line)
            traceback = TracebackType(traceback, eval(code, scope), -1, frame.line)
        return traceback


def _trimmed(code: str, start: int, end: int) -> tuple[int, int]:
    text = code[start:end]
    return start + len(text) - len(text.lstrip()), start + len(text.rstrip())


def _loops_around(code: str, begin: int, end: int) -> Iterator[str]:
    """The texts of the loops that reach into the stretch from `begin` to `end`."""
    for found in re.compile(r"\b(?:for|while)\s*\(|\bdo\s*\{").finditer(code, 0, end):
        stop = closing(code, found.end() - 1)[0] + 1
        body = re.compile(r"\s*\{").match(code, stop)
        stop = closing(code, body.end() - 1)[0] if body else code.find(";", stop)
        # The `while` that ends a `do` is no loop of its own.
        is_tail = code[: found.start()].rstrip().endswith("}") and code[found.start() : stop].rstrip().endswith(")")
        if stop >= begin and not (is_tail and re.search(r"\bdo\b", code[: found.start()])):
            yield code[found.start() : stop]


def _has_no_counter(loop: str) -> bool:
    """The counters of inner `for` loops do not end it: they scan the flags of several cores."""
    if re.match(r"for\s*\((?![^;]*;\s*;)|.*while\s*\(\s*(?:0|false)\s*\)\s*$", loop, re.DOTALL):
        return False
    tested = re.findall(r"[A-Za-z_]\w*", "".join(re.findall(r"\bwhile\s*\(([^;{]*)", loop)))
    if any(re.search(rf"\b{name}\s*=(?!=)[^;(]*[-+*/]", loop) for name in tested):  # As in a binary search.
        return False
    return not _COUNTS.search(re.sub(r"(?<=.)\bfor\s*\([^;]*;[^;]*;[^)]*\)", "", loop, flags=re.DOTALL))
