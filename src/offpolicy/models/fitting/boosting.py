"""The reward models that LightGBM grows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix, side_by_side
from offpolicy.models.encoding.ordinal import ORDINAL_PREFIX
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.cross_fitting import Fitted
from offpolicy.models.fitting.families import Family, RewardScale
from offpolicy.models.scoring.linear import Linear
from offpolicy.models.scoring.model import Inputs, Model
from offpolicy.models.scoring.trees import OwnTrees, Trees

MOST_ROUNDS, UNTUNED_ROUNDS = 600, 30
PATIENCE = 2.0
"""Rounds without a better held-out loss, times the learning rate."""
MORE_ROUNDS = 1.15
"""A refit has a third more rows than a fold's model, and so can grow somewhat longer."""
BINS = 63
"""Noisy rewards cannot place a split finely, and coarse bins train faster."""
TABLE = {"max_bin": BINS, "min_data_per_group": 10, "max_cat_to_onehot": 16}
ROWS_OF_AN_ID = 5
"""With fewer rows for each action, described actions are told apart by their features alone."""
OWN_TREES = {
    "num_leaves": 8,
    "learning_rate": 0.1,
    "lambda_l2": 20,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.8,
}
OWN_ROWS = 400
"""That an action needs, to get trees of its own."""


def pairs(inputs: Inputs, actions: Ints, tells_ids: bool = True) -> Matrix:
    """A row for each context and action. The action's code takes the place of the context's constant."""
    owners, flat = np.repeat(np.arange(len(actions)), actions.shape[1]), actions.ravel()
    parts = [(flat[:, None] * tells_ids).astype(np.float32), inputs.x[:, 1:][owners]]
    if inputs.action_features.shape[1] > 1:
        parts.append(inputs.action_features[flat][:, 1:])
    if inputs.pair_width:
        parts.append(inputs.paired(actions).reshape(len(flat), inputs.pair_width))
    table = side_by_side(parts)
    return table if isinstance(table, np.ndarray) else sparse.csr_matrix(table)


@dataclass(frozen=True)
class Examples:
    table: Matrix
    target: Floats
    weight: Floats
    start: Floats | None = None
    """Margins that the trees add to."""

    def dataset(self, **options: Any) -> Any:
        import lightgbm

        table = self.table if isinstance(self.table, np.ndarray) else sparse.csr_matrix(self.table)
        weight = None if np.ptp(self.weight) == 0 else self.weight / self.weight.mean()
        return lightgbm.Dataset(table, self.target, weight=weight, init_score=self.start, **options)


def grow(
    train: Examples, held: Examples | int, binary: bool, settings: Mapping[str, Any], **options: Any
) -> str:
    """Stop early on the `held` rows, or grow that many rounds."""
    import lightgbm

    parameters = {
        "objective": "binary" if binary else "l2",
        "verbose": -1,
        "num_threads": 1,
        "force_col_wise": True,
    }
    parameters |= {**TABLE, **settings}
    rows = train.dataset(**options)
    if isinstance(held, int):
        booster = lightgbm.train(parameters, rows, held, keep_training_booster=True)
    else:
        stop = lightgbm.early_stopping(round(PATIENCE / settings["learning_rate"]), verbose=False)
        judges = [held.dataset(reference=rows, **options)]
        booster = lightgbm.train(
            parameters, rows, MOST_ROUNDS, judges, callbacks=[stop], keep_training_booster=True
        )
    return str(booster.model_to_string())


def _rounds(texts: Sequence[str]) -> int:
    """For a refit, from the folds' models."""
    return max(round(MORE_ROUNDS * float(np.mean([text.count("\nTree=") for text in texts]))), 1)


def _tells_ids(data: EncodedRows) -> bool:
    described = data.encoding.action_encoder.kinds
    if any(name.startswith(ORDINAL_PREFIX) for name in described):
        return False
    return not described or len(data) >= ROWS_OF_AN_ID * len(data.encoding.actions)


class TreeFamily(Family):
    """One set of trees for all the actions."""

    complexity = 3

    def __init__(self, name: str, scale: RewardScale, seed: int, **settings: Any) -> None:
        self.name, self.scale, self.seed, self.grid = name, scale, seed % 2**31, [settings]

    def _examples(self, data: EncodedRows, tells_ids: bool) -> Examples:
        table = pairs(data.inputs, data.action[:, None], tells_ids)
        return Examples(table, self.scale.target(data.reward), data.weight)

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        options = {name: value for name, value in settings.items() if name != "rounds"} | {"seed": self.seed}
        examples = self._examples(train, tells_ids := _tells_ids(train))
        if tells_ids and (actions := len(train.encoding.actions)) >= BINS:  # or the rarest would share a bin
            options["max_bin_by_feature"] = [actions + 2] + [BINS] * (examples.table.shape[1] - 1)
        stop = self._examples(held, tells_ids) if held else int(settings.get("rounds", UNTUNED_ROUNDS))
        text = grow(examples, stop, self.scale.binary, options, categorical_feature=[0])
        return Trees(text, self.scale.offset, self.scale.span)

    def settle(self, settings: dict[str, Any], fitted: Sequence[Model]) -> dict[str, Any]:
        return settings | {"rounds": _rounds([one.text for one in fitted if isinstance(one, Trees)])}


class OwnTreesFamily(Family):
    """Trees for each action, on what a linear model leaves. They cannot spend their splits on telling the
    actions apart, and an action with few rows keeps the linear model's shrinkage.
    """

    name, complexity = "own trees", 3

    def __init__(self, linear: Fitted, scale: RewardScale, seed: int) -> None:
        self.linear, self.scale, self.seed, self.grid = linear, scale, seed % 2**31, [{}]

    def _examples(self, data: EncodedRows, action: int, linear: Linear) -> Examples:
        own = data[np.flatnonzero(data.action == action)]
        start = linear.margins(own.inputs, own.action[:, None])[:, 0]
        return Examples(own.x, self.scale.target(own.reward), own.weight, start)

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        linear = self.linear.without(int(held.fold[0])) if held else self.linear.refit(train)
        assert isinstance(linear, Linear)
        rounds, texts = settings.get("rounds", {}), {}
        for action in np.flatnonzero(np.bincount(train.action) >= OWN_ROWS).tolist():
            stop = (
                self._examples(held, action, linear) if held and action in held.action else rounds.get(action)
            )
            if stop:
                examples = self._examples(train, action, linear)
                texts[action] = grow(examples, stop, self.scale.binary, OWN_TREES | {"seed": self.seed})
        return OwnTrees(linear, list(texts), list(texts.values()))

    def settle(self, settings: dict[str, Any], fitted: Sequence[Model]) -> dict[str, Any]:
        texts: dict[int, list[str]] = {}
        for model in fitted:
            assert isinstance(model, OwnTrees)
            for action, text in zip(model.actions, model.texts, strict=True):
                texts.setdefault(action, []).append(text)
        return {"rounds": {action: _rounds(own) for action, own in texts.items()}}
