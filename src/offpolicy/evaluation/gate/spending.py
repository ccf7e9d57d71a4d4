"""What a policy and its baseline spend, and whether the budget is kept."""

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

OVERSPENT = 0.05
"""The share by which a budget may seem exceeded, where that could be chance, without holding up the gate."""
SAME_SPENDING = 0.02


@dataclass(frozen=True)
class Spending:
    """The costs of the rows that a verdict rests on."""

    sums: Sums
    """With each row's cost in the place of the reward."""
    budget: float | None

    def _total(self, side: Estimate) -> Total | None:
        """What a policy spends needs no importance weights, where all of its probabilities are known."""
        if (known := Term("spent", side.policy)) in self.sums.columns and side.rows.value:
            return self.sums.total(known, side.factors) / self.sums.total(ONE, side.factors)
        estimator = replace(side.estimator, formula="snips")
        weighed = replace(side, sums=self.sums, estimator=estimator, coefficient=0.0, is_centred=False)
        return None if weighed.value is None else weighed.total

    def of(self, side: Estimate) -> float | None:
        """Return one side's mean cost for each decision."""
        total = self._total(side)
        return None if total is None else total.value

    def of_baseline(self, contrast: Contrast | None) -> float | None:
        """Return the baseline's mean cost for each decision."""
        parts = [(share, self.of(side)) for share, side in contrast.baseline] if contrast else []
        known = [share * spent for share, spent in parts if spent is not None]
        return sum(known) if parts and len(known) == len(parts) else None

    def affordable(self, version: Baseline) -> float:
        """Return the share of a version's decisions that the budget would pay for."""
        sums, cells = self.sums, self.sums.design.cells
        own = version.side.loggers[cells.logger] & cells.is_settled
        if self.budget is None or not sums.rows[own].any():
            return 1.0
        size = sums.total(ONE, own).value
        spent, least = (sums.total(term, own).value / size for term in (REWARD, Term("spent", CHEAPEST)))
        if spent <= max(self.budget + SAME_SPENDING * abs(self.budget), least):
            return 1.0
        return float(np.clip((self.budget - least) / (spent - least), 0, 1))

    def requirements(self, target: Estimate, confidence: Confidence) -> list[Requirement]:
        """Return a failed requirement if the policy overspends."""
        budget, total = self.budget, self._total(target)
        if budget is None or total is None:
            return []
        excess = total.value - budget - 1e-6 * max(self.sums.best.value, abs(budget))
        size = max(target.effective_groups, 2)
        reach = confidence.critical_value(size - 1, size) * np.sqrt(variance(self.sums, total))
        is_sure = excess > max(reach, SAME_SPENDING * abs(budget))
        if is_sure or excess > OVERSPENT * abs(budget):
            return [Requirement("do-not-ship" if is_sure else "keep-testing", "budget")]
        return []

    def notices(self, target: Estimate, baseline: Baseline, contrast: Contrast | None) -> list[Notice]:
        """Warn where the comparison is not at equal cost, or was made so."""
        ours, theirs = self.of(target), self.of_baseline(contrast)
        if baseline.kept < 1:
            message = (
                "The version in use spent more than the budget. So the baseline is that version cut back to "
                "the budget at random, with the cheapest action for the rest."
            )
        elif (
            self.budget is None
            or ours is None
            or theirs is None
            or theirs <= ours + SAME_SPENDING * abs(ours)
        ):
            return []
        else:
            message = f"The baseline spends more than the policy: {theirs:.3g} a decision against {ours:.3g}."
        return [Notice("rival-spends-more", message)]
