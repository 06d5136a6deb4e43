"""Declaring an instruction, and the function through which kernels call it.

An instruction has one decoding function per overload. Decoding validates the operands and gives a step, which is kept
under the call's site and operands. The next such call is a look-up and `step.issue`.
"""

from __future__ import annotations

import copy
import inspect
import sys
import typing
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import repeat
from types import FrameType, NoneType, UnionType
from typing import Any, NamedTuple

import numpy as np

from npusim.isa.decoder import Decoder, Instruction, Rejected
from npusim.isa.step import Step
from npusim.machine.core import Core, running
from npusim.machine.gm import GlobalPlace
from npusim.machine.log import FENCE, V
from npusim.machine.ub import Place
from npusim.report.source import Param

INSTRUCTIONS: dict[str, Instruction] = {}
DSL_FUNCTIONS: dict[str, Callable[..., None]] = {}

_PLAIN_TYPES = {int, bool, float, Place, GlobalPlace}
_RAW = repeat("raw")
_USER_TYPE_NAMES = {Place: "LocalTensor", GlobalPlace: "GlobalTensor", tuple: "list", NoneType: "None"}


def declare(
    name: str,
    dsl_name: str,
    overloads: Sequence[Callable[..., Step]],
    types: str = "",
    *,
    pipe: int = V,
    cost: str = "simple",
    is_exact: bool = True,
    scalar: Param | None = None,
) -> None:
    """Register an instruction, which makes it the function `asc.<dsl_name>`.

    types: what the 910b supports, such as "float16 float32 float16->float32"; other chips' files list differences.
    cost: the row of the chip's `timing.vector` table.
    scalar: an operand that is a plain number. Its value is no part of the decoding: the step gets it at run time.
    """
    instruction = Instruction(name, dsl_name, tuple(overloads), tuple(types.split()), pipe, cost, is_exact, scalar)
    INSTRUCTIONS[dsl_name] = instruction
    get_frame = sys._getframe
    spelled_out = (3, 4) if scalar is None else (4,) if scalar.position == 2 else ()

    def call(*args: Any, **kwargs: Any) -> None:
        frame, core = get_frame(1), running.core
        # One number for the site: a code object's bytecode lies inside it, so no two sites have the same sum.
        site = id(frame.f_code) + frame.f_lasti
        # Tensors and typed scalars have an attribute `raw` that stands for them in the key. The commonest calls
        # are spelled out, which takes a third of the time.
        key: Any
        try:
            if kwargs or len(args) not in spelled_out:
                args += tuple(kwargs.values())
                key = call, site, core.mode, *_operands(args, kwargs, scalar), *kwargs
            elif len(args) == 3:
                a, b, c = args
                key = call, site, core.mode, getattr(a, "raw", a), getattr(b, "raw", b), getattr(c, "raw", c)
            else:
                a, b, c, d = args
                if type(c := getattr(c, "raw", c)) is not Place and scalar:
                    c = 0
                key = call, site, core.mode, getattr(a, "raw", a), getattr(b, "raw", b), c, getattr(d, "raw", d)
            step = core.ready.get(key)
        except TypeError:  # A list among the arguments.
            key = call, site, core.mode, *_plain(_operands(args, kwargs, scalar)), *kwargs
            step = core.ready.get(key)
        if step is None:
            _issue_carefully(core, instruction, key, frame, args, list(kwargs))
        else:
            step.issue(core, args[step.operand] if args else None)

    call.__name__ = call.__qualname__ = dsl_name
    call.__doc__ = f"{name}. See docs/instructions.md."
    DSL_FUNCTIONS[dsl_name] = call


def issue_from(frame: FrameType, dsl_name: str, *args: Any, **kwargs: Any) -> None:
    """Issue an instruction as if `frame` had called it. For the calls that wrap one."""
    core, values = running.core, (*args, *kwargs.values())
    key = dsl_name, id(frame.f_code), frame.f_lasti, core.mode, _plain(values), *kwargs
    _issue_carefully(core, INSTRUCTIONS[dsl_name], key, frame, values, list(kwargs))


def _operands(args: tuple[Any, ...], keywords: dict[str, Any], scalar: Param | None) -> list[Any]:
    """What stands for each argument in a key. `args` ends with the keyword arguments' values."""
    operands = [*map(getattr, args, _RAW, args)]
    if scalar:
        at = len(args) - len(keywords) + [*keywords].index(scalar.name) if scalar.name in keywords else scalar.position
        if at < len(args) and type(operands[at]) is not Place:
            operands[at] = 0
    return operands


