"""A slow, obvious judge of random kernels: an explicit happens-before graph, and sets of bytes.

Every instruction has three nodes: the scalar unit issues it, it starts, and it ends. Two accesses are ordered if a
path leads from the end of one to the start of the other.
"""

import itertools
from collections import Counter, defaultdict

from checks.random_kernels import PIPES, REGION_BYTES, REGIONS, span

CACHE_LINE = 64


class Node:
    def __init__(self, *before):
        self.ancestors = {self}.union(*(node.ancestors for node in before))

    def precedes(self, other):
        return self in other.ancestors


class Access:
    def __init__(self, instruction, core):
        self.instruction, self.block, self.line, self.pipe = instruction, core.block, instruction.line, instruction.pipe
        self.reads, self.writes = (set(map(core.own, side)) for side in (instruction.reads, instruction.writes))
        self.cached = instruction.cached

    @property
    def blamed(self):
        """Where its staleness may be reported: a cache line's write-back is blamed on the store that dirtied it."""
        return self.stay.stores[0].line if self.cached and self.writes else self.line

    def conflicts(self, other, unit=lambda byte: byte):
        mine, theirs = ({unit(byte) for byte in access.writes} for access in (self, other))
        return bool(
            mine & {unit(byte) for byte in other.reads}
            or theirs & {unit(byte) for byte in self.reads}
            or (mine & theirs and not (self.instruction.atomic and other.instruction.atomic))
        )


def cache_line(byte):
    return byte[0], byte[1] // CACHE_LINE


def whole_tensor_in_gm(byte):
    return byte if isinstance(byte[0], int) else byte[0]


class Stay:
    """A line's time in one core's scalar cache."""

    def __init__(self, load):
        self.load, self.flush, self.stores = load, Node(), []


class Core:
    """One block's pipes."""

    def __init__(self, block):
        self.block, self.issue = block, Node()
        self.last_start = dict.fromkeys(PIPES, self.issue)
        self.ends = {pipe: [] for pipe in PIPES}
        self.flags, self.stays = {}, {}

    def own(self, byte):
        """Each block has a UB of its own."""
        return (self.block, byte[1]) if byte[0] == "u4" else byte

    def start(self, pipe, *also_after):
        """A pipe starts its instructions in order, but need not have finished the earlier ones."""
        self.issue = Node(self.issue)
        self.last_start[pipe] = Node(self.issue, self.last_start[pipe], *also_after)
        return self.last_start[pipe]

    def set(self, pipe):
        return Node(self.start(pipe), *self.ends[pipe])

    def wait(self, pipe, *sets):
        passed = self.start(pipe, *sets)
        if pipe == "S":
            self.issue = Node(passed)

    def drain(self):
        self.wait("S", *map(self.set, PIPES))


