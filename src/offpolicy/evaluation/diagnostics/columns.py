"""Tools for the checks that test every feature: a sample's features as a matrix, and independent rows."""

from collections.abc import Iterable

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Hashes, dense
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.hashing import mix
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.models.encoding.features import Encoder

COLUMN_Z = 5.0
"""The standard errors at which a test of one column is significant. It is high, as every column is tested."""
MAX_MATRIX_SIZE = 10_000_000
"""Rows are thinned until the dense matrix has about this many entries."""
MIN_GROUP_ROWS = 20
"""The mean of a logger, a category or an action with fewer rows than this is mostly noise."""
RARE_CATEGORY_ODDS = 200
"""A category's value gets a column only if at least one row in this many has it."""


def feature_matrix(rows: Rows, kinds: Kinds) -> tuple[Rows, Floats, list[str]]:
    """Encode the features of a sample as a dense matrix. The item of an item log counts as a feature.

    Returns:
        The rows that were kept, after thinning them to fit `MAX_MATRIX_SIZE`; their encoded features, with
        shape (rows, columns) and no intercept; and the name of the feature behind each column.
    """
    features = dict(rows.contexts.features)
    if rows.contexts.item is not None:
        features["item"] = rows.contexts.item.texts()
        kinds = {**kinds, "item": "category"}
    min_count = max(len(rows) // RARE_CATEGORY_ODDS, MIN_GROUP_ROWS)
    encoder = Encoder.fit(features, kinds, len(rows), least=min_count)
    kept = slice(None, None, max(len(rows) * encoder.width // MAX_MATRIX_SIZE, 1))
    matrix = dense(encoder.encode(features, len(rows))[kept])
    return rows[kept], matrix[:, 1:], encoder.sources[1:]


def flagged_features(flagged: Bools, column_features: list[str]) -> list[str]:
    """Return the features behind the flagged columns of a `feature_matrix`, each once."""
    names = [name for name, is_flagged in zip(column_features, flagged, strict=True) if is_flagged]
    return list(dict.fromkeys(names))


def one_row_per_key(rows: Rows, keys: Iterable[Hashes]) -> Bools:
    """Mark a pseudo-random subset of the rows in which no two rows share a key.

    Each array in `keys` is one kind of key, such as the user, with shape (rows,).
    """
    kept = np.argsort(mix(rows.key))
    for key in keys:
        first_of_each = np.unique(key[kept], return_index=True)[1]
        kept = kept[np.sort(first_of_each)]
    return np.bincount(kept, minlength=len(rows)) > 0


def independent_draws(rows: Rows, design: Design) -> Rows:
    """Return a subset of the rows whose actions were drawn independently: one from each randomised unit."""
    randomised = [rows.units[unit.name] for unit in design.units if unit.shares_draws]
    return rows[one_row_per_key(rows, randomised)] if randomised else rows
