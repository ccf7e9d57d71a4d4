"""The direct method: take the action that a blend of reward models likes best."""

from dataclasses import dataclass
from typing import Any

from offpolicy.data.notices import Notice
from offpolicy.learning.learner import Fit
from offpolicy.learning.problems.features import FeatureLearner
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import RewardModel
from offpolicy.models.fitting.families import Family
from offpolicy.models.scoring.model import Blend, Model

SPREAD = 10
"""Of the scores at temperature 1, where the policy is then about as sharp as a fitted linear one."""
REFIT_CELLS, ROW_CELLS, WIDEST_ROW = 60_000_000, 20, 500
"""Numbers held for the last fit. A row costs some beside its features; a wider one is sparse."""


@dataclass(frozen=True)
class BlendSettings:
    rewards: RewardModel


class BlendedRewards(FeatureLearner[BlendSettings]):
    name = "blend"
    description = "the best action under a blend of reward models"
    settings_type = BlendSettings
    blends_all = True

    def reward_families(self) -> list[Family]:
        return reward.suitable_families(self.data, self._rng())

    def entrants(self) -> list[BlendSettings]:
        return [BlendSettings(self.problem.rewards)]

    def shown(self, settings: BlendSettings) -> dict[str, Any]:
        return settings.rewards.describe()

    def _greedy(self, model: Model) -> Model:
        return Blend([model], [SPREAD / self.problem.spread(model)])

    def fit(self, settings: BlendSettings, fold: int) -> Fit[Model]:
        return Fit(self._greedy(settings.rewards.without(fold)))

    def refit(self, settings: BlendSettings) -> Fit[Model]:
        rewards, notices = self.refit_rewards(settings)
        return Fit(self._greedy(rewards), notices=notices, rewards=rewards)

    def refit_rewards(self, settings: BlendSettings) -> tuple[Model, list[Notice]]:
        job, data = self.job, self.data
        widest = max(part.family.view(data[:1]).x.shape[1] for part in settings.rewards.parts)
        if not job.is_unsampled and (most := REFIT_CELLS // (min(widest, WIDEST_ROW) + ROW_CELLS)) > len(
            data
        ):
            rows = job.log.sample(most, job.log.everything, job.request.seed)
            data = data.encoding.decisions(rows, job.split.fold(rows))
        return settings.rewards.refit(data, job.threads), self.problem.sampling_notices(f"{len(data):,} rows")
