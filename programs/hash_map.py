"""The thread kernels of StaticMap and DynamicMap: an open-addressing table in GM, one key to a thread.

A slot is a key and a value, each padded to the wider one's size. A slot of up to 8 bytes is one word, which a single
compare-and-swap fills. A 16-byte slot is two words: the key is swapped in, and its owner then stores the value.
Keys and values are handled as unsigned bits throughout, so that NaN is like any other.

Every kernel works on the elements from `begin` up to `end`.
"""

from __future__ import annotations

from typing import Any

import attrs

from npusim import asc
from npusim.asc import simt
from npusim.dtypes import DataType

# A table's counters, which only ever go up.
ADDED, ERASED, DROPPED, REJECTED, HITS = range(COUNTERS := 5)
# What else an attempt to add a key can come to, besides ADDED and DROPPED.
PRESENT = -1


@attrs.frozen
class Table:
    """What the kernels are specialised for. The types are unsigned, and the sentinels are their bits."""

    key: DataType
    value: DataType
    has_float_keys: bool
    empty_key: int
    erased_key: int
    empty_value: int
    hash: Any
    double_hashing: bool
    bucket_size: int
    capacity: int
    field_bits: int = attrs.field(init=False)
    words_per_slot: int = attrs.field(init=False)

    @field_bits.default
    def _field_bits(self) -> int:
        return max(self.key.bitwidth, self.value.bitwidth)

    @words_per_slot.default
    def _words_per_slot(self) -> int:
        return 2 if self.field_bits == 64 else 1

    @property
    def word(self) -> DataType:
        return asc.uint32 if self.field_bits == 16 else asc.uint64

    def pack(self, key: Any, value: Any) -> Any:
        """The first word of a slot."""
        return key if self.words_per_slot == 2 else key | value << self.field_bits

    def key_in(self, word: Any) -> Any:
        return word if self.words_per_slot == 2 else word & (1 << self.field_bits) - 1


@simt.jit
def _is_selected(stencil: Any, predicate: Any, i: Any) -> Any:
    """An element takes part if its stencil entry is true, or passes the predicate. With no stencil, all do."""
    return stencil is None or (predicate(stencil[i]) if predicate else stencil[i]) != 0


@simt.jit
def _load_key(keys: Any, i: Any, table: Table) -> Any:
    key = keys.view(table.key)[i]
    if table.has_float_keys:  # -0.0 is the same key as 0.0.
        key = key * (key != 1 << table.key.bitwidth - 1)
    return key


@simt.jit
def _is_sentinel(key: Any, table: Table) -> Any:
    return (key == table.empty_key) | (key == table.erased_key)


@simt.jit
def first_probe(key: Any, table: Table) -> Any:
    """The word at which a key's search starts, and how many words it skips between buckets."""
    buckets, bucket_words = table.capacity // table.bucket_size, table.bucket_size * table.words_per_slot
    place = (table.hash(key) % buckets).cast(asc.int64) * bucket_words
    if table.double_hashing:
        return place, (table.hash(key, 1) % (buckets - 1)).cast(asc.int64) * bucket_words
    return place, 0


@simt.jit
def next_probe(place: Any, skip: Any, probes: int, table: Table) -> Any:
    place += table.words_per_slot
    if table.double_hashing and probes % table.bucket_size == 0:
        place += skip
    if place >= table.capacity * table.words_per_slot:
        place -= table.capacity * table.words_per_slot
    return place


@simt.jit
def _locate(slots: Any, key: Any, table: Table) -> Any:
    """Whether the key is in the table, and if so the place and the contents of its slot's first word."""
    place, skip = first_probe(key, table)
    for probes in range(1, table.capacity + 1):
        word = simt.atomic_load(slots + place)
        occupant = table.key_in(word)
        if (occupant == key) | (occupant == table.empty_key):
            break
        place = next_probe(place, skip, probes, table)
    return (table.key_in(word) == key) & ~_is_sentinel(key, table), place, word


@simt.jit
def _claim(slots: Any, key: Any, value: Any, table: Table) -> Any:
    """Put a key into the first empty slot of its search, unless it turns up first. Gives the outcome and the place."""
    place, skip = first_probe(key, table)
    empty, filled = table.pack(table.empty_key, table.empty_value), table.pack(key.cast(table.word), value)
    for probes in range(1, table.capacity + 1):
        word = simt.atomic_load(slots + place)
        if word == empty:
            word = simt.atomic_cas(slots + place, empty, filled)
        if (word == empty) | (table.key_in(word) == key):
            break
        place = next_probe(place, skip, probes, table)
    else:
        return DROPPED, place
    return ADDED if word == empty else PRESENT, place


@simt.jit
def _value_at(slots: Any, place: Any, word: Any, table: Table) -> Any:
    return (slots[place + 1] if table.words_per_slot == 2 else word >> table.field_bits).cast(table.value)


@simt.jit
def _overwrite(slots: Any, place: Any, key: Any, value: Any, table: Table) -> None:
    if table.words_per_slot == 2:
        simt.atomic_store(slots + place + 1, value)
    else:
        simt.atomic_store(slots + place, table.pack(key.cast(table.word), value))


@simt.jit
def _publish(counter: Any, count: Any) -> None:
    """Threads count on their own and add once, at the end."""
    if count:
        simt.atomic_add(counter, count)


