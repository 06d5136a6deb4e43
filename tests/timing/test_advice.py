"""Following each kind of advice speeds the kernel up by what it promised, within a quarter."""

import numpy as np
import pytest

import npusim
from npusim import asc
from support import barrier, local, sync

F32 = asc.float32


@asc.jit
def tiled(
    x,
    z,
    lengths: asc.ConstExpr,
    tile: asc.ConstExpr,
    buffers: asc.ConstExpr,
    adds: asc.ConstExpr,
    gap: asc.ConstExpr,
    drains: asc.ConstExpr,
):
    x_gm, z_gm, block = asc.GlobalTensor(), asc.GlobalTensor(), asc.get_block_idx()
    x_gm.set_global_buffer(x + sum(lengths[:block]))
    z_gm.set_global_buffer(z + sum(lengths[:block]))
    pipe, bias = asc.TPipe(), asc.TBuf()
    x_queue, z_queue = asc.TQue(asc.TPosition.VECIN, 1), asc.TQue(asc.TPosition.VECOUT, 1)
    pipe.init_buffer(x_queue, buffers, tile * 4)
    if gap:
        pipe.init_buffer(asc.TBuf(), gap)
    pipe.init_buffer(bias, tile * 4)
    pipe.init_buffer(z_queue, buffers, tile * 4)
    asc.duplicate(bias.get(F32), 1.0, tile)
    for start in range(0, lengths[block], tile):
        src = x_queue.alloc_tensor(F32)
        asc.data_copy(src, x_gm[start:], tile)
        x_queue.enque(src)
        src, dst = x_queue.deque(F32), z_queue.alloc_tensor(F32)
        for _ in range(adds):
            asc.add(dst, src, bias.get(F32), tile)
        z_queue.enque(dst)
        x_queue.free_tensor(src)
        dst = z_queue.deque(F32)
        asc.data_copy(z_gm[start:], dst, tile)
        z_queue.free_tensor(dst)
        if drains:
            asc.pipe_barrier(asc.PipeID.PIPE_ALL)


def run_tiled(lengths=(1 << 18,), tile=8192, buffers=2, adds=1, gap=0, drains=False):
    tiled[len(lengths)](*np.zeros((2, sum(lengths)), np.float32), lengths, tile, buffers, adds, gap, drains)


@asc.jit
def by_hand(x, buffers: asc.ConstExpr):
    x_gm = asc.GlobalTensor()
    x_gm.set_global_buffer(x)
    for slot in range(buffers):
        asc.set_flag(asc.HardEvent.MTE3_MTE2, slot)
    for turn in range(32):
        tile = local(turn % buffers * 32768, 8192)
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, turn % buffers)
        asc.data_copy(tile, x_gm[turn * 8192 :], 8192)
        sync("MTE2_V")
        asc.exp(tile, tile, 8192)
        sync("V_MTE3")
        asc.data_copy(x_gm[turn * 8192 :], tile, 8192)
        asc.set_flag(asc.HardEvent.MTE3_MTE2, turn % buffers)
    for slot in range(buffers):
        asc.wait_flag(asc.HardEvent.MTE3_MTE2, slot)


def run_by_hand(buffers=1):
    by_hand[1](np.zeros(32 * 8192, np.float32), buffers)


@asc.jit
def columns(stride: asc.ConstExpr):
    for _ in range(100):
        asc.adds(local(65536, 1024), local(0, 2048), 1.0, 64, 16, asc.UnaryRepeatParams(1, stride, 8, 1))


def run_columns(stride=16):
    columns[1](stride)


@asc.jit
def read_tiles(x, pitch: asc.ConstExpr, width: asc.ConstExpr):
    """Each block reads 256 rows of 2048 elements, in tiles of 8192."""
    x_gm, height = asc.GlobalTensor(), 8192 // width
    x_gm.set_global_buffer(x + asc.get_block_idx() * 256 * pitch)
    shape, turn = asc.DataCopyExtParams(height, width * 4, (pitch - width) * 4, 0), 0
    for top in range(0, 256, height):
        for left in range(0, 2048, width):
            asc.data_copy_pad(
                local(turn % 4 * 32768, 8192), x_gm[top * pitch + left :], shape, asc.DataCopyPadExtParams(F32)
            )
            turn += 1
            if turn % 4 == 0:
                barrier("MTE2")


def run_reads(pitch=2048, width=128):
    read_tiles[48](np.zeros((48 * 256, pitch), np.float32), pitch, width)


@asc.jit
def placed(addresses: asc.ConstExpr):
    """One call site makes all the tensors."""
    x, total, product = (local(address, 8192) for address in addresses)
    asc.duplicate(x, 0.0, 8192)
    asc.duplicate(total, 0.0, 8192)
    for _ in range(32):
        asc.mul(product, total, x, 8192)
        asc.add(total, product, x, 8192)


def run_placed(addresses=(0, 65536, 131072)):
    placed[1](addresses)


