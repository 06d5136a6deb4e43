import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ub_probe import REGION, A, B, D, Image, assert_moves, probe, seeds, spans, tensor, worked

from npusim import asc
from npusim.errors import NotModelledError
from support import barrier, kinds, local, needs_shared, run, sync

copied_types = st.sampled_from([asc.uint8, asc.float16, asc.int32])
small = st.integers(0, 4)


def check_transfer(seed, dtype, call, moves, is_store, fills=None):
    """`call(ub, gm)` must move these (UB byte, GM byte) pairs, and put `fills` (a byte, or None: undefined) in UB."""
    image, fills = Image(seed), fills or {}
    before = image.rng.integers(0, 256, REGION, np.uint8)
    gm, expected = before.copy(), before.copy()
    if is_store:
        image.undefined[:] = 255
        image.undefined[[ub for ub, _ in moves]] = 0
    outcome = probe(image, lambda memory: call(tensor(A, dtype), memory), gm.view(dtype.numpy))
    data, undefined = image.data.copy(), image.undefined.copy()
    for ub, at in moves:
        if is_store:
            expected[at] = data[ub]
        else:
            data[ub], undefined[ub] = before[at], 0
    for ub, byte in fills.items():
        data[ub], undefined[ub] = (outcome.data[ub], 255) if byte is None else (byte, 0)
    touched = {ub for ub, _ in moves} | set(fills)
    assert outcome.kinds == []
    assert (outcome.reads, outcome.writes) == ((touched, set()) if is_store else (set(), touched))
    for actual, wanted in (gm, expected), (outcome.data, data), (outcome.undefined, undefined):
        np.testing.assert_array_equal(actual, wanted)


def burst_bytes(count, length, ub_pitch, gm_pitch, ub=0, gm=0):
    return [(ub + n * ub_pitch + byte, gm + n * gm_pitch + byte) for n in range(count) for byte in range(length)]


@given(seeds, copied_types, small, small, small, small, st.integers(0, 9), st.booleans(), st.booleans())
def test_blocks(seed, dtype, count, length, ub_gap, gm_gap, start, is_store, is_enhanced):
    def call(ub, gm):
        more = [asc.DataCopyEnhancedParams(is_relu_in=True)] * is_enhanced
        if is_store:
            asc.data_copy(gm[start:], ub, asc.DataCopyParams(count, length, ub_gap, gm_gap), *more)
        else:
            asc.data_copy(ub, gm[start:], asc.DataCopyParams(count, length, gm_gap, ub_gap), *more)

    moves = burst_bytes(count, 32 * length, 32 * (length + ub_gap), 32 * (length + gm_gap), gm=start * dtype.size)
    check_transfer(seed, dtype, call, moves, is_store)


@given(seeds, copied_types, st.builds(asc.DataCopyParams, small, small, small, small))
def test_blocks_within_ub(seed, dtype, params):
    image, (count, length, src_gap, dst_gap) = Image(seed), params
    outcome = probe(image, lambda: asc.data_copy(tensor(A, dtype), tensor(B, dtype), repeat_params=params))
    assert_moves(
        image, outcome, burst_bytes(count, 32 * length, 32 * (length + dst_gap), 32 * (length + src_gap), A, B), 1
    )


