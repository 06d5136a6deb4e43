"""The vendor's error codes, and the exceptions that carry them."""

from __future__ import annotations

from enum import IntEnum

from npusim.errors import InputError, KernelFault
from npusim.report.findings import Report


class Code(IntEnum):
    INVALID_PARAM = 100000
    INVALID_VALUE = 107000
    STREAM_CONTEXT = 107003
    NO_TIMESTAMP = 107006
    WAIT_TIMEOUT = 107019
    NOT_SUPPORTED = 207000
    OUT_OF_MEMORY = 207001
    NO_EVENT_LEFT = 207007
    NO_STREAM_LEFT = 207008
    NO_NOTIFY_LEFT = 207009
    NEVER_RECORDED = 507000
    QUEUE_FULL = 507002
    VECTOR_CORE_EXCEPTION = 507035
    STREAM_TIMEOUT = 507046
    EVENT_TIMEOUT = 507047


class AclError(InputError):
    """A call that the vendor's runtime refuses. `code` is what it returns."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return f"{self.args[1]} (ACL error {self.code.value})"


class StreamFault(KernelFault):
    """The errors of work on streams. `code` is None if the vendor's runtime would notice nothing, as with a race."""

    def __init__(self, report: Report, code: Code | None = None) -> None:
        super().__init__(report)
        self.code = code
