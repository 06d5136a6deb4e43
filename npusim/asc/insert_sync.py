"""pyasc's option `insert_sync`: the compiler erases a kernel's own syncs and puts in all that it needs.

Such a kernel is modelled as fully ordered: each instruction finishes before the next one starts.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from npusim.asc.queues import TQueBind
from npusim.asc.tensors import LocalTensor
from npusim.machine import log
from npusim.machine.core import Core, Detour
from npusim.report.faults import Fault
from npusim.report.source import Site

_ERASED_CALLS = frozenset({"SetFlag", "WaitFlag", "PipeBarrier"})
_ERASED_RULES = frozenset({"set twice", "stolen", "reserved id"})


def uses_automatic_tensors(function: Callable[..., Any], seen: frozenset[Any] = frozenset()) -> bool:
    """Whether a kernel, or a jit function that it calls by name, has a LocalTensorAuto. That turns the option on."""
    plain = inspect.unwrap(function)
    if "LocalTensorAuto" in plain.__code__.co_names:
        return True
    named = [plain.__globals__.get(name) for name in plain.__code__.co_names]
    for cell in plain.__closure__ or ():
        with suppress(ValueError):  # The cell is still empty.
            named.append(cell.cell_contents)
    seen |= {function}
    callees = [callee for callee in named if type(callee) is type(function) and callee not in seen]
    return any(uses_automatic_tensors(callee, seen) for callee in callees)


class _NeverRaised(dict[int, list[Site]]):
    def setdefault(self, flag: int, sites: Any = None) -> Any:
        return sites


class OrderedCore(Core):
    """What a core becomes for such a kernel. Other kernels pay nothing for it."""

    @staticmethod
    def convert(core: Core) -> None:
        if not isinstance(core, OrderedCore) and core.stalls is None:
            core.__class__ = OrderedCore
            assert isinstance(core, OrderedCore)
            core.sink, core.raised = Detour(core._emit_in_order), _NeverRaised()

    def _emit_in_order(self, row: int) -> None:
        table, rows = self.cache.table, self.log
        op = table.op_of(row)
        if op.name in _ERASED_CALLS:
            return
        if op.kind != log.EXECUTE or not (op.accesses or op.gm):
            rows.append(row)
            return
        drain = self.cache.control_op("InsertSync", op.site, log.DRAIN).row
        is_drained = rows and table.op_of(rows[-1]).kind == log.DRAIN  # Scalar accesses to UB bypass the sink.
        rows.extend((row, drain) if is_drained else (drain, row, drain))

    def stall(self, flag: int) -> None:
        """An erased wait holds nothing up."""

    def fault(self, fault: Fault) -> None:
        if fault.kind != "flag-misuse" or fault.rule not in _ERASED_RULES:
            super().fault(fault)


def erase_queue_syncs(queue: TQueBind) -> None:
    """EnQue does nothing, and DeQue gives the tensor that the queue allocated last."""

    def deque(dtype: Any = None, *_: Any, tensor: Any = None, **__: Any) -> LocalTensor:
        for slot in queue.slots:
            if slot.successor is queue._next and slot.state:
                return slot.hand_out(dtype or tensor)
        raise RuntimeError("with insert_sync, `deque` gives the tensor of the queue's last `alloc_tensor`; it has none")

    vars(queue).update(enque=lambda *_, **__: None, deque=deque)
