"""A policy's effect on outcomes other than the reward, and the guards on them.

They are estimated against the same baseline as the verdict, and on the same rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.gate import ratios
from offpolicy.evaluation.gate.lifts import LiftTest, LiftTester
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.interval_estimate import IntervalEstimate
from offpolicy.evaluation.results import (
    Decision,
    GuardResult,
    GuardStatus,
    Interval,
    OutcomeChange,
    Requirement,
)
from offpolicy.evaluation.sums import Sums

GUARD_DECISIONS: dict[GuardStatus, Decision] = {
    "met": "ship",
    "broken": "do-not-ship",
    "not shown": "keep-testing",
}
"""The decision that a guard with each status allows."""

Difference = Callable[[Contrast, float], IntervalEstimate | None]
"""A function that estimates the policy's figure minus a multiple of the baseline's, if the rows can."""


@dataclass(frozen=True)
class OutcomeEffect:
    """The effect of a policy on one outcome other than the reward, which may be a ratio of two.

    Attributes:
        change: The effect as results show it.
        contrast: The outcome's contrast, or None if the change has no interval.
        difference: Gives the estimate of the policy's figure minus some multiple of the baseline's.
        confidence: The confidence at which guards on the outcome are tested.
    """

    change: OutcomeChange
    contrast: Contrast | None
    difference: Difference
    confidence: Confidence

    @staticmethod
    def of(sums: Sums, reward_test: LiftTest, confidence: Confidence) -> "OutcomeEffect":
        """Estimate the effect on the outcome with these sums, with the baseline and rows of `reward_test`."""
        builder = reward_test.builder.for_outcome(sums)
        tester = LiftTester(builder, confidence, sign=1)  # an outcome is never negated, as a loss is
        return OutcomeEffect._of_mean(tester, builder.against(reward_test.baseline))

    @staticmethod
    def of_reward(tester: LiftTester, reward_test: LiftTest) -> "OutcomeEffect":
        """Restate the verdict's own lift, for an outcome that is the reward's very column."""
        return OutcomeEffect._of_mean(replace(tester, builder=reward_test.builder), reward_test.contrast)

    @staticmethod
    def _of_mean(tester: LiftTester, contrast: Contrast | None) -> "OutcomeEffect":
        sums = tester.builder.sums
        target = tester.builder.subject_estimate(contrast)
        comparison = tester.compare("", contrast)
        difference = partial(_difference_of_means, tester.sign)
        contrast = contrast if comparison.lift_interval else None
        change = OutcomeChange(
            value=tester.user_value(target.value),
            interval=tester.user_interval(target),
            change=tester.user_value(comparison.lift),
            change_interval=_interval(difference, contrast, 1.0, tester.confidence),
            rival_value=comparison.value,
            _is_rate=sums.is_rate and (sums.best.value > 0) == (tester.sign > 0),
        )
        return OutcomeEffect(change, contrast, difference, tester.confidence)

    @staticmethod
    def of_ratio(sums: Sums, centre: float, reward_test: LiftTest, confidence: Confidence) -> "OutcomeEffect":
        """Estimate the effect on a ratio, whose sums were centred on `centre`."""
        builder = reward_test.builder.for_outcome(sums)
        contrast = builder.against(reward_test.baseline)
        policy = [(1.0, builder.subject_estimate(contrast))]
        value = ratios.value(policy, centre)
        baseline_value = ratios.value(contrast.baseline, centre) if contrast else None
        own_estimate = ratios.combined([(1.0, policy)], centre)
        difference = partial(_difference_of_ratios, centre)
        interval = None if sums.design.is_too_young else _interval(difference, contrast, 1.0, confidence)
        change = OutcomeChange(
            value=value,
            interval=own_estimate.interval(confidence) if own_estimate else None,
            change=None if value is None or baseline_value is None else value - baseline_value,
            change_interval=interval,
            rival_value=baseline_value,
        )
        return OutcomeEffect(change, contrast if interval else None, difference, confidence)

    def test_guard(self, guard: Guard) -> GuardResult:
        """Test a guard on this outcome."""
        baseline_mean = self.change.rival_value
        if self.contrast is None or baseline_mean is None:
            return GuardResult(
                guard.text, guard.column, None if guard.is_relative else guard.amount, "not shown"
            )
        factor, threshold = _factor_and_threshold(guard, baseline_mean)
        interval = _interval(self.difference, self.contrast, factor, self.confidence)
        assert interval is not None
        least_excess, most_excess = sorted(guard.side * (end - threshold) for end in interval)
        status: GuardStatus = "not shown"
        if most_excess <= 0:
            status = "met"
        elif least_excess > 0:
            status = "broken"
        return GuardResult(guard.text, guard.column, guard.bound(baseline_mean), status)

    def room_within(self, guard: Guard) -> IntervalEstimate | None:
        """Estimate how far the change stays on the allowed side of a guard's bound, if the rows can."""
        if self.contrast is None or self.change.rival_value is None:
            return None
        factor, threshold = _factor_and_threshold(guard, self.change.rival_value)
        estimate = self.difference(self.contrast, factor)
        assert estimate is not None
        return replace(estimate, value=estimate.value - threshold).times(-guard.side)


def _factor_and_threshold(guard: Guard, baseline_mean: float) -> tuple[float, float]:
    """Express a guard as a threshold on the policy's figure minus a multiple of the baseline's.

    A relative guard of x is tested against (1 + x) times the baseline, so that the uncertainty of the
    baseline's own mean counts.
    """
    bound = guard.bound(baseline_mean)
    return (1 + bound / baseline_mean, 0.0) if guard.is_relative and baseline_mean else (1.0, bound)


def _difference_of_means(sign: int, contrast: Contrast, factor: float) -> IntervalEstimate | None:
    """Estimate the policy's mean minus `factor` times the baseline's, on the user's scale."""
    estimate = (contrast if factor == 1 else contrast.with_baseline_times(factor)).interval_estimate
    return estimate.times(sign) if estimate else None


def _difference_of_ratios(centre: float, contrast: Contrast, factor: float) -> IntervalEstimate | None:
    """Estimate the policy's ratio minus `factor` times the baseline's."""
    return ratios.combined([(1.0, [(1.0, contrast.target)]), (-factor, contrast.baseline)], centre)


def _interval(
    difference: Difference,
    contrast: Contrast | None,
    factor: float,
    confidence: Confidence,
) -> Interval | None:
    """Return the interval of a difference, which covers those of the contrast's variants too."""
    if contrast is None:
        return None
    intervals = []
    for variant in (contrast, *contrast.variants):
        estimate = difference(variant, factor)
        if estimate is None:
            return None
        intervals.append(estimate.interval(confidence))
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def guard_requirement(guarded: GuardResult) -> Requirement:
    """Turn the result of a guard into a requirement of the gate."""
    return Requirement(GUARD_DECISIONS[guarded.status], "guard", guard=guarded)
