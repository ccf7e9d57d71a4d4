"""Rewards with a tail so heavy that most of its mean is in rewards that a log has yet to see."""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import hash_ids
from offpolicy.evaluation.sums import Extreme, Sums
from offpolicy.logs.batches.rows import Rows

LEAST_TAIL, MOST_TAIL, TAIL_SHARE = 10, 100, 0.2
"""An action's tail is this share of its rewards above the median, within these counts."""
LOG_TAIL_SHARE = 0.05
TRIED_ACTIONS = 5
LEAST_INDEX, SHARED_INDEX, NO_VARIANCE = 1.2, 1.4, 2.0
"""Indices of a Pareto tail. The first keeps a fitted tail's mean finite. A tail that all actions share
flatters none of them, so it counts only below the second. One action's own counts below the third."""
HEAVIER = 1.6
"""An action's tail is its own if another's index is this many times as large."""


@dataclass(frozen=True)
class Tail:
    """A Pareto tail, fitted to the greatest of some values."""

    index: float
    once_in_a_log: float

    @staticmethod
    def of(greatest: Floats, growth: float) -> "Tail | None":
        """Fit Hill's (1975) index to values in rising order. The log is `growth` times their sample."""
        if len(greatest) < LEAST_TAIL:
            return None
        index = max(1 / (np.log(greatest[1:] / greatest[0]).mean() + 1e-9), LEAST_INDEX)
        return Tail(index, float(greatest[0] * (growth * len(greatest)) ** (1 / index)))

    @property
    def unseen_mean(self) -> float:
        """Return the mean of the values beyond the one that comes once in a log."""
        return self.once_in_a_log * self.index / (self.index - 1)


def with_tails(sums: Sums, sample: Rows, outcome: Floats) -> Sums:
    """Return the sums with the best and the worst reward that one more row should be allowed to have.

    `outcome` is that of the sums, in the sample's rows.
    """
    action, counts = np.unique(hash_ids(sample.action), return_inverse=True, return_counts=True)[1:]
    parts = [outcome[action == code] for code in np.argsort(-counts)[:TRIED_ACTIONS]]
    usual, growth = float(np.median(outcome)), max(sums.rows.sum() / len(sample), 1)

    def extended(extreme: Extreme, sign: int) -> Extreme:
        size = int(LOG_TAIL_SHARE * min(sums.unusual_rows, sums.rows.sum() / 2))
        shared = Tail.of(_greatest(extreme.tail - sign * usual, size), 1)
        heavy = [shared] if shared and shared.index < SHARED_INDEX else []
        above = [sign * (part - usual) for part in parts]
        sizes = [min(int(TAIL_SHARE * np.count_nonzero(values > 0)), MOST_TAIL) for values in above]
        own = [tail for pair in zip(above, sizes, strict=True) if (tail := Tail.of(_greatest(*pair), growth))]
        lightest = max((tail.index for tail in own), default=0.0)
        heavy += [tail for tail in own if tail.index < min(NO_VARIANCE, lightest / HEAVIER)]
        return replace(
            extreme, unseen=sign * usual + max((tail.unseen_mean for tail in heavy), default=-np.inf)
        )

    return replace(sums, best=extended(sums.best, 1), worst=extended(sums.worst, -1))


def _greatest(values: Floats, count: int) -> Floats:
    """Return up to so many of the greatest positive values, in rising order."""
    positive = np.sort(values[values > 0])
    return positive[max(len(positive) - count, 0) :]
