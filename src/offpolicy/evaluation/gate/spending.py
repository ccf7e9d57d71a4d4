"""What a policy and its baseline spend per decision, and whether they keep to the budget."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.notices import Notice
from offpolicy.evaluation.baselines import CHEAPEST, Baseline
from offpolicy.evaluation.contrasts import Contrast
from offpolicy.evaluation.estimators.estimates import Estimate
from offpolicy.evaluation.intervals.confidence import Confidence
from offpolicy.evaluation.results import Requirement
from offpolicy.evaluation.sums import ONE, REWARD, Sums, Term, Total
from offpolicy.evaluation.variance import variance

OVERSPENDING_TOLERANCE = 0.05
"""The share by which a policy may seem to exceed the budget and still ship, if that could be noise."""
SAME_SPENDING_TOLERANCE = 0.02
"""Two mean costs that differ by less than this share count as equal."""


@dataclass(frozen=True)
class Spending:
    """Estimates mean costs on the rows of a verdict, and holds them to the budget.

    Attributes:
        sums: The sums of the log, with each row's cost in the place of its reward.
        budget: The most that a decision may cost on average, if there is a budget.
    """

    sums: Sums
    budget: float | None

    def _cost_total(self, estimate: Estimate) -> Total | None:
        """Return the mean cost of an estimate's policy on that estimate's rows, with its gradient.

        A policy with a full distribution has an exact cost in each row. Any other is estimated by SNIPS.
        """
        exact_cost = Term("spent", estimate.policy)
        if exact_cost in self.sums.columns and estimate.rows.value:
            return self.sums.total(exact_cost, estimate.factors) / self.sums.total(ONE, estimate.factors)
        by_snips = replace(
            estimate,
            sums=self.sums,
            estimator=replace(estimate.estimator, formula="snips"),
            control_coefficient=0.0,
            is_centred=False,
        )
        return None if by_snips.value is None else by_snips.total

    def mean_cost(self, estimate: Estimate) -> float | None:
        """Return the mean cost per decision of an estimate's policy, or None if the rows give none."""
        total = self._cost_total(estimate)
        return None if total is None else total.value

    def baseline_cost(self, contrast: Contrast | None) -> float | None:
        """Return the mean cost per decision of a contrast's baseline, or None if the rows give none."""
        if contrast is None:
            return None
        total = 0.0
        for share, estimate in contrast.baseline:
            cost = self.mean_cost(estimate)
            if cost is None:
                return None
            total += share * cost
        return total

    def affordable_share(self, logger: Baseline) -> float:
        """Return in what share of its decisions the budget lets a logger be followed.

        The other decisions would take the cheapest action. The share is 1 if the logger keeps to the budget.
        """
        sums = self.sums
        cells = sums.design.cells
        logger_cells = logger.side.loggers[cells.logger] & cells.is_settled
        if self.budget is None or not sums.rows[logger_cells].any():
            return 1.0
        size = sums.total(ONE, logger_cells).value
        spent = sums.total(REWARD, logger_cells).value / size
        cheapest = sums.total(Term("spent", CHEAPEST), logger_cells).value / size
        if spent <= max(self.budget + SAME_SPENDING_TOLERANCE * abs(self.budget), cheapest):
            return 1.0
        return float(np.clip((self.budget - cheapest) / (spent - cheapest), 0, 1))

    def requirements(self, target: Estimate, confidence: Confidence) -> list[Requirement]:
        """Return a failed requirement if the policy exceeds the budget, significantly or by much."""
        budget = self.budget
        cost = self._cost_total(target)
        if budget is None or cost is None:
            return []
        rounding_slack = 1e-6 * max(self.sums.best.value, abs(budget))
        excess = cost.value - budget - rounding_slack
        groups = max(target.effective_groups, 2)
        margin_of_error = confidence.critical_value(groups - 1, groups) * np.sqrt(variance(self.sums, cost))
        if excess > max(margin_of_error, SAME_SPENDING_TOLERANCE * abs(budget)):
            return [Requirement("do-not-ship", "budget")]
        if excess > OVERSPENDING_TOLERANCE * abs(budget):
            return [Requirement("keep-testing", "budget")]
        return []

    def notices(self, target: Estimate, baseline: Baseline, contrast: Contrast | None) -> list[Notice]:
        """Warn if, under a budget, the baseline was cut back or spends more than the policy."""
        if baseline.funded_share < 1:
            message = (
                "The version in use cost more than the budget. So the baseline is that version cut back to "
                "the budget at random, with the cheapest action for the rest."
            )
            return [Notice("rival-spends-more", message)]
        policy_cost = self.mean_cost(target)
        baseline_cost = self.baseline_cost(contrast)
        if self.budget is None or policy_cost is None or baseline_cost is None:
            return []
        if baseline_cost <= policy_cost + SAME_SPENDING_TOLERANCE * abs(policy_cost):
            return []
        message = (
            f"The baseline costs more than the policy: {baseline_cost:.3g} a decision against "
            f"{policy_cost:.3g}."
        )
        return [Notice("rival-spends-more", message)]
