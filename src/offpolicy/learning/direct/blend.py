"""The direct method: take the action that a blend of reward models prefers."""

from dataclasses import dataclass
from typing import Any

from offpolicy.data.notices import Notice
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.features.reward_models import RewardNeeds
from offpolicy.learning.learner import Configuration, Fit
from offpolicy.learning.settings import LearnerSettings
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import RewardModel
from offpolicy.models.scoring.model import Blend, Model

SCORE_SPREAD = 10
"""The spread of the scores at temperature 1, at which the policy is about as sharp as a fitted linear one."""
REFIT_CELLS = 60_000_000
"""The most numbers to hold in memory for the final fit."""
ROW_OVERHEAD = 20
"""The numbers that a row takes beside its features."""
WIDEST_DENSE_ROW = 500
"""A row with more columns than this is sparse, and so takes no more room."""


@dataclass(frozen=True)
class BlendSettings(LearnerSettings):
    """The cross-fitted blend, whose parts and weights were tuned by held-out loss."""

    rewards: RewardModel

    def shown(self) -> dict[str, Any]:
        """Return the weight of each reward model in the blend, by name."""
        return self.rewards.describe()


class BlendedRewards(FeatureLearner[BlendSettings]):
    """Scores actions by their predicted reward, under a blend of every reward model that suits the log."""

    name = "blend"
    description = "the best action under a blend of reward models"

    @classmethod
    def reward_needs(cls, data: FeatureData) -> RewardNeeds:
        """Ask for every reward model that the log's size and shape allow."""
        families = reward.suitable_families(data.rows, data.reward_model_rng())
        return RewardNeeds(families, trees_per_action=True)

    def blend_settings(self) -> BlendSettings:
        """Return the blend that this learner follows."""
        return BlendSettings(self.problem.reward_models.blended)

    def candidates(self) -> list[Configuration[BlendSettings]]:
        """Return the one configuration, which has nothing left to tune but its temperature."""
        return [Configuration(self.blend_settings())]

    def fit(self, fold: int | None, settings: BlendSettings, start: Fit[Model] | None) -> Fit[Model]:
        """Scale the blend that did not see this fold; for the final fit, refit the blend first."""
        if fold is not None:
            return Fit(self._scaled(settings.rewards.without(fold)))
        reward_model, notices = self.refit_rewards(settings)
        return Fit(self._scaled(reward_model), reward_model=reward_model, notices=notices)

    def score_scale(self, reward_model: Model) -> float:
        """Return the factor that turns predicted rewards into scores with the usual spread."""
        return SCORE_SPREAD / self.data.score_spread(reward_model)

    def _scaled(self, reward_model: Model) -> Model:
        return Blend([reward_model], [self.score_scale(reward_model)])

    def refit_rewards(self, settings: BlendSettings) -> tuple[Model, list[Notice]]:
        """Refit the blend on as many rows as fit in memory. Return it, and any warning of a sample."""
        job = self.job
        rows = self.data.rows
        columns = max(part.family.view(rows[:1]).x.shape[1] for part in settings.rewards.parts)
        most_rows = REFIT_CELLS // (min(columns, WIDEST_DENSE_ROW) + ROW_OVERHEAD)
        if not job.is_unsampled and most_rows > len(rows):
            sample = job.log.sample(most_rows, job.log.everything, job.request.seed)
            rows = rows.encoding.decisions(sample, job.split.fold(sample))
        return settings.rewards.refit(rows, job.threads), self.data.sampling_notices(f"{len(rows):,} rows")