@simt.jit
def clear(begin: int, end: int, slots: Any, table: asc.ConstExpr[Table]) -> None:
    """This one counts words. Only the first word of an empty slot is ever read, so all get the same."""
    for i in simt.grid_range(begin, end):
        slots[i] = table.pack(table.empty_key, table.empty_value)


@simt.jit
def insert(
    begin: int,
    end: int,
    slots: Any,
    table: asc.ConstExpr[Table],
    counters: Any,
    keys: Any,
    values: Any,
    overwrites: asc.ConstExpr[bool] = False,
    was_added: Any = None,
    stencil: Any = None,
    predicate: asc.ConstExpr[Any] = None,
) -> None:
    added = dropped = rejected = 0
    for i in simt.grid_range(begin, end):
        if not _is_selected(stencil, predicate, i):
            continue
        key, value = _load_key(keys, i, table), values.view(table.value)[i].cast(table.word)
        outcome, place = (REJECTED, 0) if _is_sentinel(key, table) else _claim(slots, key, value, table)
        if (overwrites and outcome == PRESENT) | ((overwrites or table.words_per_slot == 2) and outcome == ADDED):
            _overwrite(slots, place, key, value, table)
        if was_added is not None:
            was_added[i] = outcome == ADDED
        added += outcome == ADDED
        dropped += outcome == DROPPED
        rejected += outcome == REJECTED
    _publish(counters + ADDED, added)
    _publish(counters + DROPPED, dropped)
    _publish(counters + REJECTED, rejected)


@simt.jit
def assign(
    begin: int,
    end: int,
    slots: Any,
    table: asc.ConstExpr[Table],
    keys: Any,
    values: Any,
    stencil: Any = None,
    predicate: asc.ConstExpr[Any] = None,
) -> None:
    for i in simt.grid_range(begin, end):
        if _is_selected(stencil, predicate, i):
            key = _load_key(keys, i, table)
            is_hit, place, _ = _locate(slots, key, table)
            if is_hit:
                _overwrite(slots, place, key, values.view(table.value)[i].cast(table.word), table)


@simt.jit
def find(
    begin: int,
    end: int,
    slots: Any,
    table: asc.ConstExpr[Table],
    keys: Any,
    out: Any,
    stencil: Any = None,
    predicate: asc.ConstExpr[Any] = None,
) -> None:
    for i in simt.grid_range(begin, end):
        value = simt.cast(table.empty_value, table.value)
        if _is_selected(stencil, predicate, i):
            is_hit, place, word = _locate(slots, _load_key(keys, i, table), table)
            if is_hit:
                value = _value_at(slots, place, word, table)
        out.view(table.value)[i] = value


@simt.jit
def contains(
    begin: int,
    end: int,
    slots: Any,
    table: asc.ConstExpr[Table],
    keys: Any,
    out: Any,
    stencil: Any = None,
    predicate: asc.ConstExpr[Any] = None,
) -> None:
    for i in simt.grid_range(begin, end):
        out[i] = _is_selected(stencil, predicate, i) and _locate(slots, _load_key(keys, i, table), table)[0]


@simt.jit
def erase(begin: int, end: int, slots: Any, table: asc.ConstExpr[Table], counters: Any, keys: Any) -> None:
    erased, tombstone = 0, table.pack(table.erased_key, table.empty_value)
    for i in simt.grid_range(begin, end):
        is_hit, place, word = _locate(slots, _load_key(keys, i, table), table)
        # Of the threads that have the same key, one wins.
        erased += is_hit and simt.atomic_cas(slots + place, word, tombstone) == word
    _publish(counters + ERASED, erased)


@simt.jit
def visit(
    begin: int,
    end: int,
    slots: Any,
    table: asc.ConstExpr[Table],
    counters: Any,
    keys: Any,
    callback: asc.ConstExpr[Any] = None,
    value_type: asc.ConstExpr[Any] = None,
    context: Any = None,
) -> None:
    """Count the keys that are in the table, and call `callback(key, value, context)` for each."""
    hits = 0
    for i in simt.grid_range(begin, end):
        is_hit, place, word = _locate(slots, _load_key(keys, i, table), table)
        hits += is_hit
        if callback is not None and is_hit:
            callback(keys[i], _value_at(slots, place, word, table).view(value_type), context)
    _publish(counters + HITS, hits)


@simt.jit
def extract_keys(begin: int, end: int, pairs: Any, keys: Any, values: Any) -> None:
    """Split the bytes of some pairs, which are laid out as slots are, into its keys and its values."""
    field = max(keys.dtype.size, values.dtype.size)
    for i in simt.grid_range(begin, end):
        pair = pairs + i.cast(asc.int64) * 2 * field
        keys[i], values[i] = pair.view(keys.dtype)[0], (pair + field).view(values.dtype)[0]


@simt.jit
def count_zero(begin: int, end: int, mask: Any, counter: Any) -> None:
    zeros = 0
    for i in simt.grid_range(begin, end):
        zeros += mask[i] == 0
    _publish(counter, zeros)


@simt.jit
def merge_contains(begin: int, end: int, out: Any, other: Any) -> None:
    for i in simt.grid_range(begin, end):
        out[i] |= other[i]


@simt.jit
def merge_find(begin: int, end: int, out: Any, other: Any, table: asc.ConstExpr[Table]) -> None:
    out, other = out.view(table.value), other.view(table.value)
    for i in simt.grid_range(begin, end):
        if out[i] == table.empty_value:
            out[i] = other[i]
