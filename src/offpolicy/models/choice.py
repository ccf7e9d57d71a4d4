"""A linear policy's log-probabilities with their gradient, and the fitting of any objective built on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks
from offpolicy.data.decisions import Decisions
from offpolicy.data.pool import LocalShards, Shards
from offpolicy.models.linear import Form, Linear
from offpolicy.models.optimise import Loss
from offpolicy.models.scorer import Scorer, sigmoid, softplus

REMEMBERED_CELLS = 1 << 25
"""Up to this many probabilities are kept between an objective's two passes; more are computed again."""


@dataclass(frozen=True)
class Shard:
    """A block of rows small enough to score at once."""

    data: Decisions
    offers: Ints | None
    slot: Ints
    """The logged action's column among the scores."""
    rewards: Floats | Scorer | None = None
    """A reward model's score for each offer, or the model where that is too much to keep."""
    predicted: Floats | None = None
    """Its reward for the logged action."""


def shards_of(
    data: Decisions, width: int, traits: Matrix, model: Scorer | None = None, keep: bool = True
) -> list[Shard]:
    shards = []
    for rows in blocks(len(data), width):
        part = data[rows]
        offers = None if part.offers is None else part.offers.padded()
        slot = part.action if offers is None else (offers == part.action[:, None]).argmax(axis=1)
        if model is None:
            shards.append(Shard(part, offers, slot))
        elif keep:
            table = model.scores(part.x, traits, offers).astype(traits.dtype, copy=False)
            shards.append(Shard(part, offers, slot, table, logged(table, slot)))
        else:
            shards.append(Shard(part, offers, slot, model, predict(model, part, traits)))
    return shards


def logged(table: Floats, slot: Ints) -> Floats:
    """For label sets a reward model gives each label's effect, then the reward of the empty set."""
    if slot.ndim == 2:
        return np.asarray((table[:, :-1] * slot).sum(axis=1) + table[:, -1], float)
    return np.asarray(table[np.arange(len(slot)), slot], float)


def predict(model: Scorer, data: Decisions, traits: Matrix) -> Floats:
    """The model's reward for each logged action."""
    if data.label_sets:
        return logged(model.scores(data.x, traits, None), data.action)
    parts = [
        model.scores(data.x[rows], traits, data.action[rows, None])[:, 0] for rows in blocks(len(data), 32)
    ]
    return np.concatenate([np.zeros(0), *parts])


@dataclass(frozen=True)
class Forward:
    log_probability: Floats
    """Of each logged action."""
    expected: Floats
    """The reward model's value of the policy in each row; 0 without a model."""
    pull: Callable[[Floats, Floats | None], Floats]
    """From an objective's slopes in those two to its slopes in the scores."""


def forward(scores: Floats, shard: Shard, traits: Matrix) -> Forward:
    """This overwrites `scores`."""
    rewards = shard.rewards
    if not (rewards is None or isinstance(rewards, np.ndarray)):
        rewards = rewards.scores(shard.data.x, traits, shard.offers)
    return (_label_sets if shard.data.label_sets else _one_of_k)(scores, shard, rewards)


def _one_of_k(scores: Floats, shard: Shard, rewards: Floats | None) -> Forward:
    rows = np.arange(len(scores))
    if shard.offers is not None:
        scores[shard.offers < 0] = -np.inf
    scores -= scores.max(axis=1, keepdims=True)
    chosen = scores[rows, shard.slot].astype(float)
    odds = np.exp(scores.clip(-45, 0, out=scores), out=scores)  # the floor avoids slow subnormal numbers
    total = odds @ np.ones(odds.shape[1], odds.dtype)
    expected = np.zeros(len(rows)) if rewards is None else np.einsum("nk,nk->n", odds, rewards) / total

    def pull(in_log: Floats, in_expected: Floats | None) -> Floats:
        if rewards is None or in_expected is None:
            slopes = odds * (-in_log / total).astype(odds.dtype)[:, None]
        else:
            slopes = rewards * (in_expected / total).astype(odds.dtype)[:, None]
            slopes -= ((in_expected * expected + in_log) / total).astype(odds.dtype)[:, None]
            slopes *= odds
        slopes[rows, shard.slot] += in_log
        return np.asarray(slopes)

    return Forward(chosen - np.log(total), expected.astype(float), pull)


