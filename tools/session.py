"""What the commands that run kernels share: the device's options, and the reports that are written afterwards."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from npusim.device import DEFAULT_TIME_LIMIT, MOST_PROFILES, Device
from npusim.errors import InputError
from npusim.report.faults import Collector
from npusim.report.text import render_report
from npusim.report.trace import LANES, MOST_VALUE_BYTES
from npusim.tools.files import check_outputs, check_writable, write_text
from npusim.tools.progress import ProgressBar
from npusim.tools.script import INTERRUPTED

MOST_PROFILES_SHOWN = 5
# What `--json` records when no other option asks for a trace: little enough to cost next to nothing.
BRIEF_TRACE = 5000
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


def _output(text: str) -> Path:
    """Made absolute at once, because a script may change directory."""
    return Path(text).absolute()


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the device").add_argument
    add("--chip", metavar="NAME", help="a name from `npusim chips` (default: 910b), or your own TOML file")
    add("--no-auto-sync", action="store_true", help="turn off the syncs that the compiler inserts")
    add("--portable", action="store_true", help="also report what real pyasc would refuse in a kernel")
    limit = "stop a launch in which no block finishes for this long (default: %(default)g)"
    add("--time-limit", type=float, default=DEFAULT_TIME_LIMIT, metavar="SECONDS", help=limit)
    add = parser.add_argument_group("reports").add_argument
    add("--json", type=_output, metavar="FILE", help="write the findings and timings as JSON")
    add("--html", type=_output, metavar="FILE", help="write a page with the findings, source, timeline and memory")
    values = f"for that page, record this block's values and undefined bytes (the first {MOST_VALUE_BYTES >> 20} MiB)"
    add("--values", type=int, metavar="BLOCK", help=values)
    add("--trace", type=_output, metavar="FILE", help="write a timeline for ui.perfetto.dev")
    add("--profile", action="store_true", help="print where the time goes, and what to change")
    add("--csv", type=_output, metavar="FOLDER", help="write the profile as msprof's CSV files")
    add("--listing", action="store_true", help="print every instruction with its cycle and addresses")
    add("--core", type=_cores, action="extend", default=[], metavar="N", help="list only these cores")
    add("--pipe", type=_lanes, action="extend", default=[], help="list only these pipes: S, V, MTE2, MTE3")


def _check_outputs(options: argparse.Namespace, inputs: list[Path], outputs: Sequence[Path]) -> None:
    if options.values is not None and not (options.html or options.json):
        raise InputError("--values records for the page, so it needs --html FILE or --json FILE")
    chip_file = Path(options.chip) if options.chip and os.path.isfile(options.chip) else None
    check_outputs([*outputs, options.json, options.trace, options.html], [*inputs, chip_file])
    if options.csv:
        check_writable(options.csv / "PipeUtilization.csv" if options.csv.exists() else options.csv)


def _check_portable(device: Device, kernel: Any, arguments: Mapping[str, Any]) -> None:
    from npusim.tools.portable import check_kernel

    findings = Collector()
    for number, fault in enumerate(check_kernel(kernel, arguments)):
        findings.add(number, lambda fault=fault: fault, None)  # type: ignore[misc]
    device.publish(findings.report)


def _write_profiles(device: Device, options: argparse.Namespace) -> None:
    from npusim.report.msprof import csv_files

    launches = device.report.launches
    profiles = {number: launch.profile for number, launch in enumerate(launches) if launch.profile}
    for number, profile in profiles.items() if options.csv else ():
        folder = options.csv / f"{number}_{profile.kernel}" if len(launches) > 1 else options.csv
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in csv_files(profile):
            write_text(folder / name, [text])
    if options.profile:
        # The slowest of the launches that look alike stands for them all.
        by_time = sorted(profiles.values(), key=lambda profile: profile.time_us)
        distinct = {(each.kernel, *(advice.kind for advice in each.advice)): each for each in by_time}
        for profile in sorted(distinct.values(), key=lambda profile: -profile.time_us)[:MOST_PROFILES_SHOWN]:
            print(f"\n{profile}\n")
    if len(profiles) < len(launches):
        print(
            f"npusim: no profile for {len(launches) - len(profiles)} of the launches: only the first {MOST_PROFILES} "
            "get one, if they are vector kernels that finish with 1 to 5,000,000 instructions",
            file=sys.stderr,
        )


def _write_reports(device: Device, options: argparse.Namespace, has_failed: bool) -> None:
    if options.json or options.html:
        from npusim.report.html import render_json, render_page, save_run

        run = save_run(device.report, options.values)
        for path, render in (options.json, render_json), (options.html, render_page):
            if path:
                write_text(path, [render(run)])
    blocks = max((launch.blocks for launch in device.report.launches), default=0)
    if options.values is not None and options.values not in range(blocks):
        print(f"npusim: no launch has a block {options.values}, so --values recorded nothing", file=sys.stderr)
    if options.trace:
        from npusim.report.perfetto import perfetto_json

        write_text(options.trace, perfetto_json(device.traces))
        if dropped := sum(trace.dropped for trace in device.traces):
            print(f"npusim: the trace is full, and lacks the last {dropped:,} instructions", file=sys.stderr)
    if options.listing:
        from npusim.report.listing import listing

        sys.stdout.writelines(f"{line}\n" for line in listing(device.traces, options.core, options.pipe))
    if device.profile:
        _write_profiles(device, options)
    sys.stdout.flush()
    print(render_report(device.report, has_failed), file=sys.stderr)


def run_session(
    options: argparse.Namespace, inputs: list[Path], work: Callable[[], int], outputs: Sequence[Path] = ()
) -> int:
    """Do `work` on the device that the options describe, report, and give the exit status."""
    options.listing = bool(options.listing or options.core or options.pipe)
    _check_outputs(options, inputs, outputs)
    is_traced = bool(options.listing or options.trace or options.html) or options.values is not None
    device = Device(
        options.chip,
        on_error="collect",
        auto_sync=not options.no_auto_sync,
        trace=is_traced or (BRIEF_TRACE if options.json else False),
        values_of_block=options.values,
        profile=options.profile or bool(options.csv),
        time_limit=options.time_limit,
    )
    bar = ProgressBar()
    device.on_progress = bar.update if sys.stderr.isatty() else None
    if options.portable:
        device.inspectors.append(partial(_check_portable, device))
    with device.supervise():
        try:
            status = work()
        finally:
            bar.close()
    if status == INTERRUPTED:
        return status
    _write_reports(device, options, has_failed=status != 0)
    return 1 if status or device.report.errors else 0
