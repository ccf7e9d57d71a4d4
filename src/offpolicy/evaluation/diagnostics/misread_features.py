"""Find features that look like an id or a timestamp, and so were probably meant to have another role."""

import re

import numpy as np
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Floats
from offpolicy.data.cells import times
from offpolicy.data.cells.kinds import DATES
from offpolicy.data.notices import Notice
from offpolicy.logs.batches.rows import Rows
from offpolicy.logs.log import LogData

ID_NAME = re.compile(r"(^|[\W_])(id|uuid|index|row|timestamp|ts|time|date|epoch)$", re.IGNORECASE)
"""The endings of a column's name that suggest an id."""
MIN_VALUES = 20
"""A column with fewer filled cells than this is too short to look like an id."""
EPOCH_RANGE = (1e9, 2.2e9)
"""The Unix times, in seconds, that a number may be taken for: from 2001 to 2039."""
EPOCH_UNITS = (1, 1e3, 1e6, 1e9)
"""The ticks per second in which a Unix time may be written."""


def ids_and_timestamps(sample: Rows, log: LogData) -> list[Notice]:
    """Warn of each feature that looks like a timestamp or an id, in a sample of a log's rows."""
    notices = []
    for name, kind in log.kinds.items():
        column: Column = sample.contexts.features[name]
        if kind == "number":
            values = column[~np.isnan(column)]
            if len(values) < MIN_VALUES:
                continue
            is_timestamp = _are_unix_times(values)
            is_id = _are_numeric_ids(name, values, log.whole.rows)
        elif kind == "category":
            is_timestamp = times.is_written_out(column.drop_null()[:1])
            is_id = _are_text_ids(column)
        else:
            is_timestamp = kind in DATES and "time" not in log.roles.columns
            is_id = False

        if is_timestamp:
            message = (
                f'"{name}" looks like a timestamp. If it is the time of the decision, pass `--time {name}`, '
                "so that a change over time cannot be mistaken for a lift."
            )
            notices.append(Notice("timestamp-feature", message))
        elif is_id:
            message = (
                f'"{name}" looks like an id. '
                f"Pass `--group {name}` if its rows belong together, or `--ignore {name}`."
            )
            notices.append(Notice("id-feature", message))
    return notices


def _are_unix_times(values: Floats) -> bool:
    earliest, latest = EPOCH_RANGE
    return any(earliest * unit < values.min() and values.max() < latest * unit for unit in EPOCH_UNITS)


def _are_numeric_ids(name: str, values: Floats, log_rows: int) -> bool:
    """Return whether values are whole numbers that count the rows, or are varied and named like an id."""
    if not (values == values.round()).all():
        return False
    distinct_share = len(np.unique(values)) / len(values)
    is_counter = distinct_share > 0.99 and (np.ptp(values) < 2 * log_rows or (np.diff(values) > 0).all())
    return bool(is_counter or (distinct_share > 0.1 and ID_NAME.search(name)))


def _are_text_ids(column: Column) -> bool:
    """Return whether a category has so many distinct values that most of them occur only once or twice."""
    filled = pc.count(column).as_py()
    return bool(filled >= MIN_VALUES and pc.count_distinct(column).as_py() > max(filled / 2, 15))
