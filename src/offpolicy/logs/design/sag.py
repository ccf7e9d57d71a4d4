"""Tell how long rewards take to come from a sag in the newest ones, where nothing records their delays.

A decision's *age* is the time from it to the end of the log, as a share of the log's span. First a cheap test
looks for actions whose young decisions have too few events. If there are any, a grid of curves, each giving
the share of the events that is missing at each age, is fitted to them by Poisson deviance.
"""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.durations import DAY
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import Calendar

ALARM_AGES = (0.003, 0.01, 0.03, 0.1, 0.25)
"""The ages below each of which decisions are compared with the older ones, in the cheap test."""
ALARM_LEVEL = 0.85
"""Curves are fitted where young decisions seem to have less than this share of the usual rate of events."""
ALARM_DEVIANCE = 4.0
"""The deviance from that level which some action must show."""
GAINED_LEVEL = 1.4
"""An action has gained if its young decisions surely have this many times the usual rate."""
SURE_DEVIANCE = 9.0
"""The deviance by which a curve must fit better than no sag at all, or a gain must exceed that level."""
PLAUSIBLE_DEVIANCE = 6.0
"""The deviance by which a curve may be behind the best and still be plausible."""

AGE_EDGES = np.append(0.002 * 1.5 ** np.arange(7), np.arange(2, 56) / 56)
"""The edges of the bins of age in which curves are fitted. The youngest bins are the narrowest."""
EXPONENTIAL = 0
"""The shape of a sag whose delays are exponential."""
LINE = 1
"""The shape of a sag whose delays are uniform."""
STEP = 2
"""The shape of a sag with a fixed delay."""
SHAPE_ODDS = (4.0, 1.0, 1.0)
"""The prior odds of those three shapes."""
LENGTHS = 0.002 * 1.12 ** np.arange(56)
"""The lengths that a sag may have, as shares of the log's span."""
DEPTHS = (0.0, 0.4, 0.55, 0.7, 0.85, 0.95, 0.999)
"""The depths that it may have: the share of the events that is missing at age 0."""
DEEP = 0.8
"""The depth from which a sag of any shape and length may be one of late rewards."""
TRENDS = np.linspace(-0.8, 0.8, 9)
"""The changes that the log of the rate of events may also show over the whole span."""
WEEKEND_EFFECTS = np.linspace(-0.4, 0.4, 5)
"""The changes that it may show at weekends."""
TIME_EFFECT_SPREAD = 0.3
"""The prior standard deviation of each of those two time effects."""

TOLERATED_BIAS = 0.6
"""The settled rows may lack this share of their events, divided by the root of the events' count. That moves
a lift by about a third of its standard error."""
MOST_MISSING = 0.15
"""The largest share of their events that the youngest of the settled rows may lack."""


@dataclass(frozen=True)
class EventSeries:
    """The events of some actions over time, scaled so that they vary as Poisson counts do."""

    observed: Floats
    """The events in each tick or bin."""
    usual: Floats
    """The events that there would be at the log's mean rate."""

    def binned(self, bins: Ints) -> "EventSeries":
        """Add up the ticks of each bin, given each tick's bin."""
        return EventSeries(np.bincount(bins, self.observed), np.bincount(bins, self.usual))

    def deviance(self, factors: Floats) -> Floats:
        """Return the deviance from each curve of factors on the usual events, at its best overall level.

        Time is the last axis of `factors`, and the result has the others.
        """
        curves = factors * self.usual
        levels = self.observed.sum() / curves.sum(axis=-1, keepdims=True).clip(min=1e-300)
        return np.asarray(_poisson_deviance(self.observed, curves * levels).sum(axis=-1))


def _poisson_deviance(observed: Floats, expected: Floats) -> Floats:
    """Return the Poisson deviance of each count."""
    return np.asarray(2 * (observed * np.log((observed + 1e-12) / (expected + 1e-12)) - observed + expected))


