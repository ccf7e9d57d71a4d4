"""A log summed up by short ticks of time, from which its periods, versions and late rewards are found."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Hashes, Ints
from offpolicy.data.durations import DAY, HOUR, MINUTE, WEEK
from offpolicy.data.hashing import hash_ids
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.clock import Clock
from offpolicy.logs.log import LogData, NeededColumns

MOST_TICKS = 2_400
DATED_TICKS = (0.001, 0.01, 0.1, 1, 10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, DAY, WEEK)
COMMON_ACTIONS = 12
"""So many actions are followed one by one. All the others make one more class."""
SATURDAY = 2
"""Days after the first of 1970, a Thursday."""
CAPPED_QUANTILE = 0.9
STRAY_SHARE = 0.001
"""The share of the rows at each end whose times may be placeholders, such as 1970 or 9999."""


@dataclass(frozen=True)
class Events:
    """Measures how much has come of a decision, from 0 for nothing to 1 for a large outcome."""

    nothing: float
    cap: float

    @staticmethod
    def of(outcome: Floats, default: float) -> "Events":
        """Take the default for nothing, unless no row has it and most rows share another value."""
        values, counts = np.unique(outcome, return_counts=True)
        has_own_nothing = default not in values and counts.max() > len(outcome) / 2
        nothing = float(values[counts.argmax()]) if has_own_nothing else default
        sizes = np.abs(outcome[outcome != nothing] - nothing)
        return Events(nothing, float(np.quantile(sizes, CAPPED_QUANTILE)) if len(sizes) else 1.0)

    def __call__(self, outcome: Floats) -> Floats:
        return np.asarray((np.abs(outcome - self.nothing) / self.cap).clip(max=1))


@dataclass(frozen=True)
class Tables:
    """Sums over the rows of each tick. The first axis of every field is the tick."""

    logger_rows: Floats
    """Ticks × loggers."""
    logger_weights: Floats
    action_rows: Floats
    """Ticks × classes of action."""
    action_weights: Floats
    rewards: Floats
    squared_rewards: Floats
    events: Floats
    """Ticks × classes of action × outcomes."""
    squared_events: Floats
    propensities: Floats

    def gathered(self, into: Ints, size: int) -> "Tables":
        """Add each tick's sums to those of the tick that `into` names."""
        parts = []
        for part in fields(self):
            table = getattr(self, part.name)
            parts.append(np.zeros((size, *table.shape[1:])))
            np.add.at(parts[-1], into, table)
        return Tables(*parts)

    def __add__(self, other: "Tables") -> "Tables":
        return Tables(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))


@dataclass(frozen=True)
class Calendar:
    """The ticks in which a log has rows, in order, with the sums of each."""

    step: float
    """The length of a tick."""
    ticks: Ints
    """Each begins at this many steps."""
    latest: Floats
    """The last moment in each tick."""
    tables: Tables

    @staticmethod
    def of(log: LogData, sample: Rows, clock: Clock) -> "Calendar":
        """Make one pass over the log, which must have a time."""
        assert sample.time is not None
        hashes, counts = np.unique(hash_ids(sample.action), return_counts=True)
        common = np.sort(hashes[np.argsort(-counts, kind="stable")[:COMMON_ACTIONS]])
        events = {
            name: Events.of(sample.outcomes[name], outcome.sign * (outcome.default or 0.0))
            for name, outcome in log.roles.outcomes.items()
        }
        step = _step(clock.moments(sample.time), clock.is_dated)
        summed = partial(_summed, clock, step, len(log.loggers), common, events)
        calendar = log.without_mixture().total(summed, NeededColumns())
        assert calendar is not None
        return calendar._without_strays()

    def __add__(self, other: "Calendar") -> "Calendar":
        ticks = np.union1d(self.ticks, other.ticks)
        return self._moved(self.ticks, ticks)._plus(other._moved(other.ticks, ticks))

    def _plus(self, other: "Calendar") -> "Calendar":
        latest = np.maximum(self.latest, other.latest)
        return Calendar(self.step, self.ticks, latest, self.tables + other.tables)

    def _moved(self, destinations: Ints, ticks: Ints) -> "Calendar":
        """Move each tick's sums to its destination, which is one of `ticks`."""
        places = np.searchsorted(ticks, destinations)
        latest, stays = np.full(len(ticks), -np.inf), destinations == self.ticks
        latest[places[stays]] = self.latest[stays]
        return Calendar(self.step, ticks, latest, self.tables.gathered(places, len(ticks)))

    def _without_strays(self) -> "Calendar":
        """Count the few rows whose times lie far outside all the others with the first or the last tick."""
        reached = np.cumsum(self.rows) / self.rows.sum()
        stray = max(STRAY_SHARE, 1.5 / self.rows.sum())
        low, high = self.ticks[np.searchsorted(reached, [min(stray, 0.5), max(1 - stray, 0.5)])]
        near = self.ticks[(self.ticks >= 2 * low - high) & (self.ticks <= 2 * high - low)]
        return self._moved(self.ticks.clip(near[0], near[-1]), near)

    @property
    def rows(self) -> Floats:
        """Return the number of decisions in each tick."""
        return np.asarray(self.tables.logger_rows.sum(axis=1))

    @property
    def starts(self) -> Floats:
        """Return the moment at which each tick begins."""
        return self.ticks * self.step

    @property
    def is_weekend(self) -> Bools:
        """Say for each tick whether it begins on a Saturday or a Sunday, in UTC."""
        return np.asarray((ticks_of(self.starts, DAY) - SATURDAY) % 7 < 2)

    @property
    def end(self) -> float:
        """Return the moment at which the last tick ends."""
        return float((self.ticks[-1] + 1) * self.step)

    @property
    def span(self) -> float:
        """Return the length of time that the ticks cover."""
        return self.end - float(self.starts[0])


