import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ub_probe import (
    REGION,
    A,
    B,
    C,
    D,
    Image,
    assert_moves,
    lane_at,
    masks,
    moved_types,
    probe,
    seeds,
    span,
    spans,
    tensor,
    worked,
)

from npusim import asc
from npusim.isa.varying import RING_SIZE
from npusim.machine.core import running
from support import barrier, kinds, local, needs_shared, run, run_in_ub, sync


@given(seeds, moved_types, st.integers(0, 700), st.integers(0, 50))
def test_gather_by_count(seed, dtype, count, base):
    image, size = Image(seed), dtype.size
    offsets = image.rng.integers(0, 900, count, np.uint32) * size
    image.put(C, offsets)
    outcome = probe(
        image, lambda: asc.gather(tensor(A, dtype), tensor(B, dtype), tensor(C, asc.uint32), base * size, count)
    )
    moves = [(A + n * size, B + base * size + int(offset)) for n, offset in enumerate(offsets)]
    assert_moves(image, outcome, moves, size, span(C, 4 * count))


@given(
    st.data(), seeds, st.sampled_from([asc.float16, asc.float32]), st.integers(0, 4), st.integers(0, 12), st.booleans()
)
def test_gather_and_scatter_by_mask(data, seed, dtype, repeats, stride, scatters):
    image, size, (mask, lanes) = Image(seed), dtype.size, data.draw(masks(dtype))
    moves, slots = [], []
    offsets = iter(image.rng.permutation(1000).astype(np.uint32) * size)
    for repeat in range(repeats):
        for lane in lanes:  # The offsets of the other lanes stay garbage.
            slots.append(C + 4 * (repeat * 256 // size + lane))
            image.put(slots[-1], np.array([offset := next(offsets)]))
            moves.append((lane_at(A, size, repeat, lane, 1, stride), B + 64 + int(offset)))

    def call():
        if scatters:
            asc.scatter(tensor(B, dtype), tensor(A, dtype), tensor(C, asc.uint32), 64, mask, repeats, stride)
        else:
            asc.gather(tensor(A, dtype), tensor(B, dtype), tensor(C, asc.uint32), 64, mask, repeats, stride)

    moves = [move[::-1] for move in moves] if scatters else moves
    assert_moves(image, probe(image, call, chip="310p"), moves, size, spans(slots, 4))


@given(seeds, st.sampled_from([asc.uint16, asc.uint32]), st.integers(0, 5), st.integers(0, 3), st.integers(0, 30))
def test_gatherb(seed, dtype, repeats, block_stride, repeat_stride):
    image, params = Image(seed), asc.GatherRepeatParams(block_stride, repeat_stride)
    offsets = image.rng.integers(0, 100, 8 * repeats, np.uint32) * 32
    image.put(C, offsets)
    outcome = probe(
        image, lambda: asc.gatherb(tensor(A, dtype), tensor(B, dtype), tensor(C, asc.uint32), repeats, params)
    )
    moves = [
        (A + 32 * (n // 8 * repeat_stride + n % 8 * (block_stride or 1)), B + int(at)) for n, at in enumerate(offsets)
    ]
    assert_moves(image, outcome, moves, 32, span(C, offsets.nbytes))


@given(st.data(), seeds, st.integers(1, 3), st.integers(1, 3), st.booleans(), st.integers(1, 2))
def test_bilinear_interpolation(data, seed, terms, rows, per_block, stride):
    image, (mask, lanes), half = Image(seed), data.draw(masks(asc.float16)), asc.float16
    values, weights = (image.rng.uniform(-9, 9, n).astype(np.float16) for n in (1024, 80))
    offsets = image.rng.integers(0, 64, 8 * terms * rows, np.uint32) * 32
    for address, array in (B, values), (C, offsets), (C + 1024, weights):
        image.put(address, array)
    image.undefined[B + 70] = 1

    def call():
        sources = tensor(B, half), tensor(C, asc.uint32), local(C + 1024, 80, half)
        asc.bilinear_interpolation(
            tensor(A, half), *sources, mask, terms, per_block, stride, 256, rows, tensor(D, asc.uint8)
        )

    outcome, written = probe(image, call), []
    for row in range(rows):
        for lane in lanes:
            total, is_undefined = np.float16(0), False
            for term in range(row * terms, (row + 1) * terms):
                block = term * 8 + lane // 16
                at = offsets[block] // 2 + lane % 16
                total += values[at] * weights[block if per_block else term]
                is_undefined |= at == 35
            written.append(lane_at(A, 2, row, lane, stride, 16))
            assert outcome.get(written[-1], half, 1)[0] == total
            assert bool(outcome.undefined[written[-1]]) == is_undefined
    assert outcome.kinds == []
    assert outcome.writes == spans(written, 2) | span(D, 256 * rows * terms + 32 * 80)
    used_weights = span(C + 1024, 2 * rows * terms * (8 if per_block else 1))
    assert outcome.reads == spans((B + offsets).tolist(), 32) | span(C, offsets.nbytes) | used_weights


@pytest.mark.parametrize(
    ("offset", "kind"),
    [(2, "misaligned"), (REGION, "out-of-bounds"), (2**32 - 4, "out-of-bounds"), (None, "uninitialized-read")],
)
def test_a_bad_offset_is_reported_and_the_other_lanes_still_work(offset, kind):
    image = Image(0)
    image.put(C, np.array([4, offset or 0, REGION - 4], np.uint32))
    image.undefined[C + 5] = offset is None
    outcome = probe(image, lambda: asc.gather(tensor(A, asc.int32), tensor(B, asc.int32), tensor(C, asc.uint32), 0, 3))
    assert outcome.kinds == [kind]
    assert list(outcome.get(A, asc.int32, 3)[::2]) == list(image.get(B, asc.int32, REGION // 4)[[1, -1]])


@pytest.mark.parametrize(
    ("call", "chip", "kind"),
    [
        (lambda x, y, at: asc.gather(x, x, at, 0, 8), None, "operand-overlap"),
        (lambda x, y, at: asc.gather(x, y, at, 2, 8), None, "misaligned"),
        (lambda x, y, at: asc.gather(x[1:], y, at, 0, 8), None, "misaligned"),
        (lambda x, y, at: asc.gather(x, y[1:], at, 0, 8), None, "misaligned"),
        (lambda x, y, at: asc.gather(x, y[-8:], at, 0, 8), None, "out-of-bounds"),
        (lambda x, y, at: asc.gather(x[4088:], y, at, 0, 9), None, "out-of-bounds"),
        (lambda x, y, at: asc.gather(x, y, at.reinterpret_cast(asc.int32), 0, 8), None, "bad-parameter"),
        (lambda x, y, at: asc.gather(x, y, at, 0, 8), "910a", "unsupported"),
        (lambda x, y, at: asc.scatter(x, y, at, 0, 8), None, "unsupported"),
        (lambda x, y, at: asc.scatter(x, y, at, 0, 9), "950", "bad-parameter"),
        (lambda x, y, at: asc.scatter(x, y, at, REGION - 4, 8), "950", "out-of-bounds"),
    ],
)
def test_faults(call, chip, kind):
    image = Image(0)
    image.put(C, np.arange(16, dtype=np.uint32) % 8 * 4)
    outcome = probe(
        image, lambda: call(tensor(A, asc.float32), tensor(B, asc.float32), tensor(C, asc.uint32)), chip=chip
    )
    assert outcome.kinds == [kind]
    np.testing.assert_array_equal(outcome.data[B:], image.data[B:])


def test_a_count_beyond_255_repeats_is_reported():
    def body():
        offsets, table = local(0, 16384, asc.uint32), local(131072, 8)
        asc.duplicate(offsets, 0, 16384)
        asc.gather(local(65536, 16384), table, offsets, 0, 16384)

    assert kinds(run(body)) == ["bad-parameter"]
    assert kinds(run(body, chip="950")) == []


def changing_gathers(calls, refilled):
    """Each call gathers from blocks 0 and 3 of a table, with new offsets; the last one also from block 2."""
    sizes = []

    def body(source):
        table, out, offsets = local(0, 32), local(256, 8), local(512, 8, asc.uint32)
        asc.data_copy(table, source, 32)
        barrier()
        rng = np.random.default_rng(0)
        for call in range(calls):
            offsets.set_value(0, 64 if call == calls - 1 else 4 * int(rng.integers(8)))
            for lane in range(1, 4):
                offsets.set_value(lane, 96 + 4 * int(rng.integers(8)))
            sync("S_V")
            asc.gather(out, table, offsets, 0, 4)
            if call < calls - 1:
                sync("V_S")
            else:
                asc.data_copy(table[8 * refilled :], source, 8)
        barrier()
        sizes.append((len(running.core.cache.table.records), running.core.cache.table.runs.count))

    return kinds(run(body, np.zeros(32, np.float32), blocks=3)), sizes[-1]


@pytest.mark.parametrize("calls", [1, 3 * RING_SIZE + 5])
def test_races_are_judged_on_the_bytes_really_gathered(calls):
    assert [changing_gathers(calls, block)[0] for block in range(4)] == [[], [], ["pipe-race"], ["pipe-race"]]


def test_changing_offsets_take_no_more_memory():
    few, many = (np.array(changing_gathers(rounds * RING_SIZE, 1)[1]) for rounds in (3, 12))
    assert (many < 1.5 * few).all()


def test_a_repeated_gather_sees_new_data_and_new_offsets():
    def body(out, table, offsets):
        for row in range(3):
            asc.gather(out[24:], table, offsets, 0, 8)
            asc.data_copy(out[8 * row :], out[24:], 8)
            asc.adds(table, table, 10, 8)
            if row:
                asc.duplicate(offsets, 4, 8)

    out = np.zeros(32, np.int32)
    assert kinds(run_in_ub(body, out, np.arange(8, dtype=np.int32), np.arange(8, dtype=np.uint32) * 4)) == []
    assert out[:24].tolist() == [*range(8), *range(10, 18), *[21] * 8]


@needs_shared
def test_worked_values():
    for entry in worked("gather"):
        src, offsets = np.array(entry["inputs"]["src"], np.float16), np.array(entry["inputs"]["src_offset"], np.uint32)
        dst = np.zeros_like(src)
        assert (
            kinds(run_in_ub(lambda *tensors, call=entry["call"]: asc.gather(*tensors, **call), dst, src, offsets)) == []
        )
        assert dst.tolist() == entry["expected"]["dst"]
