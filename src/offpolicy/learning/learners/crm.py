"""Counterfactual risk minimisation (Swaminathan and Joachims, 2015): every row counts alike."""

import numpy as np

from offpolicy.learning.linear.risk import CounterfactualRisk
from offpolicy.learning.linear.search import PolicySearch, SearchSettings

STRENGTHS = (30, 3, 300)
"""Without a reward model a policy overfits sooner, so it starts from a stronger penalty than `dr` does."""


class Crm(PolicySearch[SearchSettings]):
    name = "crm"
    description = "a linear policy, counterfactual risk minimisation"
    strengths = STRENGTHS

    def suits(self) -> bool:
        return len(self.job.log.loggers) == 1

    def objective(self, settings: SearchSettings) -> CounterfactualRisk:
        one_stratum = np.zeros(len(self.job.log.loggers), int)
        return CounterfactualRisk(
            one_stratum, self.centre(settings), self.scale, settings.clip, settings.variance_penalty
        )