class Oracle:
    """`races` and `stale` are pairs of accesses, the earlier first. `undefined` holds, per bad value, its sinks."""

    def __init__(self, kernel, in_order=("S",)):
        self.auto_sync, self.in_order = kernel.auto_sync, in_order
        self.accesses, self.undefined = [], []
        self._meetings, self._turns, self._mail = defaultdict(list), Counter(), defaultdict(list)
        # Per undefined byte, the lines that stored it in GM.
        ub = [byte for block in range(len(kernel.blocks)) for byte in span(block, 0, REGIONS * REGION_BYTES)]
        self._garbage = dict.fromkeys(ub, frozenset())
        self._schedule([self._run(Core(n), block * kernel.rounds) for n, block in enumerate(kernel.blocks)])
        elements = defaultdict(set)
        for (memory, address), lines in self._garbage.items():
            elements[memory, address // 4] |= lines
        self.undefined += filter(None, elements.values())
        pairs = list(itertools.combinations(self.accesses, 2))
        self.races = [(a, b) for a, b in pairs if not self._is_ordered(a, b) and a.conflicts(b)]
        self.stale = [(a, b) for a, b in pairs if _is_stale(a, b) or _is_stale(b, a)]

    @staticmethod
    def _schedule(unstarted):
        """Values of racing accesses depend on the schedule, so follow npusim's: a block runs until it has to wait."""
        waiting = {}
        while unstarted or waiting:
            block = next((block for block, is_over in waiting.items() if is_over()), None) or unstarted.pop(0)
            waiting.pop(block, None)
            if is_over := next((is_over for is_over in block if not is_over()), None):
                waiting[block] = is_over

    def _run(self, core, instructions):
        for instruction in instructions:
            kind, pipe, key = instruction.kind, instruction.pipe, instruction.key
            if kind == "access":
                self._access(core, instruction)
            elif kind == "set":
                core.flags[key] = core.set(pipe)
            elif kind == "wait":
                core.wait(pipe, core.flags.pop(key))
            elif kind == "barrier":
                core.wait(pipe, core.set(pipe))
            elif kind == "flush":
                core.start("S")
                for line in [line for line in core.stays if key in (None, line)]:
                    core.stays.pop(line).flush = core.issue
            elif kind in ("drain", "sync_all", "ib_set", "ib_wait"):
                core.drain()
            if kind in ("signal", "sync_all"):
                # Scalar accesses are taken to be over by the time that another core hears of a later instruction.
                self._meeting(core, key, "set").append(Node(core.set(pipe), *core.ends["S"]))
            if kind in ("await", "sync_all"):
                sets = self._meeting(core, key, "wait")
                yield lambda sets=sets, group=key[1]: len(sets) == len(group)
                core.wait("S", *sets)
            if kind in ("ib_set", "ib_wait"):
                turns = self._mail[key]
                yield lambda turns=turns, is_full=kind == "ib_wait": len(turns) % 2 == is_full
                core.wait("S", *turns)
                turns.append(core.issue)

    def _meeting(self, core, key, role):
        self._turns[core.block, key, role] += 1
        return self._meetings[key, self._turns[core.block, key, role]]

    def _is_ordered(self, a, b):
        return a.end.precedes(b.start) or (a.block == b.block and a.pipe == b.pipe and a.pipe in self.in_order)

    def _access(self, core, instruction):
        access, pipe = Access(instruction, core), instruction.pipe
        if self.auto_sync:
            self._insert_syncs(core, access)
        access.start = core.start(pipe)
        access.end, access.issue = Node(access.start), core.issue
        core.ends[pipe].append(access.end)
        if access.cached:
            access.stay = core.stays.setdefault(cache_line(min(access.reads | access.writes)), Stay(access.start))
            access.stay.stores += [access] * bool(access.writes)
        self.accesses.append(access)
        self._carry_garbage(core, instruction)

    def _insert_syncs(self, core, access):
        """The compiler orders V after V, and S against any other pipe. In GM it tells only tensors apart."""
        for source in PIPES:
            with_scalar = (source == "S") != (access.pipe == "S")
            if with_scalar or (source == access.pipe == "V" and "V" not in self.in_order):
                access.start = core.start(access.pipe)
                earlier = (a for a in self.accesses if (a.block, a.pipe) == (core.block, source))
                if any(not self._is_ordered(a, access) and a.conflicts(access, whole_tensor_in_gm) for a in earlier):
                    core.wait(access.pipe, core.set(source))

    def _carry_garbage(self, core, instruction):
        garbage = self._garbage
        outcomes = [(dst, any(core.own(byte) in garbage for byte in src)) for dst, src in instruction.flows]
        if instruction.pipe == "S" and any(is_undefined for _, is_undefined in outcomes):
            self.undefined.append({instruction.line})
        blame = {instruction.line} if instruction.pipe == "MTE3" else set()
        for targets, is_undefined in [*outcomes, (instruction.garbage, True)]:
            for byte in map(core.own, targets):
                if not instruction.atomic:
                    garbage.pop(byte, None)
                if is_undefined:
                    garbage[byte] = garbage.get(byte, set()) | blame


def _is_stale(write, other):
    """Whether the scalar cache can hide `write` from `other`, or let `write` undo it."""
    if not (write.cached or other.cached) or (write.cached and other.cached and write.block == other.block):
        return False

    def done(access):
        return access.stay.flush if access.cached and access.writes else access.issue if access.cached else access.end

    def loaded(access):
        return access.stay.load if access.cached else access.start

    if write.writes & other.reads:
        return not (done(write).precedes(loaded(other)) or done(other).precedes(write.start))
    if write.cached and set(map(cache_line, write.writes)) & set(map(cache_line, other.writes)):
        return not (done(write).precedes(loaded(other)) or done(other).precedes(loaded(write)))
    return False
