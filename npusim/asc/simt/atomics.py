"""Atomics. The threads of one step take their turns in the order of their numbers, and each gets the old value."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from npusim.asc.simt.grid import current_grid
from npusim.asc.simt.memory import Pointer
from npusim.asc.simt.values import Value
from npusim.checks.threads import Way, as_array
from npusim.dtypes import Array
from npusim.report.faults import Fault, Label

# From the old value and the operands to the new value.
Update = Callable[..., Any]

_UNSIGNED = "uint32", "uint64"
_INTEGERS = "int32", "int64", *_UNSIGNED
_WORDS = *_INTEGERS, "float32"
_NUMBERS = *_WORDS, "float16", "bfloat16"
# With this many threads per address, it is quicker to go address by address than turn by turn.
_CROWD = 32


def _first_in_line(cells: Array, index: Array) -> Array:
    """Which entries of `index` are the first with their value. The cells serve as the ballot box, to save a sort."""
    if cells.itemsize < 4:
        is_first = np.zeros(len(index), bool)
        is_first[np.unique(index, return_index=True)[1]] = True
        return is_first
    bits = cells.view(f"u{cells.itemsize}")
    backwards, tickets = index[::-1].copy(), np.arange(len(index), dtype=bits.dtype)
    saved = bits[backwards]
    try:
        bits[backwards] = tickets
        return np.asarray(bits[backwards] == tickets)[::-1]
    finally:
        bits[backwards] = saved


def _history(start: Array, update: Update, operands: Sequence[Array]) -> Array:
    """The values that one cell goes through."""
    if isinstance(update, np.ufunc):
        return update.accumulate(np.concatenate([start, operands[0]]), dtype=start.dtype)
    turns = zip(*(operand.tolist() for operand in operands), strict=True)
    return np.array(list(accumulate(turns, lambda old, turn: update(old, *turn), initial=start.item())), start.dtype)


def serialise(cells: Array, index: Array, update: Update, operands: Sequence[Array]) -> Array:
    """Apply `update` to `cells[index]`, one entry after another, and give the value that each one found."""
    old, waiting = np.empty(len(index), cells.dtype), np.arange(len(index))
    while len(waiting):
        is_first = _first_in_line(cells, index[waiting])
        turn = waiting[is_first]
        if len(turn) * _CROWD < len(waiting):
            waiting = waiting[index[waiting].argsort(kind="stable")]
            for queue in np.split(waiting, np.flatnonzero(np.diff(index[waiting])) + 1):
                history = _history(cells[index[queue[:1]]], update, [operand[queue] for operand in operands])
                old[queue], cells[index[queue[0]]] = history[:-1], history[-1]
            break
        places = index[turn]
        old[turn] = found = cells[places]
        cells[places] = update(found, *(operand[turn] for operand in operands))
        waiting = waiting[~is_first]
    return old


def _pointer(address: Any) -> Pointer:
    if type(address) is not Pointer:
        raise TypeError("an atomic takes an address, such as `counts + i`, and not a value, such as `counts[i]`")
    return address


def _atomic(name: str, types: Sequence[str], update: Update, address: Pointer, *values: Any) -> Value:
    element = _pointer(address).element
    if element.name not in types:
        message, advice = f"{name} does not take {element}", f"use one of {', '.join(types)}"
        current_grid().report(
            True, lambda site, *_: Fault("unsupported", "type", message, [Label(site, f"{element}")], advice)
        )
    access = address.access(name, Way.ATOMIC_UPDATE)
    # Only the ufuncs do arithmetic; the other updates move bits.
    dtype = element if isinstance(update, np.ufunc) else np.dtype(f"u{element.itemsize}")
    index = as_array(access.elements)
    operands = [np.broadcast_to(access.operand(value).view(dtype), index.shape) for value in values]
    return access.result(serialise(access.cells.view(dtype), index, update, operands).view(element))


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """For arrays and Python's integers alike."""
    return if_false ^ (if_true ^ if_false) * condition


def atomic_load(address: Pointer) -> Value:
    """A load that may meet other threads' atomics."""
    return _pointer(address).load("AtomicLoad", Way.ATOMIC_READ)


def atomic_store(address: Pointer, value: Any) -> None:
    _pointer(address).store("AtomicStore", Way.ATOMIC_WRITE, value)


def atomic_cas(address: Pointer, compare: Any, value: Any) -> Value:
    """Store `value` if the bits there are those of `compare`."""
    return _atomic(
        "AtomicCas", _WORDS, lambda old, wanted, new: _select(old == wanted, new, old), address, compare, value
    )


def atomic_exch(address: Pointer, value: Any) -> Value:
    return _atomic("AtomicExch", _WORDS, lambda _, new: new, address, value)


def atomic_inc(address: Pointer, limit: Any) -> Value:
    """Count up, and start again at 0 after `limit`."""
    return _atomic("AtomicInc", _UNSIGNED, lambda old, top: (old + 1) * (old < top), address, limit)


def atomic_dec(address: Pointer, limit: Any) -> Value:
    """Count down, and start again at `limit` after 0."""
    return _atomic(
        "AtomicDec", _UNSIGNED, lambda old, top: _select((old == 0) | (old > top), top, old - 1), address, limit
    )


def _combining(name: str, types: Sequence[str], update: np.ufunc) -> Callable[[Pointer, Any], Value]:
    return lambda address, value: _atomic(name, types, update, address, value)


atomic_add = _combining("AtomicAdd", _NUMBERS, np.add)
atomic_sub = _combining("AtomicSub", _WORDS, np.subtract)
atomic_max = _combining("AtomicMax", _NUMBERS, np.maximum)
atomic_min = _combining("AtomicMin", _NUMBERS, np.minimum)
atomic_and = _combining("AtomicAnd", _INTEGERS, np.bitwise_and)
atomic_or = _combining("AtomicOr", _INTEGERS, np.bitwise_or)
atomic_xor = _combining("AtomicXor", _INTEGERS, np.bitwise_xor)
