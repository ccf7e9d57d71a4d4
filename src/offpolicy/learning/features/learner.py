"""The base of every learner for a log whose contexts are features."""

from typing import Any

from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.problem import FeatureProblem
from offpolicy.learning.features.reward_models import RewardNeeds
from offpolicy.learning.learner import Learner, SettingsT
from offpolicy.models.fitting import reward


class FeatureLearner(Learner[FeatureData, Any, SettingsT]):
    """A learner for a feature log. Its fits hold a `Model`, unless they package their own policy.

    Attributes:
        problem: The reward models, the imitation and the packager that all the learners share.
        data: The encoded training rows.
        job: The rows before encoding, and what was asked.
    """

    def __init__(self, problem: FeatureProblem) -> None:
        self.problem = problem
        self.data = problem.data
        self.job = problem.job

    @classmethod
    def reward_needs(cls, data: FeatureData) -> RewardNeeds:
        """Return the reward models to cross-fit for this learner. Validation needs at least one."""
        return RewardNeeds([reward.linear_family(data.rows)])
