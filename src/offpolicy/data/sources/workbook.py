"""Read the table in a workbook's sheet as a source. A cell that has a type keeps it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, datetime, time
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Column, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.formulas import unguard
from offpolicy.data.cells.spelling import Mark
from offpolicy.data.notices import Notice
from offpolicy.data.sources import layout
from offpolicy.data.sources.base import Batch, Source, arrays_of, batch_rows, check_names, key
from offpolicy.data.sources.files import File
from offpolicy.data.sources.sheets import Row, Sheet, read_sheet

HEAD_ROWS = 200
"""The number of first rows from which the decimal mark of text cells is guessed."""


class Workbook(Source):
    """The table in an Excel or OpenDocument workbook, held in memory. A place is a sheet's row, from 0.

    Args:
        file: The workbook.
        expected: Columns that the table should have, by which its sheet and its header are found.
        keeps_blanks: Whether a row of empty cells counts as data, if every column has other empty cells.
    """

    is_text = True

    def __init__(self, file: File, expected: Collection[str], keeps_blanks: bool = False) -> None:
        self.name = file.name
        sheet = read_sheet(file, expected)
        self._failed = sheet.failed or {}
        self._notices = [_unchecked_formulas(self.name)] if sheet.failed is None else []

        filled = _filled_places(sheet)
        header_place = _find_header(sheet.rows, filled, expected)
        self._header: list[str] = unguard(pa.array(map(_as_text, sheet.rows[header_place]))).to_pylist()
        self.columns = [name for name in self._header if name]
        check_names(self.name, self.columns)

        rows = _padded(sheet.rows, count=filled[-1] + 1)
        places = [place for place in filled if place > header_place]
        if keeps_blanks and self._every_column_has_gaps([rows[place] for place in places]):
            places = list(range(header_place + 1, filled[-1] + 1))
        _fill_merged(rows, sheet.merged, header_place)
        places = self._without_total(rows, self._without_repeated_headers(rows, places))
        self._places = np.array(places, int)

        body = [rows[place] for place in places]
        self.decimal_mark = _mark_shown(chain.from_iterable(body[:HEAD_ROWS]), otherwise=".")
        self._table = self._as_table(body)

    def _named_columns(self) -> dict[str, int]:
        """Return the position in a row of each column that has a name."""
        return {name: index for index, name in enumerate(self._header) if name}

    def _every_column_has_gaps(self, body: list[Row]) -> bool:
        """Say whether each named column has an empty cell in these rows, so that a blank row is plausible."""
        return all(any(row[index] is None for row in body) for index in self._named_columns().values())

    def _without_repeated_headers(self, rows: list[Row], places: list[int]) -> list[int]:
        """Leave out the rows that repeat the header, and refuse a header that differs from the first."""
        header_keys = [key(name) for name in self._header]
        most_in_data = max(len(self.columns) // 2, 1)
        kept = []
        for place in places:
            texts = [cell for cell in rows[place] if isinstance(cell, str)]
            is_header = len(texts) > 1 and layout.count_named(texts, self.columns) > most_in_data
            if not is_header:
                kept.append(place)
            elif [key(_as_text(cell)) for cell in rows[place]] != header_keys:
                raise layout.second_header(self.where(place))
        return kept

    def _without_total(self, rows: list[Row], places: list[int]) -> list[int]:
        """Leave out the last row, with a warning, if it is the only one that is labelled as a total."""
        totals = [place for place in places if _is_total(rows[place])]
        if places and totals == places[-1:]:
            self._notices.append(layout.total_left_out(self.name))
            return places[:-1]
        return places

    def _as_table(self, body: list[Row]) -> Table:
        """Turn the rows of data into an Arrow table of the named columns."""
        columns = {}
        for name, index in self._named_columns().items():
            columns[name] = _column([row[index] for row in body], self.decimal_mark)
        return pa.table(columns)

    @property
    def notices(self) -> list[Notice]:
        """The warnings about a total that was left out, and about formulas that could not be checked."""
        return self._notices

    def where(self, place: int) -> str:
        """Name a row as the spreadsheet numbers it."""
        return f"{self.name}, row {place + 1}"

    def is_last(self, place: int) -> bool:
        """Say whether this is the table's last row."""
        return bool(place == self._places[-1])

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the rows. A row is malformed if a formula has no result in one of these columns."""
        faults = self._faults(columns)
        step = batch_rows(len(columns))
        for start in range(0, len(self._places), step):
            places = self._places[start : start + step]
            faulty = np.flatnonzero(np.isin(places, list(faults))).tolist()
            cells = arrays_of(self._table.slice(start, step), columns)
            yield Batch(cells, places, {row: faults[places[row]] for row in faulty})

    def _faults(self, columns: Sequence[str]) -> dict[int, str]:
        """Return, by its place, the problem of each row with a failed formula in one of these columns."""
        faults = {}
        for (place, index), problem in self._failed.items():
            if index < len(self._header) and self._header[index] in columns:
                faults[place] = f'the column "{self._header[index]}" holds {problem}'
        return faults


def _unchecked_formulas(name: str) -> Notice:
    """Return the warning for a format in which failed formulas cannot be found."""
    message = (
        f"In the format of {name}, a formula that failed cannot be told from an empty cell. "
        "Save it as .xlsx to have that checked."
    )
    return Notice("unchecked-formulas", message)


def _filled_places(sheet: Sheet) -> list[int]:
    """Return, in order, the places of the rows that hold a value or a failed formula."""
    with_values = {place for place, row in enumerate(sheet.rows) if any(cell is not None for cell in row)}
    with_failures = {place for place, _ in sheet.failed or {}}
    return sorted(with_values | with_failures)


def _find_header(rows: list[Row], filled: list[int], expected: Collection[str]) -> int:
    """Return the place of the header, which is among the first filled rows."""
    candidates = [place for place in filled[: layout.HEADER_ROWS] if place < len(rows)]
    head = [list(map(_as_text, rows[place])) for place in candidates]
    return candidates[layout.find_header(head, expected)]


def _padded(rows: list[Row], count: int) -> list[Row]:
    """Add empty rows until there are `count`. Calamine drops last rows that hold only failed formulas."""
    return rows + [[None] * len(rows[0]) for _ in range(len(rows), count)]


def _fill_merged(rows: list[Row], ranges: Sequence[Any], header_place: int) -> None:
    """Give each row of a merged range below the header the value that the sheet shows for it, in place."""
    for (top, left), (bottom, _) in ranges:
        if header_place < top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _is_total(row: Row) -> bool:
    """Say whether a row's first filled cell is a word such as "Total"."""
    first = next((cell for cell in row if cell is not None), None)
    return isinstance(first, str) and bool(re.fullmatch(layout.TOTAL, first.lower()))


