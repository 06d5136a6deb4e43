"""What a graph is made of: tensors, operators, nodes, and requests for attached resources."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from operator import index
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from attrs import field, frozen

from npusim.dtypes import DataType
from npusim.errors import InputError
from npusim.programs.tiling import check_countable
from npusim.runtime.graph.checking import blaming, check_lists

if TYPE_CHECKING:
    from npusim.runtime.graph.context import NodeContext

Kind = Literal["stream", "event", "notify"]
MOST_DIMENSIONS = 32


def _checked_shape(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        extents = tuple(map(index, shape))
    except TypeError:
        raise InputError(f"a shape is a list of whole numbers, not {shape!r}") from None
    if len(extents) > MOST_DIMENSIONS:
        raise InputError(f"a shape has at most {MOST_DIMENSIONS} dimensions, not {len(extents)}")
    if not all(0 <= extent < 2**31 for extent in extents):
        raise InputError(f"the extents of a shape are from 0 to 2^31 - 1, unlike {list(extents)}")
    check_countable(f"a tensor of shape {list(extents)}", math.prod(filter(None, extents)))
    return extents


def _type_name(dtype: Any) -> str:
    try:
        element = DataType(str(dtype).lower() if isinstance(dtype, str | DataType) else np.dtype(dtype).name)
    except TypeError as error:
        raise InputError(str(error)) from None
    if element.bitwidth < 8:
        raise InputError(f"a tensor cannot be of type {element}")
    return element.name


@frozen
class TensorSpec:
    shape: tuple[int, ...] = field(converter=_checked_shape)
    dtype: str = field(default="float32", converter=_type_name)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def numpy_type(self) -> np.dtype[Any]:
        return DataType(self.dtype).numpy

    @property
    def nbytes(self) -> int:
        return self.size * DataType(self.dtype).size

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class Port(NamedTuple):
    """An output of a node, written `node:1`, or just `node` for the first."""

    node: str
    output: int = 0

    @classmethod
    def parse(cls, text: str) -> Port:
        if not isinstance(text, str):
            raise InputError(f"a tensor is given by its name, such as 'x' or 'x:1', not by a {type(text).__name__}")
        node, _, output = text.rpartition(":")
        return cls(node, int(output)) if node and output.isdecimal() and len(output) < 10 else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.output}" if self.output else self.node


@frozen
class Signature:
    """What an operator needs for given inputs."""

    outputs: Sequence[TensorSpec]
    workspaces: Sequence[TensorSpec] = ()
    # Output i is the memory of input i: a "view" leaves its contents alone, and "in_place" overwrites them.
    aliasing: Literal["view", "in_place"] | None = None
    # Outputs that are added to atomically, and so must start as zeros.
    zeroed: Sequence[int] = ()
    # Whether the operator itself relies on continuous inputs and outputs.
    is_continuous: bool = False


class Operator(ABC):
    @abstractmethod
    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        """Raises InputError for inputs that do not suit the operator."""

    @abstractmethod
    def launch(self, context: NodeContext) -> None:
        """Queue the node's work."""

    @property
    def title(self) -> str:
        return type(self).__name__


@frozen
class Input(Operator):
    """A tensor that the caller gives. It is in place before any stream starts."""

    tensor: TensorSpec

    def signature(self, inputs: Sequence[TensorSpec]) -> Signature:
        return Signature([self.tensor])

    def launch(self, context: NodeContext) -> None:
        raise TypeError("an input has no stream to launch on")


@frozen
class RequestV1:
    """The older form of request. Within a group, requests with one key and count share their resources.

    A notify needs a `group`, and an event has none. A stream without one is shared only on one main stream.
    """

    kind: Kind
    key: str = ""
    group: str = ""
    count: int = 1
    notify_type: int = 0
    policy: str = "group"


@frozen
class Request:
    """A stream, event or notify for a node's own use (GE's V2 form).

    Streams with one name and reuse key are shared on one main stream, or with `force_reuse` on all. Events and notifies
    are shared only if they have a reuse key. Nothing is allocated for a request that is not `required`.
    A stream waits for the producers of the inputs whose positions are in `depends_on`.
    """

    kind: Kind
    name: str = ""
    reuse_key: str = ""
    required: bool = False
    force_reuse: bool = False
    depends_on: Sequence[int] = ()


@frozen
class Node:
    name: str
    operator: Operator
    inputs: tuple[Port, ...] = ()
    after: tuple[str, ...] = ()
    stream: str = ""
    continuous_input: bool = False
    continuous_output: bool = False
    attached: tuple[Request | RequestV1, ...] = ()
    disable_attached: bool = False

    @property
    def predecessors(self) -> list[str]:
        return list(dict.fromkeys([*(port.node for port in self.inputs), *self.after]))


class Graph:
    """Nodes by name. They may be added in any order: edges are checked when the graph is compiled."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.outputs: list[Port] = []

    def input(self, name: str, shape: Iterable[int], dtype: Any = "float32") -> str:
        with blaming(f"input `{name}`"):
            tensor = TensorSpec(shape, dtype)
        return self.add(name, Input(tensor))

    def add(
        self,
        name: str,
        operator: Operator,
        *inputs: str,
        after: Sequence[str] = (),
        stream: str = "",
        continuous_input: bool = False,
        continuous_output: bool = False,
        attached: Sequence[Request | RequestV1] = (),
        disable_attached: bool = False,
    ) -> str:
        """Add a node and give its name, which also names its first output. Later ones are `name:1` and so on.

        after: nodes that must finish first, although no tensor comes from them.
        stream: a label; the nodes that have it get one stream to themselves.
        """
        if not isinstance(name, str) or not name or ":" in name:
            raise InputError(f"a node's name is a text with no colon in it, unlike {name!r}")
        if name in self.nodes:
            raise InputError(f"two nodes are named `{name}`")
        if not isinstance(operator, Operator):
            raise InputError(f"node `{name}`: {operator!r} is not an operator; wrap code in KernelLaunch or Custom")
        after = (after,) if isinstance(after, str) else after
        with blaming(f"node `{name}`"):
            check_lists(after=after, attached=attached)
            if not isinstance(stream, str | int):
                raise InputError(f"`stream` is a label, such as 'side', not {stream!r}; the plan makes the streams")
        if isinstance(operator, Input) and (inputs or after or attached):
            raise InputError(f"node `{name}`: an input has no inputs, `after` or attached resources")
        self.nodes[name] = Node(
            name,
            operator,
            tuple(map(Port.parse, inputs)),
            tuple(after),
            str(stream),
            continuous_input,
            continuous_output,
            tuple(attached),
            disable_attached,
        )
        return name

    def output(self, *tensors: str) -> None:
        self.outputs += map(Port.parse, tensors)
