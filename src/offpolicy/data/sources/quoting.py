"""How a delimited file uses quotes, settled by reading all of it once.

DuckDB's sniffer looks at a sample, and a wrong guess at a quote swallows rows without an error.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data import limits
from offpolicy.data.sources.files import File
from offpolicy.errors import InputError

BLOCK_LETTERS = 1 << 22
NUMBER = re.compile(r"[-+\d.,]+")


@dataclass(frozen=True)
class Quoting:
    quote: str = '"'
    escape: str = '"'


DOUBLED, BACKSLASHED, BARE = Quoting(), Quoting(escape="\\"), Quoting("", "")
"""As in RFC 4180; as Spark writes; and as in a database's dump, where a quote is an ordinary letter."""


def records(
    lines: Iterable[str], separator: str, quoting: Quoting = DOUBLED, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each record with the line on which it starts. Like DuckDB, this passes over empty lines."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if quoting == BARE else csv.QUOTE_MINIMAL,
        escapechar="\\" if quoting == BACKSLASHED else None,
        strict=strict,
    )
    line = 1
    try:
        for record in reader:
            if record:
                yield line, record
            line = reader.line_num + 1
    except csv.Error:
        yield line, []


def total_row(separator: str) -> str:
    """A pattern for a line whose first filled cell says that it sums up the others."""
    gap = re.escape(separator)
    return rf'(?im)^[{gap} "]*(grand total|totals?|sum|summe|gesamt):?[ "]*({gap}|$)'


@dataclass(frozen=True)
class Scan:
    quoting: Quoting
    ends_in_total: bool
    """Whether the last row, and no other, is a total."""


def scan(file: File, separator: str, skipped: int, width: int) -> Scan:
    """`skipped` records come before the rows, which have `width` cells."""
    gap = re.escape(separator)
    cell = rf'(?: *"(?:[^"\n\\]|""|\\[^"\n])*" *| *(?:[^" \n{gap}][^\n{gap}]*)?)'
    simple_lines = rf"\A(?:{cell}(?:{gap}{cell})*(?:\n|\z))*\z"
    simple, totals, last = True, 0, ""
    with file.open_text() as stream:
        while block := stream.read(BLOCK_LETTERS) + stream.readline(limits.LINE_BYTES):
            text = pa.array([block.encode(errors="replace")], pa.large_binary())
            simple = simple and ('"' not in block or pc.match_substring_regex(text, simple_lines)[0].as_py())
            last = block.rstrip(f'\n "{separator}').rpartition("\n")[2] or last
            if totals < 2 and pc.match_substring_regex(text, total_row(separator))[0].as_py():
                totals += len(re.findall(total_row(separator), block))
    quoting = DOUBLED if simple else _best_quoting(file, separator, skipped, width)
    return Scan(quoting, totals == 1 and re.match(total_row(separator), last) is not None)


@dataclass
class Trial:
    broken_at: int | None = None
    misfits: int = 0
    """Rows with another number of cells than the header."""
    swallowing: int = 0
    """Rows of several lines, whose first and last line each look like a whole row."""


def _shape(line: str, separator: str) -> list[bool]:
    return [NUMBER.fullmatch(cell.strip()) is not None for cell in line.split(separator)]


def _try(file: File, separator: str, skipped: int, width: int, quoting: Quoting) -> Trial:
    trial, pending = Trial(), list[str]()

    def lines() -> Iterator[str]:
        for line in file.lines():
            if pending or not line.isspace():
                pending.append(line)
            yield re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line) if '" ' in line else line

    for number, (line, record) in enumerate(records(lines(), separator, quoting, strict=True)):
        if not record:
            trial.broken_at = line
        elif number >= skipped:
            trial.misfits += len(record) != width and any(record)
            if len(pending) > 1:
                first, last = _shape(pending[0], separator), _shape(pending[-1], separator)
                trial.swallowing += len(first) == width and first == last and any(first)
        pending.clear()
    return trial


def _best_quoting(file: File, separator: str, skipped: int, width: int) -> Quoting:
    usual = _try(file, separator, skipped, width, DOUBLED)
    if usual == Trial():
        return DOUBLED
    for quoting in (BACKSLASHED, BARE):
        if _try(file, separator, skipped, width, quoting) == Trial():
            return quoting
    if usual.broken_at is None and not usual.swallowing:
        return DOUBLED  # its ragged rows are bad rows like any other
    where = file.name if usual.broken_at is None else f"{file.name}, line {usual.broken_at}"
    raise InputError(
        f"{where}: a quote is never closed, or text follows its end.\n"
        'Put quotes around the whole cell, and write a quote inside it as "".'
    )
