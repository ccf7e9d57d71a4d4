"""The public functions `read_log` and `read_demos`, and what they return."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeAlias

from offpolicy.actions.uses import Use
from offpolicy.api.cluster import moved_to, workers_for
from offpolicy.data.arrays import Table
from offpolicy.data.ids import Vocabulary
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources.base import Source, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.wrappers import Widened, aligned
from offpolicy.errors import require, warn
from offpolicy.logs.batches.interactions import Interactions
from offpolicy.logs.checks import misreads
from offpolicy.logs.columns import slates
from offpolicy.logs.columns.demo_columns import NamedColumns
from offpolicy.logs.columns.roles import column_for
from offpolicy.logs.loading import interactions, reading
from offpolicy.logs.loading.contexts import read_action_features, spelled_features
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.loading.preview import Preview
from offpolicy.logs.log import LogData
from offpolicy.options.declare import Names, from_arguments, names
from offpolicy.options.docstrings import documented
from offpolicy.options.reading import ReadingOptions
from offpolicy.options.running import RunOptions

Path = str | os.PathLike[str]
"""A file's name, as the public functions take it."""


class Log:
    """A log of past decisions that has been read and checked. `read_log` makes one.

    `len(log)` is its number of rows. Large files are not held in memory, but read again in batches whenever
    the log is used.
    """

    def __init__(self, data: LogData, sources: Sequence[Source], preview: Preview | None = None) -> None:
        self._data = data
        self._sources = sources
        """The files or tables that it was read from."""
        self._preview = preview
        """Set if only the first rows have been checked, so that `evaluate` checks the rest as it sums."""

    def __len__(self) -> int:
        return self._data.length

    def __repr__(self) -> str:
        data = self._data
        return (
            f"Log({len(self):,} rows, {len(data.actions):,} actions, {len(data.loggers)} loggers, "
            f"{len(data.kinds)} features)"
        )


class Demos:
    """Demonstrations: sequences or baskets of items that people made, without rewards.

    `read_demos` makes them. `len(demos)` is the number of pairs of an item and the item that came next.
    """

    def __init__(self, interactions: Interactions, name: str, action_features: Table | None = None) -> None:
        self._interactions = interactions
        self._name = name
        """What messages call them."""
        self._action_features = action_features

    @cached_property
    def _pairs(self) -> DemoData:
        """The pairs of an item and the next. There may be none, as one item is enough for a list."""
        return DemoData.of(self._interactions, self._action_features)

    @property
    def _data(self) -> DemoData:
        """The pairs to learn from, of which there must be one."""
        self._pairs.require_pairs(self._name)
        return self._pairs

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        return f"Demos({len(self):,} pairs, {len(self._pairs.items):,} items)"


