"""The library's enumerations, with the vendor's numbers, and its one exception."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, Self

from npusim.errors import InputError


class Status(IntEnum):
    SUCCESS = 0
    NOT_INITIALIZED = 1
    ALLOC_FAILED = 3
    INVALID_VALUE = 7
    ARCH_MISMATCH = 8
    EXECUTION_FAILED = 13
    INTERNAL_ERROR = 14
    NOT_SUPPORTED = 15
    INSUFFICIENT_WORKSPACE = 19
    INSUFFICIENT_DRIVER = 20
    IO_ERROR = 21


class TensorError(InputError):
    """A call that the library refuses. `status` is what the vendor's form of the call returns."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status = status

    def __str__(self) -> str:
        return f"{self.args[1]} (status {self.status.name})"


def invalid(message: str) -> TensorError:
    return TensorError(Status.INVALID_VALUE, message)


def not_supported(message: str) -> TensorError:
    return TensorError(Status.NOT_SUPPORTED, message)


class _Named(IntEnum):
    @property
    def label(self) -> str:
        return self.name.lower()

    @classmethod
    def of(cls, value: Any) -> Self:
        """From a member, its number, or its name in any letter case."""
        try:
            return cls[value.upper()] if isinstance(value, str) else cls(value)
        except (KeyError, ValueError):
            raise invalid(f"{value!r} is no {cls.__name__}; they are {', '.join(each.label for each in cls)}") from None


class Operator(_Named):
    IDENTITY = 1
    SQRT = 2
    RELU = 8
    CONJ = 9
    RCP = 10
    SIGMOID = 11
    TANH = 12
    EXP = 22
    LOG = 23
    ABS = 24
    NEG = 25
    SIN = 26
    COS = 27
    TAN = 28
    SINH = 29
    COSH = 30
    ASIN = 31
    ACOS = 32
    ATAN = 33
    CEIL = 37
    FLOOR = 38
    GELU = 39
    SILU = 40
    ADD = 3
    MUL = 5
    MAX = 6
    MIN = 7
    SUB = 50
    DIV = 51
    POW = 52

    @property
    def is_binary(self) -> bool:
        return self.name in ("ADD", "MUL", "MAX", "MIN", "SUB", "DIV", "POW")

    @classmethod
    def unary(cls, value: Any) -> Operator:
        if (operator := cls.of(value)).is_binary:
            raise invalid(f"{operator.label} joins two operands, so it cannot be one operand's unary operator")
        return operator

    @classmethod
    def binary(cls, value: Any) -> Operator:
        if not (operator := cls.of(value)).is_binary:
            choices = ", ".join(each.label for each in cls if each.is_binary)
            raise invalid(f"{operator.label} is unary, so it cannot join two operands; use one of {choices}")
        return operator


class ComputeType(_Named):
    """The least precision of intermediate values."""

    NONE = 0
    FLOAT16 = 1
    FLOAT32 = 4
    FLOAT64 = 16
    BFLOAT16 = 1024
    COMPLEX64 = 2048
    COMPLEX128 = 4096


class Algorithm(_Named):
    DEFAULT = -1
    DEFAULT_PATIENT = -6
