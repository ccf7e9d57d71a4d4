"""Heavy-tailed rewards, much of whose mean lies in values that a log has yet to see.

An interval allows for one more row with the best or the worst reward. Under a heavy tail, that row should be
more extreme than any in the log, and this module fits by how much.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import hash_ids
from offpolicy.evaluation.sums import Extreme, Sums
from offpolicy.logs.batches.rows import Rows

MIN_TAIL_SIZE = 10
"""No tail is fitted to fewer values than this."""
MAX_TAIL_SIZE = 100
"""One action's tail is fitted to at most this many values."""
ACTION_TAIL_SHARE = 0.2
"""One action's tail is this share of its rewards beyond the log's median."""
LOG_TAIL_SHARE = 0.05
"""The whole log's tail is this share of its unusual rewards."""
TESTED_ACTIONS = 5
"""This many of the most common actions each get a tail of their own."""
MIN_INDEX = 1.2
"""Floor on a fitted Pareto index, which keeps the tail's mean finite."""
SHARED_TAIL_INDEX = 1.4
"""A tail that all the actions share favours none of them, so it counts only with an index below this."""
INFINITE_VARIANCE_INDEX = 2.0
"""A Pareto tail has no finite variance below this index. One action's own tail counts only below it."""
HEAVIER_FACTOR = 1.6
"""An action has a tail of its own if another action's index is this many times as large."""


@dataclass(frozen=True)
class ParetoTail:
    """A Pareto tail, fitted to the largest of some values.

    Attributes:
        index: The tail index. The lower it is, the heavier the tail.
        return_level: The value that is expected to be exceeded once in a log of this length.
    """

    index: float
    return_level: float

    @staticmethod
    def fit(largest: Floats, log_to_sample_ratio: float) -> "ParetoTail | None":
        """Fit Hill's (1975) index to positive values in rising order, or return None if they are too few.

        The values are the largest of a sample, and the log is `log_to_sample_ratio` times as long as that.
        """
        if len(largest) < MIN_TAIL_SIZE:
            return None
        threshold = largest[0]
        index = max(1 / (np.log(largest[1:] / threshold).mean() + 1e-9), MIN_INDEX)
        return ParetoTail(index, float(threshold * (log_to_sample_ratio * len(largest)) ** (1 / index)))

    @property
    def unseen_mean(self) -> float:
        """The mean of the values beyond `return_level`."""
        return self.return_level * self.index / (self.index - 1)


def with_tails(sums: Sums, sample: Rows, outcome: Floats) -> Sums:
    """Return the sums with `unseen_mean` set on their best and worst reward, where that tail is heavy.

    Args:
        sums: The sums of one outcome over the whole log.
        sample: A sample of the log's rows.
        outcome: That outcome in each row of the sample.
    """
    _, action, counts = np.unique(hash_ids(sample.action), return_inverse=True, return_counts=True)
    median = float(np.median(outcome))
    by_action = [outcome[action == code] - median for code in np.argsort(-counts)[:TESTED_ACTIONS]]
    log_to_sample_ratio = max(sums.rows.sum() / len(sample), 1)
    shared_size = int(LOG_TAIL_SHARE * min(sums.unusual_rows, sums.rows.sum() / 2))

    def with_tail(extreme: Extreme, sign: int) -> Extreme:
        heavy = _heavy_action_tails([sign * deviations for deviations in by_action], log_to_sample_ratio)
        shared = ParetoTail.fit(_largest_positive(extreme.tail - sign * median, shared_size), 1)
        if shared and shared.index < SHARED_TAIL_INDEX:
            heavy.append(shared)
        beyond_median = max((tail.unseen_mean for tail in heavy), default=-np.inf)
        return replace(extreme, unseen_mean=sign * median + beyond_median)

    return replace(sums, best=with_tail(sums.best, 1), worst=with_tail(sums.worst, -1))


def _heavy_action_tails(by_action: list[Floats], log_to_sample_ratio: float) -> list[ParetoTail]:
    """Fit the upper tail of each action's values, and return those much heavier than the lightest."""
    tails = []
    for values in by_action:
        size = min(int(ACTION_TAIL_SHARE * np.count_nonzero(values > 0)), MAX_TAIL_SIZE)
        tail = ParetoTail.fit(_largest_positive(values, size), log_to_sample_ratio)
        if tail:
            tails.append(tail)
    lightest_index = max((tail.index for tail in tails), default=0.0)
    max_index = min(INFINITE_VARIANCE_INDEX, lightest_index / HEAVIER_FACTOR)
    return [tail for tail in tails if tail.index < max_index]


def _largest_positive(values: Floats, count: int) -> Floats:
    """Return up to `count` of the largest positive values, in rising order."""
    positive = np.sort(values[values > 0])
    return positive[max(len(positive) - count, 0) :]