def _mark_shown(cells: Iterable[Any], otherwise: Mark) -> Mark:
    """Return the decimal mark that the text among these cells shows, or `otherwise`."""
    return layout.mark_shown((cell for cell in cells if isinstance(cell, str)), otherwise)


def _as_text(cell: Any, mark: Mark = ".") -> str:
    """Spell a cell as a CSV export would. A float that may have lost digits gets an exponent, to show it."""
    if isinstance(cell, float):
        written = f"{cell:.14e}" if abs(cell) >= limits.EXACT_ID else repr(cell)
        return written.replace(".", mark or ".")
    if isinstance(cell, bool):
        return str(cell).lower()
    return "" if cell is None else str(cell)


def _column(cells: list[Any], sheet_mark: Mark) -> Column:
    """Return cells of one type in that type, and mixed cells as text.

    Among text, a number is written with the decimal mark by which that text will be read.
    """
    types = {type(cell) for cell in cells if cell is not None}
    if types == {date, datetime}:
        return pa.array([datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells])
    if types and (types <= {int, float} or types in ({bool}, {date}, {datetime})):
        return pa.array(cells)
    mark = _mark_shown(cells, otherwise=sheet_mark) if float in types else sheet_mark
    return unguard(parse.texts(pa.array([_as_text(cell, mark) for cell in cells], pa.string())))
