"""Giving a column a role after the log has been read, because a call names it as a target or in a guard.

The column then stops being a feature, so that it enters no model.
"""

from dataclasses import replace

from offpolicy.api.reading import Log
from offpolicy.logs.columns.roles import column_for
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


def with_outcome(log: Log, data: LogData, column: str, advice: str) -> tuple[LogData, str]:
    """Return the log's data with a column among its outcomes, and the log's own spelling of that column."""
    log_spelling = _spelling_in(log, column, advice)
    if log_spelling in data.roles.other_outcomes:
        return data, log_spelling
    reader = replace(data.reader, roles=data.roles.with_outcomes([log_spelling]))
    return _without_feature(log, replace(data, reader=reader), log_spelling), log_spelling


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