@given(
    seeds, copied_types, small, st.integers(0, 50), small, small, small, small, st.sampled_from(["pad", "set", "none"])
)
def test_padded_load(seed, dtype, count, elements, gm_gap, ub_gap, left, right, source):
    size, fills, value = dtype.size, {}, np.array([7], dtype.numpy).tobytes()
    width = -(-(left + elements + right) * size // 32) * 32
    moves = burst_bytes(count, elements * size, width + 32 * ub_gap, elements * size + gm_gap, left * size)
    for at in spans(range(0, count * (width + 32 * ub_gap), width + 32 * ub_gap or 1), width * (elements > 0)):
        fills[at] = value[at % size] if source != "none" and left + right else None
    for at, _ in moves:
        del fills[at]

    def call(ub, gm):
        if source == "set":
            asc.set_pad_value(7)
        pad = asc.DataCopyPadExtParams(dtype, source == "pad", left, right, 7 if source == "pad" else 9)
        asc.data_copy_pad(ub, gm, asc.DataCopyExtParams(count, elements * size, gm_gap, ub_gap), pad)

    check_transfer(seed, dtype, call, moves, False, fills)


def test_without_padding_a_block_is_completed_with_the_first_element():
    def call(gm):
        asc.data_copy_pad(tensor(A, asc.int32), gm, asc.DataCopyParams(2, 12), asc.DataCopyPadParams(True, 0, 0, 9))

    outcome = probe(Image(0), call, np.arange(1, 7, dtype=np.int32))
    assert outcome.get(A, asc.int32, 16).tolist() == [1, 2, 3, *[1] * 5, 4, 5, 6, *[4] * 5]


@given(seeds, copied_types, small, st.integers(0, 50), small, st.integers(0, 40), st.booleans())
def test_exact_store(seed, dtype, count, elements, ub_gap, gm_gap, is_wide):
    length = elements * dtype.size
    params = (asc.DataCopyExtParams if is_wide else asc.DataCopyParams)(count, length, ub_gap, gm_gap)
    moves = burst_bytes(count, length, 32 * (-(-length // 32) + ub_gap), length + gm_gap)
    check_transfer(seed, dtype, lambda ub, gm: asc.data_copy_pad(gm, ub, params), moves, True)


@given(
    seeds,
    st.sampled_from([asc.int8, asc.int16, asc.int32, asc.float16, asc.bfloat16, asc.float32]),
    st.sampled_from(["add", "max", "min"]),
    small,
)
def test_atomic_stores(seed, dtype, operation, gap):
    image, combine = Image(seed), {"add": lambda a, b: a + b, "max": max, "min": min}[operation]
    values, gm = (image.rng.uniform(-60, 60, 96).astype(dtype.numpy) for _ in range(2))
    image.put(A, values)
    expected = gm.copy()
    for burst, lane in itertools.product(range(3), range(5)):
        at = burst * (5 + gap) + lane
        expected[at] = combine(expected[at], values[burst * 32 // dtype.size + lane])

    def call(memory):
        getattr(asc, f"set_atomic_{operation}")(dtype)
        asc.data_copy_pad(memory, tensor(A, dtype), asc.DataCopyExtParams(3, 5 * dtype.size, 0, gap * dtype.size))
        asc.set_atomic_none()

    assert probe(image, call, gm).kinds == []
    assert gm.tolist() == expected.tolist()


@given(
    seeds,
    copied_types,
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(0, 9),
    st.lists(st.tuples(small, st.integers(1, 2), st.integers(0, 1)), max_size=2),
    st.booleans(),
)
def test_slices(seed, dtype, bursts, blocks, gap, outer, is_store):
    run_length = blocks * 32 // dtype.size
    columns = [3 + n * (run_length + gap) + lane for n in range(bursts) for lane in range(run_length)]
    picks, shape = [columns], [columns[-1] + 2]
    in_gm = [asc.SliceInfo(3, columns[-1], gap, blocks, shape[0])]
    in_ub = [asc.SliceInfo(0, len(columns) - 1, 0, blocks, len(columns))]
    for start, count, skip in outer:
        picks.append(range(start, start + count * (skip + 1), skip + 1))
        shape.append(picks[-1][-1] + 1)
        in_gm.append(asc.SliceInfo(start, picks[-1][-1], skip, 1, shape[-1]))
        in_ub.append(asc.SliceInfo(0, count - 1, 0, 1, count))
    elements = [np.ravel_multi_index(at, shape[::-1]) for at in itertools.product(*picks[::-1])]
    moves = [
        (n * dtype.size + byte, at * dtype.size + byte) for n, at in enumerate(elements) for byte in range(dtype.size)
    ]

    def call(ub, gm):
        asc.data_copy(*((gm, ub, in_gm, in_ub) if is_store else (ub, gm, in_ub, in_gm)), dim_value=len(shape))

    check_transfer(seed, dtype, call, moves, is_store)


@given(seeds, copied_types, st.integers(0, 2), small, st.integers(0, 40), st.integers(1, 2))
def test_nd_to_nz(seed, dtype, matrices, rows, columns, row_stride):
    size, per_block = dtype.size, 32 // dtype.size
    params = asc.Nd2NzParams(matrices, rows, columns, 300, 45, 11, row_stride, 64 * per_block)
    moves, fills = [], {}
    for matrix, row, column in itertools.product(
        range(matrices), range(rows), range(-(-columns // per_block) * per_block)
    ):
        ub = 32 * (64 * matrix + 11 * (column // per_block) + row * row_stride) + column % per_block * size
        if column < columns:
            moves += burst_bytes(1, size, 0, 0, ub, (300 * matrix + 45 * row + column) * size)
        else:
            fills |= dict.fromkeys(range(ub, ub + size), 0)
    check_transfer(seed, dtype, lambda ub, gm: asc.data_copy(ub, gm, intri_params=params), moves, False, fills)


@given(
    seeds,
    st.sampled_from([asc.float16, asc.float32]),
    st.integers(0, 2),
    st.integers(1, 4),
    st.integers(1, 3),
    st.integers(0, 5),
)
def test_nz_to_nd(seed, dtype, matrices, rows, tiles, tile_stride):
    params, moves = asc.Nz2NdParamsFull(matrices, rows, 16 * tiles, 1, tile_stride, 101, 50), []
    for matrix, row, column in itertools.product(range(matrices), range(rows), range(16 * tiles)):
        ub, gm = 256 * matrix + 16 * (column // 16 * tile_stride + row) + column % 16, 50 * matrix + 101 * row + column
        moves += burst_bytes(1, dtype.size, 0, 0, ub * dtype.size, gm * dtype.size)
    check_transfer(seed, dtype, lambda ub, gm: asc.data_copy(gm, ub, params), moves, True)


def rows(length, count=2, pitch=None):
    return [asc.SliceInfo(0, length - 1, 0, 1, pitch or length), asc.SliceInfo(0, count - 1, 0, 1, count)]


def padding(*arguments):
    return asc.DataCopyPadExtParams(asc.float32, *arguments)


Ext = asc.DataCopyExtParams


@pytest.mark.parametrize(
    ("call", "chip", "kind"),
    [
        (lambda ub, gm: asc.data_copy(ub, gm, 9), None, "misaligned"),
        (lambda ub, gm: asc.data_copy(ub[1:], gm, 8), None, "misaligned"),
        (lambda ub, gm: asc.data_copy(ub, gm[57:], 8), None, "out-of-bounds"),
        (lambda ub, gm: asc.data_copy(gm[-1:], ub, 8), None, "out-of-bounds"),
        (lambda ub, gm: asc.data_copy(ub[8:], ub, 16), None, "operand-overlap"),
        (lambda ub, gm: asc.data_copy(ub, gm, asc.DataCopyParams(4096, 1)), None, "bad-parameter"),
        (lambda ub, gm: asc.data_copy(gm, tensor(D, asc.float32), 8), None, "uninitialized-read"),
        (lambda ub, gm: asc.data_copy_pad(gm, ub, Ext(1, 6)), None, "bad-parameter"),
        (lambda ub, gm: asc.data_copy_pad(gm, ub, Ext(2, 4, 0, 2**32 - 1)), None, "out-of-bounds"),
        (lambda ub, gm: asc.data_copy_pad(ub, gm, Ext(1, 4), padding(True, 9)), None, "bad-parameter"),
        (lambda ub, gm: asc.data_copy_pad(ub[4088:], gm, Ext(1, 32), padding(True, 0, 1)), None, "out-of-bounds"),
        (lambda ub, gm: asc.data_copy_pad(ub[1:], gm, Ext(1, 4), padding()), None, "misaligned"),
        (lambda ub, gm: asc.set_pad_value(1), "310p", "unsupported"),
        (lambda ub, gm: asc.data_copy(ub, gm, rows(8), rows(8), 2), "910a", "unsupported"),
        (lambda ub, gm: asc.data_copy(ub, gm, rows(8, pitch=9), rows(8), 2), None, "misaligned"),
        (lambda ub, gm: asc.data_copy(ub, gm, rows(8), rows(8, 3), 2), None, "bad-parameter"),
        (lambda ub, gm: asc.data_copy(ub, gm, rows(9), rows(9), 2), None, "bad-parameter"),
        (lambda ub, gm: asc.data_copy(ub, gm, rows(8, 9), rows(8, 9), 2), None, "out-of-bounds"),
        (lambda ub, gm: asc.data_copy(ub, gm, asc.Nd2NzParams(1, 2, 8, 0, 8, 2, 1, 0)), "910a", "unsupported"),
        (lambda ub, gm: asc.data_copy(ub, gm, asc.Nd2NzParams(2, 2, 8, 0, 8, 2, 1, 20)), None, "misaligned"),
        (lambda ub, gm: asc.data_copy(ub, gm, asc.Nd2NzParams(1, 2, 16, 0, 16, 511, 1, 0)), None, "out-of-bounds"),
        (lambda ub, gm: asc.data_copy(gm, ub, asc.Nz2NdParamsFull(1, 2, 8, 1, 2, 8, 1)), None, "bad-parameter"),
        (lambda ub, gm: asc.init_output(gm[60:], 5, 1), None, "out-of-bounds"),
        (lambda ub, gm: asc.init_global_memory(gm[-3:], 2, 1), None, "out-of-bounds"),
    ],
)
def test_faults(call, chip, kind):
    image = Image(0)
    image.undefined[D] = 1
    outcome = probe(image, lambda gm: call(tensor(A, asc.float32), gm), np.zeros(64, np.float32), chip=chip)
    assert outcome.kinds == [kind]
    np.testing.assert_array_equal(outcome.data[B:], image.data[B:])


@pytest.mark.parametrize(
    "call",
    [
        lambda ub, gm: asc.data_copy(ub, ub, asc.Nd2NzParams(*[1] * 8)),
        lambda ub, gm: asc.data_copy(gm, ub, asc.DataCopyCO12DstParams(16, 16, 1, 1)),
        lambda ub, gm: asc.data_copy_pad(ub, ub, Ext(1, 32), asc.Nd2NzParams(*[1] * 8)),
        lambda ub, gm: asc.load_image_to_local(ub, asc.LoadImageToLocalParams()),
    ],
)
def test_the_cube_units_paths_are_not_modelled(call):
    with pytest.raises(NotModelledError, match="cube unit"):
        run(lambda gm: call(local(0, 64), gm), np.zeros(64, np.float32))


def test_aipp_settings_leave_plain_copies_alone():
    def call(ub, gm):
        config = asc.AippParams(dtype=asc.int8, swap_params=asc.AippSwapParams(is_swap_rb=True))
        asc.set_aipp_functions(gm, asc.AippInputFormat.RGB888_U8, config)
        asc.data_copy(ub, gm, count=96)

    check_transfer(0, asc.uint8, call, burst_bytes(1, 96, 0, 0), False)


@pytest.mark.parametrize(("name", "found"), [("init_output", ["pipe-race"]), ("init_global_memory", []), ("fill", [])])
def test_filling_gm(name, found):
    def body(gm):
        getattr(asc, name)(gm[3:], 10, 2.5)
        asc.duplicate(local(0, 8), 1, 8)
        sync("V_MTE3")
        asc.data_copy(gm[8:], local(0, 8), 8)

    gm = np.zeros(17, np.float32)
    assert kinds(run(body, gm)) == found
    assert gm.tolist() == [0] * 3 + [2.5] * 5 + [1] * 8 + [0]


def test_filling_defines_gm_and_races_between_cores():
    def body(gm):
        asc.data_copy(gm, local(0, 8), 8)
        barrier()
        asc.init_output(gm, 8, 0)

    assert kinds(run(body, np.ones(8, np.float32))) == []
    assert kinds(run(lambda gm: asc.init_output(gm, 8), np.ones(8, np.float32), blocks=2)) == ["core-race"]


@needs_shared
@pytest.mark.parametrize("number", range(3))
def test_worked_values(number):
    entry = worked("data_copy_pad")[number]
    dtype, call = getattr(asc, entry["dtype"]), entry["call"]
    src = np.array(entry["inputs"]["src_gm"], dtype.numpy)
    ((where, expected),), dst = entry["expected"].items(), np.zeros_like(src)

    def body(x, y):
        if "set_pad_value" in call:
            asc.set_pad_value(call["set_pad_value"])
        load = call["gm_to_ub"]
        asc.data_copy_pad(tensor(A, dtype), x, Ext(**load["copy"]), asc.DataCopyPadExtParams(dtype, **load["pad"]))
        if "ub_to_gm" in call:
            sync("MTE2_MTE3")
            asc.data_copy_pad(y, tensor(A, dtype), Ext(**call["ub_to_gm"]["copy"]))

    outcome = probe(Image(0), body, src, dst)
    assert outcome.kinds == []
    actual = (dst if where == "dst_gm" else outcome.get(A, dtype, len(expected))).tolist()
    assert [None if wanted is None else value for value, wanted in zip(actual, expected, strict=True)] == expected
