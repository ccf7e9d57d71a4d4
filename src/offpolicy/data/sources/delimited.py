"""CSV and TSV. DuckDB reads every cell as text; what a cell means is decided later."""

import csv
import glob
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Table
from offpolicy.data.cells import parse
from offpolicy.data.output import unguard
from offpolicy.data.sources.base import Batch, Source, batch_rows, check_names, key
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

HEAD_LINES = 200
SHAPES = {
    1: "the row has fewer cells than the header.\nLook for a cut-off line, or a quote that is never closed.",
    2: "the row has more cells than the header.\nPut quotes around a cell that holds the separator.",
    3: "a quote opens here and is never closed.\nClose it, or double it if it belongs to the text.",
}
BLANK = 4


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped: int
    """Records up to and including the header."""
    header: list[str]


def _records(lines: Iterator[str] | list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it starts. Like DuckDB, this passes over empty lines."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for record in reader:
        if record:
            yield line, [cell.strip() for cell in record]
        line = reader.line_num + 1


def find_layout(file: File, expected: Collection[str]) -> Layout:
    """The separator under which most of the first rows agree, and the first row that fills them.

    DuckDB's sniffer cannot be asked: it takes decimal commas under a title for separators, finds one
    column after a ragged row, and reads a padded title as the header.
    """
    head = list(islice(file.lines(), HEAD_LINES))
    wanted = {key(name) for name in expected}

    def agreement(separator: str) -> tuple[bool, int, str, int, list[list[str]]]:
        rows = [record for _, record in _records(head, separator)]
        width, count = (
            Counter(len(row) for row in rows if any(row)).most_common(1)[0] if any(map(any, rows)) else (0, 0)
        )
        named = any(key(cell) in wanted for row in rows[:20] for cell in row)
        return named, count if width > 1 else 0, separator, width, rows

    *_, separator, width, rows = max(map(agreement, ",;\t|"), key=lambda found: found[:2])
    require(width, f"{file.name} is empty.")
    used = max(
        max(k + 1 for k, cell in enumerate(row) if cell) for row in rows if len(row) == width and any(row)
    )

    def rank(number: int) -> tuple[int, bool]:
        row = rows[number]
        full = any(row) and len(row) >= used and sum(map(bool, row[1:used])) >= 0.7 * (used - 1)
        return len(wanted & set(map(key, row))) * (full or len(row) > 2), full

    header = max(range(min(len(rows), 50)), key=rank)
    return Layout(separator, header + 1, unguard(pa.array(rows[header])).to_pylist())


class Delimited(Source):
    def __init__(self, file: File, expected: Collection[str], keeps_blanks: bool = False) -> None:
        """With `keeps_blanks`, a row of empty cells counts as data if every column has other empty cells."""
        self.file, self.name, self.keeps_blanks = file, file.name, keeps_blanks
        self.layout = find_layout(file, expected)
        self.columns = [name for name in self.layout.header if name]
        self.decimal_comma = self.layout.separator == ";"
        check_names(self.name, self.columns)

    def where(self, place: int) -> str:
        line = 0
        try:
            for line, _ in islice(_records(self.file.lines(), self.layout.separator), place + 1):  # noqa: B007
                pass
        except csv.Error:
            line += 1
        return f"{self.name}, line {line}"

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        columns = self.columns if self.keeps_blanks else columns
        start = 0
        for raw in self._raw(columns):
            places = np.arange(start, start + raw.num_rows)
            start += raw.num_rows
            shape = np.asarray(raw.column("shape"))
            kept = (places >= self.layout.skipped) & (
                (shape != BLANK) | self._blanks_are_data(raw, shape, places)
            )
            if not kept.all():
                raw, places, shape = raw.filter(kept), places[kept], shape[kept]
            faults = {int(row): SHAPES[shape[row]] for row in np.flatnonzero(shape % BLANK)}
            if len(places):
                texts = {name: unguard(parse.texts(raw.column(k))) for k, name in enumerate(columns)}
                yield Batch(texts, places, faults)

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
        swallowed = f"\\n([^\\n]*{re.escape(self.layout.separator)}){{{min(max(last, 1), 999)}}}"
        query = f"""
            SELECT {"".join(f"c{place[name]}, " for name in columns)} CASE
                WHEN trim(c{last}) = '' OR c{last} IS NULL THEN CASE
                    WHEN trim(concat({", ".join(f"c{k}" for k in range(width + 1))})) = '' THEN {BLANK}
                    WHEN c{last} IS NULL THEN 1 WHEN trim(c{width}) <> '' THEN 2 ELSE 0 END
                WHEN trim(c{width}) <> '' THEN 2
                WHEN contains(c{last}, chr(10)) AND regexp_matches(c{last}, $swallowed) THEN 3
                ELSE 0 END AS shape
            FROM read_csv($path, delim = $separator, quote = '"', escape = '"', header = false,
                auto_detect = false, null_padding = true, nullstr = chr(1), strict_mode = false,
                parallel = false, max_line_size = {limits.LINE_BYTES}, buffer_size = {limits.LINE_BYTES},
                compression = 'none',
                columns = {{{", ".join(f"c{k}: 'VARCHAR'" for k in range(width + 1))}}})"""
        direct = self.file.utf8 and not self.file.zipped
        with nullcontext(self.file.path) if direct else self.file.plain_copy(text=not self.file.utf8) as path:
            options = {
                "path": glob.escape(str(path)),
                "separator": self.layout.separator,
                "swallowed": swallowed,
            }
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
