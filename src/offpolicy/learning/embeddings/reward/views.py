"""Similarities between items that are known before any reward is looked at."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.ids import Sets

OFFER_DIRECTIONS, LEAST_OFFERED, DENSEST_OFFERS = 16, 40, 0.5
"""Offers show a similarity only among enough items, and where each is followed by a minority of them."""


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
        vectors -= vectors.mean(axis=0, where=known[:, None], dtype=float)
        vectors[~known] = 0
        vectors /= np.sqrt(np.einsum("nd,nd->n", vectors, vectors))[:, None] + 1e-9
        logs = np.log(np.append(counts, 1).clip(min=1))
        return View(
            vectors.astype(np.float32, copy=False), known, np.where(known, logs - logs[known].mean(), 0)
        )


def view_of_offers(item: Ints, eligible: Sets, size: int, rng: np.random.Generator) -> View | None:
    """A logger that offers similar items after each item has written down a similarity."""
    from scipy.sparse.linalg import svds

    first = np.unique(item, return_index=True)[1]
    eligible = eligible[first]
    offered = sparse.csr_array(
        (np.ones(len(eligible.codes)), (item[first][eligible.owners()], eligible.codes)), (size, size)
    )
    both = offered + offered.T
    counts = both.sum(axis=1)
    if np.count_nonzero(counts) < LEAST_OFFERED or offered.nnz > DENSEST_OFFERS * len(
        first
    ) * np.count_nonzero(counts):
        return None
    among = np.flatnonzero(counts)
    scaling = sparse.diags_array(1 / np.sqrt(counts[among] + counts.mean()))
    links, start = (scaling @ both[among][:, among] @ scaling).astype(np.float32), rng.random(size)[among]
    left, strengths, _ = svds(links, OFFER_DIRECTIONS + 1, v0=start.astype(np.float32), tol=1e-3)
    order, vectors = np.argsort(-strengths)[1:], np.zeros((size, OFFER_DIRECTIONS), np.float32)
    vectors[among] = left[:, order] * strengths[order]
    return View.of(vectors, counts)
