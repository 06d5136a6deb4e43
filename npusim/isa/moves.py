"""What the instructions share that move elements about and leave their bits alone."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from npusim.dtypes import Array, DataType
from npusim.isa.decoder import Decoder
from npusim.isa.step import Step
from npusim.machine.lanes import BLOCK, REPEAT, Lanes
from npusim.machine.ub import Place

# The types that most of these take on the 910b.
TYPES = "int16 uint16 int32 uint32 float16 bfloat16 float32"
BLOCKS_PER_REPEAT = REPEAT // BLOCK
MOST_STRIDE = 65535
# The vendor's library has its own code for each architecture, and some calls behave differently there.
ARCH_310P, ARCH_950 = 2002, 3510


def moved_type(decoder: Decoder, *sources: str, variant: str = "") -> DataType:
    dtype = decoder.same_type("dst", *sources)
    decoder.require_types(sources[0], dtype, variant=variant)
    return dtype


def require_type(decoder: Decoder, name: str, wanted: DataType) -> None:
    """Reject an operand whose type the instruction fixes, such as a tensor of offsets, if it has another."""
    if (dtype := decoder.arguments[name].dtype) is not wanted:
        message = f"{decoder.instruction.name} needs `{name}` to be {wanted}, not {dtype}"
        decoder.reject("bad-parameter", name, message, f"{dtype}", f"use `reinterpret_cast` to view it as {wanted}")


def grid(place: Place, shape: tuple[int, ...], strides: tuple[int, ...]) -> Lanes:
    """Evenly spaced elements of a tensor. The strides count elements."""
    return Lanes(place.address, place.dtype.numpy, shape, tuple(stride * place.dtype.size for stride in strides))


def block_grid(place: Place, repeats: int, block_stride: int, repeat_stride: int) -> Lanes:
    """Whole repeats of a destination, of shape (repeats, blocks, lanes)."""
    lanes = BLOCK // place.dtype.size
    return last_wins(grid(place, (repeats, BLOCKS_PER_REPEAT, lanes), (repeat_stride * lanes, block_stride * lanes, 1)))


def picked(lanes: Lanes, which: Array | slice = slice(None)) -> Lanes:
    return Lanes.indexed(lanes.address, lanes.dtype, (lanes.addresses()[which] - lanes.address) // lanes.dtype.itemsize)


def has_repeats(lanes: Lanes) -> bool:
    """Whether some element is among the lanes twice."""
    return bool(np.diff(lanes.footprint.as_runs()).sum() < lanes.count * lanes.dtype.itemsize)


def last_wins(lanes: Lanes) -> Lanes:
    """Where lanes overwrite one another, only an indexed store promises that the last one wins."""
    return picked(lanes) if lanes.index is None and has_repeats(lanes) else lanes


def unchanged(marks: Array) -> Array:
    return marks


def mover(data: bytearray, target: Lanes, source: Lanes) -> Callable[..., None]:
    """A function that copies the source's lanes to the target's, whose shape they broadcast to."""
    (out, stores), (values, loads) = target.as_bits().window(data), source.as_bits().window(data)

    def move(_: object = None) -> None:
        out[stores] = values[loads]

    return move


def move_step(decoder: Decoder, target: Lanes, source: Lanes, cycles: int) -> Step:
    """Finish an instruction that copies its one declared source to its one destination."""
    return decoder.step(mover(decoder.data, target, source), cycles, unchanged)
