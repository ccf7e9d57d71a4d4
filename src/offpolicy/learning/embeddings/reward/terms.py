"""The terms that a reward model may add for the history, the user's features and the items' descriptions.

Each term is linear in its weights, and can be written into the tables of an embedding. A space is a table of
item vectors: those of the demos, those of the eligible sets, or the traits, which are the principal
components of the items' descriptions.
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

MOST_CROSSED_ITEMS = 5_000
"""The number of most logged items whose ids are crossed with the user's features."""
MOST_CROSSED_COLUMNS = 128
"""The number of commonest encoded user columns that are crossed with those ids."""
SINGLE_DISTANCE_SCALE = 0.3
"""The scale of a weight for one distance alone, beside those that the distances share. It is shrunk more."""


def pair_dots(left: Floats, right: Floats, item: Ints, action: Ints) -> Floats:
    """Return left[item] · right[action] for each row."""
    return np.asarray(np.einsum("nd,nd->n", left.take(item, axis=0), right.take(action, axis=0)))


class BilinearDesign:
    """A design matrix in factored form: the score of row n is (left[n] - centre) · W · right[n].

    The matrix of rows × weights is never built, and a sparse `left` stays sparse although it is centred.

    Args:
        left: The left factors, with shape (rows, a).
        right: The right factors, with shape (rows, b). By default it is one column of ones.
        centre: What is subtracted from every row of `left`, with shape (a,). By default it is zero.

    Attributes:
        shape: The shape (a, b) of the weights W.
    """

    def __init__(self, left: Matrix, right: Floats | None = None, centre: Floats | None = None) -> None:
        if right is None:
            right = np.ones((left.shape[0], 1), np.float32)
        if centre is None:
            centre = np.zeros(left.shape[1], np.float32)
        self.left = left.astype(np.float32, copy=False)
        self.right = right.astype(np.float32, copy=False)
        self.centre = centre.astype(np.float32)
        self.shape = left.shape[1], right.shape[1]

    def scores(self, weights: Floats) -> Floats:
        """Return each row's score under these weights, which may be flattened."""
        table = weights.reshape(self.shape).astype(np.float32)
        return np.asarray(np.einsum("nk,nk->n", self.left @ table - self.centre @ table, self.right))

    def gradient(self, residuals: Floats) -> Floats:
        """Return a loss's gradient in the weights, from its gradient in each row's score."""
        weighted_right = residuals.astype(np.float32)[:, None] * self.right
        from_centre = np.outer(self.centre, weighted_right.sum(axis=0))
        return np.asarray(self.left.T @ weighted_right - from_centre, float)

    def squares(self, row_weight: Floats) -> Floats:
        """Return for each weight the weighted sum, over the rows, of the square of what it multiplies."""
        right_squares = row_weight[:, None] * self.right**2
        centre = self.centre[:, None]
        total = (  # (left - centre)², multiplied out
            (self.left * self.left).T @ right_squares
            - 2 * centre * (self.left.T @ right_squares)
            + centre**2 * right_squares.sum(axis=0)
        )
        return np.asarray(total.clip(min=0))


class RewardTerm(ABC):
    """An optional part of the reward model's score."""

    @abstractmethod
    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return what the term's weights multiply in these rows."""

    @abstractmethod
    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Write the term into a model, with fitted weights that have its design's shape."""

    @property
    def usual_weight(self) -> float:
        """The value towards which the penalty pulls each weight. The fitted weights are added to it."""
        return 0.0


def _distance_basis(memory: int) -> Floats:
    """Return a basis for an effect that depends on the distance, with shape (memory, memory + 2).

    Its columns are a constant, 1 / distance, and one for each distance alone.
    """
    fading = 1 / np.arange(1, memory + 1)
    return np.column_stack([np.ones(memory), fading, SINGLE_DISTANCE_SCALE * np.eye(memory)])


def _add_to_contexts(model: Assembly, space: Floats, vectors: Floats) -> None:
    """Add these to the vectors of the current items, in the block whose actions' vectors are `space`."""
    block = model.block_for(space)
    block.context = vectors if block.context is None else vectors + block.context


