"""`nce-reward`: a model of the reward alone, built on the demos' embedding.

The paper's eq. 2 explains which pairs were played as well as which were liked, and so confuses
exposure with reward. Here only P(r | i, j) is fitted:

    z = c + b[i] + b'[j] + ρ·[i = j] + Σ a·cos(i, j) + what freed vectors add to the demos' cosine

The demos' vectors come from NCE and are held; the log's vectors are tied to them by eq. 16's λ₂.
`terms.py` has what the history, the listener and the items' descriptions may add.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Floats, Ints, Matrix, sigmoid, softplus
from offpolicy.learning.embeddings.reward import lazy
from offpolicy.learning.embeddings.reward.assembly import Assembly, Block
from offpolicy.learning.embeddings.reward.terms import Design, Term, dots
from offpolicy.learning.embeddings.reward.views import View
from offpolicy.models.fitting.optimise import minimise
from offpolicy.models.scoring.embedding import Queries

MOST_FREED = 20_000
"""Only the most logged items get vectors of their own; the others have too few rows to move one."""
SHARED_PENALTY, ITEM_PENALTY, UNTIED = 0.1, 3, 0.6
"""The few shared weights are hardly held. An item's level tells less than an action's, and is held so many
times as hard. An item that the demos lack has nothing to be tied to, and is held by this share of the tie."""
FIRST_SPREAD = 0.05
"""Of freed vectors: at exactly zero their product has no gradient."""
STEPS = 60
TYPICAL_VARIANCE = 0.2
"""Of a hit or miss, which is the logistic loss's curvature."""


@dataclass(frozen=True)
class PairRewards:
    """Rows in the order of their items."""

    queries: Queries
    action: Ints
    weight: Floats
    target: Floats

    @staticmethod
    def of(item: Ints, action: Ints, target: Floats, weight: Floats, size: int) -> "PairRewards":
        """Each distinct pair once, with its total weight and mean reward."""
        keys, place = np.unique(item.astype(np.int64) * size + action, return_inverse=True)
        total, (item, action) = np.bincount(place, weight), np.divmod(keys, size)
        return PairRewards(
            Queries(item), action, total / weight.mean(), np.bincount(place, weight * target) / total
        )

    @staticmethod
    def of_each(queries: Queries, action: Ints, target: Floats, weight: Floats) -> "PairRewards":
        order = np.argsort(queries.item, kind="stable")
        return PairRewards(queries[order], action[order], weight[order] / weight.mean(), target[order])


@dataclass(frozen=True)
class Penalties:
    """On the summed loss."""

    bias: float
    tie: float | None = None
    """None holds the vectors fixed."""
    recalls: bool = False
    """Whether earlier items get freed vectors too."""


@dataclass(frozen=True)
class Added:
    term: Term
    design: Design
    l2: float
    curvature: Floats


def fading(memory: int) -> Floats:
    """The weight of each distance's freed vector."""
    shares = 1 / np.arange(1, memory + 1)
    return np.asarray(np.sqrt(shares / shares.sum()), np.float32)


