"""A hash map of fixed capacity in device memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npusim.asc.arguments import host_array
from npusim.programs import hash_map
from npusim.programs.hash_map import DROPPED, HITS
from npusim.runtime.arrays import DeviceArray
from npusim.runtime.map_base import HashMap, new_array
from npusim.runtime.map_tables import DeviceTable, Launcher
from npusim.runtime.streams import Stream

Predicate = Callable[[Any], Any] | None


class StaticMap(HashMap):
    """An erased key leaves a tombstone, whose slot only `clear` gives back.

    The `_if` methods take a `stencil` with an entry for each key. They skip the keys whose entry is zero or, given a
    `predicate`, fails that.
    """

    @property
    def _table(self) -> DeviceTable:
        return self._tables[0]

    @property
    def dropped(self) -> int:
        """How many times since the last `clear` a key was not stored because no slot was free."""
        self._settle()
        return self._table.counts[DROPPED]

    def _store(
        self, launcher: Launcher, keys: DeviceArray, values: DeviceArray, overwrites: bool = False, **options: Any
    ) -> None:
        self._table.run_counting(launcher, hash_map.insert, keys.size, keys, values, overwrites, **options)

    def _filter(self, keys: DeviceArray, stencil: Any, predicate: Predicate) -> dict[str, Any]:
        if not isinstance(stencil, DeviceArray):
            array = host_array(stencil)
            stencil = np.asarray(stencil) if array is None else array
        return {"stencil": self._batch("stencil", stencil, stencil.dtype, keys), "predicate": predicate}

    def insert_if(
        self, keys: Any, values: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None
    ) -> int:
        return self._change_in_size(self.insert_if_async, keys, values, stencil, predicate, stream)

    def insert_if_async(
        self, keys: Any, values: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None
    ) -> None:
        with self._call(stream) as launcher:
            keys, values = self._pairs(keys, values)
            self._store(launcher, keys, values, **self._filter(keys, stencil, predicate))

    def assign_if_async(
        self, keys: Any, values: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None
    ) -> None:
        """Overwrite the values of the keys that are present, and add none."""
        with self._call(stream) as launcher:
            keys, values = self._pairs(keys, values)
            self._table.run(
                launcher, hash_map.assign, keys.size, keys, values, **self._filter(keys, stencil, predicate)
            )

    def insert_and_find(self, keys: Any, values: Any, stream: Stream | None = None) -> tuple[Any, Any]:
        """Add the keys that are absent. Gives each key's value after that, and whether this element added it."""
        stored, was_added = self.insert_and_find_async(keys, values, stream)
        len(self)  # This raises for sentinel keys.
        return self._deliver(stored, keys), self._deliver(was_added, keys)

    def insert_and_find_async(
        self, keys: Any, values: Any, stream: Stream | None = None
    ) -> tuple[DeviceArray, DeviceArray]:
        with self._call(stream) as launcher:
            keys, values = self._pairs(keys, values)
            was_added = new_array(keys.shape, bool)
            self._store(launcher, keys, values, was_added=was_added)
        # In a launch of its own, so that no thread has to wait for another's value.
        return self.find_async(keys, stream), was_added

    def _look_up_if(
        self, kernel: Any, dtype: Any, keys: Any, stencil: Any, predicate: Predicate, stream: Stream | None
    ) -> DeviceArray:
        with self._call(stream) as launcher:
            keys = self._keys(keys)
            out = new_array(keys.shape, dtype)
            self._table.run(launcher, kernel, keys.size, keys, out, **self._filter(keys, stencil, predicate))
        return out

    def find_if(self, keys: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None) -> Any:
        """A key that is skipped gets `empty_value`."""
        return self._deliver(self.find_if_async(keys, stencil, predicate, stream), keys)

    def find_if_async(
        self, keys: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None
    ) -> DeviceArray:
        return self._look_up_if(hash_map.find, self.value_dtype, keys, stencil, predicate, stream)

    def contains_if(self, keys: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None) -> Any:
        return self._deliver(self.contains_if_async(keys, stencil, predicate, stream), keys)

    def contains_if_async(
        self, keys: Any, stencil: Any, predicate: Predicate = None, stream: Stream | None = None
    ) -> DeviceArray:
        return self._look_up_if(hash_map.contains, bool, keys, stencil, predicate, stream)

    def count(self, keys: Any, stream: Stream | None = None) -> int:
        """How many of these keys are present. A key that is given twice counts twice."""
        self._settle()
        before = self._table.counts[HITS]
        self.for_each(keys, None, stream=stream)
        self._settle()
        return self._table.counts[HITS] - before

    def for_each(self, keys: Any, callback: Any, context: Any = None, stream: Stream | None = None) -> None:
        """Each thread whose key is present calls the `simt.jit` function `callback(key, value, context)`."""
        self.for_each_async(keys, callback, context, stream)
        self.synchronize()

    def for_each_async(self, keys: Any, callback: Any, context: Any = None, stream: Stream | None = None) -> None:
        with self._call(stream) as launcher:
            keys = self._keys(keys)
            self._table.run_counting(launcher, hash_map.visit, keys.size, keys, callback, self.value_dtype, context)
