"""Find a workbook's cells that hold an error or an uncomputed formula. Calamine reports both as empty."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from offpolicy.errors import InputError, require

UNCOMPUTED = "a formula that was never computed.\nOpen the workbook in a spreadsheet, and save it again."
"""The end of the message for a formula with no stored result."""
MEND = "Mend the formula, or empty the cell."
"""The advice for a formula whose result is an error."""
Place = tuple[int, int]
"""A cell's row and column, from 0."""


def _place(reference: str) -> Place:
    """Turn a reference such as B7 into (6, 1)."""
    letters = reference.rstrip("0123456789")
    column = 0
    for letter in letters:
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(reference.removeprefix(letters)) - 1, column - 1


def _sheet_xml(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> bytes:
    """Return the XML of the named sheet, by following the workbook's link to it."""
    entry = next(entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    link_id = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    return archive.read(posixpath.join("/xl", target).lstrip("/"))


def _cells(xml: bytes) -> Iterator[tuple[Place, ElementTree.Element]]:
    """Yield every cell of a sheet with its place. A cell without a reference follows the one before."""
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}row"):
            row = int(element.get("r", row + 2)) - 1
            column = -1
            for cell in element.iterfind("{*}c"):
                column = _place(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                yield (row, column), cell
            element.clear()


def in_xlsx(archive: zipfile.ZipFile, sheet: str) -> dict[Place, str]:
    """Return the problem of each cell in one sheet that holds an error or an uncomputed formula."""
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    xml = _sheet_xml(archive, book, sheet)
    if not re.search(rb"""t=["']e["']|<(\w+:)?f[ >/]""", xml):
        return {}
    # A library that writes formulas stores no result or 0, and asks the spreadsheet to compute them all.
    awaits_computing = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    placeholders = ("", "0") if awaits_computing else ("",)
    failed = {}
    for place, cell in _cells(xml):
        value = cell.findtext("{*}v", "")
        if cell.get("t") == "e":
            failed[place] = f"the error {value}.\n{MEND}"
        elif cell.find("{*}f") is not None and cell.get("t") != "str" and value in placeholders:
            failed[place] = UNCOMPUTED
    return failed


def refuse_in_ods(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse an OpenDocument workbook with errors, uncomputed formulas, or cells merged downwards."""
    xml = archive.read("content.xml").decode()
    error = re.search(r'value-type="error"[^>]*>\s*<text:p>([^<]*)', xml)
    if error:
        raise InputError(f"{name} has a cell with the error {error[1]}.\n{MEND}")
    formulas = re.findall(r"<table:table-cell [^>]*table:formula=[^>]*>", xml)
    require(all("value-type" in cell for cell in formulas), f"{name} has a cell with {UNCOMPUTED}")
    require(
        not re.search(r'number-rows-spanned="(?!1")', xml),
        f"{name} has merged cells that span several rows.\nSave it as .xlsx, or fill in every row.",
    )
