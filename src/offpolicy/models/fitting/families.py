"""The kinds of reward model, each fitted on some rows with one setting."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats, sigmoid, softplus
from offpolicy.data.workers import LocalShards, Threads
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.optimise import Loss, minimise, regress
from offpolicy.models.fitting.training import RowMean, Shard, loss_of, shards_of, typical_curvature
from offpolicy.models.scoring.basis import Basis
from offpolicy.models.scoring.linear import Form, Linear, Link, products, weighted_sums
from offpolicy.models.scoring.model import Model

STRONGEST_PENALTY = {"softmax": 256.0, "logistic": 1024.0, "identity": 16384.0}
"""On the summed loss, by link: the less a row tells, the less the penalty must hold back."""
PENALTIES, PENALTY_STEP = 9, 4
STEPS, TOLERANCE = 60, 2e-6
"""Of the optimiser. Rare clicks move the mean loss very little, so it must stop late."""
NEWTON_WORK = 2e7
"""Rows × weights². Below it, a few exact steps cost less than the overhead of many L-BFGS steps."""
RARE_ROWS, RARE_PENALTY = 20, 8.0
FORBIDDING = 1e12
"""A penalty that holds a weight at zero."""
MOST_HIT_CHANCE = 0.999
"""So that a miss which the model rules out costs a bounded loss."""


@dataclass(frozen=True)
class RewardScale:
    """Rewards are fitted as (r - offset) / span: 0 or 1 if there are two values, else standardised."""

    offset: float
    span: float
    binary: bool

    @staticmethod
    def of(data: EncodedRows) -> "RewardScale":
        return RewardScale.of_rewards(data.reward, data.weight, may_be_binary=data.space.is_enumerable)

    @staticmethod
    def of_rewards(reward: Floats, weight: Floats, may_be_binary: bool = True) -> "RewardScale":
        low, high = float(reward.min()), float(reward.max())
        if may_be_binary and low < high and np.isin(reward, (low, high)).all():
            return RewardScale(low, high - low, True)
        return RewardScale(float(np.average(reward, weights=weight)), float(reward.std()) or 1.0, False)

    def target(self, reward: Floats) -> Floats:
        return (reward - self.offset) / self.span

    def losses(self, predicted: Floats, reward: Floats) -> Floats:
        """Log loss or half the squared error, for each row."""
        guess, truth = self.target(predicted), self.target(reward)
        if not self.binary:
            return np.asarray((guess - truth) ** 2 / 2)
        return np.asarray(-np.log(np.where(truth > 0.5, guess, 1 - guess).clip(min=1e-6)))


class Family(ABC):
    name: str
    grid: Sequence[dict[str, Any]]
    """Settings to try, from the simplest model on."""
    complexity: int
    """Its place among the families; a plain linear model is first."""

    def view(self, data: EncodedRows) -> EncodedRows:
        """The rows as `fit` wants them."""
        return data

    @abstractmethod
    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """A model of viewed rows. `previous` was fitted on like rows, and may serve as a start."""

    def finish(self, model: Model) -> Model:
        """The same model for rows that have not been through `view`."""
        return model

    def settle(self, settings: dict[str, Any], fitted: Sequence[Model]) -> dict[str, Any]:
        """The settings for a refit with no held-out rows."""
        return settings


class OneRightAction(RowMean):
    """P(reward | x, a) = softmax(scores)[a]: a miss with one action is evidence for the others."""

    def __init__(self, scale: RewardScale) -> None:
        self.scale = scale

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        hit, chance = self.scale.target(shard.data.reward) > 0.5, MOST_HIT_CHANCE * np.exp(log_probability)
        return np.where(hit, -log_probability, -np.log1p(-chance)), np.where(hit, -1, chance / (1 - chance))


def rare_actions(data: EncodedRows) -> Bools:
    """Held-out loss hardly sees them, so it cannot keep a lucky row, or a model's guess, from ruling one."""
    counts = np.bincount(data.action, minlength=len(data.encoding.actions))
    return np.asarray(counts < min(RARE_ROWS, np.median(counts[data.action]) / RARE_ROWS))


