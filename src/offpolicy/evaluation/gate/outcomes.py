"""A policy's effect on outcomes other than the reward, and the guards on them.

They are estimated against the same baseline as the verdict, and on the same rows.
"""

from dataclasses import dataclass

from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.gate.lifts import LiftTest, LiftTester
from offpolicy.evaluation.guards import Guard
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.results import Decision, GuardResult, GuardStatus, OutcomeChange, Requirement
from offpolicy.evaluation.sums import Sums

GUARD_DECISIONS: dict[GuardStatus, Decision] = {
    "met": "ship",
    "broken": "do-not-ship",
    "not shown": "keep-testing",
}
"""The decision that a guard with each status allows."""


@dataclass(frozen=True)
class OutcomeEffect:
    """The effect of a policy on one outcome other than the reward.

    Attributes:
        contrast: The outcome's contrast, or None if the policy and the baseline share no stratum.
        change: The effect as results show it.
        confidence: The confidence at which guards on the outcome are tested.
    """

    contrast: Contrast | None
    change: OutcomeChange
    confidence: Confidence

    @staticmethod
    def of(sums: Sums, reward_test: LiftTest, confidence: Confidence) -> "OutcomeEffect":
        """Estimate the effect on the outcome with these sums, with the baseline and rows of `reward_test`."""
        builder = reward_test.builder.for_outcome(sums)
        tester = LiftTester(builder, confidence, sign=1)  # an outcome is never negated, as a loss is
        contrast = builder.against(reward_test.baseline)
        target = builder.subject_estimate(contrast)
        comparison = tester.compare(reward_test.baseline.name, contrast)
        change = OutcomeChange(
            value=target.value,
            interval=tester.user_interval(target),
            change=comparison.lift,
            change_interval=comparison.lift_interval,
            rival_value=comparison.value,
            _is_rate=sums.is_rate and sums.best.value > 0,
        )
        return OutcomeEffect(contrast, change, confidence)

    def test_guard(self, guard: Guard) -> GuardResult:
        """Test a guard on this outcome.

        A relative guard of x is tested as the contrast of the policy with (1 + x) times the baseline, so
        that the uncertainty of the baseline's own mean counts.
        """
        interval = self.change.change_interval
        baseline_mean = self.change.rival_value
        if self.contrast is None or interval is None or baseline_mean is None:
            return GuardResult(
                guard.text, guard.column, None if guard.is_relative else guard.amount, "not shown"
            )
        bound = guard.bound(baseline_mean)
        threshold = bound
        if guard.is_relative and baseline_mean:
            scaled = self.contrast.with_baseline_times(1 + bound / baseline_mean)
            interval = scaled.interval(self.confidence) or interval
            threshold = 0.0
        least_excess, most_excess = sorted(guard.side * (end - threshold) for end in interval)
        status: GuardStatus = "not shown"
        if most_excess <= 0:
            status = "met"
        elif least_excess > 0:
            status = "broken"
        return GuardResult(guard.text, guard.column, bound, status)


def guard_requirement(guarded: GuardResult) -> Requirement:
    """Turn the result of a guard into a requirement of the gate."""
    return Requirement(GUARD_DECISIONS[guarded.status], "guard", guard=guarded)
