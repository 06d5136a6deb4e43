"""Happens-before between cores: what each block knows of the others' pipes after each sync or poll."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from npusim.checks.sweep import Remote
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import PIPES, S


def remote_clocks(shared: Array, ops: Array, blocks: int) -> tuple[Remote, Array]:
    """The distinct states of knowledge, and for each shared row the one in force at it.

    A wait takes what the sets of its channel carry. A poll takes what the earlier stores to its bytes carry.
    """
    kinds, polls = ops[shared["op"], log.KIND], ops[shared["op"], log.POLLS] != 0
    releases: dict[int, list[Hashable]] = defaultdict(list)
    acquires: dict[int, Hashable] = {}
    for index in np.flatnonzero((kinds == log.RELEASE) | (kinds == log.ACQUIRE)).tolist():
        channel = int(shared["argument"][index]) >> log.FLAG_BITS
        if kinds[index] == log.RELEASE:
            releases[index].append(channel)
        else:
            acquires[index] = channel
    for index in np.flatnonzero(polls).tolist():
        address = int(shared["argument"][index])
        acquires[index] = address, address + int(ops[shared["op"][index], log.LENGTH])
    if polls.any():
        _add_polled_stores(shared, ops, {key for key in acquires.values() if isinstance(key, tuple)}, releases)

    events = sorted({*releases, *acquires})
    participant = np.zeros(blocks, np.int64)
    members = np.unique(shared["block"][events])
    participant[members] = np.arange(1, len(members) + 1)
    states = [np.zeros((len(members) + 1, PIPES), np.int32)]
    carried: dict[Hashable, Array] = defaultdict(lambda: states[0])
    interned: dict[bytes, int] = {states[0].tobytes(): 0}
    current: dict[int, int] = defaultdict(int)
    changes = np.zeros(len(shared), np.int64)
    for index in events:
        row, op, block, clock, _ = shared[index]
        if index in acquires:
            state = np.maximum(states[current[block]], carried[acquires[index]])
            current[block] = changes[index] = interned.setdefault(state.tobytes(), len(states))
            if current[block] == len(states):
                states.append(state)
        for key in releases.get(index, ()):
            state = carried[key] = np.maximum(carried[key], states[current[block]])
            own = clock.copy()
            own[[S, ops[op, log.PIPE]]] = row - (kinds[index] != log.RELEASE), row
            if kinds[index] != log.RELEASE and ops[op, log.PIPE] != S:
                own[ops[op, log.PIPE]] = clock[ops[op, log.PIPE]]  # A copy can overtake the earlier ones of its pipe.
            np.maximum(state[participant[block]], own, out=state[participant[block]])
    return Remote(np.array(states), participant), _carry_forward(changes, shared["block"])


def _add_polled_stores(
    shared: Array, ops: Array, polled: set[tuple[int, int]], releases: dict[int, list[Hashable]]
) -> None:
    stores = np.flatnonzero(ops[shared["op"], log.GM_USE] > log.READS)
    address = shared["argument"][stores]
    length, pitch, bursts = ops[shared["op"][stores]][:, [log.LENGTH, log.PITCH, log.BURSTS]].T
    for lo, hi in sorted(polled):
        for index in stores[(address < hi) & (address + pitch * (bursts - 1) + length > lo)].tolist():
            releases[index].append((lo, hi))


def _carry_forward(changes: Array, blocks: Array) -> Array:
    """Give each row the last non-zero value at or before it among its block's rows."""
    if not changes.any():
        return changes
    order = np.argsort(blocks, kind="stable")
    is_source = (changes[order] != 0) | (np.diff(blocks[order], prepend=-1) != 0)
    carried = np.empty_like(changes)
    carried[order] = changes[order][np.maximum.accumulate(np.where(is_source, np.arange(len(order)), 0))]
    return carried
