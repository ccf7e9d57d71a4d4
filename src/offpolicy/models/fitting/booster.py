"""The one place where LightGBM is set up and called. It is imported only when trees are grown."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Matrix

COMMON_PARAMETERS = {"verbose": -1, "num_threads": 1, "force_col_wise": True}
"""Silent, on one thread, and with no timed choice of method, so that the same rows give the same trees."""


def as_lightgbm_table(table: Matrix) -> Matrix:
    """Return a dense array as it is, and a sparse one as the `csr_matrix` that LightGBM wants."""
    return table if isinstance(table, np.ndarray) else sparse.csr_matrix(table)


@dataclass(frozen=True)
class BoostingRows:
    """Rows to grow trees on, or to stop early on.

    Attributes:
        table: The features, with shape (rows, columns).
        target: What is to be predicted.
        weight: The weight of each row, or None for equal ones.
        initial_margins: The margins that the trees add to, if any.
    """

    table: Matrix
    target: Floats
    weight: Floats | None = None
    initial_margins: Floats | None = None

    def dataset(self, **options: Any) -> Any:
        """Return the rows as a `lightgbm.Dataset` with these options."""
        import lightgbm

        table = as_lightgbm_table(self.table)
        return lightgbm.Dataset(
            table, self.target, weight=self.weight, init_score=self.initial_margins, **options
        )


def grow_trees(
    train: BoostingRows,
    parameters: Mapping[str, Any],
    rounds: int,
    held_out: BoostingRows | None = None,
    patience: int = 0,
    **dataset_options: Any,
) -> str:
    """Grow boosted trees, and return them in LightGBM's text format.

    Args:
        train: The rows to grow them on.
        parameters: LightGBM's parameters, with the objective.
        rounds: The number of rounds, or with `held_out` the most.
        held_out: Rows for early stopping. The trees up to the round that predicts them best are kept.
        patience: How many rounds without a better held-out loss end the training.
        **dataset_options: Further arguments of `lightgbm.Dataset`, such as `categorical_feature`.
    """
    import lightgbm

    dataset = train.dataset(**dataset_options)
    early_stopping: dict[str, Any] = {}
    if held_out is not None:
        early_stopping = {
            "valid_sets": [held_out.dataset(reference=dataset, **dataset_options)],
            "callbacks": [lightgbm.early_stopping(patience, verbose=False)],
        }
    booster = lightgbm.train(
        {**COMMON_PARAMETERS, **parameters}, dataset, rounds, keep_training_booster=True, **early_stopping
    )
    return str(booster.model_to_string())


def load_booster(text: str) -> Any:
    """Return a `lightgbm.Booster`, for trees that `scoring/forest.py` cannot score."""
    import lightgbm

    return lightgbm.Booster(model_str=text)
