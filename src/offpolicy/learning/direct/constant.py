"""The learner that takes one action for everyone."""

from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.learner import GREEDY_TEMPERATURE, Configuration, Fit
from offpolicy.learning.settings import LearnerSettings
from offpolicy.learning.single_action import action_ranks, has_lasting_actions
from offpolicy.models.scoring.linear import per_action
from offpolicy.models.scoring.model import Model


class Constant(FeatureLearner[LearnerSettings]):
    """Takes the best single action that is eligible, whatever the context."""

    name = "constant"
    description = "the best single action"

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the log has single actions that recur, and so can be ranked."""
        return has_lasting_actions(data.rows)

    def candidates(self) -> list[Configuration[LearnerSettings]]:
        """Return the one configuration. Its scores are ranks, so a softer temperature would make no sense."""
        return [Configuration(LearnerSettings(), temperatures=[GREEDY_TEMPERATURE], ignores_context=True)]

    def fit(self, fold: int | None, settings: LearnerSettings, start: Fit[Model] | None) -> Fit[Model]:
        """Rank the actions by their value in the rows outside this fold."""
        model = per_action(action_ranks(self.data.outside(fold)))
        return Fit(model, notices=self.data.sampling_notices("the same rows"))
