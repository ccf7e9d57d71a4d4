"""An estimator applied to one policy on some cells of a log, with what is known of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation import variance
from offpolicy.evaluation.estimators import formulas
from offpolicy.evaluation.estimators.formulas import Estimator
from offpolicy.evaluation.sums import ONE, REWARD, Denominator, Sums, Term, Total

TARGET = "target"
"""The name, among the terms, of the policy under judgement."""
LOGGED = ""
"""In the place of a policy's name: what the loggers themselves did, whose weight is 1 in all their rows."""
MODEL = Term("model")
REAL_GAP = 3.0
"""Standard errors beyond which unseen probability is not put down to chance."""
NO_WEIGHT = 1e-150
"""The square of a smaller total is no longer a normal number."""
SHRINKING_ROWS = 50
"""A stratum's mean is drawn towards the log's as if by so many rows. A small stratum's own mean would take up
part of the lift."""


@dataclass(frozen=True)
class Unseen:
    """The policy's probability on choices that the log does not show."""

    counted: float = 0.0
    """The part on actions that were never logged."""
    inferred: float = 0.0
    """What else the mean weight falls short of 1 by. Below 0 where it is too high."""
    error: float = 0.0
    """The standard error of that."""

    @property
    def share(self) -> float:
        """Return how far the mean weight is below 1."""
        return self.counted + self.inferred

    @property
    def inferred_is_real(self) -> bool:
        """Say whether the shortfall is more than chance explains."""
        return self.inferred > REAL_GAP * self.error + 1e-9

    @property
    def real(self) -> float:
        """Return the share that is surely unseen."""
        return self.share if self.inferred_is_real else self.counted


