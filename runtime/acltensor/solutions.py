"""Solutions, which carry out operations, and the registry that finds one."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from npusim.dtypes import DataType
from npusim.runtime.acltensor.buffers import Buffer
from npusim.runtime.acltensor.descriptors import Operation, element_type
from npusim.runtime.acltensor.enums import Operator, invalid
from npusim.runtime.streams import Stream

ANY_RANK = 0

_ids = itertools.count(1)


def _joining(value: Any) -> Operator:
    return Operator.binary(value)


@attrs.frozen
class SolutionKey:
    """The operation's last operator, the output's type and rank, and the number of inputs."""

    op: Operator = attrs.field(converter=_joining)
    dtype: DataType = attrs.field(converter=element_type)
    rank: int = ANY_RANK
    arity: int = 2

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.rank, int) and self.rank >= 0):
            raise invalid(f"a solution's rank is a positive integer, or 0 for any, not {self.rank!r}")
        if self.arity not in (2, 3):
            raise invalid(f"a solution takes 2 or 3 inputs, not {self.arity!r}")

    @staticmethod
    def of(operation: Operation) -> SolutionKey:
        tensor = operation.output.tensor
        return SolutionKey(operation.ops[-1], tensor.dtype, tensor.rank, operation.arity)


@attrs.frozen(eq=False)
class Arguments:
    """One execution, already checked, whose output has elements. Each buffer is flat and just spans its tensor."""

    operation: Operation
    inputs: tuple[Buffer, ...]
    output: Buffer
    scales: tuple[float, ...]
    stream: Stream | None
    workspace: Buffer | None
    # The solution's own. It lasts as long as the plan.
    memo: dict[Any, Any]


def _no_workspace(operation: Operation) -> int:
    return 0


def _accept_all(operation: Operation) -> None:
    pass


@attrs.frozen(eq=False)
class Solution:
    """`check` and `workspace_size` (in bytes) are called when a plan is made; `check` refuses by raising."""

    key: SolutionKey
    execute: Callable[[Arguments], object]
    workspace_size: Callable[[Operation], int] = _no_workspace
    check: Callable[[Operation], object] = _accept_all
    id: int = attrs.field(init=False, factory=_ids.__next__)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.key, SolutionKey):
            raise invalid(f"a solution needs a SolutionKey, not {type(self.key).__name__}")
        for name in ("execute", "workspace_size", "check"):
            if not callable(function := getattr(self, name)):
                raise invalid(f"a solution's `{name}` must be a function, not {type(function).__name__}")


def _by_key(solutions: Iterable[Solution]) -> dict[SolutionKey, Solution]:
    table = {}
    for solution in solutions:
        if not isinstance(solution, Solution):
            raise invalid(f"a registry holds Solutions, not {type(solution).__name__}")
        table[solution.key] = solution
    return table


class Registry:
    """One solution per key; a later one replaces an earlier. Any thread may use it."""

    def __init__(self, defaults: Iterable[Solution] = ()) -> None:
        self._defaults, self._lock = _by_key(defaults), threading.Lock()
        self._solutions = dict(self._defaults)

    def register(self, solution: Solution) -> None:
        self.register_all([solution])

    def register_all(self, solutions: Iterable[Solution]) -> None:
        """Other threads see all of them or none."""
        table = _by_key(solutions)
        with self._lock:
            self._solutions.update(table)

    def find(self, key: SolutionKey) -> Solution | None:
        """The solution for exactly that rank, or else the one for any rank."""
        if not isinstance(key, SolutionKey):
            raise invalid(f"a solution is found by its SolutionKey, not by a {type(key).__name__}")
        generic = attrs.evolve(key, rank=ANY_RANK)
        with self._lock:
            return self._solutions.get(key) or self._solutions.get(generic)

    def solutions(self) -> list[Solution]:
        with self._lock:
            return list(self._solutions.values())

    def __len__(self) -> int:
        return len(self.solutions())

    def clear(self) -> None:
        with self._lock:
            self._solutions = {}

    def reset(self) -> None:
        """Go back to the solutions that it started with."""
        with self._lock:
            self._solutions = dict(self._defaults)
