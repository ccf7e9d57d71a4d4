"""The base of the learners that adapt the direct method to slates, to amounts or to constraints."""

from offpolicy.learning.direct.blend import BlendedRewards
from offpolicy.learning.direct.trees import BoostedTrees
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.learner import FeatureLearner
from offpolicy.learning.features.problem import FeatureProblem
from offpolicy.learning.features.reward_models import RewardNeeds
from offpolicy.learning.learner import SettingsT


class AdaptedDirectLearner(FeatureLearner[SettingsT]):
    """Builds its policy on the reward model of `trees` if the user asked for those, and else of `blend`.

    Attributes:
        direct: The learner of that reward model, whose name this one takes in results.
    """

    def __init__(self, problem: FeatureProblem) -> None:
        super().__init__(problem)
        self.direct = _direct_learner(problem.data)(problem)
        self.name = self.direct.name
        self.description = self.direct.description

    @classmethod
    def reward_needs(cls, data: FeatureData) -> RewardNeeds:
        """Ask for the reward models of the direct learner."""
        return _direct_learner(data).reward_needs(data)


def _direct_learner(data: FeatureData) -> type[BlendedRewards]:
    return BoostedTrees if data.job.request.method == BoostedTrees.name else BlendedRewards
