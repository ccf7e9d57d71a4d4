"""Tables that are not logs: contexts to decide for, and the features of actions."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Table
from offpolicy.data.cells import parse, times
from offpolicy.data.cells.kinds import DATES, DateKind, Kind, Kinds
from offpolicy.data.ids import Vocabulary, canonical
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import Profile, profile
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.data.sources.events import action_features
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.workers import add_up
from offpolicy.errors import require
from offpolicy.logs.batches.frames import Frame, Wanted, unreserved
from offpolicy.logs.batches.histories import HISTORY, Histories
from offpolicy.logs.batches.rows import EXCLUDE, Contexts
from offpolicy.logs.checks import misreads
from offpolicy.logs.columns.roles import column_for, require_features


@dataclass(frozen=True)
class Schema:
    """The columns that a policy was learned with. Policy files store the fields under their names."""

    features: Kinds
    """The features, each with its kind."""
    action: str = "action"
    """The name of the log's action column."""
    item: str | None = None
    """The column of the current item, for a policy that was learned from items."""
    eligible: str | None = "eligible"
    """The column of the eligible actions. Contexts may lack it, or call it "eligible"."""
    time: str | None = None
    """The column of the decision's time, if a date's age is used. Contexts without it are decided now."""
    time_kind: DateKind = "date"
    """The order of day and month in that column."""
    positions: int = 0
    """The number of positions in a slate, for a policy that was learned from slates."""
    takes_frame: bool = False
    """Whether the policy is a model of the user's own, which gets raw columns."""
    raw: Wanted | None = None
    """Those raw columns, or None for whichever there are."""
    history: str | None = None
    """The column of the earlier items, if they are used. Contexts may lack it."""

    @property
    def history_names(self) -> list[str]:
        """The names under which contexts may give their history. The first that they have counts."""
        names = dict.fromkeys([self.history, HISTORY] if self.history else [])
        return [name for name in names if name not in self.required()]

    @property
    def exclude_names(self) -> list[str]:
        """The name under which contexts may give actions to exclude, unless the policy reads it otherwise."""
        is_taken = EXCLUDE in map(key, [*self.names, *filter(None, [self.eligible, self.history])])
        return [] if is_taken else [EXCLUDE]

    @property
    def names(self) -> list[str]:
        """The names of the columns that contexts must have."""
        return [*self.required(), *(self.raw or ())]

    def required(self) -> Kinds:
        """Return the features and the item column, each with the kind as which it is read."""
        kinds = dict(self.features)
        if self.item:
            kinds[self.item] = "category"
        return kinds

    def frame_columns(self, source: Source) -> Wanted:
        """Return the raw columns of a source that the user's own model gets: none for any other policy."""
        if not self.takes_frame:
            return {}
        return unreserved(source) if self.raw is None else self.raw

    def insist_on(self, source: Source, advice: str) -> None:
        """Refuse a source that lacks a column which contexts must have, with this advice."""
        require_features(source, {**self.required(), **dict.fromkeys(self.raw or (), "category")}, advice)


def read_contexts(
    sources: Sequence[Source], schema: Schema, keep: Sequence[str] = ()
) -> Iterator[tuple[Contexts, dict[str, Column]]]:
    """Yield batches of contexts, each with the raw columns that `keep` names."""
    return ((contexts, kept) for _, contexts, kept in read_by_source(sources, schema, keep))


