"""Map any rewards to the range from 0 to 1, so that one logistic model serves clicks, money and ratings."""

from dataclasses import dataclass

import numpy as np

from offpolicy.data.arrays import Floats

STRAYS = 2
"""The number of rewards at each end that do not set the range, since they may be mistakes."""
REACH = 10.0
"""A reward counts as at most this many ranges beyond the range."""
MOST_GROWTH = 2.0
"""A scale no longer fits once rewards reach this many ranges beyond it."""


@dataclass(frozen=True)
class RewardScale:
    """The rewards that count as 0 and as 1. Only the mean rewards need to lie between them.

    Attributes:
        low: The reward that counts as 0.
        high: The reward that counts as 1. It equals `low` if all rewards so far were the same.
        is_binary: Whether every reward was one of the two.
    """

    low: float
    high: float
    is_binary: bool

    @staticmethod
    def of(rewards: Floats) -> "RewardScale":
        """Fit the scale to some rewards."""
        ordered = np.sort(rewards)
        strays = min(STRAYS, len(ordered) // 10)
        low, high = ordered[strays], ordered[-1 - strays]
        if low == high:
            low, high = ordered[0], ordered[-1]
        return RewardScale(float(low), float(high), bool(np.isin(rewards, (low, high)).all()))

    def __call__(self, rewards: Floats) -> Floats:
        """Return the rewards on this scale."""
        return np.asarray(((rewards - self.low) / (self.high - self.low or 1)).clip(-REACH, 1 + REACH))

    def fits(self, rewards: Floats) -> bool:
        """Say whether these later rewards can still be learned on this scale."""
        if self.low == self.high:
            return bool((rewards == self.low).all())
        targets = self(rewards)
        is_far = (targets < -MOST_GROWTH) | (targets > 1 + MOST_GROWTH)
        is_outside = (targets < 0) | (targets > 1)
        is_unusual = ~np.isin(targets, (0, 1))
        is_still_binary = not self.is_binary or is_unusual.sum() <= STRAYS
        return bool(
            is_still_binary and is_far.sum() <= STRAYS and is_outside.sum() <= STRAYS + len(targets) / 20
        )
