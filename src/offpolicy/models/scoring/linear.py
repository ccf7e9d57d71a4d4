"""The linear score x·own[a] + x·crossed·action_features[a] + pairs[a]·paired, and its gradient."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import scipy

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import UNPACKED_PRODUCT, Floats, Ints, Matrix, blocks, dense, is_sparse, sigmoid
from offpolicy.models.scoring.basis import Basis, restore_basis
from offpolicy.models.scoring.model import WHOLE_TABLE, Inputs
from offpolicy.models.scoring.records import Record, from_record, to_record

Link = Literal["identity", "logistic", "softmax"]
"""The function that turns a linear margin into a prediction."""
MOST_WEIGHTS = 1_000_000
"""The most weights in `own`, and in `crossed`. Past it, only a context's leading columns get any there."""
MANY_FEATURES = 500
"""From this many columns on, action features are taken to be words."""
CROSSED_PER_ROW = 5
"""The most crossed weights with words that each row of a log can support."""
THIN_ACTIONS = 16
"""The most actions for which a matrix product counts as thin."""
THIN_COLUMNS = range(32, 1025)
"""The numbers of context columns for which a thin product is split into blocks."""


def _leading(x: Matrix, count: int) -> Matrix:
    """Return the first `count` columns, without a copy if that is all of them."""
    return x if count == x.shape[1] else x[:, :count]


def _thin_blocks(x: Matrix, actions: int) -> list[slice] | None:
    """Split the rows for a product of many columns and few actions, or return None for any other product.

    BLAS repacks the operands of a large product, which for a thin one is half of the work.
    """
    is_thin = isinstance(x, np.ndarray) and len(x) and actions <= THIN_ACTIONS and x.shape[1] in THIN_COLUMNS
    return list(blocks(len(x), x.shape[1] * actions, UNPACKED_PRODUCT)) if is_thin else None


def _projects_actions_first(action_features: Matrix, columns: int, actions: Ints | None) -> bool:
    """Say whether x·(crossed·action_features) is cheaper than (x·crossed)·action_features.

    It is when the action features are sparse, few context columns are crossed with them, and a good part
    of the actions is scored anyway.
    """
    if isinstance(action_features, np.ndarray) or columns > THIN_ACTIONS * 2:
        return False
    return actions is None or 4 * actions.size >= action_features.shape[0]


def products(left: Matrix, right: Matrix, actions: Ints | None) -> Floats:
    """Return left[i] · right[actions[i, j]], or left[i] · right[j] for every j if `actions` is None.

    One of the two matrices may be sparse. The fastest way is chosen from their shapes.
    """
    if actions is None:
        return _all_products(left, right)
    if right.shape[0] <= WHOLE_TABLE * actions.shape[1]:
        return np.take_along_axis(_all_products(left, right), actions, axis=1)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.asarray(np.einsum("nd,nmd->nm", left, right.take(actions, axis=0)))
    left_rows = np.repeat(np.arange(len(actions)), actions.shape[1])
    right_rows = actions.ravel()
    if is_sparse(left):
        return _sparse_products(left[left_rows], right, right_rows).reshape(actions.shape)
    return _sparse_products(right[right_rows], left, left_rows).reshape(actions.shape)


def _all_products(left: Matrix, right: Matrix) -> Floats:
    """Return left @ right.T in column-major order, so that sums over few actions run along whole columns."""
    thin_blocks = _thin_blocks(left, len(right)) if isinstance(right, np.ndarray) else None
    if thin_blocks:
        columns = np.ascontiguousarray(right.T)
        return np.asfortranarray(np.concatenate([left[rows] @ columns for rows in thin_blocks]))
    return dense(right @ left.T).T


def _sparse_products(sparse_rows: Matrix, table: Matrix, table_rows: Ints) -> Floats:
    """Return sparse_rows[i] · table[table_rows[i]], reading only the cells that meet a stored entry."""
    row_of_entry = np.repeat(np.arange(len(table_rows)), np.diff(sparse_rows.indptr))
    terms = sparse_rows.data * table[table_rows[row_of_entry], sparse_rows.indices]
    return np.bincount(row_of_entry, terms, len(table_rows)).astype(terms.dtype)


