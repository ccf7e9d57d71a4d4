"""Intervals that allow for groups, rare rewards, heavy weights and probability never tried.

docs/verdicts.md gives the method in words, and its measured coverage.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import stdtrit

from offpolicy.data.arrays import Bools, Floats
from offpolicy.evaluation.estimators import Estimate, reward_spread
from offpolicy.evaluation.sums import Sums

REAL_GAP = 3.0
"""Standard errors beyond which unseen probability is not put down to chance."""


@dataclass(frozen=True)
class LoggedMean:
    """The mean reward of some loggers' own rows."""

    sums: Sums
    pivot: float
    chosen: Bools

    @property
    def size(self) -> float:
        return float(self.sums.total("one")[self.chosen].sum())

    @property
    def value(self) -> float:
        return self.pivot + float(self.sums.total("reward")[self.chosen].sum()) / self.size

    @property
    def weights(self) -> Floats:
        return self.sums.linear(one=self.chosen * 1.0)

    @property
    def influence(self) -> Floats:
        return (
            self.sums.linear(reward=self.chosen / self.size)
            - (self.value - self.pivot) * self.weights / self.size
        )

    @property
    def effective_groups(self) -> float:
        return 1 / self.sums.sum_of_squares(self.weights / self.size)


@dataclass(frozen=True)
class Figure:
    value: float
    low: float
    high: float
    bias: float
    """The part of the distance to the end nearer zero that more rows of the same kind would not shrink."""


def has_real_gap(estimate: Estimate) -> bool:
    unseen, error = estimate.unseen
    return unseen > REAL_GAP * error + 1e-9


def figure(target: Estimate, rival: Estimate | LoggedMean | None, level: float) -> Figure:
    """The target's value, or its lift over the rival, with an interval."""
    sums, value = target.sums, float(target.value or 0)
    groups = target.effective_groups
    if rival is not None:
        value, groups = value - float(rival.value or 0), min(groups, rival.effective_groups)
    variance = _variance(target, rival)
    quantile = float(stdtrit(max(groups - 1, 1), (1 + level) / 2))
    reach = np.array([step + quantile * np.sqrt(variance + step**2) for step in _one_more_row(target, rival)])
    gap, bias = _unseen(target), _unseen(target) * has_real_gap(target)
    if isinstance(rival, Estimate):
        gap, bias = gap + _unseen(rival)[::-1], bias + _unseen(rival)[::-1] * has_real_gap(rival)
    # A little padding, so that rounding never lets a logger beat itself.
    below, above = reach + gap + 1e-12 * max(abs(sums.best.value), abs(sums.worst.value))
    return Figure(value, float(value - below), float(value + above), float(bias[int(value < 0)]))


def _variance(target: Estimate, rival: Estimate | LoggedMean | None) -> float:
    """Influences add up within a group. A group that carries much of the weight has pulled the
    estimate towards itself, which hides part of its deviation; dividing by √(1 - its share) restores it.
    """
    sums = target.sums
    if sums.grouped is None:
        return sums.sum_of_squares(target.influence - (0 if rival is None else rival.influence))

    def deviations(side: Estimate | LoggedMean) -> Floats:
        carried, influence = (
            np.asarray(sums.by_group(side.weights)),
            np.asarray(sums.by_group(side.influence)),
        )
        return np.asarray(influence / np.sqrt((1 - carried / carried.sum()).clip(min=0.05)))

    return float(np.sum((deviations(target) - (0 if rival is None else deviations(rival))) ** 2))


def _one_more_row(target: Estimate, rival: Estimate | LoggedMean | None) -> tuple[float, float]:
    """How far down and up one more row could move the figure: light or heavy, with either extreme reward."""
    sums, moves = target.sums, [0.0]
    for extreme, sign in ((sums.best, 1), (sums.worst, -1)):
        reward, count = sign * extreme.value, extreme.weight / extreme.rows
        theirs = [0.0]
        if isinstance(rival, Estimate):
            theirs = [rival.moved_by(weight, count, reward) for weight in rival.telling_weights]
        elif rival is not None:
            inside = count * (reward - rival.value) / (rival.size + count)
            theirs = [inside] if rival.chosen.all() else [inside, 0.0]
        moves += [
            target.moved_by(weight, count, reward) - other
            for weight, other in product(target.telling_weights, theirs)
        ]
    return -min(moves), max(moves)


def _unseen(estimate: Estimate) -> Floats:
    """How far down and up the probability that the log has not shown could move the value."""
    (unseen, error), sums, assumed = estimate.unseen, estimate.sums, estimate.unseen_reward
    room = np.array([assumed + sums.worst.value, sums.best.value - assumed]).clip(min=0)
    if has_real_gap(estimate):
        return np.asarray((unseen + error) * room)
    return np.asarray(max(unseen, 0) * np.minimum(reward_spread(sums), room))
