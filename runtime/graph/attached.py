"""Attached streams, events and notifies: requests are classified by group and reuse key, and then numbered."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, get_args

from npusim.errors import InputError
from npusim.runtime.graph.checking import blaming, check_lists
from npusim.runtime.graph.model import Kind, Node, Request, RequestV1

KINDS: tuple[Kind, ...] = get_args(Kind)
UNASSIGNED = -1
DEFAULT_GROUP, DEFAULT_EVENT_GROUP = "_default_stream_info_group", "_default_event_info_group"
MOST_PER_REQUEST = 1024


class Claim(NamedTuple):
    """Requests with equal claims share. The key stays in parts, so that ("a", "bc") is not ("ab", "c")."""

    group: str
    key: tuple[str, ...]
    number: int = 1

    def rank(self) -> tuple[str, int, tuple[str, ...]]:
        return "".join(self.key), self.number, self.key  # Code points sort as their UTF-8 bytes do.


class Grant(NamedTuple):
    request: Request | RequestV1
    id: int


class Assignment(NamedTuple):
    """The outcome for one kind of resource."""

    # By node, in the order of its requests; one for several notifies has a grant for each.
    grants: dict[str, list[Grant]]
    next_id: int
    notify_types: dict[int, int]

    def ids(self, node: str) -> list[int]:
        return [grant.id for grant in self.grants.get(node, ())]


def _check_v1(request: RequestV1) -> None:
    kind = request.kind
    if request.policy != "group":
        raise InputError(f'the only policy is "group", not {request.policy!r}')
    if kind != "event" and not request.key:
        raise InputError(f"a V1 {kind} needs a key")
    if kind == "notify" and not request.group:
        raise InputError("a V1 notify needs a group")
    if kind == "event" and request.group:
        raise InputError("a V1 event has no group: it is shared by its key alone")
    if kind != "notify" and (request.count, request.notify_type) != (1, 0):
        raise InputError(f"`count` and `notify_type` are for notifies; repeat the request for another {kind}")
    if request.count not in range(MOST_PER_REQUEST + 1):
        raise InputError(f"`count` must be from 0 to {MOST_PER_REQUEST}, not {request.count}")


def _check_v2(request: Request, inputs: int) -> None:
    check_lists(depends_on=request.depends_on)
    if request.kind == "stream" and not request.name:
        raise InputError("a stream needs a name")
    if request.kind != "stream" and request.depends_on:
        raise InputError("only a stream can depend on inputs")
    if strays := [position for position in request.depends_on if position not in range(inputs)]:
        raise InputError(f"`depends_on` lists input {strays[0]}, but the node has {inputs}, counted from 0")


def check_requests(node: Node) -> None:
    for position, request in enumerate(node.attached):
        with blaming(f"node `{node.name}`: attached[{position}]"):
            if not isinstance(request, Request | RequestV1):
                raise InputError(f"expected a Request or a RequestV1, not {request!r}")
            if request.kind not in KINDS:
                raise InputError(f"the kind must be one of {', '.join(KINDS)}, not {request.kind!r}")
            if isinstance(request, Request):
                _check_v2(request, len(node.inputs))
            else:
                _check_v1(request)


def _claim(request: Request | RequestV1, node: str, position: int, main_stream: int) -> Claim:
    on_main_stream, private = ("_stream_", str(main_stream)), (node, "_attr_", str(position))
    if isinstance(request, Request):
        if request.kind == "stream":
            key = request.reuse_key, request.name
            return Claim(DEFAULT_GROUP, key if request.force_reuse else (*key, *on_main_stream))
        return Claim(DEFAULT_GROUP, (request.name, *((request.reuse_key,) if request.reuse_key else private)))
    if request.group:
        return Claim(request.group, (request.key,), request.count)
    if request.kind == "stream":
        return Claim(DEFAULT_GROUP, (request.key, *on_main_stream))
    return Claim(DEFAULT_EVENT_GROUP, (request.key,) if request.key else private)


class _Entry(NamedTuple):
    node: str
    request: Request | RequestV1
    claim: Claim
    is_allocated: bool


def _entries(kind: Kind, node: Node, main_stream: int) -> Iterator[_Entry]:
    requests = [request for request in node.attached if request.kind == kind]
    claims = [(request, _claim(request, node.name, n, main_stream)) for n, request in enumerate(requests)]
    required = {claim for request, claim in claims if isinstance(request, RequestV1) or request.required}
    for request, claim in claims:
        yield _Entry(node.name, request, claim, claim in required and not node.disable_attached)


def _classify(entries: Iterable[_Entry]) -> dict[str, dict[Claim, list[_Entry]]]:
    groups: dict[str, dict[Claim, list[_Entry]]] = {}
    for entry in entries:
        if entry.is_allocated and entry.claim.number:
            groups.setdefault(entry.claim.group, {}).setdefault(entry.claim, []).append(entry)
    return groups


def _agreed_type(sharers: list[_Entry]) -> int:
    types = {entry.request.notify_type if isinstance(entry.request, RequestV1) else 0: entry.node for entry in sharers}
    if len(types) > 1:
        found = " and ".join(f"{each} in node `{node}`" for each, node in types.items())
        raise InputError(
            f"nodes that share notify `{sharers[0].claim.key[0]}` must agree on its type, but it is {found}"
        )
    return next(iter(types))


def assign_attached(
    kind: Kind, nodes: Iterable[Node], main_streams: Mapping[str, int], first_id: int, supply: int
) -> Assignment:
    """Number the resources of one kind as GE does: the group that appears last comes first, and within it by key."""
    entries = [entry for node in nodes if node.attached for entry in _entries(kind, node, main_streams[node.name])]
    first_ids: dict[Claim, int] = {}
    notify_types: dict[int, int] = {}
    next_id = first_id
    for claims in reversed(_classify(entries).values()):
        for claim in sorted(claims, key=Claim.rank):
            first_ids[claim], next_id = next_id, next_id + claim.number
            if next_id > supply:
                sharer = claims[claim][0].node
                raise InputError(f"node `{sharer}`: no {kind} is left to attach, for the device has {supply:,}")
            if kind == "notify":
                notify_types |= dict.fromkeys(range(first_ids[claim], next_id), _agreed_type(claims[claim]))
    grants: dict[str, list[Grant]] = {}
    for node, request, claim, is_allocated in entries:
        ids = (first_ids[claim] + n if is_allocated else UNASSIGNED for n in range(claim.number))
        grants.setdefault(node, []).extend(Grant(request, each) for each in ids)
    return Assignment(grants, next_id, notify_types)
