"""A scikit-learn regressor of the user's own, as a reward model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, dense, side_by_side
from offpolicy.errors import InputError, require
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.boosting import pairs
from offpolicy.models.fitting.families import Family, RewardScale
from offpolicy.models.scoring.model import Inputs, Model

WIDEST_DENSE = 1_000
"""Many regressors take no sparse matrix, so one is handed over only beyond this many columns."""
PAIR_CELLS = 1 << 21
"""Handed to the regressor at once."""


def design(inputs: Inputs, actions: Ints) -> Matrix:
    """The encoded features of the context, the action and the pair, then an indicator for each action."""
    flat, count = actions.ravel().clip(min=0), inputs.action_features.shape[0]
    which = sparse.csr_array((np.ones(len(flat)), flat, np.arange(len(flat) + 1)), (len(flat), count))
    table = side_by_side([pairs(inputs, actions)[:, 1:], which])
    return dense(table) if table.shape[1] <= WIDEST_DENSE else sparse.csr_matrix(table)


@contextmanager
def _blamed(regressor: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        name = type(regressor).__name__
        raise InputError(
            f"The reward model {name} raised {type(error).__name__}: {str(error)[:300]}"
        ) from error


@dataclass(frozen=True)
class Regressor:
    fitted: Any
    scale: RewardScale | None
    """Set for a classifier of two rewards."""

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        count = inputs.action_features.shape[0]
        actions = np.broadcast_to(np.arange(count), (len(inputs), count)) if actions is None else actions
        scores = np.zeros(actions.shape)
        width = actions.shape[1] * min(inputs.x.shape[1] + count, WIDEST_DENSE)
        for rows in blocks(len(actions), width, PAIR_CELLS) if actions.size else ():
            with _blamed(self.fitted):
                scores[rows] = self._predict(design(inputs[rows], actions[rows])).reshape(
                    -1, actions.shape[1]
                )
        require(np.isfinite(scores).all(), f"The reward model {type(self.fitted).__name__} predicted NaN.")
        return scores

    def _predict(self, table: Matrix) -> Floats:
        if self.scale is None:
            return np.asarray(self.fitted.predict(table), float)
        return np.asarray(
            self.scale.offset + self.scale.span * self.fitted.predict_proba(table) @ self.fitted.classes_
        )

    def record(self) -> dict[str, Any]:
        raise InputError("A reward model of your own cannot be saved.")


class RegressorFamily(Family):
    name, grid, complexity = "the user's", ({},), 0

    def __init__(self, regressor: Any, data: EncodedRows) -> None:
        require(
            hasattr(regressor, "fit") and hasattr(regressor, "predict"),
            "reward_model= takes a scikit-learn regressor.",
        )
        require(data.space.is_enumerable, "reward_model= does not go with --label-sets.")
        self.regressor, self.scale = (
            regressor,
            RewardScale.of(data) if hasattr(regressor, "predict_proba") else None,
        )
        require(
            self.scale is None or self.scale.binary,
            "reward_model=: a classifier needs a reward with two values.",
        )

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        target = train.reward if self.scale is None else self.scale.target(train.reward).round().astype(int)
        with _blamed(self.regressor):
            fitted = clone(self.regressor, safe=False)
            weighs = np.ptp(train.weight) and has_fit_parameter(fitted, "sample_weight")
            options = {"sample_weight": train.weight / train.weight.mean()} if weighs else {}
            fitted.fit(design(train.inputs, train.action[:, None]), target, **options)
        return Regressor(fitted, self.scale)
