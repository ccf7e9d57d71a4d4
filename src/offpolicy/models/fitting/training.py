"""Fitting a linear policy to any objective that is a function of sums over the rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from offpolicy.actions.base import ForwardPass
from offpolicy.data.arrays import Floats, Ints, blocks
from offpolicy.data.workers import LocalShards, Shards
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.optimise import Loss
from offpolicy.models.scoring.linear import Form, Linear
from offpolicy.models.scoring.model import Model

REMEMBERED_CELLS = 1 << 25
"""Up to this many probabilities are kept between an objective's two passes; more are computed again."""
CURVATURE_ROWS = 20_000
CURVATURE_FLOOR = 0.3
"""Of the mean. A weight that these rows hardly touch must not get a huge step."""


@dataclass(frozen=True)
class Shard:
    """A block of rows small enough to score at once."""

    data: EncodedRows
    eligible: Ints | None
    located: Ints
    """The logged actions among the scores."""
    rewards: Floats | Model | None = None
    """A reward model's score for each offer, or the model where that is too much to keep."""
    predicted: Floats | None = None
    """Its reward for the logged action."""

    def forward(self, scores: Floats) -> ForwardPass:
        rewards = self.rewards
        if not (rewards is None or isinstance(rewards, np.ndarray)):
            rewards = self.data.scores(rewards, self.eligible)
        return self.data.encoding.distribution(scores, self.eligible).forward(self.located, rewards)


def shards_of(data: EncodedRows, model: Model | None = None, keep: bool = True) -> list[Shard]:
    """With a reward model; `keep` holds its scores in memory."""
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

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats: ...

    def value(self, sums: Floats) -> tuple[float, Floats]:
        """The objective, and its slope in each sum."""

    def gradient(self, shard: Shard, policy: ForwardPass, in_sums: Floats) -> tuple[Floats, Floats | None]:
        """Its slope in each row's `log_probability` and `expected`."""


def _forward(model: Linear, form: Form, shard: Shard) -> ForwardPass:
    return shard.forward(model.margins(shard.data.inputs, shard.eligible))


def sums_at(objective: Objective, form: Form, model: Linear, shard: Shard) -> Floats:
    return objective.sums(shard, _forward(model, form, shard))


def _gradient(
    objective: Objective,
    form: Form,
    model: Linear,
    in_sums: Floats,
    shard: Shard,
    policy: ForwardPass | None = None,
) -> Floats:
    policy = policy or _forward(model, form, shard)
    return form.gradient(
        shard.data.inputs, shard.eligible, policy.backward(*objective.gradient(shard, policy, in_sums))
    )


def loss_of(objective: Objective, form: Form, shards: Shards[Shard]) -> Loss:
    """One pass gives the sums and a second the gradient, wherever the shards are."""
    if form.crossed[0] == form.own[1]:
        return _folded(loss_of(objective, replace(form, crossed=(0, 1)), shards), form)

    def recomputing(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)
        value, in_sums = objective.value(shards.total(partial(sums_at, objective, form, model)))
        return value, shards.total(partial(_gradient, objective, form, model, in_sums))

    if not isinstance(shards, LocalShards):
        return recomputing
    # Replaced one by one: were all freed at once, their memory would go back to the system on every step.
    passes: dict[int, ForwardPass] = {}

    def remembering(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)

        def sums(shard: Shard) -> Floats:
            passes[id(shard)] = _forward(model, form, shard)
            return objective.sums(shard, passes[id(shard)])

        value, in_sums = objective.value(shards.total(sums))
        return value, shards.total(
            lambda one: _gradient(objective, form, model, in_sums, one, passes[id(one)])
        )

    cells = sum(len(s.data) * form.own[0] if s.eligible is None else s.eligible.size for s in shards.items)
    return remembering if cells <= REMEMBERED_CELLS else recomputing


def _folded(loss: Loss, form: Form) -> Loss:
    """The crossed weights are added to each action's own once a step, so that the rows meet one table."""

    def unfolded(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)
        own = (model.own + form.action_features @ model.crossed.T).ravel()
        value, gradient = loss(np.append(own, model.paired))
        in_own = gradient[: own.size].reshape(form.own)
        return value, form.pack(in_own, (form.action_features.T @ in_own).T, gradient[own.size :])

    return unfolded


class RowMean:
    """An objective that is the weighted mean of a function of each row's log-probability."""

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        """The function and its derivative. By default, the negative log-likelihood."""
        return -log_probability, np.full(len(log_probability), -1.0)

    def sums(self, shard: Shard, policy: ForwardPass) -> Floats:
        weight = shard.data.weight
        return np.array([weight.sum(), weight @ self.term(shard, policy.log_probability)[0]])

    def value(self, sums: Floats) -> tuple[float, Floats]:
        return float(sums[1] / sums[0]), np.array([0, 1 / sums[0]])

    def gradient(self, shard: Shard, policy: ForwardPass, in_sums: Floats) -> tuple[Floats, None]:
        return in_sums[1] * shard.data.weight * self.term(shard, policy.log_probability)[1], None


def typical_curvature(form: Form, data: EncodedRows) -> Floats:
    """Of a log-likelihood near the logger."""
    part = data.thinned(CURVATURE_ROWS)
    codes, bends = data.space.curvature(part.action)
    found = form.curvature(part.inputs, codes, (bends / len(part)).astype(part.x.dtype))
    return np.asarray(found + CURVATURE_FLOOR * found.mean())
