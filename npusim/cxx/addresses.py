"""The addresses that C++ has for GM.

They lie in a stretch of this process that is reserved but holds no data, with a wide gap around each allocation. So
pointer arithmetic just works, and a stray store harms nothing. Bytes are staged there only for a raw dereference.
"""

from __future__ import annotations

import ctypes
import mmap
from bisect import bisect_right
from collections.abc import Hashable

from npusim.machine.codes import AclError, Code
from npusim.machine.gm import GUARD
from npusim.machine.lanes import round_up

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def room_for(size: int) -> int:
    return round_up(size, GUARD) + GUARD


class AddressSpace:
    def __init__(self, size: int) -> None:
        self.staging = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
        self.start, self.size = ctypes.addressof(ctypes.c_char.from_buffer(self.staging)), size
        self.addresses: dict[Hashable, int] = {}
        self._keys: list[Hashable] = []
        self._edges = [self.start]

    def add(self, key: Hashable, size: int, misalignment: int = 0) -> int:
        edge = self._edges[-1]
        if edge + room_for(size) > self.start + self.size:
            raise AclError(Code.OUT_OF_MEMORY, "the program has used up the simulator's device addresses")
        self._keys.append(key)
        self._edges.append(edge + room_for(size))
        self.addresses[key] = edge + GUARD // 2 + misalignment
        return self.addresses[key]

    def find(self, address: int) -> tuple[Hashable, int]:
        """The key of the nearest allocation and the offset from its start, or None if the address is not in GM."""
        at = bisect_right(self._edges, address) - 1
        if not 0 <= at < len(self._keys):
            return None, 0
        return self._keys[at], address - self.addresses[self._keys[at]]
