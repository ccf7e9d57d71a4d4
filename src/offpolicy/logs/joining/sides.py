"""Read the two tables of a join, and find the time column of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Floats, Table
from offpolicy.data.cells import parse, times
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import TIME_NAME, Profile, profile
from offpolicy.data.ids import canonical
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.errors import InputError, require
from offpolicy.logs.columns.roles import column_for
from offpolicy.logs.columns.usual_names import FirstRows, names_a_time
from offpolicy.logs.loading.contexts import decoded

KEY_JOINT = "\x1f"
"""Parts the cells of a key that has several columns."""


@dataclass
class Side:
    """The decisions or the events."""

    sources: Sequence[Source]
    on: Sequence[str]
    time: str | None = None
    profiles: dict[str, Profile] = field(default_factory=dict)
    types: dict[str, set[Any]] = field(default_factory=dict)
    """The Arrow types in which each column's filled cells came."""

    @property
    def name(self) -> str:
        """The name of the first file, for messages."""
        return self.sources[0].name

    @property
    def columns(self) -> list[str]:
        """Every column but a saved index."""
        return [name for name in self.sources[0].columns if not INDEX_COLUMN.fullmatch(key(name))]

    def require_column(self, name: str, advice: str) -> None:
        """Refuse a table of which some file lacks this column."""
        for source in self.sources:
            found = column_for(source, name, advice)
            require(found not in source.lacking, f'{source.name} has no column "{name}".\n{advice}')

    def time_columns(self) -> list[str]:
        """Return the columns besides the key that hold dates, or numbers under the name of a time."""
        names = [name for name in self.columns if key(name) not in map(key, self.on)]
        first = FirstRows.of(self.sources[0], names)

        def holds_times(name: str) -> bool:
            if not len(first.numbers(name)):
                return first.holds_times(name)
            return names_a_time(name) or bool(TIME_NAME.search(name) and first.holds_times(name))

        return list(filter(holds_times, names))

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
                if (raw := decoded(inspector.raw(name))).null_count < len(raw):
                    self.types.setdefault(name, set()).add(raw.type)
            for name in profiled:
                self.profiles[name] = self.profiles.get(name, Profile()) + profile(inspector, name)

    def keyed(self, numbers: Sequence[str], needs_key: bool) -> Iterator[Table]:
        """Yield each row's number, key and time, and these numbers as v0, v1 and so on."""
        start = 0
        kind = self._time_kind()
        advice = "Every decision needs its key." if needs_key else None
        for inspector in self.inspectors([*self.on, *filter(None, [self.time]), *numbers]):
            parts = [canonical(inspector.ids(name, advice).texts()) for name in self.on]
            size = len(inspector.batch)
            columns = {
                "number": np.arange(start, start + size),
                "key": pc.binary_join_element_wise(*parts, KEY_JOINT),
                **(_read_times(inspector, self.time, kind) if self.time else {}),
                **{f"v{index}": np.nan_to_num(inspector.numbers(name)) for index, name in enumerate(numbers)},
            }
            yield pa.table(columns)
            start += size

    def _time_kind(self) -> parse.DateKind:
        if not self.time:
            return "date"
        cells = (source.cells(self.time) for source in self.sources)
        return times.order_of(cells, f'{self.name}, column "{self.time}"')


def _read_times(inspector: Inspector, column: str, kind: parse.DateKind) -> dict[str, Floats]:
    plain = inspector.read(lambda raw: times.seconds(raw, kind, inspector.source.decimal_mark), column)
    problem = "{} is not a time.\nWrite it as 2024-03-31 14:05:00, or pass `--time none`."
    inspector.reject_unread_times(~np.isfinite(plain), column, problem)
    real = inspector.read(lambda raw: times.moments(raw, kind), column)
    return {"time": np.where(np.isnan(real), plain, real), "is_real": ~np.isnan(real)}


def find_times(decisions: Side, events: Side) -> tuple[str, str] | None:
    """Return the time column of each side, or None if one side has none. Ask if there is a choice.

    A column that both tables have comes first, unless only another has the usual name of a decision's time.
    """
    ours, theirs = decisions.time_columns(), events.time_columns()
    shared = [name for name in ours if key(name) in map(key, theirs)]
    usual = list(filter(names_a_time, ours))
    if candidates := [name for name in shared if name in usual] or ([] if usual else shared):
        pairs = [(name, name) for name in candidates]
    else:
        own = [name for name in theirs if key(name) not in map(key, shared)]
        pairs = [(first, second) for first in usual for second in own]
    if len(pairs) > 1:
        names = list(dict.fromkeys(name for pair in pairs for name in pair))
        raise InputError(
            f"Each of {listed(names)} could be the time that orders decisions and events.\n"
            f"Say which, as in `--time {','.join(dict.fromkeys(pairs[0]))}`, or pass `--time none`."
        )
    return pairs[0] if pairs else None
