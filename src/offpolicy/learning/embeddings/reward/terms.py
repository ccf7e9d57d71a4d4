"""What the reward model may add for the history, the listener and the items' descriptions.

Each term is linear in its weights, and can be written into the tables of an embedding. A space is a table
of vectors by item: the demos', the offers', or the traits of the descriptions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix, dense
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.reward.assembly import Assembly, Block
from offpolicy.models.scoring.embedding import EmbeddingTables, Queries, latest_plays

MOST_FAVOURED, MOST_FAVOURING = 5_000, 128
"""Only the most logged items get weights of their own, and only for the commonest values of features."""
OWN_SHARE = 0.3
"""A distance's own weight is on this scale, beside those that the distances share."""


def dots(left: Floats, right: Floats, item: Ints, action: Ints) -> Floats:
    return np.asarray(np.einsum("nd,nd->n", left.take(item, axis=0), right.take(action, axis=0)))


class Design:
    """The score of row n is (left[n] - centre) · W · right[n], without the rows × weights matrix."""

    def __init__(self, left: Matrix, right: Floats | None = None, centre: Floats | None = None) -> None:
        self.left = left.astype(np.float32, copy=False)
        self.right = (
            np.ones((left.shape[0], 1), np.float32) if right is None else right.astype(np.float32, copy=False)
        )
        self.centre = np.zeros(left.shape[1], np.float32) if centre is None else centre.astype(np.float32)
        self.shape = left.shape[1], self.right.shape[1]

    def scores(self, weights: Floats) -> Floats:
        table = weights.reshape(self.shape).astype(np.float32)
        return np.asarray(np.einsum("nk,nk->n", self.left @ table - self.centre @ table, self.right))

    def gradient(self, errors: Floats) -> Floats:
        pulls = errors.astype(np.float32)[:, None] * self.right
        return np.asarray(self.left.T @ pulls - np.outer(self.centre, pulls.sum(axis=0)), float)

    def squares(self, weight: Floats) -> Floats:
        """For each weight, the weighted sum of the squares of what it multiplies."""
        sizes, centre = weight[:, None] * self.right**2, self.centre[:, None]
        total = (
            (self.left * self.left).T @ sizes
            - 2 * centre * (self.left.T @ sizes)
            + centre**2 * sizes.sum(axis=0)
        )
        return np.asarray(total.clip(min=0))


class Term(ABC):
    @abstractmethod
    def design(self, queries: Queries, action: Ints) -> Design: ...

    @abstractmethod
    def add_to(self, model: Assembly, weights: Floats) -> None:
        """The weights have the design's shape."""


def _profiles(memory: int) -> Floats:
    """Distances × weights: one weight for all, one that fades, and one for each."""
    return np.column_stack([np.ones(memory), 1 / np.arange(1, memory + 1), OWN_SHARE * np.eye(memory)])


@dataclass(frozen=True, eq=False)
class Replays(Term):
    """The action was last played so many items ago."""

    memory: int

    def design(self, queries: Queries, action: Ints) -> Design:
        assert queries.history is not None
        again = latest_plays(queries.item, queries.history)[:, 1:] == action[:, None]
        return Design(sparse.csr_array(again) @ sparse.csr_array(_profiles(self.memory)))

    def add_to(self, model: Assembly, weights: Floats) -> None:
        model.repeats = _profiles(self.memory) @ weights[:, 0]


@dataclass(frozen=True, eq=False)
class Echoes(Term):
    """The action is like the item so many ago."""

    memory: int
    space: Floats

    def design(self, queries: Queries, action: Ints) -> Design:
        assert queries.history is not None
        alike = np.column_stack([dots(self.space, self.space, items, action) for items in queries.history.T])
        return Design(alike @ _profiles(self.memory))

    def add_to(self, model: Assembly, weights: Floats) -> None:
        block = model.block(self.space)
        block.earlier, block.distances = self.space, _profiles(self.memory) @ weights


