"""The reserved UB: InitBuffer hands it out like the rest, but some instructions keep scratch data there."""

from __future__ import annotations

from collections.abc import Callable

from npusim.isa.decoder import Decoder
from npusim.machine.core import running
from npusim.machine.ub import Buffer
from npusim.report.faults import Fault, Label


def claim_reserved_ub(decoder: Decoder) -> Callable[[], None]:
    """Gives a function, to call when the instruction runs, that reports a buffer of the user's under its scratch."""
    op, start = decoder.op, decoder.chip.reserved_ub

    def describe(buffer: Buffer) -> Fault:
        return Fault(
            "out-of-memory",
            "reserved",
            f"{op.name} keeps scratch data in the reserved UB, where it damages `{buffer.name}`",
            [
                Label(op.site, f"writes at UB {start:#x}"),
                Label(buffer.site, f"`{buffer.name}` lies at UB {buffer.address:#x}..{buffer.end - 1:#x}"),
            ],
            f"keep all buffers within the first {start} bytes ({start // 1024} KiB) of UB: "
            f"{buffer.end - start} bytes too many are in use",
            ["nothing stops InitBuffer from handing out the last 8 KiB of UB, but some instructions need them"],
            pipe=op.pipe_name,
        )

    def claim() -> None:
        if buffer := running.core.reserved_by:
            running.core.report(("reserved", op.site), lambda: describe(buffer))

    return claim