class LinearFamily(Family):
    def __init__(
        self, name: str, scale: RewardScale, basis: Basis | None = None, exclusive: bool = False
    ) -> None:
        self.name, self.scale, self.basis = name, scale, basis
        self.complexity = 2 if exclusive else 0 if basis is None else 1
        self.link: Link = "softmax" if exclusive else "logistic" if scale.binary else "identity"
        self.grid = [{"penalty": STRONGEST_PENALTY[self.link] / PENALTY_STEP**k} for k in range(PENALTIES)]

    def view(self, data: EncodedRows) -> EncodedRows:
        return data if self.basis is None else replace(data, x=self.basis.expand(data.x))

    def finish(self, model: Model) -> Model:
        assert isinstance(model, Linear)
        return replace(model, basis=self.basis)

    def _form(self, train: EncodedRows) -> Form:
        return train.form(shared=self.link != "softmax")

    def _penalties(self, form: Form, train: EncodedRows, penalty: float) -> tuple[Floats, Floats, float]:
        """Effects common to all actions, and each action's own level, are shrunk less than interactions."""
        mild = min(penalty, 2 * np.sqrt(penalty))
        crossed = np.full(form.crossed, penalty)
        crossed[:, :1] = crossed[:1] = mild
        crossed[:1, :1] = 0
        least = np.where(rare_actions(train), RARE_PENALTY, 0.0)
        own = np.maximum(np.append(mild, np.full(form.own[1] - 1, penalty)), least[:, None])
        return own, crossed, mild

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        exclusive, form = self.link == "softmax", self._form(train)
        l2 = form.pack(*self._penalties(form, train, settings["penalty"])) / len(train)
        start = np.zeros(form.size)
        if previous is not None:
            start = form.pack(previous.own, previous.crossed, previous.paired)
        elif self.link == "logistic":
            start[form.own[0] * form.own[1]] = np.log((rate := self._rate(train)) / (1 - rate))
        if exclusive:
            loss = loss_of(OneRightAction(self.scale), form, LocalShards(shards_of(train), Threads(1)))
            weights = minimise(loss, start, l2, typical_curvature(form, train) / 4, STEPS, TOLERANCE)
        elif max(len(train), form.size) * form.size**2 <= NEWTON_WORK:
            design, target = form.design(train.inputs, train.action), self.scale.target(train.reward)
            weights = regress(design, target, train.weight / train.weight.sum(), start, l2, self.scale.binary)
        else:
            loss, curvature = self._regression(form, train)
            weights = minimise(loss, start, l2, curvature, STEPS, TOLERANCE)
        return replace(form.unpack(weights), link=self.link, offset=self.scale.offset, span=self.scale.span)

    def _rate(self, train: EncodedRows) -> float:
        return float(np.average(self.scale.target(train.reward), weights=train.weight).clip(1e-5, 1 - 1e-5))

    def _regression(self, form: Form, train: EncodedRows) -> tuple[Loss, Floats]:
        """The loss and its curvature."""
        action, target = train.action[:, None], self.scale.target(train.reward)[:, None]
        share = (train.weight / train.weight.sum())[:, None]

        def loss(weights: Floats) -> tuple[float, Floats]:
            z = form.unpack(weights).margins(train.inputs, action).astype(float)
            if self.scale.binary:
                losses, errors = softplus(z) - target * z, sigmoid(z) - target
            else:
                losses, errors = (z - target) ** 2 / 2, z - target
            return float(np.vdot(share, losses)), form.gradient(
                train.inputs, action, (share * errors).astype(train.x.dtype)
            )

        bend = (rate := self._rate(train)) * (1 - rate) if self.scale.binary else 1
        return loss, form.curvature(train.inputs, action, (share * bend).astype(train.x.dtype))


class ParallelFamily(LinearFamily):
    """The context moves every action's reward alike, so that one action is the best for everyone."""

    def _form(self, train: EncodedRows) -> Form:
        form = super()._form(train)
        return replace(form, own=(form.own[0], 1))

    def _penalties(self, form: Form, train: EncodedRows, penalty: float) -> tuple[Floats, Floats, float]:
        own, crossed, _ = super()._penalties(form, train, penalty)
        crossed[1:, 1:] = FORBIDDING
        return own, crossed, FORBIDDING


class SeparateFamily(LinearFamily):
    """The context has no common effect, so that a rare action does not borrow a common one's slopes."""

    def _form(self, train: EncodedRows) -> Form:
        form = super()._form(train)
        return replace(form, crossed=(1, form.crossed[1]))


class AdditiveFamily(LinearFamily):
    """For actions that combine entries: ridge regression on x, and on x times each entry's indicator."""

    TOLERANCE = 1e-5

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        share, target = train.weight / train.weight.sum(), self.scale.target(train.reward)
        usual = share @ train.action
        design = np.asfortranarray(
            np.column_stack([train.action - usual, np.ones(len(train))]), train.x.dtype
        )
        shape = design.shape[1], train.x.shape[1]

        def loss(weights: Floats) -> tuple[float, Floats]:
            effects = products(train.x, weights.reshape(shape).astype(design.dtype), None)
            errors = np.einsum("nl,nl->n", effects, design) - target
            pull = design * (share * errors).astype(design.dtype)[:, None]
            return float(share @ errors**2) / 2, weighted_sums(pull, train.x).astype(float).ravel()

        curvature = np.asarray(
            (design**2 * share.astype(design.dtype)[:, None]).T @ (train.x * train.x), float
        )
        l2 = np.full(shape, settings["penalty"] / len(train))
        l2[:, 0] = 1 / len(train)
        effects = minimise(loss, np.zeros(l2.size), l2.ravel(), curvature.ravel(), STEPS, self.TOLERANCE)
        effects = effects.reshape(shape)
        effects[-1] -= usual @ effects[:-1]
        effects *= self.scale.span
        effects[-1, 0] += self.scale.offset
        return Linear(effects.astype(design.dtype))
