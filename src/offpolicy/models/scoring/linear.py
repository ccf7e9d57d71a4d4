"""The linear score x·own[a] + x·crossed·action_features[a] + pairs[a]·paired, and its gradient."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import scipy

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import UNPACKED_PRODUCT, Floats, Ints, Matrix, blocks, dense, is_sparse, sigmoid
from offpolicy.models.scoring.basis import Basis, restore_basis
from offpolicy.models.scoring.model import WHOLE_TABLE, Inputs

Link = Literal["identity", "logistic", "softmax"]
MOST_WEIGHTS = 1_000_000
"""In each of the two tables. Past it, only the leading columns of a context get weights there."""
MANY_FEATURES, CROSSED_PER_ROW = 500, 5
"""So many features of actions are words, and a log can settle only this many crossed weights for each row."""
THIN_ACTIONS, THIN_COLUMNS = 16, range(32, 1025)


def _leading(x: Matrix, count: int) -> Matrix:
    return x if count == x.shape[1] else x[:, :count]


def _thin_runs(x: Matrix, actions: int) -> list[slice] | None:
    """Runs of rows for a product of many columns and few actions.

    BLAS repacks the operands of a large product, which for a thin one is half of the work.
    """
    thin = isinstance(x, np.ndarray) and len(x) and actions <= THIN_ACTIONS and x.shape[1] in THIN_COLUMNS
    return list(blocks(len(x), x.shape[1] * actions, UNPACKED_PRODUCT)) if thin else None


def _is_mostly_scored(action_features: Matrix, columns: int, actions: Ints | None) -> bool:
    """Whether it pays to turn every action's words into a few weights, before meeting the rows."""
    if isinstance(action_features, np.ndarray) or columns > THIN_ACTIONS * 2:
        return False
    return actions is None or 4 * actions.size >= action_features.shape[0]


def products(left: Matrix, right: Matrix, actions: Ints | None) -> Floats:
    """left[i] · right[actions[i, j]], or left[i] · right[j] for every j."""
    if actions is None:
        # Column-major, so that sums over a few actions run along whole columns.
        if isinstance(right, np.ndarray) and (runs := _thin_runs(left, len(right))):
            columns = np.ascontiguousarray(right.T)
            return np.asfortranarray(np.concatenate([left[rows] @ columns for rows in runs]))
        return dense(right @ left.T).T
    if right.shape[0] <= WHOLE_TABLE * actions.shape[1]:
        return np.take_along_axis(products(left, right, None), actions, axis=1)
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return np.asarray(np.einsum("nd,nmd->nm", left, right.take(actions, axis=0)))
    owners, flat = np.repeat(np.arange(len(actions)), actions.shape[1]), actions.ravel()
    thin, table, rows = (left[owners], right, flat) if is_sparse(left) else (right[flat], left, owners)
    entry = np.repeat(np.arange(len(flat)), np.diff(thin.indptr))
    terms = thin.data * table[rows[entry], thin.indices]
    return np.bincount(entry, terms, len(flat)).reshape(actions.shape).astype(terms.dtype)


def weighted_sums(weights: Matrix, x: Matrix) -> Floats:
    """Σ weights[i, j] · x[i], for every j."""
    if isinstance(weights, np.ndarray) and (runs := _thin_runs(x, weights.shape[1])):
        return np.asarray(np.sum([weights[rows].T @ x[rows] for rows in runs], axis=0))
    return dense(weights.T @ x)


