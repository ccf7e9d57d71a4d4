"""Open an Excel or OpenDocument workbook, and take the cells of the one sheet that holds the table."""

import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from offpolicy.data import limits
from offpolicy.data.notices import listed
from offpolicy.data.sources import failed_cells, layout
from offpolicy.data.sources.failed_cells import Place
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require

Row = list[Any]
"""The cells of one row as Python values, with None for an empty cell."""


@dataclass(frozen=True)
class Sheet:
    """The cells of one sheet. Rows and columns are counted from 0, at the cell A1."""

    rows: list[Row]
    """The rows, which all have the same length."""
    merged: list[tuple[Place, Place]]
    """The top left and the bottom right cell of each merged range."""
    failed: dict[Place, str] | None
    """The problem of each cell whose formula has no result, or None if the format cannot show that."""


def read_sheet(file: File, expected: Collection[str]) -> Sheet:
    """Read the visible sheet that names most of the expected columns."""
    from python_calamine import CalamineError

    try:
        with file.unpacked() as path:
            _check_size(path, file.name)
            sheet = _best_sheet(path, file.name, expected)
            failed = _failed_cells(path, file.name, sheet.name)
    except (CalamineError, zipfile.BadZipFile, ElementTree.ParseError, KeyError, OSError) as error:
        raise InputError(
            f"{file.name} is not a workbook that can be read: {error}.\n"
            "If it is a zip file, unpack it; otherwise save it as CSV."
        ) from None
    rows = [list(map(_tidied, row)) for row in sheet.to_python(skip_empty_area=False)]
    return Sheet(rows=rows, merged=sheet.merged_cell_ranges or [], failed=failed)


def _check_size(path: Path, name: str) -> None:
    """Refuse a workbook that unpacks to more than the limit."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limit = limits.WORKBOOK_BYTES
        require(size <= limit, f"{name} unpacks to more than {limit >> 30} GB, the limit. Save it as CSV.")


def _best_sheet(path: Path, name: str, expected: Collection[str]) -> Any:
    """Return Calamine's visible sheet that names most of the expected columns, and refuse a tie."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    columns_named = {}
    for entry in book.sheets_metadata:
        if entry.typ == SheetTypeEnum.WorkSheet and entry.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(entry.name)
            head = [[str(cell).strip() for cell in row] for row in sheet.to_python(nrows=layout.HEADER_ROWS)]
            if any(map(any, head)):
                columns_named[sheet] = max(layout.count_named(row, expected) for row in head)
    require(columns_named, f"{name} is empty.")
    most = max(columns_named.values())
    best = [sheet for sheet, count in columns_named.items() if count == most]
    require(
        len(best) == 1,
        f"{name} has several sheets that could be the table: {listed([sheet.name for sheet in best])}.\n"
        "Save each sheet that you mean as a file of its own.",
    )
    return best[0]


def _failed_cells(path: Path, name: str, sheet: str) -> dict[Place, str] | None:
    """Return `Sheet.failed` for the named sheet. An OpenDocument workbook with such cells is refused."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return failed_cells.in_xlsx(archive, sheet)
        if "content.xml" in archive.namelist():
            failed_cells.refuse_in_ods(archive, name)
            return {}
    return None


def _tidied(cell: Any) -> Any:
    """Return None for an empty cell, a whole number as an integer, and a length of time in seconds."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return int(cell) if abs(cell) < limits.EXACT_ID and cell == int(cell) else float(cell)
    return cell
