"""The families of reward models that are boosted trees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, side_by_side
from offpolicy.models.encoding.ordinal import ORDINAL_PREFIX
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.booster import BoostingRows, as_lightgbm_table, grow_trees
from offpolicy.models.fitting.cross_fitting import CrossFittedFamily
from offpolicy.models.fitting.families import Family, RewardScale
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Inputs, Model
from offpolicy.models.scoring.trees import PerActionTrees, Trees

MOST_ROUNDS = 600
"""The most rounds of boosting under early stopping."""
UNTUNED_ROUNDS = 30
"""The number of rounds where no rows are held out and none was tuned."""
PATIENCE = 2.0
"""The rounds without a better held-out loss that end the training, times the learning rate."""
MORE_ROUNDS = 1.15
"""The factor on a refit's rounds. It has a third more rows than a fold's model, and so can grow longer."""
BINS = 63
"""The most bins of a feature. Noisy rewards cannot place a split finely, and coarse bins train faster."""
BINNING = {"max_bin": BINS, "min_data_per_group": 10, "max_cat_to_onehot": 16}
"""LightGBM's parameters for binning numbers and grouping categories."""
ROWS_OF_AN_ID = 5
"""With fewer rows than this for each action, described actions are told apart by their features alone."""
PER_ACTION_PARAMETERS = {
    "num_leaves": 8,
    "learning_rate": 0.1,
    "lambda_l2": 20,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.8,
}
"""LightGBM's parameters for the trees of one action."""
PER_ACTION_ROWS = 400
"""The number of rows that an action needs, to get trees of its own."""


def pair_table(inputs: Inputs, actions: Ints, with_ids: bool = True) -> Matrix:
    """Return a row for each context and each of its actions, with the columns that `Trees` describes.

    Args:
        inputs: The encoded rows.
        actions: The codes, with shape (rows, actions in each).
        with_ids: Whether the first column holds the action's code. Otherwise it is 0.
    """
    rows = np.repeat(np.arange(len(actions)), actions.shape[1])
    codes = actions.ravel()
    ids = codes if with_ids else np.zeros_like(codes)
    parts = [ids[:, None].astype(np.float32), inputs.x[:, 1:][rows]]
    if inputs.action_features.shape[1] > 1:
        parts.append(inputs.action_features[codes][:, 1:])
    if inputs.pair_width:
        parts.append(inputs.paired(actions).reshape(len(codes), inputs.pair_width))
    return as_lightgbm_table(side_by_side(parts))


def _relative_weights(data: EncodedRows) -> Floats | None:
    """Return the rows' weights with a mean of 1, or None if they are all the same."""
    return None if np.ptp(data.weight) == 0 else data.weight / data.weight.mean()


def grow_reward_trees(
    train: BoostingRows, stop: BoostingRows | int, binary: bool, settings: Mapping[str, Any], **options: Any
) -> str:
    """Grow trees that predict a reward's target, and return them in LightGBM's text format.

    Args:
        train: The rows to grow them on.
        stop: Held-out rows to stop early on, or the number of rounds.
        binary: Whether the loss is logistic, and not squared.
        settings: LightGBM's parameters.
        **options: Further arguments of `lightgbm.Dataset`.
    """
    parameters = {"objective": "binary" if binary else "l2", **BINNING, **settings}
    if isinstance(stop, int):
        return grow_trees(train, parameters, rounds=stop, **options)
    patience = round(PATIENCE / settings["learning_rate"])
    return grow_trees(train, parameters, MOST_ROUNDS, held_out=stop, patience=patience, **options)


def _refit_rounds(texts: Sequence[str]) -> int:
    """Return the number of rounds for a refit, given the ensembles at which the folds stopped early."""
    mean_rounds = float(np.mean([text.count("\nTree=") for text in texts]))
    return max(round(MORE_ROUNDS * mean_rounds), 1)


def _uses_action_ids(data: EncodedRows) -> bool:
    """Say whether trees may split on which action it is, and not only on the action's features."""
    action_kinds = data.encoding.action_encoder.kinds
    if any(name.startswith(ORDINAL_PREFIX) for name in action_kinds):
        return False
    return not action_kinds or len(data) >= ROWS_OF_AN_ID * len(data.encoding.actions)


