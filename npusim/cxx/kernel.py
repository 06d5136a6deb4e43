"""`npusim.load`: a kernel in Ascend C that launches from Python."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from numbers import Real
from operator import index
from pathlib import Path
from typing import Any

import numpy as np

from npusim.asc.arguments import host_array
from npusim.asc.binding import ArrayHandle, Binding
from npusim.asc.parameters import list_members
from npusim.asc.tensor_lists import table_words
from npusim.chips import Chip
from npusim.cxx import tiling
from npusim.cxx.addresses import AddressSpace, room_for
from npusim.cxx.block import Block
from npusim.cxx.build import Options, build, digest, including, read_source
from npusim.cxx.library import Library, open_library
from npusim.cxx.operator_folder import OperatorFolder
from npusim.cxx.source import closing, without_comments
from npusim.dtypes import DataType
from npusim.errors import InputError
from npusim.isa.numbers import integer_range
from npusim.machine.gm import KEPT_ALIGNMENT, Allocation
from npusim.machine.tasks import Outcome, host_site

_CXX_TYPES = {"float16": "half", "float32": "float", "float64": "double", "bool": "bool"}
_TYPE_CODES = {"half": "FLOAT16", "bfloat16_t": "BF16"}
File = str | os.PathLike[str]


def _spelled(value: Any) -> str:
    """A template argument or a macro's value: a string as it is, a number, or an element type."""
    if isinstance(value, str | Real):
        return str(int(value) if isinstance(value, bool) else value)
    name = value.name if isinstance(value, DataType) else np.dtype(value).name
    return _CXX_TYPES.get(name, f"{name}_t")


def _checked(name: str, value: Any, dtype: DataType) -> Any:
    if not isinstance(value, Real | np.generic):
        raise TypeError(f"`{name}` is a {dtype} in C++, so it cannot take a {type(value).__name__}")
    number: Any = value
    if dtype.is_float():
        return number
    lowest, highest = integer_range(dtype)
    if not lowest <= number <= highest or number != int(number):
        raise InputError(f"`{name}` is a {dtype} in C++, which cannot hold {value}")
    return int(number)


class _LoadedBlock(Block):
    """Also answers the requests for the launch's arguments."""

    def __init__(self, space: AddressSpace, allocations: Mapping[Hashable, Allocation], launch: _Arguments) -> None:
        super().__init__(space, allocations)
        self._launch, self._filled = launch, set[tuple[int, str]]()

    def check_count(self, count: int) -> None:
        if count != len(self._launch.values):
            raise TypeError(f"the kernel takes {count} arguments, but the launch gives {len(self._launch.values)}")

    def pointer_argument(self, position: int) -> int:
        name, value = self._launch.names[position], self._launch.values[position]
        if value is not None and name not in self.allocations:
            raise TypeError(f"`{name}` takes an array, a list of arrays, a dict or None, not a {type(value).__name__}")
        return self.space.addresses.get(name, 0)

    def number_argument(self, position: int, dtype: DataType) -> Any:
        return _checked(self._launch.names[position], self._launch.values[position], dtype)

    def read_tiling(self, address: int, target: int, size: int) -> int:
        name = self.space.find(address)[0]
        position = next((at for at in self._launch.fields if self._launch.names[at] == name), None)
        return super().read_tiling(address, target, size) if position is None else position

    def field_length(self, position: int, path: str, room: int) -> int:
        self._filled.add((position, path))
        count = np.size(self._launch.fields[position].get(path, ()))
        if count > room:
            raise InputError(f"`{path}` has {room} elements in C++, but the dict gives {count}")
        return count

    def field(self, position: int, path: str, element: int, dtype: DataType) -> Any:
        self._filled.add((position, path))
        value = self._launch.fields[position].get(path, 0)
        return _checked(path, value if element < 0 else np.ravel(value)[element], dtype)

    def refuse_number(self, path: str) -> None:
        raise TypeError(f"`{path}` is a struct in C++, or an array of them: give a dict for each")

    def check_filled(self, position: int) -> None:
        if unknown := [path for path in self._launch.fields[position] if (position, path) not in self._filled]:
            raise InputError(
                f"the struct that is read from `{self._launch.names[position]}` has no field `{min(unknown)}`"
            )

    def tiling_key(self) -> int:
        if self._launch.tiling_key is None:
            raise InputError("the kernel asks for its tiling key: give `tiling_key` to npusim.load or to the launch")
        return self._launch.tiling_key


class _Arguments:
    def __init__(self, names: list[str], values: Sequence[Any], tiling_key: int | None) -> None:
        self.names = names if len(names) == len(values) else [f"argument {n + 1}" for n in range(len(values))]
        self.values, self.tiling_key = values, tiling_key
        self.fields = {
            at: dict(tiling.flattened(value)) for at, value in enumerate(values) if isinstance(value, Mapping)
        }
        self.arrays: dict[str, Any] = {}
        lists: dict[str, dict[str, Any]] = {}
        for name, value in zip(self.names, values, strict=True):
            if isinstance(value, Mapping | bytes):
                self.arrays[name] = np.frombuffer(value if isinstance(value, bytes) else b"", np.uint8)
            elif members := list_members(name, value):
                lists[name] = members
                words = table_words([each.shape for each in members.values()], [0] * len(members))
                self.arrays |= {name: np.array(words, np.uint64), **members}
            elif isinstance(value, ArrayHandle) or (value := host_array(value)) is not None:
                self.arrays[name] = value
        # The host need not wait for what was made for this launch.
        self.made = [*lists, *(self.names[at] for at in self.fields)]
        self.space = AddressSpace(room_for(0) + sum(room_for(array.nbytes) for array in self.arrays.values()))
        for name, array in self.arrays.items():
            self.space.add(name, array.nbytes, getattr(array, "address", 0) % KEPT_ALIGNMENT)
        for name, members in lists.items():
            self.arrays[name][-len(members) :] = [self.space.addresses[member] for member in members]


