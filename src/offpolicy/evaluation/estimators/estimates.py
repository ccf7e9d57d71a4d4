"""An estimator applied to one policy on some cells of a log, with the diagnostics of its weights."""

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
"""The key of the policy under evaluation, or of the first such policy if there are several."""
LOGGED = ""
"""The key that stands for the loggers themselves, whose importance weight is 1 in all their rows."""
PREDICTION = Term("prediction")
"""The reward model's prediction for the logged action."""
SIGNIFICANT_Z = 3.0
"""The number of standard errors beyond which a gap, as of the mean weight from 1, is not mere noise."""
MIN_TOTAL_WEIGHT = 1e-150
"""A smaller total importance weight counts as none, since its square would underflow."""
PRIOR_ROWS = 50
"""A stratum's mean reward is shrunk towards the log's, as if by this many more rows. Otherwise a small
stratum's own mean would absorb part of the lift."""


@dataclass(frozen=True)
class UnseenProbability:
    """The share of a policy's probability that is on choices which the log does not show.

    Importance weights average 1 under full support, so the share is by how much their mean falls short of 1.

    Attributes:
        counted: The part that is on actions which were never logged at all.
        inferred: The rest of the shortfall. It is negative if the mean weight is too high.
        standard_error: The standard error of `inferred`.
    """

    counted: float = 0.0
    inferred: float = 0.0
    standard_error: float = 0.0

    @property
    def share(self) -> float:
        """The whole shortfall: 1 minus the mean importance weight."""
        return self.counted + self.inferred

    @property
    def inferred_is_significant(self) -> bool:
        """Whether the inferred part is more than sampling noise explains."""
        return self.inferred > SIGNIFICANT_Z * self.standard_error + 1e-9

    @property
    def certain_share(self) -> float:
        """The share that is surely unseen: the counted part, plus the inferred one if it is significant."""
        return self.share if self.inferred_is_significant else self.counted