class ActionEvents:
    """One outcome's events by tick and class of action, with a last column for all actions together.

    In that column each row's exposure is its action's usual rate, so that a turn to poorer actions is no sag.

    Attributes:
        events: The weighted events, with shape (ticks, columns).
        squares: The sum of their squares, with the same shape.
        exposure: The weight of the decisions that could have had events, with the same shape.
        rates: The events per exposure over the whole log, with shape (columns,).
        dispersion: The ratio of the events' variance to their mean, with shape (columns,).
    """

    def __init__(self, calendar: Calendar, outcome: int) -> None:
        events = calendar.sums.events[:, :, outcome]
        squares = calendar.sums.squared_events[:, :, outcome]
        weights = calendar.sums.action_weights
        self.events = np.column_stack([events, events.sum(axis=1)])
        self.squares = np.column_stack([squares, squares.sum(axis=1)])
        self.exposure = np.column_stack([weights, weights @ _rates(events, weights)])
        self.rates = _rates(self.events, self.exposure)
        self.dispersion = (self.squares.sum(axis=0) + 1e-300) / (self.events.sum(axis=0) + 1e-300)

    def series(self, columns: Bools) -> EventSeries:
        """Return the events of the marked columns together."""
        dispersion = (self.squares[:, columns].sum() + 1e-300) / (self.events[:, columns].sum() + 1e-300)
        return EventSeries(
            observed=self.events[:, columns].sum(axis=1) / dispersion,
            usual=self.exposure[:, columns] @ self.rates[columns] / dispersion,
        )

    def sagging_columns(self, is_young: Bools) -> Bools:
        """Mark the columns whose events in the young ticks are so few that they deserve a closer look.

        The last column, of all actions, is marked only where no other is.
        """
        older_rates = _rates(self.events[~is_young], self.exposure[~is_young])
        observed = self.events[is_young].sum(axis=0)
        floor = ALARM_LEVEL * older_rates * self.exposure[is_young].sum(axis=0)
        deviance = np.where(observed < floor, _poisson_deviance(observed, floor) / self.dispersion, 0)
        is_sagging = (deviance > ALARM_DEVIANCE / 4) & (deviance.max() > ALARM_DEVIANCE)
        is_sagging[-1] &= not is_sagging[:-1].any()
        return np.asarray(is_sagging)

    def some_action_gained(self, is_young: Bools) -> bool:
        """Say whether some column's young ticks surely have far more events, which no delay causes."""
        older_rates = _rates(self.events[~is_young], self.exposure[~is_young])
        observed = self.events[is_young].sum(axis=0)
        ceiling = older_rates * self.exposure[is_young].sum(axis=0) * GAINED_LEVEL
        is_sure = _poisson_deviance(observed, ceiling) > SURE_DEVIANCE * self.dispersion
        return bool(((observed > ceiling) & (older_rates > 0) & is_sure).any())


def _rates(events: Floats, exposure: Floats) -> Floats:
    """Return the events per exposure in each column."""
    return np.asarray(events.sum(axis=0) / exposure.sum(axis=0).clip(min=1e-300))


def fit_sag(calendar: Calendar, clock: Clock, outcome: int, tolerance: float) -> tuple[float, bool]:
    """Look for actions whose newest outcomes are too few, and fit how long those take to come.

    Args:
        calendar: The log by ticks.
        clock: What its times mean.
        outcome: The outcome's place in the calendar's events, which is 0 for the reward.
        tolerance: A factor on `TOLERATED_BIAS`.

    Returns:
        The share of the log's span that is not settled, which is 0 without a sag, and whether the sag could
        as well be a real change.
    """
    actions = ActionEvents(calendar, outcome)
    age = (calendar.end - calendar.starts - calendar.step / 2) / calendar.span
    is_weekend = calendar.is_weekend & (clock.is_dated and calendar.step <= DAY)

    # Slow actions sag at every age and quick ones only at the youngest, so each set of them is fitted apart.
    sagging_sets = []
    for limit in ALARM_AGES:
        is_young = age <= max(limit, age[-1])
        if is_young.all():
            continue
        is_sagging = actions.sagging_columns(is_young)
        if is_sagging.any():
            sagging_sets.append(is_sagging)
    fits = [(0.0, False)]
    for is_sagging in np.unique(sagging_sets, axis=0):
        is_steady = np.append(~is_sagging[:-1] & ~is_sagging[-1], False)
        share, is_doubtful = _fit_curves(
            actions.series(is_sagging), actions.series(is_steady), age, is_weekend, tolerance
        )
        if not (is_doubtful and actions.some_action_gained(age <= share)):
            fits.append((share, is_doubtful))
    return max(fits)


