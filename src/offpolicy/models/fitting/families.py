"""Families of reward models: what each must do, and the linear ones."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats, sigmoid
from offpolicy.data.workers import LocalShards, Threads
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.losses import logistic_loss
from offpolicy.models.fitting.optimise import Loss, minimise, newton_regression
from offpolicy.models.fitting.training import RowMean, Shard, loss_of, shards_of, typical_curvature
from offpolicy.models.scoring.basis import Basis
from offpolicy.models.scoring.linear import Linear, Link, WeightLayout, products, weighted_sums
from offpolicy.models.scoring.model import Model

STRONGEST_PENALTY = {"softmax": 256.0, "logistic": 1024.0, "identity": 16384.0}
"""The grid's first L2 penalty on the summed loss, by link: the less a row tells, the less need hold back."""
PENALTIES = 9
"""The number of penalties on the grid."""
PENALTY_STEP = 4
"""The factor by which each is weaker than the one before."""
STEPS = 60
"""The most iterations of L-BFGS."""
TOLERANCE = 2e-6
"""The relative fall in the loss at which L-BFGS stops. Rare clicks move the mean little, so it is small."""
NEWTON_WORK = 2e7
"""The rows × weights² up to which a few exact steps cost less than the overhead of many L-BFGS steps."""
RARE_ROWS = 20
"""An action is rare with fewer rows than this, if a typical row's action also has this many times more."""
RARE_PENALTY = 8.0
"""The weakest penalty on a rare action's own weights."""
FORBIDDING = 1e12
"""A penalty that holds a weight at zero."""
MOST_HIT_PROBABILITY = 0.999
"""The cap on a predicted hit, so that a miss which the model rules out costs a bounded loss."""


@dataclass(frozen=True)
class RewardScale:
    """The map from rewards to the targets that models are fitted on: (reward - offset) / span.

    Attributes:
        offset: The lower of two rewards, or else their mean.
        span: The gap between two rewards, or else their standard deviation.
        binary: Whether there are two rewards, so that the targets are 0 and 1 and the loss is logistic.
    """

    offset: float
    span: float
    binary: bool

    @staticmethod
    def of(data: EncodedRows) -> "RewardScale":
        """Measure the rewards of some rows. Where the effects of entries add up, they are never binary."""
        return RewardScale.of_rewards(data.reward, data.weight, may_be_binary=data.space.is_enumerable)

    @staticmethod
    def of_rewards(reward: Floats, weight: Floats, may_be_binary: bool = True) -> "RewardScale":
        """Measure some rewards, given the weight of each."""
        low = float(reward.min())
        high = float(reward.max())
        if may_be_binary and low < high and np.isin(reward, (low, high)).all():
            return RewardScale(offset=low, span=high - low, binary=True)
        mean = float(np.average(reward, weights=weight))
        return RewardScale(offset=mean, span=float(reward.std()) or 1.0, binary=False)

    def target(self, reward: Floats) -> Floats:
        """Turn rewards into targets."""
        return (reward - self.offset) / self.span

    def losses(self, predicted: Floats, reward: Floats) -> Floats:
        """Return the log loss of each predicted reward, or half its squared error as a target."""
        prediction = self.target(predicted)
        target = self.target(reward)
        if not self.binary:
            return np.asarray((prediction - target) ** 2 / 2)
        return np.asarray(-np.log(np.where(target > 0.5, prediction, 1 - prediction).clip(min=1e-6)))


class Family(ABC):
    """A kind of reward model, with the settings to try for it.

    Attributes:
        name: What progress messages and results call it.
        grid: The settings to try, from the simplest model on.
        complexity: Its rank among the families. A plain linear model has 0.
    """

    name: str
    grid: Sequence[dict[str, Any]]
    complexity: int

    def view(self, data: EncodedRows) -> EncodedRows:
        """Return the rows as `fit` wants them, so that costly preparation is done once for a whole grid."""
        return data

    @abstractmethod
    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """Fit a model of rows that have been through `view`.

        Args:
            train: The rows to fit on.
            settings: A point of the grid, or what `refit_settings` made of one.
            held: Held-out rows, for early stopping. There are none in the final refit.
            previous: A model of this family on similar rows, which may serve as a warm start; or None.
        """

    def finish(self, model: Model) -> Model:
        """Return the same model for rows that have not been through `view`."""
        return model

    def refit_settings(self, settings: dict[str, Any], fitted: Sequence[Model]) -> dict[str, Any]:
        """Return the settings for a refit with no held-out rows, given the tuned ones and their models."""
        return settings


