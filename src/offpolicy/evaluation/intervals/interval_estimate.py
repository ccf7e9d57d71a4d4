"""Confidence intervals that allow for clusters, rare rewards, heavy weights and tails, and unseen actions.

Each end of an interval adds up three things: the sampling error, how far one more row or group could move
the estimate, and how far what the log does not show could move it. The manual gives the method in words,
with its measured coverage.

An array with shape (2,) in this module holds two distances: one downwards, then one upwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import add_up
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.variance import sampling_error, variance

Combination = Sequence[tuple[float, Estimate]]
"""A linear combination of estimates on the same sums, as pairs of a coefficient and an estimate. A lift has
1 for the policy and -1 for its baseline."""
UNSEEN_GROUP_FACTOR = 2.0
"""A group that the log lacks is allowed this many times the excess influence of the most influential one
seen. It was chosen on simulated groups of log-normal size."""


@dataclass(frozen=True)
class IntervalEstimate:
    """A value or a lift, with everything that is needed for its interval at any confidence.

    Attributes:
        value: The point estimate.
        variance: Its sampling variance.
        degrees_of_freedom: Those of the variance.
        effective_size: The effective number of independent rows or units behind it.
        one_more: How far down and up one more row or group could move it.
        unseen: How far down and up what the log does not show could move it.
        bias: The part of `unseen` that more rows of the same kind would not shrink.
    """

    value: float
    variance: float
    degrees_of_freedom: float
    effective_size: float
    one_more: Floats
    unseen: Floats
    bias: Floats

    def interval(self, confidence: Confidence) -> tuple[float, float]:
        """Return the low and the high end of the interval."""
        critical_value = confidence.critical_value(self.degrees_of_freedom, self.effective_size)
        standard_error = np.sqrt(self.variance + self.one_more**2)
        below, above = self.one_more + critical_value * standard_error + self.unseen
        return float(self.value - below), float(self.value + above)

    def times(self, sign: int) -> "IntervalEstimate":
        """Return this estimate for a `sign` of 1, and that of its negative for -1."""
        return replace(
            self,
            value=sign * self.value,
            one_more=self.one_more[::sign],
            unseen=self.unseen[::sign],
            bias=self.bias[::sign],
        )


def interval_estimate(combination: Combination, daily_variance: float = 0.0) -> IntervalEstimate:
    """Compute a combination of estimates, with its uncertainty.

    `daily_variance` is the variance of its true value from day to day, for a log with too few days to show
    that.
    """
    if any(estimate.estimator.is_biased for _, estimate in combination):
        return _stretched_from_doubly_robust(combination, daily_variance)
    sums = combination[0][1].sums
    total = add_up(estimate.total * coefficient for coefficient, estimate in combination)
    error = sampling_error(sums, total, [estimate.shares for _, estimate in combination], daily_variance)
    one_more = np.max([_one_more_row(combination), *map(_one_more_group, error.influences)], axis=0)

    allowances = np.zeros((2, 2))
    bounds_variance = 0.0
    for coefficient, estimate in combination:
        allowance = _unseen_allowance(estimate) + estimate.rounding_bound
        if bounds := estimate.unjudged_bounds:
            allowance += [bound.value for bound in bounds]
            bounds_variance += coefficient**2 * variance(sums, bounds[0])
        # An estimate that is subtracted moves the combination down where it moves up itself.
        allowances += abs(coefficient) * (allowance if coefficient > 0 else allowance[:, ::-1])
    unseen, bias = allowances
    # A little padding, so that floating-point error never lets a logger beat itself.
    padding = 1e-12 * max(abs(sums.best.value), abs(sums.worst.value))

    return IntervalEstimate(
        value=total.value,
        variance=error.variance + bounds_variance,
        degrees_of_freedom=error.degrees_of_freedom,
        effective_size=min(estimate.effective_groups for _, estimate in combination),
        one_more=one_more,
        unseen=unseen + padding,
        bias=bias,
    )


def value_interval(estimate: Estimate, confidence: Confidence) -> tuple[float, float]:
    """Return the interval of one value. A self-normalised one is kept within the range of the rewards."""
    low, high = interval_estimate([(1, estimate)]).interval(confidence)
    if not estimate.estimator.is_self_normalised:
        return low, high
    lowest = min(-estimate.sums.worst.value, estimate.total.value)
    highest = max(estimate.sums.best.value, estimate.total.value)
    return max(low, lowest), min(high, highest)


def _stretched_from_doubly_robust(combination: Combination, daily_variance: float) -> IntervalEstimate:
    """Give a biased estimator the doubly robust interval, stretched by the distance between the two."""

    def doubly_robust(estimate: Estimate) -> Estimate:
        if not estimate.estimator.is_biased:
            return estimate
        return replace(estimate, estimator=replace(estimate.estimator, formula="dr"))

    unbiased = interval_estimate(
        [(coefficient, doubly_robust(estimate)) for coefficient, estimate in combination], daily_variance
    )
    value = sum(coefficient * estimate.total.value for coefficient, estimate in combination)
    stretch = np.maximum([value - unbiased.value, unbiased.value - value], 0)
    return replace(unbiased, value=value, unseen=unbiased.unseen + stretch)


def _one_more_group(influences: Floats) -> Floats:
    """Return how far down and up one more group could move an estimate, given each group's influence.

    Where a few groups dwarf the rest, a log usually lacks the largest of all, which pulls further than any
    seen. Among groups of one size the greatest influence is about √(2 log n) times their root mean square,
    and the variance allows for that; so only the excess counts.
    """
    influences = influences[influences != 0]
    if not len(influences):
        return np.zeros(2)
    expected_maximum = np.sqrt(2 * np.log(len(influences)) * np.mean(influences**2))
    excess = np.array([-influences.min(), influences.max()]) - expected_maximum
    return np.asarray(UNSEEN_GROUP_FACTOR * excess.clip(min=0))


def _one_more_row(combination: Combination) -> Floats:
    """Return how far down and up one more row could move a combination of estimates.

    The row may have the best or the worst reward and, for each estimate, a light or a heavy weight. With
    rare rewards or heavy weights the observed variance is too small, because such a row has not come yet.
    """
    sums = combination[0][1].sums
    used_cells = np.any([estimate.factors > 0 for _, estimate in combination], axis=0)
    largest_shift = np.zeros(2)
    for extreme, sign in ((sums.best, 1), (sums.worst, -1)):
        reward = sign * max(extreme.value, extreme.unseen_mean)
        sampling_weight = extreme.weight / extreme.rows
        shift = np.zeros(2)
        for coefficient, estimate in combination:
            weights = list(estimate.light_and_heavy_weights)
            if (used_cells & (estimate.factors == 0)).any():  # the row may fall outside this estimate
                weights.append(0.0)
            shifts = [
                coefficient * estimate.shift_from_one_more_row(weight, sampling_weight, reward)
                for weight in weights
            ]
            shift += [-min(shifts), max(shifts)]
        largest_shift = np.maximum(largest_shift, shift)
    return largest_shift


def _reward_range(estimate: Estimate) -> Floats:
    """Return the distances from the reward imputed to unseen probability to the worst and the best reward."""
    imputed = estimate.imputed_reward
    return np.array([imputed + estimate.sums.worst.value, estimate.sums.best.value - imputed]).clip(min=0)


def noise_reward_range(estimate: Estimate) -> Floats:
    """Return how far down and up to allow the reward of probability that may only seem unseen, from noise.

    It is one standard deviation of the rewards, or nothing where no probability can be unseen uncounted.
    """
    if estimate.has_counted_all_unseen:
        return np.zeros(2)
    return np.minimum(estimate.residual_std, _reward_range(estimate))


def _unseen_allowance(estimate: Estimate) -> Floats:
    """Return how far down and up unseen probability could move a value.

    The result has shape (2, 2). Its first row is the whole allowance, and its second is the part that is not
    due to noise, which more rows would not shrink.
    """
    unseen = estimate.unseen
    reward_range = _reward_range(estimate)
    if unseen.inferred_is_significant:
        bias = (unseen.share + unseen.standard_error) * reward_range
        return np.array([bias, bias])
    bias = unseen.counted * reward_range
    max_unseen = estimate.support.max_unseen.get(estimate.policy, 1)
    from_noise = np.clip(unseen.inferred, 0, max_unseen) * noise_reward_range(estimate)
    return np.array([bias + from_noise, bias])
