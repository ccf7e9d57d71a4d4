"""Reward models that never predict a row which they were fitted on. A fold is fitted when first needed."""

from collections.abc import Sequence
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
from offpolicy.models.scoring.model import Blend, Model

SCARCE_EVENTS, SCARCE_OF_AN_ACTION = 1_000, 150
"""Of the rarer reward. With fewer, one fold is too noisy to choose on."""
FLAT = 0.5
"""Nats. A held-out loss that rises by less is no reason to stop walking a grid."""
BLEND_PICKS = 5


def judging_folds(data: EncodedRows, by_action: bool = False) -> list[int]:
    """The last, or all of them if events are scarce: in all, or `by_action` for some common action."""
    scale, counts = RewardScale.of(data), np.ones(len(data))
    if scale.binary:
        hits = scale.target(data.reward) > 0.5
        counts[hits == (hits.mean() > 0.5)] = 0
    scarce = counts.sum() < SCARCE_EVENTS
    if by_action and data.space.is_enumerable:
        common = np.bincount(data.action) >= len(data) / 100
        scarce |= (np.bincount(data.action, counts)[common] < SCARCE_OF_AN_ACTION).any()
    return list(range(FOLDS)) if scarce else [FOLDS - 1]


class Fitted:
    """One family on some rows."""

    def __init__(self, family: Family, data: EncodedRows) -> None:
        self.family, self.data, self.settings = family, data, family.grid[0]
        self.loss = np.inf
        """On the folds that it was tuned on."""
        self._models: dict[int, Model] = {}
        self._tuned: list[Model] = []
        self._finished: dict[int, Model] = {}
        self._predicted = np.zeros(len(data))
        self._refitted: tuple[EncodedRows, Model] | None = None
        self._lock = RLock()

    def _parts(self, view: EncodedRows, fold: int) -> tuple[EncodedRows, EncodedRows]:
        out = view.fold == fold
        return view if out.all() else view[~out], view[out]

    def losses(self, predicted: Floats, rows: Bools) -> Floats:
        """Of each of these rows, in nats, with weights that are 1 on average."""
        data = self.data
        weight = data.weight[rows] / data.weight.mean()
        return np.asarray(weight * RewardScale.of(data).losses(predicted[rows], data.reward[rows]))

    def tune(self, folds: Sequence[int]) -> "Fitted":
        """Walk the family's grid until the loss on these folds clearly rises."""
        view, models = self.family.view(self.data), dict[int, Model]()
        parts = {fold: self._parts(view, fold) for fold in folds}
        for settings in self.family.grid:
            predicted = np.zeros(len(view))
            for fold, (train, held) in parts.items():
                models[fold] = self.family.fit(train, settings, held, models.get(fold))
                predicted[view.fold == fold] = held.predict(models[fold])
            loss = float(self.losses(predicted, np.isin(view.fold, folds)).sum())
            if loss > self.loss + FLAT:
                break
            if loss < self.loss:
                self.loss, self.settings, self._models, self._predicted = (
                    loss,
                    settings,
                    dict(models),
                    predicted,
                )
        self._tuned = list(self._models.values())
        return self

    def without(self, fold: int) -> Model:
        with self._lock:
            if fold not in self._models:
                train, held = self._parts(self.family.view(self.data), fold)
                self._models[fold] = self.family.fit(train, self.settings, held, None)
                self._predicted[self.data.fold == fold] = held.predict(self._models[fold])
            return self._finished.setdefault(fold, self.family.finish(self._models[fold]))

    def predicted(self, folds: Sequence[int] = range(FOLDS)) -> Floats:
        """For each row of these folds, by the model that did not see it. The other rows' mean nothing."""
        for fold in folds:
            self.without(fold)
        return self._predicted

    def refit(self, data: EncodedRows) -> Model:
        """Under a weak penalty a fit from zero can stall far from where the folds' fits were led."""
        with self._lock:
            if self._refitted is None or self._refitted[0] is not data:
                family, settings = self.family, self.family.settle(self.settings, self._tuned)
                self._refitted = (
                    data,
                    family.finish(family.fit(family.view(data), settings, None, self._tuned[-1])),
                )
            return self._refitted[1]


@dataclass(frozen=True)
class RewardModel:
    parts: Sequence[Fitted]
    weights: Sequence[float]
    _by_fold: dict[int, Model] = field(default_factory=dict, compare=False)

    @cached_property
    def predicted(self) -> Floats:
        return np.asarray(np.dot(self.weights, [part.predicted() for part in self.parts]))

    def without(self, fold: int) -> Model:
        models = [part.without(fold) for part in self.parts]
        return self._by_fold.setdefault(fold, models[0] if len(models) == 1 else Blend(models, self.weights))

    def refit(self, data: EncodedRows, threads: Threads) -> Model:
        return Blend(list(threads.map(lambda part: part.refit(data), self.parts)), self.weights)

    def describe(self) -> dict[str, Any]:
        return {
            part.family.name: round(weight, 2) for part, weight in zip(self.parts, self.weights, strict=True)
        }


def blend(fits: Sequence[Fitted], data: EncodedRows) -> RewardModel:
    """Greedy ensemble selection on held-out predictions (Caruana, Niculescu-Mizil, Crew and Ksikes, 2004)."""
    folds, total, picks = judging_folds(data), np.zeros(len(data)), np.zeros(len(fits))
    judged = np.isin(data.fold, folds)
    for count in range(1, BLEND_PICKS + 1):
        pick = int(
            np.argmin([fit.losses((total + fit.predicted(folds)) / count, judged).sum() for fit in fits])
        )
        picks[pick] += 1
        total += fits[pick].predicted(folds)
    kept = np.flatnonzero(picks).tolist()
    return RewardModel([fits[k] for k in kept], (picks[kept] / picks.sum()).tolist())
