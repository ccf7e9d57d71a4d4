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
    """The separator and the quoting of a CSV file. Without a quote, a quote is an ordinary letter."""

    separator: str
    quote: str = '"'
    escape: str = '"'

    def alternatives(self) -> list["Dialect"]:
        """Return the other ways to quote: as Spark does, and not at all, as in a database's dump."""
        return [Dialect(self.separator, escape="\\"), Dialect(self.separator, "", "")]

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


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class CsvSql:
    """The pieces of SQL with which DuckDB reads and classifies the records of one file.

    The cells are called c0, c1 and so on, with one spare column that catches a row that is too long. A cell
    that a row lacks is null, and an empty one is ''.
    """

    dialect: Dialect
    header: Sequence[str]

    @property
    def _separator(self) -> str:
        return _literal(self.dialect.separator)

    @property
    def _cells(self) -> list[str]:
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
        """The record's cells, joined by the separator."""
        return f"concat_ws({self._separator}, {', '.join(self._cells)})"

    @property
    def _last(self) -> str:
        return f"c{max(index for index, name in enumerate(self.header) if name)}"

    @property
    def is_blank(self) -> str:
        """Whether every cell is empty."""
        every = ", ".join(self._cells)
        return f"CASE WHEN trim({self._last}) <> '' THEN false ELSE trim(concat({every})) = '' END"

    @property
    def is_short(self) -> str:
        """Whether the record ends before the last named column."""
        return f"{self._last} IS NULL"

    @property
    def is_long(self) -> str:
        """Whether the record goes on past the header."""
        return f"coalesce(trim({self._cells[-1]}) <> '', false)"

    def is_total(self, line: str) -> str:
        """Return the test for a record whose first filled cell says that it sums up the others."""
        gap = re.escape(self.dialect.separator)
        pattern = f'(?i)^[{gap} "]*{TOTAL}[ "]*({gap}|$)'
        return f"regexp_matches({line}, {_literal(pattern)})"

    def _names_in(self, line: str) -> str:
        cells = f"string_split(lower({line}), {self._separator})"
        return f"list_filter(list_transform({cells}, lambda x: trim(x, ' \"\ufeff')), lambda x: x <> '')"

    @property
    def _own_names(self) -> str:
        return self._names_in(_literal(self.dialect.separator.join(self.header)))

    def is_header(self, line: str) -> str:
        """Return the test for a record that names most of the columns, as after `cat *.csv`."""
        names = [name for name in self.header if name]
        longest = sorted(names, key=len, reverse=True)[:3]
        quick_test = f"regexp_matches({line}, {_literal('(?i)' + '|'.join(map(re.escape, longest)))})"
        shared = f"len(list_intersect({self._names_in(line)}, {self._own_names}))"
        return f"CASE WHEN {quick_test} THEN {shared} > {max(len(names) // 2, 1)} ELSE false END"

    def is_other_header(self, line: str) -> str:
        """Return the test for such a record that is not the same as the header."""
        return f"CASE WHEN {self.is_header(line)} THEN {self._names_in(line)} <> {self._own_names} END"

    def swallows_rows(self, line: str) -> str:
        """Return the test for a record of several lines whose first and last each look like a whole row.

        That is what two stray quotes make of the rows between them.
        """

        def is_whole_row(index: int) -> str:
            cells = f"string_split(regexp_split_to_array({line}, '[\\r\\n]+')[{index}], {self._separator})"
            numbers = f"list_filter({cells}, lambda x: regexp_full_match(trim(x), '[-+\\d.,]+'))"
            return f"len({cells}) = {len(self.header)} AND len({numbers}) > 0"

        is_whole = f"{is_whole_row(1)} AND {is_whole_row(-1)}"
        return f"CASE WHEN regexp_matches({line}, '[\\r\\n]') THEN {is_whole} END"


@dataclass(frozen=True)
class Trial:
    """What a strict read in one dialect found. A place counts the records from 0, empty lines aside."""

    dialect: Dialect
    broken_line: int | None
    """The first line whose quotes make no sense."""
    ragged: int
    """How many rows have another number of cells than the header."""
    first_swallowing: int | None
    several_lines: int
    """How many rows have a cell with a line break."""
    first_several_lines: int | None
    repeated_headers: int
    first_other_header: int | None
    totals: int
    last_total: int | None
    last_place: int | None

    @property
    def quotes_fit(self) -> bool:
        """Whether the file's quotes make sense in this dialect."""
        return self.broken_line is None and self.first_swallowing is None

    @property
    def is_clean(self) -> bool:
        """Whether the rows also have the header's width."""
        return self.quotes_fit and not self.ragged

    @property
    def ends_in_total(self) -> bool:
        """Whether the last row, and no other, is a total."""
        return self.totals == 1 and self.last_total == self.last_place


def try_dialect(path: Path, sql: CsvSql, header_line: int, header_place: int) -> Trial:
    """Read a whole file strictly, and count what is odd below its header."""
    rejected = f"FROM reject_errors WHERE line > {header_line} AND error_type"
    with connect() as connection:
        (counts,) = connection.sql(
            f"""SELECT count(*) FILTER (is_ragged),
                    min(place) FILTER ({sql.swallows_rows("line")}),
                    count(*) FILTER (has_break), min(place) FILTER (has_break),
                    count(*) FILTER ({sql.is_header("line")}),
                    min(place) FILTER ({sql.is_other_header("line")}),
                    count(*) FILTER (is_total), max(place) FILTER (is_total), max(place)
                FROM (
                    SELECT row_number() OVER () - 1 AS place, {sql.line} AS line, {sql.is_blank} AS is_blank,
                        {sql.is_short} OR {sql.is_long} AS is_ragged, {sql.is_total("line")} AS is_total,
                        contains(line, chr(10)) OR contains(line, chr(13)) AS has_break
                    FROM {sql.table(path, strict=True)}
                ) WHERE place > {header_place} AND NOT is_blank"""
        ).fetchall()
        ((broken_line,),) = connection.sql(f"SELECT min(line) {rejected} <> 'TOO MANY COLUMNS'").fetchall()
        ((too_long,),) = connection.sql(f"SELECT count(*) {rejected} = 'TOO MANY COLUMNS'").fetchall()
    return Trial(sql.dialect, broken_line, counts[0] + too_long, *counts[1:])
