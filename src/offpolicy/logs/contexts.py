"""Tables that are not logs: contexts to decide for, and the features of actions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Column, Floats, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import Profile, profile
from offpolicy.data.cells.parse import Kind, Kinds
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.base import Source, key
from offpolicy.data.sources.events import action_features
from offpolicy.data.sources.opening import open_sources
from offpolicy.data.workers import add_up
from offpolicy.errors import require
from offpolicy.logs.roles import INDEX_COLUMN, column_for
from offpolicy.logs.rows import Contexts
from offpolicy.logs.survey import present


@dataclass(frozen=True)
class Schema:
    """The columns that a policy was learned with."""

    features: Kinds
    action: str = "action"
    item: str | None = None
    eligible: str | None = "eligible"

    def required(self) -> list[str]:
        return [*self.features, *([self.item] if self.item else [])]


def read_contexts(
    sources: Sequence[Source], schema: Schema, keep: Sequence[str] = ()
) -> Iterator[tuple[Contexts, dict[str, Column]]]:
    """Batches of contexts, each with its columns to keep."""
    start = 0
    for source in sources:
        names = [column_for(source, name, "The policy was learned with it.") for name in schema.required()]
        kept = {name: column_for(source, name, "--keep") for name in keep}
        offers = present(source, [schema.eligible, "eligible"] if schema.eligible else [])
        offers = [name for name in offers if name not in names][:1]
        for batch in source.batches(list(dict.fromkeys([*names, *offers, *kept.values()]))):
            inspector = Inspector(source, batch)
            contexts = contexts_of(inspector, schema, offers[0] if offers else None, start)
            inspector.insist()
            start += len(batch)
            yield contexts, {name: _plain(batch.columns[found]) for name, found in kept.items()}


def contexts_of(inspector: Inspector, schema: Schema, eligible: str | None, start: int) -> Contexts:
    return Contexts(
        np.arange(start, start + len(inspector.batch)),
        {name: inspector.feature(name, kind) for name, kind in schema.features.items()},
        inspector.ids(schema.item) if schema.item else None,
        inspector.sets(eligible) if eligible else None,
    )


def _plain(column: Column) -> Column:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column


def read_whole(
    sources: Sequence[Source], kinds: Kinds | None, skip: Sequence[str]
) -> tuple[list[Inspector], Kinds]:
    """A table that fits in memory, with the kinds of all but the `skip` columns unless they are given."""
    first = sources[0]
    names = (
        list(kinds)
        if kinds is not None
        else [
            name
            for name in first.columns
            if name not in present(first, skip) and not INDEX_COLUMN.fullmatch(key(name))
        ]
    )
    inspectors = []
    for source in sources:
        columns = [column_for(source, name, "It is needed here.") for name in (*skip, *names)]
        inspectors += [Inspector(source, batch) for batch in source.batches(columns)]
    require(inspectors, f"{first.name} has no rows.")
    if kinds is None:
        kinds = {
            name: add_up([Profile(), *(profile(one, name) for one in inspectors)]).kind for name in names
        }
    return inspectors, kinds


def read_action_features(data: Any, action: str, encoding: str | None, kinds: Kinds | None = None) -> Table:
    """One row for each action: its id, then its features."""
    sources = open_sources(data, encoding=encoding, expected=[action])
    column_for(sources[0], action, "Action features are keyed by the name of the log's action column.")
    inspectors, kinds = read_whole(sources, kinds, [action])
    require(kinds, f"{sources[0].name} has no column but the action's id.")
    parts, seen = [], set()
    for inspector in inspectors:
        names = inspector.ids(action, "Every row needs its action's id.").texts()
        repeated = np.zeros(len(names), bool)
        for row, name in enumerate(names.to_pylist()):
            repeated[row] = name in seen
            seen.add(name)
        inspector.reject(repeated, action, '"{}" has a row already.\nKeep one row for each action.')
        parts.append(
            pa.table({action: names} | {name: inspector.feature(name, kind) for name, kind in kinds.items()})
        )
        inspector.insist()
    return pa.concat_tables(parts).combine_chunks()


def spelled_features(actions: Vocabulary) -> Table:
    """The action features of a Vowpal Wabbit log, which its ids spell out."""
    features = pa.array([action_features(action) for action in actions.tolist()], parse.SPARSE)
    return pa.table({"action": actions.names, "features": features})


def kinds_of(table: Table) -> dict[str, Kind]:
    """Of a table of action features."""
    named: dict[Any, Kind] = {pa.float64(): "number", pa.string(): "category"}
    return {field.name: named.get(field.type, "sparse") for field in list(table.schema)[1:]}


def features_for(actions: Vocabulary, table: Table) -> dict[str, Floats | Column]:
    """The table's rows in the order of `actions`; an action that it lacks gets empty cells."""
    found = Vocabulary(table.column(0).combine_chunks()).find(actions.names)
    ordered = table.take(pa.array(found, mask=found < 0))
    columns = {name: ordered.column(name).combine_chunks() for name in kinds_of(table)}
    return {name: parse.numbers(c)[0] if c.type == pa.float64() else c for name, c in columns.items()}