def read_by_source(
    sources: Sequence[Source], schema: Schema, keep: Sequence[str] = ()
) -> Iterator[tuple[Source, Contexts, dict[str, Column]]]:
    """Yield batches of contexts, each between its source and the raw columns that `keep` names."""
    start = 0
    for source in sources:
        schema.insist_on(source, "The policy was learned with it.")
        kept_columns = {name: column_for(source, name, "--keep") for name in keep}
        context_columns, eligible = _context_columns(source, schema)
        slot_columns = [source.defaults[role] for role in ("slate", "position") if role in source.defaults]
        names = [*context_columns, *slot_columns, *filter(None, [eligible]), *kept_columns.values()]
        source_start = start
        for batch in source.batches(list(dict.fromkeys(names))):
            inspector = Inspector(source, batch)
            contexts = contexts_of(inspector, schema, eligible, start)
            inspector.insist()
            start += len(batch)
            if slot_columns:  # the format has a row for each position, and numbers its slates from 0
                slate, position = (inspector.numbers(name).astype(int) for name in slot_columns)
                contexts = replace(contexts, number=source_start + slate, slate=slate, position=position - 1)
                start = source_start + int(slate.max()) + 1
            kept = {name: decoded(batch.columns[column]) for name, column in kept_columns.items()}
            yield source, contexts, kept


def _context_columns(source: Source, schema: Schema) -> tuple[list[str], str | None]:
    """Return the source's columns that make up a context, and its column of eligible actions if any."""
    names = list(source.behind(schema.required()))
    if schema.time:
        names += source.present([schema.time])
    candidates = source.present([schema.eligible, "eligible"]) if schema.eligible else []
    eligible = next((name for name in candidates if name not in names), None)
    names += source.present([*schema.frame_columns(source), *schema.history_names, *schema.exclude_names])
    return names, eligible


def contexts_of(inspector: Inspector, schema: Schema, eligible: str | None, start: int) -> Contexts:
    """Read the inspector's batch as contexts for a policy. The inspector collects any faults.

    Args:
        inspector: The batch.
        schema: The columns that the policy was learned with.
        eligible: The batch's column of eligible actions, if it has one.
        start: The number of its first row.
    """
    feature_inspector = inspector.for_features()
    history_columns = inspector.source.present(schema.history_names)
    exclude_columns = inspector.source.present(schema.exclude_names)
    return Contexts(
        number=np.arange(start, start + len(inspector.batch)),
        features={
            name: feature_inspector.feature(name, kind, eligible) for name, kind in schema.features.items()
        },
        item=inspector.ids(schema.item) if schema.item else None,
        eligible=inspector.sets(eligible) if eligible else None,
        exclude=inspector.sets(exclude_columns[0]) if exclude_columns else None,
        time=_decision_times(feature_inspector, schema.time, schema.time_kind) if schema.time else None,
        frame=Frame.of(inspector, schema.frame_columns(inspector.source)) if schema.takes_frame else None,
        history=inspector.read(Histories.of, history_columns[0]) if history_columns else None,
    )


def _decision_times(inspector: Inspector, column: str, kind: DateKind) -> Floats:
    """Read each decision's time. An empty cell gets the format's own time of the row, or else the present."""
    given = inspector.dates(column, kind)
    clock_column = inspector.source.clock
    fallback = inspector.numbers(clock_column) if clock_column else time.time()
    return np.where(np.isnan(given), fallback, given)


def decoded(column: Column) -> Column:
    """Return a column with its plain values, if it is dictionary-encoded."""
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def read_whole(
    sources: Sequence[Source], kinds: Kinds | None, skip: Sequence[str], categorical: Sequence[str] = ()
) -> tuple[list[Inspector], Kinds]:
    """Read a table that fits in memory, and return an inspector of each batch and the features' kinds.

    Args:
        sources: The table's files.
        kinds: The features with their kinds, or None to take every other column and work out its kind.
        skip: The columns that are read too, but are no features.
        categorical: The features that are categories, whatever their cells look like.
    """
    first = sources[0]
    if kinds is None:
        skipped = first.present(skip)
        names = [
            name for name in first.columns if name not in skipped and not INDEX_COLUMN.fullmatch(key(name))
        ]
    else:
        names = list(kinds)
    inspectors = []
    for source in sources:
        columns = [column_for(source, name, "It is needed here.") for name in (*skip, *names)]
        inspectors += [Inspector(source, batch) for batch in source.batches(columns)]
    require(inspectors, f"{first.name} has no rows.")
    if kinds is None:
        kinds = _inferred_kinds(sources, inspectors, names, categorical)
    return inspectors, kinds


