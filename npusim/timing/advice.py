"""What to change, and what it would gain. Each adviser rewrites the log as the change would, and that is replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.lanes import BLOCK, REPEAT, round_up
from npusim.machine.log import MTE2, MTE3, S, V
from npusim.machine.ub import NO_SLOT, Buffer
from npusim.report.faults import plural
from npusim.report.findings import Location
from npusim.report.profile import Advice
from npusim.timing.banks import Banked
from npusim.timing.memory import ENTRY, SECTOR
from npusim.timing.timed_log import TimedLog, running_count
from npusim.timing.timeline import WholeLog, launch_us

LEAST_GAIN = 0.02
# How many sites each adviser tries.
MOST_SITES = 4
# The vendor's guide puts the size at which a copy is efficient here.
EFFICIENT_COPY = 16 * 1024
# The elements of a 32-bit type that one repeat takes.
LANES = REPEAT // 4
# Vector instructions whose operands are of one size, but which take no longer range.
_FIXED_SHAPE = "Transpose", "TransDataTo5HD"
_BACK_EDGES = (V, MTE2), (MTE3, V), (MTE3, MTE2)

# Given a log without some barriers: its auto-syncs, or None if it now has a race.
Reorder = Callable[[Array], Array | None]


class Proposal(NamedTuple):
    kind: str
    place: Location
    changed: WholeLog


def _buffers(timed: TimedLog) -> set[Buffer]:
    places = (access.place for op in timed.used_ops for access in timed.records[op].accesses)
    return {place.buffer for place in places if place}


def _ub_extent(timed: TimedLog) -> int:
    return max((buffer.end for buffer in _buffers(timed)), default=0)


def _caveat(timed: TimedLog, extent: int) -> str:
    return "" if extent <= timed.whole.chip.ub_size else "; to fit UB, the tiles may have to shrink"


def _movable(op: log.Op, access: log.Access, buffers: set[Buffer]) -> tuple[int, str]:
    """The address and the name of what has to move for an operand to move."""
    assert access.place and access.param
    buffer = access.place.buffer
    if access.place.address == buffer.address and buffer.param:
        addresses = {other.address for other in buffers if other.site is buffer.site}
        if buffer.slot != NO_SLOT or len(addresses) == 1:  # A queue's slots move together.
            return min(addresses), buffer.name
    return access.place.address, op.site.name(access.param)


def _cures(timed: TimedLog, op: log.Op) -> Iterator[tuple[str, Callable[[Banked], Banked]]]:
    """Ways to move the operands of a conflicting op, each in words and as a change to any op's patterns."""
    assert op.banked
    accesses = {access.place.address // BLOCK: access for access in op.accesses if access.place and access.param}
    chip, buffers, extent = timed.whole.chip, _buffers(timed), _ub_extent(timed)
    moves = []
    for pattern in op.banked.patterns:
        if pattern.block not in accesses:
            continue
        address, name = _movable(op, accesses[pattern.block], buffers)
        # The same bank group in the next set of banks, where a read does not meet the others' writes.
        far = round_up(-address % chip.timing.banks.interleave, chip.timing.banks.groups * BLOCK)
        moves += [(REPEAT, address, name), (BLOCK, address, name)]
        moves += [(far, address, name)] if 0 < far <= chip.ub_size - extent else []
        stride = int(np.gcd.reduce(np.diff(sorted(pattern.offsets[0])))) if len(pattern.offsets[0]) > 1 else 1
        if stride % 2 == 0:
            words = f"pad the rows of `{name}` by 32 bytes, so that its block stride is {stride + 1} and not {stride}"
            yield words, lambda banked, at=pattern.block, old=stride: banked.widened(at, old)  # type: ignore[misc]
    for padding, address, name in sorted(moves, key=lambda move: move[0] > REPEAT):
        words = f"leave {padding} bytes unused before `{name}` (UB {address:#x}), moving all that follows up"
        change = partial(Banked.moved, first=address // BLOCK, blocks=padding // BLOCK)
        yield words + _caveat(timed, extent + padding), change


def _bank_conflicts(timed: TimedLog) -> Iterator[Proposal]:
    whole, banks = timed.whole, timed.whole.chip.timing.banks
    banked = {op: found for op in timed.used_ops if (found := timed.records[op].banked)}
    counts, extra = np.bincount(timed.op, minlength=len(whole.ops)), np.zeros(len(whole.ops), np.int64)
    extra[list(banked)] = [one.extra_cycles(banks) for one in banked.values()]

    def savings(change: Callable[[Banked], Banked]) -> Array:
        saved = extra.copy()
        saved[list(banked)] -= np.array([change(one).extra_cycles(banks) for one in banked.values()], np.int64)
        return saved

    for site in timed.sites_by(extra[timed.op], MOST_SITES):
        op = timed.record(int(np.argmax((timed.site == site) * extra[timed.op])))
        assert op.banked
        cures = [(words, savings(change)) for words, change in _cures(timed, op)]
        if cures:
            words, saved = max(cures, key=lambda cure: cure[1] @ counts)
            ops, rate = whole.ops.copy(), op.banked.rate + op.banked.extra_cycles(banks) / op.banked.repeats
            ops[:, log.CYCLES] -= saved
            text = f"{op.name} takes {rate:.3g} cycles a repeat, not {op.banked.rate:g}, "
            text += f"because its blocks meet in UB's banks: {words}"
            yield Proposal("bank-conflict", op.site.locate(text), whole._replace(ops=ops))


def _single_buffers(timed: TimedLog) -> list[Array]:
    """Per buffer that is reused with no second one, the rows that free it and wait for it."""
    is_flag = np.isin(timed.kind, (log.SET, log.WAIT))
    effect, slot, chains = timed.column(log.SLOT_EFFECT), timed.argument >> log.FLAG_BITS, []
    shared = {site for site in np.unique(timed.site[effect > 0]) if len(np.unique(slot[timed.site == site])) > 1}
    for number in np.unique(slot[effect > 0]):
        rows = np.flatnonzero((effect > 0) & (slot == number))
        chains += [] if shared.issuperset(np.unique(timed.site[rows])) and _takes_turns(timed, rows) else [rows]
    for event in _BACK_EDGES:
        in_event = (timed.argument & log.FLAG_MASK) // log.IDS_PER_EVENT == log.flag_number(
            *event, 0
        ) // log.IDS_PER_EVENT
        rows = np.flatnonzero(is_flag & (effect == 0) & in_event)
        if len(rows) and running_count(timed.block[rows], np.where(timed.kind[rows] == log.SET, 1, -1)).max() == 1:
            chains.append(rows)
    return [rows for rows in chains if len(rows) > 4 * len(np.unique(timed.block[rows]))]


def _takes_turns(timed: TimedLog, rows: Array) -> bool:
    """Whether a slot's sites use other slots of the same queue too, and not just other queues."""
    buffers = _buffers(timed)
    sites = {buffer.site for buffer in buffers if buffer.slot == timed.argument[rows[0]] >> log.FLAG_BITS}
    return sum(buffer.site in sites for buffer in buffers) > 1


def _double_buffering(timed: TimedLog) -> Iterator[Proposal]:
    chains, rows = _single_buffers(timed)[: log.IDS_PER_EVENT // 2 - 1], timed.whole.rows.copy()
    for number, chain in enumerate(chains, 1):
        # With two buffers, a wait is for the set before the last. No kernel uses the flags from S to S.
        is_set = timed.kind[chain] == log.SET
        turn = running_count(timed.block[chain], is_set) - ~is_set
        rows[chain] = rows[chain] & ~log.FLAG_MASK | log.flag_number(S, S, 2 * number) + turn % 2
    if chains:
        waits = np.concatenate(chains)
        wait = timed.record(int(waits[np.argmax(np.diff(timed.times[waits, :2])[:, 0])]))
        how = (
            "give each queue 2 buffers in `init_buffer`"
            if wait.slot_effect
            else "take turns between two buffers and ids"
        )
        room = _caveat(timed, 2 * _ub_extent(timed))
        text = f"{wait.pipe_name} stands still here until its only buffer is free again: {how}{room}"
        yield Proposal("double-buffering", wait.site.locate(text), timed.whole._replace(rows=rows))


def _streamed(timed: TimedLog, whole: WholeLog, rows: Array) -> WholeLog:
    """These copies as one aligned burst each, running through their allocation in order."""
    ops, changed, used = whole.ops.copy(), whole.rows.copy(), np.unique(timed.op[rows])
    ops[used, log.LENGTH] = -(-ops[used, log.LENGTH] * ops[used, log.BURSTS] // SECTOR) * SECTOR
    ops[used, log.BURSTS] = 1
    bases, sizes = np.array(sorted(whole.extents)).T
    region, length = (
        np.maximum(np.searchsorted(bases, timed.argument[rows], "right") - 1, 0),
        ops[timed.op[rows], log.LENGTH],
    )
    offset = (running_count(region, length) - length) % np.maximum(sizes[region] // SECTOR * SECTOR, SECTOR)
    changed[rows] += bases[region] + offset - timed.argument[rows]
    return whole._replace(ops=ops, rows=changed)


def _bursts(timed: TimedLog) -> Iterator[Proposal]:
    is_copy = (timed.column(log.GM_USE) != log.NO_GM) & (timed.pipe != S)
    length, is_strided = timed.column(log.LENGTH), timed.column(log.BURSTS) > 1
    is_unaligned = is_copy & ((timed.argument | timed.column(log.PITCH)) % SECTOR != 0)
    faults = {
        "unaligned-bursts": (
            is_unaligned,
            f"start off a {SECTOR}-byte boundary and pay for every line that they touch: "
            f"pad the rows in GM, and the tiles, to multiples of {ENTRY} bytes",
        ),
        "short-bursts": (
            is_copy & is_strided & ~is_unaligned & (length < 4 * ENTRY),
            "are short, and each has a cost of its own: make the tile wider and less tall",
        ),
    }
    for kind, (is_affected, words) in faults.items():
        for site in timed.sites_by(is_affected * timed.work, 1):
            op = timed.record(row := int(np.argmax(is_affected & (timed.site == site))))
            sites = np.unique(timed.site[is_affected])
            others = f" (and {len(sites) - 1} more copies like it)" * (len(sites) > 1)
            text = f"the {length[row]}-byte bursts of this {op.name}{others} {words}"
            changed = _streamed(timed, timed.whole, np.flatnonzero(is_copy & np.isin(timed.site, sites)))
            yield Proposal(kind, op.site.locate(text), changed)


def _fixed_cycles(whole: WholeLog, ops: Array) -> Array:
    fixed: Array = np.minimum(whole.ops[ops, log.CYCLES], int(whole.chip.timing.vector["simple"].fixed))
    return fixed


def _larger_tiles(timed: TimedLog) -> Iterator[Proposal]:
    whole = timed.whole
    is_copy = (timed.column(log.GM_USE) != log.NO_GM) & (timed.pipe != S)
    for site in timed.sites_by(is_copy * timed.work, 1):
        rows = np.flatnonzero(is_copy & (timed.site == site))
        size = int(np.median((timed.column(log.LENGTH) * timed.column(log.BURSTS))[rows]))
        tiles = np.bincount(timed.block[rows]).max()
        most = min(EFFICIENT_COPY // size, whole.chip.reserved_ub // max(_ub_extent(timed), 1), tiles // 4)
        if most < 2 or (timed.kind == log.ACQUIRE).any():
            return
        factor = 1 << int(most).bit_length() - 1
        # The loop keeps two iterations, one for each buffer, of every so many, and those do the others' work too.
        group = timed.site * (timed.block.max() + 1) + timed.block
        in_loop = (np.bincount(group)[group] >= tiles // 2) & (timed.kind < log.SWITCH) & (timed.pipe != S)
        is_kept = ~in_loop | ((running_count(group) - 1) // 2 % factor == 0)
        ops, looped = whole.ops.copy(), np.unique(timed.op[in_loop])
        fixed = _fixed_cycles(whole, looped)
        ops[looped, log.CYCLES] += (ops[looped, log.CYCLES] - fixed) * (factor - 1)
        ops[looped, log.LENGTH] *= factor
        changed = _streamed(timed, whole._replace(ops=ops), np.flatnonzero(is_copy & in_loop & is_kept))
        text = f"each copy moves only {size} bytes, so fixed costs dominate: make the tiles {factor} times as large"
        place = timed.sites[site].locate(text)
        yield Proposal(
            "small-copies", place, changed._replace(rows=changed.rows[is_kept], inserted=whole.inserted[is_kept])
        )


def _scalar_loops(timed: TimedLog) -> Iterator[Proposal]:
    calls = np.where((timed.kind == log.SCALAR) & (timed.calls >= LANES), timed.calls, 0)
    for site in timed.sites_by(calls, 1):
        # A repeat for each of the loop's operations, at the price of a scalar access.
        rows = timed.whole.rows - ((calls - -(-calls // LANES)) << log.RUN_BITS)
        text = f"loops make {calls.sum():,} scalar accesses to UB, one element at a time: "
        text += "if vector instructions can do their work, use those"
        yield Proposal("scalar-loop", timed.sites[site].locate(text), timed.whole._replace(rows=rows))


def _continues(earlier: log.Op, op: log.Op) -> bool:
    """Whether each operand of a lane-by-lane op starts where the earlier op's ended."""
    spans, before = ([access.footprint for access in each.accesses] for each in (op, earlier))
    if not op.banked or op.name in _FIXED_SHAPE or len(spans) != len(before):
        return False
    is_dense = all(span.runs is None for span in spans) and len({span.hi - span.lo for span in spans}) == 1
    return is_dense and all(span.lo == last.hi for span, last in zip(spans, before, strict=True))


def _short_vectors(timed: TimedLog) -> Iterator[Proposal]:
    whole = timed.whole
    # A call that auto-sync holds back needs the result of an earlier one.
    again = 1 + np.flatnonzero((np.diff(timed.site) == 0) & (timed.pipe[1:] == V) & (whole.inserted[1:] == 0))
    pairs = set(zip(timed.op[again - 1].tolist(), timed.op[again].tolist(), strict=True))
    joinable = [op for last, op in pairs if _continues(timed.records[last], timed.records[op])]
    is_joinable = np.isin(timed.op, joinable)
    for site in timed.sites_by(is_joinable * 1.0, MOST_SITES):
        ops, joined = whole.ops.copy(), np.unique(timed.op[is_joinable & (timed.site == site)])
        ops[joined, log.CYCLES] -= _fixed_cycles(whole, joined)
        name = timed.records[joined[0]].name
        text = f"each {name} has a fixed cost, and goes on where the last one ended: "
        text += "unless a scalar operand changes, make one call for the whole range"
        yield Proposal("short-vectors", timed.sites[site].locate(text), whole._replace(ops=ops))


def _needless_barriers(timed: TimedLog, reorder: Reorder) -> Iterator[Proposal]:
    is_barrier = np.isin(timed.op, [op for op in timed.used_ops if timed.records[op].name == "PipeBarrier"])
    needless = np.zeros_like(is_barrier)
    for site in timed.sites_by(is_barrier * np.diff(timed.times[:, :2])[:, 0], MOST_SITES):
        # Two barriers may each be needless only while the other stays, so those already named are left out too.
        kept = ~(is_barrier & (timed.site == site))
        if reorder(timed.whole.rows[kept & ~needless]) is not None:
            needless |= ~kept
            rows = timed.whole.rows[kept]
            if (inserted := reorder(rows)) is not None:
                text = "in this launch the barrier orders nothing that is not ordered without it: remove it"
                yield Proposal(
                    "needless-barrier",
                    timed.sites[site].locate(text),
                    timed.whole._replace(rows=rows, inserted=inserted),
                )


def _shared_out(timed: TimedLog, cores: int, starts: Array) -> WholeLog:
    """The same tiles, which start at these rows, dealt out evenly by their work."""
    whole, rows = timed.whole, np.flatnonzero(timed.kind < log.SWITCH)
    work = np.cumsum((timed.work + timed.issue)[rows])
    starts = np.searchsorted(rows, starts)
    shares = work[-1] * np.arange(1, cores) / cores
    done = work[starts - 1]
    cuts = np.append(0, starts[np.searchsorted((done[:-1] + done[1:]) / 2, shares)])  # The start nearest to each share.
    switches = (whole.rows[0] & ~log.ARG_MASK) + np.arange(cores)
    return whole._replace(
        cores=cores, rows=np.insert(whole.rows[rows], cuts, switches), inserted=np.insert(whole.inserted[rows], cuts, 0)
    )


def _idle_cores(timed: TimedLog) -> Iterator[Proposal]:
    whole, uses_gm = timed.whole, timed.column(log.GM_USE) != log.NO_GM
    if (timed.kind == log.ACQUIRE).any() or not uses_gm.any():
        return
    # An output is the smallest piece of work that another core could take.
    writes = timed.column(log.GM_USE) > log.READS
    site = timed.sites_by((writes if writes.any() else uses_gm) * 1.0, 1)[0]
    starts = np.flatnonzero(uses_gm & (timed.site == site))[:-1] + 1
    most, place = min(whole.chip.vector_cores, len(starts) + 1), timed.record(0).site
    if len(starts) + 1 <= whole.cores:
        return
    balanced = _shared_out(timed, whole.cores, starts)
    if imbalance := _imbalance(timed):
        yield Proposal("unbalanced-cores", place.locate(imbalance), balanced)
    counts = sorted({count for count in (most // 4, most // 2, most) if count > whole.cores})
    best = min([balanced, *(_shared_out(timed, cores, starts) for cores in counts)], key=_time_us)
    if best.cores > whole.cores:
        text = f"the launch uses {whole.cores} of the {whole.chip.vector_cores} cores: "
        text += f"share the work evenly among {best.cores} blocks"
        yield Proposal("idle-cores", place.locate(text), best)


def _imbalance(timed: TimedLog) -> str | None:
    cycles, blocks, cores = timed.timed.clocks.core_cycles, timed.block.max() + 1, timed.whole.cores
    if cycles.max() <= 1.1 * cycles.mean():
        return None
    text = f"the slowest core takes {cycles.max():,.0f} cycles and the average one {cycles.mean():,.0f}"
    if blocks % cores:
        return f"{text}, and {blocks} blocks do not fill their last wave: share the work evenly among {cores} blocks"
    return f"{text}: give each the same work"


def _folded(timed: TimedLog, cores: int) -> WholeLog:
    """The same blocks, one after another on fewer cores."""
    moved = np.where(timed.kind == log.SWITCH, timed.argument - timed.argument % cores, 0)
    return timed.whole._replace(cores=cores, rows=timed.whole.rows - moved)


def _too_many_cores(timed: TimedLog) -> Iterator[Proposal]:
    whole = best = timed.whole
    if (timed.kind == log.ACQUIRE).any() or timed.column(log.POLLS).any():
        return
    least = _time_us(whole)
    while best.cores > 1 and (time_us := _time_us(fewer := _folded(timed, -(-best.cores // 2)))) < least:
        best, least = fewer, time_us
    if best is not whole:
        text = f"starting {whole.cores} cores costs more than they save: "
        text += f"give the same tiles to {plural(best.cores, 'block')}"
        yield Proposal("too-many-cores", timed.record(0).site.locate(text), best)


def _time_us(whole: WholeLog) -> float:
    return whole.replay().cycles / whole.chip.clock_mhz + launch_us(whole.chip, whole.cores)


def advise(timed: TimedLog, reorder: Reorder) -> list[Advice]:
    """Each change that alone would save enough to matter, largest gain first."""
    advisers = (
        _bank_conflicts,
        _double_buffering,
        _bursts,
        _larger_tiles,
        _scalar_loops,
        _short_vectors,
        _idle_cores,
        _too_many_cores,
    )
    proposals = (
        proposal
        for found in [*(adviser(timed) for adviser in advisers), _needless_barriers(timed, reorder)]
        for proposal in found
    )
    time_us = _time_us(timed.whole)
    advice = [Advice(kind, place, round(time_us - _time_us(changed), 3)) for kind, place, changed in proposals]
    return sorted((one for one in advice if one.gain_us >= LEAST_GAIN * time_us), key=lambda one: -one.gain_us)
