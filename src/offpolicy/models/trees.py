"""Gradient-boosted trees on a context, an action and the action's features."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, side_by_side
from offpolicy.models.decisions import Decisions
from offpolicy.models.model import Inputs

MOST_ROUNDS = 600
PATIENCE = 25
"""Rounds without a better held-out loss."""
PAIR_CELLS, WIDEST_PAIR = 1 << 21, 200
"""Cells handed to LightGBM at once. A wider row is sparse, and counts as this many."""
TABLE = {"max_bin": 63, "min_data_per_group": 10, "max_cat_to_onehot": 16}
"""Noisy rewards cannot place a split finely, and coarse bins train faster."""


def pairs(inputs: Inputs, actions: Ints) -> Matrix:
    """The action's code takes the place of the context's constant."""
    owners, flat = np.repeat(np.arange(len(actions)), actions.shape[1]), actions.ravel()
    parts = [flat[:, None].astype(np.float32), inputs.x[:, 1:][owners]]
    if inputs.action_features.shape[1] > 1:
        parts.append(inputs.action_features[:, 1:][flat])
    if inputs.pair_width:
        parts.append(inputs.paired(actions).reshape(len(flat), inputs.pair_width))
    table = side_by_side(parts)
    if isinstance(table, np.ndarray):
        return table
    from scipy.sparse import csr_matrix  # LightGBM does not take the newer array type

    return csr_matrix(table)


@dataclass(frozen=True)
class Trees:
    text: str
    """LightGBM's own text format."""
    offset: float
    span: float

    @cached_property
    def booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        count, described = inputs.action_features.shape
        if actions is None:
            actions = np.broadcast_to(np.arange(count), (len(inputs), count))
        width = inputs.x.shape[1] + described - 1 + inputs.pair_width
        if self.booster.num_feature() != width:
            raise ValueError("its trees were grown on other features")
        scores = np.empty(actions.shape, inputs.x.dtype)
        for rows in blocks(len(actions), actions.shape[1] * min(width + 1, WIDEST_PAIR), PAIR_CELLS):
            predicted = self.booster.predict(pairs(inputs[rows], actions[rows]), num_threads=1)
            scores[rows] = predicted.reshape(-1, actions.shape[1])
        return self.offset + self.span * scores

    def record(self) -> dict[str, Any]:
        text = self.text.encode()
        return {
            "type": "trees",
            "text": text,
            "sha256": hashlib.sha256(text).hexdigest(),
            "offset": self.offset,
            "span": self.span,
        }

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "Trees":
        # LightGBM aborts the whole process on some damaged models, so it must never see one.
        if hashlib.sha256(record["text"]).hexdigest() != record["sha256"]:
            raise ValueError("its trees have been altered")
        return Trees(record["text"].decode(), record["offset"], record["span"])


def grow(
    train: Decisions,
    held: Decisions | int,
    scale: tuple[float, float],
    binary: bool,
    settings: Mapping[str, Any],
) -> Trees:
    """Stop early on the `held` rows, or grow that many rounds. Rewards are fitted as (r - offset) / span."""
    import lightgbm

    def dataset(data: Decisions, **options: Any) -> Any:
        table, target = (
            pairs(data.inputs, data.action[:, None]),
            (data.reward - scale[0]) / scale[1],
        )
        return lightgbm.Dataset(
            table, target, weight=data.weight / data.weight.mean(), categorical_feature=[0], **options
        )

    parameters = {
        "objective": "binary" if binary else "l2",
        "verbose": -1,
        "num_threads": 1,
        "force_col_wise": True,
        **TABLE,
        **settings,
    }
    rows = dataset(train)
    if isinstance(held, int):
        booster = lightgbm.train(parameters, rows, held)
    else:
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        booster = lightgbm.train(
            parameters, rows, MOST_ROUNDS, [dataset(held, reference=rows)], callbacks=[stop]
        )
    return Trees(booster.model_to_string(), *scale)
