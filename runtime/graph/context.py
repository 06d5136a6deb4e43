"""What a node's code gets when its turn comes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from attrs import frozen

from npusim.errors import InputError

if TYPE_CHECKING:
    from npusim.runtime import DeviceArray, Event, Notify, Stream


@frozen
class NodeContext:
    name: str
    stream: Stream
    inputs: Sequence[DeviceArray]
    outputs: Sequence[DeviceArray]
    workspaces: Sequence[DeviceArray]
    # The bytes from the first continuous tensor to the end of the last, padding between them included.
    input_span: DeviceArray | None
    output_span: DeviceArray | None
    # In the order of the node's requests, with None for one that was not allocated.
    attached_streams: Sequence[Stream | None]
    events: Sequence[Event | None]
    notifies: Sequence[Notify | None]

    @contextmanager
    def fork(self, position: int = 0) -> Iterator[Stream]:
        """An attached stream, which starts after the main stream's work so far and is waited for at the end.

        It signals through the node's first attached event.
        """
        side = self.attached_streams[position] if position < len(self.attached_streams) else None
        event = next(filter(None, self.events), None)
        if side is None or event is None:
            missing = f"attached stream {position}" if side is None else "an attached event"
            raise InputError(f"forking needs {missing}: request it, with `required` set")
        side.wait_event(self.stream.record(event))
        yield side
        self.stream.wait_event(side.record(event))