@dataclass(frozen=True, eq=False)
class HistoryRepeats(RewardTerm):
    """The effect of repeating one of the `memory` earlier items, by how long ago it last came."""

    memory: int

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the distance basis at the action's latest play, or zeros if it is not in the history."""
        assert queries.history is not None
        is_repeat = latest_plays(queries.item, queries.history[:, : self.memory])[:, 1:] == action[:, None]
        return BilinearDesign(sparse.csr_array(is_repeat) @ sparse.csr_array(_distance_basis(self.memory)))

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Set the model's repeat term for each distance."""
        model.add_repeats(_distance_basis(self.memory) @ weights[:, 0])


@dataclass(frozen=True, eq=False)
class HistorySimilarity(RewardTerm):
    """The similarity in a `space` between the action and each of the `memory` earlier items."""

    memory: int
    space: Floats

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the similarities at all distances, projected on the distance basis."""
        assert queries.history is not None
        by_distance = queries.history.T[: self.memory]
        similarities = [pair_dots(self.space, self.space, items, action) for items in by_distance]
        return BilinearDesign(np.column_stack(similarities) @ _distance_basis(self.memory))

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Give the earlier items their vectors in the space, with a weight for each distance."""
        block = model.block_for(self.space)
        block.earlier = self.space
        block.distances = _distance_basis(self.memory) @ weights


@dataclass(frozen=True, eq=False)
class DemoScore(RewardTerm):
    """The score that the `demos`' embedding gives to the action after this history, with one weight."""

    demos: EmbeddingTables

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the product of the demos' vectors for the context and for the action."""
        products = np.einsum("nd,nd->n", self.demos.vectors(queries), self.demos.action[action])
        return BilinearDesign(products[:, None])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Add the demos' tables as a block, with the actions' vectors times the weight."""
        block = Block(
            action=lazy.scaled(self.demos.action, weights),
            context=self.demos.context,
            earlier=self.demos.earlier,
            distances=self.demos.distances,
            gains=self.demos.gains,
        )
        model.blocks.append(block)


@dataclass(frozen=True, eq=False)
class PriorScore(RewardTerm):
    """The whole score that an earlier model gives to the action, with one weight.

    Attributes:
        tables: That model.
        weight: The weight that its scores are expected to have.
    """

    tables: EmbeddingTables
    weight: float

    @property
    def usual_weight(self) -> float:
        """The expected weight."""
        return self.weight

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the earlier model's score. Only the weight's distance from the expected one is penalised."""
        return BilinearDesign(self.tables.scores(queries, action[:, None]) - self._centre)

    @cached_property
    def _centre(self) -> float:
        """A typical score, which is taken off so that the weight does not stand in for the intercept."""
        return float(np.median(self.tables.bias))

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Add all parts of the earlier model, times the weight."""
        tables = self.tables
        weight = float(weights[0, 0])
        width = 0 if tables.earlier is None else tables.earlier.shape[1]
        for columns in (slice(0, width), slice(width, tables.action.shape[1])):
            if columns.start == columns.stop:
                continue
            block = Block(
                action=lazy.scaled(tables.action[:, columns], np.float32(weight)),
                context=tables.context[:, columns],
                gains=None if tables.gains is None else tables.gains[:, columns],
                listener=None if tables.listener is None else tables.listener[:, columns],
            )
            if columns.stop == width:
                block.earlier = tables.earlier
                block.distances = tables.distances
            model.blocks.append(block)
        model.bias += weight * (tables.bias - self._centre)
        model.repeat += weight * tables.repeat
        if tables.repeats is not None:
            model.add_repeats(weight * tables.repeats)
        model.links = tables.links and tables.links.scaled(weight)


@dataclass(frozen=True, eq=False)
class PositionEffect(RewardTerm):
    """What each of a slate's `count` positions adds to the reward, against the top one.

    Without it, the items that the logger put at the top would get the credit for being there.
    """

    count: int

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the one-hot code of each row's position, without the top one."""
        assert queries.position is not None
        return BilinearDesign(queries.position[:, None] == np.arange(1, self.count))

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Set the effect of each position."""
        model.positions = np.append(0.0, weights[:, 0])


@dataclass(frozen=True, eq=False)
class ItemMainEffect(RewardTerm):
    """The item main effect: what the action's description adds to the reward, whatever came before.

    Attributes:
        descriptions: The items' encoded descriptions, with shape (items + 1, columns).
    """

    descriptions: Matrix

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the description of each row's action."""
        return BilinearDesign(self.descriptions[action])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Add each item's effect to its bias."""
        model.bias += self.descriptions @ weights[:, 0]


