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
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import Profile, profile
from offpolicy.data.cells.parse import DateKind, Kind, Kinds
from offpolicy.data.ids import Vocabulary, canonical
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.data.sources.events import action_features
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.workers import add_up
from offpolicy.errors import require
from offpolicy.logs.batches.frames import Frame, Wanted, unreserved
from offpolicy.logs.batches.histories import HISTORY, Histories
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.checks import misreads
from offpolicy.logs.columns.roles import column_for, require_features


@dataclass(frozen=True)
class Schema:
    """The columns that a policy was learned with."""

    features: Kinds
    action: str = "action"
    item: str | None = None
    eligible: str | None = "eligible"
    time: str | None = None
    """Set if a date's age is used. Contexts without this column are decided now."""
    time_kind: DateKind = "date"
    positions: int = 0
    """How many a slate has, for a policy that was learned from slates."""
    takes_frame: bool = False
    """Whether it is a model of the user's own, which gets raw columns."""
    raw: Wanted | None = None
    """Those columns; None for whichever there are."""
    history: str | None = None
    """Set if earlier items are used. Contexts may lack it."""

    @property
    def history_names(self) -> list[str]:
        """Under which contexts may give their history; the first that they have counts."""
        names = dict.fromkeys([self.history, HISTORY] if self.history else [])
        return [name for name in names if name not in self.required()]

    def frame_columns(self, source: Source) -> Wanted:
        return {} if not self.takes_frame else unreserved(source) if self.raw is None else self.raw

    @property
    def names(self) -> list[str]:
        """Of the columns that contexts must have."""
        return [*self.required(), *(self.raw or ())]

    def insist_on(self, source: Source, advice: str) -> None:
        require_features(source, {**self.required(), **dict.fromkeys(self.raw or (), "category")}, advice)

    def required(self) -> Kinds:
        return {**self.features, **({self.item: "category"} if self.item else {})}


def read_contexts(
    sources: Sequence[Source], schema: Schema, keep: Sequence[str] = ()
) -> Iterator[tuple[Contexts, dict[str, Column]]]:
    """Yield batches of contexts, each with its columns to keep."""
    return ((contexts, kept) for _, contexts, kept in read_by_source(sources, schema, keep))


def read_by_source(
    sources: Sequence[Source], schema: Schema, keep: Sequence[str] = ()
) -> Iterator[tuple[Source, Contexts, dict[str, Column]]]:
    """Yield the same, each after its source."""
    start = 0
    for source in sources:
        schema.insist_on(source, "The policy was learned with it.")
        names = [*source.behind(schema.required()), *source.present([schema.time] if schema.time else [])]
        kept = {name: column_for(source, name, "--keep") for name in keep}
        eligible = source.present([schema.eligible, "eligible"] if schema.eligible else [])
        eligible = [name for name in eligible if name not in names][:1]
        names += source.present([*schema.frame_columns(source), *schema.history_names])
        slots = [source.defaults[role] for role in ("slate", "position") if role in source.defaults]
        first = start
        for batch in source.batches(list(dict.fromkeys([*names, *slots, *eligible, *kept.values()]))):
            inspector = Inspector(source, batch)
            contexts = contexts_of(inspector, schema, eligible[0] if eligible else None, start)
            inspector.insist()
            start += len(batch)
            if slots:  # the format has a row for each position, and numbers its slates from 0
                slate, position = (inspector.numbers(name).astype(int) for name in slots)
                contexts = replace(contexts, number=first + slate, slate=slate, position=position - 1)
                start = first + int(slate.max()) + 1
            yield source, contexts, {name: decoded(batch.columns[found]) for name, found in kept.items()}


def contexts_of(inspector: Inspector, schema: Schema, eligible: str | None, start: int) -> Contexts:
    cells, history = inspector.for_features(), inspector.source.present(schema.history_names)
    return Contexts(
        np.arange(start, start + len(inspector.batch)),
        {name: cells.feature(name, kind, eligible) for name, kind in schema.features.items()},
        inspector.ids(schema.item) if schema.item else None,
        inspector.sets(eligible) if eligible else None,
        _decision_times(cells, schema.time, schema.time_kind) if schema.time else None,
        Frame.of(inspector, schema.frame_columns(inspector.source)) if schema.takes_frame else None,
        history=inspector.read(Histories.of, history[0]) if history else None,
    )


