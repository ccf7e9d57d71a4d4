"""An estimator applied to one policy on some loggers' rows, with what is known of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.evaluation import estimators
from offpolicy.evaluation.estimators import Estimator
from offpolicy.evaluation.logger_weights import (
    merge_small_loggers,
    row_factors,
    stratum_totals,
    weight_divergence,
)
from offpolicy.evaluation.sums import ONE, REWARD, Sums, Term, Total

TARGET = "target"
"""The name, among the terms, of the policy under judgement."""
REAL_GAP = 3.0
"""Standard errors beyond which unseen probability is not put down to chance."""
NO_WEIGHT = 1e-150
"""The square of a smaller total is no longer a normal number."""


def _effective(sum_of_squares: float) -> float:
    """Kish's effective sample size, from shares that add up to 1."""
    return 1 / sum_of_squares if sum_of_squares > 0 else 0.0


@dataclass(frozen=True)
class LoggedMean:
    """The mean reward of some loggers' own rows."""

    sums: Sums
    loggers: Bools

    @cached_property
    def weight(self) -> Total:
        return self.sums.total(ONE, self.loggers)

    @cached_property
    def total(self) -> Total:
        return self.sums.total(REWARD, self.loggers) / self.weight + self.sums.pivot

    @property
    def value(self) -> float:
        return self.total.value

    @cached_property
    def effective_groups(self) -> float:
        return _effective(self.sums.variance(self.weight * (1 / self.weight.value)))


@dataclass(frozen=True)
class Unseen:
    """The policy's probability on choices that the log does not show."""

    counted: float
    """On actions that were never logged."""
    inferred: float
    """What else the mean weight falls short of 1 by. Below 0 where it is too high."""
    error: float
    """The standard error of that."""

    @property
    def share(self) -> float:
        return self.counted + self.inferred

    @property
    def inferred_is_real(self) -> bool:
        return self.inferred > REAL_GAP * self.error + 1e-9

    @property
    def real(self) -> float:
        return self.share if self.inferred_is_real else self.counted


