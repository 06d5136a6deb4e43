"""A lane-by-lane model of masks and strides, and exact rounding. It shares no code with the simulator."""

import math
import random
import zlib
from fractions import Fraction

import numpy as np

from npusim import asc
from support import kinds, run_in_ub

FORMS = "count", "continuous", "bitwise", "counter", "preset"
# Bits of precision, and the exponents of the smallest and largest normal numbers.
FORMATS = {"float16": (11, -14, 15), "bfloat16": (8, -126, 127), "float32": (24, -126, 127)}
ROOM = 4096


def seeded(*keys):
    return random.Random(zlib.crc32(repr(keys).encode()))


def numpy_type(name):
    return asc.DataType(name).numpy


def limits(name):
    return int(np.iinfo(name).min), int(np.iinfo(name).max)


def to_whole(value, mode):
    low = math.floor(value)
    if low == value:
        return low
    inward, outward = (low, low + 1) if value > 0 else (low + 1, low)
    nearest = low if value - low < Fraction(1, 2) else low + 1
    is_tie, odd, even = value - low == Fraction(1, 2), low | 1, low + low % 2
    rint = even if is_tie else nearest
    choices = {"NONE": rint, "RINT": rint, "FLOOR": low, "CEIL": low + 1, "TRUNC": inward, "ODD": odd}
    return (choices | {"ROUND": outward if is_tie else nearest})[mode]


def rounded(value, name, mode="RINT"):
    """An exact number as an element of the type: floats round, and integers wrap."""
    if name not in FORMATS:
        lowest, highest = limits(name)
        return (value - lowest) % (highest - lowest + 1) + lowest
    if not value or not math.isfinite(value):
        return float(value)
    precision, smallest, largest = FORMATS[name]
    value = Fraction(value)
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, smallest) - precision + 1)
    result = to_whole(value / unit, mode) * unit
    return math.copysign(math.inf if abs(result) >= 2 ** (largest + 1) else result, value)


def exact(element):
    return int(element) if isinstance(element, np.integer) else Fraction(float(element))


def filled(rng, name, size=ROOM):
    """`size` bytes of random elements, none of them zero."""
    dtype, generator = numpy_type(name), np.random.default_rng(rng.getrandbits(32))
    count = size // dtype.itemsize
    if "int" not in name:
        return (generator.uniform(0.25, 9, count) * generator.choice([-1, 1], count)).astype(np.float32).astype(dtype)
    values = generator.integers(*limits(name), count, dtype, endpoint=True)
    return np.where(values == 0, dtype.type(1), values)


def assert_same(got, expected):
    """Equal bits, except that any NaN matches any other."""
    expected = np.array(expected, got.dtype)
    differ = (got.view(f"u{got.itemsize}") != expected.view(f"u{got.itemsize}")) & ~(
        (got != got) & (expected != expected)
    )
    assert not differ.any(), f"at {np.flatnonzero(differ)[:5]}: {got[differ][:5]} for {expected[differ][:5]}"


def run_clean(body, *arrays, **options):
    report = run_in_ub(body, *arrays, **options)
    assert not kinds(report), str(report)


class Shape:
    """A random call in one of FORMS, over operands with these element sizes, the destination's first."""

    def __init__(self, rng, form, *sizes):
        self.form, self.sizes, self.width = form, sizes, 256 // max(sizes)
        self.repeats = rng.randint(1, 3)
        self.blocks = [1 if form == "count" else rng.choice([1, 1, 2] + [0] * bool(n)) for n in range(len(sizes))]
        self.pitches = [self.width * size // 32 for size in sizes]
        if form != "count":
            self.pitches = [rng.choice([pitch, 16, 17, 0]) for pitch in self.pitches]
        if form in ("count", "counter"):
            self.mask = rng.randint(1, 3 * self.width)
            self.lanes = [divmod(n, self.width) for n in range(self.mask)]
            return
        if form == "continuous":
            self.mask = rng.choice([self.width, rng.randint(1, self.width)])
            bits = (1 << self.mask) - 1
        else:
            bits = rng.getrandbits(self.width) & ~(0xFFFF << 16) | 2
            self.mask = [bits % 2**64, bits >> 64]
        self.lanes = [(r, lane) for r in range(self.repeats) for lane in range(self.width) if bits >> lane & 1]

    def at(self, operand, repeat, lane):
        per_block = 32 // self.sizes[operand]
        block = repeat * self.pitches[operand] + lane // per_block * self.blocks[operand]
        return block * per_block + lane % per_block

    def params(self):
        return (asc.UnaryRepeatParams if len(self.sizes) == 2 else asc.BinaryRepeatParams)(*self.blocks, *self.pitches)

    def call(self, function, *operands, repeats="repeat_times", strides=None, **keywords):
        if self.form == "count":
            function(*operands, count=self.mask, **keywords)
            return
        keywords |= {"mask": self.mask, repeats: self.repeats, **(strides or {"repeat_params": self.params()})}
        if self.form == "counter":
            asc.set_mask_count()
        if self.form == "preset":
            asc.set_vector_mask(*self.mask[::-1], dtype=asc.half, mode=asc.MaskMode.NORMAL)
            keywords |= {"mask": 0, "is_set_mask": False}
        function(*operands, **keywords)
        asc.set_mask_norm()

    def expected(self, meaning, dst, *sources):
        """`dst` after `meaning(old, *source elements)` has given each lane in turn."""
        result = dst.copy()
        for lane in self.lanes:
            values = [exact(array[self.at(n, *lane)]) for n, array in enumerate([result, *sources])]
            result[self.at(0, *lane)] = meaning(*values)
        return result


def stored_kinds(body, dtype, chip=None):
    """The findings when `body(out, known, unknown)` fills `out` from a tensor of ones and one never written."""

    def kernel(out, known):
        body(out, known, asc.LocalTensor(known.dtype, asc.TPosition.VECCALC, 8192, 256))

    return kinds(run_in_ub(kernel, np.zeros(256, dtype), np.ones(256, dtype), chip=chip))
