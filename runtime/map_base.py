"""What StaticMap and DynamicMap share: types and sentinels, batches, the order of calls, and look-ups."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from operator import index
from typing import Any

import numpy as np

from npusim.asc.arguments import host_array
from npusim.asc.binding import check_device
from npusim.asc.simt.kernel import HOW_TO_GET_SIMT
from npusim.device import current_device
from npusim.dtypes import Array, DataType
from npusim.errors import InputError
from npusim.programs import hash_map
from npusim.programs.hash_map import REJECTED, Table
from npusim.programs.hashes import HASHES
from npusim.runtime.arrays import DeviceArray, empty, to_device
from npusim.runtime.map_tables import DeviceTable, Launcher
from npusim.runtime.streams import Event, Stream, stream_on

TYPES = "uint16", "uint32", "uint64", "int16", "int32", "int64", "float16", "float32"


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if not hasattr(value, "__index__") or index(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}")
    return index(value)


def _choice(name: str, value: str, choices: Any) -> str:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _element_type(name: str, dtype: Any) -> np.dtype[Any]:
    return np.dtype(_choice(name, dtype.name if isinstance(dtype, DataType) else np.dtype(dtype).name, TYPES))


def _as_type(name: str, values: Any, dtype: np.dtype[Any]) -> Array:
    """Host values in the map's type. Only a float may be rounded; nothing wraps."""
    array = host_array(values)
    if array is None:  # NumPy would round a list's integers if it also has a float, or spans 2**63.
        array = np.asarray(values, object if dtype in (np.int64, np.uint64) else None)
    if array.dtype == dtype:
        return array
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers that {dtype} can hold: {error}") from None
    is_changed = np.isinf(converted) > np.isinf(array) if array.dtype.kind == dtype.kind == "f" else converted != array
    if np.any(is_changed):
        raise InputError(f"{name}: {dtype} cannot hold {array[is_changed].flat[0]}")
    return converted


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def _key_bits(keys: Array) -> Array:
    """As the kernels see them, to which -0.0 is 0.0."""
    return np.where(keys == 0, 0, _bits(keys)) if keys.dtype.kind == "f" else _bits(keys)


def _spare_values(dtype: np.dtype[Any]) -> Array:
    """The default sentinels: the two largest integers, or two NaNs that no arithmetic gives."""
    top = np.iinfo(np.dtype(f"u{dtype.itemsize}") if dtype.kind == "f" else dtype)
    return np.array([top.max, top.max - 1], top.dtype).view(dtype)


def new_array(shape: tuple[int, ...], dtype: Any) -> DeviceArray:
    """Unlike an allocation, it may have no elements."""
    return empty(shape, dtype) if all(shape) else empty(1, dtype)[:0].reshape(shape)