@dataclass(frozen=True)
class Estimate:
    sums: Sums
    estimator: Estimator
    loggers: Bools
    """Whose rows it rests on."""
    policy: str = TARGET
    coefficient: float = 0.0
    """Of the control variate in `sndr`."""
    on_baseline: bool = False
    """Whether the control variate uses the context alone, as it must for a policy known only at the logged
    action. The baseline is what the reward model expects of the target."""
    contexts: Bools | None = None
    """The loggers over whose contexts the reward model is averaged, if not those above."""
    experiment: bool = False
    """Whether every logged action could be taken in every context."""
    ceilings: Mapping[str, float] = field(default_factory=dict)
    """For some policies, the most that they can put on what was never tried, whatever the mean weight."""

    def _term(self, quantity: str) -> Term:
        """The mixture of one logger is its own propensity."""
        return Term(quantity, self.policy, self.estimator.balanced and len(self.loggers) > 1)

    def _total(self, quantity: str) -> Total:
        return self.sums.total(self._term(quantity), self.factors)

    @cached_property
    def factors(self) -> Floats:
        """How much each logger's rows count, 1 on average over the rows."""
        sums, size = self.sums, np.where(self.loggers, self.sums.totals[:, 0], 0)
        if self.estimator.weighing in ("pooled", "balanced"):
            return self.loggers.astype(float)
        strata, column = merge_small_loggers(sums.rows), sums.column(self._term("weight"))
        divergence = weight_divergence(
            sums.totals[:, 0], sums.totals[:, column], sums.squares[:, column], strata
        )
        if self.estimator.weighing == "by variance":
            divergence = self._guarded_variance(divergence)
        return row_factors(size, divergence)

    def _guarded_variance(self, divergence: Floats) -> Floats:
        """Each logger's variance of w·r, but no less than rewards that vary as the log's do would give."""
        sums, strata, ones = self.sums, merge_small_loggers(self.sums.rows), np.ones(len(divergence))
        form = (
            sums.total(self._term("gain"), ones) + sums.total(self._term("weight"), ones) * sums.pivot
        ).slopes
        size = stratum_totals(sums.totals[:, 0], strata).clip(min=1e-300)
        mean = stratum_totals((form * sums.totals).sum(axis=1), strata) / size
        variance = (
            stratum_totals(np.einsum("lp,lpq,lq->l", form, sums.products, form), strata) / size - mean**2
        )
        return np.asarray(np.maximum(variance, (reward_spread(sums) ** 2 or 1) * divergence))

    @cached_property
    def rows(self) -> Total:
        return self.sums.total(ONE, self.factors)

    @cached_property
    def weight(self) -> Total:
        return self._total("weight")

    @property
    def _expected(self) -> Term:
        return Term("expected", TARGET if self.on_baseline else self.policy)

    @property
    def _predicted(self) -> Total:
        return self._total("baseline" if self.on_baseline else "predicted")

    @cached_property
    def control(self) -> Total:
        contexts = self.loggers if self.contexts is None else self.contexts
        expected, rows = self.sums.total(self._expected, contexts), self.sums.total(ONE, contexts)
        return estimators.control_variate(self._predicted, self.weight, expected, rows)

    @cached_property
    def total(self) -> Total:
        """A normalised estimator has one only if the policy takes some logged action."""
        gain, pivot = self._total("gain"), self.sums.pivot
        if self.estimator.formula == "ips":
            return estimators.ips(gain + self.weight * pivot, self.rows)
        if self.estimator.needs_whole_policy:
            expected = self.sums.total(self._expected, self.factors)
            if self.estimator.formula == "dr":
                return estimators.doubly_robust(gain, self._predicted, expected, self.rows) + pivot
            modelled = estimators.direct_method(expected, self.rows) + pivot
            return modelled if self.estimator.formula == "dm" else modelled + self._total("tamed") / self.rows
        plain = estimators.snips(gain, self.weight) + pivot
        return plain + self.control * self.coefficient if self.coefficient else plain

    @property
    def value(self) -> float | None:
        return None if self.estimator.normalised and self.weight.value <= NO_WEIGHT else self.total.value

    @property
    def unseen_reward(self) -> float:
        """What the estimator assumes of the probability that the log never tried."""
        return 0.0 if self.estimator.formula == "ips" else float(self.value or 0)

    @property
    def spread(self) -> float:
        """The standard deviation of the rewards, or of what the reward model leaves of them."""
        plain, sums, everyone = reward_spread(self.sums), self.sums, self.sums.present
        if not self.coefficient:
            return plain
        model = sums.total(self._expected if self.on_baseline else Term("model"), everyone)
        residual, rows = sums.total(REWARD, everyone) - model * self.coefficient, sums.total(ONE, everyone)
        return min(
            plain, float(np.sqrt(abs(sums.row_products(residual, residual)) / sums.row_products(rows, rows)))
        )

    def moved_by(self, weight: float, count: float, reward: float) -> float:
        """How far the value moves with one more row of this weight, standing for `count` decisions."""
        pull, value = count * weight * (reward - self.unseen_reward), float(self.value or 0)
        if self.estimator.normalised:
            return pull / (self.weight.value + count * weight)
        return (pull - count * (value - self.unseen_reward)) / (self.rows.value + count)

    @property
    def telling_weights(self) -> tuple[float, float]:
        """The least weight, and that of the row which the policy typically takes."""
        used, column = self.loggers & self.sums.present, self.sums.column(self._term("weight"))
        least = (self.factors[used] * self.sums.least[used, column]).min()
        return float(least), float(self.factors**2 @ self.sums.squares[:, column] / self.weight.value)

    @cached_property
    def shares(self) -> Total:
        """Each row's weight as a share of all."""
        return self.weight * (1 / self.weight.value if self.weight.value > NO_WEIGHT else 0)

    @property
    def effective_rows(self) -> float:
        return _effective(self.sums.row_products(self.shares, self.shares))

    @cached_property
    def effective_groups(self) -> float:
        return _effective(self.sums.variance(self.shares))

    @property
    def largest_share(self) -> float | None:
        greatest = self.factors * self.sums.greatest[:, self.sums.column(self._term("weight"))]
        return float(greatest.max() / self.weight.value) if self.weight.value else None

    @property
    def logger_shares(self) -> Floats:
        carried = ((self.weight if self.weight.value else self.rows).slopes * self.sums.totals).sum(axis=1)
        return np.asarray(carried / carried.sum())

    @cached_property
    def unseen(self) -> Unseen:
        mean_weight = self.weight / self.rows
        counted, shown = self._counted_share(), mean_weight
        if counted > 0:
            shown += self._total("untried") / self.rows
        error = float(np.sqrt(self.sums.variance(shown)))
        counted = min(counted, max(1 - mean_weight.value + REAL_GAP * error, 0))
        return Unseen(counted, 1 - mean_weight.value - counted, error)

    @property
    def beyond(self) -> tuple[Total, Total] | None:
        """How far down and up the value could move, were the positions that cannot be judged at their worst
        and best.
        """
        if self._term("beyond") not in self.sums.terms:
            return None
        share, sums = self._total("beyond") / self.rows, self.sums
        earned = self._total("gain beyond") / self.rows + share * sums.pivot
        return earned + share * sums.worst.value, share * sums.best.value - earned

    @property
    def fully_explored(self) -> bool:
        """Whether all that the log does not show has been counted, so that a low mean weight is mere
        chance.
        """
        return self.experiment and self._term("untried") in self.sums.terms

    def _counted_share(self) -> float:
        """In a large catalogue many actions go unlogged by chance, and the weights make up for them.

        The weight on actions that were logged just once estimates their share (Good, 1953).
        """
        if self._term("untried") not in self.sums.terms:
            return 0.0
        untried, by_chance = (self._total(name) / self.rows for name in ("untried", "logged once"))
        counted = untried.value - by_chance.value - 2 * np.sqrt(self.sums.variance(by_chance))
        return float(counted) if counted > 1e-9 else 0.0


def reward_spread(sums: Sums) -> float:
    """The rewards' standard deviation."""
    size, column = sums.totals[:, 0].sum(), sums.column(REWARD)
    variance = sums.squares[:, column].sum() / size - (sums.totals[:, column].sum() / size) ** 2
    return float(np.sqrt(max(variance, 0)))
