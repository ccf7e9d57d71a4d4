"""Exact amounts that many rows have, such as no discount, which have a probability and not a density."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offpolicy.actions.amounts import Amount, amounts
from offpolicy.data.arrays import Floats
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.hashing import uniform
from offpolicy.data.sources.base import Source
from offpolicy.logs.columns.roles import Roles

SAMPLE_ROWS = 200_000
LEAST_ROWS, LEAST_SHARE = 20, 0.005
NEIGHBOURS, EXCESS = 10, 10
"""A point has this many times the rows of the amounts beside it. Amounts that were merely rounded do not."""


def with_points(sources: Sequence[Source], roles: Roles) -> Roles:
    """Return the roles with a range that knows the log's points. Other kinds of action stay as they are."""
    space = roles.space
    if not isinstance(space, Amount):
        return roles
    sample = _sampled_amounts(sources, roles.columns["action"])
    found = points_among(sample[np.isfinite(space.places(sample))])
    stated = [point for source in sources for point in source.points]
    return replace(roles, space=amounts(space.low, space.high, *sorted({*found, *stated})))


def _sampled_amounts(sources: Sequence[Source], column: str) -> Floats:
    values, luck, start = np.zeros(0), np.zeros(0), 0
    for source in sources:
        for batch in source.batches(source.present([column])):
            values = np.append(values, Inspector(source, batch).numbers(column))
            luck = np.append(luck, uniform(np.arange(start, start + len(batch)), 0))
            start += len(batch)
            if len(values) > SAMPLE_ROWS:
                kept = np.argpartition(luck, SAMPLE_ROWS)[:SAMPLE_ROWS]
                values, luck = values[kept], luck[kept]
    return values


def points_among(values: Floats) -> list[float]:
    """Return the values that come far more often than those beside them."""
    distinct, counts = np.unique(values, return_counts=True)
    points = []
    for place in np.flatnonzero(counts >= max(LEAST_ROWS, LEAST_SHARE * len(values))):
        below = counts[max(place - NEIGHBOURS, 0) : place]
        above = counts[place + 1 : place + 1 + NEIGHBOURS]
        usual = [np.median(side) for side in (below, above) if len(side)]
        if usual and counts[place] >= EXCESS * max(usual):
            points.append(float(distinct[place]) + 0.0)
    return points
