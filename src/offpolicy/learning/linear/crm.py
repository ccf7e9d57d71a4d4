"""Counterfactual risk minimisation (Swaminathan and Joachims, 2015), in which every row counts alike."""

import numpy as np

from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.linear.risk import CounterfactualRisk
from offpolicy.learning.linear.search import PolicySearch, SearchSettings

L2_STRENGTHS = (30, 3, 300)
"""Without a reward model a policy overfits sooner, so it starts from a stronger penalty than `dr` does."""


class Crm(PolicySearch[SearchSettings]):
    """Maximises the clipped IPS value of the pooled rows, less a multiple of its standard error."""

    name = "crm"
    description = "a linear policy, counterfactual risk minimisation"
    l2_strengths = L2_STRENGTHS

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the log has one logger. With several, WCRM takes its place."""
        return len(data.job.log.loggers) == 1

    def objective(self, settings: SearchSettings) -> CounterfactualRisk:
        """Return the counterfactual risk with all the loggers in one stratum."""
        return CounterfactualRisk(
            strata=np.zeros(len(self.job.log.loggers), int),
            centre=self.reward_centre(settings),
            scale=self.reward_scale,
            clip=settings.clip,
            variance_penalty=settings.variance_penalty,
        )
