"""Keep a reward model's vectors short, although every warm start adds columns to them."""

from dataclasses import replace

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.models.scoring.embedding import EmbeddingTables

MOST_PLAIN_COLUMNS = 96
"""The most columns that are kept of those in which the history plays no part."""


def compressed(tables: EmbeddingTables) -> EmbeddingTables:
    """Replace the columns that ignore the history by the leading singular directions of their product."""
    is_plain = np.ones(tables.action.shape[1], bool)
    if tables.earlier is not None:
        is_plain[: tables.earlier.shape[1]] = False
    if tables.gains is not None:
        is_plain &= (tables.gains == 1).all(axis=0)
    if is_plain.sum() <= MOST_PLAIN_COLUMNS:
        return tables

    query_gram = _gram(tables.context[:, is_plain])
    if tables.listener is not None:  # a user's features reach every row, and an item's vector only its own
        query_gram += len(tables.context) * _gram(tables.listener[:, is_plain])
    query_root, query_inverse = _roots(query_gram)
    action_root, action_inverse = _roots(_gram(tables.action[:, is_plain]))
    left, sizes, right = np.linalg.svd(query_root @ action_root)
    kept = slice(MOST_PLAIN_COLUMNS)
    to_queries = query_inverse @ left[:, kept] * np.sqrt(sizes[kept])
    to_actions = action_inverse @ right[kept].T * np.sqrt(sizes[kept])

    def mapped(table: Floats, mapping: Floats) -> Floats:
        return np.hstack([table[:, ~is_plain], table[:, is_plain] @ mapping.astype(np.float32)])

    gains = tables.gains
    if gains is not None:
        gains = np.pad(gains[:, ~is_plain], [(0, 0), (0, MOST_PLAIN_COLUMNS)], constant_values=1)
    return replace(
        tables,
        context=mapped(tables.context, to_queries),
        action=mapped(tables.action, to_actions),
        listener=None if tables.listener is None else mapped(tables.listener, to_queries),
        gains=gains,
    )


def _gram(table: Floats) -> Floats:
    return np.asarray(table.T @ table, float)


def _roots(gram: Floats) -> tuple[Floats, Floats]:
    """Return the symmetric square root of a Gram matrix, and its pseudo-inverse."""
    values, vectors = np.linalg.eigh(gram)
    is_real = values > 1e-6 * values.max()
    roots = np.sqrt(values[is_real])
    vectors = vectors[:, is_real]
    return (vectors * roots) @ vectors.T, (vectors / roots) @ vectors.T