@dataclass(frozen=True)
class KnownSupport:
    """What the way in which the loggers drew their actions says about unseen probability.

    Attributes:
        is_full: Whether every logged action could be taken in every context.
        max_unseen: For some policies, by their keys, an upper bound on their unseen probability that holds
            whatever their mean weight is.
    """

    is_full: bool = False
    max_unseen: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Estimate:
    """The estimated value of one policy, or the observed mean of some loggers' rows.

    Attributes:
        sums: The sums of the log.
        factors: How much each cell's rows count, with shape (cells,). It is 0 for cells that are left out,
            and averages 1 over the other rows.
        policy: The policy's key, or `LOGGED`.
        estimator: The estimator.
        denominator: What the importance weights divide by.
        is_centred: Whether each stratum's mean is subtracted from its rewards and added back at the end, so
            that time effects add no noise to a lift.
        control_coefficient: The multiple of the control variate that `sndr` adds to SNIPS.
        is_context_only: Whether the control variate depends on the context alone, as it must for a policy
            that is known only at the logged action. The prediction is then the model's expected reward of
            the `TARGET` policy.
        context_factors: The cells' factors for averaging the reward model over contexts, if they are not
            `factors`.
        support: What the loggers' design says about unseen probability.
    """

    sums: Sums
    factors: Floats
    policy: str = LOGGED
    estimator: Estimator = formulas.SNIPS
    denominator: Denominator = "own"
    is_centred: bool = False
    control_coefficient: float = 0.0
    is_context_only: bool = False
    context_factors: Floats | None = None
    support: KnownSupport = KnownSupport()

    @staticmethod
    def of_settled_rows(sums: Sums) -> "Estimate":
        """Return the observed mean reward of all the settled rows."""
        return Estimate(sums, sums.design.cells.is_settled.astype(float))

    @property
    def is_logged(self) -> bool:
        """Whether this is the observed mean of some rows, and not an off-policy estimate."""
        return self.policy == LOGGED

    def term(self, quantity: str) -> Term:
        """Return the term that holds a quantity, such as "weight", for this policy."""
        if self.is_logged and quantity == "weight":
            return ONE
        if self.is_logged and quantity == "weighted reward":
            return REWARD
        return Term(quantity, self.policy, self.denominator)

    def has(self, quantity: str) -> bool:
        """Return whether a quantity was summed for this policy."""
        return self.term(quantity) in self.sums.columns

    def _total(self, quantity: str) -> Total:
        return self.sums.total(self.term(quantity), self.factors)

    # The value.

    @cached_property
    def rows(self) -> Total:
        """The number of rows behind the estimate, each counted by its cell's factor."""
        return self.sums.total(ONE, self.factors)

    @cached_property
    def weight(self) -> Total:
        """The total importance weight."""
        return self._total("weight")

    @property
    def value(self) -> float | None:
        """The estimated value, or None if there are no rows, or no weight to normalise by."""
        lacks_weight = self.estimator.is_self_normalised and self.weight.value <= MIN_TOTAL_WEIGHT
        return None if not self.rows.value or lacks_weight else self.total.value

    @cached_property
    def total(self) -> Total:
        """The estimated value with its gradient. It is defined only if `value` is not None."""
        offset = self.sums.reward_offset
        if self.estimator.formula == "ips":
            return formulas.ips(self._total("weighted reward") + self.weight * offset, self.rows)
        if self.estimator.is_self_normalised:
            if not self.control_coefficient:
                return self._snips
            return formulas.self_normalised_dr(self._snips, self.control_variate, self.control_coefficient)

        expected = self.sums.total(self._expected_term, self.factors)
        if self.estimator.formula == "dm":
            return formulas.direct_method(expected, self.rows) + offset
        if self.estimator.formula == "dr":
            weighted_reward = self._total("weighted reward")
            return (
                formulas.doubly_robust(weighted_reward, self._weighted_prediction, expected, self.rows)
                + offset
            )
        return formulas.shrunk_doubly_robust(self._total("shrunk residual"), expected, self.rows) + offset

    @cached_property
    def _snips(self) -> Total:
        """The SNIPS estimate. If centred, it is SNIPS of the centred rewards plus the mean of the centres."""
        sums = self.sums
        weighted_reward = self._total("weighted reward")
        if not self.is_centred:
            return formulas.snips(weighted_reward, self.weight) + sums.reward_offset
        centres = self._centres(REWARD)
        weighted_reward -= sums.total(self.term("weight"), self.factors * centres)
        # Both sides of a contrast give each stratum the same share, so the mean centre cancels in a lift.
        in_stratum = sums.design.cells.in_stratum
        stratum_factors = in_stratum(self.factors * sums.sizes) / in_stratum(sums.sizes).clip(min=1e-300)
        mean_centre = sums.total(ONE, stratum_factors * centres) / sums.total(ONE, stratum_factors)
        return formulas.snips(weighted_reward, self.weight) + mean_centre + sums.reward_offset

    @cached_property
    def control_variate(self) -> Total:
        """The amount by which SNIPS misses the reward model's known value. It is 0 on average."""
        sums = self.sums
        centres = self._centres(self._prediction_term)
        contexts = self.factors if self.context_factors is None else self.context_factors
        expected = sums.total(self._expected_term, contexts) - sums.total(ONE, contexts * centres)
        weighted_centres = sums.total(self.term("weight"), self.factors * centres)
        return formulas.control_variate(
            self._weighted_prediction - weighted_centres, self.weight, expected, sums.total(ONE, contexts)
        )

    @property
    def _expected_term(self) -> Term:
        """The term with the reward model's expectation under the policy: d in `formulas.py`."""
        return Term("expected", TARGET if self.is_context_only else self.policy)

    @property
    def _prediction_term(self) -> Term:
        """The term with the reward model's prediction for a logged row: m in `formulas.py`."""
        return self._expected_term if self.is_context_only else PREDICTION

    @property
    def _weighted_prediction(self) -> Total:
        """The total of the importance weight times the reward model's prediction."""
        return self._total("weighted context prediction" if self.is_context_only else "weighted prediction")

    def _centres(self, term: Term) -> Floats:
        """Return for each cell its stratum's shrunk mean of a term, or 0 if the estimate is not centred."""
        sums = self.sums
        cells = sums.design.cells
        if not self.is_centred:
            return np.zeros(len(cells))
        totals = sums.totals[:, sums.columns[term]]
        overall_mean = totals.sum() / sums.sizes.sum()
        prior_size = PRIOR_ROWS * sums.sizes.sum() / sums.rows.sum()
        shrunk_totals = cells.in_stratum(totals) + prior_size * overall_mean
        return np.asarray(shrunk_totals / (cells.in_stratum(sums.sizes) + prior_size))

    # The importance weights.

    @cached_property
    def shares(self) -> Total:
        """The total weight scaled to 1, so that a row's contribution to it is its share of the weight."""
        return self.weight * (1 / self.weight.value if self.weight.value > MIN_TOTAL_WEIGHT else 0)

    @cached_property
    def effective_rows(self) -> float:
        """The effective sample size: how many rows of a live test would say as much."""
        return variance.effective_rows(self.sums, self.shares)

    @cached_property
    def _scarcest_unit(self) -> tuple[float, str]:
        counts = variance.effective_units(self.sums, self.shares) or {"rows": self.effective_rows}
        return min((count, name) for name, count in counts.items())

    @property
    def effective_groups(self) -> float:
        """The effective number of the scarcest kind of unit, or of rows if the log has no units."""
        return self._scarcest_unit[0]

    @property
    def group_name(self) -> str:
        """The plural name of what `effective_groups` counts, such as "users"."""
        return self._scarcest_unit[1]

    @property
    def largest_share(self) -> float | None:
        """The share of the weight that the heaviest row carries, or None if there is no weight."""
        heaviest = self.factors * self.sums.max_weights[:, self.sums.columns[self.term("weight")]]
        return float(heaviest.max() / self.weight.value) if self.weight.value else None

    @property
    def logger_shares(self) -> Floats:
        """Each logger's share of the weight, or of the rows if there is no weight, with shape (loggers,)."""
        cells = self.sums.design.cells
        by_cell = self.sums.by_cell(self.weight if self.weight.value else self.rows)
        logger_count = cells.numbers.shape[1]
        return np.asarray(np.bincount(cells.logger, by_cell, logger_count) / (by_cell.sum() or 1))

    @property
    def light_and_heavy_weights(self) -> tuple[float, float]:
        """The smallest weight, and Σ w² / Σ w, which is the weight of a row that the policy would take."""
        is_used = self.factors > 0
        column = self.sums.columns[self.term("weight")]
        light = (self.factors[is_used] * self.sums.min_weights[is_used, column]).min()
        heavy = self.factors**2 @ self.sums.squares[:, column] / self.weight.value
        return float(light), float(heavy)

    # What the log does not show, and how far that could move the value.

    @cached_property
    def unseen(self) -> UnseenProbability:
        """The policy's probability on choices that the log does not show."""
        if self.is_logged or not self.rows.value:
            return UnseenProbability()
        mean_weight = self.weight / self.rows
        counted = self._never_logged_share()
        accounted_for = mean_weight + self._total("never logged") / self.rows if counted > 0 else mean_weight
        standard_error = float(np.sqrt(variance.variance(self.sums, accounted_for, over_time=False)))
        largest_plausible = max(1 - mean_weight.value + SIGNIFICANT_Z * standard_error, 0)
        counted = min(counted, largest_plausible)
        return UnseenProbability(counted, 1 - mean_weight.value - counted, standard_error)

    def _never_logged_share(self) -> float:
        """Return the policy's probability on actions never logged, beyond what sampling alone explains.

        In a large catalogue many actions go unlogged by mere luck, and the importance weights make up for
        those. The weight on actions that were logged just once estimates their share (Good, 1953), and is
        taken off with two of its standard errors.
        """
        if not self.has("never logged"):
            return 0.0
        never_logged = self._total("never logged") / self.rows
        missed_by_luck = self._total("logged once") / self.rows
        standard_error = np.sqrt(variance.variance(self.sums, missed_by_luck, over_time=False))
        share = never_logged.value - missed_by_luck.value - 2 * standard_error
        return float(share) if share > 1e-9 else 0.0

    @property
    def has_counted_all_unseen(self) -> bool:
        """Whether all unseen probability has been counted, so that a low mean weight can only be noise."""
        return self.support.is_full and self.has("never logged")

    @property
    def imputed_reward(self) -> float:
        """The reward that the estimator implicitly gives to unseen probability: 0 for IPS, else its value."""
        return 0.0 if self.estimator.formula == "ips" else float(self.value or 0)

    @property
    def residual_std(self) -> float:
        """The standard deviation of the rewards, or of the reward model's residuals if that is smaller."""
        sums = self.sums
        if not self.control_coefficient:
            return sums.reward_std
        all_cells = np.ones(len(self.factors))
        prediction = sums.total(self._prediction_term, all_cells) * self.control_coefficient
        residual = sums.total(REWARD, all_cells) - prediction
        rows = sums.total(ONE, all_cells)
        root_mean_square = np.sqrt(abs(sums.row_products(residual, residual)) / sums.row_products(rows, rows))
        return min(sums.reward_std, float(root_mean_square))

    def shift_from_one_more_row(self, weight: float, sampling_weight: float, reward: float) -> float:
        """Return how far the value would move with one more row of this importance weight and reward."""
        pull = sampling_weight * weight * (reward - self.imputed_reward)
        if self.estimator.is_self_normalised:
            return pull / (self.weight.value + sampling_weight * weight)
        dilution = sampling_weight * (float(self.value or 0) - self.imputed_reward)
        return (pull - dilution) / (self.rows.value + sampling_weight)

    @property
    def unjudged_bounds(self) -> tuple[Total, Total] | None:
        """How far down and up the value could move through slate positions that the log cannot judge.

        The estimate gives those positions their logged rewards, but they could have the worst or the best.
        It is None if every position can be judged.
        """
        if not self.has("unjudged"):
            return None
        sums = self.sums
        share = self._total("unjudged") / self.rows
        assumed = self._total("unjudged reward") / self.rows + share * sums.reward_offset
        return assumed + share * sums.worst.value, share * sums.best.value - assumed

    @property
    def rounding_bound(self) -> float:
        """How far the value could move if each small propensity were at its worst rounding."""
        if not self.has("rounding"):
            return 0.0
        imputed = self._total("rounding") * (self.imputed_reward - self.sums.reward_offset)
        shift = self._total("rounding reward") - imputed
        normaliser = self.weight if self.estimator.is_self_normalised else self.rows
        return abs(shift.value) / normaliser.value
