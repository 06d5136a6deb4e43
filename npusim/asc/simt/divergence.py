"""Threads part at a branch and meet again after it. Each side carries only its own threads' values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.asc.simt.grid import current_grid
from npusim.asc.simt.memory import Pointer
from npusim.asc.simt.ranges import ThreadRange
from npusim.asc.simt.values import Type, Value, converted, data_of, is_float, is_number, truth
from npusim.dtypes import Array

_UNSPLITTABLE = list, dict, set, ThreadRange


class Group(NamedTuple):
    """Threads that are at the same place, by their ascending numbers, and their variables."""

    threads: Array
    variables: dict[str, Any]

    def part(self, positions: Array, names: Iterable[str]) -> Group:
        known = self.variables
        return Group(self.threads[positions], {name: narrow(known[name], positions) for name in names if name in known})


def narrow(value: Any, positions: Array) -> Any:
    if type(value) is Value:
        return Value(value.data[positions]) if value.data.ndim else value
    if type(value) is Pointer:
        return value.at(value.offset[positions]) if value.offset.ndim else value
    if isinstance(value, _UNSPLITTABLE):
        raise TypeError(
            f"a variable cannot hold a {type(value).__name__} where threads diverge; numbers and tuples can"
        )
    if isinstance(value, tuple):
        items = [narrow(item, positions) for item in value]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
    return value


def reunite(groups: Sequence[Group | None], names: Iterable[str]) -> Group | None:
    """One group of all these threads, with those of the variables `names` that all of them have."""
    present = [group for group in groups if group is not None]
    if len(present) < 2:
        return present[0] if present else None
    threads = np.concatenate([group.threads for group in present])
    order = threads.argsort(kind="stable")
    sizes, variables = [len(group.threads) for group in present], {}
    for name in names:
        if all(name in group.variables for group in present):
            variables[name] = _join(name, [group.variables[name] for group in present], sizes, order)
    return Group(threads[order], variables)


def _join(name: str, values: Sequence[Any], sizes: list[int], order: Array) -> Any:
    first = values[0]
    if all(value is first or (type(value) is type(first) is int and value == first) for value in values):
        return first
    if all(map(is_number, values)):
        dtype = _type_for_all(name, values)
        return Value(_interleave([converted(value, dtype) for value in values], sizes, order))
    if all(type(value) is Pointer and value.has_same_target(first) for value in values):
        return first.at(_interleave([value.offset for value in values], sizes, order))
    if all(isinstance(value, tuple) and type(value) is type(first) and len(value) == len(first) for value in values):
        return tuple.__new__(type(first), [_join(name, items, sizes, order) for items in zip(*values, strict=True)])
    raise TypeError(
        f"{_in_words(name)} is {first!r} in some threads but not in others; threads that meet again may differ only "
        "in numbers, and in places within one array"
    )


def _interleave(parts: list[Any], sizes: list[int], order: Array) -> Array:
    whole = [part if part.ndim else np.full(size, part) for part, size in zip(parts, sizes, strict=True)]
    joined: Array = np.concatenate(whole)[order]
    return joined


def _type_for_all(name: str, values: Sequence[Any]) -> Type:
    """The type of one of the values that can hold the others too. Python's numbers adapt if they can."""
    typed_first = sorted(values, key=lambda value: type(value) in (int, float))
    candidates: dict[Type, None] = dict.fromkeys(data_of(value).dtype for value in typed_first)
    for dtype in candidates:
        if len(candidates) == 1 or all(_fits(value, dtype) for value in values):
            return dtype
    raise TypeError(
        f"{_in_words(name)} is {' in some threads and '.join(map(str, candidates))} in others; "
        "give it one type with `simt.cast`"
    )


def _fits(value: Any, dtype: Type) -> bool:
    if type(value) not in (int, float):
        return bool(np.can_cast(data_of(value).dtype, dtype))
    return is_float(dtype) or (type(value) is int and dtype.kind != "b" and converted(value, dtype).item() == value)


def _in_words(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else "the result"


def split(group: Group, condition: Any, names: Sequence[Iterable[str]]) -> tuple[Group | None, Group | None]:
    """The threads for which `condition` holds and the others, each with its own list of variables."""
    mask = truth(condition)
    if isinstance(mask, bool):
        return (group, None) if mask else (None, group)
    taken = mask.nonzero()[0]
    if len(taken) in (0, len(mask)):
        return (group, None) if len(taken) else (None, group)
    return group.part(taken, names[0]), group.part((~mask).nonzero()[0], names[1])


def choose(condition: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], /, **variables: Any) -> Any:
    """A conditional expression. Each side gets the condition and the variables, and runs only for its own threads."""
    if type(condition) is not Value:
        return (if_true if condition else if_false)(condition, *variables.values())
    grid = current_grid()
    everyone, variables = grid.threads, {"#": condition, **variables}
    sides, results = split(Group(everyone, variables), condition, [variables, variables]), []
    for side, function in zip(sides, (if_true, if_false), strict=True):
        if side is not None:
            grid.step(side.threads, 0)
            results.append(Group(side.threads, {"#": function(*side.variables.values())}))
    grid.step(everyone, 0)
    joined = reunite(results, "#")
    assert joined
    return joined.variables["#"]
