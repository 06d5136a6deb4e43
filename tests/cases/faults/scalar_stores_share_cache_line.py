"""Eight cores each store one int32 through the scalar unit into neighbouring slots of one 64-byte cache line.
Every core flushes its whole private copy of the line, so stale neighbours overwrite fresh results."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
CORES, PER_CORE, LINE = 8, 16, 16


@asc.jit
def sum_per_core(x: asc.GlobalAddress, sums: asc.GlobalAddress, spacing: int):
    core = asc.get_block_idx()
    x_gm, sums_gm = asc.GlobalTensor(), asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    sums_gm.set_global_buffer(sums)

    total = x_gm.get_value(core * PER_CORE)
    for i in range(1, PER_CORE):
        total = total + x_gm.get_value(core * PER_CORE + i)
    slot = sums_gm[core * spacing :]
    slot.set_value(0, total)  # expect: stale-cache
    asc.data_cache_clean_and_invalid(asc.CacheLine.SINGLE_CACHE_LINE, slot)  # expect: stale-cache
    asc.data_sync_barrier(asc.MemDsbT.DDR)


spacing = LINE if FIXED else 1
x = np.arange(CORES * PER_CORE, dtype=np.int32)
sums = np.full(CORES * LINE, -1, dtype=np.int32)
sum_per_core[CORES](x, sums, spacing)
if FIXED:
    np.testing.assert_array_equal(sums[::spacing], x.reshape(CORES, PER_CORE).sum(axis=1))
