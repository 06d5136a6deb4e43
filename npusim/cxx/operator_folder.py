"""What the vendor's build does around an operator's `op_kernel` folder.

It installs each operator's kernel files side by side, so that one includes another's as `../name/file.h`, and it
makes the tiling structs from the host code.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from npusim.cxx.build import cache_folder, digest, read_source
from npusim.cxx.source import without_comments

_OTHER_OPERATOR = re.compile(r'#\s*include\s*"\.\./(\w+)/')


def _code(folder: Path, *patterns: str) -> str:
    """Without the files for the 950's register-based kernels, which define the same names differently."""
    files = sorted({file for pattern in patterns for file in folder.rglob(pattern)}, key=lambda f: (len(f.parts), f))
    return "\n".join(read_source(file) for file in files if file.is_file() and "arch35" not in file.parts)


class OperatorFolder:
    def __init__(self, kernel_folder: Path) -> None:
        self.name = kernel_folder.parent.name
        # The kernel folders of this operator and of all that it includes, by their installed names.
        self._installed = {self.name: kernel_folder}
        waiting = [kernel_folder]
        while waiting:
            code = _code(waiting.pop(), "*.h", "*.hpp", "*.cpp")
            for name in sorted(set(_OTHER_OPERATOR.findall(code)) - self._installed.keys()):
                if found := self._find(kernel_folder, name):
                    self._installed[name] = found
                    waiting.append(found)

    @classmethod
    def around(cls, source: Path) -> OperatorFolder | None:
        return next((cls(folder) for folder in source.resolve().parents if folder.name == "op_kernel"), None)

    @staticmethod
    def _find(start: Path, name: str) -> Path | None:
        patterns = [f"{name}/op_kernel", f"*/{name}/op_kernel"]
        found = (
            folder for parent in start.parents[1:4] for pattern in patterns for folder in sorted(parent.glob(pattern))
        )
        return next(found, None)

    @property
    def host_code(self) -> str:
        """With that of the family's shared folder, as `foreach_utils` is for `foreach_abs`."""
        shared = self._installed[self.name].parent.parent / f"{self.name.split('_')[0]}_utils"
        folders = dict.fromkeys(each / "op_host" for each in [*(k.parent for k in self._installed.values()), shared])
        return without_comments("\n".join(_code(folder, "*.h", "*tiling*.cpp") for folder in folders))

    def include_folder(self) -> Path:
        """An empty folder, next to links to the installed ones."""
        view = cache_folder() / digest(self._installed)
        with suppress(OSError):  # The build reports a cache that cannot be written.
            (view / "-").mkdir(parents=True, exist_ok=True)
        for name, folder in self._installed.items():
            with suppress(OSError):
                (view / name).symlink_to(folder)
        return view / "-"
