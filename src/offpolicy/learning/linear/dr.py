"""Policy search on the doubly robust value (Dudík, Langford and Li, 2011)."""

from dataclasses import dataclass

import numpy as np

from offpolicy.actions.base import ForwardPass
from offpolicy.data.arrays import Floats
from offpolicy.learning.estimates import doubly_robust_rows
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.reward_models import RewardNeeds
from offpolicy.learning.learner import Fit
from offpolicy.learning.linear.risk import importance_weight
from offpolicy.learning.linear.search import KEPT_WIDTH, PolicySearch, SearchSettings
from offpolicy.logs.splits import FOLDS
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.training import Shard
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Model

START_SPREAD = 2
"""The spread of the first scores. They lean to the reward model's choice, and leave the others a gradient."""


@dataclass(frozen=True)
class DoublyRobustRisk:
    """The objective -mean[E_π r̂ + min(w, M)·(r - r̂)], plus λ times its standard error.

    Attributes:
        centre: Subtracted from every reward.
        scale: Divides every reward.
        clip: M, the largest importance weight.
        variance_penalty: λ.
    """

    centre: float
    scale: float
    clip: float
    variance_penalty: float

    def _row_values(self, shard: Shard, policy: ForwardPass) -> tuple[Floats, Floats]:
        """Return each row's standardised value, and its derivative in the logged action's log-probability."""
        weight = importance_weight(policy.log_probability, shard.data.denominator)
        residual = (shard.data.reward - shard.predicted) / self.scale
        expected = (policy.expected - self.centre) / self.scale
        value = doubly_robust_rows(expected, np.minimum(weight, self.clip), residual)
        return value, np.where(weight < self.clip, weight * residual, 0)

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        """Return Σc, Σcv, Σc², Σc²v and Σc²v², where v is a row's value and c its sampling weight."""
        weight = shard.data.weight
        value, _ = self._row_values(shard, policy)
        return np.array(
            [weight.sum(), weight @ value, weight @ weight, weight**2 @ value, weight**2 @ value**2]
        )

    def value(self, sums: Floats) -> tuple[float, Floats]:
        """Return the objective from the totals of `sums`, and its gradient in those five totals."""
        size, total, sum_c2, sum_c2_v, sum_c2_v2 = sums
        mean = total / size
        spread = np.sqrt(max(sum_c2_v2 - 2 * mean * sum_c2_v + mean**2 * sum_c2, 0) + 1e-12)
        grad_squares = self.variance_penalty / (2 * spread * size)
        grad_mean = -1 + 2 * grad_squares * (mean * sum_c2 - sum_c2_v)
        grad_sums = np.array([0, grad_mean / size, 0, -2 * mean * grad_squares, grad_squares])
        return float(self.variance_penalty * spread / size - mean), grad_sums

    def gradient(self, shard: Shard, policy: ForwardPass, grad_sums: Floats, /) -> tuple[Floats, Floats]:
        """Return the objective's gradient in each row's log-probability, and in its expected reward."""
        weight = shard.data.weight
        value, derivative = self._row_values(shard, policy)
        grad_value = weight * (grad_sums[1] + weight * (grad_sums[3] + 2 * grad_sums[4] * value))
        return grad_value * derivative, grad_value / self.scale


class DoublyRobust(PolicySearch[SearchSettings]):
    """Maximises the clipped doubly robust value, less a multiple of its standard error."""

    name = "dr"
    description = "a linear policy, doubly robust objective"
    l2_strengths = (3, 30, 0.3)

    @classmethod
    def reward_needs(cls, data: FeatureData) -> RewardNeeds:
        """Ask for the linear model, and for trees if their scores can be kept while optimising."""
        families = [reward.linear_family(data.rows)]
        if data.job.is_unsampled and data.rows.width <= KEPT_WIDTH:
            families += reward.suitable_trees(data.rows, data.reward_model_rng())
        return RewardNeeds(families)

    def objective(self, settings: SearchSettings) -> DoublyRobustRisk:
        """Return the doubly robust risk."""
        return DoublyRobustRisk(
            centre=self.reward_centre(settings),
            scale=self.reward_scale,
            clip=settings.clip,
            variance_penalty=settings.variance_penalty,
        )

    def default_start(self, fold: int | None) -> Fit[Model]:
        """Return a soft policy that follows the linear reward model. The search does best from it."""
        form = self.data.form
        linear = self.problem.reward_models.simplest.without(FOLDS - 1 if fold is None else fold)
        assert isinstance(linear, Linear)
        crossed = linear.crossed if form.crossed[0] else np.zeros(1)
        weights = form.pack(linear.own[: form.own[0]], crossed, linear.paired)
        weights = weights * START_SPREAD / self.data.score_spread(form.unpack(weights))
        return Fit(form.unpack(weights), parameters=weights)

    def tuning_reward_model(self, fold: int) -> Model:
        """Return the one model that did not see this fold.

        Cross-fitting among the other folds would carry the validation rows into the policy.
        """
        return self.problem.reward_models.blended.without(fold)

    def final_reward_models(self) -> dict[int, Model]:
        """Return each fold's blend or, on a log too long to hold in memory, its linear model alone."""
        models = self.problem.reward_models
        cross_fitted = models.blended if self.job.is_unsampled else models.simplest
        return {fold: cross_fitted.without(fold) for fold in range(FOLDS)}