class HashMap(ABC):
    """Every method takes a batch. Host arrays in give host arrays out, and device arrays stay on the device.

    Calls take effect in the order in which they are made, on whatever streams. The `_async` ones only queue their
    work; the others wait for it.
    """

    def __init__(
        self,
        capacity: int,
        key_dtype: Any = np.uint32,
        value_dtype: Any = np.uint32,
        *,
        empty_key: Any = None,
        empty_value: Any = None,
        erased_key: Any = None,
        probing: str = "linear",
        bucket_size: int = 5,
        hash: str = "murmur3_32",
        stream: Stream | None = None,
    ) -> None:
        self.device = stream.device if isinstance(stream, Stream) else current_device()
        if self.device.chip.simt is None:
            lack = f"a {type(self).__name__} needs SIMT, which the {self.device.chip.name} lacks"
            raise InputError(f"{lack}; {HOW_TO_GET_SIMT}")
        self.key_dtype = _element_type("key_dtype", key_dtype)
        self.value_dtype = _element_type("value_dtype", value_dtype)
        self.empty_key, self.erased_key = self._sentinel_keys(empty_key, erased_key)
        empty_value = _spare_values(self.value_dtype)[0] if empty_value is None else empty_value
        self.empty_value = _as_type("empty_value", empty_value, self.value_dtype).reshape(())[()]
        if hash == "murmur3_fmix32" and self.key_dtype.itemsize == 8:
            raise InputError("murmur3_fmix32 would ignore half of each key; choose murmur3_fmix64")
        self._layout = Table(
            DataType(f"uint{8 * self.key_dtype.itemsize}"),
            DataType(f"uint{8 * self.value_dtype.itemsize}"),
            self.key_dtype.kind == "f",
            int(_key_bits(np.asarray(self.empty_key))),
            int(_key_bits(np.asarray(self.erased_key))),
            int(_bits(np.asarray(self.empty_value))),
            HASHES[_choice("hash", hash, HASHES)],
            _choice("probing", probing, ("linear", "double")) == "double",
            whole_number("bucket_size", bucket_size, 1),
            capacity=0,
        )
        # Sentinels that the kernels have met, and the caller has not been told of.
        self._rejected = 0
        # The stream of the latest call, and the end of that call's work.
        self._latest: tuple[Stream, Event] | None = None
        with self._call(stream) as launcher:
            self._tables = [DeviceTable(self._layout, whole_number("the capacity", capacity))]
            self._tables[0].clear(launcher)

    def _sentinel_keys(self, empty_key: Any, erased_key: Any) -> list[Any]:
        given = {"empty_key": empty_key, "erased_key": erased_key}
        if any(np.ndim(key) for key in given.values()):
            raise InputError("empty_key and erased_key are each one number")
        keys = {name: _as_type(name, key, self.key_dtype).reshape(()) for name, key in given.items() if key is not None}
        taken = {int(_key_bits(key)) for key in keys.values()}
        if len(taken) < len(keys):
            raise InputError(f"empty_key and erased_key must differ, but both are {empty_key}")
        spare = (key for key in _spare_values(self.key_dtype) if int(_key_bits(np.asarray(key))) not in taken)
        return [keys[name][()] if name in keys else next(spare) for name in given]

    @property
    def capacity(self) -> int:
        """The number of slots."""
        return sum(table.capacity for table in self._tables)

    def __len__(self) -> int:
        """The exact number of keys. It waits for any queued work that may change it."""
        size = self._settle()
        rejected, self._rejected = self._rejected, 0
        if rejected:
            raise InputError(f"{rejected} of the keys in a device array {self._are_sentinels}; the others were stored")
        return size

    def _settle(self) -> int:
        """Read the device's counters, and give the number of keys."""
        for table in self._tables:
            known = table.counts[REJECTED]
            table.refresh()
            self._rejected += table.counts[REJECTED] - known
        return sum(table.size for table in self._tables)

    def __contains__(self, key: Any) -> bool:
        return bool(self.contains([key]).item())

    @property
    def _are_sentinels(self) -> str:
        return f"equal empty_key ({self.empty_key}) or erased_key ({self.erased_key}), which cannot be keys"

    @contextmanager
    def _call(self, stream: Stream | None) -> Iterator[Launcher]:
        stream = stream_on(self.device, stream)
        with nullcontext() if current_device() is self.device else self.device:
            if self._latest and self._latest[0].queue is not stream.queue:
                stream.wait_event(self._latest[1])
            try:
                yield Launcher(stream, self.device.chip.vector_cores)
            finally:
                self._latest = stream, stream.record()

    def _batch(self, name: str, values: Any, dtype: np.dtype[Any], like: DeviceArray | None = None) -> DeviceArray:
        if not isinstance(values, DeviceArray):
            array = _as_type(name, values, dtype)
            values = to_device(array) if array.size else new_array(array.shape, dtype)
        check_device(self.device, values, f"`{name}`")
        if values.dtype != dtype:
            raise InputError(f"`{name}` is a device array of {values.dtype}, and must be of {dtype}")
        if like is not None and values.size != like.size:
            raise InputError(f"there are {like.size} keys, but `{name}` has {values.size} elements")
        batch: DeviceArray = values
        return batch

    def _keys(self, keys: Any) -> DeviceArray:
        return self._batch("keys", keys, self.key_dtype)

    def _pairs(self, keys: Any, values: Any) -> tuple[DeviceArray, DeviceArray]:
        """A batch that is to be stored. The kernel checks the keys that the host cannot see."""
        if not isinstance(keys, DeviceArray):
            keys = _as_type("keys", keys, self.key_dtype)
            bits = _key_bits(keys)
            if count := np.count_nonzero((bits == self._layout.empty_key) | (bits == self._layout.erased_key)):
                raise InputError(f"{count} of the keys {self._are_sentinels}; nothing was stored")
        keys = self._keys(keys)
        return keys.reshape(-1), self._batch("values", values, self.value_dtype, keys).reshape(-1)

    def _output(self, out: Any, keys: DeviceArray, dtype: Any) -> DeviceArray:
        if out is not None and not isinstance(out, DeviceArray):
            raise TypeError(f"`out` must be a DeviceArray, not {type(out).__name__}")
        return new_array(keys.shape, dtype) if out is None else self._batch("out", out, np.dtype(dtype), keys)

    def _deliver(self, result: DeviceArray, keys: Any) -> Any:
        """Wait for the latest call, and give its result where its keys were."""
        self.synchronize()
        return result if isinstance(keys, DeviceArray) else result.copy_to_host()

    def _look_up(
        self, launcher: Launcher, kernel: Any, tables: list[DeviceTable], keys: DeviceArray, out: DeviceArray
    ) -> DeviceArray:
        """Run `find` or `contains` on the tables that may hold keys, and merge their answers."""
        first, *others = [table for table in tables if table.size] or tables[:1]
        if others and out.region.memory is keys.region.memory:
            raise InputError("`out` must not share its memory with `keys`")
        first.run(launcher, kernel, keys.size, keys, out)
        for table in others:
            answers = new_array(out.shape, out.dtype)
            table.run(launcher, kernel, keys.size, keys, answers)
            if kernel is hash_map.find:
                launcher.run(hash_map.merge_find, keys.size, out, answers, self._layout)
            else:
                launcher.run(hash_map.merge_contains, keys.size, out, answers)
        return out

    @abstractmethod
    def _store(self, launcher: Launcher, keys: DeviceArray, values: DeviceArray, overwrites: bool) -> None: ...

    def _change_in_size(self, method: Any, *arguments: Any, **options: Any) -> int:
        before = self._settle()
        method(*arguments, **options)
        self.synchronize()
        return abs(len(self) - before)

    def synchronize(self) -> None:
        """Wait for all calls so far, and raise their faults."""
        assert self._latest
        self._latest[1].synchronize()

    def insert(self, keys: Any, values: Any, stream: Stream | None = None) -> int:
        """Add the keys that are absent, and say how many those were. Nothing is overwritten."""
        return self._change_in_size(self.insert_async, keys, values, stream)

    def insert_async(self, keys: Any, values: Any, stream: Stream | None = None) -> None:
        with self._call(stream) as launcher:
            self._store(launcher, *self._pairs(keys, values), overwrites=False)

    def insert_or_assign(self, keys: Any, values: Any, stream: Stream | None = None) -> int:
        """Add or overwrite, and say how many keys were added."""
        return self._change_in_size(self.insert_or_assign_async, keys, values, stream)

    def insert_or_assign_async(self, keys: Any, values: Any, stream: Stream | None = None) -> None:
        with self._call(stream) as launcher:
            self._store(launcher, *self._pairs(keys, values), overwrites=True)

    def find(self, keys: Any, stream: Stream | None = None, *, out: DeviceArray | None = None) -> Any:
        """Each key's value, or `empty_value`."""
        return self._deliver(self.find_async(keys, stream, out=out), keys)

    def find_async(self, keys: Any, stream: Stream | None = None, *, out: DeviceArray | None = None) -> DeviceArray:
        with self._call(stream) as launcher:
            keys = self._keys(keys)
            return self._look_up(launcher, hash_map.find, self._tables, keys, self._output(out, keys, self.value_dtype))

    def contains(self, keys: Any, stream: Stream | None = None, *, out: DeviceArray | None = None) -> Any:
        return self._deliver(self.contains_async(keys, stream, out=out), keys)

    def contains_async(self, keys: Any, stream: Stream | None = None, *, out: DeviceArray | None = None) -> DeviceArray:
        with self._call(stream) as launcher:
            keys = self._keys(keys)
            return self._look_up(launcher, hash_map.contains, self._tables, keys, self._output(out, keys, bool))

    def erase(self, keys: Any, stream: Stream | None = None) -> int:
        """Remove these keys, and say how many were there."""
        return self._change_in_size(self.erase_async, keys, stream)

    def erase_async(self, keys: Any, stream: Stream | None = None) -> None:
        with self._call(stream) as launcher:
            keys = self._keys(keys)
            for table in self._tables:
                if table.size:
                    table.run_counting(launcher, hash_map.erase, keys.size, keys)

    def clear(self, stream: Stream | None = None) -> None:
        """Remove all keys and tombstones. The capacity stays."""
        self.clear_async(stream)
        self.synchronize()

    def clear_async(self, stream: Stream | None = None) -> None:
        with self._call(stream) as launcher:
            for table in self._tables:
                if table.claimed:
                    table.clear(launcher)

    @property
    def pair_dtype(self) -> np.dtype[Any]:
        """The vendor's layout of a key with its value."""
        field, formats = self._layout.field_bits // 8, [self.key_dtype, self.value_dtype]
        return np.dtype({"names": ["key", "value"], "formats": formats, "offsets": [0, field], "itemsize": 2 * field})

    def split_pairs(self, pairs: Any, stream: Stream | None = None) -> tuple[DeviceArray, DeviceArray]:
        """The keys and the values of a host array of `pair_dtype`, or of a device array of such bytes."""
        raw: Array | DeviceArray
        if isinstance(pairs, np.ndarray) and pairs.dtype == self.pair_dtype:
            raw = np.ascontiguousarray(pairs).reshape(-1).view(np.uint8)
        elif isinstance(pairs, DeviceArray) and pairs.nbytes % self.pair_dtype.itemsize == 0:
            raw = pairs.reshape(-1).view(np.uint8)
        else:
            raise InputError("pairs are a host array of the map's `pair_dtype`, or a device array of whole pairs")
        with self._call(stream) as launcher:
            count = raw.size // self.pair_dtype.itemsize
            keys, values = new_array((count,), self.key_dtype), new_array((count,), self.value_dtype)
            launcher.run(hash_map.extract_keys, count, self._batch("pairs", raw, raw.dtype), keys, values)
        self.synchronize()
        return keys, values
