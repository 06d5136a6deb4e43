"""A launch's whole log with its final times, as columns: what the profile and the advice read."""

from __future__ import annotations

import numpy as np

from npusim.dtypes import Array
from npusim.machine import log
from npusim.machine.log import PIPES, Op, S
from npusim.report.source import Site
from npusim.timing.pipes import END, START
from npusim.timing.timeline import WholeLog


def running_count(groups: Array, counted: Array | int = 1) -> Array:
    """Per element, the sum of `counted` over it and the earlier elements of its group."""
    order = np.argsort(groups, kind="stable")
    amounts = np.broadcast_to(counted, len(groups))[order].astype(np.int64)
    sums = np.cumsum(amounts)
    counts = np.empty_like(sums)
    counts[order] = sums - (sums - amounts)[np.searchsorted(groups[order], groups[order])]
    return counts


class TimedLog:
    """Every array has one element per row. `work` is the time for which the row kept its pipe busy."""

    def __init__(self, whole: WholeLog, records: list[Op]) -> None:
        self.whole, self.records = whole, records
        self.timed = whole.replay(len(whole.rows))
        self.times = self.timed.times
        self.op, self.argument = whole.rows >> log.ARG_BITS, whole.rows & log.ARG_MASK
        self.kind, self.pipe = whole.ops[self.op, log.KIND], whole.ops[self.op, log.PIPE]
        self.core = self.argument[self._latest(self.kind == log.SWITCH)]
        self.block = np.zeros_like(self.core)
        self.work = np.zeros(len(self.op))
        for core in range(whole.cores):
            self._fill_core(np.flatnonzero(self.core == core))
        self.calls = np.where(self.kind == log.SCALAR, self.argument >> log.RUN_BITS, self.kind < log.SWITCH)
        is_issued = (self.kind < log.SWITCH) & ((self.pipe != S) | (whole.ops[self.op, log.CYCLES] == 0))
        self.issue = is_issued * whole.chip.timing.issue
        # The ops of one call site differ only in their operands, so sites are what the user can change.
        numbers: dict[tuple[object, ...], int] = {}
        self.sites: list[Site] = []
        site_of_op = np.zeros(len(whole.ops), np.int64)
        self.used_ops: list[int] = np.unique(self.op).tolist()
        for op in self.used_ops:
            site = records[op].site
            site_of_op[op] = numbers.setdefault((site.code, site.position), len(numbers))
            self.sites += [site] * (len(numbers) - len(self.sites))
        self.site = site_of_op[self.op]

    @staticmethod
    def _latest(is_marker: Array) -> Array:
        latest: Array = np.maximum.accumulate(np.where(is_marker, np.arange(len(is_marker)), 0))
        return latest

    def _fill_core(self, rows: Array) -> None:
        self.block[rows] = self.argument[rows][self._latest(self.kind[rows] == log.BEGIN)] * (
            self.kind[rows] != log.SWITCH
        )
        for pipe in range(PIPES):
            mine = rows[(self.pipe[rows] == pipe) & (self.kind[rows] <= log.SCALAR)]
            start, end = self.times[mine, START], self.times[mine, END]
            earlier_end = np.maximum.accumulate(np.append(0, end))[:-1]
            self.work[mine] = np.maximum(end - np.maximum(start, earlier_end), 0)

    def column(self, column: int) -> Array:
        values: Array = self.whole.ops[self.op, column]
        return values

    def sites_by(self, weights: Array, most: int) -> list[int]:
        """The sites whose rows have the largest positive sums of `weights`."""
        sums = np.bincount(self.site, weights)
        return [site for site in np.argsort(-sums, kind="stable")[:most].tolist() if sums[site] > 0]

    def record(self, row: int) -> Op:
        return self.records[int(self.op[row])]
