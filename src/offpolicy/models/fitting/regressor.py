"""A scikit-learn estimator of the user's own, as a reward model.

It is given the encoded features as a matrix, unless it picks columns by name. Then it is given a DataFrame.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from offpolicy.actions.uses import Use
from offpolicy.data.arrays import Floats, Ints, Matrix, blocks, dense, side_by_side
from offpolicy.data.notices import listed
from offpolicy.errors import InputError, require
from offpolicy.models.encoding.frames import FrameEncoding
from offpolicy.models.encoding.rows import EncodedRows
from offpolicy.models.fitting.boosting import pair_table
from offpolicy.models.fitting.families import Family, RewardScale
from offpolicy.models.scoring.model import Inputs, Model

WIDEST_DENSE = 1_000
"""Many regressors take no sparse matrix, so one is handed over only beyond this many columns."""
PAIR_CELLS = 1 << 21
"""About how many cells are handed to the regressor at once, for prediction."""
LISTED_COLUMNS = 20
"""The most columns that an error names."""

Tabulate = Callable[[Inputs, Ints], Any]
"""A function from some rows, and some actions in each, to the estimator's input for each such pair."""


def selects_columns_by_name(estimator: Any) -> bool:
    """Say whether an estimator, or any nested in it, is set up with the names of columns.

    That is a `ColumnTransformer` with names or a `make_column_selector`, or an estimator whose
    `categorical_features` are names. One that takes columns by position works on the encoded matrix.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        return False
    with _blamed(estimator):
        parts = [estimator, *estimator.get_params(deep=True).values()]
        return any(_names_columns(part) for part in parts)


def _names_columns(part: Any) -> bool:
    """Say whether one estimator names columns in its own settings."""
    selections = [transformer[-1] for transformer in getattr(part, "transformers", ())]
    categorical = getattr(part, "categorical_features", None)
    if not isinstance(categorical, str):  # which would be an option, such as "from_dtype"
        selections.append(categorical)
    return any(_is_by_name(selection) for selection in selections)


def _is_by_name(selection: Any) -> bool:
    """Say whether a selection of columns, as a `ColumnTransformer` takes one, needs a DataFrame."""
    if isinstance(selection, slice):
        return isinstance(selection.start, str) or isinstance(selection.stop, str)
    if callable(selection):
        return hasattr(selection, "dtype_include")  # a `make_column_selector`
    return any(isinstance(column, str) for column in np.asarray(selection, object).ravel())


def encoded_table(inputs: Inputs, actions: Ints) -> Matrix:
    """Return a row for each context and each of its actions.

    It holds the encoded features of the context, of the action and of the pair, and then an indicator for
    each action.
    """
    codes = actions.ravel().clip(min=0)
    shape = len(codes), inputs.action_features.shape[0]
    indicators = sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape)
    table = side_by_side([pair_table(inputs, actions)[:, 1:], indicators])
    return dense(table) if table.shape[1] <= WIDEST_DENSE else sparse.csr_matrix(table)


@contextmanager
def _blamed(estimator: Any, table: Any = None) -> Iterator[None]:
    """Turn any failure of the user's estimator into an `InputError` that says what it was given."""
    try:
        yield
    except Exception as error:
        name = type(estimator).__name__
        message = f"The reward model {name} raised {type(error).__name__}: {str(error)[:300]}"
        if hasattr(table, "columns"):
            message += (
                f"\nIt was given a DataFrame with the columns {listed(list(table.columns), LISTED_COLUMNS)}, "
                "in which categories and ids are text. Pick among those, and let it handle empty cells and "
                "values that its training rows lack."
            )
        elif table is not None:
            message += (
                "\nIt was given a matrix of encoded features. For a DataFrame with the log's own columns, "
                "start a pipeline with a ColumnTransformer that names them."
            )
        raise InputError(message) from error


@dataclass(frozen=True)
class FittedRegressor:
    """A fitted clone of the user's estimator, as a model.

    Attributes:
        estimator: The clone.
        tabulate: Makes its input.
        scale: For a classifier, the two rewards that its classes 0 and 1 stand for. None for a regressor.
    """

    estimator: Any
    tabulate: Tabulate
    scale: RewardScale | None

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Predict the reward of these actions in each row, or of every action for None."""
        action_count = inputs.action_features.shape[0]
        if actions is None:
            actions = np.broadcast_to(np.arange(action_count), (len(inputs), action_count))
        scores = np.zeros(actions.shape)
        if not actions.size:
            return scores
        cells_per_row = actions.shape[1] * min(inputs.x.shape[1] + action_count, WIDEST_DENSE)
        for rows in blocks(len(actions), cells_per_row, PAIR_CELLS):
            table = self.tabulate(inputs[rows], actions[rows])
            with _blamed(self.estimator, table):
                scores[rows] = self._predict(table).reshape(-1, actions.shape[1])
        require(np.isfinite(scores).all(), f"The reward model {type(self.estimator).__name__} predicted NaN.")
        return scores

    def _predict(self, table: Any) -> Floats:
        """Return the expected reward of each row of the estimator's input."""
        if self.scale is None:
            return np.asarray(self.estimator.predict(table), float)
        probabilities = self.estimator.predict_proba(table)
        return np.asarray(self.scale.offset + self.scale.span * probabilities @ self.estimator.classes_)

    def record(self) -> dict[str, Any]:
        """Refuse to be stored, since a policy file holds no code."""
        raise InputError("A reward model of your own cannot be saved.")


class RegressorFamily(Family):
    """Clones of the user's regressor, or of a classifier where the reward has two values.

    Args:
        regressor: The estimator, which is never fitted itself.
        data: The rows that it will be fitted on. If they have a `FrameEncoding`, it is given DataFrames.
    """

    name = "the user's"
    grid = ({},)
    complexity = 0

    def __init__(self, regressor: Any, data: EncodedRows) -> None:
        require(
            hasattr(regressor, "fit") and hasattr(regressor, "predict"),
            "reward_model= takes a scikit-learn regressor.",
        )
        data.space.require(Use.OWN_REWARD_MODEL)
        self.regressor = regressor
        self.scale = RewardScale.of(data) if hasattr(regressor, "predict_proba") else None
        require(
            self.scale is None or self.scale.binary,
            "reward_model=: a classifier needs a reward with two values.",
        )
        self.tabulate: Tabulate = encoded_table
        if isinstance(data.encoding, FrameEncoding):
            self.tabulate = data.encoding.pair_frame

    def fit(
        self, train: EncodedRows, settings: dict[str, Any], held: EncodedRows | None, previous: Any
    ) -> Model:
        """Fit a clone on the logged actions, with the rows' weights if they differ and it takes any."""
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        table = self.tabulate(train.inputs, train.action[:, None])
        target = train.reward if self.scale is None else self.scale.target(train.reward).round().astype(int)
        with _blamed(self.regressor, table):
            estimator = clone(self.regressor, safe=False)
            options = {}
            if np.ptp(train.weight) and has_fit_parameter(estimator, "sample_weight"):
                options["sample_weight"] = train.weight / train.weight.mean()
            estimator.fit(table, target, **options)
        return FittedRegressor(estimator, self.tabulate, self.scale)
