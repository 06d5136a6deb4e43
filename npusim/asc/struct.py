"""C structs with typed fields, such as the tiling data that a host hands to a kernel."""

from __future__ import annotations

from collections import namedtuple
from typing import Any, ClassVar, Self

import numpy as np

from npusim.asc.scalars import plain, scalar_class
from npusim.dtypes import DataType
from npusim.errors import InputError
from npusim.machine.core import NO_CORE, running

_NO_DEFAULT: Any = object()


class BaseField:
    default: Any
    name: str

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, struct: Struct, value: Any) -> None:
        struct._values[self.name] = self.convert(value)

    def convert(self, value: Any) -> Any:
        raise NotImplementedError

    def layout(self) -> tuple[int, int]:
        """The size and the alignment, in bytes."""
        raise NotImplementedError


class Field(BaseField):
    """A number: a typed scalar in a kernel, and a Python number on the host. `name` and `enum` are for C++ only."""

    def __init__(
        self, dtype: DataType, default: Any = _NO_DEFAULT, name: str | None = None, enum: str | None = None
    ) -> None:
        self.dtype, self.default, self._kind = dtype, default, scalar_class(dtype)

    def __get__(self, struct: Struct | None, owner: Any = None) -> Any:
        if struct is None:
            return self
        value = struct._values[self.name]
        return value.raw if running.core is NO_CORE else value

    def convert(self, value: Any) -> Any:
        try:
            value = plain(value)
        except TypeError as error:
            raise TypeError(f"field `{self.name}`: {error}") from None
        if running.core is NO_CORE and self.dtype.is_int():
            if isinstance(value, float):
                raise TypeError(f"field `{self.name}` is {self.dtype}, but it is given the float {value}")
            # Either signedness will do: -1 is a common way to write an unsigned field's largest value.
            if not -(1 << self.dtype.bitwidth - 1) <= value < 1 << self.dtype.bitwidth:
                raise InputError(f"field `{self.name}` is {self.dtype}, which cannot hold {value}")
        return self._kind(value)

    def layout(self) -> tuple[int, int]:
        return self.dtype.size, self.dtype.size


class StructField(BaseField):
    """A struct inside a struct. Assigning to it copies, as in C."""

    def __init__(self, struct_cls: type[Struct], default: Struct | None = None, name: str | None = None) -> None:
        self.struct_cls, self.default = struct_cls, struct_cls() if default is None else default

    def __get__(self, struct: Struct | None, owner: Any = None) -> Any:
        return self if struct is None else struct._values[self.name]

    def convert(self, value: Any) -> Any:
        if not isinstance(value, self.struct_cls):
            raise TypeError(f"field `{self.name}` takes a {self.struct_cls.__name__}, not {type(value).__name__}")
        return value.create_local()

    def layout(self) -> tuple[int, int]:
        return self.struct_cls._size, self.struct_cls._alignment


class Struct:
    """Subclass it with `Field` and `StructField` attributes. As a kernel's argument, each block gets its own copy.

    `Raw` is the named tuple type of `raw`, which is how instructions see a struct.
    """

    struct_fields: ClassVar[dict[str, BaseField]] = {}
    Raw: ClassVar[Any]
    _offsets: ClassVar[list[int]]
    _size: ClassVar[int]
    _alignment: ClassVar[int]
    _values: dict[str, Any]

    def __init_subclass__(cls, pack: int = 8) -> None:
        own = {name: field for name, field in vars(cls).items() if isinstance(field, BaseField)}
        cls.struct_fields = cls.struct_fields | own
        if not cls.struct_fields:
            raise TypeError(f"the struct {cls.__name__} needs at least one Field")
        cls.Raw = namedtuple(cls.__name__, cls.struct_fields, rename=True)  # type: ignore[misc]
        cls._offsets, cls._size, cls._alignment = [], 0, 1
        for field in cls.struct_fields.values():
            size, alignment = field.layout()
            alignment = min(alignment, pack)
            cls._offsets.append(cls._size + -cls._size % alignment)
            cls._size, cls._alignment = cls._offsets[-1] + size, max(cls._alignment, alignment)
        cls._size += -cls._size % cls._alignment

    def __init__(self, **fields: Any) -> None:
        for name in fields:
            self.get_field(name)
        values = vars(self)["_values"] = {}
        for name, field in self.struct_fields.items():
            value = fields.get(name, field.default)
            if value is _NO_DEFAULT and running.core is NO_CORE:
                raise TypeError(f"{type(self).__name__} needs a value for `{name}`, which has no default")
            values[name] = field.convert(0 if value is _NO_DEFAULT else value)

    def __setattr__(self, name: str, value: Any) -> None:
        if running.core is not NO_CORE:
            self.get_field(name)
        super().__setattr__(name, value)

    @classmethod
    def get_field(cls, name: str) -> BaseField:
        if name not in cls.struct_fields:
            raise AttributeError(f"{cls.__name__} has no field `{name}`; it has {', '.join(cls.struct_fields)}")
        return cls.struct_fields[name]

    @property
    def raw(self) -> Any:
        return tuple.__new__(self.Raw, [value.raw for value in self._values.values()])

    def create_local(self) -> Self:
        """A copy, nested structs included."""
        twin = object.__new__(type(self))
        vars(twin)["_values"] = {
            name: value.create_local() if isinstance(value, Struct) else value for name, value in self._values.items()
        }
        return twin

    __copy__ = create_local

    def pack(self) -> bytes:
        """The bytes that a C compiler would lay out."""
        packed = bytearray(self._size)
        for offset, value in zip(self._offsets, self._values.values(), strict=True):
            part = Struct.pack(value) if isinstance(value, Struct) else np.array(value.raw, value.dtype.numpy).tobytes()
            packed[offset : offset + len(part)] = part
        return bytes(packed)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._values.items())})"
