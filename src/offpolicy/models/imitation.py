"""Linear models of what a logger did."""

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.decisions import Decisions, Space
from offpolicy.data.pool import LocalShards, Threads
from offpolicy.data.splits import FOLDS
from offpolicy.models.choice import RowMean, forward, loss_of, shards_of, typical_curvature
from offpolicy.models.linear import Form, Linear
from offpolicy.models.optimise import minimise

MOST_CELLS = 4_000_000
STRENGTHS = (1000.0, 100.0, 10.0, 1.0, 0.1)
"""L2 penalties on the summed log-likelihood."""


def imitate(data: Decisions, space: Space, strength: float, start: Floats | None = None) -> Floats:
    """The weights of the linear policy under which the logged actions are most likely."""
    form, width = Form.of(data.x.shape[1], space.traits), space.width(data)
    data = data[:: max(len(data) * width // MOST_CELLS, 1)]
    if not len(data):
        return np.zeros(form.size)
    loss = loss_of(RowMean(), form, LocalShards(shards_of(data, width, space.traits), Threads(1)))
    own = np.append(min(strength, 0.1), np.full(form.own[1] - 1, strength))
    l2 = form.pack(own, np.array(strength)) / len(data)
    start = np.zeros(form.size) if start is None else start
    return minimise(loss, start, l2, typical_curvature(form, data), steps=40, tolerance=1e-5)


def log_probabilities(model: Linear, data: Decisions, space: Space) -> Floats:
    parts = [
        forward(model.scores(shard.data.x, space.traits, shard.offers), shard, space.traits).log_probability
        for shard in shards_of(data, space.width(data), space.traits)
    ]
    return np.concatenate([np.zeros(0), *parts])


def tune_imitation(data: Decisions, space: Space) -> tuple[float, float]:
    """The strength that best predicts the last fold, and the mean log-likelihood there."""
    train, held = data[data.fold < FOLDS - 1], data[data.fold == FOLDS - 1]
    if not len(train) or not len(held):
        return 10.0, -np.inf
    held = held[:: max(len(held) * space.width(held) // MOST_CELLS, 1)]
    form, weights, best = Form.of(data.x.shape[1], space.traits), None, (STRENGTHS[0], -np.inf)
    for strength in STRENGTHS:
        weights = imitate(train, space, strength, weights)
        fit = float(np.average(log_probabilities(form.unpack(weights), held, space), weights=held.weight))
        if fit < best[1] + 1e-4:
            break
        best = strength, fit
    return best