def _decision_times(inspector: Inspector, column: str, kind: DateKind) -> Floats:
    given, clock = inspector.dates(column, kind), inspector.source.clock
    return np.where(np.isnan(given), inspector.numbers(clock) if clock else time.time(), given)


def decoded(column: Column) -> Column:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def read_whole(
    sources: Sequence[Source], kinds: Kinds | None, skip: Sequence[str], categorical: Sequence[str] = ()
) -> tuple[list[Inspector], Kinds]:
    """A table that fits in memory, with the kinds of all but the `skip` columns unless they are given."""
    first = sources[0]
    names = (
        list(kinds)
        if kinds is not None
        else [
            name
            for name in first.columns
            if name not in first.present(skip) and not INDEX_COLUMN.fullmatch(key(name))
        ]
    )
    inspectors = []
    for source in sources:
        columns = [column_for(source, name, "It is needed here.") for name in (*skip, *names)]
        inspectors += [Inspector(source, batch) for batch in source.batches(columns)]
    require(inspectors, f"{first.name} has no rows.")
    if kinds is None:
        declared: Kinds = dict.fromkeys(first.present(categorical), "category")
        profiles = {
            name: add_up([Profile(), *(profile(part, name, declared.get(name)) for part in inspectors)])
            for name in names
        }
        for inspector in inspectors:
            inspector.insist()
        misreads.refuse_unclear_features(profiles, sources)
        kinds = {name: found.kind for name, found in profiles.items()}
    return inspectors, kinds


def read_action_features(
    data: Any,
    action: str,
    encoding: str | None,
    kinds: Kinds | None = None,
    item: str | None = None,
    categorical: Sequence[str] = (),
) -> Table:
    """One row for each action: its id, then its features. Items may be keyed by the item column's name."""
    sources = open_sources(data, Hints([action]), encoding=encoding)
    action = item if item and sources[0].find(item) and not sources[0].find(action) else action
    column_for(sources[0], action, "Action features are keyed by the name of the log's action column.")
    inspectors, kinds = read_whole(sources, kinds, [action], categorical)
    require(kinds, f"{sources[0].name} has no column but the action's id.")
    parts, seen = [], set()
    for inspector in inspectors:
        names = inspector.ids(action, "Every row needs its action's id.").texts()
        repeated = np.zeros(len(names), bool)
        for row, name in enumerate(canonical(names).to_pylist()):
            repeated[row] = name in seen
            seen.add(name)
        inspector.reject(repeated, action, '"{}" has a row already.\nKeep one row for each action.')
        features = {name: _stored(inspector.feature(name, kind), kind) for name, kind in kinds.items()}
        parts.append(pa.table({action: names} | features))
        inspector.insist()
    return pa.concat_tables(parts).combine_chunks().replace_schema_metadata({"kinds": json.dumps(kinds)})


def _stored(feature: Floats | Column, kind: Kind) -> Floats | Column:
    """In a type from which it reads back as it is."""
    if kind not in parse.DATES:
        return feature
    return pa.array(np.round(feature * 1e3), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("ms"))


def spelled_features(actions: Vocabulary) -> Table:
    """The action features of a Vowpal Wabbit log, which its ids spell out."""
    features = pa.array([action_features(action) for action in actions.tolist()], parse.SPARSE)
    return pa.table(
        {"action": actions.names, "features": features},
        metadata={"kinds": json.dumps({"features": "sparse"})},
    )


def kinds_of(table: Table) -> dict[str, Kind]:
    """Of a table of action features."""
    return dict(json.loads(table.schema.metadata[b"kinds"]))


def features_for(actions: Vocabulary, table: Table) -> dict[str, Floats | Column]:
    """The table's rows in the order of `actions`; an action that it lacks gets empty cells."""
    found = Vocabulary(table.column(0).combine_chunks()).find(actions.names)
    ordered = table.take(pa.array(found, mask=found < 0))
    columns = {name: ordered.column(name).combine_chunks() for name in kinds_of(table)}
    numeric = {name: c for name, c in columns.items() if c.type == pa.float64() or times.is_date(c.type)}
    return columns | {name: times.seconds(column, "date") for name, column in numeric.items()}
