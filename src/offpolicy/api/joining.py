"""The public function `join`."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Table
from offpolicy.data.cells import times
from offpolicy.data.durations import Window
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.wrappers import aligned, missing_columns
from offpolicy.errors import require, warn
from offpolicy.logs.columns.roles import NO_COLUMN
from offpolicy.logs.joining.join import Join, JoinSettings
from offpolicy.logs.joining.sides import Side, find_times
from offpolicy.options.declare import Names, from_arguments, names
from offpolicy.options.docstrings import documented
from offpolicy.options.joining import JoinOptions


@documented(JoinOptions)
def join(  # noqa: D417
    decisions: Any,
    events: Any,
    *,
    on: Names,
    time: str | None = None,
    window: str | float | timedelta | None = None,
    until: str | float | datetime | None = None,
    ignore: Names = (),
    case_sensitive: bool = False,
    encoding: str | None = None,
) -> Table:
    """Join decisions with the events that followed them, into a log with one row for each decision.

    An event belongs to the latest decision with its key. Decisions that the export of events does not cover
    are left out, with a warning.

    Args:
        decisions: A path, several, or a table with one row for each decision.
        events: The same, with one row for each thing that happened.

    Returns:
        An Arrow table, which `read_log` takes. A row has the decision's own columns, the count of its events
        as `events`, and the sum of each of their numeric columns.

    Raises:
        InputError: A table lacks a key or time column, a cell is bad, or a window is given without times.

    Examples:
        >>> import offpolicy as op
        >>> decisions = {"user": ["ann", "bob"], "action": ["mail", "call"]}
        >>> orders = {"user": ["ann", "ann"], "revenue": [20.0, 5.5]}
        >>> op.join(decisions, orders, on="user").select(["user", "events", "revenue"]).to_pylist()
        [{'user': 'ann', 'events': 2, 'revenue': 25.5}, {'user': 'bob', 'events': 0, 'revenue': 0.0}]
    """
    joined = open_join(decisions, events, from_arguments(JoinOptions, locals()))
    table = pa.concat_tables(joined.tables())
    for omission in joined.tally.omissions:
        warn(omission)
    warn_if_unmatched(joined)
    return table


def open_join(decisions: Any, events: Any, options: JoinOptions) -> Join:
    """Open both tables, and settle their keys and their time columns. No row is joined yet."""
    terms = _terms_of(options)
    keys = list(options.on)
    time_columns = names(options.time or "")
    require(keys, "Name the column that ties an event to its decision with --on.")
    require(
        len(time_columns) <= 2,
        "--time names one column, or that of the decisions and then that of the events.",
    )
    decision_side = _open_side(decisions, keys, time_columns, options.encoding)
    event_side = _open_side(events, keys, time_columns, options.encoding)
    for name in terms.ignore:
        event_side.require_column(name, "Only columns of the events can be named in --ignore.")

    times_of_sides = (
        (time_columns[0], time_columns[-1]) if time_columns else find_times(decision_side, event_side)
    )
    if times_of_sides is None or time_columns == [NO_COLUMN]:
        reason = "" if time_columns else " No column with times was found in both tables, or one has no rows."
        require(terms.window is None, f"--window needs --time.{reason}")
        require(terms.until is None, f"--until needs --time.{reason}")
    else:
        for side, column in zip((decision_side, event_side), times_of_sides, strict=True):
            side.require_column(column, "If the tables name their times differently, pass `--time A,B`.")
            side.time = column
    return Join(decision_side, event_side, terms)


def _terms_of(options: JoinOptions) -> JoinSettings:
    """Parse and check the options that say which events count."""
    window = None if options.window is None else Window.of(options.window)
    require(window is None or window.length > 0, "--window must be above 0.")
    until = None if options.until is None else _parse_until(options.until)
    return JoinSettings(window, until, list(options.ignore), options.case_sensitive)


def _parse_until(until: str | float | datetime) -> float:
    """Read `--until` as a cell of a time column would be read."""
    cell = pa.array([str(until)])
    (moment,) = times.moments(cell, "date")
    if np.isnan(moment):
        (moment,) = times.seconds(cell, "date")
    require(np.isfinite(moment), f'--until: "{until}" is not a time. Write it as 2024-03-31 14:05:00.')
    return float(moment)


def _open_side(data: Any, keys: list[str], time_columns: Sequence[str], encoding: str | None) -> Side:
    """Open the decisions or the events, warn of what is odd in their files, and require the keys."""
    sources = aligned(open_sources(data, Hints([*keys, *time_columns]), encoding=encoding, hold=True))
    notices = missing_columns(sources, sources[0].columns)
    for source in sources:
        notices += source.notices
    for notice in notices:
        warn(notice.message)
    side = Side(sources, keys)
    for name in keys:
        side.require_column(name, "Both tables need the columns that --on names.")
    return side


def warn_if_unmatched(joined: Join) -> None:
    """Warn if no event found a decision, so that every reward is zero."""
    if joined.tally.decisions and not joined.tally.matched:
        warn("No event belongs to any decision. Check that both tables spell the key, and the time, alike.")