class Kernel:
    """`kernel[blocks](...)` or `kernel[blocks, stream](...)` launches it. It is built for each chip on first use."""

    def __init__(
        self, files: list[Path], entry: str, options: Options, host_code: str, tiling_key: int | None, auto_sync: bool
    ) -> None:
        self.name, self._entry, self._options = entry.split("<")[0], entry, options
        self._tiling_key, self._auto_sync = tiling_key, auto_sync
        self._text = '#include "kernel_operator.h"\n#line 1 "<tiling structs>"\n'
        self._text += f"{tiling.STRUCTS_GO_HERE} // {digest(host_code)}\n"
        self._text += "".join(map(including, files))
        self._add_structs = partial(tiling.add_host_structs, host_code, self.name)
        self._names = _parameter_names("\n".join(map(read_source, files)), self.name)
        self._libraries: dict[Hashable, Library] = {}

    def build(self, chip: Chip, fields: Sequence[str] = ()) -> Library:
        """Compile and link it, with the code that sets these fields of its structs."""
        key = chip.arch, chip.ub_size, *fields
        if key not in self._libraries:
            entry = f'#line 1 "<entry>"\nextern "C" void npusim_entry(void*) {{ npusim::enter(&{self._entry}); }}\n'
            self._libraries[key] = open_library(
                build([self._text + tiling.filler(fields) + entry], chip, self._options, self._add_structs)
            )
        return self._libraries[key]

    def __getitem__(self, where: Any) -> Callable[..., None]:
        blocks, *stream = where if isinstance(where, tuple) else (where,)
        if len(stream) > 1 or not hasattr(blocks, "__index__"):
            raise TypeError(f"launch with `kernel[blocks](...)` or `kernel[blocks, stream](...)`, not {where!r}")
        return partial(self._launch, index(blocks), stream[0] if stream else None)

    def _launch(self, blocks: int, stream: Any, /, *values: Any, tiling_key: int | None = None) -> None:
        __tracebackhide__ = True
        arguments = _Arguments(self._names, values, self._tiling_key if tiling_key is None else tiling_key)
        binding, site = Binding(arguments.arrays, stream, unseen=arguments.made), host_site(sys._getframe())
        library = self.build(binding.device.chip, sorted({path for each in arguments.fields.values() for path in each}))
        allocations: dict[Hashable, Allocation] = {name: each.allocation for name, each in binding.pointers.items()}
        entry = library.address("npusim_entry")

        def body() -> None:
            library.run(entry, 0, _LoadedBlock(arguments.space, allocations, arguments), is_kernel=True)

        def run() -> Outcome:
            with library.active(arguments.space):
                return binding.device.run_blocks(self.name, site, blocks, body, binding.allocations, self._auto_sync)

        binding.launch(self.name, site, run)


def _parameter_names(text: str, entry: str) -> list[str]:
    """As findings call the arrays. Empty if the source hides them, as behind a macro."""
    code = without_comments(text)
    found = re.search(rf"\bvoid\s+{re.escape(entry.split('::')[-1])}\s*\(", code)
    if found is None:
        return []
    end, commas = closing(code, found.end() - 1)
    names = [re.findall(r"\w+", code[found.end() : stop])[-1:] for stop in [*commas, end]]
    return list(dict.fromkeys(name for each in names for name in each))


def load(
    source: File | Sequence[File],
    entry: str,
    *,
    template: Sequence[Any] = (),
    defines: Mapping[str, Any] | None = None,
    include: Sequence[File] = (),
    tiling_key: int | None = None,
    tiling_header: File | None = None,
    auto_sync: bool = True,
) -> Kernel:
    """The `__global__` function `entry` of an Ascend C file, or of several that are compiled as one.

    template, defines: the entry's template arguments, and macros. Values are numbers, element types or C++ text.
    tiling_header: the host header with BEGIN_TILING_DATA_DEF, if it is not in the `op_host` beside `op_kernel`.
    """
    files = [Path(source)] if isinstance(source, str | os.PathLike) else [*map(Path, source)]
    if not files:
        raise InputError("npusim.load needs a source file")
    macros = {name: _spelled(value) for name, value in (defines or {}).items()}
    for name, value in list(macros.items()):
        if name.startswith("DTYPE_"):
            macros.setdefault(f"ORIG_{name}", f"DT_{_TYPE_CODES.get(value, value.removesuffix('_t').upper())}")
    folders = [*([include] if isinstance(include, str | os.PathLike) else include), files[-1].absolute().parent]
    host_code = ""
    if operator := OperatorFolder.around(files[-1]):
        host_code = operator.host_code
        folders.append(operator.include_folder())
    if tiling_header:
        host_code = without_comments(read_source(Path(tiling_header)))
    entry += f"<{', '.join(map(_spelled, template))}>" if template else ""
    options = Options(macros | {"NPUSIM_LOADED": 1}, folders)
    return Kernel(files, entry, options, host_code, tiling_key, auto_sync)
