"""The instruction trace as a table."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from npusim.report.trace import DEFAULT_STREAM, LaunchTrace


def listing(traces: Iterable[LaunchTrace], cores: Collection[int] = (), lanes: Collection[str] = ()) -> Iterator[str]:
    """Each launch's instructions in the order of issue, block by block. Empty filters let all through."""
    for trace in traces:
        place = trace.placement
        if (place.stream != DEFAULT_STREAM or not place.cores) and not (cores or lanes):
            span = f"{place.start / 1000:,.3f} to {place.end / 1000:,.3f} us"
            yield f"{place.stream}, {span}: {trace.kernel}  {Path(place.file).name}:{place.line}"
        if not place.cores:
            continue
        yield f"{trace.kernel}  (R reads, W writes, [start:end] in bytes, @N is the alignment of the start)"
        yield f"{'cycle':>9} {'end':>9} core block {'pipe':<6} {'instruction':<14} {'source':<22} operands"
        for event in trace.events():
            core = place.cores[event.core]
            if (not cores or core in cores) and (not lanes or event.lane in lanes):
                source = f"{Path(event.file).name}:{event.line}"
                faults = f"  <- line has {', '.join(event.faults)}" if event.faults else ""
                yield (
                    f"{event.start:>9} {event.end:>9} {core:>4} {event.block:>5} {event.lane:<6} "
                    f"{event.name:<14} {source:<22} {event.describe()}{faults}"
                ).rstrip()
        if trace.dropped:
            yield f"... and {trace.dropped:,} instructions past the limit of the trace"
