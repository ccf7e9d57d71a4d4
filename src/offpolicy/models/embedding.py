"""The embedding model of Zhang, Paquet and Hofmann: a dot product of the current item and the next."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from offpolicy.data.arrays import LEAST_WIDTH, Floats, Ints, blocks
from offpolicy.models.linear import products


def pair_score(reward: Floats, product: Floats, bias: Floats) -> Floats:
    """s(i, j, r) = r·wᵢᵀwⱼ + bⱼ (Zhang, Paquet and Hofmann, eq. 2)."""
    return np.asarray(reward * product + bias)


@dataclass(frozen=True)
class Tables:
    """wᵢᵀwⱼ is context[i]·action[j] + repeat·[i = j].

    Each table has a last row for an id that was never seen, which the code -1 finds.
    """

    context: Floats
    action: Floats
    bias: Floats
    repeat: float

    def scores(self, items: Ints, actions: Ints | None, reward: Floats | float = 1.0) -> Floats:
        """Eq. 2, for these actions after each item, or for every action if None."""
        rewards = np.broadcast_to(np.asarray(reward, np.float32), items.shape)[:, None]
        if actions is not None:
            repeats = np.where((actions == items[:, None]) & (actions >= 0), np.float32(self.repeat), 0)
            return pair_score(
                rewards, products(self.context[items], self.action, actions) + repeats, self.bias[actions]
            )
        # In place: a second table of this size would double the time at a million items.
        scores = (self.context[items] * rewards) @ self.action[:-1].T
        scores += self.bias[:-1]
        known = np.flatnonzero(items >= 0)
        scores[known, items[known]] += self.repeat * rewards[known, 0]
        return np.asarray(scores)

    def log_joint(self, items: Ints, actions: Ints, rewards: Floats) -> Floats:
        """log P(j, r | i), a softmax over every action and both rewards (eq. 1)."""
        normaliser = np.logaddexp(self._log_normaliser(items, 1), self._log_normaliser(items, -1))
        return np.asarray(self._own_scores(items, actions, rewards) - normaliser)

    def log_conditional(self, items: Ints, actions: Ints) -> Floats:
        """log P(j | i, r = 1), a softmax over every action (eq. 3)."""
        return self._own_scores(items, actions, np.ones(len(items))) - self._log_normaliser(items, 1)

    def _own_scores(self, items: Ints, actions: Ints, rewards: Floats) -> Floats:
        runs = blocks(len(items), LEAST_WIDTH)
        return np.concatenate([self.scores(items[at], actions[at, None], rewards[at])[:, 0] for at in runs])

    def _log_normaliser(self, items: Ints, reward: float) -> Floats:
        distinct, place = np.unique(items, return_inverse=True)
        runs = blocks(len(distinct), len(self.bias))
        totals = [logsumexp(self.scores(distinct[at], None, reward), axis=1) for at in runs]
        return np.asarray(np.concatenate(totals, dtype=float)[place])
