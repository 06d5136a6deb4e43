"""The checks against the oracle. `NPUSIM_SEEDS=5000 pytest tests/checks/test_oracle.py` runs more kernels."""

import os
import sys
from collections import Counter

import pytest
from checks.oracle import Oracle
from checks.random_kernels import RandomKernel

from npusim import accelerate
from npusim.checks import sweep

SEEDS = int(os.environ.get("NPUSIM_SEEDS", "60"))
SHARDS = 2
KINDS = {"pipe-race", "core-race", "stale-cache", "uninitialized-read"}


def reported(report, *kinds):
    return {
        (finding.kind, finding.line, finding.related[0].line if finding.related else finding.line)
        for finding in report.findings
        if finding.kind in kinds
    }


def as_finding(earlier, later):
    if earlier.block == later.block:
        return "pipe-race", later.line, earlier.line
    return "core-race", max(earlier.line, later.line), min(earlier.line, later.line)


def disagreements(report, oracle):
    yield from (f"unexpected: {finding.message}" for finding in report.findings if finding.kind not in KINDS)

    races = reported(report, "pipe-race", "core-race")
    yield from (f"no such race: {race}" for race in races - {as_finding(*pair) for pair in oracle.races})
    missed = {later for _, later in oracle.races} - {pair[1] for pair in oracle.races if as_finding(*pair) in races}
    yield from (f"missed race at line {access.line}" for access in missed)

    stale = {frozenset(lines) for _, *lines in reported(report, "stale-cache")}
    true_stale = {frozenset((a.line, b.line)) for a, b in oracle.stale}
    yield from (f"not stale: {set(lines)}" for lines in stale - true_stale)
    if not oracle.races:  # A pair that races is reported as a race only.
        named = set().union(*stale)
        missed = [(a.line, b.line) for a, b in oracle.stale if not named & {a.line, a.blamed, b.line, b.blamed}]
        yield from (f"missed stale pair {lines}" for lines in missed)

    sinks = {line for _, line, _ in reported(report, "uninitialized-read")}
    yield from (f"defined at line {line}" for line in sinks - set().union(*oracle.undefined))
    yield from {f"missed undefined value at {lines}" for lines in oracle.undefined if not lines & sinks}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_findings_are_the_oracles(shard):
    seen, seeds = Counter(), range(shard, SEEDS, SHARDS)
    for seed in seeds:
        kernel = RandomKernel(seed)
        report = kernel.run()
        assert not list(disagreements(report, Oracle(kernel))), f"seed {seed}\n{kernel.source}"
        seen.update({finding.kind for finding in report.findings})
    print(f"{len(seeds)} kernels; with findings: {dict(seen)}")
    assert all(0 < seen[kind] < len(seeds) for kind in KINDS)


def test_an_ordered_vector_pipe_needs_no_barrier():
    for seed in range(SEEDS // 6):
        kernel = RandomKernel(seed)
        assert not list(disagreements(kernel.run("950"), Oracle(kernel, in_order=("S", "V")))), f"seed {seed}"


def outcomes():
    reports = [RandomKernel(seed).run() for seed in range(SEEDS // 6)]
    return [(sorted((f.kind, f.line, f.rule, f.message) for f in r.findings), r.launches) for r in reports]


def test_compiled_passes_agree_with_interpreted_ones(monkeypatch):
    monkeypatch.setattr(accelerate, "INTERPRETED_ROWS", float("inf"))
    interpreted = outcomes()
    monkeypatch.setattr(accelerate, "INTERPRETED_ROWS", -1)
    assert outcomes() == interpreted


def test_results_do_not_depend_on_the_sweeps_windows(monkeypatch):
    expected = outcomes()
    monkeypatch.setattr(sweep, "MOST_BURSTS", 4)
    monkeypatch.setattr(sweep, "MOST_NODES", 16)
    assert outcomes() == expected


@pytest.mark.parametrize("rows", [1, 7])
def test_results_do_not_depend_on_where_the_log_is_cut(rows, monkeypatch):
    """A cut splits a run of scalar accesses, which may then name more partners, all of them true."""
    kernels = [RandomKernel(seed) for seed in range(rows, SEEDS, 12)]
    whole = [kernel.run() for kernel in kernels]
    for name, module in sys.modules.copy().items():
        if name.startswith("npusim.") and "CHUNK_ROWS" in vars(module):
            monkeypatch.setattr(module, "CHUNK_ROWS", rows)
    for kernel, expected in zip(kernels, whole, strict=True):
        report = kernel.run()
        assert not list(disagreements(report, Oracle(kernel)))
        assert {(f.kind, f.line) for f in report.findings} == {(f.kind, f.line) for f in expected.findings}
        assert report.launches[0].instructions == expected.launches[0].instructions
