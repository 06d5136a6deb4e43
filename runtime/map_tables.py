"""One hash table in device memory: its size, its counters, and the launching of kernels on it."""

from __future__ import annotations

from functools import cache
from math import isqrt
from typing import Any, NamedTuple

import attrs
import numpy as np

from npusim.programs import hash_map
from npusim.programs.hash_map import ADDED, COUNTERS, ERASED, Table
from npusim.runtime.arrays import empty
from npusim.runtime.copies import memset_async
from npusim.runtime.streams import Stream

BLOCK_THREADS = 1024
# The most elements that one launch takes.
SUBBATCH = 800_000
_DENSE_PRIMES = 1 << 17


@cache
def _prime_after(prime: int) -> int:
    """The vendor's table skips primes: its entries lie at least 6 apart from 13 on, and 2**17 apart from 2**17 on."""
    candidate = prime + (1 if prime < 13 else 6 if prime < _DENSE_PRIMES - 1 else _DENSE_PRIMES)
    while not (candidate % np.arange(2, isqrt(candidate) + 1)).all():
        candidate += 1
    return candidate


def rounded_capacity(requested: int, bucket_size: int, double_hashing: bool) -> int:
    """Whole buckets. Double hashing needs a prime number of them, so that every step visits them all."""
    buckets = -(-requested // bucket_size)
    if not double_hashing:
        return (buckets or 2) * bucket_size
    prime = 2
    while prime < buckets:
        prime = _prime_after(prime)
    return prime * bucket_size


class Launcher(NamedTuple):
    """A stream, and how many cores its kernels may take."""

    stream: Stream
    cores: int

    def run(self, kernel: Any, count: int, *arguments: Any, **options: Any) -> None:
        limits = self.stream.device.chip.simt
        assert limits
        threads = min(BLOCK_THREADS, limits.most_threads)
        for begin in range(0, count, SUBBATCH):
            end = min(begin + SUBBATCH, count)
            blocks = min(self.cores, -(-(end - begin) // threads))
            kernel[blocks, threads, self.stream](begin, end, *arguments, **options)


class DeviceTable:
    """It is undefined until `clear` has run. Nothing here waits for a stream, except `refresh`."""

    def __init__(self, layout: Table, requested: int) -> None:
        self.requested = requested
        self.capacity = rounded_capacity(requested, layout.bucket_size, layout.double_hashing)
        self.layout = attrs.evolve(layout, capacity=self.capacity)
        self._slots = empty(self.capacity * layout.words_per_slot, layout.word)
        self._counters = empty(COUNTERS, np.uint64)
        # The counters as the host last read them, and the most keys that work queued since then can add.
        self.counts, self._in_flight, self._is_stale = [0] * COUNTERS, 0, False

    @property
    def claimed(self) -> int:
        """The slots that hold a key or a tombstone. Like `size`, it is an upper bound until `refresh`."""
        return self.counts[ADDED] + self._in_flight

    @property
    def size(self) -> int:
        return self.claimed - self.counts[ERASED]

    def refresh(self) -> None:
        if self._is_stale:
            self.counts, self._in_flight, self._is_stale = self._counters.copy_to_host().tolist(), 0, False

    def clear(self, launcher: Launcher) -> None:
        memset_async(self._counters, 0, launcher.stream)
        self.run(launcher, hash_map.clear, self._slots.size)
        self.counts, self._in_flight, self._is_stale = [0] * COUNTERS, 0, False

    def run(self, launcher: Launcher, kernel: Any, count: int, *arguments: Any, **options: Any) -> None:
        launcher.run(kernel, count, self._slots, self.layout, *arguments, **options)

    def run_counting(self, launcher: Launcher, kernel: Any, count: int, *arguments: Any, **options: Any) -> None:
        """Run a kernel that takes the counters."""
        self._is_stale = True
        self._in_flight += count if kernel is hash_map.insert else 0
        self.run(launcher, kernel, count, self._counters, *arguments, **options)
