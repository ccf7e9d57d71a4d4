"""`join`."""

from datetime import timedelta
from typing import Any

import pyarrow as pa

from offpolicy.api.reading import Names, names
from offpolicy.data.arrays import Table
from offpolicy.data.durations import Window
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.wrappers import aligned, missing_columns
from offpolicy.errors import require, warn
from offpolicy.logs.joining import Join, Side


def prepare(
    decisions: Any,
    events: Any,
    on: list[str],
    time: str | None,
    window: str | float | timedelta | None,
    encoding: str | None,
) -> Join:
    require(on, "Name the column that ties an event to its decision with --on.")
    require(time or window is None, "--window needs --time.")
    length, sides = None if window is None else Window.of(window), []
    require(length is None or length.length > 0, "--window must be above 0.")
    for data in (decisions, events):
        sources = aligned(
            open_sources(data, Hints([*on, *filter(None, [time])]), encoding=encoding, hold=True)
        )
        sides.append(Side(sources, on, time))
        for notice in (
            *missing_columns(sources, sources[0].columns),
            *(n for s in sources for n in s.notices),
        ):
            warn(notice.message)
    return Join(sides[0], sides[1], length)


def warn_if_unmatched(joined: Join) -> None:
    if joined.tally.decisions and not joined.tally.matched:
        warn("No event belongs to any decision. Check that both tables spell the key, and the time, alike.")


def join(
    decisions: Any,
    events: Any,
    *,
    on: Names,
    time: str | None = None,
    window: str | float | timedelta | None = None,
    encoding: str | None = None,
) -> Table:
    """A log with one row for each decision: its own columns, `events` counted, and their numbers summed.

    With `time`, an event belongs to the latest decision with its key that is no more than `window`
    before it. Decisions whose window is still open at the last time seen are left out, with a warning.
    """
    joined = prepare(decisions, events, names(on), time, window, encoding)
    table = pa.concat_tables(joined.tables())
    if joined.tally.still_open:
        warn(f"{joined.tally.still_open:,} decisions are left out, because their window is still open.")
    warn_if_unmatched(joined)
    return table
