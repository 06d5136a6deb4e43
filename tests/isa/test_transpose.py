import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ub_probe import A, B, C, D, Image, assert_moves, probe, seeds, span, tensor

from npusim import asc

Kind = asc.TransposeType
sized_types = st.sampled_from([asc.int8, asc.float16, asc.float32])


@pytest.mark.parametrize("dst", [A, B])
def test_square(dst):
    image = Image(1)
    outcome = probe(image, lambda: asc.transpose(tensor(dst, asc.float16), tensor(B, asc.float16)))
    assert_moves(image, outcome, [(dst + 32 * i + 2 * j, B + 32 * j + 2 * i) for i in range(16) for j in range(16)], 2)


@given(seeds, sized_types, st.integers(0, 2), st.integers(1, 7), st.integers(1, 3), st.booleans())
def test_layouts(seed, dtype, batches, channels, height, to_last):
    image, size, area = Image(seed), dtype.size, height * 32
    params = asc.TransposeParamsExt(
        batches, channels, height, 32, Kind.TRANSPOSE_NCHW2NHWC if to_last else Kind.TRANSPOSE_NHWC2NCHW
    )
    outcome = probe(image, lambda: asc.transpose(tensor(A, dtype), tensor(B, dtype), tensor(C, asc.uint8), params))
    moves = []
    for n, c, at in itertools.product(range(batches), range(channels), range(area)):
        last, first = size * ((n * area + at) * channels + c), size * ((n * channels + c) * area + at)
        moves.append((A + last, B + first) if to_last else (A + first, B + last))
    tiles = (channels + 2 if to_last else 2 * channels + 1) * (channels > 1 and batches > 0)
    assert_moves(image, outcome, moves, size, scratch=span(C, tiles * (1024 if size == 1 else 512)))


five_hd = st.builds(
    asc.TransDataTo5HDParams, st.booleans(), st.booleans(), st.integers(0, 3), st.integers(0, 40), st.integers(0, 40)
)


@given(seeds, sized_types, five_hd, st.sampled_from(["tensors", "addresses", "table"]))
def test_trans_data_to_5hd(seed, dtype, params, form):
    image, size = Image(seed), dtype.size
    targets = (A + 32 * image.rng.permutation(40)[:16]).tolist()
    sources = [int(image.rng.choice([B, C])) + 32 * int(image.rng.integers(60)) for _ in range(16)]
    image.put(D, np.array(targets + sources, np.uint64))

    def call():
        if form == "tensors":
            asc.trans_data_to_5hd(*([tensor(at, dtype) for at in side] for side in (targets, sources)), params)
        elif form == "addresses":
            asc.trans_data_to_5hd(targets, sources, params, dtype)
        else:
            asc.trans_data_to_5hd(tensor(D, asc.uint64), tensor(D + 128, asc.uint64), params, dtype)

    moves = []
    for repeat in [1] if params.repeat_times == 1 else range(params.repeat_times):
        for block, lane in itertools.product(range(16), range(8 if size == 4 else 16)):
            dst = targets[2 * lane + block // 8] + 4 * (block % 8) if size == 4 else targets[lane] + size * block
            src = sources[block] + size * lane
            if size == 1:
                dst, src = dst + 16 * params.dst_high_half, src + 16 * params.src_high_half
            moves.append((dst + 32 * repeat * params.dst_rep_stride, src + 32 * repeat * params.src_rep_stride))
    assert_moves(image, probe(image, call), moves, size, span(D, 256 * (form == "table")))


def blocks(of, step=16):
    return [of[step * n :] for n in range(16)]


def layout(*sizes, kind=Kind.TRANSPOSE_NCHW2NHWC):
    return asc.TransposeParamsExt(*sizes, kind)


ONCE = asc.TransDataTo5HDParams()


@pytest.mark.parametrize(
    ("call", "found"),
    [
        (lambda x, y, t: asc.transpose(x[16:], x), ["operand-overlap"]),
        (lambda x, y, t: asc.transpose(x.reinterpret_cast(asc.int32), y.reinterpret_cast(asc.int32)), ["unsupported"]),
        (lambda x, y, t: asc.transpose(x, x, t, layout(1, 2, 4, 4)), ["operand-overlap"]),
        (lambda x, y, t: asc.transpose(x, y, t, layout(1, 2, 3, 3)), ["bad-parameter"]),
        (lambda x, y, t: asc.transpose(x, y, t, layout(1, 31, 4, 4)), ["out-of-bounds"]),
        (lambda x, y, t: asc.transpose(x, y, t[20000:], layout(1, 2, 4, 4)), ["out-of-bounds"]),
        (lambda x, y, t: asc.transpose(x, y, y.reinterpret_cast(asc.uint8), layout(1, 2, 4, 4)), ["operand-overlap"]),
        (lambda x, y, t: asc.transpose(x, y, t, asc.TransposeParamsExt()), ["bad-parameter"]),
        (lambda x, y, t: asc.transpose(x, y, t, asc.TransposeParamsExt(h_size=16, w_size=16)), []),
        (lambda x, y, t: asc.trans_data_to_5hd(blocks(x), blocks(x), ONCE), []),
        (lambda x, y, t: asc.trans_data_to_5hd(blocks(x[16:]), blocks(x), ONCE), ["operand-overlap"]),
        (lambda x, y, t: asc.trans_data_to_5hd(blocks(x), blocks(y, 24), ONCE), ["misaligned"]),
        (lambda x, y, t: asc.trans_data_to_5hd(blocks(y[8000:]), blocks(x), ONCE), ["out-of-bounds"]),
        (lambda x, y, t: asc.trans_data_to_5hd(blocks(x)[1:], blocks(y), ONCE), ["bad-parameter"]),
        (lambda x, y, t: asc.trans_data_to_5hd([1 << 40] * 16, [B] * 16, ONCE, asc.half), ["out-of-bounds"]),
        (lambda x, y, t: asc.trans_data_to_5hd([2] * 16, [B] * 16, ONCE, asc.half), ["misaligned"]),
        (
            lambda x, y, t: asc.trans_data_to_5hd(tensor(D, asc.uint64), tensor(D, asc.uint64), ONCE),
            ["uninitialized-read"],
        ),
    ],
)
def test_faults(call, found):
    image = Image(0)
    image.undefined[D + 9] = 1
    assert probe(image, lambda: call(tensor(A, asc.half), tensor(B, asc.half), tensor(C, asc.uint8))).kinds == found


def test_bare_addresses_need_a_type():
    with pytest.raises(TypeError, match="dtype="):
        probe(Image(0), lambda: asc.trans_data_to_5hd([A] * 16, [B] * 16, ONCE))


@pytest.mark.parametrize("dtype", [asc.float16, asc.float32])
@pytest.mark.parametrize(("first", "found"), [(0, []), (16384 - 480, ["out-of-bounds"])])
def test_addresses_keep_their_tensors_type_and_bounds(dtype, first, found):
    def by_address():
        dst, src = tensor(C + first, dtype), tensor(B, dtype)
        computed = [dst.get_phy_addr() + 32 * n for n in range(16)]
        asc.trans_data_to_5hd(computed, [block.get_phy_addr() for block in blocks(src)], ONCE)

    def by_tensor():
        asc.trans_data_to_5hd(blocks(tensor(C + first, dtype), 32 // dtype.size), blocks(tensor(B, dtype)), ONCE)

    outcome = probe(Image(0), by_address)
    assert outcome.kinds == found
    np.testing.assert_array_equal(outcome.data, probe(Image(0), by_tensor).data)
