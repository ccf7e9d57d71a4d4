"""CSV and TSV. DuckDB reads every cell as text; what a cell means is decided later."""

import glob
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.spelling import Mark, marks_shown
from offpolicy.data.notices import Notice
from offpolicy.data.output import unguard
from offpolicy.data.sources.base import Batch, Source, batch_rows, check_names, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.quoting import BARE, Scan, records, scan, total_row
from offpolicy.errors import InputError, require

HEAD_LINES = 200
HEADER_ROWS = 50
"""The header is among this many first rows."""
SHAPES = {
    1: "the row has fewer cells than the header.\nLook for a cut-off line, or a quote that is never closed.",
    2: "the row has more cells than the header.\nPut quotes around a cell that holds the separator.",
}
BLANK, TOTAL = 3, 4


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped: int
    """Records up to and including the header."""
    header: list[str]
    decimal_mark: Mark


def find_layout(file: File, expected: Collection[str], separators: str) -> Layout:
    """The separator under which most of the first rows agree, and the first row that fills them.

    DuckDB's sniffer cannot be asked: it takes decimal commas under a title for separators, finds one
    column after a ragged row, and reads a padded title as the header.
    """
    head = list(islice(file.lines(), HEAD_LINES))
    wanted = {key(name) for name in expected}

    def agreement(separator: str) -> tuple[bool, int, str, int, list[list[str]]]:
        rows = [[cell.strip() for cell in record] for _, record in records(head, separator)]
        width, count = (
            Counter(len(row) for row in rows if any(row)).most_common(1)[0] if any(map(any, rows)) else (0, 0)
        )
        named = any(key(cell) in wanted for row in rows[:20] for cell in row)
        return named, count if width > 1 else 0, separator, width, rows

    *_, separator, width, rows = max(map(agreement, separators), key=lambda found: found[:2])
    require(width, f"{file.name} is empty.")
    used = max(
        max(k + 1 for k, cell in enumerate(row) if cell) for row in rows if len(row) == width and any(row)
    )

    def rank(number: int) -> tuple[int, bool]:
        row = rows[number]
        full = any(row) and len(row) >= used and sum(map(bool, row[1:used])) >= 0.7 * (used - 1)
        return len(wanted & set(map(key, row))) * (full or len(row) > 2), full

    header = max(range(min(len(rows), HEADER_ROWS)), key=rank)
    mark = _decimal_mark([cell for row in rows[header + 1 :] for cell in row], separator)
    return Layout(separator, header + 1, unguard(pa.array(rows[header])).to_pylist(), mark)


def _decimal_mark(cells: list[str], separator: str) -> Mark:
    """Semicolons are written with either mark, so there a cell must show it."""
    shown = marks_shown(pa.array(list(set(cells)), pa.string()))
    if len(shown) == 1:
        return shown.pop()
    return None if separator == ";" else "."


