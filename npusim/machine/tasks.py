"""What a stream runs. npusim/asc/binding.py says how a kernel becomes a task."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Literal, NamedTuple

import attrs

from npusim.dtypes import Array
from npusim.machine.gm import Allocation
from npusim.report.findings import Report
from npusim.report.source import Site
from npusim.report.trace import Event

# The starts and the ends of some byte ranges, in any order. They may overlap, and may leave their allocation.
Ranges = tuple[Array, Array]
Engine = Literal["cores", "to device", "to host", "within device"]
MOST_SITES = 1 << 12

# Decoded instructions are found by the identity of their sites, so a place keeps its Site.
_sites: dict[tuple[int, int], Site] = {}


class Use(NamedTuple):
    """What one line of a task did to one allocation. Offsets count bytes from the allocation's start."""

    allocation: Allocation
    mode: int  # log.READS, log.WRITES or log.ATOMIC
    site: Site
    lo: int
    hi: int
    # The exact bytes, if they are not all of the hull from `lo` up to `hi`. It is called only if a task that nothing
    # orders with this one has a hull that meets it, and is dropped once the host has synchronised past this task.
    footprint: Callable[[], Ranges] | None = None


@attrs.define
class Outcome:
    """What a task's `run` gives back. A kernel's report holds its LaunchSummary."""

    report: Report = attrs.Factory(Report)
    time_us: float = 0.0
    # How many units of `engine` it holds for that time.
    cores: int = 0
    # Uses of host arrays may be left out.
    uses: Sequence[Use] = ()
    # For the trace, if `Device.trace_room` is not None: its instructions, how many those are, and how many it lacks.
    events: Callable[[], Iterator[Event]] = lambda: iter(())
    traced: int = 0
    dropped: int = 0
    # An exception that cut it short. It is raised once all else here has been taken in.
    error: Exception | None = None
    engine: Engine = "cores"
    # Its uses are the release of their memory.
    frees: bool = False


def host_site(frame: FrameType) -> Site:
    """The call from the user's code, a bundled program or a demo that led to this frame."""
    while frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith("npusim.") or module.startswith(("npusim.programs", "npusim.tools")):
            break
        frame = frame.f_back
    key = id(frame.f_code), frame.f_lasti
    if key not in _sites:
        if len(_sites) >= MOST_SITES:
            _sites.clear()
        _sites[key] = Site(frame)
    return _sites[key]
