"""Find out how a CSV file quotes its cells, and what else is in it, from a strict trial read by DuckDB."""

import csv
import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from offpolicy.data import limits
from offpolicy.data.sources.layout import TOTAL


@dataclass(frozen=True)
class Dialect:
    """The separator and the quoting of a CSV file."""

    separator: str
    """The character between cells."""
    quote: str = '"'
    """The character around a quoted cell, or "" if a quote is an ordinary letter."""
    escape: str = '"'
    """The character before a quote that is inside a quoted cell."""

    def alternatives(self) -> list["Dialect"]:
        """Return the other ways to quote: as Spark does, and not at all, as in a database's dump."""
        return [Dialect(self.separator, escape="\\"), Dialect(self.separator, quote="", escape="")]

    def records(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield each record with its first line's number, for finding a header and for messages.

        Like DuckDB, this passes over empty lines.
        """
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=True,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar="\\" if self.escape == "\\" else None,
        )
        line = 1
        try:
            for record in reader:
                if record:
                    yield line, record
                line = reader.line_num + 1
        except csv.Error:
            return


@cache
def _database() -> Any:
    """Start one empty database for the process. That takes longer than reading a small file."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def connect() -> Any:
    """Open a quiet DuckDB connection of its own, which works on the caller's thread."""
    connection = _database().cursor()
    connection.execute("SET enable_progress_bar = false")
    return connection


def cause_of(error: Exception) -> str:
    """Return the first line of a reader's error, without the kind of error that DuckDB puts before it."""
    return str(error).splitlines()[0].rpartition("Error: ")[2]


def _literal(text: str) -> str:
    """Quote text as an SQL string."""
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class CsvSql:
    """The pieces of SQL with which DuckDB reads and classifies the records of one file.

    The cells are called c0, c1 and so on, with one spare column that catches a row that is too long. A cell
    that a row lacks is null, and an empty one is ''.
    """

    dialect: Dialect
    header: Sequence[str]
    """The cells of the header. An unnamed column has the name ""."""

    @property
    def _separator(self) -> str:
        """The separator, as an SQL string."""
        return _literal(self.dialect.separator)

    @property
    def _cells(self) -> list[str]:
        """The SQL names of the cells, with the spare one last."""
        return [f"c{index}" for index in range(len(self.header) + 1)]

    def table(self, path: Path, strict: bool) -> str:
        """Return the call that reads every cell as text. A strict one lists bad lines in `reject_errors`."""
        columns = ", ".join(f"{cell}: 'VARCHAR'" for cell in self._cells)
        return f"""read_csv(
            {_literal(glob.escape(str(path)))}, columns = {{{columns}}}, delim = {self._separator},
            quote = {_literal(self.dialect.quote)}, escape = {_literal(self.dialect.escape)},
            header = false, auto_detect = false, null_padding = true, nullstr = chr(1),
            strict_mode = {strict}, store_rejects = {strict}, parallel = false,
            max_line_size = {limits.LINE_BYTES}, buffer_size = {limits.LINE_BYTES},
            compression = 'none', hive_partitioning = false)"""

    @property
    def line(self) -> str:
        """The expression for a record's cells, joined by the separator."""
        return f"concat_ws({self._separator}, {', '.join(self._cells)})"

    @property
    def _last(self) -> str:
        """The SQL name of the last column that has a name in the header."""
        return f"c{max(index for index, name in enumerate(self.header) if name)}"

    @property
    def is_blank(self) -> str:
        """The test for a record whose cells are all empty."""
        every = ", ".join(self._cells)
        return f"CASE WHEN trim({self._last}) <> '' THEN false ELSE trim(concat({every})) = '' END"

    @property
    def is_short(self) -> str:
        """The test for a record that ends before the last named column."""
        return f"{self._last} IS NULL"

    @property
    def is_long(self) -> str:
        """The test for a record that goes on past the header."""
        return f"coalesce(trim({self._cells[-1]}) <> '', false)"

    def is_total(self, line: str) -> str:
        """Return the test for a record whose first filled cell says that it sums up the others."""
        gap = re.escape(self.dialect.separator)
        pattern = f'(?i)^[{gap} "]*{TOTAL}[ "]*({gap}|$)'
        return f"regexp_matches({line}, {_literal(pattern)})"

    def _names_in(self, line: str) -> str:
        """Return the expression for the list of a line's filled cells, in lower case and unquoted."""
        cells = f"string_split(lower({line}), {self._separator})"
        return f"list_filter(list_transform({cells}, lambda x: trim(x, ' \"\ufeff')), lambda x: x <> '')"

    @property
    def _own_names(self) -> str:
        """The expression for the list of the header's own names, in the same form."""
        return self._names_in(_literal(self.dialect.separator.join(self.header)))

    def is_header(self, line: str) -> str:
        """Return the test for a record that names most of the columns, as after `cat *.csv`."""
        names = [name for name in self.header if name]
        longest = sorted(names, key=len, reverse=True)[:3]
        quick_test = f"regexp_matches({line}, {_literal('(?i)' + '|'.join(map(re.escape, longest)))})"
        shared = f"len(list_intersect({self._names_in(line)}, {self._own_names}))"
        return f"CASE WHEN {quick_test} THEN {shared} > {max(len(names) // 2, 1)} ELSE false END"

    def is_other_header(self, line: str) -> str:
        """Return the test for a record that `is_header`, but differs from the file's first header."""
        return f"CASE WHEN {self.is_header(line)} THEN {self._names_in(line)} <> {self._own_names} END"

    def swallows_rows(self, line: str) -> str:
        """Return the test for a record of several lines whose first and last each look like a whole row.

        That is what two stray quotes make of the rows between them.
        """

        def is_whole_row(index: int) -> str:
            """Return the test for the record's line at this index, where 1 is the first and -1 the last."""
            cells = f"string_split(regexp_split_to_array({line}, '[\\r\\n]+')[{index}], {self._separator})"
            numbers = f"list_filter({cells}, lambda x: regexp_full_match(trim(x), '[-+\\d.,]+'))"
            return f"len({cells}) = {len(self.header)} AND len({numbers}) > 0"

        is_whole = f"{is_whole_row(1)} AND {is_whole_row(-1)}"
        return f"CASE WHEN regexp_matches({line}, '[\\r\\n]') THEN {is_whole} END"


@dataclass(frozen=True)
class TrialRead:
    """The findings of a strict read in one dialect. A place counts records from 0, without empty lines."""

    dialect: Dialect
    broken_line: int | None
    """The first line whose quotes make no sense."""
    ragged: int
    """The number of rows with another number of cells than the header."""
    first_swallowing: int | None
    """The place of the first record in which stray quotes seem to have joined several rows."""
    several_lines: int
    """The number of rows that have a cell with a line break."""
    first_several_lines: int | None
    """The place of the first of those."""
    repeated_headers: int
    """The number of records below the header that are headers too."""
    first_other_header: int | None
    """The place of the first of those that differs from the header."""
    totals: int
    """The number of rows that are labelled as a total."""
    last_total: int | None
    """The place of the last of those."""
    last_place: int | None
    """The place of the last row that is not blank."""

    @property
    def quotes_fit(self) -> bool:
        """Whether the file's quotes make sense in this dialect."""
        return self.broken_line is None and self.first_swallowing is None

    @property
    def is_clean(self) -> bool:
        """Whether the quotes fit, and every row has the header's width."""
        return self.quotes_fit and not self.ragged

    @property
    def ends_in_total(self) -> bool:
        """Whether the last row, and no other, is a total."""
        return self.totals == 1 and self.last_total == self.last_place


def try_dialect(path: Path, sql: CsvSql, header_line: int, header_place: int) -> TrialRead:
    """Read a whole UTF-8 file strictly, and count what is odd below its header.

    Args:
        path: The file.
        sql: The SQL for the dialect to try.
        header_line: The header's line, counted from 1.
        header_place: The header's position among the records, counted from 0.
    """
    # The columns are named as the fields of `TrialRead`.
    query = f"""SELECT
            count(*) FILTER (is_ragged) AS ragged,
            min(place) FILTER ({sql.swallows_rows("line")}) AS first_swallowing,
            count(*) FILTER (has_break) AS several_lines,
            min(place) FILTER (has_break) AS first_several_lines,
            count(*) FILTER ({sql.is_header("line")}) AS repeated_headers,
            min(place) FILTER ({sql.is_other_header("line")}) AS first_other_header,
            count(*) FILTER (is_total) AS totals,
            max(place) FILTER (is_total) AS last_total,
            max(place) AS last_place
        FROM (
            SELECT row_number() OVER () - 1 AS place, {sql.line} AS line, {sql.is_blank} AS is_blank,
                {sql.is_short} OR {sql.is_long} AS is_ragged, {sql.is_total("line")} AS is_total,
                contains(line, chr(10)) OR contains(line, chr(13)) AS has_break
            FROM {sql.table(path, strict=True)}
        ) WHERE place > {header_place} AND NOT is_blank"""
    rejected = f"FROM reject_errors WHERE line > {header_line} AND error_type"
    with connect() as connection:
        answer = connection.sql(query)
        findings = dict(zip(answer.columns, answer.fetchall()[0], strict=True))
        ((broken_line,),) = connection.sql(f"SELECT min(line) {rejected} <> 'TOO MANY COLUMNS'").fetchall()
        ((too_long,),) = connection.sql(f"SELECT count(*) {rejected} = 'TOO MANY COLUMNS'").fetchall()
    findings["ragged"] += too_long
    return TrialRead(dialect=sql.dialect, broken_line=broken_line, **findings)
