"""Power analysis from a pilot log: how many decisions would detect a lift, and what exploring costs."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import scipy

from offpolicy.data.ids import Ids
from offpolicy.data.notices import Notice
from offpolicy.errors import require
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.estimators.overlap import RELIABLE_GROUPS, is_supported
from offpolicy.evaluation.intervals.confidence import Confidence, normal_critical_value
from offpolicy.evaluation.intervals.interval_estimate import IntervalEstimate, noise_reward_range
from offpolicy.evaluation.judging.judgement import MeasuredPolicy
from offpolicy.evaluation.sums import Sums
from offpolicy.evaluation.targets import Target, logged_action_probabilities
from offpolicy.evaluation.variance import variance
from offpolicy.logs.batches.rows import Rows

POWER = 0.8
"""The probability with which a planned log is to detect the lift."""
POWER_Z = NormalDist().inv_cdf(POWER)
"""The standard errors by which a true lift must exceed the detection threshold, to have that power."""
MAX_ROWS = 1e15
"""A lift that this many rows would not detect counts as undetectable."""
PRIOR_REWARDS = 20
"""Until a pilot has about this many effective rare rewards, the variance that its weights imply is a better
guide than its observed variance."""
MEAN_SHORTFALL = 1 / math.sqrt(2 * math.pi)
"""The mean of max(Z, 0): the standard errors by which noise leaves a mean weight short of 1, on average."""
CANNOT_PLAN = "cannot-plan"
"""The code of the warning that there is no answer."""


@dataclass(frozen=True, repr=False)
class SampleSizes:
    """The number of decisions that would detect a lift with 80% power, estimated from a pilot log.

    Attributes:
        lift: The true lift to detect, per decision, in the reward's own units.
        level: The confidence level of the test, such as 0.95.
        rows: The number of decisions needed if they are logged as the pilot was. With `explore`, it is the
            number that the exploring policy must log to judge `best_action`. None if no number would do,
            and then a warning says why.
        ab_rows: The number of decisions that a live A/B test would need, in both arms together.
        explore: The share of decisions that would be made at random, if one was given.
        cost: The reward per decision that this exploration gives up. None without `explore`, or if the log
            cannot tell.
        best_action: With `explore`, the best single action, which `rows` is for. Otherwise None.
        baseline: The name of the policy that the lift is measured from.
        design: A sentence on how the pilot log came about: its periods, its independent units such as
            users, and any rows that still wait for their rewards.
        warnings: What may make these figures mislead, each with a stable code and advice.
    """

    lift: float
    level: float
    rows: int | None
    ab_rows: int
    explore: float | None
    cost: float | None
    best_action: str | None
    baseline: str
    design: str
    warnings: list[Notice]
    _target: str = "the policy"
    """The name of the policy, for the summary."""


@dataclass(frozen=True)
class Pilot:
    """The uncertainty of a lift on a pilot log, from which that on any number of such rows follows.

    Attributes:
        rows: The number of rows in the pilot.
        lift: The lift's uncertainty on those rows. Its value plays no part.
        noise_allowance: The expected allowance, at the interval's low end, for probability that seems unseen
            only through noise. It shrinks as a standard error does.
    """

    rows: float
    lift: IntervalEstimate
    noise_allowance: float

    def detectable_lift(self, rows: float, confidence: Confidence) -> float:
        """Return the smallest true lift that this many rows would detect with the probability `POWER`."""
        scale = self.rows / rows
        pilot = self.lift
        around_zero = IntervalEstimate(
            value=0.0,
            variance=pilot.variance * scale,
            degrees_of_freedom=max((pilot.degrees_of_freedom + 1) / scale - 1, 1),
            effective_size=pilot.effective_size / scale,
            one_more=pilot.one_more * scale,
            unseen=pilot.bias + self.noise_allowance * math.sqrt(scale),
            bias=pilot.bias,
        )
        threshold = -around_zero.interval(confidence)[0]
        return threshold + POWER_Z * math.sqrt(around_zero.variance)

    def rows_for(self, lift: float, confidence: Confidence) -> int | None:
        """Return the number of rows that would detect a lift, or None if no number would.

        It is never fewer than give `RELIABLE_GROUPS` effective groups.
        """

        def shortfall(log_rows: float) -> float:
            return self.detectable_lift(math.exp(log_rows), confidence) - lift

        min_rows = RELIABLE_GROUPS * self.rows / self.lift.effective_size
        low = math.log(min_rows)
        high = math.log(MAX_ROWS)
        if shortfall(high) > 0:
            return None
        if shortfall(low) <= 0:
            return round_up(min_rows)
        return round_up(math.exp(scipy.optimize.brentq(shortfall, low, high)))


def round_up(rows: float) -> int:
    """Round a number of rows up to two significant digits, since a pilot gives no more."""
    unit = 10 ** max(math.floor(math.log10(max(rows, 1))) - 1, 0)
    return int(max(math.ceil(rows / unit), 1) * unit)


def plan(policy: MeasuredPolicy, lift: float) -> SampleSizes:
    """Plan the rows that would detect a true `lift` of a policy over its baseline, from its pilot log."""
    judgement = policy.judgement()
    confidence = policy.tester.confidence
    reward_range = policy.sums.best.value + policy.sums.worst.value
    require(
        reward_range > 0,
        "Every row has the same reward, so this log says nothing of how rewards vary. Log more.",
    )
    require(
        lift < reward_range,
        f"--lift is in the reward's own units, and no two rewards here are {lift:g} apart.",
    )

    contrast = policy.selection.hardest.contrast
    pilot = observed_pilot(contrast) if contrast and judgement.lift_interval else None
    rows = pilot.rows_for(lift, confidence) if pilot else None
    warnings = list(judgement.warnings)
    if pilot is None:
        message = (
            "This log cannot judge the policy, or the policy is its own baseline, so no rows can be planned."
        )
        warnings.insert(0, Notice(CANNOT_PLAN, message))
    elif rows is None:
        message = (
            f"What this log never shows could hide a lift of {pilot.lift.bias[0]:.2g}, "
            "however long it grows. Explore more, or run a live test."
        )
        warnings.insert(0, Notice(CANNOT_PLAN, message))
    return SampleSizes(
        lift=lift,
        level=policy.config.level,
        rows=rows,
        ab_rows=ab_test_rows(policy.sums, lift, confidence),
        explore=None,
        cost=None,
        best_action=None,
        baseline=judgement.baseline,
        design=judgement.design,
        warnings=warnings,
        _target=policy.name,
    )


def observed_pilot(contrast: Contrast) -> Pilot | None:
    """Return the pilot that a contrast gives, or None if it is unsupported or of a policy with itself."""
    if contrast.interval_estimate is None or contrast.is_same_policy:
        return None
    target = contrast.target
    sums = target.sums

    # With few rare rewards the observed variance is noisy, so it is shrunk towards what the weights imply.
    rare_rewards = target.effective_rows * sums.unusual_rows / sums.rows.sum()
    implied_variance = contrast.weight_variance * target.residual_std**2
    pooled_variance = rare_rewards * contrast.interval_estimate.variance + PRIOR_REWARDS * implied_variance
    shrunk_variance = pooled_variance / (rare_rewards + PRIOR_REWARDS)

    # The lift's low end falls as the target's value moves down, and as the baseline's moves up.
    allowance = 0.0
    for coefficient, estimate in contrast.combination:
        down, up = noise_reward_range(estimate)
        allowance += abs(coefficient) * estimate.unseen.standard_error * (up if coefficient < 0 else down)

    in_used_strata = sums.design.cells.in_stratum(target.factors) > 0
    return Pilot(
        rows=int(sums.rows[in_used_strata].sum()),
        lift=replace(contrast.interval_estimate, variance=shrunk_variance),
        noise_allowance=MEAN_SHORTFALL * allowance,
    )


def ab_test_rows(sums: Sums, lift: float, confidence: Confidence) -> int:
    """Return the rows that both arms of an A/B test need together, by the normal approximation.

    Whole units are randomised, so the usual two-sample figure is multiplied by the log's design effect.
    """
    mean = Estimate.of_settled_rows(sums).total
    row_variance = sums.row_products(mean, mean)
    design_effect = variance(sums, mean, over_time=False) / (row_variance or np.inf) or 1.0
    control_variance = sums.reward_std**2
    treated_variance = control_variance
    if sums.has_two_rewards:  # their variance follows from their mean, as that of clicks does
        treated_mean = mean.value + lift
        treated_variance = max((treated_mean + sums.worst.value) * (sums.best.value - treated_mean), 0)
    standard_errors = POWER_Z + normal_critical_value(confidence.error_rate / 2)
    rows_per_arm = (control_variance + treated_variance) * design_effect * (standard_errors / lift) ** 2
    return round_up(2 * rows_per_arm)


def plan_exploring(
    policy: MeasuredPolicy,
    uniform_policy: MeasuredPolicy,
    sample: Rows,
    target: Target,
    action: int,
    lift: float,
    explore: float,
) -> SampleSizes:
    """Plan the log that a policy would write with some uniform exploration, and what that would cost.

    Args:
        policy: The policy that would do the logging, measured on the pilot log.
        uniform_policy: The uniform policy, measured in the same pass.
        sample: A sample of the pilot log, with the columns that the policy reads.
        target: The policy itself.
        action: The code of the best single action, which the new log is to judge.
        lift: The true lift of always taking that action, which the new log is to detect.
        explore: The share of the decisions that would be made uniformly at random.
    """
    sizes = plan(policy, lift)
    warnings = [notice for notice in sizes.warnings if notice.code != CANNOT_PLAN]
    policy_estimate = policy.tester.builder.subject_estimate()
    uniform_estimate = uniform_policy.tester.builder.subject_estimate()
    cost = None
    if is_supported(policy_estimate) and is_supported(uniform_estimate):
        cost = explore * (policy_estimate.total.value - uniform_estimate.total.value)
    else:
        message = (
            "This log cannot judge both the policy and random choice, so the cost of exploring is unknown."
        )
        warnings.insert(0, Notice(CANNOT_PLAN, message))
    pilot = _exploring_pilot(sample, target, action, explore, policy.sums)
    return replace(
        sizes,
        rows=pilot.rows_for(lift, policy.tester.confidence),
        explore=explore,
        cost=cost,
        best_action=sample.action.vocabulary[action],
        warnings=warnings,
    )


def _exploring_pilot(sample: Rows, target: Target, action: int, explore: float, sums: Sums) -> Pilot:
    """Predict the pilot for always taking one action where it is eligible, on the exploring policy's log.

    No such log exists yet, so the uncertainty follows from the propensities that it would have.
    """
    rows = len(sample)
    vocabulary = sample.action.vocabulary
    eligible = sample.contexts.eligible
    always = Ids(np.full(rows, action, np.int32), vocabulary)
    probability = logged_action_probabilities(target, replace(sample, action=always))
    choices = len(vocabulary) if eligible is None else eligible.sizes
    propensity = (1 - explore) * probability + explore / choices
    is_eligible = np.ones(rows, bool) if eligible is None else eligible.holds(always)
    # The importance weight w is 1 / propensity with the probability `propensity`, and otherwise 0.
    mean_square_weight = float(np.average(1 / propensity[is_eligible], weights=sample.weight[is_eligible]))
    weight_variance = mean_square_weight - 1

    mean_reward = Estimate.of_settled_rows(sums).total.value
    reward_range = np.array([mean_reward + sums.worst.value, sums.best.value - mean_reward])
    effective_rows = rows / mean_square_weight
    lift = IntervalEstimate(
        value=0.0,
        variance=sums.reward_std**2 * weight_variance / rows,
        degrees_of_freedom=effective_rows - 1,
        effective_size=effective_rows,
        one_more=weight_variance * reward_range / rows,
        unseen=np.zeros(2),
        bias=np.zeros(2),
    )
    mean_weight_error = math.sqrt(weight_variance / rows)
    return Pilot(rows, lift, MEAN_SHORTFALL * mean_weight_error * min(sums.reward_std, reward_range[0]))
