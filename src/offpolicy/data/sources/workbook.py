"""Excel and OpenDocument workbooks. The sheet is written out as CSV, and then read like one."""

import csv
import zipfile
from collections.abc import Collection
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

from offpolicy.data import limits
from offpolicy.data.notices import listed
from offpolicy.data.scratch import needing_room
from offpolicy.data.sources.base import key
from offpolicy.data.sources.delimited import HEADER_ROWS, Delimited
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError, require


class Workbook(Delimited):
    separators = ","

    def __init__(self, file: File, expected: Collection[str], keeps_blanks: bool = False) -> None:
        from python_calamine import CalamineError

        copy = file.stand_in()
        try:
            with file.plain_copy(text=False) if file.zipped else nullcontext(file.path) as path:
                rows = _sheet(path, file.name, expected).to_python(skip_empty_area=False)
        except (CalamineError, zipfile.BadZipFile, OSError) as error:
            raise InputError(
                f"{file.name} is not a workbook that can be read: {error}.\n"
                "If it is a zip file, unpack it; otherwise save it as CSV."
            ) from None
        with needing_room(), copy.path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows(map(_written, row) for row in rows)
        super().__init__(copy, expected, keeps_blanks)

    def where(self, place: int) -> str:
        return f"{self.name}, row {place + 1}"


def _sheet(path: Path, name: str, expected: Collection[str]) -> Any:
    """The one that names most of the expected columns."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        limit = limits.WORKBOOK_BYTES
        require(size <= limit, f"{name} unpacks to more than {limit >> 30} GB, the limit. Save it as CSV.")
    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
    sheets = [
        book.get_sheet_by_name(one.name) for one in book.sheets_metadata if (one.typ, one.visible) == shown
    ]
    wanted, matches = set(map(key, expected)), {}
    for sheet in sheets:
        if head := sheet.to_python(nrows=HEADER_ROWS):
            matches[sheet] = max(len(wanted & {key(str(cell)) for cell in row}) for row in head)
    require(matches, f"{name} is empty.")
    best = [sheet for sheet, count in matches.items() if count == max(matches.values())]
    require(
        len(best) == 1,
        f"{name} has several sheets that could be the table: {listed([sheet.name for sheet in best])}.\n"
        "Save each sheet that you mean as a file of its own.",
    )
    return best[0]


def _written(cell: Any) -> Any:
    """A workbook holds every number as a float."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    return str(cell).lower() if isinstance(cell, bool) else cell
