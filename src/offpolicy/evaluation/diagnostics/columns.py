"""A sample's features as a matrix, for the checks that try every column."""

from collections.abc import Iterable

import numpy as np

from offpolicy.data.arrays import Bools, Floats, Hashes, dense
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.hashing import mix
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.design.design import Design
from offpolicy.models.encoding.features import Encoder

SURE = 5.0
"""Standard errors. This is high, because every column is tried."""
MOST_CELLS = 10_000_000
LEAST_SIDE = 20
"""Rows of a logger, of a category's value or of an action, below which a mean is mostly noise."""
RARE_VALUE = 200
"""A category's value is looked at if one row in this many has it."""


def encoded(rows: Rows, kinds: Kinds) -> tuple[Rows, Floats, list[str]]:
    """Return as many rows as fit, their encoded features, and the feature behind each column."""
    features = dict(rows.contexts.features)
    if rows.contexts.item is not None:
        features, kinds = features | {"item": rows.contexts.item.texts()}, {**kinds, "item": "category"}
    encoder = Encoder.fit(features, kinds, len(rows), least=max(len(rows) // RARE_VALUE, LEAST_SIDE))
    thin = slice(None, None, max(len(rows) * encoder.width // MOST_CELLS, 1))
    return rows[thin], dense(encoder.encode(features, len(rows))[thin])[:, 1:], encoder.sources[1:]


def named(flagged: Bools, sources: list[str]) -> list[str]:
    """Return the features behind the flagged columns, each once."""
    return list(dict.fromkeys(source for source, flag in zip(sources, flagged, strict=True) if flag))


def one_of_each(rows: Rows, keys: Iterable[Hashes]) -> Bools:
    """Mark some rows at random, so that no two have the same key of any kind."""
    kept = np.argsort(mix(rows.key))
    for key in keys:
        kept = kept[np.sort(np.unique(key[kept], return_index=True)[1])]
    return np.bincount(kept, minlength=len(rows)) > 0


def independent_draws(rows: Rows, design: Design) -> Rows:
    """Return some of the rows, of which no two share a draw."""
    shared = [rows.units[unit.name] for unit in design.units if unit.shares_draws]
    return rows[one_of_each(rows, shared)] if shared else rows