@dataclass(frozen=True)
class SagCurves:
    """Curves of the share of the events that is missing at each age. Every field has shape (curves,)."""

    shape: Ints
    """`EXPONENTIAL`, `LINE` or `STEP`."""
    length: Floats
    """One of `LENGTHS`."""
    depth: Floats
    """One of `DEPTHS`."""

    @staticmethod
    def grid() -> "SagCurves":
        """Return every combination of a shape, a length and a depth."""
        shape, length, depth = np.meshgrid([EXPONENTIAL, LINE, STEP], LENGTHS, DEPTHS)
        return SagCurves(shape.ravel(), length.ravel(), depth.ravel())

    def __getitem__(self, curves: Bools) -> "SagCurves":
        return SagCurves(self.shape[curves], self.length[curves], self.depth[curves])

    @property
    def suits_late_rewards(self) -> Bools:
        """Whether delays could cause each curve: it starts from about nothing, or is a short exponential."""
        is_short_exponential = (self.shape == EXPONENTIAL) & (self.length <= 1 / 6) & (self.depth > 0)
        return np.asarray((self.depth >= DEEP) | is_short_exponential)

    def missing(self, ages: Floats) -> Floats:
        """Return the share of the events that has yet to come, with shape (curves, ages)."""
        scaled = ages / self.length[:, None]
        shape = self.shape[:, None]
        shares = np.select(
            [shape == EXPONENTIAL, shape == LINE], [np.exp(-scaled), (1 - scaled).clip(min=0)], scaled < 1
        )
        return np.asarray(self.depth[:, None] * shares)


def _fit_curves(
    sagging: EventSeries, steady: EventSeries, age: Floats, is_weekend: Bools, tolerance: float
) -> tuple[float, bool]:
    """Fit every curve to the events of the sagging actions by age, and return what `fit_sag` does.

    Late rewards rise from about nothing: as an exponential, in a line or at a fixed lag. A real change is a
    step, or a curve that does not reach down to nothing. The share is the posterior median over the likely
    curves of late rewards.
    """
    bin_keys, bins = np.unique(2 * np.searchsorted(AGE_EDGES, age) + is_weekend, return_inverse=True)
    bin_age = np.bincount(bins, age) / np.bincount(bins)
    curves = SagCurves.grid()
    arrived = 1 - curves.missing(bin_age)
    misfit = _misfits(sagging.binned(bins), steady.binned(bins), arrived, bin_age, is_weekend=bin_keys % 2)

    is_late = curves.suits_late_rewards
    best_late = misfit[is_late].min()
    without_sag = misfit[curves.depth == 0].min()
    if best_late > min(misfit.min() + PLAUSIBLE_DEVIANCE, without_sag - SURE_DEVIANCE):
        return 0.0, False
    best_change = misfit[(curves.shape == STEP) | ~is_late].min()
    is_doubtful = bool(best_change <= best_late + PLAUSIBLE_DEVIANCE)

    is_likely = is_late & (misfit <= best_late + 2 * PLAUSIBLE_DEVIANCE)
    odds = np.exp((best_late - misfit[is_likely]) / 2) * np.array(SHAPE_ODDS)[curves.shape[is_likely]]
    settled_ages = _youngest_settled_ages(curves[is_likely], sagging.usual, age, tolerance)
    return float(np.quantile(settled_ages, 0.5, weights=odds, method="inverted_cdf")), is_doubtful


def _youngest_settled_ages(curves: SagCurves, usual: Floats, age: Floats, tolerance: float) -> Floats:
    """Return for each curve the age of the youngest tick that may count as settled, or 1 if none may.

    `usual` and `age` are each tick's usual events and age, the oldest first.
    """
    missing = curves.missing(age)
    events_so_far = np.cumsum(usual).clip(min=1e-300)
    missing_so_far = np.cumsum(usual * missing, axis=1) / events_so_far
    is_tolerable = missing_so_far <= tolerance * TOLERATED_BIAS / np.sqrt(events_so_far)
    return np.asarray(np.where(is_tolerable & (missing <= MOST_MISSING), age, 1.0).min(axis=1))


def _misfits(
    sagging: EventSeries, steady: EventSeries, arrived: Floats, age: Floats, is_weekend: Floats
) -> Floats:
    """Return each curve's deviance under the time effect that suits it best, plus that effect's penalty.

    Args:
        sagging: The events of the sagging actions in each bin.
        steady: The events of the other actions, which show the same time effect and no sag.
        arrived: The share of the events that has come, with shape (curves, bins).
        age: The mean age of each bin.
        is_weekend: Whether each bin lies in weekends, as 0 or 1.
    """
    trend, weekend_effect = (grid.ravel() for grid in np.meshgrid(TRENDS, WEEKEND_EFFECTS))
    time_effects = np.exp(trend[:, None] * age + weekend_effect[:, None] * is_weekend)
    misfit = (trend**2 + weekend_effect**2) / TIME_EFFECT_SPREAD**2
    for deviance in (sagging.deviance(arrived[:, None, :] * time_effects), steady.deviance(time_effects)):
        overdispersion = max(deviance.min() / max(len(age) - 4, 1), 1)
        misfit = misfit + deviance / overdispersion
    return np.asarray(misfit.min(axis=1))
