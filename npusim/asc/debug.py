"""Printing from a kernel. These calls only look: they order nothing and take no cycles, so they hide no race."""

from __future__ import annotations

import math
import re
import sys
from operator import index
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from npusim.asc.scalars import plain
from npusim.asc.shapes import ShapeInfo
from npusim.dtypes import Array
from npusim.machine.core import running
from npusim.machine.gm import GlobalPointer
from npusim.machine.lanes import BLOCK
from npusim.machine.ub import Place
from npusim.report.faults import Fault, Label, plural

__all__ = ["dump_acc_chk_point", "dump_tensor", "printf"]

_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", '"': '"'}
_CONVERSION = re.compile(r"%([-+ #0]*\d*(?:\.\d+)?)(?:hh?|ll?|z)?([%a-zA-Z])")


def _convert(flags: str, letter: str, value: Any) -> str:
    if letter == "s":
        return f"%{flags}s" % (value,)
    number = plain(value)
    if letter in "feEgG":
        return f"%{flags}{letter}" % number
    if letter not in "diuxXopc":
        raise ValueError(f"printf has no conversion %{letter}")
    if isinstance(number, float):
        raise TypeError(f"printf's %{letter} takes an integer, but it is given the float {number}: use %f")
    if letter in "uxXop" and number < 0:
        number += 1 << max(value.dtype.bitwidth if hasattr(value, "raw") else 0, 32)
    return (f"%#{flags}x" if letter == "p" else f"%{flags}{letter}") % number


def printf(desc: str, *params: Any) -> None:
    """C's printf, to standard output. pyasc pastes the format into C++ source, so it may spell out its escapes."""
    desc = re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), desc)
    wanted = sum(letter != "%" for _, letter in _CONVERSION.findall(desc))
    if wanted != len(params):
        raise TypeError(f"the format {desc!r} takes {plural(wanted, 'value')}, but printf is given {len(params)}")
    values = iter(params)
    sys.stdout.write(
        _CONVERSION.sub(lambda found: "%" if found[2] == "%" else _convert(found[1], found[2], next(values)), desc)
    )


def _peek(tensor: Any, count: int, frame: FrameType) -> tuple[Array, Array]:
    """The first `count` elements, or as many as there are, and which of them are undefined."""
    core, size = running.core, tensor.dtype.size
    marks: Array | None
    if isinstance(tensor, GlobalPointer):
        allocation = tensor.window.allocation
        data, marks, start, first, end = allocation.bytes, allocation.marks, tensor.offset, 0, allocation.size
    else:
        place: Place = tensor.place
        data, marks = (np.frombuffer(plane, np.uint8) for plane in (core.ub.data, core.ub.undefined))
        start, first, end = place.address, place.buffer.address, place.buffer.end
    room = (end - start) // size if first <= start <= end else 0
    if not 0 <= count <= room:
        labels = [Label(core.cache.site(frame), f"{plural(room, 'element')} from there to the end")]
        message = f"a dump of {plural(count, 'element')} reaches outside its tensor"
        core.fault(Fault("out-of-bounds", "dump", message, labels, "dump fewer elements", severity="warning"))
        count = room if count > 0 else 0
    part = slice(start, start + count * size)
    undefined: Any = np.zeros(count, bool) if marks is None else marks[part].reshape(count, size).any(axis=1)
    if isinstance(tensor, GlobalPointer) and allocation.fresh:
        undefined |= allocation.fresh.at(allocation.offset + np.arange(part.start, part.stop, size))
    return data[part].view(tensor.dtype.numpy), undefined


def _texts(tensor: Any, count: int, frame: FrameType) -> list[str]:
    values, undefined = _peek(tensor, count, frame)
    numbers = [f"{value:f}" for value in values.astype(float)] if tensor.dtype.is_float() else map(str, values.tolist())
    return ["?" if is_undefined else text for text, is_undefined in zip(numbers, undefined, strict=True)]


def _nested(texts: list[str], dims: tuple[int, ...]) -> str:
    if len(dims) < 2:
        return f"[{', '.join(texts)}]"
    step = math.prod(dims[1:])
    return "[" + ",\n".join(_nested(texts[n * step : (n + 1) * step], dims[1:]) for n in range(dims[0])) + "]"


def _dump(tensor: Any, desc: Any, count: Any, dims: tuple[int, ...], frame: FrameType) -> None:
    is_global = isinstance(tensor, GlobalPointer)
    if not is_global and not hasattr(tensor, "place"):
        raise TypeError(f"a dump takes a LocalTensor or a GlobalTensor, not {type(tensor).__name__}")
    texts = _texts(tensor, index(count), frame)
    address = tensor.window.allocation.address + tensor.offset if is_global else tensor.place.address
    if dims:
        texts = (texts + ["-"] * math.prod(dims))[: math.prod(dims)]
    print(
        f"DumpTensor: desc={index(desc)}, addr={address:x}, data_type={tensor.dtype}, "
        f"position={'GM' if is_global else 'UB'}, dump_size={index(count)}\n{_nested(texts, dims)}"
    )


def dump_tensor(tensor: Any, desc: Any, dump_size: Any, shape_info: ShapeInfo | None = None) -> None:
    """Print `dump_size` elements under the label `desc`. An undefined element shows as `?`."""
    _dump(tensor, desc, dump_size, shape_info.dims if shape_info else (), sys._getframe(1))


def dump_acc_chk_point(tensor: Any, index: Any, count_off: Any, dump_size: Any) -> None:
    """`dump_tensor` from element `count_off`."""
    _dump(tensor[count_off], index, dump_size, (), sys._getframe(1))


def print_blocks(tensor: Any, count: int, frame: FrameType) -> None:
    """One line per 32-byte block."""
    texts, step = _texts(tensor, count, frame), BLOCK // tensor.dtype.size
    for first in range(0, len(texts), step):
        print(f"{first // step:04} : {' '.join(texts[first : first + step])}")


def save(tensor: Any, file_name: str, frame: FrameType) -> None:
    Path(file_name).write_bytes(_peek(tensor, index(tensor.get_size()), frame)[0].tobytes())
