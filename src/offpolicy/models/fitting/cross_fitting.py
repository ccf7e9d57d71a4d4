"""Reward models that never predict a row which they were fitted on. A fold is fitted when first needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock
from typing import Any

import numpy as np

from offpolicy.data.arrays import Bools, Floats
from offpolicy.data.workers import Threads
from offpolicy.logs.splits import FOLDS
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.families import Family, RewardScale
from offpolicy.models.fitting.grid import walk_grid
from offpolicy.models.scoring.model import Blend, Model

SCARCE_EVENTS = 1_000
"""With fewer events than this, one fold is too noisy to tune on."""
SCARCE_EVENTS_OF_AN_ACTION = 150
"""The same for the events of any one common action."""
FLAT = 0.5
"""The rise in the summed held-out loss, in nats, that is too small to end the walk along a grid."""
BLEND_PICKS = 5
"""How many times ensemble selection picks a model. The weights are multiples of one over this."""


def validation_folds(data: EncodedRows, by_action: bool = False) -> list[int]:
    """Return the folds to tune on: the last, or all of them if events are scarce.

    An event is a row with the rarer of two rewards, or any row if the reward is not binary. With
    `by_action`, it is enough that they are scarce for one action that has at least 1% of the rows.
    """
    scale = RewardScale.of(data)
    is_event = np.ones(len(data))
    if scale.binary:
        is_hit = scale.target(data.reward) > 0.5
        hits_are_commoner = is_hit.mean() > 0.5
        is_event[is_hit == hits_are_commoner] = 0
    are_scarce = is_event.sum() < SCARCE_EVENTS
    if by_action and data.space.is_enumerable:
        is_common = np.bincount(data.action) >= len(data) / 100
        are_scarce |= (np.bincount(data.action, is_event)[is_common] < SCARCE_EVENTS_OF_AN_ACTION).any()
    return list(range(FOLDS)) if are_scarce else [FOLDS - 1]


def _split(rows: EncodedRows, fold: int) -> tuple[EncodedRows, EncodedRows]:
    """Return the rows outside a fold and those in it. If it has all the rows, both are all of them."""
    is_held_out = rows.fold == fold
    train = rows if is_held_out.all() else rows[~is_held_out]
    return train, rows[is_held_out]


@dataclass(frozen=True)
class _GridPoint:
    """One point of a family's grid, with its model for each validation fold and how well those predict."""

    settings: dict[str, Any]
    models: dict[int, Model]
    predicted: Floats
    loss: float


