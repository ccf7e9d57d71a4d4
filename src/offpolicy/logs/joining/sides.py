"""Read the two tables of a join, and find the time column of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Floats, Table
from offpolicy.data.cells import times
from offpolicy.data.cells.kinds import DateKind
from offpolicy.data.ids import canonical
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import TIME_NAME, Profile, profile
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.errors import InputError, require
from offpolicy.logs.columns.roles import column_for
from offpolicy.logs.columns.usual_names import FirstRows, names_a_time
from offpolicy.logs.loading.contexts import decoded

KEY_SEPARATOR = "\x1f"
"""The character between the cells of a key that has several columns."""


@dataclass
class Side:
    """One of the two tables of a join: the decisions or the events."""

    sources: Sequence[Source]
    """The table's files."""
    on: Sequence[str]
    """The columns of its key."""
    time: str | None = None
    """The column of its time, if the join goes by time."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    """The kinds of cell in each column that `survey` has profiled."""
    types: dict[str, set[Any]] = field(default_factory=dict)
    """The Arrow types in which each column's filled cells came."""

    @property
    def name(self) -> str:
        """The name of the first file, for messages."""
        return self.sources[0].name

    @property
    def columns(self) -> list[str]:
        """The names of all its columns but a saved index."""
        return [name for name in self.sources[0].columns if not INDEX_COLUMN.fullmatch(key(name))]

    def require_column(self, name: str, advice: str) -> None:
        """Refuse a table of which some file lacks this column."""
        for source in self.sources:
            column = column_for(source, name, advice)
            require(column not in source.lacking, f'{source.name} has no column "{name}".\n{advice}')

    def time_columns(self) -> list[str]:
        """Return the columns besides the key that hold dates, or numbers under the name of a time."""
        names = [name for name in self.columns if key(name) not in map(key, self.on)]
        first_rows = FirstRows.of(self.sources[0], names)
        return [name for name in names if _may_be_time(first_rows, name)]

    def inspectors(self, columns: Sequence[str]) -> Iterator[Inspector]:
        """Yield an inspector of each batch, and raise its first fault once the batch has been used."""
        for source in self.sources:
            for batch in source.batches(source.present(columns)):
                inspector = Inspector(source, batch)
                yield inspector
                inspector.insist()

    def survey(self, columns: Sequence[str], profiled: Sequence[str]) -> None:
        """Note the types of some columns, and the kinds of cell in those that are `profiled`."""
        for inspector in self.inspectors(columns):
            for name in columns:
                raw = decoded(inspector.raw(name))
                if raw.null_count < len(raw):
                    self.types.setdefault(name, set()).add(raw.type)
            for name in profiled:
                self.profiles[name] = self.profiles.get(name, Profile()) + profile(inspector, name)

    def keyed(self, summed: Sequence[str], needs_key: bool) -> Iterator[Table]:
        """Yield batches of the table as the join's queries need it.

        Their columns are `number`, `key`, any `time` with `is_date`, and those of `summed` as `v0`, `v1` and
        so on. With `needs_key`, a row whose key is empty is an error.
        """
        time_kind = self._time_kind()
        advice = "Every decision needs its key." if needs_key else None
        start = 0
        for inspector in self.inspectors([*self.on, *filter(None, [self.time]), *summed]):
            key_parts = [canonical(inspector.ids(name, advice).texts()) for name in self.on]
            size = len(inspector.batch)
            columns = {
                "number": np.arange(start, start + size),
                "key": pc.binary_join_element_wise(*key_parts, KEY_SEPARATOR),
            }
            if self.time:
                columns["time"], columns["is_date"] = _read_times(inspector, self.time, time_kind)
            for index, name in enumerate(summed):
                columns[f"v{index}"] = np.nan_to_num(inspector.numbers(name))
            yield pa.table(columns)
            start += size

    def _time_kind(self) -> DateKind:
        """Work out the order of day and month in the time column."""
        if not self.time:
            return "date"
        cells = (source.cells(self.time) for source in self.sources)
        return times.order_of(cells, f'{self.name}, column "{self.time}"')


def _may_be_time(first_rows: FirstRows, name: str) -> bool:
    """Say whether a column holds dates, or holds numbers and is named like a time."""
    holds_numbers = len(first_rows.numbers(name)) > 0
    if not holds_numbers:
        return first_rows.holds_times(name)
    return names_a_time(name) or bool(TIME_NAME.search(name) and first_rows.holds_times(name))


def _read_times(inspector: Inspector, column: str, kind: DateKind) -> tuple[Floats, Bools]:
    """Read each row's time, as seconds since 1970 or as a plain number, and whether it is a date."""
    numbers = inspector.seconds(column, kind)
    moments = inspector.read(lambda raw: times.moments(raw, kind), column)
    is_date = ~np.isnan(moments)
    return np.where(is_date, moments, numbers), is_date


def find_times(decisions: Side, events: Side) -> tuple[str, str] | None:
    """Return the time column of each side, or None if one side has none. Ask if there is a choice.

    A column that both tables have comes first, unless only another has the usual name of a decision's time.
    """
    decision_times = decisions.time_columns()
    event_times = events.time_columns()
    shared = [name for name in decision_times if key(name) in map(key, event_times)]
    usual = [name for name in decision_times if names_a_time(name)]
    candidates = [name for name in shared if name in usual] if usual else shared
    if candidates:
        pairs = [(name, name) for name in candidates]
    else:
        only_in_events = [name for name in event_times if key(name) not in map(key, shared)]
        pairs = list(product(usual, only_in_events))
    if len(pairs) > 1:
        names = list(dict.fromkeys(chain.from_iterable(pairs)))
        example = ",".join(dict.fromkeys(pairs[0]))
        raise InputError(
            f"Each of {listed(names)} could be the time that orders decisions and events.\n"
            f"Say which, as in `--time {example}`, or pass `--time none`."
        )
    return pairs[0] if pairs else None
