"""The action that a reward model likes best, where that model is built on the demos' embedding."""

from dataclasses import dataclass, fields

from offpolicy.data.notices import Notice
from offpolicy.learning.embeddings.trainer import Config
from offpolicy.learning.learner import Fit, rounded
from offpolicy.learning.problems.items import ItemLearner
from offpolicy.models.scoring.embedding import EmbeddingTables


@dataclass(frozen=True)
class RewardSettings:
    """On the scale of eq. 16. They are tuned by held-out loss, in `nce/reward_tuning.py`."""

    alpha: float
    l2: float
    tie: float | None
    memory: int
    """0 where the history said nothing."""


class NceReward(ItemLearner[RewardSettings]):
    name = "nce-reward"
    description = "an embedding with a reward model"
    settings_type = RewardSettings

    @property
    def options(self) -> set[str]:
        """The others shape the demos' embedding."""
        return {part.name for part in fields(Config)}

    def entrants(self) -> list[RewardSettings]:
        return [
            RewardSettings(
                one.alpha,
                rounded(one.penalties.bias * one.per_row),
                one.penalties.tie and rounded(one.penalties.tie * one.per_row),
                self.problem.reward_tuner.memory_of(one),
            )
            for one in sorted(self.problem.reward_models.values(), key=lambda one: one.loss)
        ]

    def fit(self, settings: RewardSettings, fold: int) -> Fit[EmbeddingTables]:
        return Fit(self.problem.reward_models[settings.alpha < 1].by_fold[fold].tables)

    def refit(self, settings: RewardSettings) -> Fit[EmbeddingTables]:
        tuner, with_demos, notices = self.problem.reward_tuner, settings.alpha < 1, []
        rewards = tuner.refit(with_demos, self.problem.reward_models[with_demos])
        tables = rewards.tables
        if 0 < self.job.request.given.get("alpha", 0) < 1:
            message = (
                "--alpha had no effect on nce-reward, which fits the demos first and the log after them. "
                "Use --tie to say how closely it must follow the demos."
            )
            notices.append(Notice("unused-options", message))
        if not with_demos:
            return Fit(tables, vectors={"log": tables.action}, notices=notices, rewards=rewards)
        vectors = {"demos": tuner.embedded.tables[0].context, "log": tables.action}
        return Fit(tables, tuner.embedded.curve, vectors=vectors, notices=notices, rewards=rewards)
