"""Seeded random kernels: their source, one instruction a line, and the bytes that each line touches.

The bytes are worked out here from the vendor's addressing rules, with no help from npusim.
"""

import itertools
import linecache
import random
from dataclasses import dataclass, field

import numpy as np

import npusim
from npusim import asc

PIPES = "S", "V", "MTE2", "MTE3"
REGIONS, REGION_BYTES, GM_BYTES = 3, 768, 512
TENSORS = "g0", "g1"
HEADER = f"""\
def kernel(p0, p1, p2):
    g0, g1, mail = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    g0.set_global_buffer(p0), g1.set_global_buffer(p1), mail.set_global_buffer(p2)
    u4 = asc.LocalTensor(asc.int32, asc.TPosition.VECCALC, 0, {REGIONS * REGION_BYTES // 4})
    u2 = u4.reinterpret_cast(asc.int16)"""


@dataclass
class Instruction:
    """`flows` are pairs of (bytes written, bytes they come from); a byte is (memory, address)."""

    text: str
    kind: str = "access"
    pipe: str = "S"
    flows: list = field(default_factory=list)
    garbage: list = field(default_factory=list)
    atomic: bool = False
    cached: bool = False
    key: object = None
    line: int = 0

    def __post_init__(self):
        self.reads = {byte for _, sources in self.flows for byte in sources}
        self.writes = {byte for targets, _ in self.flows for byte in targets} | set(self.garbage)


def span(memory, start, size):
    return [(memory, start + offset) for offset in range(size)]


def bursts(dst, src, count, length):
    """`dst` and `src` are (memory, address, pitch)."""
    return [
        ([(dst[0], dst[1] + burst * dst[2] + byte)], [(src[0], src[1] + burst * src[2] + byte)])
        for burst in range(count)
        for byte in range(length)
    ]


def drain():
    return Instruction("asc.pipe_barrier(asc.PipeID.PIPE_ALL)", "drain")


