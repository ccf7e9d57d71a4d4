"""`read_log` and `read_demos`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, cast

from offpolicy.api.cluster import workers_for
from offpolicy.data.arrays import Table
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Source, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.wrappers import Widened, aligned
from offpolicy.errors import require, warn
from offpolicy.logs.checks import misreads
from offpolicy.logs.columns import slates
from offpolicy.logs.columns.roles import column_for
from offpolicy.logs.loading import demos, reading
from offpolicy.logs.loading.contexts import read_action_features, spelled_features
from offpolicy.logs.loading.preview import Preview
from offpolicy.logs.log import LogData
from offpolicy.options.declare import Names, from_arguments, names
from offpolicy.options.docstrings import documented
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions

Path = str | os.PathLike[str]


class Log:
    """A checked log, made by `read_log`. Large files are read again, in batches, whenever it is used."""

    def __init__(self, data: LogData, sources: Sequence[Source], preview: Preview | None = None) -> None:
        self._data, self._sources, self._preview = data, sources, preview

    def __len__(self) -> int:
        return self._data.length

    def __repr__(self) -> str:
        data = self._data
        return (
            f"Log({len(self):,} rows, {len(data.actions):,} actions, {len(data.loggers)} loggers, "
            f"{len(data.kinds)} features)"
        )


class Demos:
    """Pairs of an item and what came next, made by `read_demos`."""

    def __init__(self, data: demos.DemoData) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"Demos({len(self):,} pairs, {len(self._data.items):,} items)"


LogLike = Log | Any
"""A `Log`, or anything that `read_log` takes."""
LOG_ARGUMENT = "A `Log`, or anything that `read_log` takes, which is then read with its defaults."
"""The description of a parameter of that type."""
PROGRESS_ARGUMENT = "A function that is called with a short phrase each time the work moves on."
"""The description of the parameter `progress`."""


@documented(ReadingOptions, RunOptions)
def read_log(  # noqa: D417
    source: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    loss: str | None = None,
    propensity: str | float | Mapping[Any, float] | None = None,
    logger: str | None = None,
    logger_per_file: bool = False,
    item: str | None = None,
    history: str | None = None,
    group: str | None = None,
    time: str | None = None,
    window: str | float | timedelta | None = None,
    weight: str | None = None,
    count: str | None = None,
    eligible: str | None = None,
    features: Names | None = None,
    ignore: Names = (),
    categorical: Names = (),
    case_sensitive: bool = False,
    action_features: Any = None,
    per_action: Names = (),
    outcomes: Names = (),
    label_sets: bool = False,
    slate: str | None = None,
    position: str | None = None,
    marginal: bool = False,
    action_range: tuple[float, float] | str | None = None,
    skip_bad_rows: bool = False,
    default_reward: float | None = None,
    format: str | None = None,
    encoding: str | None = None,
    cluster: str | None = None,
    threads: int | None = None,
) -> Log:
    """Read and check a log of past decisions.

    Args:
        source: A path, a pattern, a folder or a list of them; or a pandas, Polars or Arrow table, a dict of
            columns or a list of dicts.
    """
    return open_log(source, from_arguments(ReadingOptions, locals()), cluster, threads)


def as_log(given: LogLike, cluster: str | None = None, threads: int | None = None) -> Log:
    """Return a log argument as a `Log`. Anything else is read by `read_log`, with its defaults."""
    if isinstance(given, Log):
        return given
    require(not isinstance(given, Demos), "Expected a log, not Demos. Demos go to learn(demos=...).")
    return open_log(given, ReadingOptions(), cluster, threads)


def _journal(file: File) -> Source:
    from offpolicy.api.journal import ReplayedJournal

    return ReplayedJournal(file)


def _widest(sources: Sequence[Source]) -> tuple[float, float]:
    ends = [end for source in sources for end in source.logged_range or ()]
    return min(ends), max(ends)


def _assumed_range(low: float, high: float) -> Notice:
    message = (
        f"The file does not say its range, so that of its amounts is used: {low:.12g}:{high:.12g}. "
        "Pass --action-range, so that a policy fits later logs too."
    )
    return Notice("assumed-range", message)


def _undescribed(actions: Vocabulary, table: Table, what: str) -> list[str]:
    described = Vocabulary(table.column(0).combine_chunks())
    lacking: list[str] = actions.names.filter(described.find(actions.names) < 0).to_pylist()
    require(
        len(lacking) < len(actions),
        f"The action features describe none of {what}, such as {listed(lacking, 3)}. Spell the ids alike.",
    )
    return lacking


def _require_categories(categorical: Sequence[str], source: Source, action_columns: Sequence[str]) -> None:
    """Refuse a name in --categorical that is a column of neither the log nor its action features."""
    for name in categorical:
        if key(name) not in map(key, action_columns):
            column_for(source, name, "--categorical")


def open_log(
    source: Any,
    options: ReadingOptions,
    cluster: str | None,
    threads: int | None,
    *,
    skim: bool = False,
    may_preview: bool = False,
) -> Log:
    """Open and check a log.

    With `skim`, the features are looked at in the first rows only. With `may_preview`, the rows of a long log
    may be left for `evaluate` to check as it sums them.
    """
    action_features, format, encoding = options.action_features, options.format, options.encoding
    hints = Hints(options.expected_columns())
    sources = aligned(
        open_sources(source, hints, format=format, encoding=encoding, hold=cluster is None, journal=_journal)
    )
    if options.action_range is None and all(source.logged_range for source in sources):
        options = replace(options, action_range=_widest(sources))
        sources[0] = Widened(sources[0], {}, [_assumed_range(*_widest(sources))])
    roles = reading.roles_of(sources, cast(Any, options))
    if roles.space.is_slate:
        sources, roles = slates.prepared(sources, roles)
    if action_features is None:
        _require_categories(options.categorical, sources[0], ())
    workers = workers_for(cluster, threads)
    if may_preview and action_features is None and (preview := Preview.of(sources, roles, workers)):
        return Log(preview.log, sources, preview)
    data = reading.read(sources, roles, workers, skim)
    if action_features is not None:
        require(
            roles.space.has_eligible_actions,
            "--action-features describes single actions, so it does not go with --label-sets or "
            "--action-range.",
        )
        table = read_action_features(
            action_features,
            roles.columns["action"],
            encoding,
            item=roles.columns.get("item"),
            categorical=options.categorical,
        )
        _require_categories(options.categorical, sources[0], table.column_names)
        lacking = _undescribed(data.actions, table, "the log's actions")
        message = f"The action features have no row for {listed(lacking)}, whose features count as empty."
        notices = (*data.notices, *([Notice("undescribed-actions", message)] if lacking else []))
        data = replace(data, action_features=table, notices=notices)
    elif sources[0].describes_actions:
        data = replace(data, action_features=spelled_features(data.actions))
    return Log(data, sources)


def usable(log: Log, cluster: str | None, threads: int | None, waiting_is_fine: bool = False) -> LogData:
    """The log's data, set to run where this call asks."""
    require(
        isinstance(log, Log), f"Expected a Log, not a {type(log).__name__}. Make one with offpolicy.read_log."
    )
    data = log._data
    require(
        waiting_is_fine or not data.waiting or (data.roles.skip_bad_rows and data.tallies),
        f"{log._sources[0].name}: {data.waiting:,} decisions have no reward yet.\n"
        "If that means that nothing happened, pass `--default-reward 0`; to leave them out, "
        "pass --skip-bad-rows.",
    )
    moves = cluster is not None or (threads is not None and not data.workers.remote)
    return replace(data, workers=workers_for(cluster, threads)) if moves else data


