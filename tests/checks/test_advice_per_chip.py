"""Advice names only what the chip has."""

import numpy as np
import pytest

from npusim import asc
from npusim.chips import bundled_chips
from support import barrier, local, run

SPELLINGS = {
    "DataCopyPad": ["DataCopyPad", "data_copy_pad"],
    "hardware SyncAll": ["sync_all()"],
    "cross-core flags": ["cross-core flag"],
    "DataCacheCleanAndInvalid": ["data_cache_clean_and_invalid"],
}


def store(gm):
    tile = local(0, 8)
    asc.duplicate(tile, 1.0, 8)
    barrier()
    asc.data_copy(gm, tile, 8)


def rounded_tail(gm, n=20):
    asc.data_copy(local(0, 24), gm, (n + 7) // 8 * 8)


def write_and_read(gm):
    if asc.get_block_idx():
        asc.data_copy(local(0, 8), gm, 8)
    else:
        store(gm)


def shared_line(gm):
    gm.set_value(asc.get_block_idx(), 1.0)


def cached_store_then(copy):
    def body(gm):
        if asc.get_block_idx() == 0:
            gm.set_value(0, 1.0)
            barrier()
            copy(gm)

    return body


def unflushed_poll(gm):
    if asc.get_block_idx():
        store(gm)
    else:
        while gm.get_value(0) == 0:
            pass


@pytest.mark.parametrize("chip", bundled_chips(), ids=lambda chip: chip.name)
@pytest.mark.parametrize(
    ("body", "feature"),
    [
        (rounded_tail, "DataCopyPad"),
        (store, "DataCopyPad"),
        (write_and_read, "hardware SyncAll"),
        (shared_line, "DataCopyPad"),
        (cached_store_then(store), "DataCacheCleanAndInvalid"),
        (cached_store_then(lambda gm: asc.data_copy(local(0, 8), gm, 8)), "DataCacheCleanAndInvalid"),
        (unflushed_poll, "DataCacheCleanAndInvalid"),
    ],
)
def test_a_feature_is_advised_just_where_it_exists(body, feature, chip):
    findings = run(body, np.zeros(20, np.float32), blocks=2, chip=chip.name).findings
    advice = " ".join(f"{finding.help} {finding.fix}" for finding in findings)
    named = {name for name, spellings in SPELLINGS.items() if any(spelling in advice for spelling in spellings)}
    assert findings
    assert not named & chip.lacks
    assert feature in named | chip.lacks