LogLike: TypeAlias = Log | Any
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

    A log has a row for each decision, with the action that was taken, its reward and its propensity. Columns
    that have no role are the features of the context. Where several columns can be named, pass a list, or one
    text with commas.

    Args:
        source: A path, a pattern, a folder or a list of them; or a pandas, Polars or Arrow table, a dict of
            columns or a list of dicts.

    Returns:
        The log, for `check`, `learn`, `evaluate`, `compare`, `plan` and `explain`.

    Raises:
        InputError: A column is missing or unclear, or a row is bad. The message gives the file, the line and
            the column, and says what to do.

    Examples:
        >>> import offpolicy as op
        >>> table = {
        ...     "age": [23, 57, 35, 41],
        ...     "variant": ["a", "b", "b", "a"],
        ...     "click": [0, 1, 0, 1],
        ... }
        >>> op.read_log(table, action="variant", reward="click", propensity=0.5)
        Log(4 rows, 2 actions, 1 loggers, 1 features)
    """
    return open_log(source, from_arguments(ReadingOptions, locals()), cluster, threads)


def as_log(given: LogLike, cluster: str | None = None, threads: int | None = None) -> Log:
    """Return a log argument as a `Log`. Anything else is read as by `read_log`, with its defaults."""
    if isinstance(given, Log):
        return given
    require(not isinstance(given, Demos), "Expected a log, not Demos. Demos go to learn(demos=...).")
    return open_log(given, ReadingOptions(), cluster, threads)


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

    Args:
        source: Anything that `read_log` takes.
        options: How to read it.
        cluster: The Dask cluster that reads it, if any.
        threads: The number of threads, or of a local cluster's workers.
        skim: Whether to look at the features in the first rows only.
        may_preview: Whether the rows of a long log may be left for `evaluate` to check as it sums them.
    """
    sources = open_sources(
        source,
        Hints(options.expected_columns()),
        format=options.format,
        encoding=options.encoding,
        hold=cluster is None,
        journal=_open_journal,
    )
    sources = aligned(sources)
    if options.action_range is None and all(source.logged_range for source in sources):
        low, high = _range_of_amounts(sources)
        options = replace(options, action_range=(low, high))
        sources[0] = Widened(sources[0], {}, [_assumed_range_notice(low, high)])
    roles = reading.roles_of(sources, options)
    if roles.space.is_slate:
        sources, roles = slates.prepared(sources, roles)
    has_action_features = options.action_features is not None
    if not has_action_features:
        _require_categorical_columns(options.categorical, sources[0], action_columns=())

    workers = workers_for(cluster, threads)
    if may_preview and not has_action_features:
        preview = Preview.of(sources, roles, workers)
        if preview is not None:
            return Log(preview.log, sources, preview)
    data = reading.read(sources, roles, workers, skim)
    if has_action_features:
        data = _with_action_features(data, sources[0], options)
    elif sources[0].describes_actions:
        data = replace(data, action_features=spelled_features(data.actions))
    return Log(data, sources)


def _open_journal(file: File) -> Source:
    """Open a server's journal. Its module loads policies, so it is imported only when there is one."""
    from offpolicy.api.journal import ReplayedJournal

    return ReplayedJournal(file)


def _range_of_amounts(sources: Sequence[Source]) -> tuple[float, float]:
    """Return the least and the greatest amount in files whose format says that their actions are amounts."""
    ends: list[float] = []
    for source in sources:
        ends.extend(source.logged_range or ())
    return min(ends), max(ends)


def _assumed_range_notice(low: float, high: float) -> Notice:
    """Return the warning that the range of the amounts was taken from the log itself."""
    message = (
        f"The file does not say its range, so that of its amounts is used: {low:.12g}:{high:.12g}. "
        "Pass --action-range, so that a policy fits later logs too."
    )
    return Notice("assumed-range", message)


def _with_action_features(data: LogData, source: Source, options: ReadingOptions) -> LogData:
    """Read the table of action features, and add it to the log with a warning of any action that it lacks."""
    data.space.require(Use.ACTION_FEATURES, "It describes single actions.")
    table = read_action_features(
        options.action_features,
        data.roles.columns["action"],
        options.encoding,
        item=data.roles.columns.get("item"),
        categorical=options.categorical,
    )
    _require_categorical_columns(options.categorical, source, action_columns=table.column_names)
    notices = list(data.notices)
    undescribed = _undescribed_actions(data.actions, table, "the log's actions")
    if undescribed:
        message = f"The action features have no row for {listed(undescribed)}, whose features count as empty."
        notices.append(Notice("undescribed-actions", message))
    return replace(data, action_features=table, notices=tuple(notices))


def _undescribed_actions(actions: Vocabulary, action_features: Table, what: str) -> list[str]:
    """Return the actions that have no row in a table of action features, and refuse it if none has one.

    `what` is what the message calls the actions.
    """
    described = Vocabulary(action_features.column(0).combine_chunks())
    undescribed: list[str] = actions.names.filter(described.find(actions.names) < 0).to_pylist()
    require(
        len(undescribed) < len(actions),
        f"The action features describe none of {what}, such as {listed(undescribed, 3)}. "
        "Spell the ids alike.",
    )
    return undescribed


