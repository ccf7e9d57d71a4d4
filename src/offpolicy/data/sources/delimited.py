"""Read CSV and TSV files. DuckDB reads every cell as text, and what a cell means is decided later."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Ints, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.formulas import unguard
from offpolicy.data.notices import Notice
from offpolicy.data.sources import layout
from offpolicy.data.sources.base import Batch, Source, batch_rows, check_names
from offpolicy.data.sources.dialects import CsvSql, Dialect, TrialRead, cause_of, connect, try_dialect
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

SEPARATORS = ",;\t|"
"""The characters that may separate cells. Where they tie, the earlier one wins."""
HEAD_LINES = 200
"""The number of first lines from which the separator, the header and the decimal mark are guessed."""
# The shapes that a record can have. Those below BLANK are always rows of the table.
ROW = 0
SHORT = 1
LONG = 2
BLANK = 3
NO_ROW = 4  # a total, or a repeated header
FAULTS = {
    SHORT: (
        "the row has fewer cells than the header.\nLook for a cut-off line, or a quote that is never closed."
    ),
    LONG: "the row has more cells than the header.\nPut quotes around a cell that holds the separator.",
}
"""The problem of a row with each bad shape."""


@dataclass(frozen=True)
class Head:
    """The first records of a file, as one separator splits them."""

    separator: str
    lines: list[int]
    """The line on which each record starts."""
    rows: list[list[str]]
    """The trimmed cells of each record."""
    header_place: int
    """The header's position among the records."""

    @property
    def header(self) -> list[str]:
        """The cells of the header."""
        return self.rows[self.header_place]


def read_head(file: File, expected: Collection[str]) -> Head:
    """Split the first lines by the separator under which the header names most of the expected columns.

    DuckDB's sniffer is not asked: it takes a padded title for the header, finds one column after a ragged
    row, and costs four reads of the file.
    """
    lines = list(islice(file.lines(), HEAD_LINES))
    heads = []
    for separator in SEPARATORS:
        records = list(Dialect(separator).records(lines))
        rows = [[cell.strip() for cell in record] for _, record in records]
        require(any(map(any, rows)), f"{file.name} is empty.")
        starts = [line for line, _ in records]
        heads.append(Head(separator, starts, rows, header_place=layout.find_header(rows, expected)))

    def rank(head: Head) -> tuple[int, int]:
        """Prefer the header that names most columns, and then the separator that splits most rows."""
        split_rows = sum(len(row) > 1 for row in head.rows) if len(head.header) > 1 else 0
        return layout.count_named(head.header, expected), split_rows

    return max(heads, key=rank)


