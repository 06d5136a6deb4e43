import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ub_probe import A, B, Image, assert_moves, lane_at, masks, moved_types, probe, seeds, span, spans, tensor, worked

from npusim import asc
from support import kinds, needs_shared, run_in_ub

copy_params = st.builds(
    asc.CopyRepeatParams, st.integers(1, 3), st.integers(0, 3), st.integers(0, 30), st.integers(0, 30)
)
index_types = st.sampled_from([asc.int16, asc.int32, asc.float16, asc.float32])


@given(st.data(), seeds, moved_types, st.integers(0, 4), copy_params, st.none() | st.integers(1, 300))
def test_copy(data, seed, dtype, repeats, params, counted):
    image, size = Image(seed), dtype.size
    mask, lanes = (counted, range(counted)) if counted else data.draw(masks(dtype))

    def call():
        if counted:
            asc.set_mask_count()
        asc.copy(tensor(A, dtype), tensor(B, dtype), mask, repeat_time=repeats, repeat_params=params)
        asc.set_mask_norm()

    moves = [
        (lane_at(A, size, repeat, lane, *params[::2]), lane_at(B, size, repeat, lane, *params[1::2]))
        for repeat in range(repeats)
        for lane in lanes
    ]
    assert_moves(image, probe(image, call), moves, size)


def test_copy_by_count_on_the_950():
    image = Image(1)
    outcome = probe(image, lambda: asc.copy(tensor(A, asc.int16), tensor(B, asc.int16), 301), chip="950")
    assert_moves(image, outcome, [(A, B)], 602)


@given(seeds, moved_types, st.integers(0, 5), st.integers(1, 4), st.integers(0, 40))
def test_brcb(seed, dtype, repeats, block_stride, repeat_stride):
    image, size, params = Image(seed), dtype.size, asc.BrcbRepeatParams(block_stride, repeat_stride)
    outcome = probe(image, lambda: asc.brcb(tensor(A, dtype), tensor(B, dtype), repeats, params))
    moves = [
        (lane_at(A, size, repeat, lane, *params), B + size * (8 * repeat + lane * size // 32))
        for repeat in range(repeats)
        for lane in range(256 // size)
    ]
    assert_moves(image, outcome, moves, size)


@given(seeds, index_types, st.integers(-500, 500), st.integers(0, 1000))
def test_create_vec_index_by_count(seed, dtype, first, count):
    image = Image(seed)
    outcome = probe(image, lambda: asc.create_vec_index(tensor(A, dtype), first, count))
    assert outcome.get(A, dtype, count).tolist() == list(range(first, first + count))
    assert (outcome.kinds, outcome.reads, outcome.writes) == ([], set(), span(A, count * dtype.size))
    assert not outcome.undefined[: count * dtype.size].any()
    np.testing.assert_array_equal(outcome.data[count * dtype.size :], image.data[count * dtype.size :])


@given(st.data(), index_types, st.integers(1, 4), st.integers(1, 2))
def test_create_vec_index_by_mask(data, dtype, repeats, stride):
    (mask, lanes), size = data.draw(masks(dtype)), dtype.size
    outcome = probe(Image(0), lambda: asc.create_vec_index(tensor(A, dtype), 5, mask, repeats, stride, 17))
    values = {
        lane_at(A, size, r, lane, stride, 17): 5 + r * 256 // size + lane for r in range(repeats) for lane in lanes
    }
    assert {at: outcome.get(at, dtype, 1)[0] for at in values} == values
    assert outcome.writes == spans(values, size)


def test_float16_indices_round_at_each_addition():
    expected = [np.float16(np.float32(np.float16(0.3)) + n) for n in range(16)]
    for n in range(16, 5000):
        step = 16 if n < 128 else 128
        expected.append(expected[n - step] + np.float16(step))
    outcome = probe(Image(0), lambda: asc.create_vec_index(tensor(A, asc.float16), 0.3, 5000))
    assert outcome.get(A, asc.float16, 5000).tolist() == expected


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x, y: asc.copy(x, y, 64), "unsupported"),
        (lambda x, y: asc.copy(x[8:], x, 64, 1, asc.CopyRepeatParams(1, 1, 8, 8)), "operand-overlap"),
        (lambda x, y: asc.copy(x, y, 64, 1, asc.CopyRepeatParams()), "bad-parameter"),
        (lambda x, y: asc.copy(x, y, 64, 1, asc.CopyRepeatParams(1, 1, 4096, 8)), "bad-parameter"),
        (lambda x, y: asc.brcb(x, x, 1, asc.BrcbRepeatParams()), "operand-overlap"),
        (lambda x, y: asc.brcb(x, y[4:], 1, asc.BrcbRepeatParams()), "misaligned"),
        (lambda x, y: asc.brcb(x, y, 1, asc.BrcbRepeatParams(0, 8)), "bad-parameter"),
        (lambda x, y: asc.brcb(y, x, 65, asc.BrcbRepeatParams()), "out-of-bounds"),
        (lambda x, y: asc.create_vec_index(x.reinterpret_cast(asc.uint32), 0, 8), "unsupported"),
        (lambda x, y: asc.create_vec_index(x, 0, 4097), "out-of-bounds"),
    ],
)
def test_faults(call, kind):
    assert probe(Image(0), lambda: call(tensor(A, asc.float32), tensor(B, asc.float32))).kinds == [kind]


@needs_shared
def test_worked_values():
    (entry,) = worked("brcb")
    src, dst = np.array(entry["inputs"]["src"], np.float16), np.zeros(len(entry["expected"]["dst"]), np.float16)
    arguments = entry["call"]["repeat_times"], asc.BrcbRepeatParams(**entry["call"]["repeat_params"])
    assert kinds(run_in_ub(lambda y, x: asc.brcb(y, x, *arguments), dst, src)) == []
    assert dst.tolist() == entry["expected"]["dst"]
