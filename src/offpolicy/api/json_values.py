"""Turn Python's values and tables into the JSON values that a journal stores, and its times into seconds."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.api.predictions import is_pandas
from offpolicy.data.arrays import Column
from offpolicy.data.cells import times
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.sources.base import INDEX_COLUMN, key
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.tables import column_of, is_column, is_missing
from offpolicy.errors import InputError, require, warn

LATEST_TIME = 1e11
"""The latest time in seconds since 1970, which is the year 5138."""


def json_value(value: Any) -> Any:
    """Return a value as JSON would hold it. A missing one is None, and a date is text in ISO 8601."""
    if isinstance(value, str):
        return str(value) if value.isascii() else value.encode(errors="replace").decode()
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.generic):
        return json_value(value.item())
    if isinstance(value, int | float):
        return value
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return {json_value(str(name)): json_value(member) for name, member in value.items()}
    if not is_column(value):
        return json_value(str(value))
    members = [json_value(member) for member in value]
    is_named = members and all(isinstance(member, dict) and len(member) == 2 for member in members)
    return {str(name): amount for name, amount in map(dict.values, members)} if is_named else members


def json_contexts(contexts: Any) -> Iterator[dict[str, Any]]:
    """Yield each row of a file or a table as a JSON object."""
    if isinstance(contexts, list) and all(isinstance(row, Mapping) for row in contexts):
        yield from map(json_value, contexts)
        return
    if is_pandas(contexts, "DataFrame") and contexts.columns.empty:
        yield from ({} for _ in range(len(contexts)))
        return
    for source in open_sources(contexts, Hints([], keeps_blanks=True)):
        for notice in source.notices:
            warn(notice.message)
        names = [name for name in source.columns if name and not INDEX_COLUMN.fullmatch(key(name))]
        for batch in source.batches(names):
            Inspector(source, batch).insist()
            columns = [_json_cells(batch.columns[name]) for name in names]
            yield from (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))


def _json_cells(column: Column) -> list[Any]:
    """Return the JSON value of each cell of a column."""
    if pa.types.is_floating(column.type):
        return list(pc.if_else(pc.is_nan(column), None, column).to_pylist())
    is_plain = pa.types.is_integer(column.type) or pa.types.is_string(column.type)
    return list(column.to_pylist() if is_plain else map(json_value, column.to_pylist()))


def seconds_of(time: Any) -> float | None:
    """Return a time as seconds since 1970. One without a zone is in UTC, and None stays None."""
    if time is None:
        return None
    if isinstance(time, datetime) and not is_missing(time):
        seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    elif isinstance(time, int | float | np.number):
        seconds = float(time)
    else:
        try:
            seconds = float(times.moments(column_of([json_value(time)]), "date")[0])
        except (pa.ArrowException, InputError):
            seconds = math.nan
    require(
        0 <= seconds <= LATEST_TIME,
        f'--time: "{time}" is not a time. Pass a datetime, text such as "2026-03-31 14:05", or '
        "seconds since 1970.",
    )
    return seconds
