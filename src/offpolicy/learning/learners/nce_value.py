"""Objective 2 of Zhang, Paquet and Hofmann (eq. 9): a lower bound on the policy's IPS value."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.learning.embeddings.pairs import Exposure, Pairs
from offpolicy.learning.items.collective import CollectiveLearner
from offpolicy.learning.validation import Trial, Validation

LEAST_CLIP, TYPICAL_CLIP = 100, 3
"""An inverse propensity is at most the first, or the second times the median's if that is more."""


def value_weight(reward: Floats, inverse_propensity: Floats) -> Floats:
    """r / P_D(j | i), the weight of a row's log-probability (Zhang, Paquet and Hofmann, eq. 8).

    The bound needs r ≥ 0, so rewards are first put between 0 and 1.
    """
    return np.asarray((reward - reward.min()) / (np.ptp(reward) or 1) * inverse_propensity)


class NceValue(CollectiveLearner):
    name = "nce-value"
    description = "an embedding, fitted by weighted value"

    def log_pairs(self) -> Pairs:
        rows, item, size = self.job.rows, self.problem.item, len(self.problem.items)
        clip = max(LEAST_CLIP, TYPICAL_CLIP / float(np.median(rows.denominator)))
        inverse = rows.weight * np.minimum(1 / rows.denominator, clip)
        if (eligible := rows.contexts.eligible) is None:
            exposure = Exposure.of(item, rows.action.codes, inverse, size)
        else:
            owners = eligible.owners()
            exposure = Exposure.of(item[owners], eligible.codes, rows.weight[owners], size)
        weight = value_weight(rows.reward, inverse) + 1e-12
        return Pairs(item, rows.action.codes, None, weight, exposure, self.problem.windows)

    def prefers(self, challenger: Trial, best: Trial, validation: Validation, errors: float) -> bool:
        """The objective also rewards knowing what was on offer, so a clear gap in value comes first."""
        gain, error = validation.lead(challenger, best)
        return gain > 0 if abs(gain) > error else super().prefers(challenger, best, validation, errors)
