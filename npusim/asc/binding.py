"""The one way for a kernel of any kind to go on a stream.

    binding = Binding(arguments, stream)    # all arguments by name; the stream may be None
    binding.pointers                        # name -> GlobalAddress, for those that are host or device arrays
    binding.allocations                     # the Allocations behind them, by ascending address
    binding.device                          # for its chip, time limit and `trace_room`

    def run() -> Outcome:                   # npusim.machine.tasks
        ...                                 # execute on `allocation.bytes`
        return Outcome(report, time_us, cores, uses)

    binding.launch(name, host_site(sys._getframe()), run)

`run` is called once the stream's earlier waits are met, which is usually at once. Only while it runs are an
allocation's shadows valid (`fresh` and `marks`; see Allocation). Two allocations may share bytes: see `aliases`.
Its report holds its own findings and its LaunchSummary, and `uses` say what it did to the allocations that have a
`region`. The device does the rest: races between streams, freed memory, simulated time, the device's report, raising.
For memory with a `region`, it also reports undefined bytes when the host gets them.

A launch with device arrays only is asynchronous. With any host array, or no array and no stream, the host waits.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from npusim.asc.arguments import HostMemory, element_type, host_array
from npusim.asc.chip_names import check_names
from npusim.asc.tensors import GlobalAddress
from npusim.device import Device, current_device, entered_device
from npusim.errors import InputError
from npusim.machine.codes import AclError, Code
from npusim.machine.gm import FIRST_ADDRESS, Allocation
from npusim.machine.log import ARG_MASK
from npusim.machine.memory import Region
from npusim.machine.streams import Queue, Task
from npusim.machine.tasks import Outcome
from npusim.report.source import Site


class ArrayHandle:
    """What a launch needs to know of the runtime's arrays."""

    device: Device
    region: Region
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class StreamHandle:
    device: Device
    queue: Queue


def check_device(device: Device, handle: ArrayHandle | StreamHandle, what: str) -> None:
    if handle.device is not device:
        code = Code.STREAM_CONTEXT if isinstance(handle, StreamHandle) else Code.INVALID_VALUE
        raise AclError(code, f"{what} belongs to another device; create it inside the same `with npusim.Device(...)`")


class Binding:
    def __init__(self, arguments: Mapping[str, Any], stream: Any = None, unseen: Collection[str] = ()) -> None:
        """`unseen` names host arrays that were made for this launch, for which the host need not wait."""
        lasting = {name: value for name, value in arguments.items() if isinstance(value, ArrayHandle)}
        arrays = {name: array for name, value in arguments.items() if (array := host_array(value)) is not None}
        handles: dict[str, ArrayHandle | StreamHandle] = {f"`{name}`": array for name, array in lasting.items()}
        if isinstance(stream, StreamHandle):
            handles["the stream"] = stream
        elif stream and lasting:
            raise TypeError(f"a kernel is launched on a Stream of npusim.runtime, not on a {type(stream).__name__}")
        self.device = entered_device() or next((handle.device for handle in handles.values()), current_device())
        check_names(self.device.chip)
        for what, handle in handles.items():
            check_device(self.device, handle, what)
        self._queue = stream.queue if isinstance(stream, StreamHandle) else self.device.dispatcher.default
        self._is_synchronous = not handles or any(name not in unseen for name in arrays)
        self._host = HostMemory(arrays)
        self.allocations, self.pointers = self._host.allocations, self._host.pointers
        for name, value in lasting.items():
            self._add(name, value)
        if self.allocations and self.allocations[-1].next_address > ARG_MASK:
            raise InputError("the arrays of one launch must be under 900 GiB in all")

    def _add(self, name: str, array: ArrayHandle) -> None:
        if array.region.memory.is_host:
            raise TypeError(f"`{name}` is pinned host memory; copy it to a device array for the kernel")
        dtype = element_type(name, array.dtype)
        base = self.allocations[-1].next_address if self.allocations else FIRST_ADDRESS
        self.allocations.append(Allocation.of_region(name, base, array.region, dtype))
        self.pointers[name] = GlobalAddress(self.allocations[-1], dtype)

    def launch(self, name: str, site: Site, run: Callable[[], Outcome]) -> None:
        __tracebackhide__ = True

        def run_and_copy_back() -> Outcome:
            outcome = run()
            try:
                if not outcome.error:
                    self._host.copy_back()
            except InputError as error:
                outcome.error = error
            return outcome

        dispatcher, task = self.device.dispatcher, Task(name, site, run_and_copy_back, self.allocations)
        if self._is_synchronous:
            dispatcher.perform(self._queue, task)
        else:
            dispatcher.submit(self._queue, task)
