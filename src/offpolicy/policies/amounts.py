"""Scorers of amounts: a normal density around a best amount, which a reward model or the user's names."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from offpolicy.actions.amounts import STEPS, Amount, with_points_taken
from offpolicy.actions.base import ActionSpace
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.rows import Contexts
from offpolicy.models.scoring.records import Record, from_record, to_record
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.own import OwnScorer
from offpolicy.policies.scorer import Scorer, Scoring

CANDIDATES = np.arange(1, 4 * STEPS) / 4
"""The amounts among which the best is looked for, in steps from the low end of the range."""


@cache
def _smoother(smoothing: float, first: int, last: int) -> tuple[Floats, Floats]:
    """Return the candidates from step `first` to step `last`, and the weights of a local linear regression.

    The weights have shape (steps, candidates), and a Gaussian kernel. A local mean would pull the best amount
    towards the ends of the range.
    """
    candidates = CANDIDATES[(first <= CANDIDATES) & (last + 1 >= CANDIDATES)]
    distances = np.arange(STEPS)[:, None] + 0.5 - candidates
    kernel = np.exp(-((distances / (smoothing * STEPS)) ** 2) / 2)
    kernel[:first] = 0
    kernel[last + 1 :] = 0
    first_moment = (kernel * distances).sum(axis=0)
    second_moment = (kernel * distances**2).sum(axis=0)
    weights = kernel * (second_moment + 1e-9 - distances * first_moment)
    return candidates, weights / weights.sum(axis=0)


def best_scores(rewards: Floats, smoothing: float, width: float, first: int, last: int) -> Floats:
    """Return the scores of a normal density around each row's best amount, or of a point that earns more.

    Args:
        rewards: The predicted reward of each step and then of each point, with shape (rows, entries).
        smoothing: The bandwidth with which the steps' rewards are smoothed, as a share of the range.
        width: The standard deviation of the density, as a share of the range.
        first: The lowest step that was logged.
        last: The highest step that was logged.
    """
    candidates, weights = _smoother(smoothing, first, last)
    smoothed = rewards[:, :STEPS] @ weights
    point_rewards = rewards[:, STEPS:]
    scores = Amount.around(candidates[smoothed.argmax(axis=1)], width)
    best_point = np.column_stack([smoothed.max(axis=1), point_rewards]).argmax(axis=1) - 1  # -1 for none
    return with_points_taken(scores, best_point, point_rewards.shape[1])


@dataclass(frozen=True, eq=False)
class AmountScorer(Scorer):
    """Draws amounts around the one that a reward model expects most of.

    Attributes:
        rewards: Predicts the reward of each step and point.
        smoothing: The bandwidth with which the steps' rewards are smoothed, as a share of the range.
        width: The standard deviation of the draws, as a share of the range.
        first: The lowest step that was logged.
        last: The highest step that was logged.
    """

    rewards: FeatureScorer
    smoothing: float
    width: float
    first: int
    last: int
    is_density = True

    @property
    def actions(self) -> Vocabulary:
        """The steps of the range, and then any points."""
        return self.rewards.actions

    def prepare(self, contexts: Contexts) -> Scoring:
        """Encode the contexts for the reward model."""
        predict_rewards = self.rewards.prepare(contexts).score

        def score(rows: Ints, eligible: Ints | None) -> Floats:
            return best_scores(predict_rewards(rows, None), self.smoothing, self.width, self.first, self.last)

        return Scoring(self.actions, score)

    def drift(self, contexts: Contexts) -> dict[str, str]:
        """Report the reward model's features that have changed."""
        return self.rewards.drift(contexts)

    def record(self) -> dict[str, Any]:
        """Return the scorer as a policy file holds it."""
        return {**to_record(self, rewards=self.rewards.record()), "type": "amounts"}

    @staticmethod
    def restore(record: Record, space: ActionSpace) -> "AmountScorer":
        """Read the scorer from a policy file."""
        return from_record(AmountScorer, record, rewards=FeatureScorer.restore(record["rewards"], space))


@dataclass(frozen=True, eq=False)
class OwnAmountScorer(Scorer):
    """A model of the user's own that names one amount, which is smoothed into a narrow density.

    Attributes:
        own: The user's model.
        space: The range that its amounts must be in.
    """

    own: OwnScorer
    space: Amount

    @property
    def actions(self) -> Vocabulary:
        """The steps of the range, and then any points."""
        return self.space.vocabulary

    def prepare(self, contexts: Contexts) -> Scoring:
        """Call the user's model on the whole batch, and refuse an amount outside the range."""
        amounts = self.own.amounts(contexts)
        is_outside = np.isnan(self.space.places(amounts))
        self.own.fail(
            contexts, is_outside, f"returned no amount from {self.space.low:g} to {self.space.high:g}"
        )
        return Scoring(self.actions, lambda rows, _: self.space.scores_of_rule(amounts[rows]))
