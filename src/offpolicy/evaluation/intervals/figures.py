"""Intervals that allow for units, rare rewards, heavy weights and tails, and probability never tried.

docs/verdicts.md gives the method in words, and its measured coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import add_up
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.variance import sampling_error, variance

Parts = Sequence[tuple[float, Estimate]]
"""Estimates on the same sums, each with its coefficient. A lift has 1 for the policy, -1 for its baseline."""
UNSEEN_GROUP = 2.0
"""Times the excess pull of the most influential group. Chosen on groups of log-normal size."""


@dataclass(frozen=True)
class Figure:
    """A value or a lift. The arrays hold a distance down, then one up."""

    value: float
    variance: float
    freedom: float
    size: float
    """The effective number of independent rows or units behind it."""
    steps: Floats
    """How far one more row or group could move it."""
    gaps: Floats
    """How far what the log does not show could."""
    bias: Floats
    """The part of the gaps that more rows of the same kind would not shrink."""

    def interval(self, confidence: Confidence) -> tuple[float, float]:
        """Return its interval at this confidence."""
        quantile = confidence.critical_value(self.freedom, self.size)
        below, above = self.steps + quantile * np.sqrt(self.variance + self.steps**2) + self.gaps
        return float(self.value - below), float(self.value + above)


def figure(parts: Parts, daily_variance: float = 0.0) -> Figure:
    """Return the sum of these parts, with all that its interval needs."""
    if any(side.estimator.is_biased for _, side in parts):
        return _around_unbiased(parts, daily_variance)
    sums, total = parts[0][1].sums, add_up(side.total * factor for factor, side in parts)
    error = sampling_error(sums, total, [side.shares for _, side in parts], daily_variance)
    steps = np.max([_one_more_row(parts), *map(_one_more_group, error.influences)], axis=0)
    unseen, of_bounds = np.zeros((2, 2)), 0.0
    for factor, side in parts:
        own = _unseen(side) + side.rounding_gap
        if bounds := side.beyond:
            own += [bound.value for bound in bounds]
            of_bounds += factor**2 * variance(sums, bounds[0])
        unseen += abs(factor) * (own if factor > 0 else own[:, ::-1])
    gaps, bias = unseen
    # A little padding, so that rounding never lets a logger beat itself.
    gaps += 1e-12 * max(abs(sums.best.value), abs(sums.worst.value))
    size = min(side.effective_groups for _, side in parts)
    return Figure(total.value, error.variance + of_bounds, error.freedom, size, steps, gaps, bias)


def value_interval(estimate: Estimate, confidence: Confidence) -> tuple[float, float]:
    """Return the interval of one value. That of a weighted mean of rewards stays among the rewards."""
    low, high = figure([(1, estimate)]).interval(confidence)
    if not estimate.estimator.normalised:
        return low, high
    value, sums = estimate.total.value, estimate.sums
    return max(low, min(-sums.worst.value, value)), min(high, max(sums.best.value, value))


def _around_unbiased(parts: Parts, daily_variance: float) -> Figure:
    """Give an estimator that leans on the reward model the doubly robust interval, stretched by their gap."""

    def unbiased(side: Estimate) -> Estimate:
        is_biased = side.estimator.is_biased
        return replace(side, estimator=replace(side.estimator, formula="dr")) if is_biased else side

    sound = figure([(factor, unbiased(side)) for factor, side in parts], daily_variance)
    value = sum(factor * side.total.value for factor, side in parts)
    stretch = np.maximum([value - sound.value, sound.value - value], 0)
    return replace(sound, value=value, gaps=sound.gaps + stretch)


def _one_more_group(influences: Floats) -> Floats:
    """Return how far down and up one more group could move the figure.

    Where a few groups dwarf the rest, a log usually lacks the largest of all, which pulls further than any
    seen. Among groups of one size the greatest influence is about √(2 log n) times their root mean square,
    and the variance allows for that; so only the excess counts.
    """
    influences = influences[influences != 0]
    if not len(influences):
        return np.zeros(2)
    usual = np.sqrt(2 * np.log(len(influences)) * np.mean(influences**2))
    excess = np.array([-influences.min(), influences.max()]) - usual
    return np.asarray(UNSEEN_GROUP * excess.clip(min=0))


def _one_more_row(parts: Parts) -> Floats:
    """Return how far down and up one more row could move the figure: light or heavy, best or worst."""
    sums, moves = parts[0][1].sums, np.zeros(2)
    used = np.any([side.factors > 0 for _, side in parts], axis=0)
    for extreme, sign in ((sums.best, 1), (sums.worst, -1)):
        reward, count = sign * max(extreme.value, extreme.unseen), extreme.weight / extreme.rows
        reach = np.zeros(2)
        for factor, side in parts:
            may_miss_it = (used & (side.factors == 0)).any()
            weights = [*side.telling_weights, *([0.0] if may_miss_it else [])]
            own = [factor * side.moved_by(weight, count, reward) for weight in weights]
            reach += [-min(own), max(own)]
        moves = np.maximum(moves, reach)
    return moves


def _room(estimate: Estimate) -> Floats:
    """Return the distances from the reward assumed of untried probability to the worst and the best."""
    sums, assumed = estimate.sums, estimate.unseen_reward
    return np.array([assumed + sums.worst.value, sums.best.value - assumed]).clip(min=0)


def chance_room(estimate: Estimate) -> Floats:
    """Return the same for probability that may be missing by mere chance."""
    return np.zeros(2) if estimate.fully_explored else np.minimum(estimate.spread, _room(estimate))


def _unseen(estimate: Estimate) -> Floats:
    """Return how far down and up unseen probability could move the value, and the part that is not chance."""
    unseen, room = estimate.unseen, _room(estimate)
    if unseen.inferred_is_real:
        return np.array([(unseen.share + unseen.error) * room] * 2)
    ceiling = estimate.support.ceilings.get(estimate.policy, 1)
    by_chance = np.clip(unseen.inferred, 0, ceiling) * chance_room(estimate)
    return np.array([unseen.counted * room + by_chance, unseen.counted * room])
