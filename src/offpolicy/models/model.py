"""A model scores encoded contexts and actions. Reward models and policies are both made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from offpolicy.data.arrays import Floats, Ints, Matrix


class Model(Protocol):
    def scores(self, x: Matrix, action_features: Matrix, actions: Ints | None) -> Floats:
        """One score for each entry of `actions` (rows × offers), or for every action if that is None.

        `action_features` has a row for each action, and may have more than when the model was fitted.
        The score of the padding code -1 means nothing.
        """

    def record(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Blend:
    """A weighted sum of models."""

    parts: Sequence[Model]
    weights: Sequence[float]

    def scores(self, x: Matrix, action_features: Matrix, actions: Ints | None) -> Floats:
        total = self.parts[0].scores(x, action_features, actions) * self.weights[0]
        for part, weight in zip(self.parts[1:], self.weights[1:], strict=True):
            total += weight * part.scores(x, action_features, actions)
        return total

    def record(self) -> dict[str, Any]:
        return {
            "type": "blend",
            "parts": [part.record() for part in self.parts],
            "weights": list(self.weights),
        }