class CrossFittedFamily:
    """One family of reward models, cross-fitted on some rows. Call `tune` before anything else.

    Attributes:
        family: The kind of model.
        data: The rows, with their folds.
        settings: The point of the family's grid that tuning chose.
        loss: The summed held-out loss there, on the folds that it was tuned on.
    """

    def __init__(self, family: Family, data: EncodedRows) -> None:
        self.family = family
        self.data = data
        self.settings = family.grid[0]
        self.loss = np.inf
        self._models: dict[int, Model] = {}  # by fold, for rows that have been through `family.view`
        self._finished_models: dict[int, Model] = {}  # the same, for plain rows
        self._validation_models: list[Model] = []
        self._predicted = np.zeros(len(data))
        self._last_refit: tuple[EncodedRows, Model] | None = None
        self._lock = RLock()

    def losses(self, predicted: Floats, rows: Bools) -> Floats:
        """Return the weighted loss of each marked row, in nats, given a prediction for every row.

        The weights are 1 on average.
        """
        data = self.data
        weight = data.weight[rows] / data.weight.mean()
        return np.asarray(weight * RewardScale.of(data).losses(predicted[rows], data.reward[rows]))

    def tune(self, folds: Sequence[int]) -> "CrossFittedFamily":
        """Walk the family's grid until the loss on these folds clearly rises, and return `self`."""
        best = walk_grid(
            self._fit_grid(folds),
            held_out_loss=lambda point: point.loss,
            has_risen=lambda loss, best_loss: loss > best_loss + FLAT,
            is_better=lambda loss, best_loss: loss < best_loss,
        )
        self.settings = best.settings
        self.loss = best.loss
        self._models = best.models
        self._predicted = best.predicted
        self._validation_models = list(best.models.values())
        return self

    def _fit_grid(self, folds: Sequence[int]) -> Iterator[_GridPoint]:
        """Fit each point of the grid without each of these folds, starting from the point before."""
        view = self.family.view(self.data)
        splits = {fold: _split(view, fold) for fold in folds}
        models: dict[int, Model] = {}
        for settings in self.family.grid:
            predicted = np.zeros(len(view))
            for fold, (train, held_out) in splits.items():
                models[fold] = self.family.fit(train, settings, held_out, models.get(fold))
                predicted[view.fold == fold] = held_out.predict(models[fold])
            loss = float(self.losses(predicted, np.isin(view.fold, folds)).sum())
            yield _GridPoint(settings, dict(models), predicted, loss)

    def without(self, fold: int) -> Model:
        """Return the model that did not see this fold, fitting it if tuning has not."""
        with self._lock:
            if fold not in self._models:
                train, held_out = _split(self.family.view(self.data), fold)
                self._models[fold] = self.family.fit(train, self.settings, held_out, None)
                self._predicted[self.data.fold == fold] = held_out.predict(self._models[fold])
            return self._finished_models.setdefault(fold, self.family.finish(self._models[fold]))

    def predicted(self, folds: Sequence[int] = range(FOLDS)) -> Floats:
        """Return each row's reward as predicted by the model that did not see it.

        The result has an entry for every row, but only those in `folds` mean anything.
        """
        for fold in folds:
            self.without(fold)
        return self._predicted

    def refit(self, data: EncodedRows) -> Model:
        """Fit one model on all of `data` with the tuned settings, or reuse the last fit on the same rows.

        It starts from a fold's model, because under a weak penalty a fit from zero can stall far from where
        the walk along the grid led.
        """
        with self._lock:
            if self._last_refit is None or self._last_refit[0] is not data:
                family = self.family
                settings = family.refit_settings(self.settings, self._validation_models)
                model = family.fit(family.view(data), settings, None, self._validation_models[-1])
                self._last_refit = data, family.finish(model)
            return self._last_refit[1]


@dataclass(frozen=True)
class RewardModel:
    """A weighted mean of cross-fitted reward models.

    Attributes:
        parts: The models.
        weights: The weight of each, which add up to 1.
    """

    parts: Sequence[CrossFittedFamily]
    weights: Sequence[float]
    _by_fold: dict[int, Model] = field(default_factory=dict, compare=False)

    @cached_property
    def predicted(self) -> Floats:
        """The reward of each row, as predicted by the models that did not see it."""
        return np.asarray(np.dot(self.weights, [part.predicted() for part in self.parts]))

    def without(self, fold: int) -> Model:
        """Return the blend of the models that did not see this fold; the same object on every call."""
        models = [part.without(fold) for part in self.parts]
        return self._by_fold.setdefault(fold, models[0] if len(models) == 1 else Blend(models, self.weights))

    def refit(self, data: EncodedRows, threads: Threads) -> Model:
        """Fit every part on all of `data`, and blend them with the same weights."""
        return Blend(list(threads.map(lambda part: part.refit(data), self.parts)), self.weights)

    def describe(self) -> dict[str, Any]:
        """Return the rounded weight of each family, by its name."""
        return {
            part.family.name: round(weight, 2) for part, weight in zip(self.parts, self.weights, strict=True)
        }


def blend(fits: Sequence[CrossFittedFamily], data: EncodedRows) -> RewardModel:
    """Weigh models by greedy ensemble selection (Caruana, Niculescu-Mizil, Crew and Ksikes, 2004).

    Each round adds the model, perhaps one picked before, with which the mean of the picks has the least
    held-out loss.
    """
    folds = validation_folds(data)
    is_validated = np.isin(data.fold, folds)
    summed_predictions = np.zeros(len(data))
    times_picked = np.zeros(len(fits))
    for count in range(1, BLEND_PICKS + 1):
        losses = [
            fit.losses((summed_predictions + fit.predicted(folds)) / count, is_validated).sum()
            for fit in fits
        ]
        pick = int(np.argmin(losses))
        times_picked[pick] += 1
        summed_predictions += fits[pick].predicted(folds)
    picked = np.flatnonzero(times_picked).tolist()
    return RewardModel([fits[index] for index in picked], (times_picked[picked] / BLEND_PICKS).tolist())
