"""Whether the loggers ran side by side.

Only then may one logger's rows say what a policy would have earned on another's. Versions that ran one
after another, or were rolled out in stages, each had their own season.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.cells import times
from offpolicy.data.cells.parse import DATES
from offpolicy.data.hashing import hash_ids, mix
from offpolicy.data.notices import Notice
from offpolicy.evaluation.intervals import Slack
from offpolicy.evaluation.logger_weights import FEW_ROWS
from offpolicy.logs.log import LogData
from offpolicy.logs.rows import Rows

PERIODS_DIFFER = "periods-differ"
BINS = 64
CHANCE = 1e-3
"""A false alarm only costs the narrower intervals that pooling gives."""
MISSED_ROWS = 10
"""A logger has retired if, at its usual share, it would have written this many of the rows after its last."""
COUNTED_ROWS = 16_384
"""Of each batch: enough to see a share move by a few per cent."""


@dataclass(frozen=True)
class Periods:
    apart: bool
    dated: bool
    """Whether the order of time is known. Without it, loggers in blocks may yet have run side by side."""
    retired: Bools

    @staticmethod
    def of(schedule: Floats, dated: bool) -> "Periods":
        """From the rows of each logger in each bin of time."""
        apart = any(
            _shares_move(schedule.reshape(bins, -1, schedule.shape[1]).sum(axis=1)) for bins in (2, 8, BINS)
        )
        return Periods(apart, dated, _retired(schedule) & (apart and dated))

    def notices(self) -> list[Notice]:
        if not self.apart:
            return []
        lifts = "so each lift comes from that logger's own rows, where a good season cannot pass for one."
        if self.dated:
            return [Notice(PERIODS_DIFFER, f"The loggers did not run side by side, {lifts}")]
        message = (
            f"The loggers' rows are not mixed, as if they ran one after another, {lifts} "
            "If they ran side by side, pass --time to show it, and the intervals narrow."
        )
        return [Notice(PERIODS_DIFFER, message)]


def _shares_move(table: Floats) -> bool:
    """Pearson's test of independence, among the loggers and bins that have enough rows for it."""
    table = table[:, table.sum(axis=0) >= min(FEW_ROWS, 5 * len(table))]
    table = table[table.sum(axis=1) > 0]
    if min(table.shape) < 2:
        return False
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    # The half row keeps a cell that expects almost nothing from deciding the test.
    return bool(scipy.special.chdtrc(freedom, ((table - expected) ** 2 / (expected + 0.5)).sum()) < CHANCE)


def _retired(schedule: Floats) -> Bools:
    active, rows = schedule > 0, schedule.sum(axis=1)
    last = BINS - 1 - active[::-1].argmax(axis=0)
    share = schedule.sum(axis=0) / (rows @ active).clip(min=1)
    return np.asarray(share * (rows.sum() - np.cumsum(rows)[last]) >= MISSED_ROWS)


@dataclass(frozen=True)
class Clock:
    """Puts rows into bins of time or, where the log has none, of their position."""

    edges: Floats
    dated: bool
    loggers: int

    @staticmethod
    def of(log: LogData, sample: Rows) -> "Clock":
        if sample.time is not None:
            return Clock(_edges(sample.time), True, len(log.loggers))
        chronological = len(log.pieces) == 1 and log.pieces[0].source.chronological
        return Clock(np.linspace(0, log.length, BINS + 1)[1:-1], chronological, len(log.loggers))

    def schedule(self, rows: Rows) -> Floats:
        """Bins × loggers. A group's rows come together, so one of them stands for it."""
        when = rows.contexts.number if rows.time is None else rows.time
        return _schedule(rows, when, self.edges, self.loggers)


def _edges(moments: Floats) -> Floats:
    return np.asarray(np.quantile(moments, np.arange(1, BINS) / BINS))


def _schedule(rows: Rows, when: Floats, edges: Floats, loggers: int) -> Floats:
    weight = None
    if rows.group is not None:
        shuffled = np.argsort(mix(rows.contexts.number))
        kept = shuffled[np.unique((mix(rows.group) ^ mix(rows.logger, 1))[shuffled], return_index=True)[1]]
    elif rows.count is not None:
        kept, weight = np.arange(len(rows)), rows.count
    else:
        kept = np.arange(0, len(rows), (len(rows) // COUNTED_ROWS) | 1)
    cell = np.searchsorted(edges, when[kept], side="right") * loggers + rows.logger[kept]
    return np.bincount(cell, weight, BINS * loggers).reshape(BINS, loggers).astype(float)


def periods_of(log: LogData, sample: Rows, schedule: Floats | None = None) -> Periods:
    """`schedule` is the `Clock`'s, over every row; by default the sample's. A date among the features
    says more than the order of the rows.
    """
    clock = Clock.of(log, sample)
    for when in () if clock.dated else _dates(log, sample):
        if np.isfinite(when).all():
            # It may be a birthday, so it can show that loggers ran apart, but never that one has retired.
            by_date = Periods.of(_schedule(sample, when, _edges(when), clock.loggers), dated=True)
            if by_date.apart:
                return Periods(True, True, np.zeros(clock.loggers, bool))
    return Periods.of(clock.schedule(sample) if schedule is None else schedule, clock.dated)


def _dates(log: LogData, sample: Rows) -> Iterator[Floats]:
    """A policy may hold a date as a category. Its order of day and month then hardly matters here."""
    for name, column in sample.contexts.features.items():
        if isinstance(column, np.ndarray):
            yield from [column] if log.kinds.get(name) in DATES else []
        elif times.is_written_out(column.drop_null()[:1]):
            yield times.seconds(column, times.Order.of(column).kind)


def season(rows: Rows, residual: Floats, ours: Bools, others: Bools) -> Slack | None:
    """How much more the same actions earned in the `others` rows than in `ours`; None if they share none.

    Each action's gap counts by the harmonic mean of its two sizes (Cochran, 1954).
    """
    action = np.unique(hash_ids(rows.action), return_inverse=True)[1]
    first, second = (np.bincount(action, np.where(side, rows.weight, 0)) for side in (ours, others))
    both = (first + second).clip(min=1e-300)
    if (harmonic := float((first * second / both).sum())) < 1:
        return None
    contrast = np.where(others, first[action], 0) - np.where(ours, second[action], 0)
    pull = rows.weight * contrast / both[action] / harmonic
    usual = np.bincount(action, np.where(ours | others, rows.weight * residual, 0)) / both
    by_unit = np.bincount(np.unique(rows.unit, return_inverse=True)[1], pull * (residual - usual[action]))
    return Slack(float(pull @ residual), float(by_unit @ by_unit))
