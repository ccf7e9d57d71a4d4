"""One action for everyone."""

from dataclasses import dataclass

from offpolicy.learning.learner import Fit
from offpolicy.learning.problems.features import FeatureLearner
from offpolicy.learning.single_action import action_ranks, has_lasting_actions
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Model


@dataclass(frozen=True)
class NoSettings:
    pass


class Constant(FeatureLearner[NoSettings]):
    name = "constant"
    description = "the best single action"
    settings_type = NoSettings
    is_greedy = ignores_context = True

    def suits(self) -> bool:
        return has_lasting_actions(self.data)

    def entrants(self) -> list[NoSettings]:
        return [NoSettings()]

    def fit(self, settings: NoSettings, fold: int) -> Fit[Model]:
        return Fit(Linear(action_ranks(self.problem.without(fold))[:, None]))

    def refit(self, settings: NoSettings) -> Fit[Model]:
        model = Linear(action_ranks(self.data)[:, None])
        return Fit(model, notices=self.problem.sampling_notices("the same rows"))
