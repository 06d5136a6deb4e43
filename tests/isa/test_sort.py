import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ub_probe import A, B, C, D, Image, assert_moves, probe, seeds, span, spans, tensor, worked

from npusim import asc
from support import needs_shared

score_types = st.sampled_from([asc.float16, asc.float32])


def put_scores(image, addresses, dtype, in_order=False):
    """Few distinct scores, so that ties are common. Gives them by address."""
    scores = image.rng.choice([-np.inf, -2.5, -0.0, 0.0, 1, 3, 7, np.inf], len(addresses))
    scores = sorted(scores, reverse=True) if in_order else scores
    for address, score in zip(addresses, scores, strict=True):
        image.put(address, np.array([score], dtype.numpy))
    return dict(zip(addresses, scores, strict=True))


def sorted_runs(scores, length):
    addresses = list(scores)
    runs = [addresses[start : start + length] for start in range(0, len(addresses), length)]
    return [address for run in runs for address in sorted(run, key=lambda address: -scores[address])]


@given(seeds, score_types, st.integers(0, 6), st.sampled_from(["sort32", "sort", "full"]))
def test_sorting_records(seed, dtype, repeats, form):
    image, size, count = Image(seed), dtype.size, 32 * repeats
    order = sorted_runs(
        put_scores(image, range(B, B + count * size, size), dtype), count or 1 if form == "full" else 32
    )

    def call():
        operands = tensor(A, dtype), tensor(B, dtype), tensor(C, asc.uint32)
        if form == "sort32":
            asc.sort32(*operands, repeats)
        else:
            asc.sort(*operands, tensor(D, dtype), repeats, is_full_sort=form == "full")

    outcome, moves = probe(image, call), []
    reserved = spans(range(A + size, A + 8 * count, 8), 4 - size)
    image.data[list(reserved)] = image.undefined[list(reserved)] = 0
    for n, address in enumerate(order):
        moves += [(A + 8 * n + byte, address + byte) for byte in range(size)]
        moves += [(A + 8 * n + 4 + byte, C + (address - B) // size * 4 + byte) for byte in range(4)]
    assert reserved <= outcome.writes
    outcome = outcome._replace(writes=outcome.writes - reserved)
    assert_moves(image, outcome, moves, 1, scratch=span(D, 8 * count * (form == "full")))


def test_the_scores_may_lie_in_the_upper_half_of_the_destination():
    image = Image(0)
    image.put(A + 512, np.arange(128, dtype=np.float32))
    outcome = probe(
        image, lambda: asc.sort32(tensor(A, asc.float32), tensor(A + 512, asc.float32), tensor(C, asc.uint32), 4)
    )
    assert outcome.kinds == []
    assert outcome.get(A, asc.float32, 256)[::2].tolist() == [n ^ 31 for n in range(128)]


def test_an_undefined_score_spoils_its_own_run_only():
    image = Image(0)
    image.undefined[B + 4 * 40] = 1
    outcome = probe(image, lambda: asc.sort32(tensor(A, asc.float32), tensor(B, asc.float32), tensor(C, asc.uint32), 3))
    assert np.flatnonzero(outcome.undefined[:B]).tolist() == list(range(256, 512))


@given(seeds, score_types, st.integers(0, 4), st.sampled_from([A, B]))
def test_rp_sort16(seed, dtype, repeats, dst):
    image, size = Image(seed), 8 * dtype.size
    scores = put_scores(image, range(B + size // 2, B + 16 * repeats * size, size), dtype)
    outcome = probe(image, lambda: asc.rp_sort16(tensor(dst, dtype), tensor(B, dtype), repeats), chip="310p")
    assert_moves(
        image, outcome, [(dst + n * size, at - size // 2) for n, at in enumerate(sorted_runs(scores, 16))], size
    )


@pytest.mark.parametrize(("dtype", "fields"), [(asc.float16, [1, 5]), (asc.float32, [5])])
def test_sort_on_the_310p_labels_proposals(dtype, fields):
    image, size = Image(1), dtype.size
    scores = put_scores(image, range(B + 4 * size, B + 48 * 8 * size, 8 * size), dtype)
    image.put(C, np.arange(48, dtype=np.uint32) + 70000)

    def call():
        asc.sort(tensor(A, dtype), tensor(B, dtype), tensor(C, asc.uint32), tensor(D, dtype), 3, True)
        return asc.get_sort_len(48, dtype)

    outcome = probe(image, call, chip="310p")
    labels = outcome.get(A, dtype, outcome.result.raw).reshape(48, 8)[:, fields].copy().view(np.uint32)
    assert labels.ravel().tolist() == [70000 + (at - B) // (8 * size) for at in sorted_runs(scores, 48)]
    assert outcome.kinds == []


@given(seeds, score_types, st.integers(0, 4), st.integers(0, 5), st.booleans())
def test_proposal_fields(seed, dtype, repeats, field, extracts):
    image, size = Image(seed), dtype.size
    moves = [(A + (8 * n + field) * size, B + n * size) for n in range(16 * repeats)]

    def call():
        if extracts:
            asc.proposal_extract(tensor(B, dtype), tensor(A, dtype), repeats, field)
        else:
            asc.proposal_concat(tensor(A, dtype), tensor(B, dtype), repeats, field)

    assert_moves(image, probe(image, call, chip="310p"), [move[::-1] for move in moves] if extracts else moves, size)


def merged(queues, scores, stops):
    queues, order = [list(queue) for queue in queues], []
    while (all if stops else any)(queues):
        order.append(max((queue for queue in queues if queue), key=lambda queue: scores[queue[0]]).pop(0))
    return order


@given(
    seeds,
    score_types,
    st.lists(st.integers(0, 20), min_size=2, max_size=4),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["info", "lists", "proposals"]),
)
def test_merging(seed, dtype, lengths, stops, in_order, form):
    image, scores = Image(seed), {}
    size, score_at = (8 * dtype.size, 4 * dtype.size) if form == "proposals" else (8, 0)
    starts = [B + size, C, B + 4096, D][: len(lengths)]
    queues = [
        range(start + score_at, start + length * size, size) for start, length in zip(starts, lengths, strict=True)
    ]
    for queue in queues:
        scores |= put_scores(image, queue, dtype, in_order)
    info = asc.MrgSort4Info([*lengths, 9, 9][:4], stops, 2 ** len(lengths) - 1)

    def call():
        sources, taken = asc.MrgSortSrcList(dtype, *(tensor(start, dtype) for start in starts)), [0] * 4
        if form == "lists":
            asc.mrg_sort(tensor(A, dtype), sources, info.element_lengths, taken, info.valid_bit, 1, stops)
            return taken
        (asc.mrg_sort if form == "info" else asc.mrg_sort4)(tensor(A, dtype), sources, info)
        return list(asc.get_mrg_sort_result())

    outcome, order = probe(image, call, chip="310p" if form == "proposals" else None), merged(queues, scores, stops)
    moves = [(A + n * size, at - score_at) for n, at in enumerate(order)]
    assert_moves(image, outcome, moves, size, spans((at - score_at for at in scores), size))
    if stops:
        assert outcome.result == [*(sum(at in queue for at in order) for queue in queues), 0, 0][:4]


def adjacent(of, step=16):
    return asc.MrgSortSrcList(of.dtype, *(of[step * n :] for n in range(4)))


def test_merging_with_repeats():
    image, info = Image(1), asc.MrgSort4Info([8] * 4, repeat_times=3)
    scores = {}
    for start in range(B, B + 12 * 64, 64):
        scores |= put_scores(image, range(start, start + 64, 8), asc.float32, in_order=True)
    outcome = probe(image, lambda: asc.mrg_sort(tensor(A, asc.float32), adjacent(tensor(B, asc.float32)), info))
    assert_moves(image, outcome, [(A + 8 * n, at) for n, at in enumerate(sorted_runs(scores, 32))], 8)


EIGHTS = asc.MrgSort4Info([8] * 4)


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda x, y, at: asc.sort32(x, x, at, 2), "operand-overlap"),
        (lambda x, y, at: asc.sort32(y[4064:], x, tensor(D, asc.uint32), 1), "out-of-bounds"),
        (lambda x, y, at: asc.sort32(x, y, at, 256), "bad-parameter"),
        (lambda x, y, at: asc.sort32(x, y, y, 1), "bad-parameter"),
        (lambda x, y, at: asc.sort(x, y, at, x, 2, True), "operand-overlap"),
        (lambda x, y, at: asc.sort(x, y, at, y[4000:], 2, True), "out-of-bounds"),
        (lambda x, y, at: asc.rp_sort16(x, y, 1), "unsupported"),
        (lambda x, y, at: asc.mrg_sort(x, adjacent(x), EIGHTS), "operand-overlap"),
        (lambda x, y, at: asc.mrg_sort(x[4064:], adjacent(y), EIGHTS), "out-of-bounds"),
        (lambda x, y, at: asc.mrg_sort(x, adjacent(y[1:]), EIGHTS), "misaligned"),
        (lambda x, y, at: asc.mrg_sort(x[2:], adjacent(y), EIGHTS), "misaligned"),
        (lambda x, y, at: asc.mrg_sort(x, adjacent(y), EIGHTS._replace(valid_bit=5)), "bad-parameter"),
        (lambda x, y, at: asc.mrg_sort(x, adjacent(y, 32), EIGHTS._replace(repeat_times=2)), "bad-parameter"),
        (lambda x, y, at: asc.mrg_sort(x, adjacent(y), asc.MrgSort4Info([4096, 1, 1, 1])), "bad-parameter"),
        (lambda x, y, at: asc.mrg_sort(x, adjacent(y[2048:]), asc.MrgSort4Info([8] * 4, True)), "uninitialized-read"),
    ],
)
def test_faults(call, kind):
    image = Image(0)
    image.undefined[B + 8192] = 1
    assert probe(image, lambda: call(tensor(A, asc.float32), tensor(B, asc.float32), tensor(C, asc.uint32))).kinds == [
        kind
    ]


def test_sort_lengths():
    outcome = probe(Image(0), lambda: (asc.get_sort_len(100), asc.get_sort_offset(10, asc.float16)))
    assert outcome.result == (200, 40)


@needs_shared
def test_worked_values():
    (entry,) = worked("sort32")
    image, expected = Image(0), np.array(entry["expected"]["dst"], np.float32)
    image.put(B, np.array(entry["inputs"]["src0"], np.float32))
    image.put(C, np.array(entry["inputs"]["src1"], np.uint32))
    repeats = entry["call"]["repeat_times"]
    outcome = probe(
        image, lambda: asc.sort32(tensor(A, asc.float32), tensor(B, asc.float32), tensor(C, asc.uint32), repeats)
    )
    np.testing.assert_array_equal(outcome.get(A, asc.float32, len(expected)), expected)