def _require_categorical_columns(
    categorical: Sequence[str], source: Source, action_columns: Sequence[str]
) -> None:
    """Refuse a name in --categorical that is a column of neither the log nor its action features."""
    for name in categorical:
        if key(name) not in map(key, action_columns):
            column_for(source, name, "--categorical")


def usable(log: Log, cluster: str | None, threads: int | None, waiting_is_fine: bool = False) -> LogData:
    """Return a log's data, set to run on the cluster or the threads that a call asks for.

    A journal in which decisions still wait for their rewards is refused, unless `waiting_is_fine` or those
    rows are skipped.
    """
    data = log._data
    skips_waiting_rows = data.roles.skip_bad_rows and data.tallies
    require(
        waiting_is_fine or not data.waiting or skips_waiting_rows,
        f"{log._sources[0].name}: {data.waiting:,} decisions have no reward yet.\n"
        "If that means that nothing happened, pass `--default-reward 0`; to leave them out, "
        "pass --skip-bad-rows.",
    )
    workers = moved_to(data.workers, cluster, threads)
    return data if workers is data.workers else replace(data, workers=workers)


@documented(ReadingOptions)
def read_demos(  # noqa: D417
    source: Any,
    *,
    sequence: str | None = None,
    basket: str | None = None,
    item: str | None = None,
    time: str | None = None,
    encoding: str | None = None,
    action_features: Any = None,
    categorical: Names = (),
    case_sensitive: bool = False,
) -> Demos:
    """Read demonstrations: sequences or baskets of items that people made, such as playlists.

    `learn` fits item embeddings to them, alone or together with a log.

    Args:
        source: A file or table with one row for each interaction, such as `user_id,item_id,timestamp` or
            `basket,item`; one with the columns `item,action`, for pairs of an item and the next; a `.txt`
            file with one sequence a line and tabs between the ids; or a list of lists of ids, or of sets
            for baskets. A list of paths reads several files.
        sequence: The column whose rows with one id are a sequence, such as a user or a playlist. Default:
            found by its name.
        basket: The column whose rows with one id are a basket, in which the order means nothing. Default:
            found by its name.
        item: The column with the item. Default: found by its name.
        time: The column that orders a sequence and dates a basket, or "none" for the order of the rows.
            Default: `position`, or else found by its name.
        action_features: A path or a table with the items' own features, one row for each item. It is for
            learning without a log; with one, pass it to `read_log`.
        categorical: Columns of `action_features` that are categories, even if they look like numbers.

    Returns:
        The demos, for `learn`, `evaluate`, `Policy.recommend` and `Policy.log_likelihood`.

    Raises:
        InputError: A column is missing or a row is bad, or `action_features` describes none of the items.

    Examples:
        >>> import offpolicy as op
        >>> op.read_demos([["intro", "verse", "chorus"], ["verse", "chorus", "outro"]])
        Demos(4 pairs, 4 items)
    """
    named = NamedColumns(sequence=sequence, basket=basket, item=item, time=time)
    return open_demos(source, named, encoding, action_features, categorical, case_sensitive)


def open_demos(
    source: Any,
    named: NamedColumns,
    encoding: str | None,
    action_features: Any,
    categorical: Names,
    case_sensitive: bool,
) -> Demos:
    """Read and check demos, with the arguments that `read_demos` describes."""
    events, name = interactions.read(source, encoding, named)
    require(len(events.sizes), f"{name}: there is no item.")
    items = events.item.used()
    if not case_sensitive:
        for notice in misreads.check_letter_case(items, "The demos"):
            warn(notice.message)
    if action_features is None:
        return Demos(events, name)
    table = read_action_features(
        action_features, "action", encoding, item="item", categorical=names(categorical)
    )
    _undescribed_actions(items, table, "the demos' items")
    return Demos(events, name, table)


def as_demos(given: Demos | Any) -> Demos:
    """Return a demos argument as `Demos`. Anything else is read as by `read_demos`, with its defaults."""
    return given if isinstance(given, Demos) else read_demos(given)
