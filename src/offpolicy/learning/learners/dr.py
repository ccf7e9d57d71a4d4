"""Policy search on the doubly robust value (Dudík, Langford and Li, 2011)."""

from dataclasses import dataclass

import numpy as np

from offpolicy.actions.base import ForwardPass
from offpolicy.data.arrays import Floats
from offpolicy.learning.linear.risk import importance_weight
from offpolicy.learning.linear.search import KEPT_WIDTH, PolicySearch, SearchSettings
from offpolicy.logs.splits import FOLDS
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.families import Family
from offpolicy.models.fitting.training import Shard
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Model

START_SPREAD = 2
"""Of the first scores: leaning to the reward model's choice, with gradient left for the others."""


@dataclass(frozen=True)
class DoublyRobustRisk:
    """-mean[E_π r̂ + min(w, M)·(r - r̂)], plus λ times its standard error."""

    centre: float
    scale: float
    clip: float
    variance_penalty: float

    def _terms(self, shard: Shard, policy: ForwardPass) -> tuple[Floats, Floats]:
        """Each row's value, and its slope in log π."""
        weight = importance_weight(policy.log_probability, shard.data.denominator)
        correction = np.minimum(weight, self.clip) * (shard.data.reward - shard.predicted) / self.scale
        return (policy.expected - self.centre) / self.scale + correction, np.where(
            weight < self.clip, correction, 0
        )

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        c, value = shard.data.weight, self._terms(shard, policy)[0]
        return np.array([c.sum(), c @ value, c @ c, c**2 @ value, c**2 @ value**2])

    def value(self, sums: Floats) -> tuple[float, Floats]:
        size, total, c2, c2_value, c2_square = sums
        mean = total / size
        spread = np.sqrt(max(c2_square - 2 * mean * c2_value + mean**2 * c2, 0) + 1e-12)
        in_squares = self.variance_penalty / (2 * spread * size)
        in_mean = -1 + 2 * in_squares * (mean * c2 - c2_value)
        in_sums = np.array([0, in_mean / size, 0, -2 * mean * in_squares, in_squares])
        return float(self.variance_penalty * spread / size - mean), in_sums

    def gradient(self, shard: Shard, policy: ForwardPass, in_sums: Floats) -> tuple[Floats, Floats]:
        c, (value, slope) = shard.data.weight, self._terms(shard, policy)
        in_value = c * (in_sums[1] + c * (in_sums[3] + 2 * in_sums[4] * value))
        return in_value * slope, in_value / self.scale


class DoublyRobust(PolicySearch[SearchSettings]):
    name = "dr"
    description = "a linear policy, doubly robust objective"
    strengths = (3, 30, 0.3)

    def reward_families(self) -> list[Family]:
        """Trees only where their table of scores can be kept between steps."""
        affordable = self.job.is_unsampled and self.data.width <= KEPT_WIDTH
        trees = reward.suitable_trees(self.data, self._rng()) if affordable else []
        return [*super().reward_families(), *trees]

    def objective(self, settings: SearchSettings) -> DoublyRobustRisk:
        return DoublyRobustRisk(self.centre(settings), self.scale, settings.clip, settings.variance_penalty)

    def start(self, settings: SearchSettings, fold: int | None) -> Floats:
        """It does best from what the linear reward model prefers."""
        if settings.start is not None:
            return super().start(settings, fold)
        linear, form = self.problem.reward_fits[0].without(FOLDS - 1 if fold is None else fold), self.form
        assert isinstance(linear, Linear)
        weights = form.pack(
            linear.own[: form.own[0]], linear.crossed if form.crossed[0] else np.zeros(1), linear.paired
        )
        return np.asarray(weights * START_SPREAD / self.problem.spread(form.unpack(weights)))

    def tuning_rewards(self, fold: int) -> Model:
        """One model serves: a cross-fitted one would carry the validation rows into the policy."""
        return self.problem.rewards.without(fold)

    def final_rewards(self) -> dict[int, Model]:
        """On a long log, the linear model alone."""
        rewards = self.problem.rewards if self.job.is_unsampled else self.problem.reward_fits[0]
        return {fold: rewards.without(fold) for fold in range(FOLDS)}