class OneRightAction(RowMean):
    """The log loss of P(hit | x, a) = softmax(scores)[a], under which a miss is evidence for the others."""

    def __init__(self, scale: RewardScale) -> None:
        self.scale = scale

    def term(self, shard: Shard, log_probability: Floats) -> tuple[Floats, Floats]:
        """Return each row's log loss and its derivative in the logged action's log-probability."""
        is_hit = self.scale.target(shard.data.reward) > 0.5
        probability = MOST_HIT_PROBABILITY * np.exp(log_probability)
        losses = np.where(is_hit, -log_probability, -np.log1p(-probability))
        return losses, np.where(is_hit, -1, probability / (1 - probability))


def rare_actions(data: EncodedRows) -> Bools:
    """Mark the actions that have very few rows.

    The held-out loss hardly sees them, so it cannot keep a lucky row, or a model's guess, from ruling one.
    """
    counts = np.bincount(data.action, minlength=len(data.encoding.actions))
    return np.asarray(counts < min(RARE_ROWS, np.median(counts[data.action]) / RARE_ROWS))


class LinearFamily(Family):
    """Ridge, logistic or softmax regression of the reward, with a grid of L2 penalties.

    Args:
        name: What progress messages and results call it.
        scale: The scale of the rewards, which decides between ridge and logistic regression.
        basis: An expansion of the context, if any.
        exclusive: Whether one action is right in each context, so that the link is a softmax.
    """

    def __init__(
        self, name: str, scale: RewardScale, basis: Basis | None = None, exclusive: bool = False
    ) -> None:
        self.name = name
        self.scale = scale
        self.basis = basis
        self.link: Link
        if exclusive:
            self.link = "softmax"
            self.complexity = 2
        else:
            self.link = "logistic" if scale.binary else "identity"
            self.complexity = 0 if basis is None else 1
        strongest = STRONGEST_PENALTY[self.link]
        self.grid = [{"penalty": strongest / PENALTY_STEP**step} for step in range(PENALTIES)]

    def view(self, data: EncodedRows) -> EncodedRows:
        """Expand the contexts by the basis."""
        return data if self.basis is None else replace(data, x=self.basis.expand(data.x))

    def finish(self, model: Model) -> Model:
        """Give the model its basis, so that it expands contexts itself."""
        assert isinstance(model, Linear)
        return replace(model, basis=self.basis)

    def _form(self, train: EncodedRows) -> WeightLayout:
        """Return the layout of the weights. A softmax has no main effect, which would cancel."""
        return train.form(shared=self.link != "softmax")

    def _penalties(
        self, form: WeightLayout, train: EncodedRows, penalty: float
    ) -> tuple[Floats, Floats, float]:
        """Return the penalties on the own, the crossed and the paired weights.

        Main effects are shrunk less than interactions, and the overall intercept not at all.
        """
        main_effect = min(penalty, 2 * np.sqrt(penalty))
        crossed = np.full(form.crossed, penalty)
        crossed[:, :1] = main_effect
        crossed[:1] = main_effect
        crossed[:1, :1] = 0
        by_context_column = np.append(main_effect, np.full(form.own[1] - 1, penalty))
        floor_by_action = np.where(rare_actions(train), RARE_PENALTY, 0.0)
        return np.maximum(by_context_column, floor_by_action[:, None]), crossed, main_effect

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """Fit the regression at one penalty, by Newton's method if it is small and by L-BFGS otherwise."""
        form = self._form(train)
        l2 = form.pack(*self._penalties(form, train, settings["penalty"])) / len(train)
        start = self._initial_weights(form, train, previous)
        if self.link == "softmax":
            loss = loss_of(OneRightAction(self.scale), form, LocalShards(shards_of(train), Threads(1)))
            weights = minimise(loss, start, l2, typical_curvature(form, train) / 4, STEPS, TOLERANCE)
        elif max(len(train), form.size) * form.size**2 <= NEWTON_WORK:
            weights = newton_regression(
                design=form.design(train.inputs, train.action),
                target=self.scale.target(train.reward),
                share=train.weight / train.weight.sum(),
                start=start,
                l2=l2,
                binary=self.scale.binary,
            )
        else:
            loss, curvature = self._loss_and_curvature(form, train)
            weights = minimise(loss, start, l2, curvature, STEPS, TOLERANCE)
        return replace(form.unpack(weights), link=self.link, offset=self.scale.offset, span=self.scale.span)

    def _initial_weights(self, form: WeightLayout, train: EncodedRows, previous: Linear | None) -> Floats:
        """Return the previous model's weights, or else those that predict the mean everywhere."""
        if previous is not None:
            return form.pack(previous.own, previous.crossed, previous.paired)
        weights = np.zeros(form.size)
        if self.link == "logistic":
            rate = self._hit_rate(train)
            intercept = form.own[0] * form.own[1]  # the first crossed weight
            weights[intercept] = np.log(rate / (1 - rate))
        return weights

    def _hit_rate(self, train: EncodedRows) -> float:
        """Return the mean of a binary target, kept away from 0 and 1."""
        return float(np.average(self.scale.target(train.reward), weights=train.weight).clip(1e-5, 1 - 1e-5))

    def _loss_and_curvature(self, form: WeightLayout, train: EncodedRows) -> tuple[Loss, Floats]:
        """Return the mean logistic or squared loss as a function of the weights, and its rough curvature."""
        action = train.action[:, None]
        target = self.scale.target(train.reward)[:, None]
        share = (train.weight / train.weight.sum())[:, None]

        def loss(weights: Floats) -> tuple[float, Floats]:
            margins = form.unpack(weights).margins(train.inputs, action).astype(float)
            if self.scale.binary:
                errors = sigmoid(margins) - target
                losses = logistic_loss(margins, target)
            else:
                errors = margins - target
                losses = errors**2 / 2
            gradient = form.gradient(train.inputs, action, (share * errors).astype(train.x.dtype))
            return float(np.vdot(share, losses)), gradient

        in_margin = 1.0
        if self.scale.binary:
            rate = self._hit_rate(train)
            in_margin = rate * (1 - rate)
        return loss, form.curvature(train.inputs, action, (share * in_margin).astype(train.x.dtype))


