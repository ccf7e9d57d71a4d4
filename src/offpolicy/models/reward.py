"""Cross-fitted reward models: each family is tuned by held-out loss, and the good ones are blended."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.decisions import Decisions, Space
from offpolicy.data.pool import Progress, Threads, silent
from offpolicy.data.splits import FOLDS
from offpolicy.models.basis import LANDMARKS, RAMPS, Landmarks, Ramps
from offpolicy.models.choice import predict
from offpolicy.models.families import Family, LinearFamily, Scale, TreeFamily
from offpolicy.models.scorer import Blend, Scorer

MOST_EXPANDED_CELLS = 3e7
MOST_TREE_OFFERS = 200
"""Trees score one action at a time, so beyond this they are fitted only when asked for."""


def mean_and_error(values: Floats, weight: Floats, unit: Ints) -> tuple[float, float]:
    """A weighted mean and its standard error, with rows of one unit taken together."""
    mean = float(weight @ values / weight.sum())
    by_unit = np.bincount(np.unique(unit, return_inverse=True)[1], weight * (values - mean))
    return mean, float(np.linalg.norm(by_unit) / weight.sum())


@dataclass(frozen=True)
class Fitted:
    family: Family
    settings: dict[str, Any]
    by_fold: dict[int, Scorer]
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

    def without(self, fold: int) -> Scorer:
        scorers = [part.by_fold[fold] for part in self.parts]
        return scorers[0] if len(scorers) == 1 else Blend(scorers, self.weights)

    def refit(self, data: Decisions, threads: Threads) -> Scorer:
        def fit(part: Fitted) -> Scorer:
            return part.family.finish(part.family.fit(part.family.view(data), part.settings, None, None))

        return Blend(list(threads.map(fit, self.parts)), self.weights)

    def describe(self) -> dict[str, Any]:
        return {
            part.family.name: round(weight, 2) for part, weight in zip(self.parts, self.weights, strict=True)
        }


def linear_family(data: Decisions, space: Space) -> list[Family]:
    return [LinearFamily("linear", space, Scale.of(data))]


def tree_families(data: Decisions, space: Space, rng: np.random.Generator) -> list[Family]:
    scale, seed = Scale.of(data), int(rng.integers(2**31))
    leaf = int(np.clip(len(data) // 300, 5, 100))
    common = {"learning_rate": 0.08, "feature_fraction": 0.8, "min_data_in_leaf": leaf}
    return [
        TreeFamily("shallow trees", space, scale, seed, num_leaves=8, lambda_l2=10, **common),
        TreeFamily("deep trees", space, scale, seed, num_leaves=32, lambda_l2=3, extra_trees=True, **common),
    ]


def suitable_families(data: Decisions, space: Space, rng: np.random.Generator) -> list[Family]:
    """Every family that this log's size and shape allow."""
    scale, encoder, width = Scale.of(data), space.encoder, space.width(data)
    numbers, actions = len(encoder.numbers), len(space.actions)
    bases: dict[str, Any] = {"linear": None}
    if encoder.is_dense and len(data) >= 200 and actions <= 300:
        if 0 < numbers <= 70 and len(data) * (encoder.width + RAMPS * numbers) <= MOST_EXPANDED_CELLS:
            ramps = Ramps.fit(data.x, numbers)
            bases |= {"curves": ramps} if len(ramps.columns) else {}
        if numbers > 1 and len(data) * LANDMARKS <= MOST_EXPANDED_CELLS / 3:
            bases["kernel"] = Landmarks.fit(data.x, _stretch(space), rng)
    families: list[Family] = [LinearFamily(name, space, scale, basis) for name, basis in bases.items()]
    if data.label_sets:
        return families
    if scale.binary and data.offers is None and len(data) * width <= 4e6:
        # Where the chances of all actions add up to about 1, there may be one right action.
        total = np.average(scale.target(data.reward) / data.denominator, weights=data.weight)
        if 0.5 < total < 1.5:
            families += [
                LinearFamily(f"{name} softmax", space, scale, basis, True) for name, basis in bases.items()
            ]
    if width <= MOST_TREE_OFFERS and len(data) >= 200 and encoder.width + space.traits.shape[1] > 2:
        families += tree_families(data, space, rng)
    return families


def _stretch(space: Space) -> Floats:
    """Numbers that all spread alike, such as pixels, keep their own scale: quiet ones are mostly noise."""
    stretch, spread = np.ones(space.encoder.width, np.float32), space.encoder.scale
    varies = spread < 1e300
    if varies.sum() >= 10 and spread[varies].max() < 3 * np.median(spread[varies]):
        stretch[1 : 1 + len(spread)] = np.where(varies, spread, 0) / np.median(spread[varies])
    return stretch


def cross_fit(
    families: Sequence[Family], data: Decisions, space: Space, threads: Threads, progress: Progress = silent
) -> list[Fitted]:
    """Walk each family's grid until the held-out loss rises; on few rows, every fold is held out."""
    scale = Scale.of(data)
    rare = min(np.mean(scale.target(data.reward) > 0.5), np.mean(scale.target(data.reward) < 0.5))
    scarce = len(data) * (rare if scale.binary else 1) < 1_000
    tuning = list(range(FOLDS)) if scarce else [FOLDS - 1]

    def fit(family: Family) -> Fitted:
        progress(f"Fitting the reward: {family.name}")
        view = family.view(data)
        predicted = np.zeros(len(data))
        models: dict[int, Scorer] = {}

        def fit_folds(folds: Sequence[int], settings: dict[str, Any], into: Floats) -> dict[int, Scorer]:
            fitted = {}
            for fold in folds:
                out = data.fold == fold
                held, train = view[out], view[~out] if not out.all() else view
                fitted[fold] = family.fit(train, settings, held, models.get(fold))
                into[out] = predict(fitted[fold], held, space.traits) if len(held) else 0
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
    for count in range(1, 6 if len(fits) > 1 else 2):
        losses = [data.weight @ scale.losses((total + fit.predicted) / count, data.reward) for fit in fits]
        pick = int(np.argmin(losses))
        picks[pick] += 1
        total += fits[pick].predicted
    kept = np.flatnonzero(picks).tolist()
    return RewardModel([fits[k] for k in kept], (picks[kept] / picks.sum()).tolist())
