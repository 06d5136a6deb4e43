"""Runs one call on a known image of UB, and holds it against a byte-by-byte account of what it should move."""

import json
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from npusim import asc
from npusim.machine import log
from npusim.machine.core import running
from support import SHARED, kinds, local, run

# The image has four regions, each a buffer of its own.
REGION = 16384
A, B, C, D = range(0, 4 * REGION, REGION)

seeds = st.integers(0, 2**32 - 1)
moved_types = st.sampled_from([asc.float16, asc.bfloat16, asc.int16, asc.float32, asc.uint32])


def tensor(address, dtype):
    start = address // REGION * REGION
    return local(start, REGION // dtype.size, dtype)[(address - start) // dtype.size :]


class Image:
    """Random bytes, of which some have undefined bits."""

    def __init__(self, seed, share_undefined=0.02):
        self.rng = np.random.default_rng(seed)
        self.data = self.rng.integers(0, 256, 4 * REGION, np.uint8)
        self.undefined = self.data[::-1] * (self.rng.random(4 * REGION) < share_undefined * (seed % 2))

    def put(self, address, values):
        self.data[address : address + values.nbytes] = values.ravel().view(np.uint8)
        self.undefined[address : address + values.nbytes] = 0

    def get(self, address, dtype, count):
        return self.data[address : address + count * dtype.size].view(dtype.numpy)


class Outcome(NamedTuple):
    data: np.ndarray
    undefined: np.ndarray
    reads: set
    writes: set
    result: object
    kinds: list

    get = Image.get


def probe(image, call, *arrays, chip=None):
    """The state after `call(*global_tensors)`, and the bytes of UB that the log says it touched."""
    seen = []

    def body(*tensors):
        core, size = running.core, len(image.data)
        core.ub.data[:size], core.ub.undefined[:size] = image.data.tobytes(), image.undefined.tobytes()
        core.ub.has_origins = True
        first, touched = len(core.log), (set(), set())
        result = call(*tensors)
        table = core.cache.table
        for op in map(table.op_of, core.log[first:]):
            for access in table.accesses.array[op.first_access : op.first_access + len(op.accesses)]:
                runs = table.runs.array[access[log.FIRST_RUN] : access[log.END_RUN]].tolist()
                for lo, hi in runs or [(access[log.LO], access[log.HI])]:
                    touched[access[log.IS_WRITE]].update(range(lo, hi))
        seen.extend([*(np.array(plane[:size]) for plane in (core.ub.data, core.ub.undefined)), *touched, result])

    report = run(body, *arrays, chip=chip)
    return Outcome(*seen, kinds(report))


def span(address, size):
    return set(range(address, address + size))


def spans(addresses, size):
    return {address + n for address in addresses for n in range(size)}


def assert_moves(image, outcome, moves, size, also_reads=(), scratch=()):
    """`moves` are (destination, source) addresses of `size` bytes each, in order. Nothing else may change."""
    assert outcome.kinds == []
    data, undefined = image.data.copy(), image.undefined.copy()
    for dst, src in moves:
        data[dst : dst + size], undefined[dst : dst + size] = (
            image.data[src : src + size],
            image.undefined[src : src + size],
        )
    undefined[list(scratch)] = 255
    np.testing.assert_array_equal(outcome.data, data)
    np.testing.assert_array_equal(outcome.undefined, undefined)
    assert outcome.writes == spans((dst for dst, _ in moves), size) | set(scratch)
    assert outcome.reads == spans((src for _, src in moves), size) | set(also_reads)


@st.composite
def masks(draw, dtype):
    """A mask argument of either kind, and the lanes that it enables."""
    width = 256 // dtype.size
    if draw(st.booleans()):
        count = draw(st.integers(1, width))
        return count, list(range(count))
    bits = draw(st.integers(1, 2**width - 1))
    return [bits % 2**64, bits >> 64], [lane for lane in range(width) if bits >> lane & 1]


def lane_at(base, size, repeat, lane, block_stride=1, repeat_stride=8):
    block, within = divmod(lane * size, 32)
    return base + 32 * (repeat * repeat_stride + block * block_stride) + within


def worked(api):
    document = json.loads((SHARED / "spec" / "worked-values.json").read_text(encoding="utf-8"))
    entries = [entry for entry in document if entry["api"] == api]
    assert entries
    return entries
