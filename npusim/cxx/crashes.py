"""What ends a kernel's block and the host's program alike."""

from __future__ import annotations

import signal
from abc import ABC, abstractmethod
from typing import NoReturn

from npusim.report.findings import Kind

_SIGNALS: dict[int, str] = {
    signal.SIGFPE: "an integer is divided by zero, or the quotient overflows",
    signal.SIGABRT: "it aborts, as after a failed assert or an uncaught exception",
    signal.SIGILL: "it reaches a trap, or the end of a function that should return a value",
}


def signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


class Crashes(ABC):
    """Answers the requests that bridge.cpp makes when C++ cannot go on."""

    subject: str

    @abstractmethod
    def _stop(self, kind: Kind, message: str, advice: str) -> NoReturn:
        """Report at the site of the request that its caller answers."""

    def crash(self, number: int, address: int) -> NoReturn:
        causes = "a wild pointer, an index far out of range, or endless recursion"
        reason = _SIGNALS.get(number, f"there is no memory at address {address:#x}: {causes}")
        kind: Kind = "bad-parameter" if number in _SIGNALS else "out-of-bounds"
        self._stop(kind, f"{self.subject} crashes: {reason}", "check the values that this line uses")

    def bad_index(self, quoted_type: str, index: int) -> NoReturn:
        message = f"index {signed(index, 64)} is outside an array of type {quoted_type}"
        self._stop("out-of-bounds", message, "check the index, or make the array larger")

    def failed_assert(self, condition: str, text: str) -> NoReturn:
        message = f"ascendc_assert({condition}) fails" + (f": {text.strip()}" if text.strip() else "")
        self._stop("bad-parameter", message, "check the values that the condition uses")

    def damaged_stack(self) -> NoReturn:
        """g++ gives the function's last line, and clang the line that calls it."""
        message = f"{self.subject} has written past the end of a local variable of the function that returns here"
        self._stop("out-of-bounds", message, "check the code that is given a pointer to one of its arrays or structs")
