"""Similarities between items that are known before any reward is looked at."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from offpolicy.data.arrays import Bools, Floats, Ints
from offpolicy.data.ids import Sets

ELIGIBLE_DIM = 16
"""The length of the item vectors that are found from eligible sets."""
LEAST_ELIGIBLE_ITEMS = 40
"""The fewest items among which eligible sets can show a similarity."""
MOST_ELIGIBLE_SHARE = 0.5
"""The largest share of the items that an average eligible set may hold, and still show a similarity."""


@dataclass(frozen=True)
class View:
    """One source's item vectors, whose cosine may predict the reward. Each array's last row is an unknown id.

    Attributes:
        vectors: The centred vectors of unit length, with shape (items + 1, dim). An unknown item has zeros.
        known: Whether the source has seen each item.
        popularity: The centred logarithm of each item's count in the source, or 0 for an unknown item.
    """

    vectors: Floats
    known: Bools
    popularity: Floats

    @staticmethod
    def of(vectors: Floats, counts: Floats) -> "View":
        """Make a view from raw item vectors, and the number of times that the source saw each item."""
        known = np.append(counts > 0, False)
        vectors = np.pad(vectors[: len(counts)], [(0, 1), (0, 0)])
        vectors -= vectors.mean(axis=0, where=known[:, None], dtype=float)
        vectors[~known] = 0
        vectors /= np.sqrt(np.einsum("nd,nd->n", vectors, vectors))[:, None] + 1e-9
        log_counts = np.log(np.append(counts, 1).clip(min=1))
        popularity = np.where(known, log_counts - log_counts[known].mean(), 0)
        return View(vectors.astype(np.float32, copy=False), known, popularity)


def view_of_eligible_sets(item: Ints, eligible: Sets, size: int, rng: np.random.Generator) -> View | None:
    """Embed the items by a truncated SVD of the graph of which is eligible after which.

    A logger that chooses among items like the current one has written down a similarity in its eligible sets.

    Args:
        item: Each row's current item.
        eligible: Each row's eligible actions. Only the first row of each current item is used.
        size: The number of items.
        rng: The source of the SVD's starting vector.

    Returns:
        The view, or None if the items are too few or the sets too large to show a similarity.
    """
    from scipy.sparse.linalg import svds

    current_items, first_rows = np.unique(item, return_index=True)
    eligible = eligible[first_rows]
    edges = (current_items[eligible.owners()], eligible.codes)
    directed = sparse.csr_array((np.ones(len(eligible.codes)), edges), (size, size))
    graph = directed + directed.T
    degrees = graph.sum(axis=1)
    linked = np.flatnonzero(degrees)
    is_too_dense = directed.nnz > MOST_ELIGIBLE_SHARE * len(current_items) * len(linked)
    if len(linked) < LEAST_ELIGIBLE_ITEMS or is_too_dense:
        return None

    scaling = sparse.diags_array(1 / np.sqrt(degrees[linked] + degrees.mean()))
    normalised = (scaling @ graph[linked][:, linked] @ scaling).astype(np.float32)
    start = rng.random(size)[linked].astype(np.float32)
    singular_vectors, singular_values, _ = svds(normalised, ELIGIBLE_DIM + 1, v0=start, tol=1e-3)
    kept = np.argsort(-singular_values)[1:]  # the strongest direction shows only the degrees
    vectors = np.zeros((size, ELIGIBLE_DIM), np.float32)
    vectors[linked] = singular_vectors[:, kept] * singular_values[kept]
    return View.of(vectors, degrees)
