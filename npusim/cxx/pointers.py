"""Which raw pointer a line of C++ goes through. The compiler tells only an access's address and size."""

from __future__ import annotations

import re
from typing import NamedTuple

from npusim.dtypes import DataType

_TYPE = r"__gm__\s+(?:const\s+|volatile\s+)*(\w+)\s*\*"
_DEREFERENCE = re.compile(
    rf"(?P<star>(?:^|[=(,;{{?:<>+\-*/|&!]|\breturn|\)(?=\s\*\S))\s*\*[\s(]*)?"
    rf"(?:(?:\w+_cast\s*<\s*)?{_TYPE}\s*[)>][\s(]*)?(?:this->)?\b(?P<name>[A-Za-z_]\w*)"
    r"(?=(?P<index>\)*\s*(?:\[|->))?)"
)
_ASSIGNMENT = re.compile(
    r"(?:\+\+|--|(?:\s*[-+][\w\s*+-]+)?\)|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|->\w+|\.\w+)*\s*(?P<update>[-+*/%|&^]|<<|>>)?=(?!=)"
)
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}


class RawPointer(NamedTuple):
    span: tuple[int, int]
    # None for a struct, a template's parameter, or a pointer that another file declares.
    dtype: DataType | None


def pointer_in(code: str, begin: int, end: int, is_write: bool) -> RawPointer | None:
    """The pointer that is written, or read, between `begin` and `end`. None unless there is just one."""
    candidates, line = dict[str, RawPointer](), code[begin:end]
    for found in _DEREFERENCE.finditer(line):
        name, cast, assignment = found["name"], found[2], _ASSIGNMENT.match(line, found.end())
        is_used = bool(assignment) if is_write else not assignment or assignment["update"]
        if (found["star"] or found["index"]) and is_used and (cast or not _is_array_or_tensor(code, name)):
            span = begin + found.start("name"), begin + found.end("name")
            candidates.setdefault(name, RawPointer(span, _dtype(cast or _declared_type(code, name, end))))
    return candidates.popitem()[1] if len(candidates) == 1 else None


def _is_array_or_tensor(code: str, name: str) -> bool:
    return bool(re.search(rf"\b(?!return\b|else\b)\w+ +{name}\s*\[|Tensor<[^;()]*>[\w\s,&]*\b{name}\b", code))


def _declared_type(code: str, name: str, end: int) -> str:
    """By the nearest declaration above, or else by one below, as of a class's member."""
    declaration = re.compile(rf"{_TYPE}\s*{name}\b|\b{name}\s*=\s*(?:\(|\w+_cast\s*<)\s*{_TYPE}")
    return "".join(next(iter(declaration.findall(code, 0, end)[-1:] or declaration.findall(code, end)), ()))


def _dtype(spelled: str) -> DataType | None:
    if re.fullmatch(r"(u?int(8|16|32|64)|b?float16|float32)_t", spelled):
        return DataType(spelled.removesuffix("_t"))
    return DataType(_FLOATS[spelled]) if spelled in _FLOATS else None