@dataclass(frozen=True)
class Linear:
    own: Floats
    """Actions × leading context columns."""
    crossed: Floats = field(default_factory=lambda: np.zeros((0, 1), np.float32))
    """Leading context columns × action features."""
    basis: Basis | None = None
    link: Link = "identity"
    offset: float = 0.0
    span: float = 1.0
    paired: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """For the features of the pair; all actions share them."""

    def margins(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Before the link, and with the basis already applied."""
        own, x, action_features = self.own, inputs.x, inputs.action_features
        if action_features.shape[0] > len(own):
            own = np.pad(own, [(0, action_features.shape[0] - len(own)), (0, 0)])
        z = products(_leading(x, own.shape[1]), own, actions)
        if len(self.crossed) and _is_mostly_scored(action_features, len(self.crossed), actions):
            z += products(dense(_leading(x, len(self.crossed))), action_features @ self.crossed.T, actions)
        elif len(self.crossed):
            taste = _leading(x, len(self.crossed)) @ self.crossed
            z += taste if action_features.shape[1] == 1 else products(taste, action_features, actions)
        if len(self.paired):
            z += inputs.paired(actions) @ self.paired
        return z

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        inputs = inputs if self.basis is None else replace(inputs, x=self.basis.expand(inputs.x))
        if self.link == "softmax":
            z = softmax(self.margins(inputs, None))[0]
            return self.linked(z if actions is None else np.take_along_axis(z, actions, axis=1))
        return self.linked(self.margins(inputs, actions))

    def linked(self, z: Floats) -> Floats:
        z = sigmoid(z) if self.link == "logistic" else z
        return z if (self.offset, self.span) == (0, 1) else self.offset + self.span * z

    def record(self) -> dict[str, Any]:
        return {"type": "linear", **vars(self), "basis": self.basis and self.basis.record()}

    @staticmethod
    def restore(record: Mapping[str, Any]) -> "Linear":
        parts = {name: part for name, part in record.items() if name != "type"}
        parts["basis"] = record["basis"] and restore_basis(record["basis"])
        return Linear(**parts)


@dataclass(frozen=True)
class Form:
    """The shape of a `Linear`, whose weights an optimiser sees as one vector."""

    action_features: Matrix
    own: tuple[int, int]
    crossed: tuple[int, int]
    paired: int

    @staticmethod
    def of(inputs: Inputs, shared: bool = False, rows: int = MOST_WEIGHTS) -> "Form":
        """With `shared`, the context also has an effect common to all actions, as a reward does."""
        columns, (actions, features) = inputs.x.shape[1], inputs.action_features.shape
        settled = MOST_WEIGHTS if features < MANY_FEATURES else min(MOST_WEIGHTS, CROSSED_PER_ROW * rows)
        crossed = min(columns, max(settled // features, 1)) if shared or features > 1 else 0
        fits = MOST_WEIGHTS // actions >= columns
        own = columns if fits else 1 if features > 1 else max(MOST_WEIGHTS // actions, 1)
        return Form(inputs.action_features, (actions, own), (crossed, features), inputs.pair_width)

    @property
    def size(self) -> int:
        return self.own[0] * self.own[1] + self.crossed[0] * self.crossed[1] + self.paired

    def unpack(self, weights: Floats) -> Linear:
        ends = [self.own[0] * self.own[1], self.size - self.paired]
        own, crossed, paired = np.split(weights.astype(self.action_features.dtype), ends)
        return Linear(own.reshape(self.own), crossed.reshape(self.crossed), paired=paired)

    def pack(self, own: Floats, crossed: Floats, paired: Floats | float) -> Floats:
        tables = zip((own, crossed, paired), (self.own, self.crossed, (self.paired,)), strict=True)
        return np.concatenate([np.broadcast_to(table, shape).ravel() for table, shape in tables], dtype=float)

    def gradient(self, inputs: Inputs, actions: Ints | None, gradient: Floats) -> Floats:
        """Of Σ slopes · margins. Padding has a slope of 0."""
        x, pull = inputs.x, gradient
        if actions is not None:
            starts = np.arange(0, actions.size + 1, actions.shape[1])
            pull = scipy.sparse.csr_array(
                (gradient.ravel(), actions.clip(min=0).ravel(), starts), (len(actions), self.own[0])
            )
        own = weighted_sums(pull, _leading(x, self.own[1]))
        crossed = np.zeros(self.crossed)
        if self.crossed[0] and _is_mostly_scored(inputs.action_features, self.crossed[0], actions):
            crossed = (inputs.action_features.T @ (pull.T @ dense(_leading(x, self.crossed[0])))).T
        elif self.crossed[0]:
            crossed = dense(_leading(x, self.crossed[0]).T @ (pull @ inputs.action_features))
        paired = np.tensordot(gradient, inputs.paired(actions)) if self.paired else 0.0
        return self.pack(own, crossed, paired)

    def design(self, inputs: Inputs, action: Ints) -> Floats:
        """Rows × weights, for one action in each row: its product with the weights is the margins."""
        x, rows = dense(inputs.x), np.arange(len(inputs))
        own = np.zeros((len(rows), *self.own))
        own[rows, action] = x[:, : self.own[1]]
        crossed = x[:, : self.crossed[0], None] * dense(inputs.action_features[action])[:, None]
        parts = [own, crossed, *([inputs.paired(action[:, None])] if self.paired else [])]
        return np.hstack([part.reshape(len(rows), -1) for part in parts])

    def curvature(self, inputs: Inputs, actions: Ints | None, weights: Floats) -> Floats:
        """The diagonal of the Hessian of Σ weights · margins² / 2."""
        squares = Inputs(*(None if part is None else part * part for part in vars(inputs).values()))
        return self.gradient(squares, actions, weights)


def per_action(amounts: Floats) -> Linear:
    """Scores each action by its own amount, whatever the context."""
    return Linear(amounts[:, None])