def _label_sets(scores: Floats, shard: Shard, rewards: Floats | None) -> Forward:
    """With one weight vector for each label, the paper's CRF is a product of Bernoullis."""
    taken = np.asfortranarray(shard.slot, scores.dtype)
    scores = scores[:, : taken.shape[1]]
    on = sigmoid(scores)
    log_probability = -softplus((1 - 2 * taken) * scores.clip(-45, 45)).sum(axis=1, dtype=float)

    def pull(in_log: Floats, in_expected: Floats | None) -> Floats:
        slopes = in_log.astype(on.dtype)[:, None] * (taken - on)
        if rewards is not None and in_expected is not None:
            slopes += in_expected.astype(on.dtype)[:, None] * on * (1 - on) * rewards[:, :-1]
        return np.asarray(slopes)

    return Forward(log_probability, np.zeros(len(on)) if rewards is None else logged(rewards, on), pull)


class Objective(Protocol):
    """Something to minimise that depends on the rows only through sums."""

    def sums(self, shard: Shard, policy: Forward) -> Floats: ...

    def value(self, sums: Floats) -> tuple[float, Floats]:
        """The objective, and its slope in each sum."""

    def slopes(self, shard: Shard, policy: Forward, in_sums: Floats) -> tuple[Floats, Floats | None]:
        """Its slope in each row's `log_probability` and `expected`."""


def _forward(model: Linear, form: Form, shard: Shard) -> Forward:
    return forward(model.margins(shard.data.x, form.traits, shard.offers), shard, form.traits)


def sums_at(objective: Objective, form: Form, model: Linear, shard: Shard) -> Floats:
    return objective.sums(shard, _forward(model, form, shard))


def _gradient(
    objective: Objective,
    form: Form,
    model: Linear,
    in_sums: Floats,
    shard: Shard,
    policy: Forward | None = None,
) -> Floats:
    policy = policy or _forward(model, form, shard)
    return form.gradient(shard.data.x, shard.offers, policy.pull(*objective.slopes(shard, policy, in_sums)))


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
    passes: dict[int, Forward] = {}

    def remembering(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)

        def sums(shard: Shard) -> Floats:
            passes[id(shard)] = _forward(model, form, shard)
            return objective.sums(shard, passes[id(shard)])

        value, in_sums = objective.value(shards.total(sums))
        return value, shards.total(
            lambda one: _gradient(objective, form, model, in_sums, one, passes[id(one)])
        )

    cells = sum(len(s.data) * form.own[0] if s.offers is None else s.offers.size for s in shards.items)
    return remembering if cells <= REMEMBERED_CELLS else recomputing


def _folded(loss: Loss, form: Form) -> Loss:
    """The crossed weights are added to each action's own once a step, so that the rows meet one table."""

    def unfolded(weights: Floats) -> tuple[float, Floats]:
        model = form.unpack(weights)
        value, in_own = loss((model.own + form.traits @ model.crossed.T).ravel())
        in_own = in_own.reshape(form.own)
        return value, form.pack(in_own, (form.traits.T @ in_own).T)

    return unfolded


class RowMean:
    """An objective that is the weighted mean of a function of each row's log-probability."""

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        """The function and its derivative. By default, the negative log-likelihood."""
        return -log_probability, np.full(len(log_probability), -1.0)

    def sums(self, shard: Shard, policy: Forward) -> Floats:
        weight = shard.data.weight
        return np.array([weight.sum(), weight @ self.term(shard, policy.log_probability)[0]])

    def value(self, sums: Floats) -> tuple[float, Floats]:
        return float(sums[1] / sums[0]), np.array([0, 1 / sums[0]])

    def slopes(self, shard: Shard, policy: Forward, in_sums: Floats) -> tuple[Floats, None]:
        return in_sums[1] * shard.data.weight * self.term(shard, policy.log_probability)[1], None


def typical_curvature(form: Form, data: Decisions) -> Floats:
    """Of a log-likelihood near the logger, from a few thousand rows."""
    part = data[:: max(len(data) // 20_000, 1)]
    if part.label_sets:
        return form.curvature(part.x, None, np.full(part.action.shape, 0.2 / len(part), part.x.dtype))
    found = form.curvature(part.x, part.action[:, None], np.full((len(part), 1), 1 / len(part), part.x.dtype))
    return np.asarray(found + 0.3 * found.mean())
