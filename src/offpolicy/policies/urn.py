"""Draw from one softmax again and again without putting back, at little more than the cost of one draw."""

import numpy as np

from offpolicy.data.arrays import Floats, Ints

GROUP = 512
"""The number of slots whose odds are summed together. A draw finds its group first, and then its slot."""
LEAST_LOG_ODDS = -80
"""The floor on log-odds against the best slot. Lower ones would be slow subnormal numbers."""
LEAST_TOTAL = 1e-15
"""Once the odds that are left sum to less than this, the floor would show, so they are worked out again."""


class Urn:
    """The open slots of one row, under a softmax of their scores with uniform exploration mixed in.

    Args:
        scores: The score of each slot, in single precision. It is overwritten.
        temperature: What the scores are divided by.
        closed_slots: The distinct slots that cannot be drawn.
    """

    def __init__(self, scores: Floats, temperature: float, closed_slots: Ints) -> None:
        self._scores = scores
        if temperature != 1:
            scores /= temperature
        scores[closed_slots] = -np.inf
        self._closed = closed_slots.tolist()
        self._starts = np.arange(0, len(scores), GROUP)
        self._open_counts = np.minimum(len(scores) - self._starts, GROUP)
        np.subtract.at(self._open_counts, closed_slots // GROUP, 1)
        self._weigh()

    def _weigh(self) -> None:
        """Work out the odds of each open slot against the best one, and their sum in each group."""
        odds = self._scores - self._scores.max()
        np.maximum(odds, np.float32(LEAST_LOG_ODDS), out=odds)
        np.exp(odds, out=odds)
        odds[self._closed] = 0
        self._odds = odds
        self._group_odds = np.add.reduceat(odds, self._starts).astype(float)

    def take(self, draw: float, explore: float) -> tuple[int, float]:
        """Return the slot on which a uniform number falls, with its probability, and close that slot."""
        total = float(self._group_odds.sum())
        if total < LEAST_TOTAL:
            self._weigh()
            total = float(self._group_odds.sum())
        scale = (1 - explore) / total
        uniform_share = explore / (len(self._scores) - len(self._closed))

        group = 0
        if len(self._starts) > 1:
            group, draw = _located(scale * self._group_odds + uniform_share * self._open_counts, draw)
        members = slice(group * GROUP, (group + 1) * GROUP)
        probabilities = self._odds[members] * np.float64(scale)
        if explore:
            probabilities += uniform_share * (self._odds[members] > 0)
        index, _ = _located(probabilities, draw)

        slot = group * GROUP + index
        self._closed.append(slot)
        self._scores[slot] = -np.inf
        self._odds[slot] = 0
        self._open_counts[group] -= 1
        self._group_odds[group] = self._odds[members].sum()
        return slot, min(float(probabilities[index]), 1.0)


def _located(weights: Floats, draw: float) -> tuple[int, float]:
    """Return the weight on which a number in [0, 1) falls, and where within that weight, likewise."""
    edges = weights.cumsum()
    point = min(draw, 1 - 1e-15) * edges[-1]
    index = int(edges.searchsorted(point, side="right"))
    return index, float((point - (edges[index - 1] if index else 0.0)) / weights[index])