class Delimited(Source):
    separators = ",;\t|"
    is_text = True

    def __init__(self, file: File, expected: Collection[str], keeps_blanks: bool = False) -> None:
        """With `keeps_blanks`, a row of empty cells counts as data if every column has other empty cells."""
        self.file, self.name, self.keeps_blanks = file, file.name, keeps_blanks
        self.layout = find_layout(file, expected, self.separators)
        self.columns = [name for name in self.layout.header if name]
        self.decimal_mark = self.layout.decimal_mark
        check_names(self.name, self.columns)

    @cached_property
    def _scan(self) -> Scan:
        return scan(self.file, self.layout.separator, self.layout.skipped, len(self.layout.header))

    @property
    def notices(self) -> list[Notice]:
        message = f"The last row of {self.name} is a total, and was left out."
        return [Notice("total-row", message)] if self._scan.ends_in_total else []

    def where(self, place: int) -> str:
        found = records(self.file.lines(), self.layout.separator, self._scan.quoting)
        return f"{self.name}, line {max((line for line, _ in islice(found, place + 1)), default=0)}"

    def _cells(self, raw: Column) -> Column:
        cells = parse.texts(raw)
        if self._scan.quoting == BARE:  # so that a cell reads alike whatever the other rows hold
            cells = parse.texts(pc.replace_substring_regex(cells, '^"([^"]*)"$', r"\1"))
        return unguard(cells)

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        columns = self.columns if self.keeps_blanks else columns
        start = 0
        for raw in self._raw(columns):
            places = np.arange(start, start + raw.num_rows)
            start += raw.num_rows
            shape = np.asarray(raw.column("shape"))
            is_row = (shape < BLANK) | ((shape == BLANK) & self._blanks_are_data(raw, shape, places))
            if not (kept := is_row & (places >= self.layout.skipped)).all():
                raw, places, shape = raw.filter(kept), places[kept], shape[kept]
            faults = {int(row): SHAPES[shape[row]] for row in np.flatnonzero(shape % BLANK)}
            if len(places):
                yield Batch(
                    {name: self._cells(raw.column(k)) for k, name in enumerate(columns)}, places, faults
                )

    def _blanks_are_data(self, raw: Table, shape: Bools, places: Bools) -> Bools | bool:
        if not self.keeps_blanks or not (shape == BLANK).any():
            return False
        filled = raw.filter((shape != BLANK) & (places >= self.layout.skipped))
        plausible = len(self.columns) == 1 or all(parse.texts(c).null_count for c in filled.columns[:-1])
        whole = pc.is_valid(raw.column(len(self.columns) - 1))
        return parse.flags(whole) & plausible

    def _raw(self, columns: Sequence[str]) -> Iterator[Table]:
        """Cells that a row lacks come back null and empty cells as '', so one query finds ragged rows."""
        import duckdb

        place = {name: k for k, name in enumerate(self.layout.header)}
        width, last = len(self.layout.header), place[self.columns[-1]]
        every = ", ".join(f"c{k}" for k in range(width + 1))
        total = f"WHEN regexp_matches(concat_ws($separator, {every}), $total) THEN {TOTAL}"
        query = f"""
            SELECT {"".join(f"c{place[name]}, " for name in columns)} CASE
                {total if self._scan.ends_in_total else ""}
                WHEN trim(c{last}) = '' OR c{last} IS NULL THEN CASE
                    WHEN trim(concat({every})) = '' THEN {BLANK}
                    WHEN c{last} IS NULL THEN 1 WHEN trim(c{width}) <> '' THEN 2 ELSE 0 END
                WHEN trim(c{width}) <> '' THEN 2
                ELSE 0 END AS shape
            FROM read_csv($path, delim = $separator, quote = $quote, escape = $escape, header = false,
                auto_detect = false, null_padding = true, nullstr = chr(1), strict_mode = false,
                parallel = false, max_line_size = {limits.LINE_BYTES}, buffer_size = {limits.LINE_BYTES},
                compression = 'none', hive_partitioning = false,
                columns = {{{", ".join(f"c{k}: 'VARCHAR'" for k in range(width + 1))}}})"""
        direct = self.file.utf8 and not self.file.zipped
        with nullcontext(self.file.path) if direct else self.file.plain_copy(text=not self.file.utf8) as path:
            options = {
                "path": glob.escape(str(path)),
                "separator": self.layout.separator,
                **vars(self._scan.quoting),
            }
            if self._scan.ends_in_total:
                options["total"] = total_row(self.layout.separator)
            try:
                with duckdb.connect(config={"threads": 1}) as connection:
                    connection.execute("SET enable_progress_bar = false")
                    answer = connection.sql(query, params=options)
                    yield from answer.to_arrow_reader(batch_rows(len(columns)))
            except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
                self.file.check_text()
                cause = str(error).splitlines()[0].rpartition("Error: ")[2]
                raise InputError(
                    f"{self.name}: {cause}.\nLook there for a quote that is never closed."
                ) from None
