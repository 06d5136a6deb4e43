import attrs
import numpy as np
import pytest

from npusim import Device, accelerate, asc
from npusim.chips import load_chip
from npusim.programs.total_sum import total_sum
from npusim.timing import pipes
from support import local, run

CHIP = load_chip("910b")
TILE = 8192


def read(x, first, tiles):
    for tile in range(tiles):
        asc.data_copy(local(tile % 4 * TILE * 4, TILE), x[(first + tile) * TILE :], TILE)


def cycles(body, tiles, **options):
    return run(body, np.zeros(tiles * TILE, np.float32), **options).launches[0].cycles


@pytest.mark.parametrize("blocks", [2, 4, 16, 48])
def test_cores_stream_at_their_own_rate_until_hbm_is_saturated(blocks):
    rate = min(blocks * CHIP.timing.load_bytes_per_cycle, CHIP.timing.hbm_gb_per_s * 1000 / CHIP.clock_mhz)
    taken = cycles(lambda x: read(x, asc.get_block_idx() * 64, 64), 64 * blocks, blocks=blocks)
    assert taken == pytest.approx(blocks * 64 * TILE * 4 / rate, rel=0.07)


def test_a_second_pass_hits_in_l2_only_if_the_data_fits_and_is_not_bypassed():
    def twice(x, bypasses=False):
        if bypasses:
            x.set_l2_cache_hint(asc.CacheMode.CACHE_MODE_DISABLE)
        for _ in range(2):
            read(x, asc.get_block_idx() * 16, 16)

    small = attrs.evolve(CHIP, timing=attrs.evolve(CHIP.timing, l2_size=1 << 20))
    fits, overflows = (cycles(twice, 48 * 16, blocks=48, chip=chip) for chip in (CHIP, small))
    assert cycles(lambda x: twice(x, True), 48 * 16, blocks=48) == pytest.approx(overflows, rel=0.02)
    assert fits / overflows == pytest.approx((1 + CHIP.timing.hbm_gb_per_s / CHIP.timing.l2_gb_per_s) / 2, rel=0.05)


@pytest.mark.parametrize(
    ("src_blocks", "dst_blocks", "per_repeat"),
    [(1, 1, 1), (2, 1, 1), (4, 1, 2), (8, 1, 4), (16, 1, 8), (17, 1, 1), (1, 16, 8), (0, 1, 1)],
)
def test_block_strides_meet_in_bank_groups(src_blocks, dst_blocks, per_repeat):
    def body():
        asc.abs(local(65536, 8192), local(0, 8192), 64, 4, asc.UnaryRepeatParams(dst_blocks, src_blocks, 144, 144))

    assert run(body).launches[0].busy_cycles["VECTOR"] == 22 + 4 * per_repeat


def test_the_system_counter_reads_the_clock_before_contention():
    ticks = []

    def body(x):
        read(x, asc.get_block_idx() * 8, 8)
        asc.pipe_barrier(asc.PipeID.PIPE_ALL)
        ticks.append(int(asc.get_system_cycle()))

    alone, contended = (cycles(body, 8 * blocks, blocks=blocks) for blocks in (1, 48))
    assert set(ticks) == {alone * 50 // CHIP.clock_mhz}
    assert contended > 5 * alone


def test_the_compiled_loop_gives_the_interpreted_ones_times(monkeypatch):
    def events():
        with Device(trace=True) as device:
            total_sum(np.ones(300_001, np.float32))
        return list(device.traces[0].events())

    monkeypatch.setattr(pipes._time_rows, "rows", -(10**9))
    interpreted = events()
    monkeypatch.setattr(pipes._time_rows, "rows", accelerate.INTERPRETED_ROWS)
    assert events() == interpreted
