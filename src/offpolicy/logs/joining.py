"""Decisions and events to a log. DuckDB matches the keys on disk; the decisions' own cells only pass by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import scratch
from offpolicy.data.arrays import Column, Floats, Table
from offpolicy.data.cells import parse, times
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.kinds import Profile, profile
from offpolicy.data.durations import Window
from offpolicy.data.ids import canonical
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import INDEX_COLUMN, Source, key
from offpolicy.errors import InputError, require, warn
from offpolicy.logs.contexts import decoded
from offpolicy.logs.roles import column_for

COUNT = "events"
MEMORY = "512MB"
"""Beyond this DuckDB spills to a temporary folder."""
KEY_JOINT = "\x1f"


@dataclass
class Side:
    """The decisions or the events."""

    sources: Sequence[Source]
    on: Sequence[str]
    time: str | None
    profiles: dict[str, Profile] = field(default_factory=dict)
    types: dict[str, set[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        roles = [(name, "--on") for name in self.on] + ([(self.time, "--time")] if self.time else [])
        for source in self.sources:
            for name, option in roles:
                require(
                    column_for(source, name, f"{option} names a column that both tables have.")
                    not in source.lacking,
                    f'{source.name} has no column "{name}".',
                )

    @property
    def columns(self) -> list[str]:
        return [name for name in self.sources[0].columns if not INDEX_COLUMN.fullmatch(key(name))]

    def inspectors(self, columns: Sequence[str]) -> Iterator[Inspector]:
        """Each is insisted on once its batch has been used."""
        for source in self.sources:
            for batch in source.batches(source.present(columns)):
                inspector = Inspector(source, batch)
                yield inspector
                inspector.insist()

    def survey(self, profiled: Sequence[str]) -> None:
        for inspector in self.inspectors(self.columns):
            for name in self.columns:
                if (raw := decoded(inspector.raw(name))).null_count < len(raw):
                    self.types.setdefault(name, set()).add(raw.type)
            for name in profiled:
                self.profiles[name] = self.profiles.get(name, Profile()) + profile(inspector, name)

    def keyed(self, numbers: Sequence[str], needs_key: bool) -> Iterator[Table]:
        """Each row's number, key and time, and these numbers."""
        start, kind = 0, self._time_kind()
        for inspector in self.inspectors([*self.on, *filter(None, [self.time]), *numbers]):
            advice = "Every decision needs its key." if needs_key else None
            parts = [canonical(inspector.ids(name, advice).texts()) for name in self.on]
            size = len(inspector.batch)
            columns = {
                "number": np.arange(start, start + size),
                "key": pc.binary_join_element_wise(*parts, KEY_JOINT),
                **(self._times(inspector, self.time, kind) if self.time else {}),
            }
            yield pa.table(
                columns | {f"v{k}": np.nan_to_num(inspector.numbers(n)) for k, n in enumerate(numbers)}
            )
            start += size

    def _time_kind(self) -> parse.DateKind:
        if not self.time:
            return "date"
        cells = (inspector.raw(self.time) for inspector in self.inspectors([self.time]))
        return times.order_of(cells, f'{self.sources[0].name}, column "{self.time}"')

    @staticmethod
    def _times(inspector: Inspector, column: str, kind: parse.DateKind) -> dict[str, Floats]:
        plain = inspector.read(lambda raw: times.seconds(raw, kind, inspector.source.decimal_mark), column)
        inspector.reject(~np.isfinite(plain), column, "{} is not a time.\nWrite it as 2024-03-31 14:05:00.")
        real = inspector.read(lambda raw: times.moments(raw, kind), column)
        return {"time": np.where(np.isnan(real), plain, real), "is_real": ~np.isnan(real)}


@dataclass(frozen=True)
class Tally:
    decisions: int
    still_open: int
    events: int
    matched: int
    """The events that belong to a decision of the log."""


