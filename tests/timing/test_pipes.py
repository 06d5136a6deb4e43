import numpy as np
import pytest

import npusim
from npusim import asc
from npusim.chips import load_chip
from npusim.programs.add import add
from support import barrier, local, run, sync

COST = load_chip("910b").timing
X = np.zeros(8192, np.float32)


def cycles(body, *arrays, **options):
    return run(body, *arrays, **options).launches[0].cycles


def test_pipes_overlap_unless_a_flag_joins_them():
    def load(x):
        asc.data_copy(local(0, 8192), x, 8192)

    def fill():
        asc.duplicate(local(32768, 8192), 0.0, 8192)

    copy, vector = cycles(load, X), cycles(fill)
    assert copy == COST.issue + 32768 // COST.load_bytes_per_cycle + COST.load_latency
    assert vector == COST.issue + COST.vector["simple"].fixed + 128
    assert cycles(lambda x: (load(x), fill()), X) == copy
    assert cycles(lambda x: (load(x), sync("MTE2_V"), fill()), X) == copy + COST.flag + vector - COST.issue


def test_queued_copies_share_their_latency_unless_a_barrier_parts_them():
    def loads(x, between):
        asc.data_copy(local(0, 8), x, 8)
        between()
        asc.data_copy(local(32, 8), x[1024:], 8)

    assert cycles(lambda x: loads(x, lambda: None), X) < 1.1 * COST.load_latency
    assert cycles(lambda x: loads(x, lambda: barrier("MTE2")), X) > 2 * COST.load_latency


@pytest.mark.parametrize("auto_sync", [True, False])
def test_auto_sync_is_charged(auto_sync):
    def body(x):
        tile = local(0, 8)
        asc.data_copy(tile, x, 8)
        for _ in range(40):
            tile.get_value(0)

    assert (cycles(body, X, auto_sync=auto_sync) > COST.load_latency + 40 * COST.scalar_ub) == auto_sync


def test_sync_all_waits_for_the_slowest_block():
    def body():
        for phase in range(2):
            if asc.get_block_idx() == phase:
                asc.duplicate(local(0, 32768), 0.0, 32768)
            asc.sync_all()

    assert cycles(body, blocks=2) > 2 * (512 + COST.cross_core)


def test_double_buffering_overlaps_loads_with_arithmetic():
    def overlapping(buffers):
        with npusim.Device(trace=True) as device:
            add(np.ones(16384, np.float32), np.ones(16384, np.float32), buffers)
        events = list(device.traces[0].events())
        adds = [event for event in events if event.name == "Add"]
        loads = [event for event in events if event.lane == "MTE2" and event.operands]
        overlaps = any(a.start < load.end and load.start < a.end for a in adds for load in loads)
        return overlaps, device.report.launches[0].cycles

    (single_overlaps, single), (double_overlaps, double) = overlapping(1), overlapping(2)
    assert (single_overlaps, double_overlaps) == (False, True)
    assert double < 0.7 * single
