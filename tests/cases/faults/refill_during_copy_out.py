"""One scratch buffer fills two arrays with different constants, and nothing makes the vector pipe wait for MTE3.
The second fill can overwrite the buffer while the first copy is still reading it."""

import sys

import asc
import numpy as np

FIXED = "--fixed" in sys.argv
N = 2048


@asc.jit
def reset_tables(counts: asc.GlobalAddress, owners: asc.GlobalAddress, fixed: asc.ConstExpr[bool]):
    counts_gm, owners_gm = asc.GlobalTensor(), asc.GlobalTensor()
    counts_gm.set_global_buffer(counts)
    owners_gm.set_global_buffer(owners)
    pipe = asc.TPipe()
    buf = asc.TBuf(asc.TPosition.VECCALC)
    pipe.init_buffer(buf, N * 4)
    scratch = buf.get(asc.int32)
    first = pipe.alloc_event_id(asc.HardEvent.V_MTE3)
    second = pipe.alloc_event_id(asc.HardEvent.V_MTE3)

    asc.duplicate(scratch, 0, N)
    asc.set_flag(asc.HardEvent.V_MTE3, first)
    asc.wait_flag(asc.HardEvent.V_MTE3, first)
    asc.data_copy(counts_gm, scratch, N)  # expect: pipe-race
    if fixed:
        copied = pipe.fetch_event_id(asc.HardEvent.MTE3_V)
        asc.set_flag(asc.HardEvent.MTE3_V, copied)
        asc.wait_flag(asc.HardEvent.MTE3_V, copied)
    asc.duplicate(scratch, -1, N)  # expect: pipe-race
    asc.set_flag(asc.HardEvent.V_MTE3, second)
    asc.wait_flag(asc.HardEvent.V_MTE3, second)
    asc.data_copy(owners_gm, scratch, N)
    pipe.release_event_id(first, asc.HardEvent.V_MTE3)
    pipe.release_event_id(second, asc.HardEvent.V_MTE3)


counts = np.full(N, 7, dtype=np.int32)
owners = np.full(N, 7, dtype=np.int32)
reset_tables[1](counts, owners, FIXED)
if FIXED:
    np.testing.assert_array_equal(counts, np.zeros(N, dtype=np.int32))
    np.testing.assert_array_equal(owners, np.full(N, -1, dtype=np.int32))
