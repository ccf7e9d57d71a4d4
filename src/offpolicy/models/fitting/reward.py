"""Choose the families of reward models that suit a log, and cross-fit them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.workers import Progress, Threads, silent
from offpolicy.models.encoding.outliers import CONSTANT_SCALE
from offpolicy.models.encoding.rows import EncodedRows, Encoding
from offpolicy.models.fitting.boosting import PER_ACTION_ROWS, PerActionTreeFamily, TreeFamily
from offpolicy.models.fitting.cross_fitting import CrossFittedFamily, validation_folds
from offpolicy.models.fitting.families import (
    AdditiveFamily,
    Family,
    LinearFamily,
    RewardScale,
    SeparateFamily,
    rare_actions,
)
from offpolicy.models.scoring.basis import LANDMARKS, SPLINE_PIECES, Basis, LinearSplines, NystromFeatures

MOST_EXPANDED_CELLS = 3e7
"""The most rows × columns of a basis in memory. Kernel features cost about three times as much each."""
MOST_CURVED_NUMBERS = 128
"""The most numbers that get splines. Beyond it, they have more weights than a log can determine."""
MOST_CURVED_ACTIONS = 300
"""The most actions for which any basis is tried, for the same reason."""
MOST_TREE_ACTIONS = 200
"""Trees score one action at a time, so with more eligible than this they are fitted only when asked for."""
LEAST_ROWS = 200
"""The fewest rows for anything but a linear model."""
MOST_SOFTMAX_CELLS = 4e6
"""The most rows × actions for a softmax model, which scores every action on every step."""
LEFT_TO_RARE = 0.15
"""The most probability of a hit that a softmax model may be left to give to rare actions."""
TREES = {
    "shallow trees": {"num_leaves": 8, "lambda_l2": 10},
    "deep trees": {"num_leaves": 32, "lambda_l2": 3, "extra_trees": True},
}
"""Trees for a few strong effects, and trees for many weak ones. The blend takes what it needs of each."""
BOOSTING = {"learning_rate": 0.1, "feature_fraction": 0.8}
"""LightGBM's parameters for both."""
LONG_BOOSTING = {"learning_rate": 0.25}
"""Those for a long log, on which larger steps fit nearly as well with under half of the trees."""
ROWS_PER_LEAF_ROW = 300
"""The smallest leaf has one row for this many rows of the log."""
LEAF_ROWS = (5, 100)
"""The bounds on the size of the smallest leaf."""
ALIKE_NUMBERS = 10
"""The fewest numbers that may be taken to share a unit, as pixels do."""
ALIKE_SPREAD = 3
"""They do not if one's standard deviation is this many times the median one."""
SEPARATE_COLUMNS = 16
"""The most context columns for which a separate regression for each action is tried."""
DEEP_ROWS = 20_000
"""Beyond this many rows, each action's own trees do what deep ones would, and faster."""
CURVED_ROWS = 100_000
"""Beyond this many rows, they also do what splines and kernel features would."""


def linear_family(data: EncodedRows, name: str = "linear", basis: Basis | None = None) -> Family:
    """Return the linear reward model for this kind of action, on an expanded context if there is a basis."""
    family = LinearFamily if data.space.is_enumerable else AdditiveFamily
    return family(name, RewardScale.of(data), basis)


