"""What the advanced library declares, and the faults that it reports."""

import numpy as np
import pytest

from npusim import asc
from npusim.machine.core import running
from support import barrier, kinds, local, run, run_in_ub

adv = asc.adv
AR, RA = adv.ReducePattern
SIZE = 1024


def softmax(a, b, c, d, shape=(2, 16), original=(2, 11), **options):
    b.set_shape_info(asc.ShapeInfo(shape, original))
    adv.softmax(a, c, d, b, options.pop("tiling", adv.SoftmaxTiling()), **options)


def rmsnorm(a, b, c, d):
    tiling = adv.RmsNormTiling(b_length=1, s_length=2, h_length=16, original_h_length=11, reciprocal_of_h_length=0.1)
    tiling.main_bsh_length, tiling.main_bs_length, tiling.main_bs_length_align, tiling.loop_round = 32, 2, 8, 1
    adv.rmsnorm(a, b, c, 0.1, tiling)


CALLS = {
    "sin": lambda a, b, c, d: adv.sin(a, b, 13),
    "exp": lambda a, b, c, d: adv.exp(a, b, 13, 9),
    "power": lambda a, b, c, d: adv.power(a, b, c, 13),
    "swish": lambda a, b, c, d: adv.swish(a, b, 2, 13),
    "axpy": lambda a, b, c, d: adv.axpy(a, b, 2, 13),
    "quant": lambda a, b, c, d: adv.quant(a.reinterpret_cast(asc.int8), b, 3, 1, 12),
    "softmax": softmax,
    "rmsnorm": rmsnorm,
    "sum": lambda a, b, c, d: adv.sum(a, b, adv.SumParams(2, 16, 11)),
    "rows": lambda a, b, c, d: adv.reduce_sum(a, b, (3, 5), AR),
    "columns": lambda a, b, c, d: adv.reduce_prod(a, b, (3, 5), RA),
    "cumsum": lambda a, b, c, d: adv.cumsum(a, c, b, adv.CumSumInfo(2, 8)),
    "broadcast": lambda a, b, c, d: adv.broadcast(a, b, (3, 5), (3, 1)),
    "arange": lambda a, b, c, d: adv.arange(a, 9, 1, 13),
    "extract": lambda a, b, c, d: adv.extract(a, c.reinterpret_cast(asc.uint32), b, 1),
}


