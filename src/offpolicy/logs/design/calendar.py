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
"""The number of ticks into which the bulk of a log's times is cut, at most."""
DATED_TICKS = (0.001, 0.01, 0.1, 1, 10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, DAY, WEEK)
"""The lengths, in seconds, that a tick may have where the times are dates."""
COMMON_ACTIONS = 12
"""The number of actions that are each a class of their own. All the others make one more class."""
SATURDAY = 2
"""The number of days from the first of 1970, a Thursday, to the first Saturday."""
CAPPED_QUANTILE = 0.9
"""The quantile of the outcomes' sizes from which an outcome counts as one whole event."""
STRAY_SHARE = 0.001
"""The share of the rows at each end whose times may be placeholders, such as 1970 or 9999."""
LEAST_DAILY_ROWS = 10
"""The fewest rows that an action needs on the average day to enter the variance between days."""


@dataclass(frozen=True)
class EventScale:
    """A function from outcomes to events: how much came of a decision, from 0 for nothing to 1 for a lot."""

    nothing: float
    """The outcome which means that nothing happened."""
    cap: float
    """The distance from that at which an outcome counts as 1."""

    @staticmethod
    def of(outcome: Floats, default: float) -> "EventScale":
        """Fit the scale to a sample of outcomes.

        The `default` outcome stands for nothing, unless no row has it and most rows share another value.
        """
        values, counts = np.unique(outcome, return_counts=True)
        nothing = default
        if default not in values and counts.max() > len(outcome) / 2:
            nothing = float(values[counts.argmax()])
        sizes = np.abs(outcome[outcome != nothing] - nothing)
        return EventScale(nothing, cap=float(np.quantile(sizes, CAPPED_QUANTILE)) if len(sizes) else 1.0)

    def __call__(self, outcome: Floats) -> Floats:
        """Return the size, from 0 to 1, of the event that each outcome is."""
        return np.asarray((np.abs(outcome - self.nothing) / self.cap).clip(max=1))


@dataclass(frozen=True)
class TickSums:
    """Sums over the rows of each tick. A class is one of the common actions, or all the others."""

    logger_rows: Floats
    """The number of decisions, with shape (ticks, loggers)."""
    logger_weights: Floats
    """Their weight, with shape (ticks, loggers)."""
    action_rows: Floats
    """The number of decisions, with shape (ticks, classes)."""
    action_weights: Floats
    """Their weight, with shape (ticks, classes)."""
    rewards: Floats
    """The weighted sum of the rewards, with shape (ticks, classes)."""
    squared_rewards: Floats
    """The weighted sum of their squares, with shape (ticks, classes)."""
    events: Floats
    """The weighted sum of the events of an `EventScale`, with shape (ticks, classes, outcomes)."""
    squared_events: Floats
    """The sum of the squares of each decision's weighted event, with the same shape."""
    propensities: Floats
    """The sum of the decisions' propensities, with shape (ticks,)."""

    def regrouped(self, destinations: Ints, size: int) -> "TickSums":
        """Return the sums of `size` new ticks, where each present tick is added to its destination."""
        regrouped = {}
        for member in fields(self):
            table = getattr(self, member.name)
            regrouped[member.name] = np.zeros((size, *table.shape[1:]))
            np.add.at(regrouped[member.name], destinations, table)
        return TickSums(**regrouped)

    def __add__(self, other: "TickSums") -> "TickSums":
        names = [member.name for member in fields(self)]
        return TickSums(**{name: getattr(self, name) + getattr(other, name) for name in names})


