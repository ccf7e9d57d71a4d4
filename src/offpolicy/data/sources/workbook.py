"""Read Excel and OpenDocument workbooks. A cell that has a type keeps it."""

import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Column
from offpolicy.data.cells import parse
from offpolicy.data.cells.formulas import unguard
from offpolicy.data.cells.spelling import Mark
from offpolicy.data.notices import Notice, listed
from offpolicy.data.sources import failed_cells, layout
from offpolicy.data.sources.base import Batch, Source, arrays_of, batch_rows, check_names, key
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

HEAD_ROWS = 200
Row = list[Any]


class Workbook(Source):
    """The one visible sheet of a workbook that has the expected columns. It is held in memory."""

    is_text = True

    def __init__(self, file: File, expected: Collection[str], keeps_blanks: bool = False) -> None:
        """With `keeps_blanks`, a row of empty cells counts as data if every column has other empty cells."""
        self.name = file.name
        self._notices: list[Notice] = []
        sheet, failed = self._open(file, expected)
        rows = [list(map(_tidied, row)) for row in sheet.to_python(skip_empty_area=False)]
        filled = sorted({place for place, row in enumerate(rows) if _has_cells(row)} | {r for r, _ in failed})
        head = [
            list(map(_as_text, rows[place])) for place in filled[: layout.HEADER_ROWS] if place < len(rows)
        ]
        header_place = filled[layout.find_header(head, expected)]
        header = unguard(pa.array(map(_as_text, rows[header_place]))).to_pylist()
        index_of = {name: index for index, name in enumerate(header) if name}
        self.columns = [name for name in header if name]
        check_names(self.name, self.columns)

        rows += [[None] * len(header) for _ in range(len(rows), filled[-1] + 1)]
        places = [place for place in filled if place > header_place]
        if keeps_blanks and all(any(rows[p][index] is None for p in places) for index in index_of.values()):
            places = list(range(header_place + 1, filled[-1] + 1))
        _fill_merged(rows, sheet.merged_cell_ranges or [], header_place)
        self.places = np.array(self._without_summaries(rows, places, header), int)
        body = [rows[place] for place in self.places]

        texts = (cell for row in body[:HEAD_ROWS] for cell in row if isinstance(cell, str))
        self.decimal_mark = layout.mark_shown(texts, otherwise=".")
        self.table = pa.table(
            {
                name: _column([row[index] for row in body], self.decimal_mark)
                for name, index in index_of.items()
            }
        )
        self.failed = {
            (row, header[index]): problem for (row, index), problem in failed.items() if index < len(header)
        }

    def _open(self, file: File, expected: Collection[str]) -> tuple[Any, dict[failed_cells.Place, str]]:
        """Return the sheet, and what is wrong with each cell whose formula has no result."""
        from python_calamine import CalamineError

        try:
            with file.unpacked() as path:
                _check_size(path, self.name)
                sheet = _best_sheet(path, self.name, expected)
                return sheet, self._failed_cells(path, sheet.name)
        except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError, OSError) as error:
            raise InputError(
                f"{self.name} is not a workbook that can be read: {error}.\n"
                "If it is a zip file, unpack it; otherwise save it as CSV."
            ) from None

    def _failed_cells(self, path: Path, sheet: str) -> dict[failed_cells.Place, str]:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if "xl/workbook.xml" in archive.namelist():
                    return failed_cells.in_xlsx(archive, sheet)
                if "content.xml" in archive.namelist():
                    failed_cells.refuse_in_ods(archive, self.name)
                    return {}
        message = (
            f"In the format of {self.name}, a formula that failed cannot be told from an empty cell. "
            "Save it as .xlsx to have that checked."
        )
        self._notices.append(Notice("unchecked-formulas", message))
        return {}

    def _without_summaries(self, rows: list[Row], places: list[int], header: list[str]) -> list[int]:
        """Leave out the places of repeated headers, and of a last row that is the only total."""
        names = [key(name) for name in header]
        kept, totals = [], []
        for place in places:
            words = [cell for cell in rows[place] if isinstance(cell, str)]
            if len(words) > 1 and layout.count_named(words, self.columns) > max(len(self.columns) // 2, 1):
                if [key(_as_text(cell)) for cell in rows[place]] != names:
                    raise layout.second_header(self.where(place))
                continue
            first = next((cell for cell in rows[place] if cell is not None), None)
            if isinstance(first, str) and re.fullmatch(layout.TOTAL, first.lower()):
                totals.append(place)
            kept.append(place)
        if kept and totals == kept[-1:]:
            self._notices.append(layout.total_left_out(self.name))
            return kept[:-1]
        return kept

    @property
    def notices(self) -> list[Notice]:
        """Warnings of a total that was left out, and of formulas that could not be checked."""
        return self._notices

    def where(self, place: int) -> str:
        """Name a row as the spreadsheet numbers it."""
        return f"{self.name}, row {place + 1}"

    def is_last(self, place: int) -> bool:
        """Say whether this is the sheet's last row."""
        return bool(place == self.places[-1])

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield the rows. One is malformed if a formula has no result in one of these columns."""
        faults = {
            place: f'the column "{name}" holds {problem}'
            for (place, name), problem in self.failed.items()
            if name in columns
        }
        step = batch_rows(len(columns))
        for start in range(0, len(self.places), step):
            places = self.places[start : start + step]
            faulty = np.flatnonzero(np.isin(places, list(faults))).tolist()
            cells = arrays_of(self.table.slice(start, step), columns)
            yield Batch(cells, places, {row: faults[places[row]] for row in faulty})


def _check_size(path: Path, name: str) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limit = limits.WORKBOOK_BYTES
        require(size <= limit, f"{name} unpacks to more than {limit >> 30} GB, the limit. Save it as CSV.")


def _best_sheet(path: Path, name: str, expected: Collection[str]) -> Any:
    """Return the visible sheet that names most of the expected columns."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    named = {}
    for entry in book.sheets_metadata:
        if (entry.typ, entry.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(entry.name)
            head = [[str(cell).strip() for cell in row] for row in sheet.to_python(nrows=layout.HEADER_ROWS)]
            if any(map(any, head)):
                named[sheet] = max(layout.count_named(row, expected) for row in head)
    require(named, f"{name} is empty.")
    best = [sheet for sheet, count in named.items() if count == max(named.values())]
    require(
        len(best) == 1,
        f"{name} has several sheets that could be the table: {listed([sheet.name for sheet in best])}.\n"
        "Save each sheet that you mean as a file of its own.",
    )
    return best[0]


def _has_cells(row: Row) -> bool:
    return any(cell is not None for cell in row)


def _fill_merged(rows: list[Row], ranges: Sequence[Any], header_place: int) -> None:
    """Give each row of a merged range the value that the sheet shows for it."""
    for (top, left), (bottom, _) in ranges:
        if header_place < top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _tidied(cell: Any) -> Any:
    """Return None for an empty cell, a whole number as an integer, and a length of time in seconds."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return int(cell) if abs(cell) < limits.EXACT_ID and cell == int(cell) else float(cell)
    return cell


def _as_text(cell: Any, mark: Mark = ".") -> str:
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
        return pa.array([datetime.combine(c, time()) if type(c) is date else c for c in cells])
    if types and (types <= {int, float} or types in ({bool}, {date}, {datetime})):
        return pa.array(cells)
    texts = (cell for cell in cells if isinstance(cell, str))
    mark = layout.mark_shown(texts, otherwise=sheet_mark) if float in types else sheet_mark
    return unguard(parse.texts(pa.array([_as_text(cell, mark) for cell in cells], pa.string())))
