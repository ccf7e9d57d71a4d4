"""Which reward models suit a log."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting.boosting import OWN_ROWS, OwnTreesFamily, TreeFamily
from offpolicy.models.fitting.cross_fitting import Fitted, judging_folds
from offpolicy.models.fitting.families import (
    AdditiveFamily,
    Family,
    LinearFamily,
    RewardScale,
    SeparateFamily,
    rare_actions,
)
from offpolicy.models.scoring.basis import LANDMARKS, RAMPS, Basis, Landmarks, Ramps

MOST_EXPANDED_CELLS = 3e7
"""Rows × columns of a basis that are held in memory. Kernel features cost about three times as much each."""
MOST_CURVED_NUMBERS, MOST_CURVED_ACTIONS = 128, 300
"""Beyond these, a curve for each number and action has more weights than a log can settle."""
MOST_TREE_OFFERS = 200
"""Trees score one action at a time, so beyond this they are fitted only when asked for."""
LEAST_ROWS = 200
"""For anything but a linear model."""
MOST_SOFTMAX_CELLS = 4e6
"""Rows × actions: `OneRightAction` scores every action on every step."""
LEFT_TO_RARE = 0.15
TREES = {
    "shallow trees": {"num_leaves": 8, "lambda_l2": 10},
    "deep trees": {"num_leaves": 32, "lambda_l2": 3, "extra_trees": True},
}
"""One for a few strong effects and one for many weak ones; the blend takes what it needs of each."""
BOOSTING = {"learning_rate": 0.1, "feature_fraction": 0.8}
LONG_BOOSTING = {"learning_rate": 0.25}
"""On a long log, larger steps fit nearly as well with under half of the trees."""
ROWS_PER_LEAF_ROW, LEAF_ROWS = 300, (5, 100)
"""The least leaf grows with the log, within these bounds."""
ALIKE_NUMBERS, ALIKE_SPREAD = 10, 3
"""This many numbers, none spread more than so many times the median, are taken to share a unit."""
SEPARATE_COLUMNS = 16
DEEP_ROWS, CURVED_ROWS = 20_000, 100_000
"""Beyond these, each action's own trees do what deep ones, and then curves, would; and faster."""


def linear_family(data: EncodedRows, name: str = "linear", basis: Basis | None = None) -> Family:
    family = LinearFamily if data.space.is_enumerable else AdditiveFamily
    return family(name, RewardScale.of(data), basis)


def tree_families(data: EncodedRows, rng: np.random.Generator, **settings: Any) -> list[Family]:
    """None where actions combine entries: trees take the action as one category."""
    if not data.space.is_enumerable:
        return []
    scale, seed = RewardScale.of(data), int(rng.integers(2**31))
    leaf = int(np.clip(len(data) // ROWS_PER_LEAF_ROW, *LEAF_ROWS))
    return [
        TreeFamily(name, scale, seed, min_data_in_leaf=leaf, **(BOOSTING | own | settings))
        for name, own in TREES.items()
    ]


def suitable_families(data: EncodedRows, rng: np.random.Generator) -> list[Family]:
    """Every family that this log's size and shape allow."""
    bases = _bases(data, rng)
    families = [linear_family(data, name, basis) for name, basis in bases.items()]
    if _may_have_one_right_action(data):
        families += [
            LinearFamily(f"{name} softmax", RewardScale.of(data), basis, exclusive=True)
            for name, basis in bases.items()
        ]
    return families + suitable_trees(data, rng)


def suitable_trees(data: EncodedRows, rng: np.random.Generator) -> list[Family]:
    has_features = data.x.shape[1] > 1 or data.action_features.shape[1] > 1 or data.pairs is not None
    suitable = has_features and data.width <= MOST_TREE_OFFERS and len(data) >= LEAST_ROWS
    if not suitable or len(data) <= DEEP_ROWS or not suits_own_trees(data):
        return tree_families(data, rng) if suitable else []
    return tree_families(data, rng, **(LONG_BOOSTING if len(data) > CURVED_ROWS else {}))[:1]


def suits_own_trees(data: EncodedRows) -> bool:
    """Whether most rows are of actions with enough rows, in a fold's model too."""
    if not data.space.is_enumerable or data.x.shape[1] == 1 or len(data.encoding.actions) > MOST_TREE_OFFERS:
        return False
    return bool(np.mean(np.bincount(data.action)[data.action] >= 2 * OWN_ROWS) > 0.5)


def _bases(data: EncodedRows, rng: np.random.Generator) -> dict[str, Basis | None]:
    encoder, bases = data.encoding.encoder, dict[str, Basis | None](linear=None)
    numbers = len(encoder.numbers)
    if not encoder.is_dense or len(data) < LEAST_ROWS or len(data.encoding.actions) > MOST_CURVED_ACTIONS:
        return bases
    if len(data) > CURVED_ROWS and suits_own_trees(data):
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


def _may_have_one_right_action(data: EncodedRows) -> bool:
    """Whether rewards are hits and misses, and the chances of a hit add up to about 1 over the actions.

    The model would give a rare action whatever the others leave, so then they must leave little.
    """
    scale = RewardScale.of(data)
    if not scale.binary or data.eligible is not None or len(data) * data.width > MOST_SOFTMAX_CELLS:
        return False
    rare = rare_actions(data)
    hits = np.where(rare[data.action], 0, scale.target(data.reward))
    total = np.average(hits / data.denominator, weights=data.weight)
    return bool(round(total) == 1 and (total > 1 - LEFT_TO_RARE or not rare.any()))


def _stretch(encoding: Encoding) -> Floats:
    """Numbers that all spread alike, such as pixels, keep their own scale: quiet ones are mostly noise."""
    stretch, spread = np.ones(encoding.encoder.width, np.float32), encoding.encoder.scale
    varies = spread < 1e300
    if varies.sum() >= ALIKE_NUMBERS and spread[varies].max() < ALIKE_SPREAD * np.median(spread[varies]):
        stretch[1 : 1 + len(spread)] = np.where(varies, spread, 0) / np.median(spread[varies])
    return stretch


def _suits_separate(data: EncodedRows) -> bool:
    columns, is_described = data.x.shape[1], data.action_features.shape[1] > 1
    return data.space.is_enumerable and not is_described and 1 < columns <= SEPARATE_COLUMNS


def cross_fit(
    families: Sequence[Family], data: EncodedRows, threads: Threads, progress: Progress = silent
) -> list[Fitted]:
    """The plain linear model is cheap, and so is tuned with more care."""

    def tuned(family: Family) -> Fitted:
        progress(f"Fitting the reward: {family.name}")
        is_simplest = family.complexity == 0
        folds = judging_folds(data, by_action=is_simplest)
        fits = [Fitted(family, data).tune(folds)]
        if is_simplest and len(folds) > 1 and _suits_separate(data):
            fits.append(Fitted(SeparateFamily(family.name, RewardScale.of(data)), data).tune(folds))
        return min(fits, key=lambda fit: fit.loss)

    return list(threads.map(tuned, families[::-1]))[::-1]  # the slow ones start first


def with_own_trees(fits: list[Fitted], data: EncodedRows, rng: np.random.Generator) -> list[Fitted]:
    """The first fit is the plain linear one."""
    if not suits_own_trees(data):
        return fits
    family = OwnTreesFamily(fits[0], RewardScale.of(data), int(rng.integers(2**31)))
    return [*fits, Fitted(family, data).tune(judging_folds(data))]
