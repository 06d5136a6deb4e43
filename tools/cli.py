"""The `npusim` command. The exit status is 0 when clean, 1 on an error finding or a failed script, 2 on bad usage."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from pathlib import Path

from npusim.device import DEFAULT_TIME_LIMIT, Device
from npusim.errors import InputError
from npusim.report.trace import LANES
from npusim.tools.demos import DEMOS, load_demo
from npusim.tools.files import check_writable, write_text
from npusim.tools.progress import ProgressBar
from npusim.tools.script import INTERRUPTED, load_script, run_guarded

_LANE_ALIASES = {"S": "SCALAR", "V": "VECTOR"} | {lane: lane for lane in LANES}


def _lanes(text: str) -> list[str]:
    names = [name.strip().upper().removeprefix("PIPE_") for name in text.split(",")]
    if unknown := set(names) - set(_LANE_ALIASES):
        raise argparse.ArgumentTypeError(f"there is no pipe {min(unknown)}; choose from S, V, MTE2, MTE3")
    return [_LANE_ALIASES[name] for name in names]


def _cores(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"expected core numbers such as 0 or 0,3, not {text!r}")
    return [int(part) for part in text.split(",")]


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"npusim {version('npusim')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="npusim", description="Simulate Ascend NPU kernels: values, faults and timing."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    run = commands.add_parser(
        "run",
        help="run a script or a bundled program",
        epilog="Arguments after -- go to the target.",
        allow_abbrev=False,
    )
    run.set_defaults(command=_run)
    run.add_argument("target", help="a Python script, or a name from `npusim list`")
    run.add_argument("--chip", metavar="NAME", help="910b (the default), or a vendor's name such as Ascend910B3")
    run.add_argument("--no-auto-sync", action="store_true", help="turn off the syncs that the compiler inserts")
    run.add_argument("--json", type=Path, metavar="FILE", help="write the findings and timings as JSON")
    run.add_argument("--trace", type=Path, metavar="FILE", help="write a timeline for ui.perfetto.dev")
    run.add_argument("--listing", action="store_true", help="print every instruction with its cycle and addresses")
    run.add_argument("--core", type=_cores, action="extend", default=[], metavar="N", help="list only these cores")
    run.add_argument(
        "--pipe", type=_lanes, action="extend", default=[], metavar="PIPE", help="list only these: S, V, MTE2, MTE3"
    )
    run.add_argument(
        "--time-limit",
        type=float,
        default=DEFAULT_TIME_LIMIT,
        metavar="SECONDS",
        help="stop a launch in which no block finishes for this long (default: %(default)g)",
    )

    commands.add_parser("list", help="list the bundled programs").set_defaults(command=_list)
    explain = commands.add_parser("explain", help="give the hardware rule behind a kind of finding")
    explain.set_defaults(command=_explain)
    explain.add_argument("kind", nargs="?", help="such as pipe-race; leave it out for the list")
    return parser


def _list(options: argparse.Namespace) -> int:
    for name, summary in DEMOS.items():
        print(f"{name:<18}{summary}")
    print("\nRun one with `npusim run NAME`; `npusim run NAME -- --help` gives its options.")
    return 0


def _explain(options: argparse.Namespace) -> int:
    from npusim.tools.explain import explain

    print(explain(options.kind))
    return 0


def _demo_name(target: str) -> str | None:
    name = target.lower().replace("-", "_")
    return name if name in DEMOS and not os.path.isfile(target) else None


def _load_target(target: str, arguments: list[str]) -> Callable[[], int]:
    if name := _demo_name(target):
        return load_demo(name, arguments)
    if not os.path.exists(target):
        hint = "".join(f"; did you mean {match}?" for match in get_close_matches(target.lower(), DEMOS, 1))
        raise InputError(f"{target} is neither a file nor a bundled program (see `npusim list`){hint}")
    return load_script(Path(target), arguments)


def _run(options: argparse.Namespace) -> int:
    wants_listing = bool(options.listing or options.core or options.pipe)
    device = Device(
        options.chip,
        on_error="collect",
        auto_sync=not options.no_auto_sync,
        trace=wants_listing or bool(options.trace),
        time_limit=options.time_limit,
    )
    # Made absolute now, because the script may change directory.
    json_path, trace_path = (path and path.absolute() for path in (options.json, options.trace))
    for path in filter(None, (json_path, trace_path)):
        check_writable(path)
        if path.resolve() == Path(options.target).resolve() or json_path == trace_path:
            raise InputError(f"{path} is named twice, so one file would overwrite the other")
    bar = ProgressBar()
    device.on_progress = bar.update if sys.stderr.isatty() else None
    with device.supervise():
        target = _load_target(options.target, options.arguments)
        try:
            status = run_guarded(target, is_bundled=bool(_demo_name(options.target)))
        finally:
            bar.close()
    if status == INTERRUPTED:
        return status
    if json_path:
        write_text(json_path, [json.dumps(device.report.to_dict(), indent=2, ensure_ascii=False), "\n"])
    if trace_path:
        from npusim.report.perfetto import perfetto_json

        write_text(trace_path, perfetto_json(device.traces))
        if dropped := sum(trace.dropped for trace in device.traces):
            print(f"npusim: the trace is full, and lacks the last {dropped:,} instructions", file=sys.stderr)
    if wants_listing:
        from npusim.report.listing import listing

        sys.stdout.writelines(f"{line}\n" for line in listing(device.traces, options.core, options.pipe))
    sys.stdout.flush()
    print(device.report, file=sys.stderr)
    return 1 if status or device.report.errors else 0


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments[:split])
    if unknown and not (options.command is _run and _demo_name(options.target)):
        parser.error(f"unrecognized arguments: {' '.join(unknown)}; a script's own arguments go after `--`")
    options.arguments = unknown + arguments[split + 1 :]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = options.command(options)
        sys.stdout.flush()
    except InputError as error:
        print(f"npusim: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
