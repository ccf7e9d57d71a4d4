"""The estimators, each as a value and an influence that is linear in a row's terms.

With w the importance weight, m a reward model's estimate for the logged action, d its expectation
under the target, and λ a factor for each logger:

    ips, balanced, weighted                  Σ λ·w·r / N
    snips, balanced-snips, weighted-snips    Σ λ·w·r / Σ λ·w
    dr, balanced-dr                          Σ d / N + Σ w·(r - m) / N      (Dudík, Langford and Li, 2011)

Balanced weights divide by the mixture of all loggers (Agarwal, Basu, Schnabel and Joachims, 2017).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.logger_weights import inverse_variance_weights, pooled, pools, weight_divergence
from offpolicy.evaluation.sums import Sums


@dataclass(frozen=True)
class Recipe:
    balanced: bool = False
    normalised: bool = False
    modelled: bool = False
    loggers: Literal["pooled", "by variance", "by weights"] = "pooled"


RECIPES = {
    "ips": Recipe(),
    "snips": Recipe(normalised=True),
    "dr": Recipe(modelled=True),
    "weighted": Recipe(loggers="by variance"),
    "weighted-snips": Recipe(normalised=True, loggers="by weights"),
    "balanced": Recipe(balanced=True),
    "balanced-snips": Recipe(balanced=True, normalised=True),
    "balanced-dr": Recipe(balanced=True, modelled=True),
}


def default_estimator(loggers: int, balanced: bool) -> str:
    """By what the log holds, never by the answer. No model enters the headline, so none can flatter it."""
    return "balanced-snips" if balanced else "weighted-snips" if loggers > 1 else "snips"


def terms_for(
    prefix: str, chance: Floats, denominator: Floats, reward: Floats, model: tuple[Floats, Floats] | None
) -> dict[str, Floats]:
    """One policy's terms under one denominator. `reward` and `model` have had the pivot taken off."""
    weight = chance / denominator
    terms = {f"{prefix}weight": weight, f"{prefix}gain": weight * reward}
    if model is not None:
        predicted, expected = model
        terms[f"{prefix}robust"] = expected + weight * (reward - predicted)
    return terms


def prefix_for(policy: str, balanced: bool) -> str:
    return f"{policy}_{'balanced' if balanced else 'own'}_"


