"""One cause gives one finding, and its words name that cause."""

import numpy as np
import pytest

from npusim import asc
from support import barrier, local, run, run_target, sync

VECIN, VECOUT = asc.TPosition.VECIN, asc.TPosition.VECOUT


def findings_of(body):
    return run(body, np.zeros(256, np.float32)).findings


def queue_at(position):
    queue = asc.TQue(position, 1)
    asc.TPipe().init_buffer(queue, 1, 1024)
    return queue


def filled(address, count=256):
    tile = local(address, count)
    asc.duplicate(tile, 1.0, count)
    return tile


def refill(read_from):
    def body(gm):
        tile = local(0, 64)
        asc.data_copy(tile, gm, 32)
        asc.duplicate(tile[32:], 0.0, 32)
        sync("MTE2_V")
        sync("V_MTE2")
        asc.data_copy(tile, gm, 32)
        sync("MTE2_V")
        asc.adds(local(1024, 32), tile[read_from:], 1.0, 32)
        asc.data_copy(tile, gm, 64)

    return sorted(finding.rule[:3] for finding in findings_of(body))


def test_a_write_is_not_blamed_beside_the_read_of_its_bytes():
    assert refill(read_from=0) == ["WAR"]
    assert refill(read_from=32) == ["WAR", "WAW"]


def test_a_use_after_free_is_not_also_a_race():
    def body(gm):
        queue = queue_at(VECIN)
        for _ in range(3):
            tile = queue.alloc_tensor(asc.float32)
            asc.data_copy(tile, gm, 64)
            queue.enque(tile)
            queue.free_tensor(queue.deque(asc.float32))
            asc.adds(tile, tile, 1.0, 64)

    assert [finding.kind for finding in findings_of(body)] == ["use-after-free"]


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda a, b: asc.add(a[8:], a, a, 128), "operand-overlap"),
        (lambda a, b: asc.add(b, a[3:], a[3:], 8), "misaligned"),
        (lambda a, b: asc.add(b, a[248:], a[248:], 16), "out-of-bounds"),
        (lambda a, b: asc.adds(a[248:], b, 1.0, 128), "out-of-bounds"),
        (lambda a, b: asc.adds(b, a[248:], 1.0, 128), "out-of-bounds"),
    ],
)
def test_one_bad_operand_is_one_finding(call, kind):
    assert [finding.kind for finding in findings_of(lambda gm: call(filled(0), filled(1024)))] == [kind]


def test_a_write_after_enque_blames_the_queue():
    def body(gm):
        queue = queue_at(VECOUT)
        tile = queue.alloc_tensor(asc.float32)
        queue.enque(tile)
        asc.duplicate(tile, 1.0, 64)
        asc.data_copy(gm, queue.deque(asc.float32), 64)
        queue.free_tensor(tile)

    (finding,) = findings_of(body)
    assert "the queue `queue` orders only what PIPE_V does before `enque`" in finding.notes[0]
    assert finding.help.startswith("put the Duplicate")


def test_a_copy_out_of_an_input_queue_blames_the_queue():
    def body(gm):
        queue = queue_at(VECIN)
        tile = queue.alloc_tensor(asc.float32)
        asc.data_copy(tile, gm, 64)
        queue.enque(tile)
        asc.data_copy(gm[64:], queue.deque(asc.float32), 64)
        queue.free_tensor(tile)

    (finding,) = findings_of(body)
    assert "the queue `queue`, which orders only PIPE_MTE2 and PIPE_V" in finding.notes[0]
    assert "VECOUT" in finding.help


@pytest.mark.parametrize(
    ("spoil", "name"),
    [
        (lambda work: asc.reduce_max(local(2048, 8), filled(1024), work, count=256), "ReduceMax"),
        (
            lambda work: asc.adv.tanh(local(2048, 256), filled(1024), temp_buffer=work.reinterpret_cast(asc.uint8)),
            "Tanh",
        ),
    ],
)
@pytest.mark.parametrize("is_allocated_again", [False, True])
def test_scratch_is_blamed_until_the_buffer_is_handed_out_again(spoil, name, is_allocated_again):
    def body(gm):
        queue = queue_at(VECOUT)
        work = queue.alloc_tensor(asc.float32)
        asc.duplicate(work, 1.0, 256)
        spoil(work)
        if is_allocated_again:
            queue.free_tensor(work)
            work = queue.alloc_tensor(asc.float32)
        barrier()
        asc.data_copy(gm, work, 256)
        queue.free_tensor(work)

    (finding,) = findings_of(body)
    assert finding.kind == "uninitialized-read"
    assert (f"{name} overwrote it as scratch" in str(finding)) != is_allocated_again


def test_a_negative_count_is_called_that():
    (finding,) = findings_of(lambda gm: asc.duplicate(local(0, 8), 1.0, -44))
    assert finding.message == "Duplicate cannot take a negative count, but gets -44"
    assert "below 0" in finding.help


def test_the_forms_of_an_instruction_show_every_type():
    with pytest.raises(
        TypeError, match=r"dst: LocalTensor \| GlobalTensor, src: LocalTensor \| GlobalTensor, count: int"
    ):
        findings_of(lambda gm: asc.data_copy(local(0, 8), gm, 8.0))


def test_an_unknown_kind_in_a_comment_is_pointed_out():
    def body(gm):
        gm.get_value(256)  # npusim: ignore[out_of_bounds, leak]

    (finding,) = findings_of(body)
    (note,) = (note for note in finding.notes if "silences nothing" in note)
    assert "did you mean `out-of-bounds`" in note


@pytest.mark.parametrize("ending", ["1 / 0", "raise SystemExit(3)"])
def test_the_summary_says_that_a_script_failed(ending, tmp_path):
    (tmp_path / "script.py").write_text(ending)
    outcome, _ = run_target(tmp_path / "script.py", tmp_path)
    assert outcome.err.splitlines()[-1].startswith("the script failed")
    assert "no findings" not in outcome.err