@dataclass(frozen=True, eq=False)
class TraitSimilarity(RewardTerm):
    """The similarity between the action's `traits` and the current item's, with one weight."""

    traits: Floats

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the dot product of the two items' traits."""
        return BilinearDesign(pair_dots(self.traits, self.traits, queries.item, action)[:, None])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Add the weighted traits to the current items' vectors."""
        _add_to_contexts(model, self.traits, weights * self.traits)


@dataclass(frozen=True, eq=False)
class TraitInteraction(RewardTerm):
    """The interaction of the current item's `traits` with the action's, with a weight for each two traits."""

    traits: Floats

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the current item's traits, crossed with the action's."""
        return BilinearDesign(self.traits[queries.item], self.traits[action])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Add to each current item's vector the traits that go well after it."""
        _add_to_contexts(model, self.traits, self.traits @ weights)


@dataclass(frozen=True, eq=False)
class UserTerm(RewardTerm):
    """A term of the user's features. They are centred, so that a useless one cannot stand in for a constant.

    Attributes:
        mean: The mean of every encoded column.
        columns: The encoded columns that the term uses.
        column_axis: The axis of the weights that runs over those columns.
    """

    mean: Floats
    columns: Ints
    column_axis: ClassVar[int] = 0

    def _crossed_with(self, queries: Queries, right: Floats | None) -> BilinearDesign:
        """Return the design of the centred features, crossed with `right` if that is given."""
        assert queries.listener is not None
        return BilinearDesign(queries.listener[:, self.columns], right, self.mean[self.columns])

    def _for_every_column(self, weights: Floats) -> Floats:
        """Pad weights that have a row for each of `columns` with zeros for the other encoded columns."""
        table = np.zeros((len(self.mean), weights.shape[1]))
        table[self.columns] = weights
        return table


@dataclass(frozen=True, eq=False)
class UserMainEffect(UserTerm):
    """The user main effect: what the user's features add to the reward, whatever the action."""

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the centred features."""
        return self._crossed_with(queries, None)

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Set the features' main effects, and move their centring into the level."""
        model.moods = self._for_every_column(weights)[:, 0]
        model.level -= self.mean @ model.moods


@dataclass(frozen=True, eq=False)
class UserItemInteraction(UserTerm):
    """The user × item interaction: the user's features crossed with the action's vector in a `space`."""

    space: Floats

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the centred features, crossed with the action's vector."""
        return self._crossed_with(queries, self.space[action])

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Give each feature a vector in the space, and move their centring into the biases."""
        table = self._for_every_column(weights)
        model.block_for(self.space).listener = table
        model.bias -= self.space @ (self.mean @ table).astype(self.space.dtype)


@dataclass(frozen=True, eq=False)
class UserItemIdInteraction(UserTerm):
    """The user's features crossed with the action's id, for the most logged items.

    Attributes:
        plays: The number of times that each item was the action, with shape (items + 1,).
    """

    plays: Floats
    column_axis: ClassVar[int] = 1

    @cached_property
    def _one_hot_ids(self) -> Matrix:
        """The one-hot code of each item that has weights, with shape (items + 1, those items)."""
        count = min(MOST_CROSSED_ITEMS, int(np.count_nonzero(self.plays)))
        items = np.argsort(-self.plays, kind="stable")[:count]
        return sparse.csr_array((np.ones(count), (items, np.arange(count))), (len(self.plays), count))

    def design(self, queries: Queries, action: Ints) -> BilinearDesign:
        """Return the action's one-hot code, crossed with the centred features."""
        assert queries.listener is not None
        features = dense(queries.listener[:, self.columns]) - self.mean[self.columns]
        return BilinearDesign(self._one_hot_ids[action], features)

    def add_to(self, model: Assembly, weights: Floats) -> None:
        """Add a block with a column for each feature, and move their centring into the biases."""
        action = lazy.lazy(
            len(self.plays), weights.shape[1], lambda codes: self._one_hot_ids[codes] @ weights
        )
        model.blocks.append(Block(action, listener=self._for_every_column(np.eye(len(self.columns)))))
        model.bias -= self._one_hot_ids @ (weights @ self.mean[self.columns])
