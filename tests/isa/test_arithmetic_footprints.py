"""The bytes that an instruction declares, which every check relies on, are the ones that it really touches."""

import numpy as np
import pytest
from vector_support import run_clean

from npusim import asc
from npusim.machine.core import running

WORDS = 160
MASK, UNARY, BINARY = (
    [0x8000_0100_00F0_0003, 0],
    asc.UnaryRepeatParams(1, 0, 9, 3),
    asc.BinaryRepeatParams(1, 1, 0, 9, 2, 1),
)
NONE, LT = asc.RoundMode.CAST_NONE, asc.CMPMODE.LT


def half(tensor):
    return tensor.reinterpret_cast(asc.half)


CALLS = {
    "count": lambda d, a, b: asc.sub(d, a, b, 67),
    "strides": lambda d, a, b: asc.mul(d, a, b, MASK, 2, BINARY),
    "reads dst": lambda d, a, b: asc.axpy(d, a, 2.0, 11, 2, UNARY),
    "duplicate": lambda d, a, b: asc.duplicate(d, 3.0, MASK, 2, 1, 10),
    "narrowing": lambda d, a, b: asc.cast(half(d), a, NONE, 20, 2, UNARY),
    "fused cast": lambda d, a, b: asc.add_relu_cast(half(d), a, b, 10),
    "compare": lambda d, a, b: asc.compare(d.reinterpret_cast(asc.uint8), a, b, LT, 1, 2, BINARY),
    "select": lambda d, a, b: asc.select(d, b, a, 0.0, asc.SelMode.VSEL_TENSOR_SCALAR_MODE, 40),
    "blocks": lambda d, a, b: asc.block_reduce_sum(d, a, 2, MASK, 2, 1, 9),
    "pairs": lambda d, a, b: asc.pair_reduce_sum(d, a, 2, MASK, 1, 1, 9),
    "repeats": lambda d, a, b: asc.whole_reduce_max(d, a, MASK, 2, 3, 1, 9),
    "total": lambda d, a, b: asc.reduce_sum(d, a, b, 70),
}


def words_of(accesses):
    runs = [run for access in accesses for run in access.footprint.as_runs().tolist()]
    return {byte // 4 for lo, hi in runs for byte in range(lo, hi)}, {byte for run in runs for byte in range(*run)}


@pytest.mark.parametrize("case", CALLS)
def test_declared_accesses_are_the_real_ones(case):
    rng, declared, read, written = np.random.default_rng(0), [], set(), set()

    def body(*tensors):
        core = running.core
        memory, start = np.frombuffer(core.ub.data, np.float32, 3 * WORDS), len(core.log)
        CALLS[case](*tensors)
        declared.extend(access for row in core.log[start:] for access in core.cache.table.op_of(row).accesses)
        outputs = sorted(words_of(access for access in declared if access.is_write)[1])

        def after(contents):
            memory[:] = contents
            CALLS[case](*tensors)
            return memory.view(np.uint8).copy()

        for trial in np.arange(16).tolist():
            contents = rng.uniform(1, 2, len(memory)).astype(np.float32) * 2 ** (trial % 4 * 2)
            contents *= rng.choice(np.float32([-1, 1]), len(memory))
            usual = after(contents)
            written.update(np.flatnonzero(usual != contents.view(np.uint8)).tolist())
            for word in set(np.arange(len(memory)).tolist()) - read if trial < 2 or case == "select" else ():
                for value in -999.123, 999.321:
                    changed = contents.copy()
                    changed[word] = value
                    if (after(changed)[outputs] != usual[outputs]).any():
                        read.add(word)

    run_clean(body, *np.ones((3, WORDS), np.float32))
    assert written == words_of(access for access in declared if access.is_write)[1]
    assert read == words_of(access for access in declared if not access.is_write)[0]
