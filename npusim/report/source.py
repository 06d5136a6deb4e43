"""Call sites, and the source text behind them.

A site is only a code object and an offset. Lines, columns and names are worked out when a finding needs them.
"""

from __future__ import annotations

import ast
import linecache
import re
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

from npusim.report.findings import Edit, Location


class Param(NamedTuple):
    """How to find an argument in a call: by position, or else by keyword."""

    position: int
    name: str


RECEIVER = Param(-1, "tensor")


class _Module(NamedTuple):
    nodes: dict[tuple[int | None, int | None], list[ast.expr | ast.stmt]]
    parents: dict[ast.AST, ast.AST]


@lru_cache(maxsize=32)
def _parse(text: str) -> _Module:
    module = _Module({}, {})
    try:
        tree = ast.parse(text)
    except SyntaxError:  # The file has changed since it ran, or is a notebook cell with magics.
        return module
    for node in ast.walk(tree):
        module.parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
        if isinstance(node, ast.Call | ast.BinOp | ast.UnaryOp | ast.AugAssign | ast.Subscript):
            module.nodes.setdefault((node.end_lineno, node.end_col_offset), []).append(node)
    return module


class Site:
    """One place in the user's code."""

    __slots__ = ("_position", "code", "lasti")
    _IGNORE = re.compile(r"#\s*npusim:\s*ignore\s*\[([^\]]*)\]", re.IGNORECASE)

    def __new__(cls, frame: object, *_: object) -> Site:
        """A frame that stands for a call in another language brings its own site."""
        return (type(frame) is FrameType and frame.f_globals.get("__site__")) or super().__new__(cls)

    def __init__(self, frame: FrameType, lasti: int | None = None) -> None:
        self.code: CodeType = frame.f_code
        self.lasti = frame.f_lasti if lasti is None else lasti
        self._position: tuple[int | None, ...] = ()

    @property
    def position(self) -> tuple[int | None, ...]:
        """First line, last line, first column and end column."""
        if not self._position:
            self._position = next(islice(self.code.co_positions(), max(self.lasti, 0) // 2, None))
        return self._position

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def line(self) -> int:
        return self.position[0] or self.code.co_firstlineno

    def text(self, line: int) -> str:
        return linecache.getline(self.file, line).rstrip()

    def _module(self) -> _Module:
        return _parse("".join(linecache.getlines(self.file)))

    @property
    def node(self) -> ast.expr | ast.stmt | None:
        """The call or operation that ran here, if the source can be read."""
        line, end_line, column, end_column = self.position
        candidates = self._module().nodes.get((end_line, end_column), [])
        exact = [node for node in candidates if (node.lineno, node.col_offset) == (line, column)]
        return next(iter(exact or candidates[-1:]), None)

    def ancestors(self) -> list[ast.AST]:
        """The node here and all that enclose it, innermost first."""
        parents, chain = self._module().parents, []
        node: ast.AST | None = self.node
        while node is not None:
            chain.append(node)
            node = parents.get(node)
        return chain

    def argument(self, param: Param) -> ast.expr | None:
        call = self.node
        if not isinstance(call, ast.Call):
            return None
        if param.position < 0:
            return call.func.value if isinstance(call.func, ast.Attribute) else call.func
        by_keyword = next((keyword.value for keyword in call.keywords if keyword.arg == param.name), None)
        if by_keyword or any(isinstance(argument, ast.Starred) for argument in call.args):
            return by_keyword
        return call.args[param.position] if param.position < len(call.args) else None

    def name(self, param: Param) -> str:
        """What the user calls an argument: `z_gm` for `z_gm[offset:]`."""
        node = self.argument(param)
        while isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
            node = node.value
        return ast.unparse(node) if node else param.name

    def assigned_name(self) -> str | None:
        """`x`, if this call is the value in `x = ...`."""
        match self.ancestors():
            case [_, ast.Assign([target]) | ast.AnnAssign(target), *_]:
                return ast.unparse(target)
            case [node, ast.Tuple(values), ast.Assign([ast.Tuple(targets)]), *_] if len(values) == len(targets):
                return ast.unparse(next(name for name, value in zip(targets, values, strict=True) if value is node))
        return None

    @property
    def prefix(self) -> str:
        """What the user's code puts before the DSL's names, usually `asc.`."""
        found = re.search(r"(\w+\.)(?:jit|data_copy|GlobalTensor)\b", "".join(linecache.getlines(self.file)))
        return found[1] if found else ""

    def respell(self, text: str) -> str:
        """Advice that is worded for the DSL, in the language of this site."""
        return text

    @property
    def is_in_spin_loop(self) -> bool:
        """For a site with no syntax tree to tell from: whether a loop repeats it until another core acts."""
        return False

    def callers(self) -> list[str]:
        """Notes on the calls that lead here, where they are known."""
        return []

    def locate(self, label: str = "", param: Param | None = None) -> Location:
        """The place of one argument, or of the whole call."""
        node = (param and self.argument(param)) or self.node
        line, end_line, column, end_column = (
            (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset) if node else self.position
        )
        line = line or self.line
        text = self.text(line)
        start = _characters(text, column) if column is not None else len(text) - len(text.lstrip())
        end = _characters(text, end_column) if end_line == line and end_column else len(text)
        return Location(self.file, line, start, end, text, label)

    def insert_before(self, *statements: str) -> Edit | None:
        """An edit that runs `statements` just before this site's statement."""
        statement = next((node for node in self.ancestors() if isinstance(node, ast.stmt)), None)
        if statement is None or isinstance(statement, ast.While):
            return None
        text = self.text(statement.lineno)
        indent, rest = text[: statement.col_offset], text[statement.col_offset :]
        if indent.strip() or rest.startswith("elif"):
            return None
        return Edit(self.file, statement.lineno, [], [indent + line for line in statements])

    def replace_with(self, expression: str) -> Edit | None:
        node = self.node
        if node is None or node.end_lineno is None or node.end_col_offset is None:
            return None
        old = [self.text(line) for line in range(node.lineno, node.end_lineno + 1)]
        before = old[0][: _characters(old[0], node.col_offset)]
        after = old[-1][_characters(old[-1], node.end_col_offset) :]
        return Edit(self.file, node.lineno, old, [before + expression + after])

    def ignored_kinds(self) -> set[str]:
        """The words in the comments `# npusim: ignore[kind, ...]` on the lines of this call."""
        lines = range(self.line, (self.position[1] or self.line) + 1)
        comments = filter(None, (self._IGNORE.search(self.text(line)) for line in lines))
        return {word for found in comments for word in found[1].lower().replace(",", " ").split()}

    def ignores(self, kind: str) -> bool:
        return kind in self.ignored_kinds()


def _characters(text: str, utf8_offset: int) -> int:
    return len(text.encode()[:utf8_offset].decode(errors="ignore"))