class RandomKernel:
    """Each seed has a temper of its own, from reckless to careful, so that all outcomes are common."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.auto_sync = rng.random() < 0.5
        self.rounds = rng.choice([1, 1, 2, 3])
        self.blocks = [[] for _ in range(rng.choice([1, 1, 2, 3, 4]))]
        self._is_about_caches = rng.random() < 0.3
        self._sync_share = rng.choice([0.2, 0.5, 0.7])
        self._add_work()
        for _ in range(rng.randint(1, 4)):
            rng.choice([self._sync_all] if self._is_about_caches else [self._sync_all, self._signal, self._mail])()
            self._add_work()
        self._sync_all(rng.random() < 0.5 or self._is_about_caches)
        self.source = self._write()

    def run(self, chip=None):
        name = f"<kernel {hash(self.source)}>"
        linecache.cache[name] = len(self.source), None, self.source.splitlines(keepends=True), name
        scope = {"asc": asc}
        exec(compile(self.source, name, "exec"), scope)
        with npusim.Device(chip, on_error="collect", auto_sync=self.auto_sync) as device:
            asc.jit(scope["kernel"])[len(self.blocks)](*(np.zeros(GM_BYTES // 4, np.int32) for _ in range(3)))
        return device.report

    def _write(self):
        lines = HEADER.splitlines()
        for block, instructions in enumerate(self.blocks):
            lines.append(f"    for _ in range({self.rounds} if asc.get_block_idx() == {block} else 0):")
            for instruction in instructions:
                lines.append(f"        {instruction.text}")
                instruction.line = len(lines)
        return "\n".join(lines) + "\n"

    def _add_work(self):
        rng = self.random
        if self._is_about_caches:  # One block at a time, and one instruction at a time: all that is left is staleness.
            block = rng.choice(self.blocks)
            for _ in range(rng.randint(1, 5)):
                make = rng.choice([self._scalar_gm] * 4 + [self._flush] * 3 + [self._padded_load, self._exact_store])
                block += [*make(), drain()]
            return
        accesses = [self._copy, self._padded_load, self._exact_store, self._vector, self._fill, self._scalar_ub]
        for block in self.blocks:
            pending = []
            for _ in range(rng.randint(1, 24 // len(self.blocks))):
                if rng.random() < self._sync_share:
                    block += self._sync(pending)
                else:
                    block += rng.choice([*accesses, *accesses, self._scalar_gm, self._flush])()
            block += pending

    def _sync(self, pending):
        rng, chance = self.random, self.random.random()
        if chance < 0.04:
            return [drain()]
        if chance < 0.2:
            pipe = rng.choice(PIPES[1:])
            return [Instruction(f"asc.pipe_barrier(asc.PipeID.PIPE_{pipe})", "barrier", pipe)]
        if pending and chance < 0.5:
            return [pending.pop(rng.randrange(len(pending)))]
        key = source, target, event_id = *rng.sample(PIPES, 2), rng.randrange(2)
        if any(wait.key == key for wait in pending):
            return []
        arguments = f"(asc.HardEvent.{source}_{target}, {event_id})"
        pending.append(Instruction(f"asc.wait_flag{arguments}", "wait", target, key=key))
        raised = Instruction(f"asc.set_flag{arguments}", "set", source, key=key)
        return [raised, pending.pop()] if rng.random() < 0.6 else [raised]

    def _sync_all(self, wanted=True):
        everyone = range(len(self.blocks))
        for block in self.blocks * wanted:
            block.append(Instruction("asc.sync_all()", "sync_all", key=("all", everyone)))

    def _signal(self):
        rng, count = self.random, len(self.blocks)
        mode, flag_id = rng.randrange(2 - count % 2), rng.randrange(3)
        keys = [(flag_id, range(n // 2 * 2, n // 2 * 2 + 2) if mode else range(count)) for n in range(count)]
        for block, key in zip(self.blocks, keys, strict=True):
            pipe = rng.choice(["V", "MTE2", "MTE3", "MTE3"])
            text = f"asc.cross_core_set_flag({flag_id}, {mode}, asc.PipeID.PIPE_{pipe})"
            block.append(Instruction(text, "signal", pipe, key=key))
        if rng.random() < 0.5:
            self._add_work()
        for block, key in zip(self.blocks, keys, strict=True):
            block.append(Instruction(f"asc.cross_core_wait_flag({flag_id})", "await", key=key))

    def _mail(self):
        if len(self.blocks) > 1:
            sender, receiver = self.random.sample(range(len(self.blocks)), 2)
            for block, call in (sender, "ib_set"), (receiver, "ib_wait"):
                text = f"asc.{call}(mail, u4, {sender}, {receiver})"
                self.blocks[block].append(Instruction(text, call, key=(sender, receiver)))

    def _ub(self, region=None):
        region = self.random.randrange(REGIONS) if region is None else region
        return region * REGION_BYTES + 32 * self.random.randrange(5)

    def _gm(self):
        return self.random.choice(TENSORS), 4 * self.random.randrange(40)

    def _maybe_atomic(self, store):
        if self.random.random() < 0.6:
            return [store]
        store.atomic = True
        on, off = Instruction("asc.set_atomic_add(asc.int32)", "mode"), Instruction("asc.set_atomic_none()", "mode")
        return [on, store, off]

    def _copy(self):
        rng, pipe = self.random, self.random.choice(PIPES[1:])
        count, length, src_gap, dst_gap = rng.randint(1, 3), rng.randint(1, 2), rng.randrange(3), rng.randrange(3)
        dst, src = (("u4", self._ub(region)) for region in rng.sample(range(REGIONS), 2))
        dst, src = self._gm() if pipe == "MTE3" else dst, self._gm() if pipe == "MTE2" else src
        text = f"asc.data_copy({dst[0]}[{dst[1] // 4}:], {src[0]}[{src[1] // 4}:], "
        text += f"asc.DataCopyParams({count}, {length}, {src_gap}, {dst_gap}))"
        flows = bursts((*dst, 32 * (length + dst_gap)), (*src, 32 * (length + src_gap)), count, 32 * length)
        copy = Instruction(text, pipe=pipe, flows=flows)
        return self._maybe_atomic(copy) if pipe == "MTE3" else [copy]

    def _exact_shape(self):
        """Bursts, bytes in each, the gap in GM in bytes and the gap in UB in blocks."""
        rng = self.random
        return rng.randint(1, 3), 4 * rng.randint(1, 11), 4 * rng.randrange(9), rng.randrange(2)

    def _padded_load(self):
        (count, length, gm_gap, ub_gap), (tensor, start), address = self._exact_shape(), self._gm(), self._ub()
        left, right = self.random.choice([(0, 0), (0, 0), (0, 2), (3, 1)])
        width = -(-(length + 4 * (left + right)) // 32) * 32
        pitch = width + 32 * ub_gap
        flows = bursts(("u4", address + 4 * left, pitch), (tensor, start, length + gm_gap), count, length)
        rows = {byte for burst in range(count) for byte in span("u4", address + burst * pitch, width)}
        padding = list(rows - {targets[0] for targets, _ in flows})
        text = f"asc.data_copy_pad(u4[{address // 4}:], {tensor}[{start // 4}:], "
        text += f"asc.DataCopyExtParams({count}, {length}, {gm_gap}, {ub_gap}), "
        text += f"asc.DataCopyPadExtParams(asc.int32, True, {left}, {right}, 7))"
        if left or right:
            return [Instruction(text, pipe="MTE2", flows=[*flows, (padding, [])])]
        return [Instruction(text, pipe="MTE2", flows=flows, garbage=padding)]

    def _exact_store(self):
        (count, length, gm_gap, ub_gap), (tensor, start), address = self._exact_shape(), self._gm(), self._ub()
        pitch = -(-length // 32) * 32 + 32 * ub_gap
        text = f"asc.data_copy_pad({tensor}[{start // 4}:], u4[{address // 4}:], "
        text += f"asc.DataCopyExtParams({count}, {length}, {ub_gap}, {gm_gap}))"
        flows = bursts((tensor, start, length + gm_gap), ("u4", address, pitch), count, length)
        return self._maybe_atomic(Instruction(text, pipe="MTE3", flows=flows))

    def _vector(self):
        rng, size = self.random, self.random.choice([2, 4])
        addresses = [self._ub(region) for region in rng.sample(range(REGIONS), 3)]
        strides, lanes, repeats = [(1, 8)] * 3, range(rng.randint(1, 256 // size)), 1
        extent = f"{len(lanes)}"
        if rng.random() < 0.3:
            addresses[1] = addresses[0]
        elif rng.random() < 0.8:
            layouts = [(1, 8), (1, 9), (2, 1), (1, 0), (0, 1)]
            strides, repeats = [rng.choice(layouts[:3]), rng.choice(layouts), rng.choice(layouts)], rng.randint(1, 2)
            if rng.random() < 0.6:
                lanes = rng.sample(range(256 // size), rng.randint(1, 12))
                high, low = divmod(sum(1 << lane for lane in lanes), 1 << 64)
                extent = f"[{low}, {high}]"
            extent += f", {repeats}, asc.BinaryRepeatParams{tuple(itertools.chain(*zip(*strides, strict=True)))}"
        flows = []
        for repeat, lane in itertools.product(range(repeats), lanes):
            block, offset = divmod(lane * size, 32)
            dst, src0, src1 = (
                span("u4", address + 32 * (repeat * repeat_stride + block * block_stride) + offset, size)
                for address, (block_stride, repeat_stride) in zip(addresses, strides, strict=True)
            )
            flows.append((dst, src0 + src1))
        operands = ", ".join(f"u{size}[{address // size}:]" for address in addresses)
        return [Instruction(f"asc.{rng.choice(['add', 'max'])}({operands}, {extent})", pipe="V", flows=flows)]

    def _fill(self):
        address, count = self._ub(), self.random.randint(1, 200)
        text = f"asc.duplicate(u2[{address // 2}:], 1, {count})"
        return [Instruction(text, pipe="V", flows=[(span("u4", address, 2 * count), [])])]

    def _scalar_ub(self):
        rng, size = self.random, self.random.choice([2, 4])
        first, count = self._ub() // size + rng.randrange(16), rng.choice([1, 1, 5])
        touched, loop = span("u4", first * size, count * size), f"for i in range({first}, {first + count}): u{size}"
        if rng.random() < 0.5:
            return [Instruction(f"{loop}.get_value(i)", flows=[([], touched)])]
        return [Instruction(f"{loop}.set_value(i, 3)", flows=[(touched, [])])]

    def _scalar_gm(self):
        (tensor, start), writes = self._gm(), self.random.random() < 0.5
        if self._is_about_caches:
            tensor, start = "g0", self.random.choice([0, 4, 60, 64])
        text = f"{tensor}.set_value({start // 4}, 3)" if writes else f"{tensor}.get_value({start // 4})"
        touched = span(tensor, start, 4)
        return [Instruction(text, flows=[(touched, []) if writes else ([], touched)], cached=True)]

    def _flush(self):
        start, whole = self.random.choice([0, 32, 64]), self.random.random() < 0.5
        scope = "ENTIRE_DATA_CACHE" if whole else "SINGLE_CACHE_LINE"
        text = f"asc.data_cache_clean_and_invalid(asc.CacheLine.{scope}, g0[{start // 4}:])"
        return [Instruction(text, "flush", key=None if whole else ("g0", start // 64))]
