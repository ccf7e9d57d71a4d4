"""Which decisions are too young for their rewards to have come.

Counting those as zeros favours whatever pays sooner. The window is the user's, or comes from a journal's own
delays, or from a sag in the newest rewards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.durations import DAY, Window
from offpolicy.data.sources.base import Delays
from offpolicy.errors import require
from offpolicy.logs.clock import Clock
from offpolicy.logs.design.calendar import Calendar

AWAITED_SHARE = 0.99
"""Of each action's rewards in a journal."""
LEAST_DELAYS = 20
PROMPT = 1.0
"""Rewards that come within this many seconds are not waited for."""
ALARM_AGES = (0.003, 0.01, 0.03, 0.1, 0.25)
"""Shares of the log's span. The rewards of decisions younger than each are compared with the others'."""
ALARM_LEVEL, ALARM_DEVIANCE = 0.85, 4.0
"""Curves are fitted where young rewards seem to be below this share of the usual rate."""
GAINED_LEVEL = 1.4
SURE = 9.0
"""In deviance, by how much a curve must fit better than no sag at all."""
AGE_EDGES = np.append(0.002 * 1.5 ** np.arange(7), np.arange(2, 56) / 56)
LENGTHS = 0.002 * 1.12 ** np.arange(56)
"""Of a sag, as shares of the log's span."""
SHAPE_ODDS = (4.0, 1.0, 1.0)
"""Beforehand, of a sag that is an exponential, a line or a step."""
DEPTHS, DEEP = (0.0, 0.4, 0.55, 0.7, 0.85, 0.95, 0.999), 0.8
TRENDS, WEEKENDS = np.linspace(-0.8, 0.8, 9), np.linspace(-0.4, 0.4, 5)
SEASON_SPREAD = 0.3
"""The rewards may also drift over the log, and differ at weekends, by about this share."""
PLAUSIBLE = 6.0
"""In deviance, how far a curve may be behind the best."""
TOLERATED_BIAS, MOST_MISSING = 0.6, 0.15
"""The settled rows may lack this share of their rewards, over the root of their count. That moves a lift by
about a third of its standard error. And the youngest of them may lack no more than the second."""


@dataclass(frozen=True)
class Settling:
    """How long rewards take to come, and how that is known."""

    until: float = np.inf
    """The last moment at which a decision is settled."""
    window: float = 0.0
    evidence: Literal["none", "option", "journal", "sag"] = "none"
    is_doubtful: bool = False
    """Whether the sag may be a real change. The young rows may then still stop a policy."""


def settling(
    calendar: Calendar, clock: Clock, given: Window | None, delays: Sequence[Delays], judged_share: float
) -> Settling:
    """Find the last moment at which decisions are settled.

    A verdict on only the latest `judged_share` of them meets all the missing rewards, and so waits longer.
    """
    last = max([float(calendar.latest[-1]), *(journal.last for journal in delays)])
    if given is not None:
        require(
            given.has_unit == clock.is_dated or not given.length,
            "--window needs a unit, as in 7d."
            if clock.is_dated
            else "The times are plain numbers, so --window must be one too.",
        )
        return Settling(last - given.length, given.length, "option")
    outcomes = range(calendar.tables.events.shape[2])
    found = [_sag(calendar, clock, outcome, np.sqrt(judged_share)) for outcome in outcomes]
    if window := max((_journal_window(journal, calendar) for journal in delays), default=0.0):
        found[0] = Settling(last - window, window, "journal")
    return min(found, key=lambda candidate: candidate.until)


def _journal_window(delays: Delays, calendar: Calendar) -> float:
    """Return the delay within which nearly all rewards of the slowest action came, or 0 if none is awaited.

    Young decisions have not yet shown their long delays, so each action's oldest third speaks for it.
    """
    waited, actions = delays.arrived - delays.decided, np.unique(delays.action, return_inverse=True)[1]
    common = np.flatnonzero(np.bincount(actions) >= LEAST_DELAYS)
    windows = []
    for own in [actions >= 0, *(actions == action for action in common[:1000])]:
        oldest = own & (delays.decided <= np.quantile(delays.decided[own], 1 / 3))
        windows.append(np.quantile(waited[oldest], AWAITED_SHARE, method="higher"))
    window = float(max(windows))
    return 0.0 if window < PROMPT or _came_in_a_batch(delays, calendar) else window