@dataclass(frozen=True)
class Calendar:
    """The ticks in which a log has rows, in order, with the sums of each. Those of batches can be added."""

    step: float
    """The length of a tick."""
    ticks: Ints
    """The moment at which each tick begins, as a number of steps."""
    latest: Floats
    """The moment of the last row in each tick."""
    sums: TickSums
    """The sums over each tick's rows."""

    @staticmethod
    def of(log: LogData, sample: Rows, clock: Clock) -> "Calendar":
        """Make the calendar in one pass over the log, which must have a time.

        The length of a tick, the common actions and the scale of events are chosen from the sample.
        """
        assert sample.time is not None
        action_hashes, counts = np.unique(hash_ids(sample.action), return_counts=True)
        common_actions = np.sort(action_hashes[np.argsort(-counts, kind="stable")[:COMMON_ACTIONS]])
        scales = {
            role: EventScale.of(sample.outcomes[role], outcome.sign * (outcome.default or 0.0))
            for role, outcome in log.roles.outcomes.items()
        }
        step = _tick_length(clock.moments(sample.time), clock.is_dated)
        summarise = partial(_calendar_of_batch, clock, step, len(log.loggers), common_actions, scales)
        calendar = log.without_mixture().total(summarise, NeededColumns())
        assert calendar is not None
        return calendar._without_strays()

    def __add__(self, other: "Calendar") -> "Calendar":
        ticks = np.union1d(self.ticks, other.ticks)
        left = self._moved(self.ticks, ticks)
        right = other._moved(other.ticks, ticks)
        return Calendar(self.step, ticks, np.maximum(left.latest, right.latest), left.sums + right.sums)

    def _moved(self, destinations: Ints, ticks: Ints) -> "Calendar":
        """Return a calendar of `ticks`, with each tick's sums moved to its destination among them."""
        places = np.searchsorted(ticks, destinations)
        stays = destinations == self.ticks
        latest = np.full(len(ticks), -np.inf)
        latest[places[stays]] = self.latest[stays]
        return Calendar(self.step, ticks, latest, self.sums.regrouped(places, len(ticks)))

    def _without_strays(self) -> "Calendar":
        """Count the few rows whose times lie far outside all the others with the first or the last tick."""
        cumulative_share = np.cumsum(self.rows) / self.rows.sum()
        stray_share = max(STRAY_SHARE, 1.5 / self.rows.sum())
        quantiles = [min(stray_share, 0.5), max(1 - stray_share, 0.5)]
        low, high = self.ticks[np.searchsorted(cumulative_share, quantiles)]
        near = self.ticks[(self.ticks >= 2 * low - high) & (self.ticks <= 2 * high - low)]
        return self._moved(self.ticks.clip(near[0], near[-1]), near)

    @property
    def rows(self) -> Floats:
        """The number of decisions in each tick."""
        return np.asarray(self.sums.logger_rows.sum(axis=1))

    @property
    def starts(self) -> Floats:
        """The moment at which each tick begins."""
        return self.ticks * self.step

    @property
    def is_weekend(self) -> Bools:
        """Whether each tick begins on a Saturday or a Sunday, in UTC."""
        return np.asarray((ticks_of(self.starts, DAY) - SATURDAY) % 7 < 2)

    @property
    def end(self) -> float:
        """The moment at which the last tick ends."""
        return float((self.ticks[-1] + 1) * self.step)

    @property
    def span(self) -> float:
        """The length of time that the ticks cover."""
        return self.end - float(self.starts[0])


def ticks_of(moments: Floats, step: float) -> Ints:
    """Return the tick in which each moment lies, for ticks of length `step`."""
    return np.asarray(np.floor(moments / step).clip(-1e18, 1e18), np.int64)


def _tick_length(moments: Floats, is_dated: bool) -> float:
    """Choose the shortest tick that keeps the calendar small, and is no finer than the times themselves."""
    low, high = np.quantile(moments, [0.01, 0.99], method="nearest")
    shortest = max((high - low) / MOST_TICKS, 1e-12 * max(abs(low), abs(high)), 1e-300)
    if not is_dated:
        power_of_ten = 10.0 ** np.ceil(np.log10(shortest))
        has_fractions = (moments % 1).any()
        return float(power_of_ten if has_fractions else max(power_of_ten, 1))
    for resolution in (1, MINUTE, HOUR, DAY):
        if not ((moments - low) % resolution).any():
            shortest = max(shortest, resolution)
    return next((step for step in DATED_TICKS if step >= shortest), DATED_TICKS[-1])


