"""Match events to decisions. DuckDB matches the keys on disk, and the decisions' own cells only pass by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import scratch
from offpolicy.data.arrays import Column, Table
from offpolicy.data.cells import formulas, parse
from offpolicy.data.durations import DAY, Window
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import key
from offpolicy.errors import InputError, require, warn
from offpolicy.logs.checks.misreads import refuse_currencies
from offpolicy.logs.clock import Clock
from offpolicy.logs.columns.usual_names import words_of
from offpolicy.logs.joining.coverage import CoveredTimes, covered_times
from offpolicy.logs.joining.sides import KEY_SEPARATOR, Side
from offpolicy.logs.loading.contexts import decoded

COUNT_COLUMN = "events"
"""The name of the log's column with the number of each decision's events."""
MEMORY_LIMIT = "512MB"
"""The memory beyond which DuckDB spills to a temporary folder."""


@dataclass(frozen=True)
class JoinSettings:
    """What the user has said about a join, besides its tables and their columns."""

    window: Window | None = None
    """The length of time after a decision within which its events count."""
    until: float | None = None
    """The time up to which the events are complete."""
    ignore: Sequence[str] = ()
    """The columns of the events that are not to be summed."""
    case_sensitive: bool = False
    """Whether keys that differ only in letter case are meant to."""


@dataclass(frozen=True)
class JoinCounts:
    """What became of the rows of both tables."""

    decisions: int = 0
    """The number of decisions that are in the log."""
    still_open: int = 0
    """The number that are left out because their window is still open when the events end."""
    too_early: int = 0
    """The number that are left out because the events start only after them."""
    events: int = 0
    """The number of all events."""
    matched: int = 0
    """The number of events that belong to a decision of the log."""

    @property
    def omissions(self) -> list[str]:
        """A sentence for each reason why decisions were left out."""
        reasons = {
            "their window is still open when the events end": self.still_open,
            "the events start only after them": self.too_early,
        }
        return [
            f"{count:,} decisions are left out, because {why}." for why, count in reasons.items() if count
        ]


class Join:
    """A join of decisions with events. Making it surveys both tables, and `tables` runs it.

    Attributes:
        decisions: The table of decisions.
        events: The table of events.
        terms: The user's options.
        summed: The events' columns of numbers, which are summed for each decision.
        not_summed: Their other columns, apart from the key, the time and those to ignore.
        titles: The names in the log of the count of events, and then of each sum.
        tally: What became of the rows, once `tables` has run to its end.
    """

    def __init__(self, decisions: Side, events: Side, terms: JoinSettings) -> None:
        self.decisions = decisions
        self.events = events
        self.terms = terms
        has_decimal_commas = any(source.decimal_mark != "." for source in decisions.sources)
        decisions.survey(decisions.columns, profiled=decisions.columns if has_decimal_commas else ())
        taken = {key(name) for name in (*events.on, events.time or "", *terms.ignore)}
        others = [name for name in events.columns if key(name) not in taken]
        events.survey(others, profiled=others)
        self.summed = [name for name, profile in events.profiles.items() if profile.kind == "number"]
        self.not_summed = [name for name in others if name not in self.summed]
        self._refuse_unclear_amounts()
        self.titles = self._titles()
        self.tally = JoinCounts()

    def _refuse_unclear_amounts(self) -> None:
        """Refuse numbers that a stray word would keep from being summed, and sums over several currencies."""
        for name, profile in self.events.profiles.items():
            where = f'{self.events.name}, column "{name}"'
            advice = f"Convert the amounts to one, or pass `--ignore {name}`."
            refuse_currencies(profile.currencies, where, advice)
            if profile.nearly == "numbers" and profile.first_word:
                for inspector in self.events.inspectors([name]):
                    inspector.numbers(name)  # which raises at the first word, and names its row
            if self.summed and "currency" in words_of(name) and profile.kind == "category":
                refuse_currencies(self._currency_codes(name), where, advice)

    def _currency_codes(self, column: str) -> set[str]:
        """Return the distinct values, in upper case, of the events' column that names their currency."""
        codes: set[str] = set()
        for inspector in self.events.inspectors([column]):
            codes.update(code.upper() for code in parse.ids(inspector.raw(column)).used().tolist())
        return codes

    def _titles(self) -> list[str]:
        """Name the new columns, so that none has the name of one of the decisions'."""
        taken = set(map(key, self.decisions.columns))
        titles = []
        for name in (COUNT_COLUMN, *self.summed):
            title = name
            while key(title) in taken:
                title += "_events"
            if title != name:
                warn(f'There is a column "{name}" already, so the events\' is called "{title}".')
            taken.add(key(title))
            titles.append(title)
        return titles

    @property
    def _value_columns(self) -> list[str]:
        """The names under which the queries know the summed columns."""
        return [f"v{index}" for index in range(len(self.summed))]

    def tables(self) -> Iterator[Table]:
        """Yield the log, in the order of the decisions. There is at least one table, and then a `tally`."""
        import duckdb

        with scratch.Folder() as folder:
            try:
                with duckdb.connect(folder / "join", config={"memory_limit": MEMORY_LIMIT}) as database:
                    database.execute("SET enable_progress_bar = false")
                    self._load(database)
                    is_dated = self._check_times(database)
                    self._check_letter_case(database)
                    self._match(database)
                    covered = self._covered_times(database, is_dated)
                    yield from self._log_batches(database, covered)
            except (duckdb.OperationalError, duckdb.FatalException) as error:
                raise scratch.no_room(str(error).splitlines()[0]) from None

    def _load(self, database: Any) -> None:
        """Copy the keys, the times and the summed columns into the tables `decisions` and `events`."""
        for name, side, summed in (("decisions", self.decisions, []), ("events", self.events, self.summed)):
            values = "".join(f", v{index} DOUBLE" for index in range(len(summed)))
            columns = f"number BIGINT, key VARCHAR, time DOUBLE DEFAULT 0, is_date BOOLEAN{values}"
            database.execute(f"CREATE TABLE {name} ({columns})")
            for table in side.keyed(summed, needs_key=side is self.decisions):
                database.register("batch", table)
                database.execute(f"INSERT INTO {name} BY NAME FROM batch")
        require(database.sql("FROM decisions LIMIT 1").fetchall(), f"{self.decisions.name} has no rows.")

    def _check_times(self, database: Any) -> bool:
        """Refuse times that cannot be compared, and say whether they are dates."""
        column = self.decisions.time
        kinds = database.sql("SELECT is_date FROM decisions UNION SELECT is_date FROM events").fetchall()
        require(len(kinds) == 1, f'"{column}" holds both dates and plain numbers. Write them alike.')
        is_dated = bool(kinds[0][0])
        window = self.terms.window
        if window and is_dated:
            require(window.has_unit, f'"{column}" holds dates, so give --window a unit, as in 7d.')
        elif window:
            require(not window.has_unit, f'"{column}" holds plain numbers, so --window must be one too.')
        if is_dated:
            self._check_time_of_day(database)
        return is_dated

    def _check_time_of_day(self, database: Any) -> None:
        """Refuse events that have only a date, if one falls on the day of a decision with a time of day."""
        if database.sql(f"FROM events WHERE time % {DAY} <> 0 LIMIT 1").fetchall():
            return
        same_day = f"""SELECT d.key FROM decisions d JOIN events e
            ON d.key = e.key AND e.time = d.time - d.time % {DAY} AND d.time > e.time LIMIT 1"""
        require(
            not database.sql(same_day).fetchall(),
            f'{self.events.name}, column "{self.events.time}": the events have only a date, and some '
            "fall on the day of their decision, so nothing says whether they came before it or after.\n"
            "Export their time of day. Or cut the decisions' times to dates too: that day then counts.",
        )

    def _check_letter_case(self, database: Any) -> None:
        """Refuse an event that would be lost because its key is in another letter case."""
        if self.terms.case_sensitive:
            return
        query = """SELECT d.key, e.key FROM (FROM events ANTI JOIN decisions USING (key)) e
            JOIN decisions d ON lower(d.key) = lower(e.key) ORDER BY e.number, d.number LIMIT 1"""
        if twins := database.sql(query).fetchall():
            keys = [twin.replace(KEY_SEPARATOR, ", ") for twin in twins[0]]
            raise InputError(
                f"The keys {listed(keys)} of a decision and an event differ only in letter case.\n"
                "If they are the same, spell them alike. If not, pass --case-sensitive."
            )

    def _match(self, database: Any) -> None:
        """Give each event to the latest decision before it, in `matches`, and add those up in `sums`."""
        values = "".join(f", e.{value}" for value in self._value_columns)
        database.execute(
            f"""CREATE TABLE matches AS
                SELECT d.number, d.tied, e.number AS event, d.time AS decided, e.time - d.time AS delay
                    {values}
                FROM events e ASOF JOIN (
                    SELECT key, time, min(number) AS number, count(*) AS tied FROM decisions GROUP BY ALL
                ) d ON e.key = d.key AND e.time >= d.time
                WHERE e.time <= d.time + $length""",
            {"length": self.terms.window.length if self.terms.window else np.inf},
        )
        self._refuse_ties(database)
        sums = "".join(f", fsum({value}) AS {value}" for value in self._value_columns)
        database.execute(
            f"CREATE TABLE sums AS SELECT number, count(*) AS events {sums} FROM matches GROUP BY 1"
        )

    def _refuse_ties(self, database: Any) -> None:
        """Refuse an event that could belong to several decisions, which have the same key and time."""
        query = """SELECT key, tied FROM matches JOIN decisions USING (number)
            WHERE tied > 1 ORDER BY number LIMIT 1"""
        if ties := database.sql(query).fetchall():
            shared_key, count = ties[0]
            when = "at the same time" if self.decisions.time else "and no --time tells them apart"
            raise InputError(
                f"{self.decisions.name}: {count} decisions have the key "
                f"{listed(shared_key.split(KEY_SEPARATOR))} {when}, "
                "so its events could belong to any of them.\n"
                "Name more columns in --on, such as the action, or remove repeated rows."
            )

    def _covered_times(self, database: Any, is_dated: bool) -> CoveredTimes:
        """Find the decisions whose events are all known, and refuse a join that has none."""
        if not self.decisions.time:
            return CoveredTimes()
        window = self.terms.window.length if self.terms.window else None
        covered = covered_times(database, window, is_dated, self.terms.until)
        query = "FROM decisions WHERE time BETWEEN ? AND ? LIMIT 1"
        if not database.execute(query, [covered.start, covered.end]).fetchall():
            last = covered.end + (window or 0)
            end = f"end at {Clock(is_dated).in_words(last)}" if np.isfinite(last) else "have no usable time"
            raise InputError(
                f"The events {end}, when the window of every decision is still open.\n"
                "Export later events, or shorten --window. If nothing happened since, say up to when they "
                "are complete with --until."
            )
        return covered

    def _log_batches(self, database: Any, covered: CoveredTimes) -> Iterator[Table]:
        """Read the decisions again, and yield the covered ones with their sums. Then set `tally`."""
        ((decisions, too_early, events),) = database.execute(
            "SELECT count(*), count(*) FILTER (time < ?), (SELECT count(*) FROM events) FROM decisions",
            [covered.start],
        ).fetchall()
        sums = "".join(f", coalesce({value}, 0)" for value in self._value_columns)
        answer = database.sql(
            f"""SELECT d.time BETWEEN $start AND $end, coalesce(events, 0) {sums}
                FROM decisions d LEFT JOIN sums USING (number) ORDER BY number""",
            params={"start": covered.start, "end": covered.end},
        )
        results = _RowStream(answer.to_arrow_reader(1 << 16))
        kept = 0
        matched = 0
        for inspector in self.decisions.inspectors(self.decisions.columns):
            is_covered, *outcomes = results.take(len(inspector.batch)).columns
            columns = {name: self._decision_column(inspector, name) for name in self.decisions.columns}
            columns.update(zip(self.titles, outcomes, strict=True))
            table = pa.table(columns).filter(is_covered)
            kept += len(table)
            matched += pc.sum(table[self.titles[0]]).as_py() or 0
            yield table
        self.tally = JoinCounts(
            decisions=kept,
            still_open=decisions - kept - too_early,
            too_early=too_early,
            events=events,
            matched=matched,
        )

    def _decision_column(self, inspector: Inspector, name: str) -> Column:
        """Return a column of the decisions as it came, in one type for all files.

        A decimal comma would not survive in the output, so such numbers are read now.
        """
        raw = decoded(inspector.raw(name))
        profile = self.decisions.profiles.get(name)
        has_decimal_commas = inspector.source.decimal_mark != "." and parse.is_text(raw.type)
        if profile and profile.kind == "number" and has_decimal_commas:
            has_mark = formulas.matches(raw, "[.,]")
            raw = pc.if_else(has_mark, pa.array(inspector.numbers(name)).cast(pa.string()), raw)
        types = self.decisions.types.get(name, {pa.string()})
        if len(types) > 1:
            return inspector.read(lambda _: parse.texts(raw), name)
        (column_type,) = types
        return raw if raw.null_count < len(raw) else pa.nulls(len(raw), column_type)


class _RowStream:
    """The rows of a stream of Arrow batches, to be taken in runs of any length."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self._buffer = reader.schema.empty_table()

    def take(self, count: int) -> Table:
        """Return the next `count` rows, which the stream must have."""
        while len(self._buffer) < count:
            batch = pa.Table.from_batches([self._reader.read_next_batch()])
            self._buffer = pa.concat_tables([self._buffer, batch])
        taken = self._buffer.slice(0, count)
        self._buffer = self._buffer.slice(count)
        return taken
