"""The embedding model of Zhang, Paquet and Hofmann: a dot product of the current item and the next.

Earlier items and the listener's features, which the paper lacks, add to the current item's vector.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import LEAST_WIDTH, Floats, Index, Ints, Matrix, blocks
from offpolicy.logs.batches.histories import depths_of
from offpolicy.models.scoring.linear import products

MANY_ITEMS = 20_000
"""In a larger catalogue, only the rows of the actions on offer are ever read."""


def pair_score(reward: Floats, product: Floats, bias: Floats) -> Floats:
    """s(i, j, r) = r·wᵢᵀwⱼ + bⱼ (Zhang, Paquet and Hofmann, eq. 2)."""
    return np.asarray(reward * product + bias)


def latest_plays(item: Ints, history: Ints) -> Ints:
    """Rows × (the current item, then each distance), with -1 where that item was played again later.

    Were a term added for each play, the odds of an item that came three times would be cubed.
    """
    played = np.column_stack([item, history])
    for d in range(played.shape[1] - 1, 0, -1):
        played[(played[:, :d] == played[:, d, None]).any(axis=1), d] = -1
    return played


@dataclass(frozen=True)
class Queries:
    """What is known when the next item is chosen. The code -1 is an unknown item, or none."""

    item: Ints
    history: Ints | None = None
    """Rows × distances: the items before the current one, the latest first."""
    listener: Matrix | None = None
    """The encoded features."""

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: Index) -> "Queries":
        history, listener = (None if part is None else part[rows] for part in (self.history, self.listener))
        return Queries(self.item[rows], history, listener)


@dataclass(frozen=True)
class EmbeddingTables:
    """wᵢᵀwⱼ is u·action[j] + repeat·[i = j] + Σ repeats[d]·[h_d = j], for the history h, where

    u = context[i] + Σ distances[d] ⊙ earlier[h_d] + features · listener.

    Only an item's latest play has a repeat term.
    A history of only k items tells less than a full one, so its u is first multiplied by `gains[k]`.
    Each table of items has a last row for an id that was never seen, which the code -1 finds.
    """

    context: Floats
    action: Floats
    bias: Floats
    repeat: float
    earlier: Floats | None = None
    distances: Floats | None = None
    repeats: Floats | None = None
    gains: Floats | None = None
    listener: Floats | None = None

    @property
    def memory(self) -> int:
        """How many earlier items it looks at."""
        return 0 if self.repeats is None else len(self.repeats)

    def check(self, features: int) -> None:
        """Of tables from a file, whose history and features no trial on an empty context would reach."""
        width, memory = self.action.shape[1], self.memory
        shapes = [
            (self.listener, (features, width)),
            (self.earlier, self.action.shape),
            (self.repeats, (memory,)),
        ]
        shapes += [(self.distances, (memory, width)), (self.gains, (memory, width))]
        if any(part is not None and part.shape != shape for part, shape in shapes):
            raise ValueError("its parts do not fit together")

    def _remembered(self, queries: Queries) -> Ints:
        history = np.zeros((len(queries), 0), int) if queries.history is None else queries.history
        return history[:, : self.memory]

    def vectors(self, queries: Queries) -> Floats:
        """u, for each row."""
        vectors = self.context[queries.item]
        if self.earlier is not None and self.distances is not None:
            for items, weights in zip(self._remembered(queries).T, self.distances, strict=False):
                vectors += self.earlier[items] * weights
        if self.gains is not None:
            depths = depths_of(self._remembered(queries))
            vectors[depths < self.memory] *= self.gains[depths[depths < self.memory]]
        if self.listener is not None and queries.listener is not None:
            vectors += queries.listener @ self.listener
        return np.asarray(vectors)

    def _played(self, queries: Queries) -> list[tuple[Ints, np.float32]]:
        """The current item and each earlier one, with what it is worth to play that again."""
        terms = np.append(self.repeat, [] if self.repeats is None else self.repeats).astype(np.float32)
        return list(zip(latest_plays(queries.item, self._remembered(queries)).T, terms, strict=False))

    def repeated(self, queries: Queries, actions: Ints) -> Floats:
        """The repeat terms of these actions in each row."""
        total = sum((actions == items[:, None]) * term for items, term in self._played(queries))
        return np.where(actions >= 0, total, np.float32(0))

    def _products(self, vectors: Floats, actions: Ints) -> Floats:
        if len(self.action) > MANY_ITEMS:
            return np.asarray(np.einsum("nd,nmd->nm", vectors, self.action[actions]))
        return products(vectors, self.action, actions)

    def written_out(self) -> "EmbeddingTables":
        """While a large catalogue is tuned, its tables only stand in for arrays."""
        earlier = None if self.earlier is None else self.earlier[:]
        return replace(self, context=self.context[:], action=self.action[:], earlier=earlier)

    def scores(self, queries: Queries, actions: Ints | None, reward: Floats | float = 1.0) -> Floats:
        """Eq. 2, for these actions in each row, or for every action if None."""
        rewards = np.broadcast_to(np.asarray(reward, np.float32), len(queries))[:, None]
        if actions is not None:
            product = self._products(self.vectors(queries), actions) + self.repeated(queries, actions)
            return pair_score(rewards, product, self.bias[actions])
        # In place: a second table of this size would double the time at a million items.
        scores = (self.vectors(queries) * rewards) @ self.action[:-1].T
        scores += self.bias[:-1]
        for items, term in self._played(queries):
            known = np.flatnonzero(items >= 0)
            scores[known, items[known]] += term * rewards[known, 0]
        return np.asarray(scores)

    def log_joint(self, queries: Queries, actions: Ints, rewards: Floats) -> Floats:
        """log P(j, r | i), a softmax over every action and both rewards (eq. 1)."""
        normaliser = np.logaddexp(self._log_normaliser(queries, 1), self._log_normaliser(queries, -1))
        return np.asarray(self._own_scores(queries, actions, rewards) - normaliser)

    def log_conditional(self, queries: Queries, actions: Ints) -> Floats:
        """log P(j | i, r = 1), a softmax over every action (eq. 3)."""
        return self._own_scores(queries, actions, np.ones(len(queries))) - self._log_normaliser(queries, 1)

    def _own_scores(self, queries: Queries, actions: Ints, rewards: Floats) -> Floats:
        runs = blocks(len(queries), LEAST_WIDTH)
        return np.concatenate([self.scores(queries[at], actions[at, None], rewards[at])[:, 0] for at in runs])

    def _log_normaliser(self, queries: Queries, reward: float) -> Floats:
        place = np.arange(len(queries))
        if not self.memory and self.listener is None:
            distinct, place = np.unique(queries.item, return_inverse=True)
            queries = Queries(distinct)
        runs = blocks(len(queries), len(self.bias))
        return np.concatenate([softmax(self.scores(queries[at], None, reward))[1] for at in runs])[place]
