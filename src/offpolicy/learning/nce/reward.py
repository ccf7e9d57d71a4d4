"""`nce-reward`: a model of the reward alone, built on the demos' embedding.

The paper's eq. 2 explains which pairs were played as well as which were liked, and so confuses
exposure with reward. Here only P(r | i, j) is fitted:

    z = c + b[i] + b'[j] + ρ·[i = j] + Σ a·cos(i, j) + what freed vectors add to the demos' cosine

The demos' vectors come from NCE and are held; the log's vectors are tied to them by eq. 16's λ₂.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Bools, Floats, Ints, sigmoid, softplus
from offpolicy.data.ids import Sets
from offpolicy.models.embedding import Tables
from offpolicy.models.families import Scale
from offpolicy.models.optimise import minimise

MOST_FREED = 20_000
"""Only the most logged items get vectors of their own; the others have too few rows to move one."""
OFFER_DIRECTIONS, LEAST_OFFERED, DENSEST_OFFERS = 16, 40, 0.5
"""Offers show a similarity only among enough items, and where each is followed by a minority of them."""
SHARED_PENALTY, ITEM_PENALTY, UNTIED = 0.1, 3, 0.6
"""The few shared weights are hardly held. An item's level tells less than an action's, and is held so many
times as hard. An item that the demos lack has nothing to be tied to, and is held by this share of the tie."""
FIRST_SPREAD = 0.05
"""Of freed vectors: at exactly zero their product has no gradient."""
STEPS = 60
TYPICAL_VARIANCE = 0.2
"""Of a hit or miss, which is the logistic loss's curvature."""


