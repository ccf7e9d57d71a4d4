"""Intervals that allow for groups, rare rewards, heavy weights and probability never tried.

docs/verdicts.md gives the method in words, and its measured coverage.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.confidence import Confidence
from offpolicy.evaluation.estimates import Estimate, LoggedMean

Rival = Estimate | LoggedMean
UNSEEN_GROUP = 2.0
"""Times the excess pull of the most influential group. Chosen on groups of log-normal size."""
LEAST_REMAINDER = 0.05
"""Of the weight outside one group, so that the correction for its leverage stays finite."""


@dataclass(frozen=True)
class Slack:
    """An amount by which a lift may be overstated, and the variance of that estimate."""

    shift: float = 0.0
    variance: float = 0.0

    def __mul__(self, share: float) -> "Slack":
        return Slack(self.shift * share, self.variance * share**2)


NO_SLACK = Slack()


@dataclass(frozen=True)
class Figure:
    """A value or a lift. The arrays hold a distance down, then one up."""

    value: float
    variance: float
    freedom: float
    steps: Floats
    """How far one more row or group could move it."""
    gaps: Floats
    """How far what the log does not show could."""
    bias: Floats
    """The part of the gaps that more rows of the same kind would not shrink."""

    def interval(self, confidence: Confidence) -> tuple[float, float]:
        quantile = confidence.reach(self.freedom)
        below, above = self.steps + quantile * np.sqrt(self.variance + self.steps**2) + self.gaps
        return float(self.value - below), float(self.value + above)


def figure(target: Estimate, rival: Rival | None = None, slack: Slack = NO_SLACK) -> Figure:
    """The target's value, or its lift over the rival."""
    if target.estimator.is_biased:
        return _around_unbiased(target, rival, slack)
    sums, groups = target.sums, target.effective_groups
    total = target.total if rival is None else target.total - rival.total
    groups = groups if rival is None else min(groups, rival.effective_groups)
    steps = _one_more_row(target, rival)
    if sums.cells:
        influences = _influences(target) - (0 if rival is None else _influences(rival))
        variance, steps = float(influences @ influences), np.maximum(steps, _one_more_group(influences))
    else:
        variance = sums.variance(total)
    unseen = _unseen(target) + (_unseen(rival)[:, ::-1] if isinstance(rival, Estimate) else 0)
    for side, order in ((target, 1), (rival, -1)):
        if isinstance(side, Estimate) and (bounds := side.beyond):
            unseen = unseen + np.array([bound.value for bound in bounds])[::order]
            variance += sums.variance(bounds[0])
    gaps, bias = unseen + np.maximum([slack.shift, -slack.shift], 0)
    # A little padding, so that rounding never lets a logger beat itself.
    gaps += 1e-12 * max(abs(sums.best.value), abs(sums.worst.value))
    return Figure(total.value, variance + slack.variance, max(groups - 1, 1), steps, gaps, bias)


def _around_unbiased(target: Estimate, rival: Rival | None, slack: Slack) -> Figure:
    """An estimator that leans on the reward model has no honest interval of its own. It gets that of the
    doubly robust one, stretched by the gap between the two.
    """

    def unbiased(side: Estimate) -> Estimate:
        return replace(side, estimator=replace(side.estimator, formula="dr"))

    sound = figure(unbiased(target), unbiased(rival) if isinstance(rival, Estimate) else rival, slack)
    value = target.total.value - (0 if rival is None else rival.total.value)
    stretch = np.maximum([value - sound.value, sound.value - value], 0)
    return replace(sound, value=value, gaps=sound.gaps + stretch)


def logged_interval(mean: LoggedMean, confidence: Confidence) -> tuple[float, float]:
    """It allows for one more row with the best or the worst reward, and stays between the two."""
    sums, none, groups = mean.sums, np.zeros(2), mean.effective_groups
    room = np.array([mean.value + sums.worst.value, sums.best.value - mean.value]).clip(min=0)
    steps = room / (sums.rows[mean.loggers].sum() + 1)
    low, high = Figure(mean.value, sums.variance(mean.total), max(groups - 1, 1), steps, none, none).interval(
        confidence
    )
    return float(max(low, mean.value - room[0])), float(min(high, mean.value + room[1]))


def _influences(side: Rival) -> Floats:
    """Of each group. One that carries much of the weight has pulled the estimate towards itself, which
    hides part of its deviation; dividing by √(1 - its share) restores it.
    """
    share = side.sums.by_group(side.weight) / side.weight.value
    return np.asarray(side.sums.by_group(side.total) / np.sqrt((1 - share).clip(min=LEAST_REMAINDER)))


def _one_more_group(influences: Floats) -> Floats:
    """How far down and up one more group could move the figure.

    Where a few groups dwarf the rest, a log usually lacks the largest of all, which pulls further than any
    seen. Among groups of one size the greatest influence is about √(2 log n) times their root mean square,
    and the variance allows for that; so only the excess counts.
    """
    usual = np.sqrt(2 * np.log(len(influences)) * np.mean(influences**2))
    excess = np.array([-influences.min(), influences.max()]) - usual
    return np.asarray(UNSEEN_GROUP * excess.clip(min=0))


def _one_more_row(target: Estimate, rival: Rival | None) -> Floats:
    """How far down and up one more row could move the figure: light or heavy, with either extreme reward."""
    sums, moves = target.sums, [0.0]
    for extreme, sign in ((sums.best, 1), (sums.worst, -1)):
        reward, count = sign * extreme.value, extreme.weight / extreme.rows
        theirs = [0.0]
        if isinstance(rival, Estimate):
            theirs = [rival.moved_by(weight, count, reward) for weight in rival.telling_weights]
        elif rival is not None:
            inside = count * (reward - rival.value) / (rival.weight.value + count)
            theirs = [inside, 0.0] if (target.loggers & ~rival.loggers).any() else [inside]
        moves += [
            target.moved_by(weight, count, reward) - other
            for weight, other in product(target.telling_weights, theirs)
        ]
    return np.array([-min(moves), max(moves)])


def _room(estimate: Estimate) -> Floats:
    """From the reward that is assumed of untried probability, down to the worst and up to the best."""
    sums, assumed = estimate.sums, estimate.unseen_reward
    return np.array([assumed + sums.worst.value, sums.best.value - assumed]).clip(min=0)


def chance_room(estimate: Estimate) -> Floats:
    """The same for probability that may be missing by mere chance."""
    return np.zeros(2) if estimate.fully_explored else np.minimum(estimate.spread, _room(estimate))


def _unseen(estimate: Estimate) -> Floats:
    """How far down and up the probability that the log has not shown could move the value; and the part
    of that which is not due to chance.
    """
    unseen, room = estimate.unseen, _room(estimate)
    if unseen.inferred_is_real:
        return np.array([(unseen.share + unseen.error) * room] * 2)
    by_chance = np.clip(unseen.inferred, 0, estimate.ceilings.get(estimate.policy, 1)) * chance_room(estimate)
    return np.array([unseen.counted * room + by_chance, unseen.counted * room])