def with_target(log: Log, data: LogData, kind: str, column: str, option: str) -> LogData:
    """Give a column the part of a target. It is then no feature, so it enters no model."""
    found, *_ = (column_for(source, column, option) for source in log._sources)
    return _without_feature(log, data.with_roles({kind + column: found}), found)


def with_outcome(log: Log, data: LogData, column: str, option: str) -> tuple[LogData, str]:
    """The log with this column among its outcomes, and its spelling of it."""
    found, *_ = (column_for(source, column, option) for source in log._sources)
    if found in data.roles.other_outcomes:
        return data, found
    reader = replace(data.reader, roles=data.roles.with_outcomes([found]))
    return _without_feature(log, replace(data, reader=reader), found), found


def _without_feature(log: Log, data: LogData, found: str) -> LogData:
    """Where bad rows are dropped, its new role may find more of them."""
    if data.roles.skip_bad_rows:
        roles = replace(data.roles, features=tuple(name for name in data.roles.features if name != found))
        data = replace(
            reading.read(log._sources, roles, data.workers, data.skimmed),
            action_features=data.action_features,
        )
    kinds = {name: kind for name, kind in data.kinds.items() if name != found}
    notices = tuple(notice for notice in data.notices if notice._feature != found)
    return replace(data, kinds=kinds, notices=notices)


def read_demos(
    source: Any,
    *,
    encoding: str | None = None,
    action_features: Any = None,
    categorical: Names = (),
    case_sensitive: bool = False,
) -> Demos:
    """Read sequences or baskets that people made.

    `source` is a `.txt` with one sequence a line and tabs between the ids; a file or table with the
    columns `sequence,item` or `item,action`; several such files; or a list of lists of ids. Baskets, whose
    order means nothing, are a table with the columns `basket,item`, or a list of sets.
    `action_features` describes the items, for learning without a log.
    """
    data = demos.read(source, encoding)
    for notice in [] if case_sensitive else misreads.check_letter_case(data.items, "The demos"):
        warn(notice.message)
    if action_features is not None:
        data = replace(
            data,
            action_features=read_action_features(
                action_features, "action", encoding, item="item", categorical=names(categorical)
            ),
        )
        _undescribed(data.items, data.action_features, "the demos' items")
    return Demos(data)