def ticks_of(moments: Floats, step: float) -> Ints:
    """Return the tick in which each moment lies."""
    return np.asarray(np.floor(moments / step).clip(-1e18, 1e18), np.int64)


def _step(moments: Floats, is_dated: bool) -> float:
    """Choose the shortest tick that keeps the calendar small, and is no finer than the times themselves."""
    low, high = np.quantile(moments, [0.01, 0.99], method="nearest")
    shortest = max((high - low) / MOST_TICKS, 1e-12 * max(abs(low), abs(high)), 1e-300)
    if not is_dated:
        step = 10.0 ** np.ceil(np.log10(shortest))
        return float(step if (moments % 1).any() else max(step, 1))
    resolution = max(
        (step for step in (1, MINUTE, HOUR, DAY) if not ((moments - low) % step).any()), default=0
    )
    return next((step for step in DATED_TICKS if step >= max(shortest, resolution)), DATED_TICKS[-1])


def _summed(
    clock: Clock, step: float, loggers: int, common: Hashes, events: Mapping[str, Events], rows: Rows
) -> Calendar:
    assert rows.time is not None
    moments = clock.moments(rows.time)
    ticks, tick = np.unique(ticks_of(moments, step), return_inverse=True)
    latest = np.full(len(ticks), -np.inf)
    np.maximum.at(latest, tick, moments)

    hashes = hash_ids(rows.action)
    place = np.searchsorted(common, hashes).clip(max=len(common) - 1)
    action = np.where(common[place] == hashes, place, len(common))

    def table(column: Ints, width: int, values: Floats | None) -> Floats:
        sums = np.bincount(tick * width + column, values, len(ticks) * width)
        return sums.reshape(len(ticks), width).astype(float)

    by_logger, by_action = partial(table, rows.logger, loggers), partial(table, action, len(common) + 1)
    count = np.ones(len(rows)) if rows.count is None else rows.count
    sizes = [rows.weight * measure(rows.outcomes[name]) for name, measure in events.items()]
    tables = Tables(
        by_logger(count),
        by_logger(rows.weight),
        by_action(count),
        by_action(rows.weight),
        by_action(rows.weight * rows.reward),
        by_action(rows.weight * rows.reward**2),
        np.stack([by_action(size) for size in sizes], axis=2),
        np.stack([by_action(size**2 / count) for size in sizes], axis=2),
        np.bincount(tick, count * rows.propensity),
    )
    return Calendar(step, ticks, latest, tables)


def daily_variance(calendar: Calendar, last_moment: float) -> float:
    """Estimate how much the gap between two actions' mean rewards varies from day to day, beyond noise.

    A contrast over a few days cannot show its own variance between days, and borrows this one. It is scaled
    to a policy whose χ² divergence from the logger is 1. Differences between neighbouring days are used, so
    that one change of version or of season adds little.
    """
    days, day = np.unique(calendar.starts // DAY, return_inverse=True)
    tables = calendar.tables.gathered(day, len(days))
    is_kept = days * DAY <= last_moment
    rows, weights = tables.action_rows[is_kept], tables.action_weights[is_kept]
    is_common = rows.mean(axis=0) >= 10 if is_kept.any() else np.zeros(0, bool)
    is_full = (rows[:, is_common] >= 2).all(axis=1) if is_common.any() else np.zeros(0, bool)
    if is_common.sum() < 2 or is_full.sum() < 2:
        return 0.0
    cells = np.ix_(is_full, is_common)
    means = tables.rewards[is_kept][cells] / weights[cells]
    variances = (tables.squared_rewards[is_kept][cells] / weights[cells] - means**2).mean(axis=0)
    noise, actions = variances / rows[cells], int(is_common.sum())
    changes = np.diff(means - means.mean(axis=1, keepdims=True), axis=0)
    by_chance = (noise[1:] + noise[:-1]) * (actions - 1) / actions
    excess = float((changes**2 - by_chance).mean() / 2)
    error = float(by_chance.mean() / 2 * np.sqrt(3 / (len(changes) * (actions - 1))))
    return max(excess - error, 0.0) / (actions - 1)
