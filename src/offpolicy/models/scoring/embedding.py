"""The embedding model of Zhang, Paquet and Hofmann: a dot product of the current item and the next.

Earlier items and the user's features, which the paper lacks, add to the current item's vector.
"""

from dataclasses import dataclass, replace

import numpy as np

from offpolicy.actions.choice import softmax
from offpolicy.data.arrays import BLOCK_CELLS, LEAST_WIDTH, Floats, Index, Ints, Matrix, blocks
from offpolicy.logs.batches.histories import depths_of
from offpolicy.models.scoring.linear import products
from offpolicy.models.scoring.links import Links
from offpolicy.models.scoring.records import require_consistent

MANY_ITEMS = 20_000
"""The size of catalogue above which only the rows of the eligible actions are ever read."""
FEW_PLAYS = 4_096
"""The number of earlier items whose vectors are gathered at once, where the rows are fewer than that."""


def pair_score(reward: Floats, product: Floats, bias: Floats) -> Floats:
    """Return s(i, j, r) = r·wᵢᵀwⱼ + bⱼ (Zhang, Paquet and Hofmann, eq. 2), given r, wᵢᵀwⱼ and bⱼ."""
    return np.asarray(reward * product + bias)


def latest_plays(item: Ints, history: Ints) -> Ints:
    """Return the current item and its history, with -1 wherever an item was played again later.

    Were a repeat term added for each play, the odds of an item that came three times would be cubed.

    Args:
        item: The current item of each row.
        history: The items before it, the latest first, with shape (rows, memory).

    Returns:
        Codes with shape (rows, 1 + memory).
    """
    played = np.column_stack([item, history])
    by_item = np.argsort(played, axis=1, kind="stable")  # so each item's latest play comes first
    in_order = played[np.arange(len(played))[:, None], by_item]
    rows, places = np.nonzero(in_order[:, 1:] == in_order[:, :-1])
    played[rows, by_item[rows, places + 1]] = -1
    return played


@dataclass(frozen=True)
class Queries:
    """What is known when the next item is chosen. The code -1 is an unknown item, or none.

    Attributes:
        item: The current item of each row.
        history: The items before it, the latest first, with shape (rows, distances).
        listener: The encoded user features, with shape (rows, user columns).
        position: Each row's position in its slate, from 0. It changes the reward, and never the choice.
    """

    item: Ints
    history: Ints | None = None
    listener: Matrix | None = None
    position: Ints | None = None

    def __len__(self) -> int:
        return len(self.item)

    @property
    def played(self) -> Ints:
        """The current item of each row and then its history, with shape (rows, 1 + distances)."""
        return self.item[:, None] if self.history is None else np.column_stack([self.item, self.history])

    def __getitem__(self, rows: Index) -> "Queries":
        return Queries(
            item=self.item[rows],
            history=None if self.history is None else self.history[rows],
            listener=None if self.listener is None else self.listener[rows],
            position=None if self.position is None else self.position[rows],
        )

    def within(self, memory: int) -> "Queries":
        """Return the queries with only the latest `memory` items of each history."""
        return self if self.history is None else replace(self, history=self.history[:, :memory])