@asc.jit
def in_pieces(piece: asc.ConstExpr, is_chained: asc.ConstExpr):
    src, dst = local(0, 16384), local(65536, 16384 + piece)
    asc.duplicate(src, 1.0, 16384)
    asc.duplicate(dst, 1.0, 16384)
    for start in range(0, 16384, piece):
        if piece == 1:
            dst.set_value(start, src.get_value(start) * 2.0)
        elif is_chained:
            asc.add(dst[start + piece :], dst[start:], src[start:], piece)
        else:
            asc.muls(dst[start:], src[start:], 2.0, piece)


def run_pieces(piece=64, is_chained=False):
    in_pieces[1](piece, is_chained)


def profiled(run, **settings):
    with npusim.Device(profile=True) as device:
        run(**settings)
    return device.report.launches[0].profile


UNEVEN = (40 * 8192, 8 * 8192, 8 * 8192, 8 * 8192)
# The kind, words of its advice, the kernel, its settings, and the change that the advice asks for.
EXAMPLES = [
    ("bank-conflict", "256 bytes unused before `bias`", run_tiled, {"adds": 12}, {"gap": 256}),
    ("bank-conflict", "block stride is 17 and not 16", run_columns, {}, {"stride": 17}),
    ("bank-conflict", "256 bytes unused before `total`", run_placed, {}, {"addresses": (0, 65792, 131328)}),
    (
        "bank-conflict",
        "32768 bytes unused before `total`",
        run_placed,
        {"addresses": (0, 33024, 65792)},
        {"addresses": (0, 65792, 98560)},
    ),
    ("scalar-loop", "32,768 scalar accesses", run_pieces, {"piece": 1}, {"piece": 16384}),
    ("short-vectors", "one call", run_pieces, {}, {"piece": 16384}),
    (
        "too-many-cores",
        "to 12 blocks",
        run_tiled,
        {"lengths": (512,) * 48, "tile": 512, "drains": True},
        {"lengths": (2048,) * 12},
    ),
    (
        "idle-cores",
        "among 16 blocks",
        run_tiled,
        {"lengths": (4 * 8192,) * 8, "adds": 12, "buffers": 1},
        {"lengths": (2 * 8192,) * 16},
    ),
    ("unbalanced-cores", "same work", run_tiled, {"lengths": UNEVEN}, {"lengths": (16 * 8192,) * 4}),
    (
        "unbalanced-cores",
        "last wave",
        run_tiled,
        {"lengths": (48 * 256,) * 49, "tile": 256, "adds": 4},
        {"lengths": (49 * 256,) * 48},
    ),
    ("double-buffering", "2 buffers", run_tiled, {"buffers": 1, "adds": 2}, {"buffers": 2}),
    ("double-buffering", "two buffers and ids", run_by_hand, {}, {"buffers": 2}),
    ("small-copies", "16 times as large", run_tiled, {"tile": 256}, {"tile": 4096}),
    ("small-copies", "32 times as large", run_tiled, {"tile": 128, "buffers": 1}, {"tile": 4096}),
    ("unaligned-bursts", "pad the rows", run_reads, {"pitch": 2049}, {"pitch": 2176}),
    ("short-bursts", "wider", run_reads, {"width": 32}, {"width": 2048}),
    ("needless-barrier", "remove it", run_tiled, {"drains": True}, {"drains": False}),
    ("idle-cores", "among 12 blocks", run_tiled, {"lengths": (96 * 8192,) * 2}, {"lengths": (16 * 8192,) * 12}),
    ("unbalanced-cores", "same work", run_tiled, {"lengths": UNEVEN * 12, "adds": 12}, {"lengths": (16 * 8192,) * 48}),
]


@pytest.mark.parametrize(("kind", "words", "run", "settings", "change"), EXAMPLES, ids=[row[0] for row in EXAMPLES])
def test_following_the_advice_gains_what_it_promised(kind, words, run, settings, change):
    before, after = profiled(run, **settings), profiled(run, **settings | change)
    advice = next(advice for advice in before.advice if advice.kind == kind)
    assert words in advice.place.label
    assert advice.place.file == __file__
    assert before.time_us - after.time_us == pytest.approx(advice.gain_us, rel=0.25)
    assert kind not in [advice.kind for advice in after.advice]


def test_calls_that_need_each_others_results_are_not_joined():
    assert "short-vectors" not in [advice.kind for advice in profiled(run_pieces, is_chained=True).advice]


def test_a_barrier_that_orders_something_is_left_alone():
    def run():
        @asc.jit
        def kernel(x):
            x_gm = asc.GlobalTensor()
            x_gm.set_global_buffer(x)
            for _ in range(20):
                asc.data_copy(local(0, 8), x_gm, 8)
                barrier()

        kernel[1](np.zeros(8, np.float32))

    assert "needless-barrier" not in [advice.kind for advice in profiled(run).advice]