def _plain(value: Any) -> Any:
    """The value with typed scalars, tensors and lists replaced all the way down."""
    value = getattr(value, "raw", value)
    if type(value) in _PLAIN_TYPES:
        return value
    if isinstance(value, list | tuple):
        return tuple.__new__(tuple if isinstance(value, list) else type(value), map(_plain, value))
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, Hashable):
        raise TypeError(f"an instruction cannot take a {type(value).__name__}; its operands are tensors and numbers")
    return value


def _issue_carefully(
    core: Core, instruction: Instruction, key: Hashable, frame: FrameType, args: tuple[Any, ...], keywords: list[str]
) -> None:
    """The way of a call that is new, has faults, or meets a stalled pipe."""
    step = core.cache.steps.get(key)
    if step is None:
        step = _decode(core, instruction, frame, [*map(_plain, args)], keywords)
        core.cache.remember(key, step, is_ready=not step.faults)
    for fault in step.faults:
        core.fault(fault)
    operand = args[step.operand] if args else None
    if core.stalls is None:
        step.issue(core, operand)
        return
    if core.stalls.pipes[step.op.pipe] and any(core.cache.table.op_of(row).kind == FENCE for row in step.rows):
        core.hang(step.op.site)
    core.submit(step.op, partial(_issue_late, core, step, copy.copy(operand)))
    core.mode = step.next_mode


def _issue_late(core: Core, step: Step, operand: Any) -> None:
    mode = core.mode
    step.issue(core, operand)
    core.mode = mode


class _Overload(NamedTuple):
    names: list[str]
    defaults: dict[str, Any]
    classes: dict[str, tuple[type, ...]]

    def bind(self, values: list[Any], keywords: list[str]) -> dict[str, Any] | None:
        positional = len(values) - len(keywords)
        bound = dict(zip([*self.names[:positional], *keywords], values, strict=False))
        fits = len(bound) == len(values) and all(isinstance(bound[name], self.classes.get(name, ())) for name in bound)
        return bound if fits and len(self.defaults | bound) == len(self.names) else None

    def __str__(self) -> str:
        return ", ".join(
            f"{name}={self.defaults[name]!r}" if name in self.defaults else f"{name}: {_union_name(self.classes[name])}"
            for name in self.names
        )


def _union_name(kinds: tuple[type, ...]) -> str:
    """It goes without saying that an int will do for a float or a bool."""
    shown = (kind for kind in kinds if kind is not int or {float, bool}.isdisjoint(kinds))
    return " | ".join(dict.fromkeys(map(_type_name, shown)))


def _type_name(kind: type) -> str:
    return _USER_TYPE_NAMES.get(kind, kind.__name__)


@cache
def signature(overload: Callable[..., Step]) -> _Overload:
    parameters = list(inspect.signature(overload, eval_str=True).parameters.values())[1:]
    classes = {}
    for parameter in parameters:
        hint = parameter.annotation
        options = [typing.get_origin(one) or one for one in (hint.__args__ if isinstance(hint, UnionType) else [hint])]
        classes[parameter.name] = (*options, int) if float in options or bool in options else tuple(options)
    defaults = {
        parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
    }
    return _Overload(list(classes), defaults, classes)


def _decode(core: Core, instruction: Instruction, frame: FrameType, values: list[Any], keywords: list[str]) -> Step:
    for overload in instruction.overloads:
        bound = signature(overload).bind(values, keywords)
        if bound is None:
            continue
        decoder = Decoder(core.cache, instruction, core.cache.site(frame), core.mode, signature(overload).names, bound)
        try:
            decoder.require_instruction()
            step = overload(decoder, **bound)
        except Rejected:
            step = decoder.nothing()
        if step.operand_name in bound:
            step.operand = list(bound).index(step.operand_name)
        return step
    if None in values:
        raise TypeError(
            f"{instruction.dsl_name} got None or a tensor with no memory: "
            "call `set_global_buffer` on a GlobalTensor, and take a LocalTensor from a queue or a TBuf"
        )
    names = [""] * (len(values) - len(keywords)) + [f"{keyword}=" for keyword in keywords]
    given = ", ".join(name + _type_name(type(value)) for name, value in zip(names, values, strict=True))
    forms = "".join(f"\n  {instruction.dsl_name}({signature(overload)})" for overload in instruction.overloads)
    raise TypeError(f"no form of {instruction.dsl_name} takes ({given}); its forms are:{forms}")
