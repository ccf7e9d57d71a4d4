"""A model scores encoded contexts and actions. Reward models and policies are both made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from offpolicy.data.arrays import Floats, Index, Ints, Matrix

WHOLE_TABLE = 12
"""Working on every action is faster than gathering some, unless there are this many times more of them."""


@dataclass(frozen=True)
class Inputs:
    """All that a model sees of some rows.

    Attributes:
        x: The encoded contexts, with shape (rows, context columns). The first column is a constant.
        action_features: The encoded actions, with shape (actions, action columns). There may be more
            actions than when the model was fitted.
        pairs: The per-action features, which belong to a row and an action together. It is sparse, with
            shape (rows, actions × `pair_width`): one run of columns for each action.
    """

    x: Matrix
    action_features: Matrix
    pairs: Matrix | None = None

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def __getitem__(self, rows: Index) -> "Inputs":
        return Inputs(self.x[rows], self.action_features, None if self.pairs is None else self.pairs[rows])

    @property
    def pair_width(self) -> int:
        """The number of per-action columns that each action has."""
        return 0 if self.pairs is None else int(self.pairs.shape[1] // self.action_features.shape[0])

    def paired(self, actions: Ints | None) -> Floats:
        """Return the per-action features of these actions in each row, or of every action for None.

        The result is dense, with shape (rows, actions asked for, `pair_width`).
        """
        assert self.pairs is not None
        action_count = self.action_features.shape[0]
        width = self.pair_width
        rows = np.arange(len(self))
        if actions is None or action_count <= WHOLE_TABLE * actions.shape[1]:
            table = np.asarray(self.pairs.toarray()).reshape(len(self), action_count, width)
            return table if actions is None else table[rows[:, None], actions]
        columns = actions.clip(min=0)[..., None] * width + np.arange(width)
        if not columns.size:
            return np.zeros(columns.shape, self.pairs.dtype)
        values = self.pairs[np.repeat(rows, columns[0].size), columns.ravel()]
        return np.asarray(values).reshape(columns.shape)


class Model(Protocol):
    """A function from a context and an action to a score: an expected reward, or a policy's log-odds."""

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Score some actions in each row.

        Args:
            inputs: The encoded rows.
            actions: The codes of the actions to score, with shape (rows, eligible actions), or None for
                every action. The score of the padding code -1 means nothing.

        Returns:
            The scores, with the shape of `actions`, or else (rows, actions).
        """

    def record(self) -> dict[str, Any]:
        """Return the model as a policy file holds it. The key `type` names its class."""


@dataclass(frozen=True)
class Blend:
    """A weighted sum of models."""

    parts: Sequence[Model]
    weights: Sequence[float]

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Return the weighted sum of the parts' scores."""
        total = self.parts[0].scores(inputs, actions) * self.weights[0]
        for part, weight in zip(self.parts[1:], self.weights[1:], strict=True):
            total += weight * part.scores(inputs, actions)
        return total

    def record(self) -> dict[str, Any]:
        """Return the blend and its parts as a policy file holds them."""
        return {
            "type": "blend",
            "parts": [part.record() for part in self.parts],
            "weights": list(self.weights),
        }


@dataclass(frozen=True)
class Reranked:
    """A policy's first choice, and below it the other actions in the order of their predicted rewards.

    Maximising value teaches a policy nothing about the actions that it never takes, so its own order of
    those is arbitrary.
    """

    policy: Model
    rewards: Model

    def scores(self, inputs: Inputs, actions: Ints | None) -> Floats:
        """Keep the policy's best score, and shift the others' rewards to start at its second best."""
        policy_scores = self.policy.scores(inputs, None)
        rewards = self.rewards.scores(inputs, None)
        first_choice = np.arange(len(policy_scores)), policy_scores.argmax(axis=1)
        best_score = policy_scores[first_choice]
        policy_scores[first_choice] = -np.inf
        rewards[first_choice] = -np.inf
        scores = rewards + (policy_scores.max(axis=1) - rewards.max(axis=1))[:, None]
        scores[first_choice] = best_score
        return scores if actions is None else np.take_along_axis(scores, actions, axis=1)

    def record(self) -> dict[str, Any]:
        """Return both models as a policy file holds them."""
        return {"type": "reranked", "policy": self.policy.record(), "rewards": self.rewards.record()}
