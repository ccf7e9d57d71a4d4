"""A normal curve around a best amount, which a reward model or the user's own model names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from offpolicy.actions.amounts import STEPS, Amount, with_points_taken
from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.own import OwnScorer
from offpolicy.policies.scorer import Scorer, Scoring

PLACES = np.arange(1, 4 * STEPS) / 4
"""At which the best amount is looked for, in steps."""


@cache
def _smoother(smoothing: float, first: int, last: int) -> tuple[Floats, Floats]:
    """Some places, and the weight of each step in a local straight line there.

    A local mean would pull the best amount towards the ends of the range.
    """
    places = PLACES[(first <= PLACES) & (last + 1 >= PLACES)]
    gaps = np.arange(STEPS)[:, None] + 0.5 - places
    near = np.exp(-((gaps / (smoothing * STEPS)) ** 2) / 2)
    near[:first], near[last + 1 :] = 0, 0
    weights = near * ((near * gaps**2).sum(axis=0) + 1e-9 - gaps * (near * gaps).sum(axis=0))
    return places, weights / weights.sum(axis=0)


def best_scores(rewards: Floats, smoothing: float, width: float, first: int, last: int) -> Floats:
    """Return the scores of a normal curve around each row's best amount, or of a point that earns more.

    The steps' rewards are smoothed over a share of the range, between the first and last step logged.
    """
    places, weights = _smoother(smoothing, first, last)
    smoothed, of_points = rewards[:, :STEPS] @ weights, rewards[:, STEPS:]
    scores = Amount.around(places[smoothed.argmax(axis=1)], width)
    point = np.column_stack([smoothed.max(axis=1), of_points]).argmax(axis=1) - 1
    return with_points_taken(scores, point, of_points.shape[1])


@dataclass(frozen=True, eq=False)
class AmountScorer(Scorer):
    rewards: FeatureScorer
    smoothing: float
    width: float
    """Of the draws. Both are shares of the range."""
    first: int
    last: int

    @property
    def actions(self) -> Vocabulary:
        return self.rewards.actions

    def prepare(self, contexts: Contexts) -> Scoring:
        rewards = self.rewards.prepare(contexts).score
        return Scoring(
            self.actions,
            lambda rows, _: best_scores(
                rewards(rows, None), self.smoothing, self.width, self.first, self.last
            ),
        )

    def drift(self, contexts: Contexts) -> dict[str, str]:
        return self.rewards.drift(contexts)

    def record(self) -> dict[str, Any]:
        return {**vars(self), "type": "amounts", "rewards": self.rewards.record()}

    @staticmethod
    def restore(record: Mapping[str, Any], space: ActionSpace) -> "AmountScorer":
        shape = float(record["smoothing"]), float(record["width"]), int(record["first"]), int(record["last"])
        return AmountScorer(FeatureScorer.restore(record["rewards"], space), *shape)


@dataclass(frozen=True, eq=False)
class OwnAmounts(Scorer):
    own: OwnScorer
    space: Amount

    @property
    def actions(self) -> Vocabulary:
        return self.space.vocabulary

    def prepare(self, contexts: Contexts) -> Scoring:
        amounts = self.own.amounts(contexts)
        places = self.space.places(amounts)
        self.own.fail(
            contexts, np.isnan(places), f"returned no amount from {self.space.low:g} to {self.space.high:g}"
        )
        return Scoring(self.actions, lambda rows, _: self.space.scores_of_rule(amounts[rows]))