class TreeFamily(Family):
    """One ensemble for all the actions. Its grid has one point, and early stopping tunes the rounds.

    Args:
        name: What progress messages and results call it.
        scale: The scale of the rewards.
        seed: The seed of LightGBM's random choices.
        **settings: LightGBM's parameters.
    """

    complexity = 3

    def __init__(self, name: str, scale: RewardScale, seed: int, **settings: Any) -> None:
        self.name = name
        self.scale = scale
        self.seed = seed % 2**31
        self.grid = [settings]

    def _rows(self, data: EncodedRows, with_ids: bool) -> BoostingRows:
        """Return each logged pair of a context and an action, with its target."""
        table = pair_table(data.inputs, data.action[:, None], with_ids)
        return BoostingRows(table, self.scale.target(data.reward), _relative_weights(data))

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """Grow the trees, stopping early on `held` or else after the `rounds` in the settings."""
        parameters = settings | {"seed": self.seed}
        rounds = int(parameters.pop("rounds", UNTUNED_ROUNDS))
        with_ids = _uses_action_ids(train)
        rows = self._rows(train, with_ids)
        action_count = len(train.encoding.actions)
        if with_ids and action_count >= BINS:  # or the rarest actions would share a bin
            parameters["max_bin_by_feature"] = [action_count + 2] + [BINS] * (rows.table.shape[1] - 1)
        stop = self._rows(held, with_ids) if held else rounds
        text = grow_reward_trees(rows, stop, self.scale.binary, parameters, categorical_feature=[0])
        return Trees(text, self.scale.offset, self.scale.span)

    def refit_settings(self, settings: dict[str, Any], fitted: Sequence[Model]) -> dict[str, Any]:
        """Add the number of rounds that the folds' models suggest."""
        texts = [model.text for model in fitted if isinstance(model, Trees)]
        return settings | {"rounds": _refit_rounds(texts)}


class PerActionTreeFamily(Family):
    """An ensemble for each action, on what a linear model leaves unexplained.

    They cannot spend their splits on telling the actions apart, and an action with few rows keeps the linear
    model's shrinkage.

    Args:
        linear: The cross-fitted linear model, on the same rows and folds.
        scale: The scale of the rewards.
        seed: The seed of LightGBM's random choices.
    """

    name = "own trees"
    complexity = 3

    def __init__(self, linear: CrossFittedFamily, scale: RewardScale, seed: int) -> None:
        self.linear = linear
        self.scale = scale
        self.seed = seed % 2**31
        self.grid = [{}]

    def _rows(self, data: EncodedRows, action: int, linear: Linear) -> BoostingRows:
        """Return the rows in which one action was taken, with the linear model's margins to start from."""
        taken = data[np.flatnonzero(data.action == action)]
        margins = linear.margins(taken.inputs, taken.action[:, None])[:, 0]
        return BoostingRows(taken.x, self.scale.target(taken.reward), _relative_weights(taken), margins)

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """Grow trees for each action that has enough rows, and either held-out rows or a number of rounds."""
        linear = self.linear.without(int(held.fold[0])) if held else self.linear.refit(train)
        assert isinstance(linear, Linear)
        parameters = PER_ACTION_PARAMETERS | {"seed": self.seed}
        rounds_by_action = settings.get("rounds", {})
        texts = {}
        for action in np.flatnonzero(np.bincount(train.action) >= PER_ACTION_ROWS).tolist():
            if held and action in held.action:
                stop = self._rows(held, action, linear)
            elif action in rounds_by_action:
                stop = rounds_by_action[action]
            else:
                continue
            rows = self._rows(train, action, linear)
            texts[action] = grow_reward_trees(rows, stop, self.scale.binary, parameters)
        return PerActionTrees(linear, actions=list(texts), texts=list(texts.values()))

    def refit_settings(self, settings: dict[str, Any], fitted: Sequence[Model]) -> dict[str, Any]:
        """Return the number of rounds that the folds' models suggest for each action."""
        texts_by_action: dict[int, list[str]] = {}
        for model in fitted:
            assert isinstance(model, PerActionTrees)
            for action, text in zip(model.actions, model.texts, strict=True):
                texts_by_action.setdefault(action, []).append(text)
        return {"rounds": {action: _refit_rounds(texts) for action, texts in texts_by_action.items()}}