def _came_in_a_batch(delays: Delays, calendar: Calendar) -> bool:
    """Say whether the youngest decisions have their rewards, despite the older ones' delays."""
    middle = np.median(delays.decided)
    usual_delay = np.quantile((delays.arrived - delays.decided)[delays.decided <= middle], 0.3)
    is_young = calendar.starts > max(delays.last - usual_delay, middle)
    events, weights = calendar.tables.events[:, :, 0].sum(axis=1), calendar.tables.action_weights.sum(axis=1)
    if not is_young.any() or is_young.all():
        return False
    expected = weights[is_young].sum() * events[~is_young].sum() / weights[~is_young].sum()
    return bool(events[is_young].sum() >= 0.7 * expected > 0)


@dataclass(frozen=True)
class Series:
    """The rewards of some actions over time, scaled so that they vary as Poisson counts do."""

    seen: Floats
    usual: Floats
    """What would be seen at the log's mean rate."""

    def binned(self, bins: Ints) -> "Series":
        """Add up the ticks of each bin."""
        return Series(np.bincount(bins, self.seen), np.bincount(bins, self.usual))

    def deviance(self, factors: Floats) -> Floats:
        """Return the deviance from each curve of factors, at its best level. Time is the last axis."""
        curves = factors * self.usual
        levels = self.seen.sum() / curves.sum(axis=-1, keepdims=True).clip(min=1e-300)
        return np.asarray(_deviance(self.seen, curves * levels).sum(axis=-1))


def _deviance(seen: Floats, expected: Floats) -> Floats:
    """Return Poisson's deviance of each count."""
    return np.asarray(2 * (seen * np.log((seen + 1e-12) / (expected + 1e-12)) - seen + expected))


def _sagging(events: Floats, weights: Floats, dispersion: Floats, is_young: Bools) -> Bools:
    """Mark the columns whose young rewards are too few to be worth a closer look.

    The last column holds all the actions, and is marked only where none is alone.
    """
    usual = events[~is_young].sum(axis=0) / weights[~is_young].sum(axis=0).clip(min=1e-300)
    seen, floor = events[is_young].sum(axis=0), ALARM_LEVEL * usual * weights[is_young].sum(axis=0)
    deviance = np.where(seen < floor, _deviance(seen, floor) / dispersion, 0)
    marked = (deviance > ALARM_DEVIANCE / 4) & (deviance.max() > ALARM_DEVIANCE)
    marked[-1] &= not marked[:-1].any()
    return np.asarray(marked)


def _some_action_gained(events: Floats, weights: Floats, dispersion: Floats, is_young: Bools) -> bool:
    """Say whether some column's young rewards surely far exceed its older ones, which no delay causes."""
    usual = events[~is_young].sum(axis=0) / weights[~is_young].sum(axis=0).clip(min=1e-300)
    seen, ceiling = events[is_young].sum(axis=0), usual * weights[is_young].sum(axis=0) * GAINED_LEVEL
    return bool(((seen > ceiling) & (usual > 0) & (_deviance(seen, ceiling) > SURE * dispersion)).any())


def _by_action_and_in_all(calendar: Calendar, outcome: int) -> tuple[Floats, Floats, Floats]:
    """Return ticks × actions of the events, their squares and the rows, with a last column for all actions.

    There each row counts by its action's usual rate, so that a turn to poorer actions is no sag.
    """
    tables = calendar.tables
    events, squares = tables.events[:, :, outcome], tables.squared_events[:, :, outcome]
    weights = tables.action_weights
    rates = events.sum(axis=0) / weights.sum(axis=0).clip(min=1e-300)
    return (
        np.column_stack([events, events.sum(axis=1)]),
        np.column_stack([squares, squares.sum(axis=1)]),
        np.column_stack([weights, weights @ rates]),
    )