def _inferred_kinds(
    sources: Sequence[Source],
    inspectors: Sequence[Inspector],
    names: Sequence[str],
    categorical: Sequence[str],
) -> Kinds:
    """Work out the kind of each named column from all its cells, and refuse a column that is unclear."""
    declared: Kinds = dict.fromkeys(sources[0].present(categorical), "category")
    profiles = {}
    for name in names:
        by_batch = [profile(inspector, name, declared.get(name)) for inspector in inspectors]
        profiles[name] = add_up([Profile(), *by_batch])
    for inspector in inspectors:
        inspector.insist()
    misreads.refuse_unclear_features(profiles, sources)
    return {name: profiles[name].kind for name in names}


def read_action_features(
    data: Any,
    action: str,
    encoding: str | None,
    kinds: Kinds | None = None,
    item: str | None = None,
    categorical: Sequence[str] = (),
) -> Table:
    """Read the features of actions into a table with one row for each action: its id, then its features.

    Args:
        data: Files, or a table in memory.
        action: The name of the log's action column, which is that of the ids here.
        encoding: The character set of text files.
        kinds: The features with their kinds, or None to work them out. `kinds_of` reads them back.
        item: The name of the log's item column, under which the ids may stand instead.
        categorical: The features that are categories, whatever their cells look like.
    """
    sources = open_sources(data, Hints([action]), encoding=encoding)
    id_column = action
    if item and sources[0].find(item) and not sources[0].find(action):
        id_column = item
    column_for(sources[0], id_column, "Action features are keyed by the name of the log's action column.")
    inspectors, kinds = read_whole(sources, kinds, [id_column], categorical)
    require(kinds, f"{sources[0].name} has no column but the action's id.")
    parts = []
    seen = set()
    for inspector in inspectors:
        ids = inspector.ids(id_column, "Every row needs its action's id.").texts()
        is_repeated = np.zeros(len(ids), bool)
        for row, name in enumerate(canonical(ids).to_pylist()):
            is_repeated[row] = name in seen
            seen.add(name)
        inspector.reject(is_repeated, id_column, '"{}" has a row already.\nKeep one row for each action.')
        features = {name: _storable(inspector.feature(name, kind), kind) for name, kind in kinds.items()}
        parts.append(pa.table({id_column: ids} | features))
        inspector.insist()
    return pa.concat_tables(parts).combine_chunks().replace_schema_metadata({"kinds": json.dumps(kinds)})


def _storable(feature: Floats | Column, kind: Kind) -> Floats | Column:
    """Return a feature in a type from which it reads back unchanged: a date becomes a timestamp."""
    if kind not in DATES:
        return feature
    return pa.array(np.round(feature * 1e3), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("ms"))


def spelled_features(actions: Vocabulary) -> Table:
    """Return the table of action features of a Vowpal Wabbit log, whose ids spell them out."""
    features = pa.array([action_features(action) for action in actions.tolist()], parse.SPARSE)
    return pa.table(
        {"action": actions.names, "features": features},
        metadata={"kinds": json.dumps({"features": "sparse"})},
    )


def kinds_of(table: Table) -> dict[str, Kind]:
    """Return the kind of each feature in a table of action features."""
    return dict(json.loads(table.schema.metadata[b"kinds"]))


def features_for(actions: Vocabulary, table: Table) -> dict[str, Floats | Column]:
    """Return a table's features in the order of `actions`, as `Contexts.features` would hold them.

    An action that the table lacks gets empty cells.
    """
    rows = Vocabulary(table.column(0).combine_chunks()).find(actions.names)
    ordered = table.take(pa.array(rows, mask=rows < 0))
    features: dict[str, Floats | Column] = {}
    for name in kinds_of(table):
        column = ordered.column(name).combine_chunks()
        is_numeric = column.type == pa.float64() or times.is_date(column.type)
        features[name] = times.seconds(column, "date") if is_numeric else column
    return features