@dataclass(frozen=True, eq=False)
class Sequel(Term):
    """In the demos, the action tends to follow this history."""

    demos: EmbeddingTables

    def design(self, queries: Queries, action: Ints) -> Design:
        return Design(np.einsum("nd,nd->n", self.demos.vectors(queries), self.demos.action[action])[:, None])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        demos = self.demos
        model.blocks.append(
            Block(
                lazy.scaled(demos.action, weights), demos.context, demos.earlier, demos.distances, demos.gains
            )
        )


@dataclass(frozen=True, eq=False)
class Appeal(Term):
    """Items of this description are liked, whatever came before."""

    descriptions: Matrix

    def design(self, queries: Queries, action: Ints) -> Design:
        return Design(self.descriptions[action])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        model.bias += self.descriptions @ weights[:, 0]


@dataclass(frozen=True, eq=False)
class Likeness(Term):
    """The action's traits are like the current item's."""

    traits: Floats

    def design(self, queries: Queries, action: Ints) -> Design:
        return Design(dots(self.traits, self.traits, queries.item, action)[:, None])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        block = model.block(self.traits)
        block.context = weights * self.traits + (0 if block.context is None else block.context)


@dataclass(frozen=True, eq=False)
class Affinity(Term):
    """These traits go well after those."""

    traits: Floats

    def design(self, queries: Queries, action: Ints) -> Design:
        return Design(self.traits[queries.item], self.traits[action])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        block = model.block(self.traits)
        block.context = self.traits @ weights + (0 if block.context is None else block.context)


@dataclass(frozen=True, eq=False)
class OfListener(Term):
    """The features are centred, so that one which says nothing cannot stand in for a constant."""

    mean: Floats
    """Of every encoded column."""
    columns: Ints
    column_axis: ClassVar[int] = 0
    """Along which the weights follow the columns."""

    def _design(self, queries: Queries, right: Floats | None) -> Design:
        assert queries.listener is not None
        return Design(queries.listener[:, self.columns], right, self.mean[self.columns])

    def _spread(self, weights: Floats) -> Floats:
        """With a row for every column."""
        table = np.zeros((len(self.mean), weights.shape[1]))
        table[self.columns] = weights
        return table


@dataclass(frozen=True, eq=False)
class Mood(OfListener):
    """Such listeners like everything more."""

    def design(self, queries: Queries, action: Ints) -> Design:
        return self._design(queries, None)

    def add_to(self, model: Assembly, weights: Floats) -> None:
        model.moods = self._spread(weights)[:, 0]
        model.level -= self.mean @ model.moods


@dataclass(frozen=True, eq=False)
class Taste(OfListener):
    """Such listeners like this part of the space."""

    space: Floats

    def design(self, queries: Queries, action: Ints) -> Design:
        return self._design(queries, self.space[action])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        model.block(self.space).listener = table = self._spread(weights)
        model.bias -= self.space @ (self.mean @ table).astype(self.space.dtype)


@dataclass(frozen=True, eq=False)
class Favourites(OfListener):
    """Such listeners like this very item."""

    plays: Floats
    """Of each item."""
    column_axis: ClassVar[int] = 1

    @cached_property
    def _marks(self) -> Matrix:
        items = np.argsort(-self.plays, kind="stable")[: min(MOST_FAVOURED, np.count_nonzero(self.plays))]
        return sparse.csr_array(
            (np.ones(len(items)), (items, np.arange(len(items)))), (len(self.plays), len(items))
        )

    def design(self, queries: Queries, action: Ints) -> Design:
        assert queries.listener is not None
        return Design(self._marks[action], dense(queries.listener[:, self.columns]) - self.mean[self.columns])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        action = lazy.lazy(len(self.plays), weights.shape[1], lambda codes: self._marks[codes] @ weights)
        model.blocks.append(Block(action, listener=self._spread(np.eye(len(self.columns)))))
        model.bias -= self._marks @ (weights @ self.mean[self.columns])
