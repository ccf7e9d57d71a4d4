"""Objective 2 of Zhang, Paquet and Hofmann (eq. 9): a lower bound on the policy's IPS value."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.pairs import Exposure, Pairs
from offpolicy.learning.items.collective import CollectiveLearner
from offpolicy.learning.validation import Validation, ValidationTrial

LEAST_CLIP = 100
"""Inverse propensities are clipped at this, unless `MEDIAN_CLIP` allows more."""
MEDIAN_CLIP = 3
"""The clip is at least this many times the inverse of the median propensity."""


def value_weight(reward: Floats, inverse_propensity: Floats) -> Floats:
    """Return r / P_D(j | i), the weight of a row's log-probability (Zhang, Paquet and Hofmann, eq. 8).

    The bound needs r ≥ 0, so rewards are first scaled to lie between 0 and 1.
    """
    return np.asarray((reward - reward.min()) / (np.ptp(reward) or 1) * inverse_propensity)


class NceValue(CollectiveLearner):
    """Maximises the likelihood of the logged actions, each weighted by its reward over its propensity."""

    name = "nce-value"
    description = "an embedding, fitted by weighted value"

    def log_pairs(self) -> Pairs:
        """Return the logged pairs with their value weights, and with how often each item could be chosen."""
        rows = self.job.rows
        item = self.data.item
        item_count = len(self.data.items)
        clip = max(LEAST_CLIP, MEDIAN_CLIP / float(np.median(rows.denominator)))
        inverse_propensity = rows.weight * np.minimum(1 / rows.denominator, clip)
        eligible = rows.contexts.eligible
        if eligible is None:
            exposure = Exposure.of(item, rows.action.codes, inverse_propensity, item_count)
        else:
            row_of_entry = eligible.owners()
            exposure = Exposure.of(item[row_of_entry], eligible.codes, rows.weight[row_of_entry], item_count)
        weight = value_weight(rows.reward, inverse_propensity) + 1e-12
        return Pairs(item, rows.action.codes, None, weight, exposure, self.data.histories)

    def prefers(
        self, challenger: ValidationTrial, best: ValidationTrial, validation: Validation, errors: float
    ) -> bool:
        """Follow a clear gap in value, and otherwise the objective on held-out pairs.

        Value comes first, because this objective also rewards predicting which actions were eligible.
        """
        gain, error = validation.lead(challenger, best)
        if abs(gain) > error:
            return gain > 0
        return super().prefers(challenger, best, validation, errors)