@dataclass(frozen=True)
class View:
    """Unit vectors whose cosine may say something of the reward. Tables end with a row for unknown ids."""

    vectors: Floats
    known: Bools
    popularity: Floats

    @staticmethod
    def of(vectors: Floats, counts: Floats) -> "View":
        known = np.append(counts > 0, False)
        vectors = np.pad(vectors[: len(counts)], [(0, 1), (0, 0)])
        vectors = np.where(known[:, None], vectors - vectors[known].mean(axis=0), 0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        logs = np.log(np.append(counts, 1).clip(min=1))
        return View(vectors.astype(np.float32), known, np.where(known, logs - logs[known].mean(), 0))


def view_of_offers(item: Ints, offers: Sets, size: int, rng: np.random.Generator) -> View | None:
    """A logger that offers similar items after each item has written down a similarity."""
    from scipy.sparse.linalg import svds

    first = np.unique(item, return_index=True)[1]
    offers = offers[first]
    offered = sparse.csr_array(
        (np.ones(len(offers.codes)), (item[first][offers.owners()], offers.codes)), (size, size)
    )
    both = offered + offered.T
    counts = both.sum(axis=1)
    if np.count_nonzero(counts) < LEAST_OFFERED or offered.nnz > DENSEST_OFFERS * len(
        first
    ) * np.count_nonzero(counts):
        return None
    scaling = sparse.diags_array(1 / np.sqrt(counts + counts.mean()))
    left, strengths, _ = svds(scaling @ both @ scaling, OFFER_DIRECTIONS + 1, v0=rng.random(size), tol=1e-3)
    order = np.argsort(-strengths)[1:]
    return View.of(left[:, order] * strengths[order], counts)


@dataclass(frozen=True)
class PairRewards:
    """Each distinct pair once, with its total weight and mean reward."""

    item: Ints
    action: Ints
    weight: Floats
    target: Floats

    @staticmethod
    def of(item: Ints, action: Ints, target: Floats, weight: Floats, size: int) -> "PairRewards":
        keys, place = np.unique(item.astype(np.int64) * size + action, return_inverse=True)
        total = np.bincount(place, weight)
        return PairRewards(
            *np.divmod(keys, size), total / weight.mean(), np.bincount(place, weight * target) / total
        )


@dataclass(frozen=True)
class Penalties:
    """On the summed loss."""

    bias: float
    tie: float | None = None
    """None holds the vectors fixed."""


def _dots(left: Floats, right: Floats, item: Ints, action: Ints) -> Floats:
    return np.asarray(np.einsum("nd,nd->n", left.take(item, axis=0), right.take(action, axis=0)))


class RewardFit:
    def __init__(self, seen: PairRewards, views: Sequence[View], size: int, binary: bool) -> None:
        """The first view, if it is the demos', is the one that freed vectors start from."""
        self.seen, self.views, self.size, self.binary = seen, views, size, binary
        self.bend = TYPICAL_VARIANCE if binary else 1
        item, action = seen.item, seen.action
        columns = [np.ones(len(item)), item == action]
        for view in views:
            both = view.known[item] & view.known[action]
            columns += [
                _dots(view.vectors, view.vectors, item, action),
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

    def _errors(self, z: Floats) -> tuple[float, Floats]:
        target, weight = self.seen.target, self.seen.weight
        if self.binary:
            return float(weight @ (softplus(z) - target * z)), weight * (sigmoid(z) - target)
        return float(weight @ (z - target) ** 2) / 2, weight * (z - target)

    def _l2(self, bias: float) -> Floats:
        l2 = np.full(self.design.shape[1], bias)
        l2[: self.shared], l2[0] = SHARED_PENALTY, 1e-6
        l2[self.shared : self.shared + len(self.items)] *= ITEM_PENALTY
        return l2

    def held_fixed(self, bias: float) -> Floats:
        def loss(weights: Floats) -> tuple[float, Floats]:
            value, errors = self._errors(self.design @ weights)
            return value, self.design.T @ errors

        return minimise(loss, np.zeros(self.design.shape[1]), self._l2(bias), self.curvature, steps=STEPS)

    def fit(
        self, penalties: Penalties, dim: int, tied: bool, rng: np.random.Generator
    ) -> tuple[Tables, Floats]:
        """The tables, and each item's own level, which matters to the reward but not to the choice."""
        weights = self.held_fixed(penalties.bias)
        if penalties.tie is None:
            return self._tables(weights, None)
        anchor = np.zeros((self.size + 1, dim), np.float32)
        if tied and weights[2] > 0:
            anchor = self.views[0].vectors * np.float32(np.sqrt(weights[2]))
        return self._tables(*self._free(weights, anchor, penalties, rng))

    def _free(
        self, weights: Floats, anchor: Floats, penalties: Penalties, rng: np.random.Generator
    ) -> tuple[Floats, tuple[Floats, Floats, Floats]]:
        seen, count, dim = self.seen, len(weights), anchor.shape[1]
        used, places = np.unique(np.concatenate([seen.item, seen.action]), return_inverse=True)
        item, action = places.reshape(2, -1)
        rows = np.array([np.bincount(ids, seen.weight, len(used)) for ids in (item, action)])
        freed = np.sort(np.argsort(-rows.sum(axis=0), kind="stable")[:MOST_FREED])
        base = anchor[used]
        held = _dots(base, base, item, action)
        pull = sparse.csr_array(
            (np.ones(len(item), np.float32), action, np.searchsorted(item, np.arange(len(used) + 1))),
            (len(used),) * 2,
        )

        def moved(point: Floats) -> Floats:
            both = np.array([base, base])
            both[:, freed] += point[count:].reshape(2, -1, dim).astype(np.float32)
            return both

        def loss(point: Floats) -> tuple[float, Floats]:
            left, right = moved(point)
            value, errors = self._errors(
                self.design @ point[:count] + _dots(left, right, item, action) - held
            )
            pull.data[:] = errors
            return value, np.concatenate(
                [self.design.T @ errors, (pull @ right)[freed].ravel(), (pull.T @ left)[freed].ravel()]
            )

        loose = np.where(base[freed].any(axis=1) | ~base.any(), 1.0, UNTIED)
        tie = np.tile(np.repeat(loose * float(penalties.tie or 0), dim), 2)
        start = np.concatenate([weights, rng.normal(0, FIRST_SPREAD, len(tie))])
        curvature = np.concatenate([self.curvature, np.repeat(rows[:, freed].ravel(), dim) * self.bend / dim])
        point = minimise(
            loss,
            start,
            np.concatenate([self._l2(penalties.bias), tie]),
            curvature,
            steps=STEPS,
            tolerance=1e-5,
        )
        left, right = anchor.copy(), anchor.copy()
        left[used], right[used] = moved(point)
        return point[:count], (anchor, left, right)

    def _tables(self, weights: Floats, freed: tuple[Floats, Floats, Floats] | None) -> tuple[Tables, Floats]:
        level, bias = np.full(self.size + 1, weights[0]), np.zeros(self.size + 1)
        level[self.items] += weights[self.shared : self.shared + len(self.items)]
        bias[self.actions] += weights[self.shared + len(self.items) :]
        left, right = ([], []) if freed is None else ([freed[1]], [freed[2]])
        for number, (view, part) in enumerate(
            zip(self.views, weights[2 : self.shared].reshape(-1, 4), strict=True)
        ):
            cosine, both, known, popular = part
            if freed is not None and number == 0:
                cosine -= float(
                    (freed[0] ** 2).sum(axis=1).max()
                )  # the freed vectors hold this much of it already
            left += [cosine * view.vectors, np.where(view.known, both, 0)[:, None]]
            right += [view.vectors, view.known[:, None]]
            bias += np.where(view.known, known, 0) + popular * view.popularity
        context, action = (
            np.hstack(parts or [np.zeros((self.size + 1, 1))], dtype=np.float32) for parts in (left, right)
        )
        return Tables(context, action, bias.astype(np.float32), float(weights[1])), level


@dataclass(frozen=True)
class RewardTables:
    tables: Tables
    level: Floats
    scale: Scale

    def rewards(self, items: Ints, actions: Ints | None) -> Floats:
        z = self.tables.scores(items, actions) + self.level[items, None].astype(np.float32)
        scaled: Floats = (sigmoid(z) if self.scale.binary else z).astype(float)
        return self.scale.offset + self.scale.span * scaled
