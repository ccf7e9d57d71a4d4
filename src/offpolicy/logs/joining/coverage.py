"""Work out which decisions the export of events covers. Any other would get a zero that it has not earned.

The queries here read the tables `decisions`, `events` and `matches` that `join.py` makes, in the DuckDB
connection `database`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.data.arrays import Floats
from offpolicy.data.durations import DAY

YEAR = 365 * DAY
"""An event further than this beyond the decisions and their window has a placeholder for its time."""
NEIGHBOURS = 20
"""The number of events before a gap from which the usual distance between events is judged."""
STRAGGLER_GAP = 3
"""An event is a straggler if the gap before it is this many times what those neighbours span."""
STRAGGLER_SHARE = 0.01
"""The largest share of the events at each end that may be stragglers."""
LEAST_MISSING = 10
"""A stretch with no events is taken to be missing from the export if this many were expected in it."""
SAMPLE_ROWS = 10_000
"""The largest number of rows that are fetched for an estimate."""


@dataclass(frozen=True)
class CoveredTimes:
    """The times of the decisions whose events are all in the export."""

    start: float = -np.inf
    """The first such time."""
    end: float = np.inf
    """The last such time."""


def _column(database: Any, query: str, **parameters: Any) -> Floats:
    """Run a query, and return its first column as numbers."""
    table = database.sql(query, params=parameters or None).to_arrow_table()
    return np.asarray(table.column(0).to_numpy(), float)


def _scalar(database: Any, query: str, **parameters: Any) -> float:
    """Run a query, and return its first number."""
    return float(_column(database, query, **parameters)[0])


def _edge_of_events(database: Any, sign: int, horizon: float) -> float:
    """Return the last time of the export, or with a `sign` of -1 the first. NaN if it has no events.

    A placeholder such as 9999-12-31 lies more than `horizon` beyond the decisions, and a mistyped date
    straggles. Neither shows that the export is complete up to it.
    """
    time = f"{sign} * time"  # which grows towards the edge
    limit = horizon + _scalar(database, f"SELECT quantile_disc({time}, 0.99) FROM decisions")
    last_decided = _scalar(database, f"SELECT max({time}) FROM decisions WHERE {time} <= $most", most=limit)
    suspects = int(max(STRAGGLER_SHARE * _scalar(database, "SELECT count(*) FROM events"), 5))
    outermost = _column(
        database,
        f"SELECT {time} AS t FROM events WHERE t <= $most ORDER BY t DESC LIMIT $count",
        most=limit,
        count=min(suspects, SAMPLE_ROWS) + NEIGHBOURS + 1,
    )[::-1]
    gap_starts = outermost[NEIGHBOURS:-1]
    gap_ends = outermost[NEIGHBOURS + 1 :]
    neighbour_spans = gap_starts - outermost[: len(gap_starts)]
    for gap in np.flatnonzero(gap_ends - gap_starts > STRAGGLER_GAP * neighbour_spans):
        query = f"SELECT count(*) FROM decisions WHERE {time} > $low AND {time} <= $high"
        decided_in_gap = _scalar(database, query, low=gap_starts[gap], high=gap_ends[gap])
        if gap_ends[gap] > last_decided or decided_in_gap >= NEIGHBOURS:
            return sign * float(gap_starts[gap])
    return sign * float(outermost[-1]) if len(outermost) else np.nan


def _expected_before(database: Any, first: float, end: float) -> float:
    """Estimate how many events should have come before the first, from the delays of later decisions.

    `first` and `end` are the times at which the export begins and ends.
    """
    is_later = "decided BETWEEN $first AND $end"
    span = {"first": first, "end": end}
    query = f"SELECT delay FROM matches WHERE {is_later} ORDER BY hash(event) LIMIT {SAMPLE_ROWS}"
    delays = np.sort(_column(database, query, **span))
    query = (
        f"SELECT $first - time FROM decisions WHERE time < $first ORDER BY hash(number) LIMIT {SAMPLE_ROWS}"
    )
    head_starts = _column(database, query, first=first)
    if not len(delays) or not len(head_starts):
        return 0.0
    later_events = _scalar(database, f"SELECT count(*) FROM matches WHERE {is_later}", **span)
    query = "SELECT count(*) FROM decisions WHERE time BETWEEN $first AND $end"
    later_decisions = _scalar(database, query, **span)
    early_decisions = _scalar(database, "SELECT count(*) FROM decisions WHERE time < $first", first=first)
    share_by_then = np.searchsorted(delays, head_starts).mean() / len(delays)
    return float(early_decisions * later_events / later_decisions * share_by_then)


def _expected_after(database: Any, last: float) -> float:
    """Estimate how many events the decisions after the time of the last event will have."""
    query = """SELECT count(*) FILTER (time > $last) / greatest(count(*) FILTER (time <= $last), 1)
        * (SELECT count(*) FROM matches) FROM decisions"""
    return _scalar(database, query, last=last)


def covered_times(database: Any, window: float | None, is_dated: bool, until: float | None) -> CoveredTimes:
    """Find the times of the decisions whose windows the events cover.

    Args:
        database: The connection.
        window: The length of time after a decision within which its events count, if there is a limit.
        is_dated: Whether the times are dates.
        until: The time up to which the export is complete, if the user has said.
    """
    horizon = YEAR + (window or 0) if is_dated else np.inf
    last = _edge_of_events(database, 1, horizon) if until is None else until
    if window is not None:
        end = -np.inf if np.isnan(last) else last - window
    elif until is not None or _expected_after(database, last) >= LEAST_MISSING:
        end = last
    else:
        end = np.inf
    first = _edge_of_events(database, -1, horizon)
    starts_late = not np.isnan(first) and _expected_before(database, first, last) >= LEAST_MISSING
    return CoveredTimes(start=first if starts_late else -np.inf, end=end)
