"""Happens-before between cores: what each block knows of the others' pipes after each sync or poll.

Knowledge travels through channels. A cross-core set releases into the channel of its meeting, and a wait acquires
from it. Each polled range of GM is a channel too: the stores to it release, and its polls acquire.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from npusim.checks.sweep import SIGNALS, Remote, expand
from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import PIPES, S

# More blocks than this share their places in a clock, which keeps its size fixed. Two blocks that share one seem
# better ordered than they are: that can hide a race, but never invent one.
MOST_PARTICIPANTS = 128


class Signals(NamedTuple):
    """Pairs of a store and a polled range that it touches, and for each poll its range."""

    stores: Array
    stored_ranges: Array
    polls: Array
    polled_ranges: Array


def find_signals(shared: Array, ops: Array) -> Signals:
    polls = np.flatnonzero(ops[shared["op"], log.POLLS])
    if not len(polls):
        return Signals(polls, polls, polls, polls)
    base = log.MOST_POLLED_BYTES + 1
    keys = shared["argument"][polls] * base + ops[shared["op"][polls], log.LENGTH]
    keys, polled_ranges = np.unique(keys, return_inverse=True)
    starts, sizes = np.divmod(keys, base)

    stores = np.flatnonzero(ops[shared["op"], log.GM_USE] > log.READS)
    address = shared["argument"][stores]
    length, pitch, bursts = (ops[shared["op"][stores], column] for column in (log.LENGTH, log.PITCH, log.BURSTS))
    first = np.searchsorted(starts, address - sizes.max(), side="right")
    near, ordinals = expand(np.searchsorted(starts, address + pitch * (bursts - 1) + length) - first)
    ranges = first[near] + ordinals
    offset = starts[ranges] - address[near]
    burst = np.maximum((offset - length[near]) // np.maximum(pitch[near], 1) + 1, 0)  # The first to end past `offset`.
    touches = (burst < bursts[near]) & (burst * pitch[near] < offset + sizes[ranges])
    return Signals(stores[near[touches]], ranges[touches], polls, polled_ranges)


class _Knowledge:
    """Vector clocks over the participating blocks. Equal clocks are stored once, under a number: the epoch."""

    def __init__(self, participants: int) -> None:
        nothing = np.zeros((participants + 1, SIGNALS + 1), np.int32)
        self.clocks: list[Array] = [nothing]
        self._epochs = {nothing.tobytes(): 0}
        self._of_block: dict[int, int] = defaultdict(int)
        self._in_channel: dict[int, Array] = defaultdict(nothing.copy)

    def release(self, block: int, participant: int, own: Array, channel: int) -> None:
        carried = self._in_channel[channel]
        np.maximum(carried, self.clocks[self._of_block[block]], out=carried)
        np.maximum(carried[participant], own, out=carried[participant])

    def acquire(self, block: int, channel: int) -> int:
        merged = np.maximum(self.clocks[self._of_block[block]], self._in_channel[channel])
        key = merged.tobytes()
        epoch = self._of_block[block] = self._epochs.setdefault(key, len(self.clocks))
        if epoch == len(self.clocks):
            self.clocks.append(np.frombuffer(key, np.int32).reshape(merged.shape))
        return epoch


def remote_clocks(shared: Array, ops: Array, blocks: int, signals: Signals) -> tuple[Remote, Array]:
    """The distinct states of knowledge, and for each shared row the one in force at it."""
    kinds = ops[shared["op"], log.KIND]
    sets, waits = np.flatnonzero(kinds == log.RELEASE), np.flatnonzero(kinds == log.ACQUIRE)
    events = np.concatenate([sets, signals.stores, waits, signals.polls])
    of_sets, of_waits = (shared["argument"][rows] >> log.FLAG_BITS for rows in (sets, waits))
    channels = np.concatenate([of_sets, ~signals.stored_ranges, of_waits, ~signals.polled_ranges])
    released = _released(shared[events[: len(sets) + len(signals.stores)]], ops)

    participant, members = np.zeros(blocks, np.int64), np.unique(shared["block"][events[: len(released)]])
    participant[members] = np.arange(len(members)) % MOST_PARTICIPANTS + 1
    knowledge, changes = _Knowledge(int(participant.max())), np.zeros(len(shared), np.int64)
    order = np.argsort(events, kind="stable")
    for event, block, channel in zip(order, shared["block"][events[order]], channels[order], strict=True):
        if event < len(released):
            knowledge.release(block, participant[block], released[event], channel)
        else:
            changes[events[event]] = knowledge.acquire(block, channel)
    return Remote(np.array(knowledge.clocks), participant), _carry_forward(changes, shared["block"])


def _released(releases: Array, ops: Array) -> Array:
    """What each release says of its own core.

    Both kinds vouch for the scalar work before them. A set also vouches for its pipe; a store only for itself,
    because a copy can overtake the earlier ones of its pipe.
    """
    own, rows = np.zeros((len(releases), SIGNALS + 1), np.int32), releases["row"]
    own[:, :PIPES], own[:, S] = releases["clock"], rows
    is_set = ops[releases["op"], log.KIND] == log.RELEASE
    own[np.arange(len(own)), np.where(is_set, ops[releases["op"], log.PIPE], SIGNALS)] = rows
    return own


def _carry_forward(changes: Array, blocks: Array) -> Array:
    """Give each row the last non-zero value at or before it among its block's rows."""
    if not changes.any():
        return changes
    order = np.argsort(blocks, kind="stable")
    is_source = (changes[order] != 0) | (np.diff(blocks[order], prepend=-1) != 0)
    carried = np.empty_like(changes)
    carried[order] = changes[order][np.maximum.accumulate(np.where(is_source, np.arange(len(order)), 0))]
    return carried
