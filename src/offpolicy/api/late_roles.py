"""Giving a column a role after the log has been read, because a call names it as a target or in a guard.

The column then stops being a feature, so that it enters no model.
"""

from collections.abc import Sequence
from dataclasses import replace

from offpolicy.api.reading import Log
from offpolicy.data.cells.kinds import DATES, Kind, Kinds
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import profile
from offpolicy.errors import InputError, require
from offpolicy.logs.columns.roles import column_for, outcome_columns
from offpolicy.logs.loading import reading
from offpolicy.logs.log import LogData


def with_target(log: Log, data: LogData, prefix: str, column: str, advice: str) -> LogData:
    """Return the log's data with a column in the role of another policy's actions or probabilities.

    Args:
        log: The log, for its sources.
        data: Its data, with any roles that were given before.
        prefix: `ACTION_OF` or `PROBABILITY_OF`. The role is this and `column` together.
        column: The column, as the user spelled it.
        advice: What the message adds if the log has no such column.
    """
    log_spelling = _spelling_in(log, column, advice)
    return _without_feature(log, data.with_roles({prefix + column: log_spelling}), log_spelling)


def with_outcome(log: Log, data: LogData, name: str, advice: str) -> tuple[LogData, str]:
    """Return the data with a column or a ratio among its outcomes, and its name as the log spells it."""
    columns, *_ = (outcome_columns(source, name, advice) for source in log._sources)
    new_columns = [column for column in columns if column not in data.roles.other_outcomes]
    data = replace(data, reader=replace(data.reader, roles=data.roles.with_outcome(columns)))
    for column in new_columns:
        data = _without_feature(log, data, column)
    return data, "/".join(columns)


def has_outcome(log: Log, name: str) -> bool:
    """Say whether every source of a log has the column, or the two of a ratio, that a name stands for."""
    try:
        for source in log._sources:
            outcome_columns(source, name, "")
    except InputError:
        return False
    return True


def by_columns(log: Log, data: LogData, names: Sequence[str]) -> Kinds:
    """Return the columns that `--by` names, in the log's spelling, each with the kind as which it is read.

    A column need not be a feature, but it must have been known before the action.
    """
    kinds: dict[str, Kind] = {}
    for name in names:
        column = _spelling_in(log, name, "--by names it.")
        for role in ("action", "propensity", *data.roles.outcomes):
            require(
                data.roles.columns.get(role) != column,
                f'--by: "{column}" is not known before the action, so a lift within it means nothing.',
            )
        kinds[column] = data.kinds.get(column) or _kind_of(log, data, column)
        require(
            kinds[column] in ("number", "category", *DATES),
            f'--by takes numbers, dates and categories, and "{column}" is read as {kinds[column]}. '
            f"If it is a category, pass `--categorical {column}`.",
        )
    return kinds


def _kind_of(log: Log, data: LogData, column: str) -> Kind:
    """Tell the kind of a column that is no feature, from the first rows."""
    source = log._sources[0]
    first_rows = Inspector(source, next(source.batches([column])))
    return profile(first_rows, column, data.roles.declared.get(column)).kind


def _spelling_in(log: Log, column: str, advice: str) -> str:
    """Return the log's spelling of a column, which each of its sources must have."""
    spellings = [column_for(source, column, advice) for source in log._sources]
    return spellings[0]


def _without_feature(log: Log, data: LogData, column: str) -> LogData:
    """Drop a column from the features, along with the warnings about it as a feature.

    A log that skips bad rows is read again, because the column's new role may make more rows bad.
    """
    if data.roles.skip_bad_rows:
        features = tuple(name for name in data.roles.features if name != column)
        roles = replace(data.roles, features=features)
        reread = reading.read(log._sources, roles, data.workers, data.skimmed)
        data = replace(reread, action_features=data.action_features)
    kinds = {name: kind for name, kind in data.kinds.items() if name != column}
    notices = tuple(notice for notice in data.notices if notice._feature != column)
    return replace(data, kinds=kinds, notices=notices)
