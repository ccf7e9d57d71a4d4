"""A scorer gives a number to each context and action. Reward models and policies are both made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix


class Scorer(Protocol):
    def scores(self, x: Matrix, traits: Matrix, actions: Ints | None) -> Floats:
        """One score for each entry of `actions` (rows × offers), or for every action if that is None.

        `traits` has a row for each action, and may have more than when the scorer was fitted.
        The score of the padding code -1 means nothing.
        """

    def record(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Blend:
    """A weighted sum of scorers."""

    parts: Sequence[Scorer]
    weights: Sequence[float]

    def scores(self, x: Matrix, traits: Matrix, actions: Ints | None) -> Floats:
        total = self.parts[0].scores(x, traits, actions) * self.weights[0]
        for part, weight in zip(self.parts[1:], self.weights[1:], strict=True):
            total += weight * part.scores(x, traits, actions)
        return total

    def record(self) -> dict[str, Any]:
        return {
            "type": "blend",
            "parts": [part.record() for part in self.parts],
            "weights": list(self.weights),
        }


def softmax(scores: Floats) -> Floats:
    """Along each row; -inf gives 0."""
    chances = scores - scores.max(axis=1, keepdims=True)
    np.exp(chances, out=chances)
    chances /= chances.sum(axis=1, keepdims=True)
    return np.asarray(chances)


def sigmoid(z: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * z))


def softplus(z: Floats) -> Floats:
    """log(1 + exp(z)), several times faster than `np.logaddexp`."""
    return np.asarray(np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))))
