"""Cross-fitted reward models: each family is tuned by held-out loss, and the good ones are blended."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.logs.splits import FOLDS
from offpolicy.models.basis import LANDMARKS, RAMPS, Basis, Landmarks, Ramps
from offpolicy.models.decisions import Decisions, Encoding
from offpolicy.models.families import AdditiveFamily, Family, LinearFamily, Scale, TreeFamily
from offpolicy.models.model import Blend, Model

MOST_EXPANDED_CELLS = 3e7
"""Rows × columns of a basis that are held in memory. Kernel features cost about three times as much each."""
MOST_CURVED_NUMBERS, MOST_CURVED_ACTIONS = 70, 300
"""Beyond these, a curve for each number and action has more weights than a log can settle."""
MOST_TREE_OFFERS = 200
"""Trees score one action at a time, so beyond this they are fitted only when asked for."""
LEAST_ROWS = 200
"""For anything but a linear model."""
MOST_SOFTMAX_CELLS = 4e6
"""Rows × actions: `OneRightAction` scores every action on every step."""
TREES = {
    "shallow trees": {"num_leaves": 8, "lambda_l2": 10},
    "deep trees": {"num_leaves": 32, "lambda_l2": 3, "extra_trees": True},
}
"""One for a few strong effects and one for many weak ones; the blend takes what it needs of each."""
BOOSTING = {"learning_rate": 0.08, "feature_fraction": 0.8}
ROWS_PER_LEAF_ROW, LEAF_ROWS = 300, (5, 100)
"""The least leaf grows with the log, within these bounds."""
ALIKE_NUMBERS, ALIKE_SPREAD = 10, 3
"""This many numbers, none spread more than so many times the median, are taken to share a unit."""
SCARCE_EVENTS = 1_000
"""With fewer of the rarer reward, one fold is too noisy to choose a penalty on."""
BLEND_PICKS = 5


@dataclass(frozen=True)
class Fitted:
    family: Family
    settings: dict[str, Any]
    by_fold: dict[int, Model]
    """Each was fitted without that fold."""
    predicted: Floats
    """For each row, by the model that did not see it."""


@dataclass(frozen=True)
class RewardModel:
    parts: Sequence[Fitted]
    weights: Sequence[float]

    @property
    def predicted(self) -> Floats:
        return np.asarray(np.dot(self.weights, [part.predicted for part in self.parts]))

    @cached_property
    def _by_fold(self) -> list[Model]:
        each = ([part.by_fold[fold] for part in self.parts] for fold in range(FOLDS))
        return [models[0] if len(models) == 1 else Blend(models, self.weights) for models in each]

    def without(self, fold: int) -> Model:
        return self._by_fold[fold]

    def refit(self, data: Decisions, threads: Threads) -> Model:
        def fit(part: Fitted) -> Model:
            # Under a weak penalty a fit from zero can stall far from where the folds' fits were led.
            family, start = part.family, part.by_fold[FOLDS - 1]
            return family.finish(family.fit(family.view(data), part.settings, None, start))

        return Blend(list(threads.map(fit, self.parts)), self.weights)

    def describe(self) -> dict[str, Any]:
        return {
            part.family.name: round(weight, 2) for part, weight in zip(self.parts, self.weights, strict=True)
        }


def linear_family(data: Decisions, name: str = "linear", basis: Basis | None = None) -> Family:
    family = LinearFamily if data.space.enumerable else AdditiveFamily
    return family(name, Scale.of(data), basis)


def tree_families(data: Decisions, rng: np.random.Generator) -> list[Family]:
    """None where actions combine entries: trees take the action as one category."""
    if not data.space.enumerable:
        return []
    scale, seed = Scale.of(data), int(rng.integers(2**31))
    leaf = int(np.clip(len(data) // ROWS_PER_LEAF_ROW, *LEAF_ROWS))
    return [
        TreeFamily(name, scale, seed, min_data_in_leaf=leaf, **BOOSTING, **own) for name, own in TREES.items()
    ]


def suitable_families(data: Decisions, rng: np.random.Generator) -> list[Family]:
    """Every family that this log's size and shape allow."""
    bases = _bases(data, rng)
    families = [linear_family(data, name, basis) for name, basis in bases.items()]
    if _may_have_one_right_action(data):
        families += [
            LinearFamily(f"{name} softmax", Scale.of(data), basis, exclusive=True)
            for name, basis in bases.items()
        ]
    return families + suitable_trees(data, rng)


def suitable_trees(data: Decisions, rng: np.random.Generator) -> list[Family]:
    has_features = data.x.shape[1] > 1 or data.action_features.shape[1] > 1 or data.pairs is not None
    suitable = has_features and data.width <= MOST_TREE_OFFERS and len(data) >= LEAST_ROWS
    return tree_families(data, rng) if suitable else []