def _sag(calendar: Calendar, clock: Clock, outcome: int, tolerance: float) -> Settling:
    """Look for actions whose newest outcomes are too few, and fit how long they take."""
    events, squares, weights = _by_action_and_in_all(calendar, outcome)
    dispersion = (squares.sum(axis=0) + 1e-300) / (events.sum(axis=0) + 1e-300)
    age = (calendar.end - calendar.starts - calendar.step / 2) / calendar.span
    rates = events.sum(axis=0) / weights.sum(axis=0).clip(min=1e-300)
    is_weekend = calendar.is_weekend & (clock.is_dated and calendar.step <= DAY)

    def series(columns: Bools) -> Series:
        scale = (squares[:, columns].sum() + 1e-300) / (events[:, columns].sum() + 1e-300)
        return Series(events[:, columns].sum(axis=1) / scale, weights[:, columns] @ rates[columns] / scale)

    # Slow actions sag at every age and quick ones only at the youngest, so each set of them is fitted apart.
    youngest = [age <= max(limit, age[-1]) for limit in ALARM_AGES]
    sets = [_sagging(events, weights, dispersion, is_young) for is_young in youngest if not is_young.all()]
    fits = [(0.0, False)]
    for sagging in np.unique([marked for marked in sets if marked.any()], axis=0):
        steady = np.append(~sagging[:-1] & ~sagging[-1], False)
        share, is_doubtful = _awaited_share_of_span(
            series(sagging), series(steady), age, is_weekend, tolerance
        )
        if not (is_doubtful and _some_action_gained(events, weights, dispersion, age <= share)):
            fits.append((share, is_doubtful))
    share, is_doubtful = max(fits)
    if not share:
        return Settling()
    window = share * calendar.span
    start = (calendar.end - window) // calendar.step * calendar.step
    return Settling(float(np.nextafter(start, -np.inf)), calendar.end - start, "sag", is_doubtful)


def _awaited_share_of_span(
    sagging: Series, steady: Series, age: Floats, is_weekend: Bools, tolerance: float
) -> tuple[float, bool]:
    """Fit curves to the rewards by age, and return the share of the span that is not settled.

    Late rewards rise from about nothing: as an exponential, in a line or at a fixed lag. A real change is a
    step, or a curve that does not reach down to nothing. The flag says whether that is plausible as well.
    `tolerance` scales the share of their rewards that the settled rows may lack.
    """
    keys, bins = np.unique(2 * np.searchsorted(AGE_EDGES, age) + is_weekend, return_inverse=True)
    mean_age = np.bincount(bins, age) / np.bincount(bins)
    shape, length, depth = (grid.ravel() for grid in np.meshgrid(range(3), LENGTHS, DEPTHS))

    def missing(ages: Floats, chosen: Bools) -> Floats:
        """Return curves × ages of the share of the rewards that has yet to come."""
        scaled, kind = ages / length[chosen, None], shape[chosen, None]
        shares = np.select([kind == 0, kind == 1], [np.exp(-scaled), (1 - scaled).clip(min=0)], scaled < 1)
        return np.asarray(depth[chosen, None] * shares)

    come = 1 - missing(mean_age, shape >= 0)
    misfit = _misfits(sagging.binned(bins), steady.binned(bins), come, mean_age, keys % 2)
    is_late = (depth >= DEEP) | ((shape == 0) & (length <= 1 / 6) & (depth > 0))
    best_late = misfit[is_late].min()
    if best_late > min(misfit.min() + PLAUSIBLE, misfit[depth == 0].min() - SURE):
        return 0.0, False
    is_doubtful = misfit[(shape == 2) | ~is_late].min() <= best_late + PLAUSIBLE

    likely = is_late & (misfit <= best_late + 2 * PLAUSIBLE)
    odds = np.exp((best_late - misfit[likely]) / 2) * np.array(SHAPE_ODDS)[shape[likely]]
    lacking, kept = missing(age, likely), np.cumsum(sagging.usual).clip(min=1e-300)
    is_tolerable = np.cumsum(sagging.usual * lacking, axis=1) / kept <= tolerance * TOLERATED_BIAS / np.sqrt(
        kept
    )
    awaited = np.where(is_tolerable & (lacking <= MOST_MISSING), age, 1.0).min(axis=1)
    return float(np.quantile(awaited, 0.5, weights=odds, method="inverted_cdf")), bool(is_doubtful)


def _misfits(sagging: Series, steady: Series, come: Floats, age: Floats, is_weekend: Floats) -> Floats:
    """Return each curve's deviance under the season that suits it best. Steady actions show seasons too."""
    trend, weekend = (grid.ravel() for grid in np.meshgrid(TRENDS, WEEKENDS))
    seasons = np.exp(trend[:, None] * age + weekend[:, None] * is_weekend)
    misfit = (trend**2 + weekend**2) / SEASON_SPREAD**2
    for deviance in (sagging.deviance(come[:, None, :] * seasons), steady.deviance(seasons)):
        overdispersion = max(deviance.min() / max(len(age) - 4, 1), 1)
        misfit = misfit + deviance / overdispersion
    return np.asarray(misfit.min(axis=1))
