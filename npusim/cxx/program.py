"""A whole program: its `main` runs here, and its aclrt calls and launches go to the runtime."""

from __future__ import annotations

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np

from npusim import runtime
from npusim.asc.binding import Binding
from npusim.cxx.addresses import AddressSpace
from npusim.cxx.block import Block
from npusim.cxx.build import Options, build, including
from npusim.cxx.capture import Graph
from npusim.cxx.crashes import Crashes
from npusim.cxx.library import Library, open_library, site_of
from npusim.device import check_blocks, current_device
from npusim.errors import InputError, NotModelledError
from npusim.machine.gm import Allocation
from npusim.machine.tasks import Outcome
from npusim.report.faults import Collector, Fault, Label
from npusim.report.findings import Kind, Severity
from npusim.report.source import Site
from npusim.runtime import AclError, Code, DeviceArray

DEVICE_ADDRESSES = 1 << 41
_START = """
#include <cstdlib>
extern "C" int main(int, char**) __attribute__((weak));
extern "C" void npusim_main(char** arguments) {
    int count = 0;
    while (arguments[count]) count++;
    if (&main) exit(main(count, arguments));
}
"""
T = TypeVar("T")


class Host(Crashes):
    """Answers the requests of acl.h."""

    subject, tensors, stores = "the program", None, ()

    def __init__(self, library: Library) -> None:
        self.library, self.space, self.device = library, AddressSpace(DEVICE_ADDRESSES), current_device()
        self.objects: list[Any] = [None]
        self._live: dict[DeviceArray, None] = {}
        self._host_blocks: dict[int, Any] = {}
        self._captures: dict[int, Graph] = {}
        self._error = ctypes.create_string_buffer(b"")
        self._soc_name = ctypes.create_string_buffer(self.device.chip.soc_name.encode())
        self._last_launch = time.process_time()

    def keep(self, value: Any) -> int:
        self.objects.append(value)
        return len(self.objects) - 1

    def _object(self, handle: int, kind: type[T]) -> T:
        value = self.objects[handle] if handle < len(self.objects) else None
        if not isinstance(value, kind):
            raise AclError(Code.INVALID_VALUE, f"{handle:#x} is no {kind.__name__.lower()}")
        return value

    def stream(self, handle: int) -> runtime.Stream:
        return self._object(handle, runtime.Stream) if handle else runtime.default_stream()

    def event(self, handle: int) -> runtime.Event:
        return self._object(handle, runtime.Event)

    def graph(self, handle: int) -> Graph:
        return self._object(handle, Graph)

    def queue(self, stream: int, action: Callable[..., Any], *arguments: Any) -> None:
        """Do something on a stream, unless a capture takes it."""
        if not any(graph.takes(stream, action, arguments) for graph in self._captures.values()):
            action(*arguments, stream=self.stream(stream))

    def begin_capture(self, stream: int) -> None:
        self._object(stream, runtime.Stream)
        if any(stream in graph.members for graph in self._captures.values()):
            raise AclError(Code.INVALID_VALUE, "the stream is being captured already")
        self._captures[stream] = Graph(stream)

    def end_capture(self, stream: int) -> int:
        if stream not in self._captures:
            raise AclError(Code.INVALID_VALUE, "no capture has begun on this stream")
        return self.keep(self._captures.pop(stream))

    def destroy_graph(self, handle: int) -> None:
        self.graph(handle)
        self.objects[handle] = None

    def describe_graph(self, handle: int, path: str) -> None:
        steps = [
            {"stream": stream, "task": action.__name__.strip("_")} for stream, action, _ in self.graph(handle).steps
        ]
        Path(path).write_text(json.dumps(steps), encoding="utf-8")

    def check_device(self, number: int) -> None:
        if number:
            raise NotModelledError(f"device {number} is not modelled: there is one device, number 0")

    def allocate(self, size: int) -> int:
        array = runtime.empty(size, np.uint8)
        self._live[array] = None
        return self.space.add(array, size)

    def allocate_host(self, size: int) -> int:
        """C++ reads and writes it unseen, so to the checks it is ordinary host memory."""
        if not 0 < size <= self.device.dispatcher.limits.memory_size:
            raise AclError(Code.INVALID_PARAM, f"cannot allocate {size:,} bytes")
        block = np.zeros(size, np.uint8)
        self._host_blocks[block.ctypes.data] = block
        return int(block.ctypes.data)

    def free(self, address: int) -> None:
        array, offset = self.space.find(address)
        if not isinstance(array, DeviceArray) or offset:
            raise AclError(Code.INVALID_VALUE, f"{address:#x} did not come from aclrtMalloc")
        self._live.pop(array, None)
        array.free()

    def free_host(self, address: int) -> None:
        if self._host_blocks.pop(address, None) is None:
            raise AclError(Code.INVALID_VALUE, f"{address:#x} did not come from aclrtMallocHost, or is freed already")

    def bytes(self, address: int, count: int, room: int | None = None) -> Any:
        """`count` bytes of device or host memory, as an array for a copy."""
        if room is not None and count > room:
            raise AclError(Code.INVALID_PARAM, f"{count:,} bytes do not fit a destination of {room:,}")
        array, offset = self.space.find(address)
        if not isinstance(array, DeviceArray):
            blocks = self._host_blocks.items()
            array, offset = next(
                ((each, address - at) for at, each in blocks if 0 <= address - at < each.size), (None, 0)
            )
        if array is None:
            if count and not _is_mapped(address, count):
                raise AclError(Code.INVALID_PARAM, f"there are no {count:,} bytes of memory at {address:#x}")
            return np.ctypeslib.as_array((ctypes.c_uint8 * count).from_address(address or 1))
        if offset < 0 or offset + count > array.nbytes:
            message = f"bytes {offset:,} up to {offset + count:,} are outside an allocation of {array.nbytes:,}"
            raise AclError(Code.INVALID_PARAM, message)
        return array[offset : offset + count]

    def launch(self, name: str, blocks: int, stream: int, entry: int, closure: int, size: int) -> None:
        arguments = ctypes.create_string_buffer(ctypes.string_at(closure, size), size + 8)
        site = site_of(sys._getframe(1))
        try:
            check_blocks(blocks)
            self.stream(stream)
        except (InputError, AclError) as error:
            self._report(site, "bad-parameter", f"{name} is not launched: {error}", "check what is between <<< and >>>")
        else:
            self.queue(stream, self._kernel, site, name, blocks, entry, arguments)

    def _kernel(self, site: Site, name: str, blocks: int, entry: int, arguments: Any, stream: runtime.Stream) -> None:
        """It may reach any live allocation through pointers in memory, and a freed one among its arguments."""
        words = np.frombuffer(arguments.raw, np.uint64, len(arguments) // 8 - 1).tolist()
        arrays: dict[str, DeviceArray] = {}
        for array in dict.fromkeys([*(self.space.find(word)[0] for word in words), *self._live]):
            if isinstance(array, DeviceArray):
                label = array.region.memory.name.strip("`")
                arrays[f"{label} ({len(arrays)})" if label in arrays else label] = array
        binding = Binding(arrays, stream)
        allocations: dict[Hashable, Allocation] = {
            arrays[key]: each.allocation for key, each in binding.pointers.items()
        }

        def body() -> None:
            self.library.run(entry, ctypes.addressof(arguments), Block(self.space, allocations), is_kernel=True)

        def run() -> Outcome:
            outcome = self.device.run_blocks(name, site, blocks, body, binding.allocations, True)
            self._last_launch = time.process_time()
            return outcome

        sys.stdout.flush()
        self.library.native.npusim_flush()
        binding.launch(name, site, run)
        sys.stdout.flush()

    def _report(self, site: Site, kind: Kind, message: str, advice: str, severity: Severity = "error") -> None:
        findings, fault = Collector(), Fault(kind, "host", message, [Label(site, "on the host")], advice)
        fault.severity = severity
        findings.add(None, lambda: fault, None)
        self.device.publish(findings.report)

    def _stop(self, kind: Kind, message: str, advice: str) -> NoReturn:
        self._report(site_of(sys._getframe(2)), kind, message, advice)
        raise SystemExit(1)

    def fail(self, error: AclError) -> int:
        """Programs seldom look at the status, so the failure is a finding too."""
        self._error = ctypes.create_string_buffer(str(error).encode())
        site = site_of(sys._getframe(1))
        kind: Kind = "out-of-memory" if error.code is Code.OUT_OF_MEMORY else "bad-parameter"
        is_harmless = "Timeout" in site.frames[0].callee or site.frames[0].callee.startswith(
            ("aclrtFree", "aclrtDestroy")
        )
        message = f"{site.frames[0].callee} fails: {error}"
        self._report(site, kind, message, "check its arguments", "warning" if is_harmless else "error")
        return int(error.code.value)

    def recent_error(self) -> int:
        return ctypes.addressof(self._error)

    def soc_name(self) -> int:
        return ctypes.addressof(self._soc_name)

    def load(self, address: int, size: int) -> NoReturn:
        self._stop("out-of-bounds", "the host uses a pointer to device memory", "copy the bytes with aclrtMemcpy")

    store = load

    def tick(self) -> None:
        if time.process_time() - self._last_launch > self.device.time_limit:
            message = f"runaway program: the host ran for {self.device.time_limit:g} s with no launch, and was stopped"
            self._stop("deadlock", message, "check the loop; if it is only slow, raise `--time-limit SECONDS`")

    def exit(self, status: int) -> NoReturn:
        raise SystemExit(status)


def _is_mapped(address: int, count: int) -> bool:
    """msync does nothing to ordinary memory, but fails where there is none."""
    start = address - address % os.sysconf("SC_PAGESIZE")
    return not ctypes.CDLL(None).msync(ctypes.c_void_p(start), ctypes.c_size_t(address + count - start), 1)


def load_program(sources: Sequence[Path], arguments: Sequence[str], options: Options) -> Callable[[], int]:
    """Build the program, and give the function that runs it. That ends in SystemExit, as `main` ends in `exit`."""
    units = ['#include "npusim/dialect.h"\n' + including(source) for source in sources]
    library = open_library(build([*units, _START], current_device().chip, options))

    def run() -> int:
        words = [*map(os.fsencode, [str(sources[0]), *arguments])]
        argv, host = (ctypes.c_char_p * (len(words) + 1))(*words), Host(library)
        with library.active(host.space):
            library.run(library.address("npusim_main"), ctypes.addressof(argv), host, is_kernel=False)
        raise InputError(f"{sources[0]} has no `main`; to launch one of its kernels from Python, use npusim.load")

    return run
