"""pyasc's options, given to `jit` or to a launch. Those that steer only its compiler change nothing here."""

from __future__ import annotations

from typing import Any, NamedTuple

from npusim.asc.runtime.config import KernelType


class CodegenOptions(NamedTuple):
    capture_exceptions: bool = True
    ir_multithreading: bool = True


class CompileOptions(NamedTuple):
    debug: bool = False
    strip_loc: bool = False
    verify_sync: bool = False
    print_ir_before_all: bool = False
    run_passes: bool = True
    kernel_type: KernelType | None = None
    opt_level: int | None = 3
    auto_sync: bool | None = True
    auto_sync_log: str | None = ""
    bisheng_options: tuple[str, ...] | None = None
    always_compile: bool = False
    matmul_cube_only: bool = False
    insert_sync: bool | None = None


class LaunchOptions(NamedTuple):
    core_num: int = 0
    stream: Any = None


OPTIONS = frozenset(CodegenOptions._fields + CompileOptions._fields + LaunchOptions._fields)
_VECTOR_KERNELS = None, KernelType.AIV_ONLY, KernelType.MIX_AIV_1_0, KernelType.MIX_AIV_HARD_SYNC


def check_options(options: dict[str, Any]) -> None:
    if unknown := options.keys() - OPTIONS:
        raise TypeError(
            f"unknown jit option {', '.join(sorted(unknown))}; the options are {', '.join(sorted(OPTIONS))}"
        )


def needs_cube(options: dict[str, Any]) -> bool:
    return options.get("kernel_type") not in _VECTOR_KERNELS or bool(options.get("matmul_cube_only"))