def _calendar_of_batch(
    clock: Clock,
    step: float,
    loggers: int,
    common_actions: Hashes,
    scales: Mapping[str, EventScale],
    rows: Rows,
) -> Calendar:
    """Sum one batch by tick. `common_actions` are sorted, and `scales` has that of each outcome, by role."""
    assert rows.time is not None
    moments = clock.moments(rows.time)
    ticks, tick_of_row = np.unique(ticks_of(moments, step), return_inverse=True)
    latest = np.full(len(ticks), -np.inf)
    np.maximum.at(latest, tick_of_row, moments)

    action_hashes = hash_ids(rows.action)
    place = np.searchsorted(common_actions, action_hashes).clip(max=len(common_actions) - 1)
    action_class = np.where(common_actions[place] == action_hashes, place, len(common_actions))

    def sum_by_tick(column: Ints, width: int, values: Floats | None) -> Floats:
        sums = np.bincount(tick_of_row * width + column, values, len(ticks) * width)
        return sums.reshape(len(ticks), width).astype(float)

    by_logger = partial(sum_by_tick, rows.logger, loggers)
    by_action = partial(sum_by_tick, action_class, len(common_actions) + 1)
    count = np.ones(len(rows)) if rows.count is None else rows.count
    weighted_events = [rows.weight * scale(rows.outcomes[role]) for role, scale in scales.items()]
    sums = TickSums(
        logger_rows=by_logger(count),
        logger_weights=by_logger(rows.weight),
        action_rows=by_action(count),
        action_weights=by_action(rows.weight),
        rewards=by_action(rows.weight * rows.reward),
        squared_rewards=by_action(rows.weight * rows.reward**2),
        events=np.stack([by_action(events) for events in weighted_events], axis=2),
        squared_events=np.stack([by_action(events**2 / count) for events in weighted_events], axis=2),
        propensities=np.bincount(tick_of_row, count * rows.propensity),
    )
    return Calendar(step, ticks, latest, sums)


def daily_variance(calendar: Calendar, last_moment: float) -> float:
    """Estimate how much the gap between two actions' mean rewards varies from day to day, beyond noise.

    A contrast over a few days cannot show its own variance between days, and borrows this one. It is scaled
    to a policy whose χ² divergence from the logger is 1. Differences between neighbouring days are used, so
    that one change of version or of the time effect adds little. Days after `last_moment` are left out.
    """
    days, day_of_tick = np.unique(calendar.starts // DAY, return_inverse=True)
    sums = calendar.sums.regrouped(day_of_tick, len(days))
    is_kept = days * DAY <= last_moment
    if not is_kept.any():
        return 0.0
    rows = sums.action_rows[is_kept]
    is_common_action = rows.mean(axis=0) >= LEAST_DAILY_ROWS
    is_full_day = (rows[:, is_common_action] >= 2).all(axis=1)
    actions = int(is_common_action.sum())
    if actions < 2 or is_full_day.sum() < 2:
        return 0.0
    used = np.ix_(is_full_day, is_common_action)
    weights = sums.action_weights[is_kept][used]
    means = sums.rewards[is_kept][used] / weights
    reward_variances = (sums.squared_rewards[is_kept][used] / weights - means**2).mean(axis=0)
    variances_of_means = reward_variances / rows[used]

    changes = np.diff(means - means.mean(axis=1, keepdims=True), axis=0)
    sampling_variance = (variances_of_means[1:] + variances_of_means[:-1]) * (actions - 1) / actions
    excess = float((changes**2 - sampling_variance).mean() / 2)
    standard_error = float(sampling_variance.mean() / 2 * np.sqrt(3 / (len(changes) * (actions - 1))))
    return max(excess - standard_error, 0.0) / (actions - 1)