def weighted_sums(weights: Matrix, x: Matrix) -> Floats:
    """Return Σᵢ weights[i, j] · x[i] for every j, which is weights.T @ x as a dense array."""
    thin_blocks = _thin_blocks(x, weights.shape[1]) if isinstance(weights, np.ndarray) else None
    if thin_blocks:
        return np.asarray(np.sum([weights[rows].T @ x[rows] for rows in thin_blocks], axis=0))
    return dense(weights.T @ x)


@dataclass(frozen=True)
class Linear:
    """A generalised linear model of a context and an action: offset + span · link(margin).

    Attributes:
        own: Each action's own weights, with shape (actions, leading context columns).
        crossed: The weights of the interactions between context and action features, with shape
            (leading context columns, action columns).
        basis: The expansion that is applied to the context first, if any.
        link: The function from the margin to the prediction.
        offset: What is added to the prediction, to return it to the rewards' scale.
        span: What the prediction is multiplied by before that.
        paired: The weights of the per-action features, which all actions share.
    """

    own: Floats
    crossed: Floats = field(default_factory=lambda: np.zeros((0, 1), np.float32))
    basis: Basis | None = None
    link: Link = "identity"
    offset: float = 0.0
    span: float = 1.0
    paired: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    def margins(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Return the scores before the link, for inputs that have already been through the basis."""
        own = self.own
        new_actions = inputs.action_features.shape[0] - len(own)
        if new_actions > 0:
            own = np.pad(own, [(0, new_actions), (0, 0)])
        margins = products(_leading(inputs.x, own.shape[1]), own, actions)
        if len(self.crossed):
            margins += self._interactions(inputs, actions)
        if len(self.paired):
            margins += inputs.paired(actions) @ self.paired
        return margins

    def _interactions(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Return x·crossed·action_features[a], multiplied in the cheaper order."""
        x = _leading(inputs.x, len(self.crossed))
        action_features = inputs.action_features
        if _projects_actions_first(action_features, len(self.crossed), actions):
            return products(dense(x), action_features @ self.crossed.T, actions)
        projected: Floats = x @ self.crossed
        is_constant = action_features.shape[1] == 1
        return projected if is_constant else products(projected, action_features, actions)

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Score the actions, applying the basis and the link. A softmax is always over every action."""
        if self.basis is not None:
            inputs = replace(inputs, x=self.basis.expand(inputs.x))
        if self.link != "softmax":
            return self.apply_link(self.margins(inputs, actions))
        probabilities, _ = softmax(self.margins(inputs, None))
        if actions is not None:
            probabilities = np.take_along_axis(probabilities, actions, axis=1)
        return self.apply_link(probabilities)

    def apply_link(self, margins: Floats) -> Floats:
        """Turn margins into predictions on the rewards' scale. A softmax must have been taken already."""
        linked = sigmoid(margins) if self.link == "logistic" else margins
        return linked if (self.offset, self.span) == (0, 1) else self.offset + self.span * linked

    def record(self) -> dict[str, Any]:
        """Return the model as a policy file holds it."""
        return {"type": "linear", **to_record(self, basis=self.basis and self.basis.record())}

    @staticmethod
    def restore(record: Record) -> "Linear":
        """Read the model from a policy file."""
        basis = record["basis"] and restore_basis(record["basis"])
        return from_record(
            Linear, record, optional=("crossed", "link", "offset", "span", "paired"), basis=basis
        )


@dataclass(frozen=True)
class WeightLayout:
    """The layout of a `Linear`'s weights, which an optimiser sees as one vector.

    Attributes:
        action_features: The encoded actions, with shape (actions, action columns).
        own: The shape of `Linear.own`.
        crossed: The shape of `Linear.crossed`.
        paired: The length of `Linear.paired`.
    """

    action_features: Matrix
    own: tuple[int, int]
    crossed: tuple[int, int]
    paired: int

    @staticmethod
    def of(inputs: Inputs, shared: bool = False, rows: int = MOST_WEIGHTS) -> "WeightLayout":
        """Choose the fullest layout for these inputs that stays within the limits on weights.

        Args:
            inputs: Encoded rows, of which only the shapes matter.
            shared: Whether the context also has a main effect, common to all actions, as a reward does.
            rows: The number of rows that the weights will be fitted on.
        """
        context_columns = inputs.x.shape[1]
        actions, action_columns = inputs.action_features.shape
        has_action_features = action_columns > 1

        most_crossed = MOST_WEIGHTS
        if action_columns >= MANY_FEATURES:
            most_crossed = min(MOST_WEIGHTS, CROSSED_PER_ROW * rows)
        crossed_columns = 0
        if shared or has_action_features:
            crossed_columns = min(context_columns, max(most_crossed // action_columns, 1))

        if MOST_WEIGHTS // actions >= context_columns:
            own_columns = context_columns
        elif has_action_features:
            own_columns = 1
        else:
            own_columns = max(MOST_WEIGHTS // actions, 1)
        return WeightLayout(
            inputs.action_features,
            own=(actions, own_columns),
            crossed=(crossed_columns, action_columns),
            paired=inputs.pair_width,
        )

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.own[0] * self.own[1] + self.crossed[0] * self.crossed[1] + self.paired

    def unpack(self, weights: Floats) -> Linear:
        """Turn an optimiser's vector into a model."""
        ends = [self.own[0] * self.own[1], self.size - self.paired]
        own, crossed, paired = np.split(weights.astype(self.action_features.dtype), ends)
        return Linear(own.reshape(self.own), crossed.reshape(self.crossed), paired=paired)

    def pack(self, own: Floats, crossed: Floats, paired: Floats | float) -> Floats:
        """Join the three tables into an optimiser's vector, broadcasting each to its shape."""
        tables = zip((own, crossed, paired), (self.own, self.crossed, (self.paired,)), strict=True)
        return np.concatenate([np.broadcast_to(table, shape).ravel() for table, shape in tables], dtype=float)

    def gradient(self, inputs: Inputs, actions: Ints | None, gradient: Floats) -> Floats:
        """Turn an objective's gradient in the margins into its gradient in the packed weights.

        `gradient` has the shape of the margins of `actions`, and must be 0 at their padding.
        """
        by_action = gradient
        if actions is not None:
            starts = np.arange(0, actions.size + 1, actions.shape[1])
            by_action = scipy.sparse.csr_array(
                (gradient.ravel(), actions.clip(min=0).ravel(), starts), (len(actions), self.own[0])
            )
        own = weighted_sums(by_action, _leading(inputs.x, self.own[1]))
        crossed = np.zeros(self.crossed)
        if self.crossed[0]:
            x = _leading(inputs.x, self.crossed[0])
            if _projects_actions_first(inputs.action_features, self.crossed[0], actions):
                crossed = (inputs.action_features.T @ (by_action.T @ dense(x))).T
            else:
                crossed = dense(x.T @ (by_action @ inputs.action_features))
        paired = np.tensordot(gradient, inputs.paired(actions)) if self.paired else 0.0
        return self.pack(own, crossed, paired)

    def design(self, inputs: Inputs, action: Ints) -> Floats:
        """Return the design matrix for one action in each row, with shape (rows, weights).

        Its product with the packed weights is the margins.
        """
        x = dense(inputs.x)
        rows = len(inputs)
        own = np.zeros((rows, *self.own))
        own[np.arange(rows), action] = x[:, : self.own[1]]
        crossed = x[:, : self.crossed[0], None] * dense(inputs.action_features[action])[:, None]
        parts = [own, crossed]
        if self.paired:
            parts.append(inputs.paired(action[:, None]))
        return np.hstack([part.reshape(rows, -1) for part in parts])

    def curvature(self, inputs: Inputs, actions: Ints | None, weights: Floats) -> Floats:
        """Return the diagonal of the Hessian of Σ weights · margins² / 2, packed like the model's weights."""
        squares = Inputs(
            x=inputs.x * inputs.x,
            action_features=inputs.action_features * inputs.action_features,
            pairs=None if inputs.pairs is None else inputs.pairs * inputs.pairs,
        )
        return self.gradient(squares, actions, weights)


def per_action(amounts: Floats) -> Linear:
    """Return a model that scores each action by its own amount, whatever the context."""
    return Linear(amounts[:, None])
