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
