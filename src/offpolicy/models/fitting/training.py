"""Fit a linear policy to any objective that is a function of sums over the rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from offpolicy.actions.base import ForwardPass
from offpolicy.data.arrays import Floats, Ints, blocks
from offpolicy.data.workers import LocalShards, Shards
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.optimise import Loss
from offpolicy.models.scoring.linear import Linear, WeightLayout
from offpolicy.models.scoring.model import Model

REMEMBERED_CELLS = 1 << 25
"""The most probabilities that are kept between an objective's two passes. More are computed again."""
CURVATURE_ROWS = 20_000
"""About how many rows the curvature is estimated on."""
CURVATURE_FLOOR = 0.3
"""The share of the mean curvature that is added to each, so that a rarely used weight gets no huge step."""


@dataclass(frozen=True)
class Shard:
    """A block of rows small enough to score at once.

    Attributes:
        data: The rows.
        eligible: Their eligible codes, padded with -1, or None if every action is eligible.
        located: Where each logged action is among its row's scores.
        rewards: A reward model's score for each eligible action, or the model itself where those are too
            many to keep.
        predicted: That model's reward for each logged action.
    """

    data: EncodedRows
    eligible: Ints | None
    located: Ints
    rewards: Floats | Model | None = None
    predicted: Floats | None = None

    def forward(self, scores: Floats) -> ForwardPass:
        """Return what an objective sees of the policy that gives these scores to the eligible actions."""
        rewards = self.rewards
        if not (rewards is None or isinstance(rewards, np.ndarray)):
            rewards = self.data.scores(rewards, self.eligible)
        return self.data.encoding.distribution(scores, self.eligible).forward(self.located, rewards)


def shards_of(data: EncodedRows, model: Model | None = None, keep: bool = True) -> list[Shard]:
    """Split rows into shards.

    Args:
        data: The rows.
        model: A reward model, for an objective that needs one.
        keep: Whether its scores are held in memory, and not computed again on each pass.
    """
    shards = []
    for rows in blocks(len(data), data.width):
        part = data[rows]
        eligible = part.padded_eligible()
        shard = Shard(part, eligible, data.space.locate(part.action, eligible))
        if model is not None:
            rewards = part.scores(model, eligible).astype(part.x.dtype, copy=False) if keep else model
            shard = replace(shard, rewards=rewards, predicted=part.predict(model))
        shards.append(shard)
    return shards


class Objective(Protocol):
    """Something to minimise that depends on the rows only through sums."""

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        """Return one shard's contribution to each sum."""

    def value(self, sums: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient in the sums, given their totals over all shards."""

    def gradient(self, shard: Shard, policy: ForwardPass, in_sums: Floats) -> tuple[Floats, Floats | None]:
        """Return the objective's gradients in each row's `log_probability` and `expected`.

        `in_sums` is its gradient in the sums. The second result is None if `expected` is not used.
        """


def _forward(model: Linear, shard: Shard) -> ForwardPass:
    """Run a linear policy on a shard."""
    return shard.forward(model.margins(shard.data.inputs, shard.eligible))


def sums_at(objective: Objective, model: Linear, shard: Shard) -> Floats:
    """Return one shard's contribution to an objective's sums under a linear policy."""
    return objective.sums(shard, _forward(model, shard))


def _gradient(
    objective: Objective,
    form: WeightLayout,
    model: Linear,
    in_sums: Floats,
    shard: Shard,
    policy: ForwardPass | None = None,
) -> Floats:
    """Return one shard's part of the gradient in the weights, reusing its forward pass if that is given."""
    policy = policy or _forward(model, shard)
    in_scores = policy.backward(*objective.gradient(shard, policy, in_sums))
    return form.gradient(shard.data.inputs, shard.eligible, in_scores)


def loss_of(objective: Objective, form: WeightLayout, shards: Shards[Shard]) -> Loss:
    """Return the function from a linear policy's packed weights to the objective and its gradient.

    One pass over the shards gives the sums and a second the gradient, wherever the shards are.
    """
    if form.crossed[0] == form.own[1]:
        return _with_crossed_weights(loss_of(objective, replace(form, crossed=(0, 1)), shards), form)
    if isinstance(shards, LocalShards) and _score_count(shards, form) <= REMEMBERED_CELLS:
        return _remembering_loss(objective, form, shards)

    def loss(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)
        value, in_sums = objective.value(shards.total(partial(sums_at, objective, model)))
        return value, shards.total(partial(_gradient, objective, form, model, in_sums))

    return loss


def _score_count(shards: LocalShards[Shard], form: WeightLayout) -> int:
    """Count the scores in one forward pass over all the shards."""
    actions = form.own[0]
    return sum(
        len(shard.data) * actions if shard.eligible is None else shard.eligible.size for shard in shards.items
    )


def _remembering_loss(objective: Objective, form: WeightLayout, shards: LocalShards[Shard]) -> Loss:
    """Return the same function as `loss_of`, but keep each forward pass for the gradient."""
    # Replaced one by one: were all freed at once, their memory would go back to the system on every step.
    passes: dict[int, ForwardPass] = {}

    def loss(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)

        def sums(shard: Shard) -> Floats:
            passes[id(shard)] = _forward(model, shard)
            return objective.sums(shard, passes[id(shard)])

        value, in_sums = objective.value(shards.total(sums))

        def gradient(shard: Shard) -> Floats:
            return _gradient(objective, form, model, in_sums, shard, passes[id(shard)])

        return value, shards.total(gradient)

    return loss


def _with_crossed_weights(uncrossed_loss: Loss, form: WeightLayout) -> Loss:
    """Turn the loss of a model with no crossed weights into that of `form`, which has them.

    The crossed weights are added to each action's own once a step, so that the rows meet only one table.
    """

    def loss(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)
        combined = (model.own + form.action_features @ model.crossed.T).ravel()
        value, gradient = uncrossed_loss(np.append(combined, model.paired))
        in_own = gradient[: combined.size].reshape(form.own)
        in_crossed = (form.action_features.T @ in_own).T
        return value, form.pack(in_own, in_crossed, gradient[combined.size :])

    return loss


class RowMean:
    """An objective that is the weighted mean of a function of each row's log-probability.

    As it stands it is the negative log-likelihood. A subclass overrides `term`.
    """

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        """Return each row's loss, and its derivative in the log-probability of the logged action."""
        return -log_probability, np.full(len(log_probability), -1.0)

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        """Return the shard's total weight and its weighted loss."""
        weight = shard.data.weight
        losses, _ = self.term(shard, policy.log_probability)
        return np.array([weight.sum(), weight @ losses])

    def value(self, sums: Floats) -> tuple[float, Floats]:
        """Return the mean loss and its gradient in the sums, of which the weight is a constant."""
        total_weight, total_loss = sums
        return float(total_loss / total_weight), np.array([0, 1 / total_weight])

    def gradient(self, shard: Shard, policy: ForwardPass, in_sums: Floats) -> tuple[Floats, None]:
        """Return the mean loss's gradient in each row's log-probability."""
        _, derivatives = self.term(shard, policy.log_probability)
        return in_sums[1] * shard.data.weight * derivatives, None


def typical_curvature(form: WeightLayout, data: EncodedRows) -> Floats:
    """Estimate the diagonal of the mean log-likelihood's Hessian, for a policy near the logger."""
    sample = data.thinned(CURVATURE_ROWS)
    codes, in_scores = data.space.curvature(sample.action)
    curvature = form.curvature(sample.inputs, codes, (in_scores / len(sample)).astype(sample.x.dtype))
    return np.asarray(curvature + CURVATURE_FLOOR * curvature.mean())
