"""A thread kernel's control flow, run for all its threads at once.

Each statement takes the threads that reach it and gives those that come out at its end. Threads that leave by `break`,
`continue` or `return` are parked until the rest have caught up, so a loop works only on those that are still in it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from npusim.asc.simt.divergence import Group, reunite, split
from npusim.asc.simt.expressions import Compiler, Piece, at, call, load, names_in
from npusim.asc.simt.grid import current_grid

RESULT = "#result"
Names = frozenset[str]


class Exits(NamedTuple):
    """Where threads are parked."""

    returned: list[Group]
    broken: list[Group]
    continued: list[Group]


Statement = Callable[[Group, Exits], Group | None]


class Targets(NamedTuple):
    """The variables that are still needed after a statement, after its loop, and in that loop's next pass."""

    after: Names
    after_loop: Names = frozenset()
    next_pass: Names = frozenset()


def _needed(nodes: Sequence[ast.stmt], targets: Targets) -> Names:
    """The variables that these statements, or what follows them, may read before writing them."""
    names = targets.after
    for node in reversed(nodes):
        here = targets._replace(after=names)
        match node:
            case ast.If(test, body, orelse):
                names = _read_by(test) | _needed(body, here) | _needed(orelse, here)
            case ast.While(test, body, orelse):
                leaving = _read_by(test) | _needed(orelse, here)
                names = leaving | _needed(body, Targets(leaving, names, leaving))
            case ast.Break():
                names = targets.after_loop
            case ast.Continue():
                names = targets.next_pass
            case ast.Return():
                names = _read_by(node)
            case _:
                names = names - names_in([node], ast.Store) | _read_by(node)
    return names


def _read_by(node: ast.AST) -> Names:
    return names_in([node], ast.Load) | names_in([node] if isinstance(node, ast.AugAssign) else [], ast.Store)


class _ForAsWhile(ast.NodeTransformer):
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        self.generic_visit(node)
        rest, place = self._compiler.new_variable(), node.iter
        has_more, advance = (
            at(place, ast.Call(ast.Attribute(load(rest), method, ast.Load()), [], []))
            for method in ("has_more", "advance")
        )
        start = ast.Assign([ast.Name(rest, ast.Store())], call(place, "__iterate", node.iter))
        step = ast.Assign([ast.Tuple([node.target, ast.Name(rest, ast.Store())], ast.Store())], advance)
        return [at(place, start), at(place, ast.While(has_more, [at(place, step), *node.body], node.orelse))]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        return at(node, ast.Assign([node.target], node.value) if node.value else ast.Pass())


def _meet(groups: Sequence[Group | None], names: Names, piece: Piece) -> Group | None:
    """If the threads cannot meet, the error points at `piece`."""
    current_grid().place = piece.site
    return reunite(groups, names)


class Body:
    """A function's statements, compiled."""

    def __init__(self, compiler: Compiler, definition: ast.FunctionDef) -> None:
        self._compiler = compiler
        _ForAsWhile(compiler).generic_visit(definition)
        ending = at(definition, ast.Return(None))
        self._run = self._block([*definition.body, ending], Targets(frozenset()))
        self._heading = compiler.expression(at(definition, ast.Constant(None)))

    def run(self, group: Group) -> Any:
        exits = Exits([], [], [])
        self._run(group, exits)
        if all(part.variables[RESULT] is None for part in exits.returned):
            return None
        joined = _meet(exits.returned, frozenset([RESULT]), self._heading)
        assert joined
        return joined.variables[RESULT]

    def _block(self, nodes: Sequence[ast.stmt], targets: Targets) -> Statement:
        # What each statement leaves to the next is worked out first, as compiling rewrites the nodes.
        places = [targets._replace(after=_needed(nodes[index + 1 :], targets)) for index in range(len(nodes))]
        statements = list(map(self._statement, nodes, places))

        def run(group: Group, exits: Exits) -> Group | None:
            for statement in statements:
                if (rest := statement(group, exits)) is None:
                    return None
                group = rest
            return group

        return run

    def _statement(self, node: ast.stmt, targets: Targets) -> Statement:
        match node:
            case ast.If():
                return self._branch(node, targets)
            case ast.While():
                return self._loop(node, targets)
            case ast.Break():
                return lambda group, exits: exits.broken.append(group)
            case ast.Continue():
                return lambda group, exits: exits.continued.append(group)
            case ast.Return(value):
                piece = self._compiler.expression(value or at(node, ast.Constant(None)))
                return lambda group, exits: exits.returned.append(Group(group.threads, {RESULT: piece.run(group)}))
            case ast.Pass() | ast.Expr(ast.Constant()):
                return lambda group, _: group
            case ast.Assign() | ast.AugAssign() | ast.Expr() | ast.Assert() | ast.Raise():
                return self._simple(node)
        raise self._compiler.refuse(node, "it may assign, call, assert, branch, loop and return")

    def _simple(self, node: ast.stmt) -> Statement:
        piece = self._compiler.statement(node)

        def run(group: Group, _: Exits) -> Group:
            group.variables.update(zip(piece.writes, piece.run(group), strict=True))
            return group

        return run

    def _branch(self, node: ast.If, targets: Targets) -> Statement:
        needs = _needed(node.body, targets), _needed(node.orelse, targets)
        test = self._compiler.expression(node.test, is_condition=True)
        body, orelse = self._block(node.body, targets), self._block(node.orelse, targets)

        def run(group: Group, exits: Exits) -> Group | None:
            taken, others = split(group, test.run(group), needs)
            taken, others = taken and body(taken, exits), others and orelse(others, exits)
            return _meet([taken, others], targets.after, test) if taken and others else taken or others

        return run

    def _loop(self, node: ast.While, targets: Targets) -> Statement:
        next_pass = _needed([node], targets)
        inside = Targets(next_pass, targets.after, next_pass)
        needs = _needed(node.body, inside), _needed(node.orelse, targets)
        test = self._compiler.expression(node.test, is_condition=True)
        body, orelse = self._block(node.body, inside), self._block(node.orelse, targets)

        def run(group: Group | None, exits: Exits) -> Group | None:
            broken: list[Group] = []
            finished = []
            while group:
                group, done = split(group, test.run(group), needs)
                if done:
                    finished.append(done)
                if group:
                    inner = Exits(exits.returned, broken, [])
                    group = body(group, inner)
                    if inner.continued:
                        group = _meet([group, *inner.continued], next_pass, test)
            done = _meet(finished, needs[1], test)
            return _meet([done and orelse(done, exits), *broken], targets.after, test)

        return run
