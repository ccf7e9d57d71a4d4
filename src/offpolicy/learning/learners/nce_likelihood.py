"""Objective 1 of Zhang, Paquet and Hofmann (eq. 6): the joint likelihood of action and reward."""

import numpy as np

from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.items.collective import CollectiveLearner


class NceLikelihood(CollectiveLearner):
    name = "nce-likelihood"
    description = "an embedding, fitted by likelihood"

    def log_pairs(self) -> Pairs:
        rows = self.job.rows
        liked = np.where(rows.reward > self.problem.mean_reward, 1.0, -1.0)
        weight = np.array(rows.weight) if np.ptp(rows.weight) else None
        return Pairs(self.problem.item, rows.action.codes, liked, weight, history=self.problem.windows)
