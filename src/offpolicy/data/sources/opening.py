"""Open what the user names (files, folders, a table) as sources, with the reader for each format."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from typing import Any

from offpolicy.data.sources.base import Source
from offpolicy.data.sources.delimited import SEPARATORS, Delimited
from offpolicy.data.sources.dsjson import DecisionJson
from offpolicy.data.sources.files import File
from offpolicy.data.sources.jsonl import Json
from offpolicy.data.sources.layout import HEADER_ROWS, count_named
from offpolicy.data.sources.listing import SUFFIXES, Listing, are_paths, format_by_suffix, list_files
from offpolicy.data.sources.tables import Feather, Memory, Parquet
from offpolicy.data.sources.vw import VowpalWabbit
from offpolicy.data.sources.workbook import Workbook
from offpolicy.data.sources.wrappers import Held, Widened, aligned
from offpolicy.errors import InputError, one_of, require

HELD_BYTES = 48 << 20
"""The total size up to which text files are read once and kept. More is streamed on every pass."""
PACKING = 8
"""The rough factor by which a compressed file grows when it is unpacked."""
START_BYTES = 256
"""The number of first bytes that show whether a file is empty or is a journal."""
JOURNAL_START = b"SQLite format 3\0"
"""The first bytes of a journal. It alone is known by those, since `serve --journal` takes any name."""
HEAD_LETTERS = 1 << 20
"""The number of first characters that show which kind of JSON a file holds."""
JSON_START = re.compile(r'(\[\s*)?\{\s*"')
"""The start of a JSON object, or of an array of objects."""
DSJSON = re.compile(r'^\{.*"(_multi|_label_ca)"', re.MULTILINE)
"""An event's line in decision-service JSON. Checkpoints and late rewards may come before the first."""


@dataclass(frozen=True)
class Hints:
    """The caller's knowledge of the table that it wants, which settles what a file leaves open."""

    expected: Collection[str] = ()
    """Columns that it should have, by which to find a header below a title, or a sheet among several."""
    keeps_blanks: bool = False
    """Whether a row of empty cells may be data, as among contexts that must each get a decision."""
    lists_actions: bool | None = None
    """Whether Vowpal Wabbit lines are actions, for a file with no labels to tell by."""


def _start(file: File) -> bytes:
    """Return the first bytes of a file, uncompressed."""
    with file.open() as stream:
        return stream.read(START_BYTES)


def _is_empty(file: File) -> bool:
    """Say whether a file holds nothing but a byte-order mark, white space or an empty JSON array."""
    start = _start(file)
    return len(start) < START_BYTES and start.strip(b"\xef\xbb\xbf \t\r\n[]") == b""


def _head(file: File) -> str:
    """Return the first part of a file's text, without leading white space."""
    with file.open_text() as stream:
        return str(stream.read(HEAD_LETTERS)).lstrip()


def format_of(file: File) -> str:
    """Return the format that a file's suffix names. Text with no such suffix is JSON or CSV."""
    if _start(file).startswith(JOURNAL_START):
        return "journal"
    format = format_by_suffix(file.name)
    if format is None:
        format = "jsonl" if JSON_START.match(_head(file)) else "csv"
    if format == "jsonl" and DSJSON.search(_head(file)):
        return "dsjson"
    return format


def _may_hold_rows(file: File, columns: Collection[str]) -> bool:
    """Say whether a file that was passed over could be another part of a table with these columns."""
    try:
        if format_by_suffix(file.name) == "excel":
            return 2 * count_named(Workbook(file, columns).columns, columns) > len(columns)
        lines = [line for line in islice(file.lines(), HEADER_ROWS) if not line.isspace()]
    except InputError:
        return format_by_suffix(file.name) is None  # it is no text, so nobody can tell
    if any(count_named(re.split(f'[{SEPARATORS}"]', line), columns) > 1 for line in lines):
        return True
    most_split = max(sum(separator in line for line in lines) for separator in SEPARATORS)
    return len(lines) > 2 and most_split >= 0.9 * len(lines)


def _open(
    file: File, format: str, hints: Hints, hold: bool, journal: Callable[[File], Source] | None
) -> Source:
    """Open one file with the reader for its format. With `hold`, a text file is kept in memory once read."""
    source: Source
    match format:
        case "parquet":
            return Parquet(file)
        case "feather":
            return Feather(file)
        case "journal":
            if journal is None:
                raise InputError(f"{file.name} is a journal, which can only be read as a log.")
            return journal(file)
        case "jsonl":
            source = Json(file, is_array=_head(file).startswith("["))
        case "vw":
            source = VowpalWabbit(file, hints.lists_actions)
        case "dsjson":
            source = DecisionJson(file)
        case "excel":
            return Workbook(file, hints.expected, hints.keeps_blanks)
        case _:
            source = Delimited(file, hints.expected, hints.keeps_blanks)
    return Held(source) if hold else source


def open_sources(
    data: Any,
    hints: Hints,
    *,
    format: str | None = None,
    encoding: str | None = None,
    hold: bool = False,
    journal: Callable[[File], Source] | None = None,
) -> list[Source]:
    """Open files, or a table in memory, as one source for each file or table.

    Args:
        data: Paths as `list_files` takes them, a table as `Memory` takes it, or a source.
        hints: What is known of the table.
        format: The format of every file, or None to tell from each one's suffix.
        encoding: The files' character encoding, or None for UTF-8.
        hold: Whether to keep small text files in memory, because they will be read several times.
        journal: The function that opens a journal, or None to refuse one.
    """
    one_of("--format", format, (*SUFFIXES, "tsv", "json"))
    if isinstance(data, Source):
        return [data]
    if not are_paths(data):
        return [Memory(data)]
    listing = list_files(data, encoding, any_suffix=format is not None)
    return open_files(listing, hints, format=format, hold=hold, journal=journal)


def open_files(
    listing: Listing,
    hints: Hints,
    format: str | None = None,
    hold: bool = False,
    journal: Callable[[File], Source] | None = None,
) -> list[Source]:
    """Open the listed files that are not empty. The other arguments are those of `open_sources`.

    Refuse if a file that was passed over could hold more rows of the table.
    """
    files = [file for file in listing.files if not _is_empty(file)]
    require(files, f"{listing.files[0].name} is empty.")
    size = sum(file.path.stat().st_size * (PACKING if file.zipped else 1) for file in files)
    hold = hold and size <= HELD_BYTES
    if format == "json":
        format = "jsonl"
    sources: list[Source] = []
    for file in files:
        source = _open(file, format or format_of(file), hints, hold=hold, journal=journal)
        notices = [] if sources else listing.notices  # the first source carries them
        sources.append(Widened(source, file.keys, notices) if file.keys or notices else source)
    for file in listing.passed_over:
        require(
            not _may_hold_rows(file, sources[0].columns),
            f"{file.name} may hold more rows, but a file with its suffix is not read from a folder.\n"
            "If it belongs, name it too, or give it the suffix of its format. If not, move it away, or name "
            'the others with a pattern such as "*.csv".',
        )
    return aligned(sources, only_omitted=True)
