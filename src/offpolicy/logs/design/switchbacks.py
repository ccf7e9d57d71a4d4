"""Find the stretches of time that share one draw of the action or of the logger, as in a switchback test."""

import numpy as np

from offpolicy.data.arrays import Floats, distinct
from offpolicy.data.durations import DAY, HOUR, MINUTE, WEEK
from offpolicy.data.hashing import mix
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import Calendar, ticks_of
from offpolicy.logs.design.units import CRITICAL_VALUE, LEAST_AGREEMENT, LEAST_UNITS, Unit
from offpolicy.logs.design.versions import Lifetimes

DATED_LENGTHS = (
    *(1, 10, MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE),
    *(HOUR, 2 * HOUR, 3 * HOUR, 4 * HOUR, 6 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY, 3 * DAY, WEEK),
)
"""The lengths of a stretch, in seconds, that are tried where the times are dates."""
PLAIN_LENGTHS = (1, 2, 3, 5, 10, 20, 30, 50, 100, 200)
"""The lengths, in ticks, that are tried where the times are plain numbers."""
FADED_SHARE = 0.3
"""A stretch of time is a unit if less than this share of its agreement is left with the next stretch."""


def time_unit(
    calendar: Calendar, clock: Clock, lifetimes: Lifetimes, knows_propensities: bool
) -> Unit | None:
    """Return the stretch of time that shares one draw of the action or of the logger, if there is one."""
    length = max(
        _length_of_action_draws(calendar, clock, knows_propensities),
        _length_of_logger_draws(calendar, clock, lifetimes),
    )
    if not length:
        return None
    keys = distinct(mix(ticks_of(calendar.starts, length)))
    name = {HOUR: "hours", DAY: "days"}.get(int(length)) if clock.is_dated else None
    name = name or f"stretches of {clock.length_in_words(length)}"
    return Unit(name=name, count=len(keys), keys=keys, length=length)


def _length_of_action_draws(calendar: Calendar, clock: Clock, knows_propensities: bool) -> float:
    """Return the length of time for which one action is drawn, or 0 if each row has its own draw."""
    rows = calendar.rows
    counts = calendar.sums.action_rows[:, :-1]  # the last class holds all the rare actions
    mean_propensity = (
        np.average(calendar.sums.propensities / rows, weights=rows) if knows_propensities else 0.0
    )
    usual_shares = np.broadcast_to(counts.sum(axis=0) / rows.sum(), counts.shape)
    return _shared_length(calendar, clock, counts, usual_shares, mean_propensity)


def _length_of_logger_draws(calendar: Calendar, clock: Clock, lifetimes: Lifetimes) -> float:
    """Return the length of time for which one of the running loggers is drawn, or 0."""
    rows = calendar.rows
    counts = calendar.sums.logger_rows
    is_running = lifetimes.running(np.arange(len(rows)))
    shares_while_running = is_running * counts.sum(axis=0) / (rows @ is_running).clip(min=1)
    usual_shares = shares_while_running / shares_while_running.sum(axis=1, keepdims=True)
    return _shared_length(calendar, clock, counts, usual_shares, 0.0)


def _shared_length(
    calendar: Calendar, clock: Clock, counts: Floats, usual_shares: Floats, mean_propensity: float
) -> float:
    """Return the shortest length of time after which an excess of agreement has gone, or 0.

    A split that was changed also makes draws agree, but that lasts from one stretch to the next.

    Args:
        calendar: The log by ticks.
        clock: What its times mean.
        counts: The number of rows with each outcome of the draw, with shape (ticks, outcomes).
        usual_shares: The outcomes' shares if the draws were independent, with the same shape.
        mean_propensity: How often the propensities alone may make two draws agree.
    """
    deviation = counts / calendar.rows[:, None] - usual_shares
    excess = _excess_agreement(calendar.rows, counts, usual_shares, deviation, mean_propensity)
    if not excess:
        return 0.0
    lengths = DATED_LENGTHS if clock.is_dated else [calendar.step * ticks for ticks in PLAIN_LENGTHS]
    for length in lengths:
        lag = length / calendar.step
        is_whole_ticks = lag >= 1 and abs(lag - round(lag)) <= 1e-6
        if not is_whole_ticks or length * LEAST_UNITS > calendar.span:
            continue
        _, earlier, later = np.intersect1d(calendar.ticks + round(lag), calendar.ticks, return_indices=True)
        if not len(earlier):
            continue
        autocovariance = (deviation[earlier] * deviation[later]).sum(axis=1).mean()
        if autocovariance < FADED_SHARE * excess:
            return float(length)
    return 0.0


def _excess_agreement(
    rows: Floats, counts: Floats, usual_shares: Floats, deviation: Floats, mean_propensity: float
) -> float:
    """Return how much more often two draws in one tick agree than independent ones, if sure and large, or 0.

    `rows` is the number of rows in each tick, and `deviation` is each outcome's share of them less its usual
    share. The other arguments are those of `_shared_length`.
    """
    has_pair = rows >= 2
    if has_pair.sum() < LEAST_UNITS:
        return 0.0
    agreement = (counts * (counts - 1)).sum(axis=1)[has_pair] / (rows * (rows - 1))[has_pair]
    expected = (usual_shares * (usual_shares + 2 * deviation)).sum(axis=1)[has_pair]
    excess = agreement - expected
    largest_excess = 1 - (usual_shares**2).sum(axis=1).mean()
    is_sure = excess.mean() > CRITICAL_VALUE * excess.std() / np.sqrt(len(excess))
    is_large = excess.mean() > LEAST_AGREEMENT * largest_excess > 0
    is_beyond_propensities = agreement.mean() - mean_propensity > LEAST_AGREEMENT * (1 - mean_propensity)
    return float(excess.mean()) if is_sure and is_large and is_beyond_propensities else 0.0
