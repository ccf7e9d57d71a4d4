"""Behaviour cloning: linear models of what a logger did."""

from collections.abc import Iterator

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import LocalShards, Threads
from offpolicy.logs.splits import FOLDS
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.grid import walk_grid
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.fitting.training import RowMean, Shard, loss_of, shards_of, typical_curvature
from offpolicy.models.scoring.linear import Linear

MOST_CELLS = 4_000_000
"""About how many rows × eligible actions are fitted. Choices are far less noisy than rewards, so few do."""
STRENGTHS = (1000.0, 100.0, 10.0, 1.0, 0.1)
"""The L2 penalties on the summed log-likelihood that are tried."""
UNTUNED_STRENGTH = 10.0
"""The penalty where there are too few rows to hold any out."""
INTERCEPT_STRENGTH = 0.1
"""The strongest penalty on each action's intercept and on per-action features, which few rows determine."""
LEAST_GAIN = 1e-4
"""The gain in held-out log-likelihood, in nats a row, that a weaker penalty must bring."""
STEPS = 40
"""The most iterations of the optimiser."""
TOLERANCE = 1e-5
"""The relative fall in the loss below which the optimiser stops."""


class MatchedPropensity(RowMean):
    """The likelihood, plus the gap to each logged propensity, which says far more than a choice does."""

    WEIGHT = 4.0
    """The weight of the gap against the likelihood."""

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss and its derivative.

        The gap in log-probability has a pseudo-Huber loss, square while it is small and linear beyond,
        because a linear model cannot match a logger's exploration.
        """
        gap = log_probability - np.log(shard.data.propensity)
        size = np.sqrt(1 + gap**2)
        return self.WEIGHT * (size - 1) - log_probability, self.WEIGHT * gap / size - 1


LIKELIHOOD = RowMean()
"""The plain negative log-likelihood."""


def imitate(
    data: EncodedRows, strength: float, start: Floats | None = None, objective: RowMean = LIKELIHOOD
) -> Floats:
    """Return the packed weights of the linear policy under which the logged actions are most likely.

    Args:
        data: The logged rows.
        strength: The L2 penalty on the summed loss.
        start: The weights to start from, or None for zeros.
        objective: The loss of each row.
    """
    form = data.form()
    data = data.thinned(MOST_CELLS // data.width)
    if not len(data):
        return np.zeros(form.size)
    loss = loss_of(objective, form, LocalShards(shards_of(data), Threads(1)))
    mild = min(strength, INTERCEPT_STRENGTH)
    by_context_column = np.append(mild, np.full(form.own[1] - 1, strength))
    l2 = form.pack(by_context_column, np.array(strength), mild) / len(data)
    start = np.zeros(form.size) if start is None else start
    return minimise(loss, start, l2, typical_curvature(form, data), STEPS, TOLERANCE)


def log_probabilities(model: Linear, data: EncodedRows) -> Floats:
    """Return the log-probability of each logged action under a linear policy."""
    parts = [
        shard.forward(shard.data.scores(model, shard.eligible)).log_probability for shard in shards_of(data)
    ]
    return np.concatenate([np.zeros(0), *parts])


def tune_imitation(data: EncodedRows, objective: RowMean = LIKELIHOOD) -> tuple[float, float]:
    """Return the strength of penalty that best predicts the last fold, and the mean log-likelihood there."""
    train = data[data.fold < FOLDS - 1]
    held_out = data[data.fold == FOLDS - 1]
    if not len(train) or not len(held_out):
        return UNTUNED_STRENGTH, -np.inf
    held_out = held_out.thinned(MOST_CELLS // held_out.width)
    form = data.form()

    def strengths_and_likelihoods() -> Iterator[tuple[float, float]]:
        weights = None
        for strength in STRENGTHS:
            weights = imitate(train, strength, weights, objective)
            by_row = log_probabilities(form.unpack(weights), held_out)
            yield strength, float(np.average(by_row, weights=held_out.weight))

    return walk_grid(
        strengths_and_likelihoods(),
        held_out_loss=lambda tried: -tried[1],
        has_risen=lambda loss, best: loss > best - LEAST_GAIN,
    )
