"""Element types, under pyasc's names."""

from __future__ import annotations

from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BITS = {
    "void": 0,
    "int1": 1,
    "bfloat16": 16,
    **{f"float{bits}": bits for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


class DataType:
    """An element type. There is one instance per name, so types compare and hash by identity."""

    _known: ClassVar[dict[str, DataType]] = {}
    name: str
    bitwidth: int
    size: int

    def __new__(cls, name: str) -> DataType:
        if name not in cls._known:
            if name not in _BITS:
                raise TypeError(f"the device has no {name} type; it has {', '.join(list(_BITS)[2:])}")
            self = cls._known[name] = super().__new__(cls)
            self.name, self.bitwidth, self.size = name, _BITS[name], -(-_BITS[name] // 8)
        return cls._known[name]

    def __reduce__(self) -> tuple[type[DataType], tuple[str]]:
        return DataType, (self.name,)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes

            registered: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return registered
        return np.dtype({"int1": "bool"}.get(self.name, self.name))

    def sizeof(self) -> int:
        return self.size

    def is_float(self) -> bool:
        return "float" in self.name

    def is_int(self) -> bool:
        return "int" in self.name

    def is_numeric(self) -> bool:
        return not self.is_void()

    def is_signed(self) -> bool:
        return self.name.startswith("int")

    def is_unsigned(self) -> bool:
        return self.name.startswith("uint")

    def is_void(self) -> bool:
        return self.name == "void"


void = DataType("void")
bit = int1 = DataType("int1")
bool_ = int8 = DataType("int8")
int16 = DataType("int16")
int_ = int32 = DataType("int32")
int64 = DataType("int64")
uint8 = DataType("uint8")
uint16 = DataType("uint16")
uint32 = DataType("uint32")
uint64 = DataType("uint64")
half = float16 = DataType("float16")
bfloat16 = DataType("bfloat16")
float_ = float32 = DataType("float32")
double = float64 = DataType("float64")

KnownTypes = SimpleNamespace(**{name: value for name, value in globals().items() if type(value) is DataType})
