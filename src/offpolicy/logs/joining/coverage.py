"""Work out which decisions the export of events covers. Any other would get a zero that it has not earned.

The queries here read the tables `decisions`, `events` and `matches` that `join.py` makes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.durations import DAY

YEAR = 365 * DAY
NEIGHBOURS, STRAGGLING = 20, 3
"""An event is a straggler if the gap before it is this many times what so many neighbours span."""
STRAGGLER_SHARE = 0.01
LEAST_MISSING = 10
"""A stretch with no events is taken to be missing from the export if this many were expected in it."""
SAMPLE = 10_000


@dataclass(frozen=True)
class Coverage:
    """The first and the last time of the decisions whose events are all in the export."""

    start: float = -np.inf
    end: float = np.inf


def _column(database: Any, query: str, **values: Any) -> Floats:
    return np.asarray(database.sql(query, params=values or None).to_arrow_table().column(0).to_numpy(), float)


def _scalar(database: Any, query: str, **values: Any) -> float:
    return float(_column(database, query, **values)[0])


def _edge_of_events(database: Any, sign: int, reach: float) -> float:
    """Return the last time of the export, or with a `sign` of -1 the first. NaN if it has no events.

    A placeholder such as 9999-12-31 lies beyond `reach` of the decisions, and a mistyped date straggles.
    Neither shows that the export is complete up to it.
    """
    most = reach + _scalar(database, f"SELECT quantile_disc({sign} * time, 0.99) FROM decisions")
    query = f"SELECT max({sign} * time) FROM decisions WHERE {sign} * time <= $most"
    last_decided = _scalar(database, query, most=most)
    suspects = int(max(STRAGGLER_SHARE * _scalar(database, "SELECT count(*) FROM events"), 5))
    outermost = _column(
        database,
        f"SELECT {sign} * time AS t FROM events WHERE t <= $most ORDER BY t DESC LIMIT $count",
        most=most,
        count=min(suspects, SAMPLE) + NEIGHBOURS + 1,
    )[::-1]
    inner, outer = outermost[NEIGHBOURS:-1], outermost[NEIGHBOURS + 1 :]
    spans = inner - outermost[: len(inner)]
    for gap in np.flatnonzero(outer - inner > STRAGGLING * spans):
        query = f"SELECT count(*) FROM decisions WHERE {sign} * time > $low AND {sign} * time <= $high"
        decided_in_gap = _scalar(database, query, low=inner[gap], high=outer[gap])
        if outer[gap] > last_decided or decided_in_gap >= NEIGHBOURS:
            return sign * float(inner[gap])
    return sign * float(outermost[-1]) if len(outermost) else np.nan


def _expected_before(database: Any, first: float, end: float) -> float:
    """Estimate how many events should have come before the first, from the delays of later decisions."""
    later = "decided BETWEEN $first AND $end"
    span = {"first": first, "end": end}
    query = f"SELECT delay FROM matches WHERE {later} ORDER BY hash(event) LIMIT {SAMPLE}"
    delays = np.sort(_column(database, query, **span))
    query = f"SELECT $first - time FROM decisions WHERE time < $first ORDER BY hash(number) LIMIT {SAMPLE}"
    head_starts = _column(database, query, first=first)
    if not len(delays) or not len(head_starts):
        return 0.0
    events = _scalar(database, f"SELECT count(*) FROM matches WHERE {later}", **span)
    decisions = _scalar(database, "SELECT count(*) FROM decisions WHERE time BETWEEN $first AND $end", **span)
    early = _scalar(database, "SELECT count(*) FROM decisions WHERE time < $first", first=first)
    share_by_then = np.searchsorted(delays, head_starts).mean() / len(delays)
    return float(early * events / decisions * share_by_then)


def _expected_after(database: Any, last: float) -> float:
    """Estimate how many events the decisions after the last one will have."""
    query = """SELECT count(*) FILTER (time > $last) / greatest(count(*) FILTER (time <= $last), 1)
        * (SELECT count(*) FROM matches) FROM decisions"""
    return _scalar(database, query, last=last)


def coverage_of(database: Any, window: float | None, is_dated: bool, until: float | None) -> Coverage:
    """Find the decisions whose windows the events cover. `until` is the user's word for the export's end."""
    reach = YEAR + (window or 0) if is_dated else np.inf
    last = _edge_of_events(database, 1, reach) if until is None else until
    if window is not None:
        end = -np.inf if np.isnan(last) else last - window
    elif until is not None or _expected_after(database, last) >= LEAST_MISSING:
        end = last
    else:
        end = np.inf
    first = _edge_of_events(database, -1, reach)
    starts_late = not np.isnan(first) and _expected_before(database, first, last) >= LEAST_MISSING
    return Coverage(first if starts_late else -np.inf, end)
