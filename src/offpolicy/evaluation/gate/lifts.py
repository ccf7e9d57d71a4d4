"""Test a policy's lift over one baseline, and express estimates as results show them."""

from dataclasses import dataclass, replace

from offpolicy.evaluation.baselines import Baseline
from offpolicy.evaluation.contrasts import Contrast, ContrastBuilder
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.estimators.overlap import is_supported
from offpolicy.evaluation.gate.recency import cells_since_decline
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.intervals.interval_estimate import value_interval
from offpolicy.evaluation.results import Comparison, Interval, Requirement, Verdict

FEW_GROUPS_MARGIN = 10
"""On few effective groups, a lift must also hold with its error rate divided by this. Few rows need no such
margin, since the interval's allowance for one more row is enough."""


@dataclass(frozen=True, eq=False)
class LiftTest:
    """The result of testing a policy against one baseline.

    Attributes:
        baseline: The baseline.
        builder: The policy's contrast builder, on the cells that count against this baseline.
        contrast: The contrast, or None if the policy and the baseline share no stratum.
        comparison: The contrast as results show it.
        requirement: What this test alone says about shipping.
        has_faded: Whether the lift has declined, so that only the periods since then count.
    """

    baseline: Baseline
    builder: ContrastBuilder
    contrast: Contrast | None
    comparison: Comparison
    requirement: Requirement
    has_faded: bool = False

    @property
    def rows(self) -> int:
        """The number of rows that either side rests on."""
        estimates = self.contrast.estimates if self.contrast else [self.builder.subject_estimate()]
        is_used = sum(estimate.factors for estimate in estimates) > 0
        return int(self.builder.sums.rows[is_used].sum())

    @property
    def passes(self) -> bool:
        """Whether the policy beats this baseline clearly enough to ship."""
        return self.requirement.decision == "ship"


@dataclass(frozen=True, eq=False)
class LiftTester:
    """Tests the lifts of one policy, at one confidence.

    Attributes:
        builder: The policy's contrast builder.
        confidence: The confidence of every interval. It is stricter than the user's level if the policy was
            picked from several.
        sign: -1 if the user's values are losses, which were negated when the log was read, and otherwise 1.
    """

    builder: ContrastBuilder
    confidence: Confidence
    sign: int

    def user_value(self, value: float | None) -> float | None:
        """Convert a value to the user's scale, on which it may be a loss."""
        return None if value is None else self.sign * value + 0.0  # adding 0.0 turns -0.0 into 0.0

    def user_interval(self, estimate: Estimate) -> Interval | None:
        """Return the interval of a value on the user's scale, or None if the rows cannot support it."""
        if not is_supported(estimate):
            return None
        low, high = sorted(self.sign * end + 0.0 for end in value_interval(estimate, self.confidence))
        return low, high

    def compare(self, name: str, contrast: Contrast | None) -> Comparison:
        """Give a contrast its interval and its verdict. `name` is the baseline's."""
        if contrast is None:
            return Comparison(name, value=None, lift=None, lift_interval=None, verdict="unsupported")
        interval = None if contrast.target.sums.design.is_too_young else contrast.interval(self.confidence)
        return Comparison(
            name,
            value=self.user_value(contrast.baseline_value),
            lift=contrast.lift,
            lift_interval=interval,
            verdict=_verdict(interval),
        )

    def test(self, baseline: Baseline) -> LiftTest:
        """Test the policy against a baseline. A lift that has declined is tested on the periods since."""
        contrast = self.builder.against(baseline)
        comparison = self.compare(baseline.name, contrast)
        if contrast is not None and comparison.verdict in ("better", "inconclusive"):
            later_cells = cells_since_decline(contrast, is_significant=comparison.verdict == "better")
            if later_cells is not None:
                later = replace(self, builder=self.builder.on_cells(self.builder.included & later_cells))
                return replace(later.test(baseline), has_faded=True)
        return LiftTest(baseline, self.builder, contrast, comparison, self._requirement(contrast, comparison))

    def _requirement(self, contrast: Contrast | None, comparison: Comparison) -> Requirement:
        """Turn the verdict against one baseline into a requirement of the gate."""
        if comparison.verdict == "worse":
            return Requirement("do-not-ship", "worse", comparison)
        if comparison.verdict != "better":
            return Requirement("keep-testing", comparison.verdict, comparison)
        assert contrast is not None
        if contrast.has_few_groups:
            stricter = contrast.interval(self.confidence / FEW_GROUPS_MARGIN)
            if stricter is not None and stricter[0] <= 0:
                return Requirement("keep-testing", "few-groups", comparison)
        return Requirement("ship", "better", comparison)


def _verdict(lift_interval: Interval | None) -> Verdict:
    if lift_interval is None:
        return "unsupported"
    low, high = lift_interval
    if low > 0:
        return "better"
    return "worse" if high < 0 else "inconclusive"