class Join:
    def __init__(self, decisions: Side, events: Side, window: Window | None) -> None:
        self.decisions, self.events, self.window = decisions, events, window
        respelled = any(source.decimal_mark != "." for source in decisions.sources)
        decisions.survey(decisions.columns if respelled else ())
        roles = {key(name) for name in (*events.on, events.time or "")}
        events.survey([name for name in events.columns if key(name) not in roles])
        for name, found in events.profiles.items():
            if found.nearly == "numbers" and found.first_word:
                for inspector in events.inspectors([name]):
                    inspector.numbers(name)
        self.summed = [name for name, found in events.profiles.items() if found.kind == "number"]
        self.titles = self._titles()
        self.tally = Tally(0, 0, 0, 0)

    def _titles(self) -> list[str]:
        taken, titles = set(map(key, self.decisions.columns)), []
        for name in (COUNT, *self.summed):
            title = name
            while key(title) in taken:
                title += "_events"
            if title != name:
                warn(f'There is a column "{name}" already, so the events\' is called "{title}".')
            taken.add(key(title))
            titles.append(title)
        return titles

    def tables(self) -> Iterator[Table]:
        """The log, in the order of the decisions. There is at least one table, and then a `tally`."""
        import duckdb

        with scratch.Folder() as folder:
            try:
                with duckdb.connect(folder / "join", config={"memory_limit": MEMORY}) as database:
                    database.execute("SET enable_progress_bar = false")
                    self._match(database)
                    yield from self._log(database)
            except (duckdb.OperationalError, duckdb.FatalException) as error:
                raise scratch.no_room(str(error).splitlines()[0]) from None

    def _match(self, database: Any) -> None:
        values = [f"v{k}" for k in range(len(self.summed))]
        for name, side, numbers in (("decisions", self.decisions, []), ("events", self.events, values)):
            database.execute(
                f"CREATE TABLE {name} (number BIGINT, key VARCHAR, time DOUBLE DEFAULT 0, is_real BOOLEAN"
                f"{''.join(f', {one} DOUBLE' for one in numbers)})"
            )
            for table in side.keyed(self.summed if numbers else [], needs_key=side is self.decisions):
                database.register("batch", table)
                database.execute(f"INSERT INTO {name} BY NAME FROM batch")
        self._check_times(database)
        database.execute(
            f"""CREATE TABLE sums AS
                SELECT d.number, any_value(d.key) AS key, any_value(d.alike) AS alike, count(*) AS events
                    {"".join(f", fsum(e.{one}) AS {one}" for one in values)}
                FROM events e ASOF JOIN (
                    SELECT key, time, min(number) AS number, count(*) AS alike FROM decisions GROUP BY ALL
                ) d ON e.key = d.key AND e.time >= d.time
                WHERE e.time <= d.time + $length GROUP BY d.number""",
            {"length": self.window.length if self.window else np.inf},
        )
        ties = "SELECT key, alike FROM sums WHERE alike > 1 ORDER BY number LIMIT 1"
        for shared, count in database.sql(ties).fetchall():
            advice = "at the same time" if self.decisions.time else "and no --time tells them apart"
            raise InputError(
                f"{self.decisions.sources[0].name}: {count} decisions have the key "
                f"{listed(shared.split(KEY_JOINT))} {advice}, so its events could belong to any of them.\n"
                "Name more columns in --on, such as the action, or remove repeated rows."
            )

    def _check_times(self, database: Any) -> None:
        kinds = database.sql("SELECT is_real FROM decisions UNION SELECT is_real FROM events").fetchall()
        require(
            len(kinds) <= 1, f'"{self.decisions.time}" holds both dates and plain numbers. Write them alike.'
        )
        if self.window and kinds:
            advice = (
                "dates, so give --window a unit, as in 7d"
                if kinds[0][0]
                else "plain numbers, so --window must be one too"
            )
            require(kinds[0][0] == self.window.has_unit, f'"{self.decisions.time}" holds {advice}.')

    def _log(self, database: Any) -> Iterator[Table]:
        (decided, decisions), (seen, events) = (
            database.execute(f"SELECT coalesce(max(time), '-inf'::DOUBLE), count(*) FROM {name}").fetchall()[
                0
            ]
            for name in ("decisions", "events")
        )
        require(decisions, f"{self.decisions.sources[0].name} has no rows.")
        length = self.window.length if self.window else 0
        if self.window and events and seen < decided - length:
            warn(
                "The events end more than a window before the decisions do. "
                "If they were cut off there, the later decisions wrongly get zeros."
            )
        sums = "".join(f", coalesce(v{k}, 0)" for k in range(len(self.summed)))
        answer = database.sql(
            f"""SELECT d.time + $length <= $last, coalesce(events, 0) {sums}
                FROM decisions d LEFT JOIN sums USING (number) ORDER BY number""",
            params={"length": length, "last": max(decided, seen)},
        )
        results, kept, matched = _Taker(answer.to_arrow_reader(1 << 16)), 0, 0
        for inspector in self.decisions.inspectors(self.decisions.columns):
            closed, *outcomes = results.take(len(inspector.batch)).columns
            own = {name: self._cells(inspector, name) for name in self.decisions.columns}
            table = pa.table(own | dict(zip(self.titles, outcomes, strict=True))).filter(closed)
            kept, matched = kept + len(table), matched + (pc.sum(table[self.titles[0]]).as_py() or 0)
            yield table
        self.tally = Tally(kept, decisions - kept, events, matched)

    def _cells(self, inspector: Inspector, name: str) -> Column:
        """As they came, in one type for all files. A decimal comma would not survive, so it is read now."""
        raw, types = decoded(inspector.raw(name)), self.decisions.types.get(name, {pa.string()})
        found = self.decisions.profiles.get(name)
        if (
            found
            and found.kind == "number"
            and inspector.source.decimal_mark != "."
            and parse.is_text(raw.type)
        ):
            marked = parse.flags(pc.match_substring_regex(raw, "[.,]"))
            raw = pc.if_else(marked, pa.array(inspector.numbers(name)).cast(pa.string()), raw)
        if len(types) > 1:
            return inspector.read(lambda _: parse.texts(raw), name)
        return raw if raw.null_count < len(raw) else pa.nulls(len(raw), next(iter(types)))


class _Taker:
    """The rows of a stream of batches, in runs of any length."""

    def __init__(self, reader: Any) -> None:
        self.reader, self.left = reader, reader.schema.empty_table()

    def take(self, count: int) -> Table:
        while len(self.left) < count:
            self.left = pa.concat_tables([self.left, pa.Table.from_batches([self.reader.read_next_batch()])])
        taken, self.left = self.left.slice(0, count), self.left.slice(count)
        return taken
