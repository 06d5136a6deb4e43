"""Pipes that wait for a flag whose set comes later in the program.

Instructions normally run at once. A stalled pipe keeps its own until the set arrives, so that the log stays an order
in which the hardware could have run them.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from npusim.machine.log import FLAG_MASK, PIPES, SET, WAIT, Op


class Ticket:
    """Pairs one set with its wait."""

    is_raised = False


class Held(NamedTuple):
    op: Op
    flag: int
    ticket: Ticket | None
    run: Callable[[], None]


class Stalls:
    def __init__(self) -> None:
        self.pipes: list[deque[Held]] = [deque() for _ in range(PIPES)]
        self._unclaimed: dict[int, deque[Ticket]] = defaultdict(deque)
        self._owed: dict[int, deque[Ticket]] = defaultdict(deque)

    def expect_set(self, flag: int) -> None:
        """Say that the next wait for `flag` has no set yet."""
        ticket = Ticket()
        self._owed[flag].append(ticket)
        self._unclaimed[flag].append(ticket)

    def owes(self, flag: int) -> bool:
        return bool(self._owed[flag])

    def pending_wait(self, flag: int) -> Op | None:
        """A wait whose flag is up, but which cannot consume it yet because its pipe is stalled."""
        waits = (held for held in self.held() if held.op.kind == WAIT and held.flag == flag)
        return next((held.op for held in waits if not _is_stuck(held)), None)

    def submit(self, op: Op, argument: int, run: Callable[[], None]) -> None:
        """Queue an instruction on its pipe, then run all that can run."""
        flag, ticket = argument & FLAG_MASK, None
        if op.kind == SET and self.owes(flag):
            ticket = self._owed[flag].popleft()
        elif op.kind == SET:
            ticket = Ticket()
            self._unclaimed[flag].append(ticket)
        elif op.kind == WAIT and self._unclaimed[flag]:
            ticket = self._unclaimed[flag].popleft()
        self.pipes[op.pipe].append(Held(op, flag, ticket, run))
        while pipe := next((pipe for pipe in self.pipes if pipe and not _is_stuck(pipe[0])), None):
            held = pipe.popleft()
            held.run()
            if held.ticket:
                held.ticket.is_raised = True

    def waits(self) -> list[Held]:
        """The wait at the head of each stalled pipe, those that the scalar unit is not in first."""
        return [pipe[0] for pipe in reversed(self.pipes) if pipe]

    def held(self) -> Iterator[Held]:
        return (held for pipe in self.pipes for held in pipe)


def _is_stuck(held: Held) -> bool:
    return held.op.kind == WAIT and held.ticket is not None and not held.ticket.is_raised