def _bases(data: Decisions, rng: np.random.Generator) -> dict[str, Basis | None]:
    encoder, bases = data.encoding.encoder, dict[str, Basis | None](linear=None)
    numbers = len(encoder.numbers)
    if not encoder.is_dense or len(data) < LEAST_ROWS or len(data.encoding.actions) > MOST_CURVED_ACTIONS:
        return bases
    if (
        0 < numbers <= MOST_CURVED_NUMBERS
        and len(data) * (encoder.width + RAMPS * numbers) <= MOST_EXPANDED_CELLS
    ):
        ramps = Ramps.fit(data.x, numbers)
        if len(ramps.columns):
            bases["curves"] = ramps
    if numbers > 1 and 3 * len(data) * LANDMARKS <= MOST_EXPANDED_CELLS:
        bases["kernel"] = Landmarks.fit(data.x, _stretch(data.encoding), rng)
    return bases


def _may_have_one_right_action(data: Decisions) -> bool:
    """Whether rewards are hits and misses, and the chances of a hit add up to about 1 over the actions."""
    scale = Scale.of(data)
    if not scale.binary or data.offers is not None or len(data) * data.width > MOST_SOFTMAX_CELLS:
        return False
    return round(np.average(scale.target(data.reward) / data.denominator, weights=data.weight)) == 1


def _stretch(encoding: Encoding) -> Floats:
    """Numbers that all spread alike, such as pixels, keep their own scale: quiet ones are mostly noise."""
    stretch, spread = np.ones(encoding.encoder.width, np.float32), encoding.encoder.scale
    varies = spread < 1e300
    if varies.sum() >= ALIKE_NUMBERS and spread[varies].max() < ALIKE_SPREAD * np.median(spread[varies]):
        stretch[1 : 1 + len(spread)] = np.where(varies, spread, 0) / np.median(spread[varies])
    return stretch


def cross_fit(
    families: Sequence[Family], data: Decisions, threads: Threads, progress: Progress = silent
) -> list[Fitted]:
    """Walk each family's grid until the held-out loss rises; on few rows, every fold is held out."""
    scale = Scale.of(data)
    rare = min(np.mean(scale.target(data.reward) > 0.5), np.mean(scale.target(data.reward) < 0.5))
    scarce = len(data) * (rare if scale.binary else 1) < SCARCE_EVENTS
    tuning = list(range(FOLDS)) if scarce else [FOLDS - 1]

    def fit(family: Family) -> Fitted:
        progress(f"Fitting the reward: {family.name}")
        view = family.view(data)
        predicted = np.zeros(len(data))
        models: dict[int, Model] = {}

        def fit_folds(folds: Sequence[int], settings: dict[str, Any], into: Floats) -> dict[int, Model]:
            fitted = {}
            for fold in folds:
                out = data.fold == fold
                held, train = view[out], view[~out] if not out.all() else view
                fitted[fold] = family.fit(train, settings, held, models.get(fold))
                into[out] = held.predict(fitted[fold])
            return fitted

        judged = np.isin(data.fold, tuning)
        best, chosen = np.inf, family.grid[0]
        for settings in family.grid:
            trial = np.zeros(len(data))
            fitted = fit_folds(tuning, settings, trial)
            loss = float(data.weight[judged] @ scale.losses(trial[judged], data.reward[judged]))
            if loss >= best:
                break
            best, chosen, models, predicted = loss, settings, fitted, trial
        models |= fit_folds([fold for fold in range(FOLDS) if fold not in models], chosen, predicted)
        settled = family.settle(chosen, list(models.values()))
        return Fitted(
            family, settled, {fold: family.finish(model) for fold, model in models.items()}, predicted
        )

    return list(threads.map(fit, families[::-1]))[::-1]  # the slow ones start first


def blend(fits: Sequence[Fitted], data: Decisions) -> RewardModel:
    """Greedy ensemble selection on held-out predictions (Caruana, Niculescu-Mizil, Crew and Ksikes, 2004)."""
    scale, total, picks = Scale.of(data), np.zeros(len(data)), np.zeros(len(fits))
    for count in range(1, BLEND_PICKS + 1):
        losses = [data.weight @ scale.losses((total + fit.predicted) / count, data.reward) for fit in fits]
        pick = int(np.argmin(losses))
        picks[pick] += 1
        total += fits[pick].predicted
    kept = np.flatnonzero(picks).tolist()
    return RewardModel([fits[k] for k in kept], (picks[kept] / picks.sum()).tolist())