@dataclass(frozen=True)
class Support:
    """What the logging policies' design says of the probability that a log cannot show."""

    is_experiment: bool = False
    """Whether every logged action could be taken in every context."""
    ceilings: Mapping[str, float] = field(default_factory=dict)
    """For some policies, the most that they can put on what was never tried, whatever the mean weight."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """The value of one policy, or of some loggers as they ran."""

    sums: Sums
    factors: Floats
    """How much the rows of each cell count: 0 outside the estimate, and 1 on average within it."""
    policy: str = LOGGED
    estimator: Estimator = formulas.SNIPS
    denominator: Denominator = "own"
    is_centred: bool = False
    """Whether rewards are measured from their stratum's mean, so that seasons add no noise to a lift."""
    coefficient: float = 0.0
    """The share of the control variate in `sndr`."""
    is_blind: bool = False
    """Whether the control variate uses the context alone, as it must for a policy known only at the logged
    action. It is then what the reward model expects of the target."""
    contexts: Floats | None = None
    """The factors of the cells over whose contexts the reward model is averaged, if not those above."""
    support: Support = Support()

    @property
    def is_logged(self) -> bool:
        """Say whether this is the loggers' own mean."""
        return self.policy == LOGGED

    def term(self, quantity: str) -> Term:
        """Return the term that holds this quantity for this policy."""
        own = {"weight": ONE, "gain": REWARD} if self.is_logged else {}
        return own.get(quantity, Term(quantity, self.policy, self.denominator))

    def has(self, quantity: str) -> bool:
        """Say whether this quantity was summed for this policy."""
        return self.term(quantity) in self.sums.columns

    def _total(self, quantity: str) -> Total:
        return self.sums.total(self.term(quantity), self.factors)

    @cached_property
    def rows(self) -> Total:
        """Return the total of the factors over the rows."""
        return self.sums.total(ONE, self.factors)

    @cached_property
    def weight(self) -> Total:
        """Return the total of the importance weights."""
        return self._total("weight")

    @property
    def _expected(self) -> Term:
        return Term("expected", TARGET if self.is_blind else self.policy)

    @property
    def _modelled(self) -> Term:
        return self._expected if self.is_blind else MODEL

    @property
    def _predicted(self) -> Total:
        return self._total("blind" if self.is_blind else "predicted")

    def _centres(self, term: Term) -> Floats:
        """Return for each cell the level from which a term is measured there."""
        sums, cells = self.sums, self.sums.design.cells
        if not self.is_centred:
            return np.zeros(len(cells))
        totals = sums.totals[:, sums.columns[term]]
        usual = totals.sum() / sums.sizes.sum()
        added = SHRINKING_ROWS * sums.sizes.sum() / sums.rows.sum()
        return np.asarray((cells.in_stratum(totals) + added * usual) / (cells.in_stratum(sums.sizes) + added))

    @cached_property
    def control(self) -> Total:
        """Return the control variate: by how much SNIPS misses the reward model's known value."""
        sums, centres = self.sums, self._centres(self._modelled)
        contexts = self.factors if self.contexts is None else self.contexts
        expected = sums.total(self._expected, contexts) - sums.total(ONE, contexts * centres)
        predicted = self._predicted - sums.total(self.term("weight"), self.factors * centres)
        return formulas.control_variate(predicted, self.weight, expected, sums.total(ONE, contexts))

    @cached_property
    def _self_normalised(self) -> Total:
        """Return SNIPS of the centred rewards, plus the mean of the centres."""
        sums, cells = self.sums, self.sums.design.cells
        if not self.is_centred:
            return formulas.snips(self._total("gain"), self.weight) + sums.pivot
        centres = self._centres(REWARD)
        gain = self._total("gain") - sums.total(self.term("weight"), self.factors * centres)
        # Both sides of a contrast give each stratum the same share, so this level cancels in a lift.
        evenly = cells.in_stratum(self.factors * sums.sizes) / cells.in_stratum(sums.sizes).clip(min=1e-300)
        level = sums.total(ONE, evenly * centres) / sums.total(ONE, evenly)
        return formulas.snips(gain, self.weight) + level + sums.pivot

    @cached_property
    def total(self) -> Total:
        """Return the value. A normalised estimator has one only if the policy takes some logged action."""
        gain, pivot = self._total("gain"), self.sums.pivot
        if self.estimator.formula == "ips":
            return formulas.ips(gain + self.weight * pivot, self.rows)
        if self.estimator.needs_whole_policy:
            expected = self.sums.total(self._expected, self.factors)
            if self.estimator.formula == "dr":
                return formulas.doubly_robust(gain, self._predicted, expected, self.rows) + pivot
            modelled = formulas.direct_method(expected, self.rows) + pivot
            return modelled if self.estimator.formula == "dm" else modelled + self._total("tamed") / self.rows
        plain = self._self_normalised
        return plain + self.control * self.coefficient if self.coefficient else plain

    @property
    def value(self) -> float | None:
        """Return the value as a number, or None if there is none."""
        has_none = not self.rows.value or (self.estimator.normalised and self.weight.value <= NO_WEIGHT)
        return None if has_none else self.total.value

    @property
    def unseen_reward(self) -> float:
        """Return what the estimator assumes of the probability that the log never tried."""
        return 0.0 if self.estimator.formula == "ips" else float(self.value or 0)

    @property
    def spread(self) -> float:
        """Return the standard deviation of the rewards, or of what the reward model leaves of them."""
        sums, everywhere = self.sums, np.ones(len(self.factors))
        if not self.coefficient:
            return sums.reward_spread
        residual = sums.total(REWARD, everywhere) - sums.total(self._modelled, everywhere) * self.coefficient
        rows = sums.total(ONE, everywhere)
        left = np.sqrt(abs(sums.row_products(residual, residual)) / sums.row_products(rows, rows))
        return min(sums.reward_spread, float(left))

    def moved_by(self, weight: float, count: float, reward: float) -> float:
        """Return how far the value moves with one more row of this weight, standing for `count` decisions."""
        pull, value = count * weight * (reward - self.unseen_reward), float(self.value or 0)
        if self.estimator.normalised:
            return pull / (self.weight.value + count * weight)
        return (pull - count * (value - self.unseen_reward)) / (self.rows.value + count)

    @property
    def telling_weights(self) -> tuple[float, float]:
        """Return the least weight, and that of the row which the policy typically takes."""
        used, column = self.factors > 0, self.sums.columns[self.term("weight")]
        least = (self.factors[used] * self.sums.least[used, column]).min()
        return float(least), float(self.factors**2 @ self.sums.squares[:, column] / self.weight.value)

    @cached_property
    def shares(self) -> Total:
        """Return each row's weight as a share of all."""
        return self.weight * (1 / self.weight.value if self.weight.value > NO_WEIGHT else 0)

    @cached_property
    def effective_rows(self) -> float:
        """Return how many rows of a live test would say as much."""
        return variance.effective_rows(self.sums, self.shares)

    @cached_property
    def fewest_units(self) -> tuple[float, str]:
        """Return the effective number of the scarcest kind of unit, and its name."""
        counts = variance.effective_units(self.sums, self.shares) or {"rows": self.effective_rows}
        return min((count, name) for name, count in counts.items())

    @property
    def effective_groups(self) -> float:
        """Return the effective number of the scarcest kind of unit."""
        return self.fewest_units[0]

    @property
    def largest_share(self) -> float | None:
        """Return the share of the weight that the heaviest row carries."""
        greatest = self.factors * self.sums.greatest[:, self.sums.columns[self.term("weight")]]
        return float(greatest.max() / self.weight.value) if self.weight.value else None

    @property
    def logger_shares(self) -> Floats:
        """Return each logger's share of the weight."""
        cells = self.sums.design.cells
        carried = self.sums.by_cell(self.weight if self.weight.value else self.rows)
        return np.asarray(np.bincount(cells.logger, carried, cells.numbers.shape[1]) / (carried.sum() or 1))

    @cached_property
    def unseen(self) -> Unseen:
        """Return the probability that the log does not show."""
        if self.is_logged or not self.rows.value:
            return Unseen()
        mean_weight = self.weight / self.rows
        counted, shown = self._counted_share(), mean_weight
        if counted > 0:
            shown += self._total("untried") / self.rows
        error = float(np.sqrt(variance.variance(self.sums, shown, over_time=False)))
        counted = min(counted, max(1 - mean_weight.value + REAL_GAP * error, 0))
        return Unseen(counted, 1 - mean_weight.value - counted, error)

    @property
    def beyond(self) -> tuple[Total, Total] | None:
        """Return how far down and up the value could move, by the positions that cannot be judged."""
        if not self.has("beyond"):
            return None
        share, sums = self._total("beyond") / self.rows, self.sums
        earned = self._total("gain beyond") / self.rows + share * sums.pivot
        return earned + share * sums.worst.value, share * sums.best.value - earned

    @property
    def rounding_gap(self) -> float:
        """Return how far the value could move, were each small propensity at its worst rounding."""
        if not self.has("rounding"):
            return 0.0
        above_value = self._total("rounding gain") - self._total("rounding") * (
            self.unseen_reward - self.sums.pivot
        )
        return abs(above_value.value) / (self.weight if self.estimator.normalised else self.rows).value

    @property
    def fully_explored(self) -> bool:
        """Say whether all untried probability has been counted, so that a low mean weight is chance."""
        return self.support.is_experiment and self.has("untried")

    def _counted_share(self) -> float:
        """In a large catalogue many actions go unlogged by chance, and the weights make up for them.

        The weight on actions that were logged just once estimates their share (Good, 1953).
        """
        if not self.has("untried"):
            return 0.0
        untried, by_chance = (self._total(name) / self.rows for name in ("untried", "logged once"))
        error = np.sqrt(variance.variance(self.sums, by_chance, over_time=False))
        counted = untried.value - by_chance.value - 2 * error
        return float(counted) if counted > 1e-9 else 0.0
