"""From sums to a judgement."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from offpolicy.data.notices import Notice
from offpolicy.evaluation.diagnostics import cautions, refusal
from offpolicy.evaluation.estimators import RECIPES, Estimate
from offpolicy.evaluation.intervals import Figure, LoggedMean, figure
from offpolicy.evaluation.results import Comparison, Interval, LoggerComparison, Verdict
from offpolicy.evaluation.sums import Sums

MORE_ROWS = 2.0
"""Just enough rows to clear zero settle a verdict half the time; twice as many, four times in five."""


@dataclass(frozen=True)
class Judge:
    sums: Sums
    pivot: float
    estimator: str
    level: float
    sign: int
    """-1 where the user's figures are losses."""

    def estimate(self, policy: str = "target", estimator: str | None = None) -> Estimate:
        return Estimate(self.sums, self.pivot, RECIPES[estimator or self.estimator], policy)

    def shown(self, value: float | None) -> float | None:
        return None if value is None else self.sign * value + 0.0

    def interval(self, estimate: Estimate) -> Interval | None:
        if refusal(estimate):
            return None
        found = figure(estimate, None, self.level)
        ends = found.low, found.high
        if estimate.recipe.normalised:  # a weighted mean of rewards, so it lies among them
            ends = max(found.low, -self.sums.worst.value), min(found.high, self.sums.best.value)
        low, high = sorted(self.sign * end + 0.0 for end in ends)
        return low, high

    def logged(self, logger: int | None = None) -> LoggedMean:
        present = self.sums.rows > 0
        return LoggedMean(
            self.sums, self.pivot, present if logger is None else np.arange(len(present)) == logger
        )

    def logged_interval(self, logger: int) -> Interval:
        mean = self.logged(logger)
        quantile = stdtrit(max(mean.effective_groups - 1, 1), (1 + self.level) / 2)
        reach = float(quantile * np.sqrt(self.sums.sum_of_squares(mean.influence)))
        return self.sign * mean.value - reach, self.sign * mean.value + reach

    def compare(self, name: str, target: Estimate, rival: Estimate | LoggedMean) -> Comparison:
        value = self.shown(rival.value)
        lift = None if target.value is None or rival.value is None else target.value - rival.value
        if refusal(target) or (isinstance(rival, Estimate) and refusal(rival)):
            return Comparison(name, value, lift, None, "unsupported", None)
        found = figure(target, rival, self.level)
        verdict: Verdict = "better" if found.low > 0 else "worse" if found.high < 0 else "inconclusive"
        needed = rows_needed(found, int(self.sums.rows.sum())) if verdict == "inconclusive" else None
        return Comparison(name, value, lift, (found.low, found.high), verdict, needed)

    def loggers(self, names: list[str], target: Estimate) -> dict[str, LoggerComparison]:
        return {
            name: LoggerComparison(
                **vars(self.compare(name, target, self.logged(code))), rows=int(rows), weight=float(share)
            )
            for code, (name, rows, share) in enumerate(
                zip(names, self.sums.rows, target.logger_shares, strict=True)
            )
            if rows
        }


def rows_needed(lift: Figure, rows: int) -> int | None:
    """If the true lift is the one estimated. None where no number of such rows would do."""
    reach = lift.value - lift.low if lift.value > 0 else lift.high - lift.value
    margin = abs(lift.value) - lift.bias
    if margin <= 1e-3 * reach:
        return None
    more = rows * (MORE_ROWS * ((reach - lift.bias) / margin) ** 2 - 1)
    return int(round(more, 1 - math.floor(math.log10(more))))


def notices_of(target: Estimate) -> list[Notice]:
    refused = refusal(target)
    return [refused] if refused else cautions(target)
