"""A hash map that grows by adding submaps, and never rehashes."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from npusim.errors import InputError
from npusim.machine.codes import AclError, Code
from npusim.programs import hash_map
from npusim.runtime.arrays import DeviceArray, empty
from npusim.runtime.copies import memset_async
from npusim.runtime.map_base import HashMap, new_array, whole_number
from npusim.runtime.map_tables import DeviceTable, Launcher
from npusim.runtime.streams import Event, Stream

MAX_LOAD = float(np.float32(0.60))
MIN_INSERT = 10_000
GROWTH_FACTOR = 2
# Streams overlap only on different cores, so a prebuild gets one in this many, and other work leaves it those.
BACKGROUND_SHARE = 8


def usable(capacity: int) -> int:
    """How many keys a submap with this many slots takes."""
    return max(0, int(MAX_LOAD * capacity) - MIN_INSERT)


def _room(table: DeviceTable) -> int:
    """A tombstone takes room as a key does."""
    return max(0, usable(table.capacity) - table.claimed)


def _is_zero(flag: Any) -> Any:
    return flag == 0


class Prebuilt(NamedTuple):
    table: DeviceTable
    is_ready: Event


class DynamicMap(HashMap):
    """A key is in one submap only. New keys go to the active one; any after it are empty, and wait their turn."""

    def __init__(
        self, initial_capacity: int, key_dtype: Any = np.uint32, value_dtype: Any = np.uint32, **options: Any
    ) -> None:
        super().__init__(initial_capacity, key_dtype, value_dtype, **options)
        self._active = 0
        self._next_capacity = (self._tables[0].requested or self.capacity) * GROWTH_FACTOR
        self._background: Stream | None = None
        self._prebuilt: Prebuilt | None = None

    @property
    def num_submaps(self) -> int:
        return len(self._tables)

    @property
    def submaps(self) -> list[tuple[int, int]]:
        """The capacity and the number of keys of each."""
        self._settle()
        return [(table.capacity, table.size) for table in self._tables]

    @property
    def prebuilt_capacity(self) -> int:
        """The slots of the submap that is held ready, which `capacity` leaves out."""
        return self._prebuilt.table.capacity if self._prebuilt else 0

    def insert(
        self, keys: Any, values: Any, stream: Stream | None = None, *, mode: Literal["exact", "append_unique"] = "exact"
    ) -> int:
        """Add the keys that are absent, and say how many those were.

        In the mode "append_unique" the caller promises that all are new. It gets their number without waiting.
        """
        if mode not in ("exact", "append_unique"):
            raise InputError(f'mode must be "exact" or "append_unique", not {mode!r}')
        if mode == "exact":
            return self._change_in_size(self._queue_insert, keys, values, stream, is_exact=True)
        return self._queue_insert(keys, values, stream, is_exact=False)

    def _queue_insert(self, keys: Any, values: Any, stream: Stream | None, is_exact: bool) -> int:
        with self._call(stream) as launcher:
            keys, values = self._pairs(keys, values)
            new_keys = self._make_room(launcher, keys)
            if is_exact and self._older_tables():
                self._prebuild_if_nearly_full(new_keys)
            self._spread(launcher, keys, values, new_keys, overwrites=False)
        return len(keys)

    def _store(self, launcher: Launcher, keys: DeviceArray, values: DeviceArray, overwrites: bool) -> None:
        new_keys = self._make_room(launcher, keys)
        self._prebuild_if_nearly_full(new_keys)
        self._spread(launcher, keys, values, new_keys, overwrites)

    def reserve(self, count: int, stream: Stream | None = None) -> None:
        """Make sure that the map can come to hold `count` keys without growing."""
        missing = whole_number("the count", count) - self._settle() - self._total_room()
        with self._call(stream) as launcher:
            if missing > 0 and self._prebuilt:
                missing -= _room(self._adopt_prebuilt(launcher))
            # All are allocated first, so that the map stays as it is if they do not fit.
            tables, capacity = [], self._next_capacity
            while missing > 0:
                tables.append(DeviceTable(self._layout, capacity))
                missing, capacity = missing - _room(tables[-1]), capacity * GROWTH_FACTOR
            for table in tables:
                table.clear(launcher)
                self._append(table)

    def clear_async(self, stream: Stream | None = None) -> None:
        super().clear_async(stream)
        self._active, self._prebuilt = 0, None

    def _total_room(self) -> int:
        return sum(map(_room, self._tables[self._active :]))

    def _older_tables(self) -> list[DeviceTable]:
        return [table for table in self._tables[: self._active] if table.size]

    def _make_room(self, launcher: Launcher, keys: DeviceArray) -> int:
        """Grow if need be, and give a bound on the number of new keys. Only a batch that may not fit makes it wait."""
        new_keys, active = len(keys), self._tables[self._active]
        if new_keys <= _room(active):
            return new_keys
        if self._settle() and new_keys > _room(active):
            new_keys = self._count_absent(launcher, keys)
        if new_keys > self._total_room():
            self._recycle(launcher)
        if new_keys > self._total_room():
            self._grow(launcher, new_keys)
        return new_keys

    def _count_absent(self, launcher: Launcher, keys: DeviceArray) -> int:
        launcher, counter = self._beside_prebuild(launcher), empty(1, np.uint64)
        memset_async(counter, 0, launcher.stream)
        launcher.run(hash_map.count_zero, len(keys), self._presence(launcher, self._tables, keys), counter)
        return int(counter.copy_to_host()[0])

    def _presence(self, launcher: Launcher, tables: list[DeviceTable], keys: DeviceArray) -> DeviceArray:
        return self._look_up(launcher, hash_map.contains, tables, keys, new_array(keys.shape, bool))

    def _recycle(self, launcher: Launcher) -> None:
        """Clear the submaps that hold only tombstones, and put them at the back of the line."""
        dead = [table for table in self._tables if table.claimed and not table.size]
        self._active -= sum(table in dead for table in self._tables[: self._active])
        self._tables = [table for table in self._tables if table not in dead] + dead
        for table in dead:
            table.clear(launcher)

    def _growth_target(self, new_keys: int) -> int:
        return max(new_keys, GROWTH_FACTOR * sum(table.size for table in self._tables))

    def _new_table(self, launcher: Launcher, new_keys: int) -> DeviceTable:
        capacity = self._next_capacity
        while usable(capacity) < self._growth_target(new_keys):
            capacity *= GROWTH_FACTOR
        table = DeviceTable(self._layout, capacity)
        table.clear(launcher)
        return table

    def _append(self, table: DeviceTable) -> None:
        self._tables.append(table)
        self._next_capacity = table.requested * GROWTH_FACTOR

    def _grow(self, launcher: Launcher, new_keys: int) -> None:
        if self._prebuilt and usable(self._prebuilt.table.requested) >= self._growth_target(new_keys):
            self._adopt_prebuilt(launcher)
        else:
            self._prebuilt = None  # The runtime keeps a dropped array for as long as a stream uses it.
            self._append(self._new_table(launcher, new_keys))
        self._active = len(self._tables) - 1

    def _adopt_prebuilt(self, launcher: Launcher) -> DeviceTable:
        assert self._prebuilt
        (table, is_ready), self._prebuilt = self._prebuilt, None
        launcher.stream.wait_event(is_ready)
        self._append(table)
        return table

    @property
    def _background_cores(self) -> int:
        return max(1, self.device.chip.vector_cores // BACKGROUND_SHARE)

    def _prebuild_if_nearly_full(self, new_keys: int) -> None:
        if self._prebuilt or self._total_room() >= 2 * new_keys:
            return
        try:
            self._background = self._background or Stream()
            table = self._new_table(Launcher(self._background, self._background_cores), new_keys)
            self._prebuilt = Prebuilt(table, self._background.record())
        except AclError as error:  # The map may never need it, and can do without.
            if error.code not in (Code.OUT_OF_MEMORY, Code.NO_STREAM_LEFT, Code.NO_EVENT_LEFT):
                raise

    def _beside_prebuild(self, launcher: Launcher) -> Launcher:
        return launcher._replace(cores=max(1, launcher.cores - self._background_cores)) if self._prebuilt else launcher

    def _spread(
        self, launcher: Launcher, keys: DeviceArray, values: DeviceArray, new_keys: int, overwrites: bool
    ) -> None:
        """Store a batch. What the active submap has no room for goes on to the empty ones after it."""
        launcher = self._beside_prebuild(launcher)
        while len(keys) and new_keys > (room := _room(self._tables[self._active])):
            if room:
                # A submap's usable part ends MIN_INSERT short of its load limit, so a piece need never be smaller.
                piece, before = max(room, MIN_INSERT), self._settle()
                self._put(launcher, keys[:piece], values[:piece], overwrites)
                keys, values, new_keys = keys[piece:], values[piece:], new_keys - (self._settle() - before)
            else:
                self._active += 1
        self._put(launcher, keys, values, overwrites)

    def _put(self, launcher: Launcher, keys: DeviceArray, values: DeviceArray, overwrites: bool) -> None:
        older, only_new = self._older_tables(), {}
        if older:
            is_old = self._presence(launcher, older, keys)
            only_new = {"stencil": is_old, "predicate": _is_zero}
            for table in older if overwrites else ():
                table.run(launcher, hash_map.assign, len(keys), keys, values, stencil=is_old)
        active = self._tables[self._active]
        active.run_counting(launcher, hash_map.insert, len(keys), keys, values, overwrites, **only_new)