@dataclass(frozen=True)
class Estimate:
    """One estimator's view of one policy. Rewards in `sums` are measured from `pivot`, to keep precision."""

    sums: Sums
    pivot: float
    recipe: Recipe
    policy: str = "target"

    def _term(self, name: str) -> str:
        return prefix_for(self.policy, self.recipe.balanced) + name

    def _form(self, **factors: Floats | float) -> Floats:
        return self.sums.linear(
            **{name if name == "one" else self._term(name): f for name, f in factors.items()}
        )

    @property
    def _column(self) -> int:
        return self.sums.names.index(self._term("weight"))

    @property
    def size(self) -> float:
        """N."""
        return float(self.sums.total("one").sum())

    @cached_property
    def factors(self) -> Floats:
        """λ, scaled so that Σ nₖλₖ = N."""
        sums, size = self.sums, self.sums.total("one")
        if self.recipe.loggers == "pooled":
            return np.ones(len(size))
        label = pools(sums.rows)
        divergence = weight_divergence(
            size, sums.totals[:, self._column], sums.squares[:, self._column], label
        )
        if self.recipe.loggers == "by variance":
            divergence = self._guarded_variance(divergence)
        shares = inverse_variance_weights(size, divergence)
        return np.asarray(shares * self.size / size.clip(min=1e-300))

    def _guarded_variance(self, divergence: Floats) -> Floats:
        """Each logger's variance of w·r, but no less than rewards that vary as the log's do would give."""
        sums, label = self.sums, pools(self.sums.rows)
        form, size = self._form(gain=1, weight=self.pivot), pooled(sums.total("one"), label).clip(min=1e-300)
        mean = pooled((form * sums.totals).sum(axis=1), label) / size
        variance = pooled(np.einsum("lp,lpq,lq->l", form, sums.products, form), label) / size - mean**2
        return np.asarray(np.maximum(variance, (reward_spread(sums) ** 2 or 1) * divergence))

    @cached_property
    def weights(self) -> Floats:
        """The form of a row's weight v = c·λ·w."""
        return self._form(weight=self.factors)

    @cached_property
    def mass(self) -> float:
        """W = Σv."""
        return float((self.weights * self.sums.totals).sum())

    @cached_property
    def _ratio(self) -> tuple[Floats, Floats, float]:
        """The value is offset + Σ numerator / Σ denominator."""
        if self.recipe.normalised:
            return self._form(gain=self.factors), self.weights, self.pivot
        if self.recipe.modelled:
            return self._form(robust=1), self._form(one=1), self.pivot
        return (
            self._form(gain=self.factors, weight=self.pivot * self.factors),
            self._form(one=self.factors),
            0.0,
        )

    @cached_property
    def value(self) -> float | None:
        above, below, offset = self._ratio
        divisor = float((below * self.sums.totals).sum())
        return offset + float((above * self.sums.totals).sum()) / divisor if divisor > 0 else None

    @property
    def influence(self) -> Floats:
        above, below, offset = self._ratio
        assert self.value is not None
        return np.asarray((above - (self.value - offset) * below) / (below * self.sums.totals).sum())

    @property
    def unseen_reward(self) -> float:
        """What the estimator assumes of the probability that the log never tried."""
        return float(self.value or 0) if self.recipe.normalised or self.recipe.modelled else 0.0

    def moved_by(self, weight: float, count: float, reward: float) -> float:
        """How far the value moves with one more row of this weight, standing for `count` decisions."""
        pull, value = count * weight * (reward - self.unseen_reward), float(self.value or 0)
        if self.recipe.normalised:
            return pull / (self.mass + count * weight)
        return (pull - count * (value - self.unseen_reward)) / (self.size + count)

    @property
    def telling_weights(self) -> tuple[float, float]:
        """The least weight, and that of the row which the target typically takes."""
        present = self.sums.rows > 0
        least = (self.factors[present] * self.sums.least[present, self._column]).min()
        return float(least), float(self.factors**2 @ self.sums.squares[:, self._column] / self.mass)

    @property
    def effective_rows(self) -> float:
        squares = self.sums.row_squares(self.weights / self.mass) if self.mass > 1e-150 else 0
        return 1 / squares if squares else 0.0

    @cached_property
    def effective_groups(self) -> float:
        squares = self.sums.sum_of_squares(self.weights / self.mass) if self.mass > 1e-150 else 0
        return 1 / squares if squares else 0.0

    @property
    def largest_share(self) -> float | None:
        return (
            float((self.factors * self.sums.greatest[:, self._column]).max() / self.mass)
            if self.mass
            else None
        )

    @property
    def logger_shares(self) -> Floats:
        """Each logger's share of the weight."""
        carried = (self.weights * self.sums.totals).sum(axis=1)
        return np.asarray(carried / self.mass if self.mass else self.sums.total("one") / self.size)

    @cached_property
    def unseen(self) -> tuple[float, float]:
        """The target's probability that the log has not shown, u = 1 - W/N, and its standard error."""
        form = (self.weights - self._form(one=self.factors * self.mass / self.size)) / self.size
        return 1 - self.mass / self.size, float(np.sqrt(self.sums.sum_of_squares(form)))


def reward_spread(sums: Sums) -> float:
    """The rewards' standard deviation."""
    size, column = sums.total("one").sum(), sums.names.index("reward")
    return float(
        np.sqrt(max(sums.squares[:, column].sum() / size - (sums.total("reward").sum() / size) ** 2, 0))
    )
