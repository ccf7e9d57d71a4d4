"""Objective 1 of Zhang, Paquet and Hofmann (eq. 6): the joint likelihood of action and reward."""

import numpy as np

from offpolicy.learning.embeddings.pairs import Pairs
from offpolicy.learning.items.collective import CollectiveLearner


class NceLikelihood(CollectiveLearner):
    """Draws an item and an action together where the reward was good, and pushes them apart elsewhere."""

    name = "nce-likelihood"
    description = "an embedding, fitted by likelihood"

    def log_pairs(self) -> Pairs:
        """Return the logged pairs, labelled 1 where the reward is above the mean and -1 elsewhere."""
        rows = self.job.rows
        label = np.where(rows.reward > self.data.mean_reward, 1.0, -1.0)
        weight = np.array(rows.weight) if np.ptp(rows.weight) else None
        return Pairs(self.data.item, rows.action.codes, label, weight, history=self.data.histories)
