"""Match events to decisions. DuckDB matches the keys on disk, and the decisions' own cells only pass by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import scratch
from offpolicy.data.arrays import Column, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.durations import DAY, Window
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import key
from offpolicy.errors import InputError, require, warn
from offpolicy.logs.checks.misreads import refuse_currencies
from offpolicy.logs.clock import Clock
from offpolicy.logs.columns.usual_names import words_of
from offpolicy.logs.joining.coverage import Coverage, coverage_of
from offpolicy.logs.joining.sides import KEY_JOINT, Side
from offpolicy.logs.loading.contexts import decoded

COUNT = "events"
MEMORY = "512MB"
"""Beyond this DuckDB spills to a temporary folder."""


@dataclass(frozen=True)
class Terms:
    """What the user has said about a join, besides its tables and their columns."""

    window: Window | None = None
    until: float | None = None
    """The time up to which the events are complete."""
    ignore: Sequence[str] = ()
    """The columns of the events that are not to be summed."""
    case_sensitive: bool = False


@dataclass(frozen=True)
class Tally:
    """What became of the rows of both tables."""

    decisions: int = 0
    """Those that are in the log."""
    still_open: int = 0
    too_early: int = 0
    events: int = 0
    matched: int = 0
    """The events that belong to a decision of the log."""

    @property
    def omissions(self) -> list[str]:
        """Sentences on the decisions that were left out."""
        reasons = {
            "their window is still open when the events end": self.still_open,
            "the events start only after them": self.too_early,
        }
        return [
            f"{count:,} decisions are left out, because {why}." for why, count in reasons.items() if count
        ]


class Join:
    """A join that has been prepared. `tables` runs it."""

    def __init__(self, decisions: Side, events: Side, terms: Terms) -> None:
        """Survey both tables, and settle which columns of the events are summed."""
        self.decisions = decisions
        self.events = events
        self.terms = terms
        respelled = any(source.decimal_mark != "." for source in decisions.sources)
        decisions.survey(decisions.columns, decisions.columns if respelled else ())
        taken = {key(name) for name in (*events.on, events.time or "", *terms.ignore)}
        others = [name for name in events.columns if key(name) not in taken]
        events.survey(others, others)
        self.summed = [name for name, found in events.profiles.items() if found.kind == "number"]
        self.not_summed = [name for name in others if name not in self.summed]
        self._refuse_unclear_amounts()
        self.titles = self._titles()
        self.tally = Tally()

    def _refuse_unclear_amounts(self) -> None:
        """Refuse numbers that a stray word would keep from being summed, and sums over several currencies."""
        for name, found in self.events.profiles.items():
            where = f'{self.events.name}, column "{name}"'
            advice = f"Convert the amounts to one, or pass `--ignore {name}`."
            refuse_currencies(found.currencies, where, advice)
            if found.nearly == "numbers" and found.first_word:
                for inspector in self.events.inspectors([name]):
                    inspector.numbers(name)
            if self.summed and "currency" in words_of(name) and found.kind == "category":
                batches = (parse.ids(part.raw(name)).used() for part in self.events.inspectors([name]))
                refuse_currencies(
                    {code.upper() for codes in batches for code in codes.tolist()}, where, advice
                )

    def _titles(self) -> list[str]:
        """Name the new columns, so that none has the name of one of the decisions'."""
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
        """Yield the log, in the order of the decisions. There is at least one table, and then a `tally`."""
        import duckdb

        with scratch.Folder() as folder:
            try:
                with duckdb.connect(folder / "join", config={"memory_limit": MEMORY}) as database:
                    database.execute("SET enable_progress_bar = false")
                    self._load(database)
                    is_dated = self._check_times(database)
                    self._check_letter_case(database)
                    self._match(database)
                    yield from self._log(database, self._coverage(database, is_dated))
            except (duckdb.OperationalError, duckdb.FatalException) as error:
                raise scratch.no_room(str(error).splitlines()[0]) from None

    def _load(self, database: Any) -> None:
        for name, side, numbers in (("decisions", self.decisions, []), ("events", self.events, self.summed)):
            values = "".join(f", v{index} DOUBLE" for index in range(len(numbers)))
            columns = f"number BIGINT, key VARCHAR, time DOUBLE DEFAULT 0, is_real BOOLEAN{values}"
            database.execute(f"CREATE TABLE {name} ({columns})")
            for table in side.keyed(numbers, needs_key=side is self.decisions):
                database.register("batch", table)
                database.execute(f"INSERT INTO {name} BY NAME FROM batch")
        require(database.sql("FROM decisions LIMIT 1").fetchall(), f"{self.decisions.name} has no rows.")

    def _check_times(self, database: Any) -> bool:
        """Refuse times that cannot be compared, and say whether they are dates."""
        kinds = database.sql("SELECT is_real FROM decisions UNION SELECT is_real FROM events").fetchall()
        column, window = self.decisions.time, self.terms.window
        require(len(kinds) == 1, f'"{column}" holds both dates and plain numbers. Write them alike.')
        is_dated = bool(kinds[0][0])
        if window and is_dated:
            require(window.has_unit, f'"{column}" holds dates, so give --window a unit, as in 7d.')
        elif window:
            require(not window.has_unit, f'"{column}" holds plain numbers, so --window must be one too.')
        if is_dated and not database.sql(f"FROM events WHERE time % {DAY} <> 0 LIMIT 1").fetchall():
            same_day = f"""SELECT d.key FROM decisions d JOIN events e
                ON d.key = e.key AND e.time = d.time - d.time % {DAY} AND d.time > e.time LIMIT 1"""
            require(
                not database.sql(same_day).fetchall(),
                f'{self.events.name}, column "{self.events.time}": the events have only a date, and some '
                "fall on the day of their decision, so nothing says whether they came before it or after.\n"
                "Export their time of day. Or cut the decisions' times to dates too: that day then counts.",
            )
        return is_dated

    def _check_letter_case(self, database: Any) -> None:
        """Refuse an event that would be lost because its key is in another letter case."""
        if self.terms.case_sensitive:
            return
        query = """SELECT d.key, e.key FROM (FROM events ANTI JOIN decisions USING (key)) e
            JOIN decisions d ON lower(d.key) = lower(e.key) ORDER BY e.number, d.number LIMIT 1"""
        for twins in database.sql(query).fetchall():
            raise InputError(
                f"The keys {listed([twin.replace(KEY_JOINT, ', ') for twin in twins])} of a decision and an "
                "event differ only in letter case.\n"
                "If they are the same, spell them alike. If not, pass --case-sensitive."
            )

    def _match(self, database: Any) -> None:
        """Give each event to the latest decision before it, and sum the events of each decision."""
        values = [f"v{index}" for index in range(len(self.summed))]
        database.execute(
            f"""CREATE TABLE matches AS
                SELECT d.number, d.alike, e.number AS event, d.time AS decided, e.time - d.time AS delay
                    {"".join(f", e.{value}" for value in values)}
                FROM events e ASOF JOIN (
                    SELECT key, time, min(number) AS number, count(*) AS alike FROM decisions GROUP BY ALL
                ) d ON e.key = d.key AND e.time >= d.time
                WHERE e.time <= d.time + $length""",
            {"length": self.terms.window.length if self.terms.window else np.inf},
        )
        ties = "SELECT key, alike FROM matches JOIN decisions USING (number) WHERE alike > 1 ORDER BY number"
        for shared, count in database.sql(f"{ties} LIMIT 1").fetchall():
            advice = "at the same time" if self.decisions.time else "and no --time tells them apart"
            raise InputError(
                f"{self.decisions.name}: {count} decisions have the key "
                f"{listed(shared.split(KEY_JOINT))} {advice}, so its events could belong to any of them.\n"
                "Name more columns in --on, such as the action, or remove repeated rows."
            )
        sums = "".join(f", fsum({value}) AS {value}" for value in values)
        database.execute(
            f"CREATE TABLE sums AS SELECT number, count(*) AS events {sums} FROM matches GROUP BY 1"
        )

    def _coverage(self, database: Any, is_dated: bool) -> Coverage:
        """Find the decisions whose events are all known, and refuse a join that has none."""
        if not self.decisions.time:
            return Coverage()
        length = self.terms.window.length if self.terms.window else None
        coverage = coverage_of(database, length, is_dated, self.terms.until)
        query = "FROM decisions WHERE time BETWEEN ? AND ? LIMIT 1"
        if not database.execute(query, [coverage.start, coverage.end]).fetchall():
            last = coverage.end + (length or 0)
            end = f"end at {Clock(is_dated).in_words(last)}" if np.isfinite(last) else "have no usable time"
            raise InputError(
                f"The events {end}, when the window of every decision is still open.\n"
                "Export later events, or shorten --window. If nothing happened since, say up to when they "
                "are complete with --until."
            )
        return coverage

    def _log(self, database: Any, coverage: Coverage) -> Iterator[Table]:
        ((decisions, too_early, events),) = database.execute(
            "SELECT count(*), count(*) FILTER (time < ?), (SELECT count(*) FROM events) FROM decisions",
            [coverage.start],
        ).fetchall()
        sums = "".join(f", coalesce(v{index}, 0)" for index in range(len(self.summed)))
        answer = database.sql(
            f"""SELECT d.time BETWEEN $start AND $end, coalesce(events, 0) {sums}
                FROM decisions d LEFT JOIN sums USING (number) ORDER BY number""",
            params=vars(coverage),
        )
        results = _Taker(answer.to_arrow_reader(1 << 16))
        kept = matched = 0
        for inspector in self.decisions.inspectors(self.decisions.columns):
            is_covered, *outcomes = results.take(len(inspector.batch)).columns
            own = {name: self._cells(inspector, name) for name in self.decisions.columns}
            table = pa.table(own | dict(zip(self.titles, outcomes, strict=True))).filter(is_covered)
            kept += len(table)
            matched += pc.sum(table[self.titles[0]]).as_py() or 0
            yield table
        self.tally = Tally(kept, decisions - kept - too_early, too_early, events, matched)

    def _cells(self, inspector: Inspector, name: str) -> Column:
        """Return a column of the decisions as it came, in one type for all files.

        A decimal comma would not survive in the output, so such numbers are read now.
        """
        raw = decoded(inspector.raw(name))
        types = self.decisions.types.get(name, {pa.string()})
        found = self.decisions.profiles.get(name)
        is_respelled = inspector.source.decimal_mark != "." and parse.is_text(raw.type)
        if found and found.kind == "number" and is_respelled:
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
