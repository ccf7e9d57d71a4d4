"""A model scores encoded contexts and actions. Reward models and policies are both made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, Matrix

WHOLE_TABLE = 12
"""Working on every action is faster than gathering some, until it does this many times too much."""


@dataclass(frozen=True)
class Inputs:
    """All that a model sees of some rows."""

    x: Matrix
    """The contexts. The first column is a constant."""
    action_features: Matrix
    """A row for each action; there may be more actions than when the model was fitted."""
    pairs: Matrix | None = None
    """Sparse, with one run of columns for each action: the features of a row and an action together."""

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __getitem__(self, rows: Index) -> "Inputs":
        return Inputs(self.x[rows], self.action_features, None if self.pairs is None else self.pairs[rows])

    @property
    def pair_width(self) -> int:
        return 0 if self.pairs is None else int(self.pairs.shape[1] // self.action_features.shape[0])

    def paired(self, actions: Ints | None) -> Floats:
        """Rows × offers × the features of the pair."""
        assert self.pairs is not None
        count, width, rows = self.action_features.shape[0], self.pair_width, np.arange(len(self))
        if actions is None or count <= WHOLE_TABLE * actions.shape[1]:
            table = np.asarray(self.pairs.toarray()).reshape(len(self), count, width)
            return table if actions is None else table[rows[:, None], actions]
        columns = actions.clip(min=0)[..., None] * width + np.arange(width)
        if not columns.size:
            return np.zeros(columns.shape, self.pairs.dtype)
        return np.asarray(self.pairs[np.repeat(rows, columns[0].size), columns.ravel()]).reshape(
            columns.shape
        )


class Model(Protocol):
    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """One score for each entry of `actions` (rows × offers), or for every action if that is None.

        The score of the padding code -1 means nothing.
        """

    def record(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Blend:
    """A weighted sum of models."""

    parts: Sequence[Model]
    weights: Sequence[float]

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        total = self.parts[0].scores(inputs, actions) * self.weights[0]
        for part, weight in zip(self.parts[1:], self.weights[1:], strict=True):
            total += weight * part.scores(inputs, actions)
        return total

    def record(self) -> dict[str, Any]:
        return {
            "type": "blend",
            "parts": [part.record() for part in self.parts],
            "weights": list(self.weights),
        }


@dataclass(frozen=True)
class Reranked:
    """One model's first choice, and below it the other actions in the order of their rewards.

    A search for value teaches a policy nothing about the actions that it never takes.
    """

    policy: Model
    rewards: Model

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        own, rewards = self.policy.scores(inputs, None), self.rewards.scores(inputs, None)
        first = np.arange(len(own)), own.argmax(axis=1)
        best, own[first], rewards[first] = own[first], -np.inf, -np.inf
        scores = rewards + (own.max(axis=1) - rewards.max(axis=1))[:, None]
        scores[first] = best
        return scores if actions is None else np.take_along_axis(scores, actions, axis=1)

    def record(self) -> dict[str, Any]:
        return {"type": "reranked", "policy": self.policy.record(), "rewards": self.rewards.record()}
