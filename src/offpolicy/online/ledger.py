"""What a loop has earned beside its baseline, as sums over the settled decisions.

A decision with the propensity p and the reward r, to whose action the baseline gives the probability b,
gains (1 - b / p)(r - c) over the baseline. Here c is the mean of the earlier rewards. The gain's expectation
is the loop's mean reward less the baseline's, whatever the loop has learned and whatever its share is.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.evaluation.intervals.confidence import sequence_critical_value

ERROR_RATE = 0.05
"""The probability that the lift's interval misses the truth at any look."""
LEAST_ROWS = 100
"""The fewest settled decisions that give an interval."""
HALF_LIVES = (1_000, 4_000, 20_000, 200_000)
"""The numbers of decisions over which the learner's recent lift is measured."""


@dataclass(frozen=True)
class Sums:
    """Sums over some decisions, each of which has a weight.

    Attributes:
        rows: The sum of the weights.
        reward: That of the rewards.
        negative: That of the sizes of the rewards below 0.
        deviations: That of (r - c)².
        gain: That of the gains.
        squared_gains: That of the squares of the weighted gains.
        squared_weights: That of the squares of the weighted (1 - b / p).
        share: That of the learner's shares.
        stake: That of |r| × max(b / p - 1, 0): what the baseline would have earned by the choices that the
            learner took from it.
    """

    rows: float = 0.0
    reward: float = 0.0
    negative: float = 0.0
    deviations: float = 0.0
    gain: float = 0.0
    squared_gains: float = 0.0
    squared_weights: float = 0.0
    share: float = 0.0
    stake: float = 0.0

    def plus(self, fade: float, weights: Floats, terms: "_Terms") -> "Sums":
        """Return these sums with their weights times `fade`, and some later decisions added."""
        gains = weights * terms.ratios * terms.deviations
        return Sums(
            rows=fade * self.rows + float(weights.sum()),
            reward=fade * self.reward + float(weights @ terms.rewards),
            negative=fade * self.negative - float(weights @ terms.rewards.clip(max=0)),
            deviations=fade * self.deviations + float(weights @ terms.deviations**2),
            gain=fade * self.gain + float(gains.sum()),
            squared_gains=fade**2 * self.squared_gains + float(gains @ gains),
            squared_weights=fade**2 * self.squared_weights + float(((weights * terms.ratios) ** 2).sum()),
            share=fade * self.share + float(weights @ terms.shares),
            stake=fade * self.stake - float(weights @ (terms.ratios.clip(max=0) * np.abs(terms.rewards))),
        )

    @property
    def variance(self) -> float:
        """The variance of `gain`. It is at least what it would be if rewards did not depend on actions.

        Where rewards are rare, the few decisions with a large weight may have had none yet.
        """
        return max(self.squared_gains, self.squared_weights * self.deviations / (self.rows or 1))


@dataclass(frozen=True)
class _Terms:
    """The rewards, their deviations r - c, the ratios 1 - b / p, and the shares of some decisions."""

    rewards: Floats
    deviations: Floats
    ratios: Floats
    shares: Floats


@dataclass(frozen=True)
class Ledger:
    """The account of a loop against one baseline.

    Attributes:
        total: The sums over all settled decisions.
        recent: The sums that fade by each of the `HALF_LIVES`. There a decision's weight is also times
            1 - share, so that `gain / share` is the learner's own lift, with precision weights.
        largest_ratio: The largest size of 1 - b / p.
        largest_deviation: The largest size of r - c.
    """

    total: Sums = Sums()
    recent: list[Sums] = field(default_factory=lambda: [Sums()] * len(HALF_LIVES))
    largest_ratio: float = 0.0
    largest_deviation: float = 0.0

    @staticmethod
    def restore(record: dict[str, Any]) -> "Ledger":
        """Build a ledger from its fields, as JSON gave them back."""
        sums: dict[str, Any] = {
            "total": Sums(**record["total"]),
            "recent": [Sums(**part) for part in record["recent"]],
        }
        return Ledger(**record | sums)

    def plus(self, rewards: Floats, propensities: Floats, baseline: Floats, shares: Floats) -> "Ledger":
        """Return the ledger with some further decisions, oldest first."""
        count = len(rewards)
        if not count:
            return self
        earlier_rows = self.total.rows + np.arange(count)
        earlier_rewards = self.total.reward + np.append(0, np.cumsum(rewards[:-1]))
        centres = np.where(earlier_rows > 0, earlier_rewards / earlier_rows.clip(min=1), rewards)
        terms = _Terms(rewards, rewards - centres, 1 - baseline / propensities, shares)
        ages = np.arange(count)[::-1]
        recent = [
            sums.plus(0.5 ** (count / half_life), 0.5 ** (ages / half_life) * (1 - shares), terms)
            for sums, half_life in zip(self.recent, HALF_LIVES, strict=True)
        ]
        return replace(
            self,
            total=self.total.plus(1.0, np.ones(count), terms),
            recent=recent,
            largest_ratio=max(self.largest_ratio, float(np.abs(terms.ratios).max())),
            largest_deviation=max(self.largest_deviation, float(np.abs(terms.deviations).max())),
        )

    @property
    def lift(self) -> float | None:
        """The loop's mean reward less what the baseline's would have been, over all settled decisions."""
        return self.total.gain / self.total.rows if self.total.rows else None

    @property
    def gain_error(self) -> float:
        """The standard error of the total gain, with room for one more decision as extreme as any so far."""
        return float(np.sqrt(self.total.variance + (self.largest_ratio * self.largest_deviation) ** 2))

    @property
    def lift_interval(self) -> tuple[float, float] | None:
        """A confidence sequence for the lift, or None until enough rewards have come and differ."""
        if self.lift is None or self.total.rows < LEAST_ROWS or not self.largest_deviation:
            return None
        half_width = sequence_critical_value(self.total.rows, ERROR_RATE) * self.gain_error / self.total.rows
        return self.lift - half_width, self.lift + half_width