def quarters():
    return [local(at, 64) for at in range(0, SIZE, SIZE // 4)]


@pytest.mark.parametrize("name", CALLS)
def test_declared_accesses_and_undefined_flow_are_what_really_happens(name):
    """Disturb each element in turn: what changes must be what becomes undefined when that element is undefined."""
    start = np.random.default_rng(3).uniform(1, 2, SIZE // 4).astype(np.float32)
    results, accesses = {}, []

    def body():
        tensors, ub = quarters(), running.core.cache.ub
        for at in [None, *map(int, np.arange(len(start)))]:
            values = start.copy()
            ub.undefined[:SIZE] = bytes(SIZE)
            if at is not None:
                values[at] += 3
                ub.forget(4 * at, 4 * at + 4)
            ub.data[:SIZE] = values.tobytes()
            CALLS[name](*tensors)
            results[at] = np.frombuffer(ub.data[:SIZE], "u4"), np.frombuffer(ub.undefined[:SIZE], "u4") != 0
        accesses.extend(access for step in running.core.cache.steps.values() for access in step.op.accesses)

    assert kinds(run(body)) == []
    declared = np.zeros((2, SIZE), bool)
    for access in accesses:
        for lo, hi in access.footprint.as_runs():
            declared[int(access.is_write), lo:hi] = True
    reads, writes = declared.reshape(2, -1, 4).all(axis=2)
    baseline = results.pop(None)[0]
    np.testing.assert_array_equal(baseline != start.view("u4"), writes)
    for at, (values, undefined) in results.items():
        changed = (values != baseline) & writes
        assert changed.any() == reads[at]
        np.testing.assert_array_equal(undefined & writes, changed)


def findings(call):
    def body():
        tensors = quarters()
        for tensor in tensors:
            asc.duplicate(tensor, 1.0, 64)
        call(*tensors)
        barrier()

    return [(finding.kind, finding.severity) for finding in run(body).findings]


def temp(size=2048):
    return local(4096, size, asc.uint8)


def read_after(call, which):
    def body(*tensors):
        call(*tensors)
        tensors[which].get_value(0)

    return body


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("operand-overlap", lambda a, b, c, d: adv.sin(a, a)),
        ("operand-overlap", lambda a, b, c, d: adv.trunc(a[8:], a, 16)),
        ("operand-overlap", lambda a, b, c, d: adv.tanh(a, b, 8, b.reinterpret_cast(asc.uint8))),
        ("operand-overlap", lambda a, b, c, d: softmax(a, b, c, c)),
        ("operand-overlap", lambda a, b, c, d: rmsnorm(a, b, a, d)),
        ("out-of-bounds", lambda a, b, c, d: adv.sin(a, b[8:], 64)),
        ("out-of-bounds", lambda a, b, c, d: adv.sin(a[8:], b)),
        ("misaligned", lambda a, b, c, d: adv.sin(a[1:], b, 8)),
        ("unsupported", lambda a, b, c, d: adv.xor(a, b, c)),
        ("unsupported", lambda a, b, c, d: adv.quant(a, b, 1.0, 0.0)),
        ("bad-parameter", lambda a, b, c, d: adv.sin(a.reinterpret_cast(asc.half), b)),
        ("bad-parameter", lambda a, b, c, d: adv.sin(a, b, -1)),
        ("bad-parameter", lambda a, b, c, d: adv.sin(a, b, temp_buffer=temp(256))),
        ("bad-parameter", lambda a, b, c, d: adv.softmax(a, c, d, b, adv.SoftmaxTiling())),
        ("bad-parameter", lambda *tensors: softmax(*tensors, shape=(2, 11))),
        ("bad-parameter", lambda *tensors: softmax(*tensors, basic_block=True)),
        ("bad-parameter", lambda *tensors: softmax(*tensors, tiling=adv.SoftmaxTiling(src_m=2, src_k=16))),
        ("bad-parameter", lambda a, b, c, d: adv.broadcast(a, b, (3, 5), (1, 5))),
        ("bad-parameter", lambda a, b, c, d: adv.broadcast(a, b, (4, 8), (2, 8))),
        ("bad-parameter", lambda a, b, c, d: adv.sum(a, b, adv.SumParams(2, 8, 9))),
        ("bad-parameter", lambda a, b, c, d: adv.reduce_max(a, b, (0, 8), AR)),
        ("uninitialized-read", read_after(lambda a, b, c, d: adv.tanh(a, b, 8, c.reinterpret_cast(asc.uint8)), 2)),
        ("uninitialized-read", read_after(lambda a, b, c, d: adv.sin(a, b, is_reuse_source=True), 1)),
    ],
)
def test_faults(kind, call):
    assert findings(call) == [(kind, "error")]


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b, c, d: adv.trunc(a, a),
        lambda a, b, c, d: adv.sin(a, b, 0),
        lambda a, b, c, d: adv.sin(a, b, temp_buffer=temp()),
        lambda a, b, c, d: adv.quant(a.reinterpret_cast(asc.int8), a, 1.0, 0.0, 64, temp(512)),
        lambda a, b, c, d: softmax(a, b, None, None, temp_buffer=temp()),
        read_after(lambda a, b, c, d: adv.sin(a, b), 1),
        read_after(lambda a, b, c, d: adv.sin(a, b, is_reuse_source=True), 0),
        read_after(lambda a, b, c, d: adv.tanh(a, b, is_reuse_source=True), 1),
    ],
)
def test_correct_calls(call):
    assert findings(call) == []


def test_harmless_work_in_place_is_a_warning():
    x = np.float32([1, np.e] * 4)
    report = run_in_ub(lambda x: adv.log(x, x), x)
    assert [(finding.kind, finding.severity) for finding in report.findings] == [("operand-overlap", "warning")]
    np.testing.assert_allclose(x, [0, 1] * 4, rtol=1e-6)


def test_scratch_races_with_a_copy_out_of_the_same_buffer():
    def body(out):
        a, b, c, _ = quarters()
        asc.duplicate(b, 1.0, 64)
        asc.duplicate(c, 1.0, 64)
        barrier()
        asc.data_copy(out, c, 64)
        adv.tanh(a, b, 64, c.reinterpret_cast(asc.uint8))

    assert kinds(run(body, np.zeros(64, np.float32))) == ["pipe-race"]


def test_a_fault_in_softmax_is_placed_at_its_caller():
    (finding,) = run(lambda: softmax(*quarters(), shape=(2, 11))).findings
    assert (finding.file, finding.line) == (__file__, softmax.__code__.co_firstlineno + 2)