class ParallelFamily(LinearFamily):
    """Main effects only: the context moves every action's reward alike, so one is the best for everyone."""

    def _form(self, train: EncodedRows) -> WeightLayout:
        """Give each action an intercept and no other weights of its own."""
        form = super()._form(train)
        return replace(form, own=(form.own[0], 1))

    def _penalties(
        self, form: WeightLayout, train: EncodedRows, penalty: float
    ) -> tuple[Floats, Floats, float]:
        """Forbid the interactions of context and action features, and the per-action features."""
        own, crossed, _ = super()._penalties(form, train, penalty)
        crossed[1:, 1:] = FORBIDDING
        return own, crossed, FORBIDDING


class SeparateFamily(LinearFamily):
    """No main effect of the context, so that a rare action does not borrow a common one's coefficients."""

    def _form(self, train: EncodedRows) -> WeightLayout:
        """Cross only the context's constant with the action features."""
        form = super()._form(train)
        return replace(form, crossed=(1, form.crossed[1]))


class AdditiveFamily(LinearFamily):
    """For actions that combine entries: ridge regression on x, and on x times each entry's indicator."""

    TOLERANCE = 1e-5
    """The relative fall in the loss at which L-BFGS stops."""

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """Fit a model that scores each entry's effect on the reward, and last the reward with no entry.

        The indicators are centred while it is fitted, so that the penalty does not favour any action.
        """
        share = train.weight / train.weight.sum()
        target = self.scale.target(train.reward)
        entry_rates = share @ train.action
        indicators = np.column_stack([train.action - entry_rates, np.ones(len(train))])
        indicators = np.asfortranarray(indicators, train.x.dtype)
        precision = indicators.dtype
        shape = indicators.shape[1], train.x.shape[1]

        def loss(weights: Floats) -> tuple[float, Floats]:
            effects = products(train.x, weights.reshape(shape).astype(precision), None)
            errors = np.einsum("nl,nl->n", effects, indicators) - target
            in_effects = indicators * (share * errors).astype(precision)[:, None]
            return float(share @ errors**2) / 2, weighted_sums(in_effects, train.x).astype(float).ravel()

        weighted_squares = indicators**2 * share.astype(precision)[:, None]
        curvature = np.asarray(weighted_squares.T @ (train.x * train.x), float)
        l2 = np.full(shape, settings["penalty"] / len(train))
        l2[:, 0] = 1 / len(train)
        weights = minimise(loss, np.zeros(l2.size), l2.ravel(), curvature.ravel(), STEPS, self.TOLERANCE)

        weights = weights.reshape(shape)
        weights[-1] -= entry_rates @ weights[:-1]  # undo the centring
        weights *= self.scale.span
        weights[-1, 0] += self.scale.offset
        return Linear(weights.astype(precision))
