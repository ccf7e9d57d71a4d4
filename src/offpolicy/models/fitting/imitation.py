"""Linear models of what a logger did."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import LocalShards, Threads
from offpolicy.logs.splits import FOLDS
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.fitting.training import RowMean, Shard, loss_of, shards_of, typical_curvature
from offpolicy.models.scoring.linear import Linear

MOST_CELLS = 4_000_000
"""Rows × offers. A logger's choices are far less noisy than rewards, so a sample is enough."""
STRENGTHS = (1000.0, 100.0, 10.0, 1.0, 0.1)
"""L2 penalties on the summed log-likelihood."""
UNTUNED_STRENGTH = 10.0
LEVEL_STRENGTH = 0.1
"""For how often each action is taken, which few rows settle."""
LEAST_GAIN = 1e-4
"""In nats a row; less does not justify a weaker penalty."""
STEPS, TOLERANCE = 40, 1e-5


class MatchedPropensity(RowMean):
    """The likelihood, plus the gap to each logged propensity: that says far more than a choice does."""

    WEIGHT = 4.0

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        """A gap counts by its square while it is small, and by its size beyond: exploration is not linear."""
        gap = log_probability - np.log(shard.data.propensity)
        size = np.sqrt(1 + gap**2)
        return self.WEIGHT * (size - 1) - log_probability, self.WEIGHT * gap / size - 1


LIKELIHOOD = RowMean()


def imitate(
    data: EncodedRows, strength: float, start: Floats | None = None, objective: RowMean = LIKELIHOOD
) -> Floats:
    """The weights of the linear policy under which the logged actions are most likely."""
    form = data.form()
    data = data.thinned(MOST_CELLS // data.width)
    if not len(data):
        return np.zeros(form.size)
    loss = loss_of(objective, form, LocalShards(shards_of(data), Threads(1)))
    own = np.append(min(strength, LEVEL_STRENGTH), np.full(form.own[1] - 1, strength))
    l2 = form.pack(own, np.array(strength), min(strength, LEVEL_STRENGTH)) / len(data)
    start = np.zeros(form.size) if start is None else start
    return minimise(loss, start, l2, typical_curvature(form, data), STEPS, TOLERANCE)


def log_probabilities(model: Linear, data: EncodedRows) -> Floats:
    parts = [
        shard.forward(shard.data.scores(model, shard.eligible)).log_probability for shard in shards_of(data)
    ]
    return np.concatenate([np.zeros(0), *parts])


def tune_imitation(data: EncodedRows, objective: RowMean = LIKELIHOOD) -> tuple[float, float]:
    """The strength that best predicts the last fold, and the mean log-likelihood there."""
    train, held = data[data.fold < FOLDS - 1], data[data.fold == FOLDS - 1]
    if not len(train) or not len(held):
        return UNTUNED_STRENGTH, -np.inf
    held = held.thinned(MOST_CELLS // held.width)
    form, weights, best = data.form(), None, (STRENGTHS[0], -np.inf)
    for strength in STRENGTHS:
        weights = imitate(train, strength, weights, objective)
        fit = float(np.average(log_probabilities(form.unpack(weights), held), weights=held.weight))
        if fit < best[1] + LEAST_GAIN:
            break
        best = strength, fit
    return best
