import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ub_probe import A, B, C, Image, assert_moves, lane_at, moved_types, probe, seeds, spans, tensor, worked

from npusim import asc
from support import kinds, local, needs_shared, run

PATTERN_BITS = {1: 0x55, 2: 0xAA, 3: 0x11, 4: 0x22, 5: 0x44, 6: 0x88, 7: 0xFF}
parameters = st.builds(
    asc.GatherMaskParams, st.integers(0, 2), st.integers(0, 4), st.integers(0, 20), st.integers(0, 2)
)


@given(seeds, moved_types, st.integers(0, 7) | st.just(0), st.just(0) | st.integers(1, 300), parameters, st.booleans())
def test_against_a_reference(seed, dtype, pattern, mask, params, is_310p):
    is_310p &= dtype is not asc.bfloat16 and pattern != 7
    image, size, width = Image(seed), dtype.size, 256 // dtype.size
    lanes = [(repeat, lane) for repeat in range(params.repeat_times) for lane in range(mask or width)]
    if is_310p and mask:
        lanes = [divmod(n, width) for n in range(mask)]
    sources, pattern_bytes, kept = [], set(), []
    image.undefined[C:] = 255
    for repeat, lane in lanes:
        sources.append(lane_at(B, size, repeat, lane, params.src0_block_stride, params.src0_repeat_stride))
        at = C + 32 * repeat * params.src1_repeat_stride + lane // 8
        if not pattern:
            pattern_bytes.add(at)
            image.undefined[at] &= 255 - (1 << lane % 8)
        if PATTERN_BITS.get(pattern, image.data[at]) >> lane % 8 & 1:
            kept.append(sources[-1])

    def call():
        bits = pattern or tensor(C, asc.uint16 if size == 2 else asc.uint32)
        count = asc.gather_mask(tensor(A, dtype), tensor(B, dtype), bits, mask > 0, mask, params)
        return count.dtype, int(count), int(asc.get_gather_mask_remain_count())

    outcome = probe(image, call, chip="310p" if is_310p else None)
    moves = [(A + n * size, source) for n, source in enumerate(kept)]
    assert_moves(image, outcome, moves, size, spans(sources, size) | pattern_bytes)
    assert outcome.result == (asc.uint64, len(kept), len(kept))


@pytest.mark.parametrize(
    ("dst", "pattern", "chip", "found"),
    [
        (B - 256, 1, None, []),
        (B - 224, 1, None, ["out-of-bounds"]),
        (B, 2, None, []),
        (B + 256, 1, None, ["operand-overlap"]),
        (A + 4, 1, None, ["misaligned"]),
        (A, 8, None, ["bad-parameter"]),
        (A, 7, "310p", ["unsupported"]),
        (A, asc.uint16, None, ["bad-parameter"]),
        (A, asc.uint32, None, ["uninitialized-read"]),
    ],
)
def test_faults(dst, pattern, chip, found):
    image = Image(0)
    image.undefined[C + 7] = 128

    def call():
        bits = pattern if isinstance(pattern, int) else tensor(C, pattern)
        asc.gather_mask(tensor(dst, asc.int32), tensor(B, asc.int32), bits, False, 0, asc.GatherMaskParams(1, 2, 8, 0))

    assert probe(image, call, chip=chip).kinds == found


def test_the_count_follows_the_pattern_from_call_to_call():
    counts = []

    def body():
        bits = local(512, 8, asc.uint32)
        for word in 7, 7, 0, 255, 7:
            bits.set_value(0, word)
            counts.append(asc.gather_mask(local(0, 64), local(256, 64), bits, True, 6, asc.GatherMaskParams()))

    assert kinds(run(body)) == []
    assert counts == [3, 3, 0, 6, 3]


def test_the_count_before_any_call_is_a_leftover():
    assert kinds(run(lambda: asc.get_gather_mask_remain_count())) == ["uninitialized-read"]


@needs_shared
def test_worked_values():
    (entry,) = worked("gather_mask")
    image, call, count = Image(0), entry["call"], entry["expected"]["rsvd_cnt"]
    image.put(A, np.array(entry["inputs"]["src0"], np.uint32))
    arguments = call["src1_pattern"], call["reduce_mode"], call["mask"], asc.GatherMaskParams(**call["params"])
    outcome = probe(image, lambda: asc.gather_mask(tensor(A, asc.uint32), tensor(A, asc.uint32), *arguments))
    assert (outcome.kinds, outcome.result) == ([], count)
    assert outcome.get(A, asc.uint32, count).tolist() == entry["expected"]["dst"][:count]