class Delimited(Source):
    """A text file whose cells are separated by commas, semicolons, tabs or bars.

    Args:
        file: The file.
        expected: Columns that the table should have, by which its header and separator are found.
        keeps_blanks: Whether a row of empty cells counts as data, if every column has other empty cells.
    """

    is_text = True

    def __init__(self, file: File, expected: Collection[str], keeps_blanks: bool = False) -> None:
        self.file = file
        self.name = file.name
        self.keeps_blanks = keeps_blanks
        head = read_head(file, expected)
        self.separator = head.separator
        self.header_place = head.header_place
        self.header_line = head.lines[head.header_place]
        self.header: list[str] = unguard(pa.array(head.header)).to_pylist()
        self.columns = [name for name in self.header if name]
        check_names(self.name, self.columns)
        cells = chain.from_iterable(head.rows[head.header_place + 1 :])
        # Files with semicolons are written with either mark, so there a cell must show it.
        self.decimal_mark = layout.mark_shown(cells, otherwise=None if head.separator == ";" else ".")

    @cached_property
    def _trial(self) -> TrialRead:
        """The trial read in the file's own dialect. Broken quotes and a different second header raise."""
        import duckdb

        try:
            trial = self._best_trial(unify_newlines=False)
        except duckdb.Error:  # a strict read takes only one kind of line ending
            with self._explaining_errors():
                trial = self._best_trial(unify_newlines=True)
        if not trial.quotes_fit:
            self.file.check_lines()
            line = trial.broken_line or self._line_of(trial.first_swallowing or 0, trial.dialect)
            raise InputError(
                f"{self.name}, line {line}: a quote is never closed, or text follows its end.\n"
                'Put quotes around the whole cell, and write a quote inside it as "".'
            )
        if trial.first_other_header is not None:
            line = self._line_of(trial.first_other_header, trial.dialect)
            raise layout.second_header(f"{self.name}, line {line}")
        return trial

    def _best_trial(self, unify_newlines: bool) -> TrialRead:
        """Return the first clean trial, or else that of the usual dialect, whose ragged rows are bad rows."""
        usual = Dialect(self.separator)
        trials = []
        with self.file.as_utf8(unify_newlines) as path:
            for dialect in (usual, *usual.alternatives()):
                trial = try_dialect(path, CsvSql(dialect, self.header), self.header_line, self.header_place)
                if trial.is_clean:
                    return trial
                trials.append(trial)
        return trials[0]

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn a library's error within the block into an `InputError` that gives its likely cause."""
        import duckdb

        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            self.file.check_lines()
            cause = cause_of(error)
            raise InputError(f"{self.name}: {cause}.\nLook there for a quote that is never closed.") from None

    @property
    def notices(self) -> list[Notice]:
        """The warnings about a total that was left out, and about cells that span several lines."""
        trial = self._trial
        notices = [layout.total_left_out(self.name)] if trial.ends_in_total else []
        if trial.first_several_lines is not None:
            message = (
                f"{trial.several_lines:,} rows have a cell with a line break, the first at "
                f"{self.where(trial.first_several_lines)}. If that is not meant, a stray quote has joined "
                "several rows into one."
            )
            notices.append(Notice("line-breaks", message))
        return notices

    def _line_of(self, place: int, dialect: Dialect) -> int:
        """Return the line on which a record starts, by reading the file up to it."""
        records = islice(dialect.records(self.file.lines()), place + 1)
        return max((line for line, _ in records), default=0)

    def where(self, place: int) -> str:
        """Name the line on which a record starts."""
        return f"{self.name}, line {self._line_of(place, self._trial.dialect)}"

    def is_last(self, place: int) -> bool:
        """Say whether this is the file's last row."""
        return place == self._trial.last_place

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the rows below the header, without empty rows, repeated headers or a total."""
        if self.keeps_blanks:  # every column has a say in whether blank rows are data
            columns = self.columns
        start = 0
        for raw in self._records(columns):
            places = np.arange(start, start + raw.num_rows)
            start += raw.num_rows
            shape = np.asarray(raw.column("shape"))
            is_row = (shape < BLANK) | ((shape == BLANK) & self._blanks_are_data(raw, shape, places))
            kept = is_row & (places > self.header_place)
            if not kept.all():
                raw = raw.filter(kept)
                places = places[kept]
                shape = shape[kept]
            ragged = np.flatnonzero((shape == SHORT) | (shape == LONG))
            if len(places):
                cells = {name: self._cells(raw.column(index)) for index, name in enumerate(columns)}
                yield Batch(cells, places, {int(row): FAULTS[shape[row]] for row in ragged})

    def _cells(self, raw: Column) -> Column:
        """Trim a column's cells, and take off any quotes that DuckDB left and any guard against formulas."""
        cells = parse.texts(raw)
        if not self._trial.dialect.quote:  # so that a cell reads alike whatever the other rows hold
            cells = parse.texts(pc.replace_substring_regex(cells, '^"([^"]*)"$', r"\1"))
        return unguard(cells)

    def _blanks_are_data(self, raw: Table, shape: Ints, places: Ints) -> Bools | bool:
        """Say which records count as rows if they are blank, or False if none does.

        A blank record must have all its cells, and every column must have empty cells in other rows too.
        """
        if not self.keeps_blanks or not (shape == BLANK).any():
            return False
        filled = raw.filter((shape != BLANK) & (places > self.header_place))
        columns = filled.columns[:-1]  # the last one holds the shapes
        is_plausible = len(self.columns) == 1 or all(parse.texts(column).null_count for column in columns)
        has_every_cell = pc.is_valid(raw.column(len(self.columns) - 1))
        return parse.flags(has_every_cell) & is_plausible

    def _records(self, columns: Sequence[str]) -> Iterator[Table]:
        """Yield these columns of every record, followed by its shape."""
        trial = self._trial
        sql = CsvSql(trial.dialect, self.header)
        index_of = {name: index for index, name in enumerate(self.header)}
        cells = "".join(f"c{index_of[name]}, " for name in columns)
        shape = f"""CASE
            WHEN {sql.is_total(sql.line) if trial.ends_in_total else "false"} THEN {NO_ROW}
            WHEN {sql.is_header(sql.line) if trial.repeated_headers else "false"} THEN {NO_ROW}
            WHEN {sql.is_blank} THEN {BLANK}
            WHEN {sql.is_short} THEN {SHORT}
            WHEN {sql.is_long} THEN {LONG}
            ELSE {ROW} END"""
        with self.file.as_utf8() as path, self._explaining_errors(), connect() as connection:
            answer = connection.sql(f"SELECT {cells} {shape} AS shape FROM {sql.table(path, strict=False)}")
            yield from answer.to_arrow_reader(batch_rows(len(columns)))