@dataclass(frozen=True)
class EmbeddingTables:
    """The weights of an embedding model. The names of the fields are keys in a policy file.

    For the current item i, the history h and a next item j, the paper's wᵢᵀwⱼ is

        u·action[j] + repeat·[i = j] + Σ repeats[d]·[h_d = j], where
        u = context[i] + Σ distances[d] ⊙ earlier[h_d] + user features · listener.

    Each table of items has a last row for an id that was never seen, which the code -1 finds.

    Attributes:
        context: Each item's vector as the current item, with shape (items + 1, dim).
        action: Each item's vector as the next item, with the same shape.
        bias: Each item's bias as the next item.
        repeat: What is added for playing the current item again.
        earlier: Each item's vector as a part of the history. It may be shorter than the others, and then adds
            to their first columns only.
        distances: The weights on that vector at each distance, with shape (memory, its length).
        repeats: What is added for playing again the item at each distance. Only its latest play counts.
        gains: Factors with shape (memory, dim). A history of only k items tells less than a full one, so
            its u is multiplied by `gains[k]` before the user's part is added.
        listener: The weights of the user features, with shape (user columns, dim).
        links: Counted links from item to item, which add to the scores for the reward +1.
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
    links: Links | None = None

    @property
    def memory(self) -> int:
        """The number of earlier items that the vectors and the repeat terms look at."""
        return 0 if self.repeats is None else len(self.repeats)

    @property
    def reach(self) -> int:
        """The number of earlier items that any part of the model looks at."""
        return max(self.memory, self.links.reach if self.links else 0)

    def check(self, features: int) -> None:
        """Check the shapes of the optional tables from a file, given the number of user columns.

        A trial on an empty context, which checks the rest, has no history or user to reach them with.
        """
        dim = self.action.shape[1]
        width = dim if self.earlier is None else min(self.earlier.shape[1], dim)
        expected_shapes = [
            (self.listener, (features, dim)),
            (self.earlier, (len(self.action), width)),
            (self.repeats, (self.memory,)),
            (self.distances, (self.memory, width)),
            (self.gains, (self.memory, dim)),
        ]
        require_consistent(all(table is None or table.shape == shape for table, shape in expected_shapes))

    def _remembered(self, queries: Queries) -> Ints:
        """Return as much of the histories as the vectors look at, without distances that no row has."""
        if queries.history is None:
            return np.zeros((len(queries), 0), int)
        history = queries.history[:, : self.memory]
        used_distances = np.flatnonzero(history.max(axis=0, initial=-1) >= 0)
        return history[:, : used_distances[-1] + 1 if len(used_distances) else 0]

    def vectors(self, queries: Queries) -> Floats:
        """Return the query vector u of each row, with shape (rows, dim)."""
        vectors = self.context[queries.item]
        history = self._remembered(queries)
        if self.earlier is not None and self.distances is not None:
            distances = self.distances[: history.shape[1]]
            first_columns = vectors[:, : distances.shape[1]]
            # The order of the sum is fixed, since a low temperature magnifies any change in its rounding.
            step = max(FEW_PLAYS // max(len(history), 1), 1)
            for start in range(0, len(distances), step):
                gathered = slice(start, start + step)
                for weighted in self.earlier[history.T[gathered]] * distances[gathered, None]:
                    first_columns += weighted
        if self.gains is not None:
            depths = depths_of(history)
            is_short = depths < self.memory
            vectors[is_short] *= self.gains[depths[is_short]]
        if self.listener is not None and queries.listener is not None:
            vectors += queries.listener @ self.listener
        return np.asarray(vectors)

    def _repeat_terms(self, queries: Queries) -> tuple[Ints, Floats]:
        """Return the `latest_plays`, with shape (rows, distances), and the repeat term of each distance."""
        terms = np.append(self.repeat, [] if self.repeats is None else self.repeats).astype(np.float32)
        played = latest_plays(queries.item, self._remembered(queries))
        return played, terms[: played.shape[1]]

    def repeated(self, queries: Queries, actions: Ints) -> Floats:
        """Return the repeat term of these actions in each row. One row of `actions` stands for all."""
        actions = np.broadcast_to(actions, (len(queries), actions.shape[1]))
        total = np.zeros(actions.shape, np.float32)
        for rows in blocks(len(queries), actions.shape[1] * (1 + self.memory), 4 * BLOCK_CELLS):
            played, terms = self._repeat_terms(queries[rows])
            total[rows] = (actions[rows, :, None] == played[:, None]) @ terms
        return np.where(actions >= 0, total, np.float32(0))

    def _products(self, vectors: Floats, actions: Ints) -> Floats:
        """Return the dot product of each row's query vector with the vectors of its actions."""
        if len(self.action) > MANY_ITEMS:
            return np.asarray(np.einsum("nd,nmd->nm", vectors, self.action[actions]))
        return products(vectors, self.action, actions)

    def written_out(self) -> "EmbeddingTables":
        """Return the tables as real arrays. While a large catalogue is tuned, they are computed on demand."""
        earlier = None if self.earlier is None else self.earlier[:]
        return replace(self, context=self.context[:], action=self.action[:], earlier=earlier)

    def scores(self, queries: Queries, actions: Ints | None, reward: Floats | float = 1.0) -> Floats:
        """Return the score of eq. 2 for these actions in each row, or for every known item if None.

        `reward` is the paper's r, +1 or -1, for all rows or for each.
        """
        rewards = np.broadcast_to(np.asarray(reward, np.float32), len(queries))[:, None]
        if actions is not None:
            product = self._products(self.vectors(queries), actions) + self.repeated(queries, actions)
            scores = pair_score(rewards, product, self.bias[actions])
        else:
            # In place: a second table of this size would double the time at a million items.
            scores = (self.vectors(queries) * rewards) @ self.action[:-1].T
            scores += self.bias[:-1]
            played, terms = self._repeat_terms(queries)
            rows, distances = np.nonzero(played >= 0)
            scores[rows, played[rows, distances]] += terms[distances] * rewards[rows, 0]
        if self.links is not None:
            self.links.add_to(scores, queries.played, actions)
        return np.asarray(scores)

    def log_joint(self, queries: Queries, actions: Ints, rewards: Floats) -> Floats:
        """Return log P(j, r | i) for each row, a softmax over every action and both rewards (eq. 1)."""
        normaliser = np.logaddexp(self._log_normaliser(queries, 1), self._log_normaliser(queries, -1))
        return np.asarray(self._observed_scores(queries, actions, rewards) - normaliser)

    def log_conditional(self, queries: Queries, actions: Ints) -> Floats:
        """Return log P(j | i, r = 1) for each row, a softmax over every action (eq. 3)."""
        scores = self._observed_scores(queries, actions, np.ones(len(queries)))
        return scores - self._log_normaliser(queries, 1)

    def _observed_scores(self, queries: Queries, actions: Ints, rewards: Floats) -> Floats:
        """Score the one action and reward of each row."""
        parts = [
            self.scores(queries[rows], actions[rows, None], rewards[rows])[:, 0]
            for rows in blocks(len(queries), LEAST_WIDTH)
        ]
        return np.concatenate(parts)

    def _log_normaliser(self, queries: Queries, reward: float) -> Floats:
        """Return log Σⱼ exp s(i, j, r) for each row; once for each item, if nothing else matters."""
        query_of_row = np.arange(len(queries))
        if not self.reach and self.listener is None:
            distinct, query_of_row = np.unique(queries.item, return_inverse=True)
            queries = Queries(distinct)
        parts = [
            softmax(self.scores(queries[rows], None, reward))[1]
            for rows in blocks(len(queries), len(self.bias))
        ]
        return np.concatenate(parts)[query_of_row]
