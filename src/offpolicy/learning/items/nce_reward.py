"""The direct method for an item log: take the action that a reward model on the demos' embedding prefers."""

from dataclasses import dataclass, fields

from offpolicy.data.notices import Notice
from offpolicy.learning.embeddings.trainer import EmbeddingConfig
from offpolicy.learning.items.learner import ItemLearner, ItemSettings
from offpolicy.learning.items.reward_tuning import TunedRewards, shown_alpha
from offpolicy.learning.learner import Configuration, Fit
from offpolicy.learning.request import ITEM_REWARD_METHOD
from offpolicy.learning.settings import rounded
from offpolicy.models.scoring.embedding import EmbeddingTables


@dataclass(frozen=True)
class RewardSettings(ItemSettings):
    """The settings that `reward_tuning.py` chose by held-out loss, on the scale of the paper's eq. 16.

    Attributes:
        l2: The penalty on the main effects of items and actions.
        tie: The penalty on how far the item vectors move; None if they are held fixed.
        memory: The number of earlier items that the model looks at; 0 if the history said nothing.
    """

    l2: float
    tie: float | None
    memory: int

    def options(self) -> set[str]:
        """Return all the trainer's options, since those not listed here shape the demos' embedding."""
        return {setting.name for setting in fields(EmbeddingConfig)}


class NceReward(ItemLearner[RewardSettings]):
    """Scores actions by the problem's own reward models, which are tuned and cross-fitted already."""

    name = ITEM_REWARD_METHOD
    description = "an embedding with a reward model"
    is_direct = True

    def candidates(self) -> list[Configuration[RewardSettings]]:
        """Return the tuned models with and without demos, the one with the least held-out loss first."""
        models = sorted(self.problem.reward_models.tuned.values(), key=lambda model: model.loss)
        return [Configuration(self._settings_of(model)) for model in models]

    def _settings_of(self, model: TunedRewards) -> RewardSettings:
        scale = self.problem.reward_models.penalty_scale(model.uses_demos)
        if model.uses_demos and not self.data.contexts.memory:
            memory = self.data.memory  # the final fit takes the effect of earlier items from the demos
        else:
            memory = next(iter(model.by_fold.values())).tables.memory
        tie = model.penalties.tie
        return RewardSettings(
            alpha=shown_alpha(model.uses_demos),
            l2=rounded(model.penalties.bias * scale),
            tie=None if tie is None else rounded(tie * scale),
            memory=memory,
        )

    def fit(
        self, fold: int | None, settings: RewardSettings, start: Fit[EmbeddingTables] | None
    ) -> Fit[EmbeddingTables]:
        """Return the model that did not see this fold; for the final fit, refit it on all the rows."""
        tuned = self.problem.reward_models.tuned[settings.uses_demos]
        if fold is not None:
            return Fit(tuned.by_fold[fold].tables)
        fitter = self.problem.reward_models.fitter
        reward_model = fitter.fit_all_rows(tuned.uses_demos, tuned.terms, tuned.penalties)
        vectors = {"log": reward_model.tables.action}
        curve = []
        if settings.uses_demos:
            vectors = {"demos": fitter.demo_embedding.tables[0].context} | vectors
            curve = fitter.demo_embedding.curve
        return Fit(
            reward_model.tables,
            reward_model=reward_model,
            curve=curve,
            vectors=vectors,
            notices=self._notices(),
        )

    def _notices(self) -> list[Notice]:
        """Warn if the user gave an α between 0 and 1, which this method has no use for."""
        request = self.job.request
        if request.given.alpha is None or request.ignores_demos or request.ignores_log:
            return []
        message = (
            "--alpha had no effect on nce-reward, which fits the demos first and the log after them. "
            "Use --tie to say how closely it must follow the demos."
        )
        return [Notice("unused-options", message)]