class RewardFit:
    def __init__(self, seen: PairRewards, views: Sequence[View], size: int, binary: bool) -> None:
        """The first view, if it is the demos', is the one that freed vectors start from."""
        self.seen, self.views, self.size, self.binary = seen, views, size, binary
        self.bend = TYPICAL_VARIANCE if binary else 1
        item, action = seen.queries.item, seen.action
        columns = [np.ones(len(item)), item == action]
        for view in views:
            both = view.known[item] & view.known[action]
            columns += [
                dots(view.vectors, view.vectors, item, action),
                both,
                view.known[action],
                view.popularity[action],
            ]
        (self.items, rows), (self.actions, slots) = (
            np.unique(ids, return_inverse=True) for ids in (item, action)
        )
        ones = np.ones(len(item)), np.arange(len(item) + 1)
        marks = [sparse.csr_array((ones[0], places, ones[1])) for places in (rows, slots)]
        self.design = sparse.hstack([sparse.csr_array(np.column_stack(columns)), *marks], format="csr")
        self.shared = len(columns)
        self.curvature = (self.design * self.design).T @ seen.weight * self.bend
        self.added: list[Added] = []

    def with_term(self, term: Term, l2: float) -> "RewardFit":
        """Its weights come after all the others."""
        design, wider = term.design(self.seen.queries, self.seen.action), copy(self)
        wider.added = [
            *self.added,
            Added(term, design, l2, design.squares(self.seen.weight * self.bend).ravel()),
        ]
        return wider

    def _split(self, weights: Floats) -> list[Floats]:
        """The plain model's weights, and then each term's."""
        return np.split(weights, np.cumsum([len(part) for part in self._curvatures()])[:-1])

    def _curvatures(self) -> list[Floats]:
        return [self.curvature, *(one.curvature for one in self.added)]

    def scores(self, weights: Floats) -> Floats:
        plain, *others = self._split(weights)
        added = (one.design.scores(part) for one, part in zip(self.added, others, strict=True))
        return np.asarray(sum(added, self.design @ plain))

    def _slopes(self, errors: Floats) -> Floats:
        return np.concatenate(
            [self.design.T @ errors, *(one.design.gradient(errors).ravel() for one in self.added)]
        )

    def errors(self, z: Floats) -> tuple[float, Floats]:
        target, weight = self.seen.target, self.seen.weight
        if self.binary:
            return float(weight @ (softplus(z) - target * z)), weight * (sigmoid(z) - target)
        return float(weight @ (z - target) ** 2) / 2, weight * (z - target)

    def _l2(self, bias: float) -> Floats:
        l2 = np.full(self.design.shape[1], bias)
        l2[: self.shared], l2[0] = SHARED_PENALTY, 1e-6
        l2[self.shared : self.shared + len(self.items)] *= ITEM_PENALTY
        return np.concatenate([l2, *(np.full(len(one.curvature), one.l2) for one in self.added)])

    def held_fixed(self, bias: float, start: Floats | None = None) -> Floats:
        """`start` may lack the last weights."""

        def loss(weights: Floats) -> tuple[float, Floats]:
            value, errors = self.errors(self.scores(weights))
            return value, self._slopes(errors)

        l2 = self._l2(bias)
        start = np.zeros(len(l2)) if start is None else np.pad(start, (0, len(l2) - len(start)))
        return minimise(loss, start, l2, np.concatenate(self._curvatures()), steps=STEPS)

    def fit(
        self, weights: Floats, penalties: Penalties, dim: int, tied: bool, rng: np.random.Generator
    ) -> Assembly:
        """From the weights that are best with the vectors held fixed."""
        if penalties.tie is None:
            return self.assembled(weights)
        anchor, share = lazy.zeros(self.size + 1, dim), max(weights[2], 0) if tied else 0
        if share:
            anchor = lazy.scaled(self.views[0].vectors, np.float32(np.sqrt(share)))
        weights, freed = self._free(weights, anchor, penalties, rng)
        if share:
            weights[2] -= share  # the freed vectors hold this much of the cosine already
        return self.assembled(weights, freed)

    def _recalled(self, penalties: Penalties) -> tuple[Ints, Matrix]:
        """The earlier items that get freed vectors, and each row's weight for each of them."""
        history = self.seen.queries.history
        if history is None or not penalties.recalls:
            return np.zeros(0, int), sparse.csr_array((len(self.seen.action), 0), dtype=np.float32)
        rows, distances = np.nonzero(history >= 0)
        weights = fading(history.shape[1])[distances]
        bags = sparse.csr_array((weights, (rows, history[rows, distances])), (len(history), self.size))
        counts = np.bincount(bags.indices)
        items = np.argsort(-counts, kind="stable")[: min(MOST_FREED, np.count_nonzero(counts))]
        return items, bags[:, items]

    def _free(
        self, weights: Floats, anchor: Floats, penalties: Penalties, rng: np.random.Generator
    ) -> tuple[Floats, Block]:
        seen, count, dim = self.seen, len(weights), anchor.shape[1]
        used, places = np.unique(np.concatenate([seen.queries.item, seen.action]), return_inverse=True)
        item, action = places.reshape(2, -1)
        rows = np.array([np.bincount(ids, seen.weight, len(used)) for ids in (item, action)])
        freed = np.sort(np.argsort(-rows.sum(axis=0), kind="stable")[:MOST_FREED])
        base, (recalled, bags) = anchor[used], self._recalled(penalties)
        held = dots(base, base, item, action)
        ones, shape = np.ones(len(item), np.float32), (len(used), len(used))
        pull = sparse.csr_array((ones.copy(), action, np.searchsorted(item, np.arange(len(used) + 1))), shape)
        taken = sparse.csc_array((ones, action, np.arange(len(item) + 1)), (len(used), len(item)))

        def moved(point: Floats) -> tuple[Floats, Floats, Floats]:
            both, vectors = np.array([base, base]), point[count:].reshape(-1, dim).astype(np.float32)
            both[:, freed] += vectors[: 2 * len(freed)].reshape(2, -1, dim)
            return both[0], both[1], vectors[2 * len(freed) :]

        def loss(point: Floats) -> tuple[float, Floats]:
            left, right, earlier = moved(point)
            z = self.scores(point[:count]) + dots(left, right, item, action) - held
            if len(recalled):
                past, chosen = bags @ earlier, right.take(action, axis=0)
                z += np.einsum("nd,nd->n", past, chosen)
            value, errors = self.errors(z)
            pull.data[:] = taken.data[:] = errors
            in_left, in_right, in_earlier = pull @ right, pull.T @ left, earlier
            if len(recalled):
                in_right, in_earlier = in_right + taken @ past, bags.T @ (taken.data[:, None] * chosen)
            in_vectors = np.vstack([in_left[freed], in_right[freed], in_earlier])
            return value, np.concatenate([self._slopes(errors), in_vectors.ravel()])

        loose = np.where(base[freed].any(axis=1) | ~base.any(), 1.0, UNTIED)
        tie = np.repeat(
            np.concatenate([loose, loose, np.ones(len(recalled))]) * float(penalties.tie or 0), dim
        )
        start = np.concatenate([weights, rng.normal(0, FIRST_SPREAD, len(tie))])
        sizes = np.concatenate([rows[:, freed].ravel(), (bags * bags).T @ seen.weight])
        curvature = np.concatenate([*self._curvatures(), np.repeat(sizes, dim) * self.bend / dim])
        l2 = np.concatenate([self._l2(penalties.bias), tie])
        point = minimise(loss, start, l2, curvature, steps=STEPS, tolerance=1e-5)
        *both, earlier = moved(point)
        left, right = (lazy.patched(anchor, used[freed], one[freed]) for one in both)
        earlier = lazy.patched(lazy.zeros(*anchor.shape), recalled, earlier)
        if seen.queries.history is None or not len(recalled):
            return point[:count], Block(right, left)
        return point[:count], Block(right, left, earlier, fading(seen.queries.history.shape[1])[:, None])

    def assembled(self, weights: Floats, freed: Block | None = None) -> Assembly:
        weights, *others = self._split(weights)
        model = Assembly(np.zeros(self.size + 1), float(weights[1]), np.full(self.size + 1, weights[0]))
        model.level[self.items] += weights[self.shared : self.shared + len(self.items)]
        model.bias[self.actions] += weights[self.shared + len(self.items) :]
        model.blocks += [freed] if freed else []
        for view, part in zip(self.views, weights[2 : self.shared].reshape(-1, 4), strict=True):
            cosine, both, known, popular = part
            model.blocks += [
                Block(view.vectors, lazy.scaled(view.vectors, cosine)),
                Block(view.known[:, None], np.where(view.known, both, 0)[:, None]),
            ]
            model.bias += np.where(view.known, known, 0) + popular * view.popularity
        for one, part in zip(self.added, others, strict=True):
            one.term.add_to(model, part.reshape(one.design.shape))
        return model
