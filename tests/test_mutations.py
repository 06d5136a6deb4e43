"""Breaks every bundled program in every small way, and accounts for each mutant that draws no error.

`NPUSIM_MUTANTS=all pytest -n0 -s tests/test_mutations.py` runs every shift, not only a sample, and prints the counts.
"""

import os
import pkgutil
from collections import Counter
from typing import NamedTuple
from unittest import mock

import attrs
import numpy as np
import pytest
from mutants import build, mutants, sources_of, with_fix

import npusim
import npusim.programs
from npusim import asc
from npusim.chips import load_chip
from support import local

SHIFT_STEP = 1 if os.environ.get("NPUSIM_MUTANTS") == "all" else 6
# With two cores, small inputs take each block through its loops several times.
CHIP = attrs.evolve(load_chip("910b"), vector_cores=2)
RACES = "pipe-race", "core-race"
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.random(shape, np.float32)


# Per program: the modules that its kernel is in besides its own, and its arguments.
PROGRAMS = {
    "add": (["tiles"], (floats(23_001), floats(23_001))),
    "embedding": (["tiles"], (floats(7, 3001), rng.integers(0, 7, 14, np.int32))),
    "gelu": (["tiles"], (floats(29_001),)),
    "rms_norm": (["tiles"], (floats(4, 4201), floats(4201))),
    "softmax": (["tiles"], (floats(4, 4201),)),
    "stack_ball_query": (
        ["tiles", "stack_ball_query.exact", "stack_ball_query.kernel"],
        (floats(3, 1150), floats(5, 3), np.int32([1100, 50]), np.int32([3, 2]), 0.2, 400),
    ),
    "top_k": (["tiles"], (floats(6, 2101), 9)),
    "total_sum": (["tiles"], (floats(29_001),)),
    "transpose": (["tiles"], (floats(301, 139),)),
}
# Syncs that the inputs above can do without, even with auto-sync off. docs/verification.md says why.
REDUNDANT = {
    "add": {
        "add_kernel: x_queue.enque(x_local); x_queue.deque(x.dtype)",
        "add_kernel: y_queue.enque(y_local); y_queue.deque(x.dtype)",
    },
    "stack_ball_query": {
        "stack_ball_query_kernel: asc.set_flag(asc.HardEvent.S_MTE2, 0); asc.wait_flag(asc.HardEvent.S_MTE2, 0)",
        "stack_ball_query_kernel: centre_queue.enque(centre_local); centre_queue.deque(dtype)",
        "stack_ball_query_kernel: asc.pipe_barrier(asc.PipeID.PIPE_ALL)",
    },
    "top_k": {"top_k_kernel: indices_queue.enque(picked); indices_queue.deque(asc.int32)"},
}


class Outcome(NamedTuple):
    findings: list
    output: bytes
    is_mutated: bool

    @property
    def errors(self):
        return [finding for finding in self.findings if finding.severity == "error"]

    def races(self):
        """Mutation keeps line numbers, but not the names of files."""
        return Counter((f.function, f.line, f.rule.rpartition(":")[0]) for f in self.findings if f.kind in RACES)


@asc.jit
def soil_ub(value):
    asc.duplicate(local(0, CHIP.ub_size // 4), value, CHIP.ub_size // 4)


def execute(program, sources, auto_sync=True, leftovers=None):
    calls = []
    module = build(sources, lambda amount=0: calls.append(amount) or amount)
    with npusim.Device(CHIP, on_error="collect", auto_sync=auto_sync) as device:
        if leftovers is not None:
            soil_ub[1](leftovers)
        result = getattr(module, program)(*PROGRAMS[program][1])
    output = b"".join(part.tobytes() for part in (result if isinstance(result, tuple) else [result]))
    return Outcome(device.report.findings, output, bool(calls))


def original(program):
    return sources_of(*PROGRAMS[program][0], program)


def is_deterministic(program, mutant, outcome):
    """Without asking the checks: a kernel that keeps the rules ignores leftovers in UB and the order of its blocks."""
    block_idx = asc.get_block_idx
    with mock.patch.object(asc, "get_block_idx", lambda: asc.get_block_num() - 1 - block_idx()):
        return execute(program, mutant.sources, leftovers=-3e9).output == outcome.output


def apply_fixes(program, sources, auto_sync=True):
    """Apply the suggested syncs one at a time. Gives how many it took, and the errors that are left."""
    for applied in range(40):
        errors = execute(program, sources, auto_sync).errors
        race = next((error for error in errors if error.kind == "pipe-race"), None)
        if race is None:
            return applied, errors
        sources = with_fix(sources, race.fix)
    raise AssertionError(f"the fixes do not clear {race}")


def test_every_program_is_mutated():
    modules = {module.name for module in pkgutil.iter_modules(npusim.programs.__path__)}
    assert set(PROGRAMS) == {name for name in modules if hasattr(pytest.importorskip(f"npusim.programs.{name}"), name)}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_removed_sync_is_reported_or_explained(program):
    sources, counts, redundant = original(program), Counter(), set()
    right, unaided = execute(program, sources), execute(program, sources, auto_sync=False)
    assert not right.findings
    for mutant in (mutant for mutant in mutants(sources) if mutant.is_sync):
        outcome = execute(program, mutant.sources)
        if outcome.errors:
            counts["reported"] += 1
            if {error.kind for error in outcome.errors} == {"pipe-race"}:
                counts["of those, cleared by the suggested fix"] += 1
                assert not apply_fixes(program, mutant.sources)[1], mutant.label
        elif outcome.is_mutated:
            assert outcome.output == right.output, mutant.label
            if outcome.findings:
                counts["warned of"] += 1
            elif execute(program, mutant.sources, auto_sync=False).races() - unaided.races():
                counts["silent, but reported with auto-sync off"] += 1
            else:
                counts["silent and redundant"] += 1
                redundant.add(mutant.label)
    print(f"\n{program}, syncs: {dict(counts)}")
    assert counts["reported"]
    assert redundant == REDUNDANT.get(program, set())


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_shift_is_reported_or_breaks_no_rule(program):
    sources, counts = original(program), Counter()
    right = execute(program, sources)
    for mutant in [mutant for mutant in mutants(sources) if not mutant.is_sync][::SHIFT_STEP]:
        outcome = execute(program, mutant.sources)
        if outcome.errors:
            counts["reported"] += 1
        elif outcome.is_mutated:
            counts["silent, right" if outcome.output == right.output else "silent, wrong"] += 1
            assert is_deterministic(program, mutant, outcome), mutant.label
    print(f"\n{program}, shifts: {dict(counts)}")
    assert counts


@pytest.mark.parametrize("program", PROGRAMS)
def test_suggested_fixes_replace_auto_sync(program):
    applied, errors = apply_fixes(program, original(program), auto_sync=False)
    print(f"\n{program}: {applied} fixes with auto-sync off")
    assert not errors


@pytest.mark.parametrize(("program", "kind"), [("add", "uninitialized-read"), ("top_k", "core-race")])
def test_the_rerun_exposes_kernels_that_do_break_a_rule(program, kind):
    outcomes = ((mutant, execute(program, mutant.sources)) for mutant in mutants(original(program)))
    faulty = (pair for pair in outcomes if kind in {error.kind for error in pair[1].errors})
    assert any(not is_deterministic(program, mutant, outcome) for mutant, outcome in faulty)