def tree_families(data: EncodedRows, rng: np.random.Generator, **settings: Any) -> list[Family]:
    """Return the shallow and the deep trees, with `settings` overriding LightGBM's parameters.

    There are none where actions combine entries, because trees take the action as one category.
    """
    if not data.space.is_enumerable:
        return []
    scale = RewardScale.of(data)
    seed = int(rng.integers(2**31))
    leaf_rows = int(np.clip(len(data) // ROWS_PER_LEAF_ROW, *LEAF_ROWS))
    return [
        TreeFamily(name, scale, seed, min_data_in_leaf=leaf_rows, **(BOOSTING | shape | settings))
        for name, shape in TREES.items()
    ]


def suitable_families(data: EncodedRows, rng: np.random.Generator) -> list[Family]:
    """Return every family that this log's size and shape allow, the plain linear one first."""
    bases = _suitable_bases(data, rng)
    families = [linear_family(data, name, basis) for name, basis in bases.items()]
    if _may_have_one_right_action(data):
        families += [
            LinearFamily(f"{name} softmax", RewardScale.of(data), basis, exclusive=True)
            for name, basis in bases.items()
        ]
    return families + suitable_trees(data, rng)


def suitable_trees(data: EncodedRows, rng: np.random.Generator) -> list[Family]:
    """Return the families of trees that are worth their time on this log."""
    has_features = data.x.shape[1] > 1 or data.action_features.shape[1] > 1 or data.pairs is not None
    if not has_features or data.width > MOST_TREE_ACTIONS or len(data) < LEAST_ROWS:
        return []
    if len(data) <= DEEP_ROWS or not _suits_per_action_trees(data):
        return tree_families(data, rng)
    settings = LONG_BOOSTING if len(data) > CURVED_ROWS else {}
    shallow, _ = tree_families(data, rng, **settings)
    return [shallow]


def _suits_per_action_trees(data: EncodedRows) -> bool:
    """Say whether most rows are of actions that have enough rows for their own trees, in a fold's fit too."""
    if not data.space.is_enumerable or data.x.shape[1] == 1 or len(data.encoding.actions) > MOST_TREE_ACTIONS:
        return False
    rows_of_same_action = np.bincount(data.action)[data.action]
    return bool(np.mean(rows_of_same_action >= 2 * PER_ACTION_ROWS) > 0.5)


def _suitable_bases(data: EncodedRows, rng: np.random.Generator) -> dict[str, Basis | None]:
    """Fit the expansions of the context that this log can support, by family name. None is no expansion."""
    encoder = data.encoding.encoder
    numbers = len(encoder.numbers)
    bases: dict[str, Basis | None] = {"linear": None}
    if not encoder.is_dense or len(data) < LEAST_ROWS or len(data.encoding.actions) > MOST_CURVED_ACTIONS:
        return bases
    if len(data) > CURVED_ROWS and _suits_per_action_trees(data):
        return bases
    spline_cells = len(data) * (encoder.width + SPLINE_PIECES * numbers)
    if 0 < numbers <= MOST_CURVED_NUMBERS and spline_cells <= MOST_EXPANDED_CELLS:
        splines = LinearSplines.fit(data.x, numbers)
        if len(splines.columns):
            bases["curves"] = splines
    if numbers > 1 and 3 * len(data) * LANDMARKS <= MOST_EXPANDED_CELLS:
        bases["kernel"] = NystromFeatures.fit(data.x, _distance_weights(data.encoding), rng)
    return bases


def _may_have_one_right_action(data: EncodedRows) -> bool:
    """Say whether rewards are hits and misses, whose probabilities add up to about 1 over the actions.

    A softmax would give a rare action whatever the others leave, so then they must leave little.
    """
    scale = RewardScale.of(data)
    if not scale.binary or data.eligible is not None or len(data) * data.width > MOST_SOFTMAX_CELLS:
        return False
    is_rare = rare_actions(data)
    hits = np.where(is_rare[data.action], 0, scale.target(data.reward))
    hits_per_context = np.average(hits / data.denominator, weights=data.weight)
    return bool(round(hits_per_context) == 1 and (hits_per_context > 1 - LEFT_TO_RARE or not is_rare.any()))


def _distance_weights(encoding: Encoding) -> Floats:
    """Return the weight of each context column in a kernel's distance, which is usually 1.

    Numbers that all spread alike, such as pixels, get their own scale back: the quiet ones are mostly noise.
    """
    weights = np.ones(encoding.encoder.width, np.float32)
    spread = encoding.encoder.scale
    varies = spread < CONSTANT_SCALE
    if varies.sum() >= ALIKE_NUMBERS and spread[varies].max() < ALIKE_SPREAD * np.median(spread[varies]):
        weights[1 : 1 + len(spread)] = np.where(varies, spread, 0) / np.median(spread[varies])
    return weights


def _suits_separate_regressions(data: EncodedRows) -> bool:
    """Say whether there are few context columns, and no action features through which to share strength."""
    has_action_features = data.action_features.shape[1] > 1
    return data.space.is_enumerable and not has_action_features and 1 < data.x.shape[1] <= SEPARATE_COLUMNS


def cross_fit(
    families: Sequence[Family], data: EncodedRows, threads: Threads, progress: Progress = silent
) -> list[CrossFittedFamily]:
    """Tune each family on held-out folds, in parallel, and return them in the same order.

    The plain linear model is cheap, and so is tuned with more care: on every fold if any common action has
    few events, and then against a separate regression for each action, which replaces it if that is better.
    """

    def tune(family: Family) -> CrossFittedFamily:
        progress(f"Fitting the reward: {family.name}")
        is_simplest = family.complexity == 0
        folds = validation_folds(data, by_action=is_simplest)
        fits = [CrossFittedFamily(family, data).tune(folds)]
        if is_simplest and len(folds) > 1 and _suits_separate_regressions(data):
            fits.append(
                CrossFittedFamily(SeparateFamily(family.name, RewardScale.of(data)), data).tune(folds)
            )
        return min(fits, key=lambda fit: fit.loss)

    slowest_first = families[::-1]
    return list(threads.map(tune, slowest_first))[::-1]


def with_per_action_trees(
    fits: list[CrossFittedFamily], data: EncodedRows, rng: np.random.Generator
) -> list[CrossFittedFamily]:
    """Add trees for each action, if the log suits them. They correct `fits[0]`, the plain linear model."""
    if not _suits_per_action_trees(data):
        return fits
    family = PerActionTreeFamily(fits[0], RewardScale.of(data), int(rng.integers(2**31)))
    return [*fits, CrossFittedFamily(family, data).tune(validation_folds(data))]
