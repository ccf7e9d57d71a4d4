"""Exact amounts that many rows have, such as no discount, which have a probability and not a density."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from offpolicy.actions.amounts import Amount, amounts
from offpolicy.data.arrays import Floats
from offpolicy.data.hashing import uniform
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import Source
from offpolicy.logs.columns.roles import Roles

SAMPLE_ROWS = 200_000
"""The number of amounts among which points are sought."""
LEAST_ROWS = 20
"""The fewest sampled rows that a point has."""
LEAST_SHARE = 0.005
"""The smallest share of the sampled rows that a point has."""
NEIGHBOURS = 10
"""The number of distinct amounts on each side with which a possible point is compared."""
EXCESS = 10
"""A point has this many times the rows of the amounts beside it. Amounts that were merely rounded do not."""


def with_points(sources: Sequence[Source], roles: Roles) -> Roles:
    """Return the roles with a range that knows the log's points. Other kinds of action stay as they are."""
    space = roles.space
    if not isinstance(space, Amount):
        return roles
    sample = _sampled_amounts(sources, roles.columns["action"])
    is_in_range = np.isfinite(space.places(sample))
    points = set(points_among(sample[is_in_range]))
    for source in sources:
        points.update(source.points)
    return replace(roles, space=amounts(space.low, space.high, *sorted(points)))


def _sampled_amounts(sources: Sequence[Source], column: str) -> Floats:
    """Return a uniform sample of a column: the `SAMPLE_ROWS` values whose random keys are smallest."""
    values = np.zeros(0)
    keys = np.zeros(0)
    start = 0
    for source in sources:
        for batch in source.batches(source.present([column])):
            values = np.append(values, Inspector(source, batch).numbers(column))
            keys = np.append(keys, uniform(np.arange(start, start + len(batch)), 0))
            start += len(batch)
            if len(values) > SAMPLE_ROWS:
                kept = np.argpartition(keys, SAMPLE_ROWS)[:SAMPLE_ROWS]
                values, keys = values[kept], keys[kept]
    return values


def points_among(values: Floats) -> list[float]:
    """Return the values that come far more often than those beside them."""
    distinct, counts = np.unique(values, return_counts=True)
    points = []
    for place in np.flatnonzero(counts >= max(LEAST_ROWS, LEAST_SHARE * len(values))):
        below = counts[max(place - NEIGHBOURS, 0) : place]
        above = counts[place + 1 : place + 1 + NEIGHBOURS]
        usual_counts = [np.median(side) for side in (below, above) if len(side)]
        if usual_counts and counts[place] >= EXCESS * max(usual_counts):
            points.append(float(distinct[place]) + 0.0)  # which turns -0 into 0
    return points
