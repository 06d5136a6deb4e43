"""The `npusim` command. The exit status is 0 when clean, 1 on an error finding or a failed script, 2 on bad usage."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from functools import partial
from pathlib import Path

from npusim.errors import InputError
from npusim.tools import graph_command
from npusim.tools.demos import DEMOS, load_demo
from npusim.tools.script import INTERRUPTED, is_cxx, load_cxx, load_script, run_guarded
from npusim.tools.session import add_options, run_session

# Such a file is often valid Python that does nothing, so it would pass as a clean run.
_DATA_FILES = {
    ".json": "run a graph with `npusim graph`, or open a report with `npusim view`",
    ".toml": "a chip file goes after --chip",
}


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
    run.add_argument("target", help="a Python script, an Ascend C program, or a name from `npusim list`")
    run.add_argument("sources", nargs="*", metavar="SOURCE", help="further source files of an Ascend C program")
    add = run.add_argument_group("Ascend C").add_argument
    add("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="define a macro")
    add("-I", dest="include", action="append", default=[], metavar="FOLDER", help="look for headers there too")
    add_options(run)

    graph = commands.add_parser("graph", help="print a graph file's plan, and run it", allow_abbrev=False)
    graph.set_defaults(command=_graph)
    graph_command.add_arguments(graph)
    add_options(graph)

    view = commands.add_parser("view", help="make the HTML page of a run that --json saved")
    view.set_defaults(command=_view)
    view.add_argument("report", type=Path, help="the file that --json wrote")
    view.add_argument("--html", "-o", type=Path, metavar="FILE", help="the page (default: REPORT, ending in .html)")

    commands.add_parser("list", help="list the bundled programs").set_defaults(command=_list)
    commands.add_parser("chips", help="list the chips").set_defaults(command=_chips)
    calibrate = commands.add_parser("calibrate", help="compare the timing model with published measurements")
    calibrate.set_defaults(command=_calibrate)
    calibrate.add_argument("rows", nargs="*", metavar="ROW", help="only the rows whose names start so, such as a2.add")
    calibrate.add_argument("--measurements", type=Path, metavar="FILE", help="other rows than the bundled ones")
    calibrate.add_argument("--plot", type=Path, metavar="FILE", help="draw predicted against measured, as SVG")
    bench = commands.add_parser("bench", help="measure the simulator's own speed")
    bench.set_defaults(command=_bench)
    bench.add_argument("groups", nargs="*", type=str.lower, metavar="GROUP", help="only these, such as workloads")
    explain = commands.add_parser("explain", help="give the hardware rule behind a kind of finding")
    explain.set_defaults(command=_explain)
    explain.add_argument("kind", nargs="?", help="such as pipe-race; leave it out for the list")
    learn = commands.add_parser("learn", help="list, copy out and grade the lessons")
    learn.set_defaults(command=_learn)
    actions = "list", "copy", "grade", "hint", "solution"
    learn.add_argument("action", nargs="?", type=str.lower, choices=actions, default="list")
    learn.add_argument("target", nargs="?", help="a lesson's number or name; or a folder, or a file to grade")
    learn.add_argument("--time-limit", type=float, default=5, metavar="SECONDS", help="for each launch (default: 5)")
    return parser


def _view(options: argparse.Namespace) -> int:
    from npusim.tools.view import view

    print(view(options.report, options.html))
    return 0


def _list(options: argparse.Namespace) -> int:
    for name, summary in DEMOS.items():
        print(f"{name:<18}{summary}")
    print("\nRun one with `npusim run NAME`; `npusim run NAME -- --help` gives its options.")
    return 0


def _chips(options: argparse.Namespace) -> int:
    from npusim.tools.chips import describe_chips

    print(describe_chips())
    return 0


def _calibrate(options: argparse.Namespace) -> int:
    from npusim.tools.calibration import calibrate

    calibrate(options.measurements, options.rows, options.plot)
    return 0


def _bench(options: argparse.Namespace) -> int:
    from npusim.tools.bench import bench

    bench(options.groups)
    return 0


def _explain(options: argparse.Namespace) -> int:
    from npusim.tools.explain import explain

    print(explain(options.kind))
    return 0


def _learn(options: argparse.Namespace) -> int:
    from npusim.tools.learn import learn

    return learn(options.action, options.target, options.time_limit)


def _demo_name(target: str) -> str | None:
    name = target.lower().replace("-", "_")
    return name if name in DEMOS and not os.path.isfile(target) else None


def _load_target(options: argparse.Namespace) -> Callable[[], int]:
    target, arguments = options.target, options.arguments
    if is_cxx(target):
        return load_cxx([target, *options.sources], arguments, options.defines, options.include)
    if options.defines or options.include:
        raise InputError(f"-D and -I are for Ascend C, and {target} is not")
    if name := _demo_name(target):
        return load_demo(name, arguments)
    if not os.path.exists(target):
        hint = "".join(f"; did you mean {match}?" for match in get_close_matches(target.lower(), DEMOS, 1))
        raise InputError(f"{target} is neither a file nor a bundled program (see `npusim list`){hint}")
    if use := _DATA_FILES.get(Path(target).suffix.lower()):
        raise InputError(f"{target} is not a script: {use}")
    return load_script(Path(target), arguments)


def _run(options: argparse.Namespace) -> int:
    def work() -> int:
        target = _load_target(options)
        return run_guarded(target, is_bundled=bool(_demo_name(options.target)) or is_cxx(options.target))

    return run_session(options, [*map(Path, [options.target, *options.sources])], work)


def _graph(options: argparse.Namespace) -> int:
    inputs = [options.file, *(path for _, path in options.input)]
    work = partial(run_guarded, partial(graph_command.run, options), is_bundled=True)
    return run_session(options, inputs, work, [path for _, path in options.output])


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments[:split])
    if options.command is _run and is_cxx(options.target):  # Sources may stand on either side of the options.
        options.sources += filter(is_cxx, unknown)
        unknown = [argument for argument in unknown if not is_cxx(argument)]
    elif options.command is _run:
        unknown, options.sources = options.sources + unknown, []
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
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status
