"""The public function `join`."""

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
from offpolicy.logs.joining.join import Join, Terms
from offpolicy.logs.joining.sides import Side, find_times
from offpolicy.options.declare import Names, names


def terms_of(
    window: str | float | timedelta | None,
    until: str | float | datetime | None,
    ignore: Names,
    case_sensitive: bool,
) -> Terms:
    """Read and check the options of a join."""
    length = None if window is None else Window.of(window)
    require(length is None or length.length > 0, "--window must be above 0.")
    end = None
    if until is not None:
        cell = pa.array([str(until)])
        (end,) = np.nan_to_num(times.moments(cell, "date"), nan=times.seconds(cell, "date")[0])
        require(np.isfinite(end), f'--until: "{until}" is not a time. Write it as 2024-03-31 14:05:00.')
    return Terms(length, end, names(ignore), case_sensitive)


def _open_side(data: Any, on: list[str], time: list[str], encoding: str | None) -> Side:
    sources = aligned(open_sources(data, Hints([*on, *time]), encoding=encoding, hold=True))
    notices = missing_columns(sources, sources[0].columns)
    notices += [notice for source in sources for notice in source.notices]
    for notice in notices:
        warn(notice.message)
    side = Side(sources, on)
    for name in on:
        side.require_column(name, "Both tables need the columns that --on names.")
    return side


def prepare(
    decisions: Any, events: Any, on: Names, time: str | None, terms: Terms, encoding: str | None
) -> Join:
    """Open both tables, and settle their keys and their time columns."""
    keys, given = names(on), names(time or "")
    require(keys, "Name the column that ties an event to its decision with --on.")
    require(len(given) <= 2, "--time names one column, or that of the decisions and then that of the events.")
    sides = _open_side(decisions, keys, given, encoding), _open_side(events, keys, given, encoding)
    for name in terms.ignore:
        sides[1].require_column(name, "Only columns of the events can be named in --ignore.")
    columns = (given[0], given[-1]) if given else find_times(*sides)
    if columns is None or given == [NO_COLUMN]:
        reason = "" if given else " No column with times was found in both tables, or one has no rows."
        require(terms.window is None, f"--window needs --time.{reason}")
        require(terms.until is None, f"--until needs --time.{reason}")
    else:
        for side, column in zip(sides, columns, strict=True):
            side.require_column(column, "If the tables name their times differently, pass `--time A,B`.")
            side.time = column
    return Join(*sides, terms)


def warn_if_unmatched(joined: Join) -> None:
    """Warn if the join has given every decision a zero."""
    if joined.tally.decisions and not joined.tally.matched:
        warn("No event belongs to any decision. Check that both tables spell the key, and the time, alike.")


def join(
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

    A row has the decision's own columns, the count of its events as `events`, and the sum of each of their
    numeric columns. An event belongs to the latest decision with its key. Decisions that the export of
    events does not cover are left out, with a warning.

    Args:
        decisions: A path, several, or a table with one row for each decision.
        events: The same, with one row for each thing that happened.
        on: The columns that tie an event to a decision, such as the user's id.
        time: The time column of both tables; or that of each, as "sent_at,ordered_at"; or "none". By
            default it is found from the tables.
        window: How long after a decision an event still counts, such as "7d".
        until: The time up to which the events are complete. By default, that of the last one.
        ignore: Columns of the events that are not to be summed.
        case_sensitive: Whether keys that differ only in letter case are meant to.
        encoding: The encoding of text files, if it is not UTF-8.

    Returns:
        An Arrow table, which `read_log` takes.
    """
    joined = prepare(decisions, events, on, time, terms_of(window, until, ignore, case_sensitive), encoding)
    table = pa.concat_tables(joined.tables())
    for omission in joined.tally.omissions:
        warn(omission)
    warn_if_unmatched(joined)
    return table
